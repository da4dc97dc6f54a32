#include "fusesim/models/graph/passes.hpp"

namespace fusesim::graphs {
namespace {

/// A send that the sample lacks, since its ranks are those of one stage.
struct StageSend {
  std::vector<double> bytes;  ///< Of each tensor.
  Placement pair;

  bool operator==(const StageSend& other) const { return bytes == other.bytes && pair.nodes() == other.pair.nodes(); }
};

class Outliner {
 public:
  Outliner(const Query& query, Graph graph) : query_(query), graph_(std::move(graph)) {
    for (size_t place = 0; place < graph_.turns.size(); ++place) places_[graph_.turns[place]] = static_cast<int>(place);
  }

  Outline run() && {
    const Repeats& repeats = graph_.repeats;
    outline_.copies = repeats.copies;
    outline_.loops = repeats.loops;
    outline_.overlaps_seams = std::ranges::any_of(graph_.nodes, [](const Node& node) { return node.queue > 0; });
    const auto last = static_cast<int>(repeats.micro_batches.size()) - 1;
    const bool trains = graph_.trains();
    for (int micro_batch = 0; micro_batch <= last; ++micro_batch) {
      outline_.micro_batches.push_back(
          {repeats.micro_batches[micro_batch].count, passes_of(micro_batch, Phase::forward),
           trains ? passes_of(micro_batch, Phase::backward) : std::vector<size_t>{}, sends_of(micro_batch)});
    }
    if (repeats.copies == 0 && graph_.joins_at_seams) leave_out_neighbours();
    if (trains) outline_.updates = passes_of(last, Phase::update);
    outline_.sample = schedule_of(
        query_, query_.placement,
        [graph = std::make_shared<const Graph>(std::move(graph_)), sends = sends_](Builder& b, const Query& query) {
          lower(b, query, *graph);
          for (const StageSend& send : sends) add_send(b, send);
        });
    return std::move(outline_);
  }

 private:
  /// Nothing runs beside a send, so it takes the time of its closed form.
  static void add_send(Builder& b, const StageSend& send) {
    for (const double bytes : send.bytes) {
      const CollectiveCall call{Collective::send_recv, send.pair, bytes};
      b.launch(Stream::main, "send to next stage",
               Opaque{collective_time(b.system(), call, Algorithm::library), Opaque::Role::communication});
    }
    b.end_section("between stages");
  }

  size_t number_of(const Pass& pass) {
    const auto known = std::ranges::find(outline_.passes, pass);
    if (known != outline_.passes.end()) return known - outline_.passes.begin();
    outline_.passes.push_back(pass);
    return outline_.passes.size() - 1;
  }

  /// The last micro-batch differs from the one before only where it sums the gradients. Elsewhere it is not run again.
  bool leaves_out(int micro_batch, Phase phase) {
    const auto is_in_pass = [&](const Node& node) {
      return node.turn.micro_batch == micro_batch && node.turn.phase == phase;
    };
    const auto differs = [&](const Node& node) {
      return is_in_pass(node) && node.is_timed && sums_gradients(graph_, node);
    };
    if (phase == Phase::update || !graph_.repeats.micro_batches[micro_batch].is_like_the_previous ||
        std::ranges::any_of(graph_.nodes, differs))
      return false;
    for (Node& node : graph_.nodes) node.is_timed &= !is_in_pass(node);
    return true;
  }

  /// A layer's neighbours are there only to give it their weights' traffic.
  void leave_out_neighbours() {
    std::vector<bool> counts(graph_.sections.size());
    for (const std::vector<Block>& stage : graph_.repeats.stages) {
      for (const Block& block : stage) std::fill_n(counts.begin() + block.first, block.length, true);
    }
    for (Node& node : graph_.nodes) node.is_timed &= counts[node.turn.section];
  }

  std::vector<size_t> passes_of(int micro_batch, Phase phase) {
    if (leaves_out(micro_batch, phase)) --micro_batch;
    std::vector<size_t> passes;
    for (Pass pass : graph_.repeats.stages) {
      for (Block& block : pass) {
        const int last = block.first + block.copies * block.length - 1;
        block.first = places_.at({micro_batch, phase, phase == Phase::forward ? block.first : last});
      }
      passes.push_back(number_of(pass));
    }
    return passes;
  }

  std::vector<size_t> sends_of(int micro_batch) {
    StageSend send;
    for (const Node& node : graph_.nodes) {
      if (node.kind == Node::Kind::send && node.turn.micro_batch == micro_batch && node.turn.phase == Phase::forward &&
          graph_.stage_of(node.turn) == 0)
        send.bytes.push_back(graph_.local_bytes(graph_.values[node.inputs[0]]));
    }
    const int ranks = graph_.mesh.ranks();
    const Placement all = graph_.repeats.devices;
    std::vector<size_t> passes;
    for (int first = ranks; first < all.ranks; first += ranks) {
      // If any rank's send leaves its node, that of the stage's first or last rank does.
      send.pair = std::ranges::max(placement_of({first - ranks, 2, ranks}, all),
                                   placement_of({first - 1, 2, ranks}, all), {}, &Placement::nodes);
      if (std::ranges::count(sends_, send) == 0) sends_.push_back(send);
      const auto section = std::ssize(graph_.turns) + (std::ranges::find(sends_, send) - sends_.begin());
      passes.push_back(number_of({{static_cast<int>(section)}}));
    }
    return passes;
  }

  const Query& query_;
  Graph graph_;
  std::map<Turn, int> places_;  ///< Each turn's section in the sample.
  std::vector<StageSend> sends_;
  Outline outline_;
};

}  // namespace

Outline outline_of(const Query& query, Graph graph) { return Outliner(query, std::move(graph)).run(); }

}  // namespace fusesim::graphs
