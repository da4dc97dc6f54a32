#include "fusesim/models/collectives/collective_call.hpp"
#include "fusesim/models/graph/lowering/lowering.hpp"

// Walks a graph's passes in order, and between two of them exchanges tensors with the neighbouring stages.

namespace fusesim::graphs {
namespace {

/// The nodes of each turn of a pass.
using PassNodes = std::vector<std::pair<Turn, std::span<const Node>>>;

std::vector<PassNodes> passes_in(const Graph& graph) {
  std::vector<PassNodes> passes;
  auto begin = graph.nodes.begin();
  for (const Turn& turn : graph.turns) {
    if (passes.empty() || !graph.is_one_pass(passes.back().back().first, turn)) passes.emplace_back();
    const auto end = std::find_if(begin, graph.nodes.end(), [&](const Node& node) { return node.turn != turn; });
    passes.back().emplace_back(turn, std::span(std::exchange(begin, end), end));
  }
  return passes;
}

bool has_several_passes(const Graph& graph) {
  const auto& micro_batches = graph.repeats.micro_batches;
  return graph.stages() > 1 || micro_batches.size() > 1 || micro_batches.front().count > 1;
}

void run_pass(Builder& b, const Graph& graph, Lowering& lowering, const PassNodes& pass, bool marks_sections) {
  for (const auto& [turn, nodes] : pass) {
    lowering.run(nodes);
    const bool is_last = turn == pass.back().first;
    if (graph.joins_at_seams || is_last) lowering.join_queues();
    if (is_last && has_several_passes(graph)) b.keep_in_step();
    if (!marks_sections) continue;
    const GraphSection& section = graph.sections[turn.section];
    const char* direction = !graph.trains() ? "" : turn.phase == Phase::forward ? " forward" : " backward";
    b.end_section(turn.phase == Phase::update ? "sums of gradients, and optimiser" : section.name + direction,
                  section.share);
  }
}

class Pipeline {
 public:
  Pipeline(Builder& b, const Query& query, const Graph& graph)
      : b_(b), graph_(graph), lowering_(b, query, graph), ranks_(graph.mesh.ranks()), stage_(b.rank() / ranks_) {
    // Stages run different nodes, so all that two of them must number alike is declared first.
    for (const Node& node : graph.nodes) {
      if (node.kind != Node::Kind::send || (!node.is_timed && !b.wants_promises())) continue;
      const Value& value = graph.values[node.outputs[0]];
      const TensorRanges box = graph.box_of(value, b.rank() % ranks_);
      const bool takes_part = graph.stage_of(node.turn) == stage_ || value.stage == stage_;
      const auto [rows, columns] = takes_part ? matrix_size(box) : Tile{};
      const Send send{&node,
                      b.between("leaving", rows, columns, value.dtype),
                      {b.scratch("landed", rows, columns, value.dtype), box},
                      b.shared_flag(),
                      b.shared_flag()};
      if (takes_part) sends_.push_back(send);
    }
  }

  void run() {
    b_.break_symmetry();
    const Group own{stage_ * ranks_, ranks_};
    const PassNodes* before = nullptr;
    const std::vector<PassNodes> passes = passes_in(graph_);
    for (const PassNodes& pass : passes) {
      if (graph_.stage_of(pass.front().first) != stage_) continue;
      exchange(std::exchange(before, &pass), &pass);
      b_.in_group(own, [&] { run_pass(b_, graph_, lowering_, pass, /*marks_sections=*/false); });
    }
    exchange(before, nullptr);
    lowering_.write_results(stage_);
  }

 private:
  struct Send {
    const Node* node = nullptr;
    Region leaving;
    Local landed;
    Flag ready{};
    Flag arrived{};
  };

  int twin_in(int stage) const { return stage * ranks_ + b_.rank() % ranks_; }

  /// Says that the next pass's tensors may come, sends those of the last one, and waits for both.
  void exchange(const PassNodes* last, const PassNodes* next) {
    std::vector<const Send*> incoming;
    for (const Send& send : sends_) {
      const Turn& turn = send.node->turn;
      if (next == nullptr || graph_.values[send.node->outputs[0]].stage != stage_ ||
          turn.micro_batch != next->front().first.micro_batch || turn.phase != next->front().first.phase)
        continue;
      incoming.push_back(&send);
      b_.then(Stream::main, "ready to receive",
              Signal{.to = twin_in(graph_.stage_of(turn)), .flag = send.ready, .is_instant = true});
    }
    for (const Send& send : sends_) {
      if (last != nullptr && graph_.is_one_pass(send.node->turn, last->front().first)) transmit(send);
    }
    for (const Send* send : incoming) {
      b_.then(Stream::main, "wait for stage", Wait{send->arrived});
      b_.promise(send->landed.region, {{twin_in(graph_.stage_of(send->node->turn)), send->leaving}});
      lowering_.local(send->node->outputs[0]) =
          sum_of(b_, {send->landed.region}, send->landed.box, b_.dtype_of(send->leaving));
    }
  }

  void transmit(const Send& send) {
    const int receiver = twin_in(graph_.values[send.node->outputs[0]].stage);
    const Group pair{std::min(b_.rank(), receiver), 2, std::abs(receiver - b_.rank())};
    b_.hand_on({lowering_.local(send.node->inputs[0]).region}, send.leaving);
    b_.then(Stream::main, "wait for stage", Wait{.flag = send.ready, .pacing = true});
    b_.in_group(pair, [&] {
      Call call(b_, {.dtype = b_.dtype_of(send.leaving)}, Collective::send_recv, send.leaving.elements());
      call.move("send to next stage", {.from = b_.rank(),
                                       .to = b_.peer(1),
                                       .source = send.leaving,
                                       .target = send.landed.region,
                                       .notify = send.arrived});
    });
  }

  Builder& b_;
  const Graph& graph_;
  Lowering lowering_;
  int ranks_;
  int stage_;
  std::vector<Send> sends_;
};

}  // namespace

void lower(Builder& b, const Query& query, const Graph& graph) {
  if (b.ranks() > graph.mesh.ranks()) return Pipeline(b, query, graph).run();
  Lowering lowering(b, query, graph);
  if (!graph.is_model()) lowering.run(graph.nodes);
  for (const PassNodes& pass : passes_in(graph)) run_pass(b, graph, lowering, pass, !graph.repeats.stages.empty());
  lowering.write_results(0);
}

}  // namespace fusesim::graphs
