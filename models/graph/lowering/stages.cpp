#include "fusesim/models/collectives/collective_call.hpp"
#include "fusesim/models/graph/lowering/lowering.hpp"

// Walks a graph's passes in order, and between two of them exchanges tensors with the neighbouring stages.

namespace fusesim::graphs {
namespace {

/// The segments of a pass.
using Segments = std::span<const Segment>;

std::vector<Segments> passes_in(const Graph& graph) {
  std::vector<Segments> passes;
  for (auto begin = graph.segments.begin(); begin != graph.segments.end();) {
    const auto end = std::ranges::find(begin, graph.segments.end(), true, &Segment::ends_pass) + 1;
    passes.emplace_back(std::exchange(begin, end), end);
  }
  return passes;
}

std::span<const Node> nodes_in(const Graph& graph, Segments segments) {
  const auto place = static_cast<size_t>(segments.data() - graph.segments.data());
  const size_t begin = place == 0 ? 0 : graph.segments[place - 1].end;
  return std::span(graph.nodes).subspan(begin, segments.back().end - begin);
}

bool has_several_passes(const Graph& graph) {
  const auto& micro_batches = graph.repeats.micro_batches;
  return graph.stages() > 1 || micro_batches.size() > 1 || micro_batches.front().count > 1;
}

std::string part_name(const Graph& graph, const Turn& turn) {
  constexpr std::array names{"gather of weights",     " forward",          " backward", "'s weights backward",
                             " forward and backward", "sums of gradients", "optimiser"};
  const std::string& section = graph.sections[turn.section].name;
  const char* phase = names.at(static_cast<size_t>(turn.phase));
  const bool is_of_a_section = turn.phase >= Phase::forward && turn.phase <= Phase::paired;
  return !graph.trains() ? section : is_of_a_section ? section + phase : phase;
}

void run_pass(Builder& b, const Graph& graph, Lowering& lowering, Segments pass, bool marks_sections) {
  const bool has_work = std::ranges::any_of(nodes_in(graph, pass), &Node::is_timed);
  for (const Segment& segment : pass) {
    lowering.run(nodes_in(graph, {&segment, 1}));
    if (graph.trains() || segment.ends_pass) lowering.join_queues();
    if (segment.ends_pass && has_work && has_several_passes(graph)) b.keep_in_step();
    if (marks_sections) b.end_section(part_name(graph, segment.turn), graph.sections[segment.turn.section].share);
  }
}

class PipelineRank {
 public:
  PipelineRank(Builder& b, const Query& query, const Graph& graph)
      : b_(b), graph_(graph), lowering_(b, query, graph), ranks_(graph.mesh.ranks()), own_(b.rank() / ranks_) {
    // Stages run different nodes, so all that two of them must number alike is declared first.
    for (const Segments pass : passes_in(graph)) {
      for (const Node& node : nodes_in(graph, pass)) {
        if (node.kind == Node::Kind::send && (node.is_timed || b.wants_promises()))
          declare(node, pass[0].pipeline_rank);
      }
    }
  }

  void run() {
    b_.break_symmetry();
    std::span<const Node> before;
    for (const Segments pass : passes_in(graph_)) {
      if (pass[0].pipeline_rank != own_) continue;
      exchange(std::exchange(before, nodes_in(graph_, pass)), nodes_in(graph_, pass));
      b_.in_group({own_ * ranks_, ranks_}, [&] { run_pass(b_, graph_, lowering_, pass, /*marks_sections=*/false); });
    }
    exchange(before, {});
    lowering_.write_results(own_);
  }

 private:
  struct Send {
    int from = 0;  ///< `from` and `to` are the twins of this rank.
    int to = 0;
    Region leaving;
    Local landed;
    Flag ready{};
    Flag arrived{};
  };

  void declare(const Node& node, int sender) {
    const Value& value = graph_.values[node.outputs[0]];
    const int receiver = graph_.pipeline.rank_of(value.stage, 0);
    const int place = b_.rank() % ranks_;
    const TensorRanges box = graph_.box_of(value, place);
    const auto [rows, columns] = sender == own_ || receiver == own_ ? matrix_size(box) : Tile{};
    const Send send{sender * ranks_ + place,
                    receiver * ranks_ + place,
                    b_.between("leaving", rows, columns, value.dtype),
                    {b_.scratch("landed", rows, columns, value.dtype), box},
                    b_.shared_flag(),
                    b_.shared_flag()};
    if (sender == own_) outgoing_[node.outputs[0]] = send;
    if (receiver == own_) incoming_[node.outputs[0]] = send;
  }

  /// Sends the last pass's tensors, and waits for those that the next one is the first to read.
  void exchange(std::span<const Node> last, std::span<const Node> next) {
    std::map<int, Send> needed;
    for (const Node& node : next) {
      for (const int input : node.inputs) needed.insert(incoming_.extract(input));
    }
    const bool blocks = graph_.pipeline.has_blocking_sends();
    for (const auto& [value, send] : needed) {
      if (blocks)
        b_.then(Stream::main, "ready to receive", Signal{.to = send.from, .flag = send.ready, .is_instant = true});
    }
    for (const Node& node : last) {
      if (outgoing_.contains(node.outputs[0])) transmit(node, blocks);
    }
    for (const auto& [value, send] : needed) {
      b_.then(Stream::main, "wait for stage", Wait{send.arrived});
      b_.promise(send.landed.region, {{send.from, send.leaving}});
      lowering_.receive(value, sum_of(b_, {send.landed.region}, send.landed.box, b_.dtype_of(send.leaving)));
    }
  }

  void transmit(const Node& node, bool blocks) {
    const Send& send = outgoing_.at(node.outputs[0]);
    b_.hand_on({lowering_.local(node.inputs[0]).region}, send.leaving);
    const Wait may_leave = blocks ? Wait{.flag = send.ready, .pacing = true} : Wait{b_.record(Stream::main)};
    b_.on_queue(blocks ? 0 : send_queue, [&] {
      b_.then(Stream::main, "wait for stage", may_leave);
      b_.in_group({std::min(send.from, send.to), 2, std::abs(send.to - send.from)}, [&] {
        Call call(b_, {.dtype = b_.dtype_of(send.leaving)}, Collective::send_recv, send.leaving.elements());
        call.move("send to next stage", {.from = b_.rank(),
                                         .to = b_.peer(1),
                                         .source = send.leaving,
                                         .target = send.landed.region,
                                         .notify = send.arrived});
      });
    });
  }

  Builder& b_;
  const Graph& graph_;
  Lowering lowering_;
  int ranks_;
  int own_;
  std::map<int, Send> outgoing_;  ///< Both are by the value that lands.
  std::map<int, Send> incoming_;
};

}  // namespace

void lower(Builder& b, const Query& query, const Graph& graph) {
  if (b.ranks() > graph.mesh.ranks()) return PipelineRank(b, query, graph).run();
  Lowering lowering(b, query, graph);
  if (!graph.is_model()) lowering.run(graph.nodes);
  for (const Segments pass : passes_in(graph)) run_pass(b, graph, lowering, pass, !graph.repeats.stages.empty());
  lowering.write_results(0);
}

}  // namespace fusesim::graphs
