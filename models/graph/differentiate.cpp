#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/models/graph/gradients.hpp"
#include "fusesim/models/graph/passes.hpp"
#include "fusesim/models/graph/recomputation.hpp"

namespace fusesim::graphs {
namespace {

Placements summed(Placements placements) {
  std::ranges::replace(placements, partial, replicate);
  return placements;
}

/// Walks a placed model backwards, section by section.
class Backward {
 public:
  Backward(Graph& graph, const Layout& layout)
      : graph_(graph), layout_(layout), forward_(graph.nodes), gradients_(graph.values.size(), -1) {}

  void run() {
    for (auto end = forward_.end(); end != forward_.begin();) {
      const auto begin = std::ranges::lower_bound(forward_, end[-1].turn, {}, &Node::turn);
      pass_section({begin, end});
      end = begin;
    }
  }

 private:
  void pass_section(std::span<const Node> nodes) {
    here_.turn = nodes.front().turn;
    here_.turn.phase = Phase::backward;
    section_ = nodes;
    const size_t first = graph_.nodes.size();
    recomputation_ = std::make_unique<Recomputation>(graph_, nodes, here_.turn);
    std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node& node) {
      here_.name = node.name + " backward";
      seed(node);
      pass(node);
    });
    // Gradients leave a section placed like their values, so that no section depends on its neighbours.
    for (const Node& node : nodes) {
      for (const int input : node.inputs) {
        if (gradients_[input] >= 0)
          gradients_[input] = moved(gradients_[input], summed(graph_.values[input].placements));
      }
    }
    recomputation_->drop_what_nothing_reads();
    if (graph_.pipeline.splits_backward()) put_off_weights(std::span(graph_.nodes).subspan(first));
  }

  /// Moves the products for the weights' gradients to a phase of their own, with the moves and views that only they
  /// read.
  void put_off_weights(std::span<Node> nodes) const {
    using enum Node::Kind;
    std::set<int> read_early;
    std::set<int> read_late;
    std::for_each(nodes.rbegin(), nodes.rend(), [&](Node& node) {
      const int out = node.outputs[0];
      const bool multiplies = node.kind == product || node.kind == grouped_weights;
      const bool only_serves =
          (node.kind == view || node.is_paced) && read_late.contains(out) && !read_early.contains(out);
      const bool is_late = only_serves || (multiplies && graph_.values[out].is_weight());
      if (is_late) node.turn.phase = Phase::weights;
      (is_late ? read_late : read_early).insert(node.inputs.begin(), node.inputs.end());
    });
  }

  /// Gathers a product's tokens again, beside the product for their gradient. Any other value is returned as it was
  /// kept.
  int gathered_again(int value, const Value& weight) {
    const auto gather = std::ranges::find(section_, std::vector{value}, &Node::outputs);
    if (!graph_.training.regathers || gather == section_.end() || !gather->move || gather->move->from != 0 ||
        gather->move->dimension != tensor_axis || graph_.values[value].experts >= 0)
      return recomputation_->kept(value);
    Node again = *gather;
    again.name = here_.name;
    again.inputs = {recomputation_->kept(gather->inputs[0])};
    again.outputs.clear();
    again.queue = token_queue;
    again.is_paced = true;
    Value gathered = graph_.values[value];
    gathered.format = weight.format;
    return graph_.add(std::move(again), {std::move(gathered)});
  }

  /// Each token's loss counts with a weight of its own, which is an input.
  void seed(const Node& node) {
    const int loss = node.outputs[0];
    if (std::ranges::count(graph_.outputs, loss) == 0) return;
    gradients_[loss] = graph_.add({.turn = here_.turn}, {gradient_of(graph_, loss)});
  }

  int moved(int gradient, const Placements& target) {
    const size_t first = graph_.nodes.size();
    const int result = graph_.add_moves(gradient, target, here_);
    for (Node& move : std::span(graph_.nodes).subspan(first)) move.algorithm = layout_.algorithm_of(move.move.value());
    return result;
  }

  /// The gradient of a sum is the same on all ranks. That of a value which several ranks used for different work is a
  /// sum.
  Placements dual(const Node& node, int value) const {
    const Mesh& mesh = graph_.mesh_of(graph_.values[value]);
    const bool changes_mesh = node.kind == Node::Kind::dispatch || node.kind == Node::Kind::combine;
    Placements placements = graph_.values[value].placements;
    for (size_t axis = 0; axis < placements.size(); ++axis) {
      const auto differs = [&](int other) { return graph_.values[other].placements[axis] != replicate; };
      if (placements[axis] == partial) {
        placements[axis] = replicate;
      } else if (placements[axis] == replicate && mesh.sizes[axis] > 1 &&
                 (changes_mesh || std::ranges::any_of(node.inputs, differs))) {
        placements[axis] = partial;
      }
    }
    return placements;
  }

