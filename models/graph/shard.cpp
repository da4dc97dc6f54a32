#include "fusesim/base/error.hpp"
#include "fusesim/models/graph/function.hpp"
#include "fusesim/models/graph/passes.hpp"

namespace fusesim::graphs {
namespace {

/// The axis along which tensor parallelism cuts a value's parts.
size_t parts_axis(const Value& value) { return value.experts >= 0 ? slice_axis : tensor_axis; }

/// The rules of a model's node along one axis. Unlike a chain's, they have an entry for each output.
class ModelRules {
 public:
  ModelRules(const Graph& graph, const Node& node, size_t axis) : graph_(graph), node_(node), axis_(axis) {}

  std::vector<Rule> all() const {
    const Value& out = graph_.values[node_.outputs[0]];
    if (out.experts >= 0 && axis_ == expert_axis) return {each([](const Value& /*unused*/) { return routed; })};
    if (node_.kind == Node::Kind::product || node_.kind == Node::Kind::add) return rules_of(graph_, node_);
    if (node_.kind == Node::Kind::grouped) return {{0, replicate, 0}, {replicate, 2, 1}, {1, 1, partial}};
    std::vector<Rule> rules{each([](const Value& /*unused*/) { return replicate; })};
    if (may_split_rows()) rules.push_back(each([](const Value& value) { return value.is_weight() ? replicate : 0; }));
    if (axis_ != parts_axis(out)) return rules;
    if (!node_.function || node_.function->splits_columns) add_by_parts(rules);
    if (node_.function && node_.function->keeps_partial) {
      Rule& rule = rules.emplace_back(rules.front().size(), node_.function->is_linear ? partial : replicate);
      rule.front() = rule.back() = partial;
    }
    return rules;
  }

 private:
  template <typename Place>
  Rule each(const Place& place) const {
    Rule rule;
    for (const std::vector<int>* side : {&node_.inputs, &node_.outputs}) {
      for (const int value : *side) rule.push_back(place(graph_.values[value]));
    }
    return rule;
  }

  /// A node that works on runs of rows, such as sequences, needs them whole.
  bool may_split_rows() const {
    const bool has_runs = (node_.kind == Node::Kind::split || node_.kind == Node::Kind::join) && node_.dimension == 0;
    if (axis_ == data_axis) return true;
    return !node_.attends() && (!has_runs || node_.groups % graph_.mesh.ranks() == 0);
  }

  void add_by_parts(std::vector<Rule>& rules) const {
    Rule rule = each([](const Value& value) { return value.parted >= 0 ? value.parted : replicate; });
    if (rule == rules.front()) return;
    std::replace(rule.begin() + std::ssize(node_.inputs), rule.end(), replicate, partial);
    rules.push_back(std::move(rule));
  }

  const Graph& graph_;
  const Node& node_;
  size_t axis_;
};

class Sharding {
 public:
  Sharding(Graph& graph, const Layout& layout) : graph_(graph), layout_(layout), stand_ins_(graph.values.size(), -1) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) place(std::move(node));
    for (int& output : graph_.outputs) output = stand_in(output);
    std::ranges::stable_sort(graph_.nodes, {}, &Node::turn);
  }

 private:
  int stand_in(int value) const { return stand_ins_[value] >= 0 ? stand_ins_[value] : value; }

  /// Along an axis of one rank every placement is the same, and is written R.
  static Placements on(const Mesh& mesh, Placements placements) {
    for (size_t axis = 0; axis < placements.size(); ++axis) {
      if (mesh.sizes[axis] == 1) placements[axis] = replicate;
    }
    return placements;
  }

  Placements of_tokens(int along_tensor_axis) const { return on(graph_.mesh, {0, along_tensor_axis}); }

  Placements pinned(const Value& value) const {
    const int by_parts = value.parted >= 0 ? value.parted : replicate;
    if (value.experts >= 0) return on(graph_.expert_mesh, {replicate, routed, by_parts});
    return value.is_weight() ? on(graph_.mesh, {replicate, by_parts}) : of_tokens(by_parts);
  }

  /// The cost of a change along one axis; unlimited for one that no engine would make.
  double cost_of(const Value& value, size_t axis, int to) const {
    const int from = value.placements[axis];
    if (from == to) return 0;
    if (value.is_weight()) return from == replicate && to == partial ? 1 : unlimited;
    if (value.is_one_unit() && from == value.parted && to == replicate) return 1;
    const bool cuts_tokens = to == 0 && (axis == data_axis || layout_.splits_sequences);
    const auto has_copies = [&](const Part& part) { return part.units < graph_.mesh_of(value).sizes[axis]; };
    const bool is_interleaved = value.parts.size() > 1 || std::ranges::any_of(value.parts, has_copies);
    if (to != replicate && (from >= 0 || !cuts_tokens)) return unlimited;
    if (from >= 0 && from == value.parted && is_interleaved) return unlimited;
    return from == replicate ? 1 : 2 + value.bytes() * (from == partial && to == replicate ? 2 : 1);
  }

