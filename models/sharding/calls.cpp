#include "fusesim/models/graph/passes.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/sharding/chain.hpp"

// Builds a chain's graph from its calls, as PyTorch spells them.

namespace fusesim::sharding {
namespace {

using namespace graphs;
using Kind = Node::Kind;

/// Takes PyTorch's own spellings too.
std::string op_named(const std::string& text) {
  std::string name = canonical_name(text);
  name.erase(0, name.find_first_not_of('-'));
  return sharded_op_names()[index_of_name("op", name.starts_with("sdpa-") ? "sdpa" : name, sharded_op_names())];
}

class CallReader {
 public:
  CallReader(Graph& graph, const Chain::Call& call, std::vector<int> inputs, int number)
      : graph_(graph),
        options_(call.options),
        node_{.name = op_named(call.op), .inputs = std::move(inputs), .call = number},
        output_(call.output) {}

  int read() {
    const std::string op = node_.name;
    const int result = read_op(op);
    const auto target = option("to");
    if (!options_.empty()) fail("it takes no --{}", options_.begin()->first);
    if (!target && op == "redistribute") fail("--to is missing: the placement to go to");
    if (!target) return result;
    Value moved = graph_.values[result];
    moved.name = output_;
    moved.role = Value::Role::activation;
    return graph_.add(
        {.kind = Kind::redistribute,
         .name = "redistribute",
         .inputs = {result},
         .call = op == "redistribute" ? node_.call : -1,
         .placements = at_place("--to", [&] { return graph_.mesh.parse_placements(*target, moved.shape); })},
        {moved});
  }

 private:
  int read_op(const std::string& op) {
    if (op == "redistribute") return only_input();
    if (op == "t") return transpose();
    if (op == "sdpa") return attention();
    if (op == "grouped-mm") return grouped();
    if (op == "matmul") return matmul();
    return op == "tensordot" ? tensordot() : product();
  }

  std::optional<std::string> option(const std::string& name) {
    auto taken = options_.extract(name);
    return taken.empty() ? std::nullopt : std::optional(taken.mapped());
  }
  template <typename Parse>
  auto option(const std::string& name, const Parse& parse) {
    auto value = parse_flag(options_, name, parse);
    options_.erase(name);
    return value;
  }

  Value input(size_t index) const { return graph_.values[node_.inputs[index]]; }

  void require_inputs(size_t count, const char* names) const {
    if (node_.inputs.size() != count) fail("it takes {}, and has {} tensors", names, node_.inputs.size());
  }
  static void require_dimensions(const Value& value, size_t count) {
    if (value.shape.size() != count)
      fail("{} must have {} dimensions, and is {}", value.name, count, shape_text(value.shape));
  }
  static void require_equal(const Value& a, size_t a_dim, const Value& b, size_t b_dim) {
    if (a.shape[a_dim] != b.shape[b_dim])
      fail("dimension {} of {} is {}, and dimension {} of {} is {}", a_dim, a.name, a.shape[a_dim], b_dim, b.name,
           b.shape[b_dim]);
  }
  static void require_same_dtype(const Value& a, const Value& b) {
    if (a.dtype != b.dtype) fail("{} is {}, and {} is {}", a.name, name_of(a.dtype), b.name, name_of(b.dtype));
  }

  int finish(Kind kind, Shape shape, DType operand_dtype) {
    node_.kind = kind;
    const DType dtype = option("out-dtype", parse_dtype).value_or(default_output(operand_dtype));
    if (is_integer(dtype)) fail("--out-dtype: it must be a float");
    return graph_.add(node_, {{output_, std::move(shape), dtype}});
  }

  int only_input() const {
    require_inputs(1, "one tensor");
    return node_.inputs[0];
  }

  int transpose() {
    only_input();
    require_dimensions(input(0), 2);
    const int result = graph_.add_transpose(node_.inputs[0]);
    graph_.nodes.back().call = node_.call;
    graph_.nodes.back().name = node_.name;
    graph_.values[result].name = output_;
    return result;
  }

  void read_bias(const Shape& out) {
    const auto number = [](const std::string& text) {
      return static_cast<double>(static_cast<float>(parse_number(text)));
    };
    node_.alpha = option("alpha", number).value_or(1);
    node_.beta = option("beta", number).value_or(1);
    const Value bias = input(0);
    for (size_t each = 0; each < bias.shape.size(); ++each) {
      if (bias.shape.size() > out.size() ||
          (bias.shape[each] != 1 && bias.shape[each] != out[each + out.size() - bias.shape.size()]))
        fail("dimension {} of {}, {}, does not broadcast to {}", each, bias.name, shape_text(bias.shape),
             shape_text(out));
    }
  }

  void read_scales() const {
    for (size_t side = 0; side < 2; ++side) {
      const Value scale = input(2 + side);
      if (elements_of(scale.shape) == 1) continue;
      require_dimensions(scale, 2);
      require_equal(scale, side, input(side), side);
      const int64_t blocks = scale.shape[1 - side];
      if (blocks == 0 || input(side).shape[1 - side] % blocks != 0)
        fail("dimension {} of {}, {}, does not divide that of {}", 1 - side, scale.name, blocks, input(side).name);
    }
  }

