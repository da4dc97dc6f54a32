#include "fusesim/models/graph/recomputation.hpp"

#include <set>

namespace fusesim::graphs {

Recomputation::Recomputation(Graph& graph, std::span<const Node> forward, Turn turn)
    : graph_(graph), nodes_{std::ssize(graph.nodes), std::ssize(graph.nodes)} {
  if (graph.training.recompute == Recompute::none || !graph.sections[turn.section].is_layer) return;
  for (Node node : forward) {
    node.kept_share = kept_share_of(node);
    if (node.kept_share == 1) continue;
    const std::vector<int> outputs = std::exchange(node.outputs, {});
    std::vector<Value> copies;
    copies.reserve(outputs.size());
    for (const int output : outputs) copies.push_back(graph.values[output]);
    for (int& input : node.inputs) input = kept(input);
    node.turn = turn;
    int copy = graph.add(std::move(node), std::move(copies));
    for (const int output : outputs) copies_[output] = copy++;
  }
  nodes_.end = std::ssize(graph.nodes);
}

double Recomputation::kept_share_of(const Node& node) {
  using enum Node::Kind;
  if (node.kind == input) return 1;
  if (graph_.training.recompute == Recompute::full) return 0;
  if (graph_.training.checkpointing == Checkpointing::megatron) return node.is_selected ? 0 : 1;
  if (node.kind != product) {
    const bool sums_over_ranks = node.move && node.move->from == partial;
    return sums_over_ranks || node.kind == attention || node.kind == dispatch || node.kind == combine ? 1 : 0;
  }
  // In PyTorch the queries, keys and values are three products, and the gate and the up projection two.
  const Value& out = graph_.values[node.outputs[0]];
  int64_t columns = 0;
  for (const Part& part : out.parts.empty() ? std::vector{Part{out.shape[1]}} : out.parts)
    columns += matrices_++ % 2 == 0 ? part.units * part.width : 0;
  return real(columns) / real(out.shape[1]);
}

void Recomputation::drop_what_nothing_reads() {
  const Training& training = graph_.training;
  if (nodes_.empty() || (training.recompute == Recompute::full && training.checkpointing == Checkpointing::megatron))
    return;
  std::set<int> read;
  std::vector<Node>& nodes = graph_.nodes;
  for (int64_t index = std::ssize(nodes); index-- > nodes_.begin;) {
    const Node& node = nodes[index];
    if (nodes_.contains(index) && std::ranges::none_of(node.outputs, [&](int value) { return read.contains(value); })) {
      nodes.erase(nodes.begin() + index);
    } else {
      read.insert(node.inputs.begin(), node.inputs.end());
    }
  }
}

}  // namespace fusesim::graphs
