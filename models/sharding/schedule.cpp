#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/models/sharding/local.hpp"
#include "fusesim/models/sharding/plan.hpp"

// A plan as a schedule: each node's inputs are moved to the placements of its strategy, and then it runs on the shards.

namespace fusesim::sharding {
namespace {

using Kind = Node::Kind;

class Lowering {
 public:
  Lowering(Builder& b, const Query& query, bool fuses)
      : b_(b),
        query_(query),
        plan_(plan_in(query)),
        graph_(*plan_.graph),
        mesh_(graph_.mesh),
        locals_(graph_.values.size()) {
    // Lines whose sizes or nodes differ could get different methods from the library, and all ranks must declare alike.
    for (size_t dimension = 0; dimension < mesh_.dimensions(); ++dimension) {
      const int span = mesh_.stride(dimension) * mesh_.sizes[dimension];
      lines_lie_alike_ &= b.placement().nodes() == 1 || span % b.placement().ranks_per_node == 0 ||
                          b.placement().ranks_per_node % span == 0;
    }
    for (const Fusion& fusion : fuses&& lines_lie_alike_ ? plan_.fusions() : std::vector<Fusion>{}) {
      if (option_of(query, fusion.choice) != "serial") fusions_.emplace(fusion.product, fusion);
    }
  }

  void build() {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      std::vector<Local> in(node.inputs.size());
      const auto build_node = [&] {
        for (size_t input = 0; input < in.size(); ++input) in[input] = operand(index, input);
        locals_[node.outputs[0]] = run(index, in);
      };
      node.kind == Kind::input ? build_node() : b_.with_own_scratch(fmt::format("node {}", index), build_node);
    }
    const std::vector<int> results = graph_.results();
    for (size_t index = 0; index < results.size(); ++index)
      b_.handed_on(result_name(index), locals_[results[index]].region, graph_.values[results[index]].dtype,
                   /*is_output=*/true);
  }

 private:
  TensorRanges box_of(int value, const Placements& placements) {
    if (!mesh_.divides(graph_.values[value].shape, placements)) b_.break_symmetry();
    return mesh_.box_of(graph_.values[value].shape, placements, b_.rank());
  }

  bool is_fused(size_t node, size_t input, const Move& move) const {
    return std::ranges::any_of(fusions_, [&](const auto& entry) {
      const Exchange& exchange = entry.second.exchange;
      return exchange.node == node && exchange.input == input && exchange.move.text() == move.text();
    });
  }

  /// Moves an input to its strategy's placements. Fused moves are skipped: the producing product has done a fused sum,
  /// and the consuming product will do a fused gather.
  Local operand(size_t node, size_t input) {
    const int number = graph_.nodes[node].inputs[input];
    const Value& value = graph_.values[number];
    Local local = locals_[number];
    Placements now = plan_.placements[number];
    for (const Move& move : plan_.moves_of(node, input)) {
      const Placements before = now;
      now[move.dimension] = move.to;
      const bool is_regular = lines_lie_alike_ && mesh_.divides(value.shape, before) && mesh_.divides(value.shape, now);
      const TensorRanges box = box_of(number, now);
      if (is_fused(node, input, move)) continue;
      if (elements_of(value.shape) == 0) {
        local = new_local(b_, box, value.dtype);
        continue;
      }
      b_.with_own_scratch(fmt::format("input {} {}", input, move.text()), [&] {
        local =
            moved(b_, local, move, mesh_.line(b_.rank(), move.dimension),
                  {.algorithm = is_regular ? Algorithm::library : Algorithm::ring, .dtype = value.dtype},
                  [&](int rank, bool is_after) { return mesh_.box_of(value.shape, is_after ? now : before, rank); });
      });
    }
    return local;
  }

  Local run(size_t index, const std::vector<Local>& in) {
    const Node& node = graph_.nodes[index];
    const Value& value = graph_.values[node.outputs[0]];
    const TensorRanges box = box_of(node.outputs[0], plan_.strategies[index].output);
    switch (node.kind) {
      case Kind::input:
        return {b_.input(value.name, matrix_size(box).rows, matrix_size(box).columns, value.dtype), box};
      case Kind::redistribute:
        return in[0];
      case Kind::view:
        return viewed(b_, in[0], node.view, box);
      case Kind::sum_to_shape:
        return scaled(b_, summed(b_, in[0], box), node.beta);
      case Kind::add:
        spend(b_, "add", 3 * b_.bytes_of(in[0].region));
        return sum_of({in[0].region, in[1].region}, box, value.dtype);
      case Kind::attention:
      case Kind::attention_gradients:
        return attention(node, in, box);
      default:
        return product(index, in, box);
    }
  }

  Local sum_of(const std::vector<Region>& terms, const TensorRanges& box, DType dtype) const {
    const Local sum = new_local(b_, box, dtype);
    b_.hand_on(terms, sum.region);
    return sum;
  }