  int product() {
    const std::string& op = node_.name;
    node_.has_bias = op == "addmm" || op == "baddbmm";
    node_.has_scales = op == "scaled-mm";
    require_inputs(node_.has_bias     ? 3
                   : node_.has_scales ? 4
                                      : 2,
                   node_.has_bias     ? "a bias and two operands"
                   : node_.has_scales ? "two operands and their scales"
                                      : "two operands");
    const Value left = input(node_.has_bias ? 1 : 0);
    const Value right = input(node_.has_bias ? 2 : 1);
    const size_t count = op.starts_with('b') || (op == "matmul" && left.shape.size() == 3) ? 3 : 2;
    require_dimensions(left, count);
    require_dimensions(right, count);
    require_equal(left, count - 1, right, count - 2);
    require_same_dtype(left, right);
    if (count == 3) require_equal(left, 0, right, 0);
    Shape out = left.shape;
    out.back() = right.shape.back();
    if (node_.has_bias) read_bias(out);
    if (node_.has_scales) read_scales();
    return finish(Kind::product, out, left.dtype);
  }

  int grouped() {
    if (node_.inputs.size() != 3) require_inputs(2, "a matrix and a stack of matrices");
    const Value rows = input(0);
    const Value weights = input(1);
    require_dimensions(rows, 2);
    require_dimensions(weights, 3);
    require_equal(rows, 1, weights, 1);
    require_same_dtype(rows, weights);
    const int64_t groups = weights.shape[0];
    if (node_.inputs.size() == 3 && input(2).shape != Shape{groups})
      fail("{} must hold the {} offsets, and is {}", input(2).name, groups, shape_text(input(2).shape));
    if (groups < 1 || groups > most_experts)
      fail("dimension 0 of {} must lie between 1 and {}", weights.name, most_experts);
    for (int64_t group = 0; group < groups; ++group)
      node_.offsets.push_back(Range{0, rows.shape[0]}.part(group, groups).end);
    if (const auto text = option("offsets")) {
      node_.offsets.clear();
      for (const std::string& word : split(*text, "[], "))
        node_.offsets.push_back(at_place("--offsets", [&] { return parse_integer(word, 0, rows.shape[0]); }));
      if (std::ssize(node_.offsets) != groups || !std::ranges::is_sorted(node_.offsets))
        fail("--offsets: give the {} rising rows at which the groups end", groups);
    }
    return finish(Kind::grouped, {rows.shape[0], weights.shape[2]}, rows.dtype);
  }

  int attention() {
    require_inputs(3, "queries, keys and values");
    for (size_t each = 0; each < 3; ++each) {
      require_dimensions(input(each), 4);
      require_same_dtype(input(0), input(each));
      for (const size_t dimension : {0, 1}) require_equal(input(0), dimension, input(each), dimension);
      if (elements_of(input(each).shape) == 0) fail("{} is empty", input(each).name);
    }
    require_equal(input(0), 3, input(1), 3);
    require_equal(input(1), 2, input(2), 2);
    node_.is_causal = parse_yes_or_no(options_, "causal").value_or(false);
    options_.erase("causal");
    if (node_.is_causal) require_equal(input(0), 2, input(1), 2);
    Shape out = input(0).shape;
    out.back() = input(2).shape.back();
    return finish(Kind::attention, out, input(0).dtype);
  }

  /// Contracts as PyTorch does: both operands are viewed as matrices, or as batches of them, and so is the result.
  int contract(const std::array<Dimensions, 2>& summed, size_t batched) {
    std::array<Dimensions, 2> kept;
    Shape sizes = input(0).shape;
    sizes.resize(batched);
    const std::array operands{input(0), input(1)};
    for (size_t index = 0; index < summed[0].size(); ++index)
      require_equal(operands[0], summed[0][index], operands[1], summed[1][index]);
    for (size_t each = 0; each < batched; ++each) require_equal(operands[0], each, operands[1], each);
    for (size_t side = 0; side < 2; ++side) {
      const Shape& shape = operands.at(side).shape;
      Dimensions own = counting(batched, shape.size());
      std::erase_if(own, [&](int each) { return std::ranges::count(summed.at(side), each) > 0; });
      kept.at(side) = counting(sizes.size(), sizes.size() + own.size());
      for (const int each : own) sizes.push_back(shape[each]);
      std::vector groups = side == 0 ? std::vector{own, summed[0]} : std::vector{summed[1], own};
      if (batched > 0) groups.insert(groups.begin(), counting(0, batched));
      node_.inputs[side] =
          graph_.add_view(node_.inputs[side], {shape, one_by_one(shape.size()), groups}, operands.at(side).name);
    }
    std::vector groups{kept[0], kept[1]};
    if (batched > 0) groups.insert(groups.begin(), counting(0, batched));
    return graph_.add_view(product(), {sizes, groups, one_by_one(sizes.size())}, output_);
  }

