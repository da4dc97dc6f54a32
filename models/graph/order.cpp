#include "fusesim/models/graph/passes.hpp"

namespace fusesim::graphs {
namespace {

using Nodes = std::vector<Node>;

constexpr int communication_queue = 1;

/// Appends the turns of one pass through some stages.
void add_pass(const Graph& graph, Range stages, int64_t micro_batch, Phase phase, std::vector<Turn>& turns) {
  const auto count = static_cast<int>(graph.sections.size());
  for (int step = 0; step < count; ++step) {
    const int section = phase == Phase::forward ? step : count - 1 - step;
    if (stages.contains(graph.sections[section].stage))
      turns.push_back({static_cast<int>(micro_batch), phase, section});
  }
}

std::vector<Turn> turns_of(const Graph& graph, bool is_pipelined) {
  const bool trains = graph.trains();
  const int64_t micro_batches = std::ssize(graph.repeats.micro_batches);
  const int stages = is_pipelined ? graph.stages() : 1;
  std::vector<Turn> turns;
  for (int stage = 0; stage < stages; ++stage) {
    const Range own{stage, is_pipelined ? stage + 1 : graph.stages()};
    for (const Action action : actions_of(stage, stages, micro_batches, trains))
      add_pass(graph, own, action.micro_batch, action.is_backward ? Phase::backward : Phase::forward, turns);
    if (trains) add_pass(graph, own, micro_batches - 1, Phase::update, turns);
  }
  return turns;
}

/// Removes and returns the nodes that match. Both lists keep their order.
template <typename IsSuch>
Nodes take_out(Nodes& nodes, const IsSuch& is_such) {
  const auto rest = std::stable_partition(nodes.begin(), nodes.end(), std::not_fn(is_such));
  Nodes taken(std::make_move_iterator(rest), std::make_move_iterator(nodes.end()));
  nodes.erase(rest, nodes.end());
  return taken;
}

bool travels_to_or_from_experts(const Node& node) {
  return node.is_timed && (node.kind == Node::Kind::dispatch || node.kind == Node::Kind::combine);
}

class Orderer {
 public:
  explicit Orderer(Graph& graph) : graph_(graph), sections_(graph.turns.size()) {
    for (size_t place = 0; place < graph.turns.size(); ++place) places_[graph.turns[place]] = place;
    for (Node& node : graph.nodes) sections_[places_.at(node.turn)].push_back(std::move(node));
    graph.nodes.clear();
  }

  /// A sum of gradients that no later layer can hide moves to the update, so that it delays no other stage.
  void defer_sums(bool prefetches) {
    const auto is_summing = [&](const Node& node) { return sums_gradients(graph_, node); };
    for (size_t place = 0; place < sections_.size(); ++place) {
      const Turn& turn = graph_.turns[place];
      if (turn.phase != Phase::backward) continue;
      if (prefetches && is_one_pass(place, place + 1) && graph_.sections[turn.section - 1].is_layer) continue;
      const Nodes sums = take_out(sections_[place], is_summing);
      if (sums.empty()) continue;
      Nodes& update = sections_[places_.at({turn.micro_batch, Phase::update, turn.section})];
      update.insert(update.begin(), sums.begin(), sums.end());
    }
  }

  /// A section's own work begins after its set-up and its own gather.
  void prefetch() {
    const auto is_gather = [&](const Node& node) {
      return is_among_replicas(graph_, node) && node.move.value().from == 0 && node.queue == 0;
    };
    const auto is_sum = [&](const Node& node) {
      return is_among_replicas(graph_, node) && node.move.value().from == partial && node.queue == 0;
    };
    for (size_t place = 0; place < sections_.size(); ++place) {
      Nodes beside = is_one_pass(place, place + 1) ? take_out(sections_[place + 1], is_gather) : Nodes{};
      if (is_one_pass(place - 1, place) && graph_.turns[place].phase == Phase::backward)
        std::ranges::move(take_out(sections_[place - 1], is_sum), std::back_inserter(beside));
      for (Node& node : beside) {
        node.queue = communication_queue;
        node.is_paced = true;
      }
      Nodes& own = sections_[place];
      const auto work = std::ranges::find_if(
          own, [&](const Node& node) { return node.is_timed && node.kind != Node::Kind::input && !is_gather(node); });
      own.insert(work, beside.begin(), beside.end());
    }
    graph_.joins_at_seams = true;
  }

  /// Each half runs until its tokens leave, and then the other does. What follows a layer's combine goes with the next
  /// section, so that the first half's attention there hides the second half's combine.
  void interleave_halves() {
    std::array<Nodes, 2> waiting;
    for (Nodes& section : sections_) {
      for (Node& node : section) waiting.at(node.half).push_back(std::move(node));
      section.clear();
      const bool has_experts = std::ranges::any_of(waiting[0], travels_to_or_from_experts);
      do {
        for (Nodes& half : waiting) issue_until_tokens_leave(half, section);
      } while (has_experts && std::ranges::any_of(waiting[0], travels_to_or_from_experts));
    }
  }

  void finish() {
    for (size_t place = 0; place < sections_.size(); ++place) {
      for (Node& node : sections_[place]) graph_.nodes.emplace_back(std::move(node)).turn = graph_.turns[place];
    }
  }

 private:
  bool is_one_pass(size_t first, size_t second) const {
    return std::max(first, second) < sections_.size() && graph_.is_one_pass(graph_.turns[first], graph_.turns[second]);
  }

  static void issue_until_tokens_leave(Nodes& half, Nodes& issued) {
    auto end = std::ranges::find_if(half, travels_to_or_from_experts);
    if (end != half.end()) (end++)->queue = communication_queue;
    issued.insert(issued.end(), std::make_move_iterator(half.begin()), std::make_move_iterator(end));
    half.erase(half.begin(), end);
  }

  Graph& graph_;
  std::vector<Nodes> sections_;  ///< The nodes of each turn.
  std::map<Turn, size_t> places_;
};

}  // namespace

Graph order(Graph graph, const Ordering& ordering) {
  const bool has_halves = std::ranges::count(graph.nodes, 1, &Node::half) > 0;
  graph.turns = turns_of(graph, ordering.is_pipelined);
  Orderer orderer(graph);
  if (ordering.sums_once) orderer.defer_sums(ordering.prefetches);
  if (ordering.prefetches) orderer.prefetch();
  if (has_halves) orderer.interleave_halves();
  orderer.finish();
  return graph;
}

}  // namespace fusesim::graphs