  /// The placements of a node's inputs, followed by those of its outputs.
  std::vector<Placements> choose(const Node& node) const {
    // Without a dispatch, each rank that holds a part of the experts needs all of their tokens, and gives an addend.
    const auto of_experts = [&](int shared) {
      return on(graph_.mesh, {graph_.gathers_replicas() ? shared : 0, graph_.dispatches_tokens ? 0 : shared});
    };
    if (node.kind == Node::Kind::dispatch)
      return {of_experts(replicate), on(graph_.expert_mesh, {0, routed, replicate})};
    if (node.kind == Node::Kind::combine) return {on(graph_.expert_mesh, {0, routed, partial}), of_experts(partial)};
    const Mesh& mesh = graph_.mesh_of(graph_.values[node.outputs[0]]);
    std::vector chosen(node.inputs.size() + node.outputs.size(), Placements(mesh.dimensions(), replicate));
    for (size_t axis = 0; axis < mesh.dimensions(); ++axis) {
      if (mesh.sizes[axis] == 1) continue;
      const auto cost = [&](const Rule& rule) {
        double sum = 0;
        for (size_t input = 0; input < node.inputs.size(); ++input)
          sum += cost_of(graph_.values[node.inputs[input]], axis, rule[input]);
        return sum;
      };
      const Rule best = std::ranges::min(ModelRules(graph_, node, axis).all(), {}, cost);
      if (cost(best) == unlimited) fail("{} cannot work on the shards that this layout gives it", node.name);
      for (size_t index = 0; index < chosen.size(); ++index) chosen[index][axis] = best[index];
    }
    return chosen;
  }

  /// Nodes that need a value in the same placements share the move.
  int moved(int value, const Placements& target, const Node& reader) {
    if (graph_.values[value].placements == target) return value;
    const auto [entry, is_new] = moved_.try_emplace({value, target, reader.turn});
    if (!is_new) return entry->second;
    const size_t first = graph_.nodes.size();
    entry->second = graph_.add_moves(value, target, {.name = reader.name, .turn = reader.turn, .half = reader.half});
    for (Node& move : std::span(graph_.nodes).subspan(first)) {
      const bool is_for_experts = graph_.gathers_replicas() && move.move.value().dimension == data_axis;
      move.algorithm = is_for_experts ? Algorithm::library : layout_.algorithm_of(move.move.value());
      if (is_for_experts) move.name = "experts";
    }
    return entry->second;
  }

  /// Tensor-parallel ranks that hold the same tokens each send a share, and the next stage gathers them.
  int on_next_stage(int value, const Node& reader) {
    if (const auto known = sent_.find(value); known != sent_.end()) return known->second;
    const Placements own = graph_.values[value].placements;
    Node send{.kind = Node::Kind::send, .name = "between stages", .turn = reader.turn, .half = reader.half};
    const auto next = std::ranges::find(graph_.sections, graph_.values[value].stage + 1, &GraphSection::stage);
    send.turn.section = static_cast<int>(next - graph_.sections.begin()) - 1;
    const bool is_shared = own[tensor_axis] == replicate && graph_.values[value].shape[0] % graph_.mesh.ranks() == 0;
    send.inputs = {moved(value, is_shared ? of_tokens(0) : own, send)};
    Value landed = graph_.values[send.inputs[0]];
    ++landed.stage;
    const int result = graph_.add(send, {landed});
    ++send.turn.section;
    return sent_[value] = moved(result, own, send);
  }

  void place(Node node) {
    const int stage = graph_.stage_of(node.turn);
    for (int& input : node.inputs) {
      input = stand_in(input);
      while (graph_.values[input].stage < stage) input = on_next_stage(input, node);
    }
    if (node.kind == Node::Kind::redistribute) {
      const Placements& given = node.placements;
      const Placements target = of_tokens(!given.empty()             ? given[tensor_axis]
                                          : layout_.splits_sequences ? 0
                                                                     : replicate);
      stand_ins_[node.outputs[0]] = moved(node.inputs[0], target, node);
      return;
    }
    const std::vector<Placements> chosen =
        node.kind == Node::Kind::input ? std::vector<Placements>{pinned(graph_.values[node.outputs[0]])} : choose(node);
    auto placements = chosen.begin();
    for (int& input : node.inputs) input = moved(input, *placements++, node);
    for (const int output : node.outputs) {
      graph_.values[output].placements = *placements++;
      graph_.values[output].stage = stage;
    }
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  const Layout& layout_;
  std::vector<int> stand_ins_;  ///< For the output of each redistribution, the value that was moved there.
  std::map<std::tuple<int, Placements, Turn>, int> moved_;
  std::map<int, int> sent_;
};

}  // namespace

Algorithm Layout::algorithm_of(const Move& move) const {
  if (move.from == partial && move.to == replicate) return algorithm;
  // As in NCCL, a tree serves only all-reduces.
  return splits_sequences && algorithm != Algorithm::tree && move.from != 1 ? algorithm : Algorithm::library;
}

Graph shard(Graph graph, const Layout& layout) {
  Sharding(graph, layout).run();
  return graph;
}

Graph shard(const ShardedPlan& plan) {
  Graph graph = *plan.graph;
  for (size_t value = 0; value < plan.placements.size(); ++value)
    graph.values[value].placements = plan.placements[value];
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (int index = 0; index < std::ssize(nodes); ++index) {
    Node& node = nodes[index];
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      node.inputs[input] = graph.add_moves(node.inputs[input], plan.strategies[index].inputs[input],
                                           {.origin = {index, input}, .turn = node.turn});
    }
    node.origin = {index, 0};
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace fusesim::graphs
