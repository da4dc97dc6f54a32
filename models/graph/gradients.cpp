#include "fusesim/models/graph/gradients.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/graph/function.hpp"

namespace fusesim::graphs {
namespace {

class Formulas {
 public:
  Formulas(Graph& graph, const Node& node, const std::vector<int>& given, const TakeGradient& take)
      : graph_(graph), node_(node), given_(given), gradient_(given.front()), take_(take) {}

  void add() {
    using enum Node::Kind;
    switch (node_.kind) {
      case redistribute:
        return take_(0, placed_like(gradient_, node_.inputs[0]));
      case view:
        return take_(0,
                     graph_.add_view(gradient_, {node_.view.finest, node_.view.to, node_.view.from}, of_input(0).name));
      case product:
        return of_product();
      case grouped:
        return of_grouped();
      case attention:
        return of_attention();
      case function:
        return of_function();
      case Node::Kind::add:
        take_(0, gradient_);
        return take_(1, gradient_);
      case split:
        return reverse(join);
      case join:
        return reverse(split);
      case dispatch:
        return reverse(combine);
      case combine:
        return reverse(dispatch);
      default:
        fail("{} has no backward pass", node_.name);
    }
  }

 private:
  Value of_input(size_t index) const { return gradient_of(graph_, node_.inputs[index]); }

  int placed_like(int gradient, int value) {
    return graph_.add({.kind = Node::Kind::redistribute, .name = "redistribute", .inputs = {gradient}, .like = value},
                      {gradient_of(graph_, value)});
  }

  /// Adds a node that writes the gradients of the first `count` inputs.
  void add_for_inputs(Node node, size_t count) {
    std::vector<Value> written;
    written.reserve(count);
    for (size_t input = 0; input < count; ++input) written.push_back(of_input(input));
    const int first = graph_.add(std::move(node), std::move(written));
    for (size_t input = 0; input < count; ++input) take_(input, first + static_cast<int>(input));
  }

  void reverse(Node::Kind kind) {
    add_for_inputs({.kind = kind,
                    .name = node_.name + " backward",
                    .inputs = given_,
                    .dimension = node_.dimension,
                    .groups = node_.groups,
                    .is_timed = node_.is_timed},
                   node_.inputs.size());
  }

  /// A model names the two products after their use. One of them may be a place for a fusion.
  std::string name_for(size_t side, const std::string& in_a_chain) const {
    return !graph_.is_model() ? in_a_chain : node_.name + (side == 0 ? "-backward" : " weight backward");
  }

  /// The gradient of a matrix that lies transposed is made transposed.
  int operand_gradient(size_t side) {
    const int left = node_.inputs[node_.first_operand()];
    const int right = node_.inputs[node_.first_operand() + 1];
    const int own = side == 0 ? left : right;
    const bool is_turned = graph_.values[own].is_transposed && graph_.values[own].shape.size() == 2;
    const int turned = graph_.add_transpose(is_turned ? gradient_ : side == 0 ? right : left);
    const int other = !is_turned ? gradient_ : side == 0 ? right : left;
    const Value wanted = gradient_of(graph_, own);
    int result = graph_.add_product(side == 0 ? other : turned, side == 0 ? turned : other, wanted.name);
    Node& product = graph_.nodes.back();
    product.alpha = node_.alpha;
    product.name = name_for(side, product.name);
    if (graph_.is_model()) graph_.values[result] = wanted;
    // baddbmm's multiplication by alpha takes no Partial tensor.
    if (node_.name == "baddbmm") result = placed_like(result, result);
    return is_turned ? graph_.add_transpose(result) : result;
  }

  void of_product() {
    if (node_.has_scales) fail("scaled-mm has no backward pass in PyTorch");
    if (!graph_.is_model() && graph_.values[gradient_].dtype != graph_.values[node_.inputs.back()].dtype)
      fail("{}: a backward pass needs the output in the operands' dtype", node_.name);
    // Engines begin with the tokens' gradient, which the next layer waits for.
    for (const size_t side :
         node_.has_bias || graph_.is_model() ? std::array<size_t, 2>{0, 1} : std::array<size_t, 2>{1, 0})
      take_(side + node_.first_operand(), operand_gradient(side));
    if (node_.has_bias)
      add_for_inputs({.kind = Node::Kind::sum_to_shape, .name = "sum", .inputs = {gradient_}, .beta = node_.beta}, 1);
  }

  void of_grouped() {
    const auto of_rows = [&] {
      add_for_inputs({.kind = Node::Kind::grouped,
                      .name = name_for(0, node_.name),
                      .inputs = {gradient_, graph_.add_transpose(node_.inputs[1])},
                      .offsets = node_.offsets},
                     1);
    };
    if (graph_.is_model()) of_rows();
    take_(1, graph_.add({.kind = Node::Kind::grouped_weights,
                         .name = name_for(1, node_.name),
                         .inputs = {graph_.add_transpose(node_.inputs[0]), gradient_},
                         .offsets = node_.offsets},
                        {of_input(1)}));
    if (!graph_.is_model()) of_rows();
  }

  /// Attention's backward pass also reads the output, and so prefers the output's placement.
  void of_attention() {
    const std::vector<int>& in = node_.inputs;
    add_for_inputs({.kind = Node::Kind::attention_gradients,
                    .name = node_.name + " backward",
                    .inputs = {gradient_, in[0], in[1], in[2], node_.outputs[0]},
                    .is_causal = node_.is_causal,
                    .attention = node_.attention,
                    .context = node_.context},
                   3);
  }

  void of_function() {
    if (node_.function->is_cast) return take_(0, gradient_);
    Node node{.kind = Node::Kind::function_gradients,
              .name = node_.name + " backward",
              .inputs = given_,
              .function = node_.function,
              .groups = std::ssize(given_),
              .is_timed = node_.is_timed};
    if (!node_.function->is_linear) std::ranges::copy(node_.inputs, std::back_inserter(node.inputs));
    add_for_inputs(std::move(node), node_.inputs.size());
  }

  Graph& graph_;
  const Node& node_;
  const std::vector<int>& given_;
  int gradient_;
  const TakeGradient& take_;
};

}  // namespace

Value gradient_of(const Graph& graph, int value) {
  const Value& own = graph.values[value];
  if (!graph.is_model()) return {"d " + own.name, own.shape, own.dtype};
  Value gradient = own;
  gradient.name = "d " + own.name;
  gradient.is_gradient = true;
  if (own.role != Value::Role::rider) gradient.dtype = graph.dtype;
  // A weight's gradient is multiplied as the weight is, but is not stored so.
  if (own.format) gradient.format = WeightFormat::plain(own.format->math);
  if (own.format && !graph.training.copies_buckets) gradient.dtype = graph.training.gradient_dtype;
  return gradient;
}

void add_gradients(Graph& graph, const Node& node, const std::vector<int>& given, const TakeGradient& take) {
  Formulas(graph, node, given, take).add();
}

}  // namespace fusesim::graphs
