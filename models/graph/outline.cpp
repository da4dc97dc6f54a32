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
  Outliner(const Query& query, Graph graph, const Ordering& ordering) : query_(query), graph_(std::move(graph)) {
    for (size_t place = 0; place < graph_.segments.size(); ++place)
      places_[graph_.segments[place].turn] = static_cast<int>(place);
    outline_.hides_replicas = ordering.prefetches;
  }

  Outline run() && {
    const Repeats& repeats = graph_.repeats;
    const Pipeline& pipeline = outline_.pipeline = graph_.pipeline;
    outline_.copies = repeats.copies;
    outline_.loops = repeats.loops;
    outline_.parts = repeats.parts;
    outline_.is_longest = pipeline.pairs;
    outline_.overlaps_seams = std::ranges::any_of(
        graph_.nodes, [](const Node& node) { return node.queue == replica_queue || node.half > 0; });
    const auto last = static_cast<int>(repeats.micro_batches.size()) - 1;
    for (int micro_batch = 0; micro_batch <= last; ++micro_batch) {
      if (repeats.micro_batches[micro_batch].count > 0) add_micro_batches(micro_batch);
    }
    if (pipeline.trains) {
      const Phase last_work = pipeline.splits_backward() ? Phase::weights : Phase::backward;
      const bool hides = outline_.hides_replicas;
      outline_.gathers = hides ? passes_of(0, {Phase::gather, Phase::forward}) : passes_of(0, {Phase::gather});
      outline_.sums = hides ? passes_of(last, {last_work, Phase::sums}) : passes_of(last, {Phase::sums});
      outline_.updates = passes_of(last, {Phase::update});
      leave_out_what_does_not_count();
    }
    outline_.sample = schedule_of(
        query_, query_.placement,
        [graph = std::make_shared<const Graph>(std::move(graph_)), sends = sends_](Builder& b, const Query& query) {
          lower(b, query, *graph);
          for (const StageSend& send : sends) add_send(b, send);
        });
    return std::move(outline_);
  }

 private:
  /// The time that a send takes alone is that of its closed form.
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

  void add_micro_batches(int micro_batch) {
    const Pipeline& pipeline = graph_.pipeline;
    MicroBatches kind{graph_.repeats.micro_batches[micro_batch].count};
    kind.passes[0] = passes_of(micro_batch, {Phase::forward});
    if (pipeline.trains) kind.passes[1] = passes_of(micro_batch, {Phase::backward});
    if (pipeline.splits_backward()) kind.passes[2] = passes_of(micro_batch, {Phase::weights});
    kind.sends = sends_of(micro_batch);
    if (pipeline.pairs && graph_.repeats.copies == 0) add_pairs(micro_batch, kind);
    outline_.micro_batches.push_back(std::move(kind));
  }

  /// A layer's neighbours are there only to give it their weights' traffic, and a micro-batch that does not count has
  /// one pass that is needed. A timeline shows pairs, though no pass has them.
  void leave_out_what_does_not_count() {
    std::vector<bool> counts(graph_.segments.size());
    for (const Pass& pass : outline_.passes) {
      for (const Block& block : pass) {
        if (block.first < std::ssize(counts))
          std::fill_n(counts.begin() + block.first, block.copies * block.length, true);
      }
    }
    for (Node& node : graph_.nodes) node.is_timed &= counts[places_.at(node.turn)] || graph_.repeats.copies == 1;
  }

  /// Appends blocks of the graph's sections, as blocks of the sample's.
  void add_blocks(const std::vector<Block>& blocks, int micro_batch, Phase phase, Pass& pass) const {
    for (Block block : blocks) {
      const int last = block.first + block.copies * block.length - 1;
      block.first = places_.at({micro_batch, phase, phase > Phase::forward ? last : block.first});
      if (block.count > 0) pass.push_back(block);
    }
  }

  std::vector<size_t> passes_of(int micro_batch, std::initializer_list<Phase> phases) {
    std::vector<size_t> passes;
    for (const std::vector<Block>& blocks : graph_.repeats.stages) {
      Pass pass;
      for (const Phase phase : phases) add_blocks(blocks, micro_batch, phase, pass);
      passes.push_back(number_of(pass));
    }
    return passes;
  }

  bool is_paired(int micro_batch, int section) const {
    const int place = places_.at({micro_batch, Phase::paired, section});
    return graph_.segments[place].end > graph_.segments[place - 1].end;
  }

  /// Two stages pair as many layers with experts as both have, each timed as the forward one's kind.
  Pass pair_of(int micro_batch, std::vector<Block> forward, std::vector<Block> backward) const {
    Pass pass;
    for (Block& own : forward) {
      for (Block& other : backward) {
        if (!is_paired(micro_batch, own.first) || !is_paired(micro_batch, other.first)) continue;
        Block both = own;
        both.count = std::min(own.count, other.count);
        own.count -= both.count;
        other.count -= both.count;
        add_blocks({both}, micro_batch, Phase::paired, pass);
      }
    }
    add_blocks(forward, micro_batch, Phase::forward, pass);
    add_blocks(backward, micro_batch, Phase::backward, pass);
    if (graph_.pipeline.splits_backward()) add_blocks(backward, micro_batch, Phase::weights, pass);
    return pass;
  }

  void add_pairs(int micro_batch, const MicroBatches& kind) {
    const Pipeline& pipeline = graph_.pipeline;
    const auto& stages = graph_.repeats.stages;
    for (int rank = 0; rank < pipeline.ranks; ++rank) {
      for (const int first : pipeline.stages_on(rank)) {
        for (const int second : pipeline.stages_on(rank)) {
          const auto [pair, is_new] = outline_.pairs.try_emplace({kind.passes[0][first], kind.passes[1][second]});
          if (is_new) pair->second = number_of(pair_of(micro_batch, stages[first], stages[second]));
        }
      }
    }
  }

  std::vector<size_t> sends_of(int micro_batch) {
    StageSend send;
    for (const Node& node : graph_.nodes) {
      if (node.kind == Node::Kind::send && node.turn.micro_batch == micro_batch && node.turn.phase == Phase::forward &&
          graph_.stage_of(node.turn) == 0 && node.queue == 0)
        send.bytes.push_back(graph_.local_bytes(graph_.values[node.inputs[0]]));
    }
    const int ranks = graph_.mesh.ranks();
    const Placement all = graph_.repeats.devices;
    std::vector<size_t> passes;
    // With virtual stages, the last rank sends to the first.
    const int hops = graph_.pipeline.ranks - (graph_.pipeline.virtual_stages > 1 ? 0 : 1);
    for (int hop = 0; hop < hops; ++hop) {
      const auto [from, to] = std::minmax({hop * ranks, (hop + 1) * ranks % all.ranks});
      // If any rank's send leaves its node, that of the stage's first or last rank does.
      send.pair = std::ranges::max(placement_of({from, 2, to - from}, all),
                                   placement_of({from + ranks - 1, 2, to - from}, all), {}, &Placement::nodes);
      if (std::ranges::count(sends_, send) == 0) sends_.push_back(send);
      const auto section = std::ssize(graph_.segments) + (std::ranges::find(sends_, send) - sends_.begin());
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

Outline outline_of(const Query& query, Graph graph, const Ordering& ordering) {
  return Outliner(query, std::move(graph), ordering).run();
}

}  // namespace fusesim::graphs
