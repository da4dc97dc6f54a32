#include "fusesim/models/graph/interleave.hpp"

namespace fusesim::graphs {
namespace {

/// Removes and returns the nodes that match. Both lists keep their order.
template <typename IsSuch>
Nodes take_out(Nodes& nodes, const IsSuch& is_such) {
  const auto rest = std::stable_partition(nodes.begin(), nodes.end(), std::not_fn(is_such));
  Nodes taken(std::make_move_iterator(rest), std::make_move_iterator(nodes.end()));
  nodes.erase(rest, nodes.end());
  return taken;
}

void append(Nodes& nodes, Nodes more) { std::ranges::move(more, std::back_inserter(nodes)); }

Phase phase_of(Action::Work work) {
  return std::array{Phase::forward, Phase::backward, Phase::weights}.at(static_cast<size_t>(work));
}

class Orderer {
 public:
  Orderer(Graph& graph, const Ordering& ordering)
      : graph_(graph), ordering_(ordering), last_(static_cast<int>(graph.repeats.micro_batches.size()) - 1) {
    for (Node& node : std::exchange(graph.nodes, {})) turns_[node.turn].push_back(std::move(node));
  }

  void run() {
    for (int stage = 0; stage < graph_.stages(); ++stage) {
      for (int micro_batch = 0; micro_batch <= last_; ++micro_batch) {
        for (const Phase phase : work_phases()) arrange(pass_of(micro_batch, phase, stage));
      }
    }
    if (!ordering_.is_pipelined) return issue_sample();
    for (rank_ = 0; rank_ < graph_.pipeline.ranks; ++rank_) issue_pipeline_rank();
  }

 private:
  using Turns = std::vector<Turn>;

  std::vector<Phase> work_phases() const {
    if (!graph_.trains()) return {Phase::forward};
    if (!graph_.pipeline.splits_backward()) return {Phase::forward, Phase::backward};
    return {Phase::forward, Phase::backward, Phase::weights};
  }

  Turns pass_of(int64_t micro_batch, Phase phase, int stage) const {
    const auto own = std::ranges::equal_range(graph_.sections, stage, {}, &GraphSection::stage);
    Turns turns;
    for (auto section = own.begin(); section != own.end(); ++section)
      turns.push_back({static_cast<int>(micro_batch), phase, static_cast<int>(section - graph_.sections.begin())});
    if (phase > Phase::forward) std::ranges::reverse(turns);
    return turns;
  }

  bool is_layer(const Turns& pass, size_t place) const {
    return place < pass.size() && graph_.sections[pass[place].section].is_layer;
  }

  /// In a pipeline, the replicas' traffic runs beside whatever the rank does next. A sample has no such neighbours.
  bool runs_across_passes() const {
    return ordering_.prefetches && ordering_.is_pipelined && graph_.pipeline.ranks > 1;
  }

  void arrange(const Turns& pass) {
    if (graph_.trains()) take_out_what_is_not_hidden(pass);
    if (ordering_.prefetches && !runs_across_passes()) prefetch(pass);
    if (graph_.trains()) return;
    std::vector<Nodes*> sections(pass.size());
    std::ranges::transform(pass, sections.begin(), [&](const Turn& turn) { return &turns_[turn]; });
    interleave(sections, ordering_.overlap, graph_.serving);
  }

  /// Traffic that comes once a step leaves its pass, unless a neighbouring layer can hide it. It then delays no other
  /// stage, and no other micro-batch differs by it.
  void take_out_what_is_not_hidden(const Turns& pass) {
    for (size_t place = 0; place < pass.size(); ++place) {
      Turn turn = pass[place];
      const bool gathers = turn.phase == Phase::forward;
      if (runs_across_passes()) {
        for (Node& node : turns_[turn])
          node.queue = is_among_replicas(graph_, node) ? between_passes_queue : node.queue;
        const auto is_gather = [&](const Node& node) { return gathers && node.queue == between_passes_queue; };
        append(turns_[{0, Phase::gather, turn.section}], take_out(turns_[turn], is_gather));
        continue;
      }
      if (ordering_.prefetches && is_layer(pass, gathers ? place - 1 : place + 1)) continue;
      Nodes taken = take_out(turns_[turn], [](const Node& node) { return node.is_once_a_step; });
      turn.phase = gathers ? Phase::gather : Phase::sums;
      append(turns_[turn], std::move(taken));
    }
  }

  /// A section's own work begins after its set-up and its own gather.
  void prefetch(const Turns& pass) {
    const auto is_gather = [&](const Node& node) {
      return is_among_replicas(graph_, node) && node.move.value().from == 0 && node.queue == 0;
    };
    const auto is_sum = [&](const Node& node) {
      return is_among_replicas(graph_, node) && node.move.value().from == partial && node.queue == 0;
    };
    for (size_t place = 0; place < pass.size(); ++place) {
      Nodes beside = place + 1 < pass.size() ? take_out(turns_[pass[place + 1]], is_gather) : Nodes{};
      if (place > 0) append(beside, take_out(turns_[pass[place - 1]], is_sum));
      for (Node& node : beside) {
        node.queue = replica_queue;
        node.is_paced = true;
      }
      Nodes& own = turns_[pass[place]];
      const auto work = std::ranges::find_if(
          own, [&](const Node& node) { return node.is_timed && node.kind != Node::Kind::input && !is_gather(node); });
      own.insert(work, beside.begin(), beside.end());
    }
  }

  void issue(const Turn& turn, Nodes nodes) {
    for (Node& node : nodes) graph_.nodes.emplace_back(std::move(node)).turn = turn;
    graph_.segments.push_back({turn, graph_.nodes.size(), rank_});
  }