  Local attention(const Node& node, const std::vector<Local>& in, const TensorRanges& box) {
    const size_t first = node.kind == Kind::attention ? 0 : 1;
    const Shape queries = in[first].shape();
    const Shape values = in[first + 2].shape();
    Attention task{{queries[0] * queries[1], queries[2], values[2], 1, 1, queries[3], values[3], 0, node.is_causal},
                   in[first].region,
                   in[first + 1].region,
                   in[first + 2].region,
                   in[0].region};
    std::vector<Local> written;
    for (size_t each = 0; each < node.outputs.size(); ++each) {
      const TensorRanges own = first == 0 ? box : in[1 + each].box;
      written.push_back({b_.scratch("attended", matrix_size(own).rows, matrix_size(own).columns,
                                    graph_.values[node.outputs[each]].dtype),
                         own});
      (first == 0 ? task.out : task.gradients.emplace_back()) = written.back().region;
    }
    if (!task.out.empty()) b_.launch(Stream::main, node.name, task);
    for (Promise& result : task.out.empty() ? std::vector<Promise>{} : results_of(task, b_.rank()))
      b_.promise(std::move(result));
    for (size_t each = 0; each < written.size(); ++each)
      locals_[node.outputs[each]] =
          sum_of({written[each].region}, written[each].box, b_.dtype_of(written[each].region));
    return locals_[node.outputs[0]];
  }

  /// Transposes each matrix of the tensor, as a GEMM takes its weight.
  Local as_weights(const Local& tensor) const {
    const size_t count = tensor.box.size();
    View view{tensor.shape()};
    for (int each = 0; std::cmp_less(each, count); ++each) view.from.push_back({each});
    view.to = view.from;
    TensorRanges box = tensor.box;
    std::swap(view.to[count - 1], view.to[count - 2]);
    std::swap(box[count - 1], box[count - 2]);
    return viewed(b_, tensor, view, box);
  }

  Local multiply(const Node& node, const Local& left, const Local& right, const TensorRanges& box, DType dtype) const {
    const Local weights = as_weights(right);
    const Local out{b_.scratch("product", matrix_size(box).rows, matrix_size(box).columns, dtype), box};
    const int64_t count = node.kind == Kind::product ? out.matrices() : std::ssize(node.offsets);
    if (count > static_cast<int64_t>(most_tasks_a_rank))
      fail("a rank's batch may have {} matrices at most", most_tasks_a_rank);
    Gemm gemm{.whole = {out.region.rows.size(), out.region.columns.size(), left.region.columns.size()},
              .grouped = count > 1};
    Range run;
    for (int64_t index = 0; index < count; ++index) {
      if (node.kind != Kind::product) run = {run.end, node.offsets[index]};
      const Product each =
          node.kind == Kind::product ? Product{left.matrix(index), weights.matrix(index), out.matrix(index)}
          : node.kind == Kind::grouped
              ? Product{left.region.with_rows(run), weights.matrix(index), out.region.with_rows(run)}
              : Product{left.region.with_columns(run), weights.region.with_columns(run), out.matrix(index)};
      if (!each.out.empty() && each.input.empty()) clear(each.out);
      if (each.out.empty() || each.input.empty()) continue;
      gemm.products.push_back(each);
      if (b_.wants_promises()) b_.promise(each.out, {{b_.rank(), each.input, b_.rank(), each.weight}});
    }
    if (node.kind == Kind::grouped) clear(out.region.with_rows({run.end, out.region.rows.end}));
    if (node.kind == Kind::grouped_weights) gemm = {.products = std::move(gemm.products), .grouped = true};
    b_.launch(Stream::main, node.name, std::move(gemm));
    return sum_of({out.region}, box, dtype);
  }

  void clear(const Region& region) const {
    if (region.empty() || !b_.wants_promises()) return;
    b_.fuse(Stream::main, "clear", Sum{{}, region});
    b_.promise(region, {});
  }

  /// A gather or a scatter along the columns is one along the rows of the transposed product.
  Local multiply_fused(const Fusion& fusion, const Local& left, const Local& right, TensorRanges box, DType dtype) {
    const Move& move = fusion.exchange.move;
    const bool gathers = move.from >= 0;
    const bool is_turned = (gathers ? move.from : move.to) == 1;
    const Region weights = as_weights(right).region;
    const Region input = b_.handed_on("fused input", is_turned ? weights : left.region, b_.dtype_of(left.region));
    const Region weight = b_.handed_on("fused weight", is_turned ? left.region : weights, b_.dtype_of(left.region));
    const Group line = mesh_.line(b_.rank(), move.dimension);
    const int64_t times = gathers ? line.size : 1;
    const Query part{.op = &find_op(gathers                ? "ag-gemm"
                                    : move.to == replicate ? "gemm-ar"
                                                           : "gemm-rs"),
                     .system = query_.system,
                     .sizes = {{"m", input.rows.size() * times},
                               {"n", weight.rows.size() * times},
                               {"k", input.columns.size() * line.size / times}},
                     .dtype = b_.dtype_of(input),
                     .out_dtype = dtype};
    const Region out = embed_op(b_, part.op->name, line, part, option_of(query_, fusion.choice),
                                {{"input", input}, {"weight", weight}})
                           .at("out");
    if (!gathers && move.to >= 0) box[move.to] = box[move.to].part(line.index_of(b_.rank()), line.size);
    return sum_of({is_turned ? transposed(b_, out) : out}, box, dtype);
  }

