#include "fusesim/base/error.hpp"
#include "fusesim/models/sharding/graph.hpp"

// The formulas of PyTorch's autograd, in its order, since each product chooses its placements anew.

namespace fusesim::sharding {
namespace {

using Kind = Node::Kind;

class Backward {
 public:
  explicit Backward(Graph& graph) : graph_(graph) {}

  void build(const std::string& placement) {
    const size_t forward = graph_.nodes.size();
    const int out = graph_.outputs.back();
    Value seed = gradient_of(out);
    seed.name = "output's gradient";
    Node given{.name = "input", .like = out};
    if (!placement.empty())
      given = {.name = "input", .placements = at_place("--gradient", [&] {
                                  return graph_.mesh.parse_placements(placement, seed.shape);
                                })};
    gradients_[out] = graph_.add(given, {seed});
    if (!placement.empty()) gradients_[out] = placed_like(gradients_[out], out);
    for (size_t index = forward; index-- > 0;) {
      const Node node = graph_.nodes[index];
      if (gradients_.contains(node.outputs.front())) pass(node, gradients_.at(node.outputs.front()));
    }
    std::ranges::reverse(graph_.gradients);
    for (size_t index = forward; index < graph_.nodes.size(); ++index) graph_.nodes[index].is_backward = true;
  }

 private:
  Value gradient_of(int value) const {
    return {"d " + graph_.values[value].name, graph_.values[value].shape, graph_.values[value].dtype};
  }

  int placed_like(int gradient, int value) {
    return graph_.add({.kind = Kind::redistribute, .name = "redistribute", .inputs = {gradient}, .like = value},
                      {gradient_of(value)});
  }

  void give(int value, int gradient) {
    const auto [entry, is_first] = gradients_.emplace(value, gradient);
    if (!is_first)
      entry->second =
          graph_.add({.kind = Kind::add, .name = "add", .inputs = {entry->second, gradient}}, {gradient_of(value)});
  }

  void pass(const Node& node, int gradient) {
    switch (node.kind) {
      case Kind::input:
        graph_.gradients.emplace_back(node.outputs.front(), gradient);
        return;
      case Kind::redistribute:
        return give(node.inputs[0], placed_like(gradient, node.inputs[0]));
      case Kind::view:
        return give(node.inputs[0], graph_.add_view(gradient, {node.view.finest, node.view.to, node.view.from},
                                                    gradient_of(node.inputs[0]).name));
      case Kind::grouped:
        return pass_grouped(node, gradient);
      case Kind::attention:
        return pass_attention(node, gradient);
      default:
        return pass_product(node, gradient);
    }
  }

  /// The gradient of a matrix that lies transposed is made transposed.
  int operand_gradient(const Node& node, int gradient, size_t side) {
    const int left = node.inputs[node.has_bias ? 1 : 0];
    const int right = node.inputs[node.has_bias ? 2 : 1];
    const int own = side == 0 ? left : right;
    const bool is_turned = graph_.values[own].is_transposed && graph_.values[own].shape.size() == 2;
    const int turned = graph_.add_transpose(is_turned ? gradient : side == 0 ? right : left);
    const int other = !is_turned ? gradient : side == 0 ? right : left;
    int result = graph_.add_product(side == 0 ? other : turned, side == 0 ? turned : other, gradient_of(own).name);
    graph_.nodes.back().alpha = node.alpha;
    // baddbmm's multiplication by alpha takes no Partial tensor.
    if (node.name == "baddbmm") result = placed_like(result, result);
    return is_turned ? graph_.add_transpose(result) : result;
  }

  void pass_product(const Node& node, int gradient) {
    if (node.has_scales) fail("scaled-mm has no backward pass in PyTorch");
    if (graph_.values[gradient].dtype != graph_.values[node.inputs.back()].dtype)
      fail("{}: a backward pass needs the output in the operands' dtype", node.name);
    for (const size_t side : node.has_bias ? std::array<size_t, 2>{0, 1} : std::array<size_t, 2>{1, 0})
      give(node.inputs[side + (node.has_bias ? 1 : 0)], operand_gradient(node, gradient, side));
    if (node.has_bias)
      give(node.inputs[0],
           graph_.add({.kind = Kind::sum_to_shape, .name = "sum", .inputs = {gradient}, .beta = node.beta},
                      {gradient_of(node.inputs[0])}));
  }

  void pass_grouped(const Node& node, int gradient) {
    const int rows = node.inputs[0];
    const int weights = node.inputs[1];
    give(weights, graph_.add({.kind = Kind::grouped_weights,
                              .name = node.name,
                              .inputs = {graph_.add_transpose(rows), gradient},
                              .offsets = node.offsets},
                             {gradient_of(weights)}));
    give(rows, graph_.add({.kind = Kind::grouped,
                           .name = node.name,
                           .inputs = {gradient, graph_.add_transpose(weights)},
                           .offsets = node.offsets},
                          {gradient_of(rows)}));
  }

  /// Attention's backward pass also reads the output, and so prefers the output's placement.
  void pass_attention(const Node& node, int gradient) {
    const std::vector<int>& in = node.inputs;
    const int first = graph_.add({.kind = Kind::attention_gradients,
                                  .name = "sdpa backward",
                                  .inputs = {gradient, in[0], in[1], in[2], node.outputs[0]},
                                  .is_causal = node.is_causal},
                                 {gradient_of(in[0]), gradient_of(in[1]), gradient_of(in[2])});
    for (int each = 0; each < 3; ++each) give(in[each], first + each);
  }

  Graph& graph_;
  std::map<int, int> gradients_;
};

}  // namespace

void add_backward(Graph& graph, const std::string& placement) { Backward(graph).build(placement); }

}  // namespace fusesim::sharding
