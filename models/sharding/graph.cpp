#include "fusesim/models/sharding/graph.hpp"

#include <numeric>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim::sharding {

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

std::vector<int> Graph::results() const {
  std::vector<int> all{outputs.back()};
  for (const auto& [input, gradient] : gradients) all.push_back(gradient);
  return all;
}

int Graph::add(Node node, const std::vector<Value>& written) {
  for (const Value& value : written) {
    if (elements_of(value.shape) > most_elements) fail("{} would have more than 2^48 elements", value.name);
    if (value.shape.size() > 2 * most_tensor_dimensions)
      fail("{} would have more than {} dimensions", value.name, 2 * most_tensor_dimensions);
    node.outputs.push_back(static_cast<int>(values.size()));
    values.push_back(value);
  }
  nodes.push_back(std::move(node));
  return nodes.back().outputs.front();
}

int Graph::add_view(int value, View view, const std::string& name) {
  if (view.from == view.to) return value;
  Value viewed{name, {}, values[value].dtype};
  for (const Dimensions& group : view.to) {
    viewed.shape.push_back(1);
    for (const int each : group) viewed.shape.back() *= view.finest[each];
  }
  viewed.is_transposed = view.to.size() > 1 && !view.from.empty() && view.to[view.to.size() - 2] == view.from.back() &&
                         !values[value].is_transposed;
  return add({.kind = Node::Kind::view, .name = "view", .inputs = {value}, .view = std::move(view)}, {viewed});
}

int Graph::add_transpose(int value) {
  const Value own = values[value];
  View view{own.shape, one_by_one(own.shape.size()), one_by_one(own.shape.size())};
  std::swap(view.to.back(), view.to[view.to.size() - 2]);
  return add_view(value, std::move(view), own.name + "^T");
}

int Graph::add_product(int left, int right, const std::string& name) {
  Shape shape = values[left].shape;
  shape.back() = values[right].shape.back();
  return add({.kind = Node::Kind::product, .name = shape.size() == 2 ? "mm" : "bmm", .inputs = {left, right}},
             {{name, shape, values[left].dtype}});
}

Graph unsharded(Graph graph) {
  std::ranges::fill(graph.mesh.sizes, 1);
  for (Node& node : graph.nodes) std::ranges::fill(node.placements, replicate);
  return graph;
}

}  // namespace fusesim::sharding