  void give(int value, int gradient) {
    if (graph_.values[value].role == Value::Role::index) return;
    if (graph_.values[value].is_weight() && !is_moved_weight(value)) {
      graph_.gradients.emplace_back(value, gradient);
      return;
    }
    int& sum = gradients_[value];
    if (sum < 0) {
      sum = gradient;
      return;
    }
    // Addends stay addends if they can, so that one collective serves both.
    Placements target = summed(graph_.values[value].placements);
    for (size_t axis = 0; axis < target.size(); ++axis) {
      const auto [low, high] =
          std::minmax(graph_.values[sum].placements[axis], graph_.values[gradient].placements[axis]);
      if (low == high || (low == partial && high == replicate)) target[axis] = low;
    }
    Node add{.kind = Node::Kind::add, .name = "add gradients", .inputs = {moved(sum, target), moved(gradient, target)}};
    add.turn = here_.turn;
    add.is_timed = graph_.values[value].role != Value::Role::rider;
    const Value result = graph_.values[add.inputs[0]];
    sum = graph_.add(std::move(add), {result});
  }

  /// A bias was made Partial to be added to a Partial result. Its gradient must pass back through that move.
  bool is_moved_weight(int value) const { return std::ranges::count(graph_.values[value].placements, partial) > 0; }

  void send_back(const Node& send, int gradient) {
    Node back{.kind = Node::Kind::send, .name = send.name, .inputs = {gradient}, .turn = here_.turn};
    ++back.turn.section;
    Value landed = graph_.values[gradient];
    --landed.stage;
    give(send.inputs[0], graph_.add(std::move(back), {landed}));
  }

  void pass(const Node& node) {
    const auto has_gradient = [&](int output) { return gradients_[output] >= 0; };
    if (node.kind == Node::Kind::input || std::ranges::none_of(node.outputs, has_gradient)) return;
    if (!std::ranges::all_of(node.outputs, has_gradient)) fail("{} has a result that nothing uses", node.name);
    std::vector<int> given;
    given.reserve(node.outputs.size());
    for (const int output : node.outputs) given.push_back(std::exchange(gradients_[output], -1));
    // A move changes no number. Whoever made its input will say where the gradient is wanted.
    if (node.kind == Node::Kind::move) return give(node.inputs[0], given[0]);
    if (node.kind == Node::Kind::send) return send_back(node, given[0]);
    for (size_t index = 0; index < given.size(); ++index)
      given[index] = moved(given[index], dual(node, node.outputs[index]));

    Node saved = node;
    for (std::vector<int>* side : {&saved.inputs, &saved.outputs}) {
      for (int& value : *side) value = recomputation_->kept(value);
    }
    const size_t first = graph_.nodes.size();
    if (node.kind == Node::Kind::product)
      saved.inputs[node.first_operand()] =
          gathered_again(node.inputs[node.first_operand()], graph_.values[node.inputs.back()]);
    std::vector<std::pair<int, int>> results;
    add_gradients(graph_, saved, given, [&](size_t input, int gradient) {
      graph_.values[gradient].placements = dual(node, node.inputs[input]);
      results.emplace_back(node.inputs[input], gradient);
    });
    for (Node& added : std::span(graph_.nodes).subspan(first)) added.turn = here_.turn;
    for (const auto& [value, gradient] : results) give(value, gradient);
  }

  Graph& graph_;
  const Layout& layout_;
  std::vector<Node> forward_;
  std::vector<int> gradients_;     ///< For each forward value, its gradient so far, or -1.
  std::span<const Node> section_;  ///< The forward nodes of the section that is being passed.
  std::unique_ptr<Recomputation> recomputation_;
  Node here_;  ///< The model for new moves.
};

/// Adds the input that a chain's backward pass starts from.
int add_seed(Graph& graph, const std::string& placement) {
  const int out = graph.outputs.back();
  Value seed = gradient_of(graph, out);
  seed.name = "output's gradient";
  if (placement.empty()) return graph.add({.name = "input", .like = out}, {seed});
  const Placements given = at_place("--gradient", [&] { return graph.mesh.parse_placements(placement, seed.shape); });
  return graph.add({.kind = Node::Kind::redistribute,
                    .name = "redistribute",
                    .inputs = {graph.add({.name = "input", .placements = given}, {seed})},
                    .like = out},
                   {gradient_of(graph, out)});
}

}  // namespace

Graph differentiate(Graph graph, const Layout& layout) {
  Backward(graph, layout).run();
  return graph;
}

Graph differentiate(Graph graph, const std::string& placement) {
  const size_t forward = graph.nodes.size();
  std::map<int, int> gradients{{graph.outputs.back(), add_seed(graph, placement)}};
  for (size_t index = forward; index-- > 0;) {
    const Node node = graph.nodes[index];
    const auto given = gradients.find(node.outputs.front());
    if (given == gradients.end()) continue;
    if (node.kind == Node::Kind::input) {
      auto [input, gradient] = *given;
      // The optimiser needs a weight's gradient where the weight lies.
      if (graph.values[input].is_weight()) {
        gradient =
            graph.add({.kind = Node::Kind::redistribute, .name = "redistribute", .inputs = {gradient}, .like = input},
                      {gradient_of(graph, input)});
      }
      graph.gradients.insert(graph.gradients.begin(), {input, gradient});
      continue;
    }
    add_gradients(graph, node, {given->second}, [&](size_t input, int gradient) {
      const auto [sum, is_first] = gradients.emplace(node.inputs[input], gradient);
      if (is_first) return;
      sum->second = graph.add({.kind = Node::Kind::add, .name = "add", .inputs = {sum->second, gradient}},
                              {gradient_of(graph, node.inputs[input])});
    });
  }
  for (Node& node : std::span(graph.nodes).subspan(forward)) node.turn.phase = Phase::backward;
  return graph;
}

}  // namespace fusesim::graphs