  Local rescaled(const Local& tensor, const Local& scales, size_t side) const {
    const Tile size = matrix_size(scales.box);
    if (b_.wants_promises() && (side == 0 ? size.columns : size.rows) > 1)
      fail("scales within a row can be placed and timed, but not run");
    const Rescale task{tensor.region, b_.handed_on("scales", scales.region, DType::fp32),
                       b_.scratch("rescaled", tensor.region.rows.size(), tensor.region.columns.size(), DType::fp32)};
    if (b_.wants_promises() && !task.out.empty()) {
      b_.fuse(Stream::main, "rescale", task);
      b_.promise(result_of(task, b_.rank()));
    }
    return sum_of({task.out}, tensor.box, DType::fp32);
  }

  /// Drops the rows, or the columns, that a fused scatter has left to other ranks.
  static Local for_result(Local matrix, const Local& result, size_t side) {
    if (matrix.box.size() != 2 || result.box.size() != 2 || matrix.box[side].size() <= result.box[side].size() ||
        result.box[side].empty())
      return matrix;
    Range& own = side == 0 ? matrix.region.rows : matrix.region.columns;
    own = result.box[side].shifted(own.begin - matrix.box[side].begin);
    matrix.box[side] = result.box[side];
    return matrix;
  }

  Local product(size_t index, const std::vector<Local>& in, const TensorRanges& box) {
    const Node& node = graph_.nodes[index];
    const DType dtype = graph_.values[node.outputs[0]].dtype;
    const DType unscaled = node.has_scales && !is_wide_float(dtype) ? DType::bf16 : dtype;
    const size_t first = node.has_bias ? 1 : 0;
    const auto fusion = fusions_.find(index);
    Local result =
        scaled(b_,
               fusion == fusions_.end() ? multiply(node, in[first], in[first + 1], box, unscaled)
                                        : multiply_fused(fusion->second, in[first], in[first + 1], box, unscaled),
               node.alpha);
    if (node.has_scales) {
      const Local by_rows = rescaled(result, for_result(in[2], result, 0), 0);
      return sum_of({rescaled(by_rows, for_result(in[3], result, 1), 1).region}, result.box, dtype);
    }
    if (!node.has_bias || node.beta == 0) return result;
    // Each rank of a fused sum holds an equal share of the bias.
    const Move* move = fusion == fusions_.end() ? nullptr : &fusion->second.exchange.move;
    const int shares = move != nullptr && move->from == partial ? mesh_.sizes[move->dimension] : 1;
    const Local bias = broadcast(b_, scaled(b_, in[0], node.beta * shares), box);
    return sum_of({result.region, for_result(for_result(bias, result, 0), result, 1).region}, result.box, dtype);
  }

  Builder& b_;
  const Query& query_;
  const ShardedPlan& plan_;
  const Graph& graph_;
  const Mesh& mesh_;
  std::vector<Local> locals_;
  std::map<size_t, Fusion> fusions_;  ///< Keyed by the product's node.
  bool lines_lie_alike_ = true;
};

void serial(Builder& b, const Query& query) { Lowering(b, query, false).build(); }
void fused(Builder& b, const Query& query) { Lowering(b, query, true).build(); }

std::vector<Choice> choices_of(const Query& query) {
  std::vector<Choice> choices;
  for (Fusion& fusion : plan_in(query).fusions()) choices.push_back(std::move(fusion.choice));
  return choices;
}

}  // namespace

Query sharded_query(const Graph& graph, Flags flags, Catalog& catalog) {
  static const Op op{.name = "sharded chain",
                     .build_for_one_rank = serial,
                     .schedules = {{"serial", serial, "each collective alone", "DTensor"},
                                   {"fused", fused, "collectives inside their products", "a fused op for each"}},
                     .multiplies = true,
                     .choices = choices_of};
  flags.insert({{"ranks", std::to_string(graph.mesh.ranks())}, {"bytes", "1"}});
  Query query = parse_query("all-reduce", flags, catalog);
  query.op = &op;
  query.sizes.clear();
  for (const Node& node : graph.nodes) {
    if (node.kind < Kind::product || node.kind > Kind::grouped_weights) continue;
    query.dtype = graph.values[node.inputs[node.has_bias ? 1 : 0]].dtype;
    require_feasible(query);
  }
  return query;
}

Query with_plan(Query query, ShardedPlan plan) {
  query.options.get<std::shared_ptr<const ShardedPlan>>() = std::make_shared<const ShardedPlan>(std::move(plan));
  query.choices.clear();
  return query;
}

}  // namespace fusesim::sharding