  int matmul() {
    require_inputs(2, "two operands");
    const auto left = static_cast<int>(input(0).shape.size());
    const auto right = static_cast<int>(input(1).shape.size());
    if (left == 0 || right == 0 || (right > 2 && left != right))
      fail("{} must be a vector, a matrix, or a batch with as many dimensions as {}", input(1).name, input(0).name);
    return contract({Dimensions{left - 1}, Dimensions{std::max(right - 2, 0)}}, std::max(right - 2, 0));
  }

  /// --dims is "2" to sum the last two dimensions with the first two, or lists both sides, as in "0,2:1,0".
  int tensordot() {
    require_inputs(2, "two operands");
    const std::string text = option("dims").value_or("2");
    const std::vector<std::string> sides = split(text, ":]");
    std::array<Dimensions, 2> summed;
    for (size_t side = 0; side < 2; ++side) {
      const auto count = std::ssize(input(side).shape);
      at_place("--dims, of " + input(side).name, [&] {
        if (sides.size() == 1) {
          const int64_t number = parse_integer(text, 0, count);
          summed.at(side) = side == 0 ? counting(count - number, count) : counting(0, number);
          return;
        }
        if (sides.size() != 2) fail("write a count, or the dimensions of both, as in 0,2:1,0");
        for (const std::string& word : split(sides[side], "[, "))
          summed.at(side).push_back(static_cast<int>((parse_integer(word, -count, count - 1) + count) % count));
        if (std::set(summed.at(side).begin(), summed.at(side).end()).size() != summed.at(side).size())
          fail("a dimension is named twice");
      });
    }
    if (summed[0].size() != summed[1].size()) fail("--dims: both sides must name as many");
    return contract(summed, 0);
  }

  Graph& graph_;
  Flags options_;
  Node node_;
  std::string output_;
};

/// Scales are fp32, the operands of scaled-mm FP8, and offsets are no floats.
void give_role(const Chain& chain, const Chain::Input& input, Value& value) {
  for (const Chain::Call& call : chain.calls) {
    const auto place = std::ranges::find(call.inputs, input.name) - call.inputs.begin();
    if (place == std::ssize(call.inputs)) continue;
    const std::string op = op_named(call.op);
    if (op == "scaled-mm" && place < 2 && input.dtype.empty() && !chain.options.contains("dtype"))
      value.dtype = DType::fp8;
    if ((op == "scaled-mm" || op == "grouped-mm") && place >= 2) value = {value.name, value.shape, DType::fp32};
  }
}

}  // namespace

const std::vector<std::string>& sharded_op_names() {
  static const std::vector<std::string> names{"mm",        "addmm",     "bmm",        "baddbmm", "matmul",      "t",
                                              "tensordot", "scaled-mm", "grouped-mm", "sdpa",    "redistribute"};
  return names;
}

Graph graph_of(const Chain& chain) {
  if (!chain.options.contains("mesh")) fail("--mesh is missing, as in --mesh 2x4");
  Graph graph{*parse_flag(chain.options, "mesh", Mesh::parse)};
  const DType usual = parse_flag(chain.options, "dtype", parse_dtype).value_or(DType::bf16);
  std::map<std::string, int> named;
  for (const Chain::Input& input : chain.inputs) {
    at_place(printable(input.name), [&] {
      Value value{printable(input.name), parse_shape(input.shape),
                  input.dtype.empty() ? usual : parse_dtype(input.dtype)};
      give_role(chain, input, value);
      if (input.is_weight) value.role = Value::Role::weight;
      if (is_integer(value.dtype)) fail("sharded ops take floats");
      named[input.name] = graph.add(
          {.name = "input", .placements = graph.mesh.parse_placements(input.placement, value.shape)}, {value});
    });
  }
  for (const Chain::Call& call : chain.calls) {
    std::vector<int> inputs;
    for (const std::string& name : call.inputs) {
      if (!named.contains(name))
        fail("{}: no tensor and no earlier op is named '{}'", printable(call.op), printable(name));
      inputs.push_back(named.at(name));
    }
    const std::string place =
        chain.calls.size() > 1 ? fmt::format("{} = {}", printable(call.output), op_named(call.op)) : op_named(call.op);
    graph.outputs.push_back(at_place(
        place, [&] { return CallReader(graph, call, inputs, static_cast<int>(graph.outputs.size())).read(); }));
    if (!named.emplace(call.output, graph.outputs.back()).second) fail("{}: that name is taken", place);
  }
  const std::string gradient = chain.options.contains("gradient") ? chain.options.at("gradient") : "";
  if (!parse_yes_or_no(chain.options, "backward").value_or(!gradient.empty())) return graph;
  return differentiate(std::move(graph), gradient);
}

}  // namespace fusesim::sharding
