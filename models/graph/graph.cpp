#include "fusesim/models/graph/graph.hpp"

#include <numeric>

#include "fusesim/models/graph/expert_layer.hpp"
#include "fusesim/models/graph/function.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim::graphs {

Dimensions counting(size_t begin, size_t end) {
  Dimensions numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), static_cast<int>(begin));
  return numbers;
}

std::vector<Dimensions> one_by_one(size_t count) {
  std::vector<Dimensions> groups;
  for (const int each : counting(0, count)) groups.push_back({each});
  return groups;
}

bool Node::attends() const { return attention || (function && function->cost_along_sequences); }

std::vector<int> Graph::results() const {
  std::vector<int> all = is_model() ? outputs : std::vector{outputs.back()};
  for (const auto& [input, gradient] : gradients) all.push_back(gradient);
  return all;
}

int Graph::add(Node node, std::vector<Value> written) {
  for (Value& value : written) {
    if (!is_model() && elements_of(value.shape) > most_elements)
      fail("{} would have more than 2^48 elements", value.name);
    if (value.shape.size() > 2 * most_tensor_dimensions)
      fail("{} would have more than {} dimensions", value.name, 2 * most_tensor_dimensions);
    node.outputs.push_back(static_cast<int>(values.size()));
    values.push_back(std::move(value));
  }
  nodes.push_back(std::move(node));
  return nodes.back().outputs.front();
}

int Graph::add_view(int value, View view, const std::string& name) {
  if (view.from == view.to) return value;
  Value viewed = values[value];
  viewed.name = name;
  viewed.shape.clear();
  for (const Dimensions& group : view.to) {
    viewed.shape.push_back(1);
    for (const int each : group) viewed.shape.back() *= view.finest[each];
  }
  viewed.is_transposed = view.to.size() > 1 && !view.from.empty() && view.to[view.to.size() - 2] == view.from.back() &&
                         !values[value].is_transposed;
  return add({.kind = Node::Kind::view, .name = "view", .inputs = {value}, .view = std::move(view)},
             {std::move(viewed)});
}

int Graph::add_transpose(int value) {
  const Value own = values[value];
  View view{own.shape, one_by_one(own.shape.size()), one_by_one(own.shape.size())};
  std::swap(view.to.back(), view.to[view.to.size() - 2]);
  const int result = add_view(value, std::move(view), own.name + "^T");
  const auto last = static_cast<int>(own.shape.size()) - 1;
  const auto turn = [&](int& dimension) { dimension = dimension >= last - 1 ? 2 * last - 1 - dimension : dimension; };
  turn(values[result].parted);
  std::ranges::for_each(values[result].placements, turn);
  return result;
}

int Graph::add_product(int left, int right, const std::string& name) {
  Shape shape = values[left].shape;
  shape.back() = values[right].shape.back();
  return add({.kind = Node::Kind::product, .name = shape.size() == 2 ? "mm" : "bmm", .inputs = {left, right}},
             {{name, shape, values[left].dtype}});
}

int Graph::add_moves(int value, const Placements& target, const Node& model) {
  if (values[value].placements == target) return value;
  for (const Move& move : moves_between(mesh_of(values[value]), values[value].placements, target)) {
    Value moved = values[value];
    moved.placements[move.dimension] = move.to;
    value = add({.kind = Node::Kind::move,
                 .name = model.name,
                 .inputs = {value},
                 .is_once_a_step = model.is_once_a_step,
                 .move = move,
                 .algorithm = model.algorithm,
                 .origin = model.origin,
                 .turn = model.turn,
                 .half = model.half,
                 .is_timed = model.is_timed && moved.role != Value::Role::rider},
                {moved});
  }
  return value;
}

Graph unsharded(Graph graph) {
  for (Mesh* mesh : {&graph.mesh, &graph.expert_mesh}) std::ranges::fill(mesh->sizes, 1);
  for (GraphSection& section : graph.sections) section.stage = 0;
  graph.pipeline = {.trains = graph.pipeline.trains};
  graph.dispatches_tokens = false;
  const auto sharded_layers = graph.expert_layers;
  for (Node& node : graph.nodes) {
    std::ranges::fill(node.placements, replicate);
    if (node.kind != Node::Kind::dispatch) continue;
    const int layer = graph.values[node.outputs[0]].experts;
    graph.expert_layers[layer] =
        std::make_shared<const ExpertLayer>(sharded_layers[layer]->on_one_rank(graph.values[node.inputs[0]].shape[0]));
  }
  return graph;
}

}  // namespace fusesim::graphs