  void issue_pass(const Turns& pass) {
    for (const Turn& turn : pass) issue(turn, std::move(turns_[turn]));
    graph_.segments.back().ends_pass = true;
  }

  /// A section's backward pass, with its weights' gradients.
  Nodes whole_backward(Turn turn) {
    Nodes nodes = turns_[turn];
    turn.phase = Phase::weights;
    append(nodes, turns_[turn]);
    return nodes;
  }

  /// The same work on values of its own.
  Nodes repeated(Nodes nodes) {
    std::map<int, int> copies;
    for (Node& node : nodes) {
      for (int& input : node.inputs) input = copies.contains(input) ? copies.at(input) : input;
      for (int& output : node.outputs) {
        graph_.values.push_back(graph_.values[output]);
        output = copies[output] = static_cast<int>(graph_.values.size()) - 1;
      }
    }
    return nodes;
  }

  /// A sample pairs each layer with experts with itself.
  void add_sample_of_pairs(int micro_batch) {
    for (int section = 0; section < std::ssize(graph_.sections); ++section) {
      const Nodes& forward = turns_[{micro_batch, Phase::forward, section}];
      if (!has_experts(forward)) continue;
      turns_[{micro_batch, Phase::paired, section}] =
          paired(repeated(forward), repeated(whole_backward({micro_batch, Phase::backward, section})));
    }
  }

  /// A send that does not block runs beside the next pass. A sample has no other stage, so each pass begins with a send
  /// that stands for those to and from it.
  void add_sends_beside(int micro_batch) {
    const auto is_send = [](const Node& node) { return node.kind == Node::Kind::send && node.is_timed; };
    const Nodes& first_cut = turns_[pass_of(micro_batch, Phase::forward, 0).back()];
    const auto send = std::ranges::find_if(first_cut, is_send);
    if (send == first_cut.end()) return;
    const Node beside{
        .kind = Node::Kind::send, .name = send->name, .outputs = send->outputs, .queue = send_queue, .is_paced = true};
    for (int stage = 0; stage < graph_.stages(); ++stage) {
      for (const Phase phase : {Phase::forward, Phase::backward}) {
        Nodes& first = turns_[pass_of(micro_batch, phase, stage).front()];
        first.insert(first.begin(), repeated({beside}).front());
      }
    }
  }

  /// Runs each pass through all stages, one after another.
  void issue_sample() {
    const auto issue_phase = [&](int micro_batch, Phase phase) {
      for (int step = 0; step < graph_.stages(); ++step)
        issue_pass(pass_of(micro_batch, phase, phase > Phase::forward ? graph_.stages() - 1 - step : step));
    };
    if (graph_.trains()) issue_phase(0, Phase::gather);
    for (int micro_batch = 0; micro_batch <= last_; ++micro_batch) {
      if (graph_.pipeline.pairs && graph_.repeats.micro_batches[micro_batch].count > 0)
        add_sample_of_pairs(micro_batch);
      if (!graph_.pipeline.has_blocking_sends()) add_sends_beside(micro_batch);
      for (const Phase phase : work_phases()) issue_phase(micro_batch, phase);
      if (graph_.pipeline.pairs) issue_phase(micro_batch, Phase::paired);
    }
    if (!graph_.trains()) return;
    issue_phase(last_, Phase::sums);
    issue_phase(last_, Phase::update);
  }

  /// The layers with experts go two by two, and the other sections alone.
  void issue_pair(const Turns& forward, const Turns& backward) {
    auto back = backward.begin();
    for (const Turn& turn : forward) {
      const bool pairs = has_experts(turns_[turn]);
      for (; pairs && back != backward.end() && !has_experts(turns_[*back]); ++back) issue(*back, turns_[*back]);
      if (pairs && back != backward.end()) {
        issue({turn.micro_batch, Phase::paired, turn.section}, paired(turns_[turn], turns_[*back++]));
      } else {
        issue(turn, turns_[turn]);
      }
    }
    for (; back != backward.end(); ++back) issue(*back, turns_[*back]);
    graph_.segments.back().ends_pass = true;
  }

  void issue_pipeline_rank() {
    const Pipeline& pipeline = graph_.pipeline;
    const std::vector<int> stages = pipeline.stages_on(rank_);
    const auto turns_of = [&](const Action& action) {
      return pass_of(action.micro_batch, phase_of(action.work), action.stage);
    };
    for (const int stage : graph_.trains() ? stages : std::vector<int>{}) issue_pass(pass_of(0, Phase::gather, stage));
    const std::vector<Action> actions = pipeline.actions_of(rank_, last_ + 1);
    for (auto action = actions.begin(); action != actions.end(); ++action) {
      if (action->joins_next) {
        ++action;
        issue_pair(turns_of(action[-1]), turns_of(*action));
      } else {
        issue_pass(turns_of(*action));
      }
    }
    for (const Phase phase : graph_.trains() ? std::vector{Phase::sums, Phase::update} : std::vector<Phase>{}) {
      for (size_t left = stages.size(); left > 0; --left) issue_pass(pass_of(last_, phase, stages[left - 1]));
    }
  }

  Graph& graph_;
  Ordering ordering_;
  int last_;  ///< The last micro-batch.
  int rank_ = 0;
  std::map<Turn, Nodes> turns_;
};

}  // namespace

Graph order(Graph graph, const Ordering& ordering) {
  Orderer(graph, ordering).run();
  return graph;
}

}  // namespace fusesim::graphs
