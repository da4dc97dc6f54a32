#include "fusesim/base/error.hpp"
#include "fusesim/models/graph/lowering/lowering.hpp"
#include "fusesim/models/ops/moe/expert_kernel.hpp"

namespace fusesim::graphs {
namespace {

void clear(Builder& b, const Region& region) {
  if (region.empty() || !b.wants_promises()) return;
  b.fuse(Stream::main, "clear", Sum{{}, region});
  b.promise(region, {});
}

void add_to_kernel(Builder& b, const Product& product, Gemm& gemm) {
  if (!product.out.empty() && product.input.empty()) clear(b, product.out);
  if (product.out.empty() || product.input.empty()) return;
  gemm.products.push_back(product);
  if (b.wants_promises()) b.promise(product.out, {{b.rank(), product.input, b.rank(), product.weight}});
}

Local rescaled(Builder& b, const Local& tensor, const Local& scales, size_t side) {
  const Tile size = matrix_size(scales.box);
  if (b.wants_promises() && (side == 0 ? size.columns : size.rows) > 1)
    fail("scales within a row can be placed and timed, but not run");
  const Rescale task{tensor.region, b.handed_on("scales", scales.region, DType::fp32),
                     b.scratch("rescaled", tensor.region.rows.size(), tensor.region.columns.size(), DType::fp32)};
  if (b.wants_promises() && !task.out.empty()) {
    b.fuse(Stream::main, "rescale", task);
    b.promise(result_of(task, b.rank()));
  }
  return sum_of(b, {task.out}, tensor.box, DType::fp32);
}

/// Drops the rows, or the columns, that a fused scatter has left to other ranks.
Local for_result(Local matrix, const Local& result, size_t side) {
  if (matrix.box.size() != 2 || result.box.size() != 2 || matrix.box[side].size() <= result.box[side].size() ||
      result.box[side].empty())
    return matrix;
  Range& own = side == 0 ? matrix.region.rows : matrix.region.columns;
  own = result.box[side].shifted(own.begin - matrix.box[side].begin);
  matrix.box[side] = result.box[side];
  return matrix;
}

}  // namespace

/// Converts an activation to the dtype of the GEMM that reads it. Quantising costs what the GEMM tables show.
Region Lowering::operand(const Local& tensor, DType dtype) {
  const bool converts = b_.dtype_of(tensor.region) != dtype;
  const Region result = passed_on(b_, tensor.region, dtype);
  const double passes = gemm_figures(b_.system(), dtype).input_passes;
  if (!converts || passes == 0) return result;
  // In training the cast also writes the transposed copy that the weight's gradient reads.
  const double bytes = passes + (graph_.pipeline.trains ? size_of(dtype) : 0);
  b_.fuse(Stream::main, "quantise", Sum{{}, result.with_rows({})}, bytes * result.elements());
  host_.add_operators(1);
  return result;
}

Local Lowering::multiply(const Node& node, const Local& left, const Local& weights, const TensorRanges& box,
                         DType dtype) {
  const Local out{b_.scratch("product", matrix_size(box).rows, matrix_size(box).columns, dtype), box};
  const Shape offsets = offsets_of(node);
  const int64_t count = node.kind == Node::Kind::product ? out.matrices() : std::ssize(offsets);
  if (count > static_cast<int64_t>(most_tasks_a_rank))
    fail("a rank's batch may have {} matrices at most", most_tasks_a_rank);
  Gemm gemm{.whole = {out.region.rows.size(), out.region.columns.size(), left.region.columns.size()},
            .grouped = count > 1};
  Launches* launches = nullptr;
  if (node.kind == Node::Kind::grouped_weights) gemm = {.grouped = true};
  if (const Value& rows = value_of(node.outputs[0]); rows.has_routed_rows()) {
    launches = &experts_of(rows).launches;
    gemm = expert_gemm(experts_of(rows).query, *launches);
  }
  // Transformer Engine launches a product for each expert.
  if (node.kind != Node::Kind::product) host_.add_launches(count - 1);
  Range run;
  for (int64_t index = 0; index < count; ++index) {
    if (node.kind != Node::Kind::product) run = {run.end, offsets[index]};
    add_to_kernel(b_,
                  node.kind == Node::Kind::product
                      ? Product{left.matrix(index), weights.matrix(index), out.matrix(index)}
                  : node.kind == Node::Kind::grouped
                      ? Product{left.region.with_rows(run), weights.matrix(index), out.region.with_rows(run)}
                      : Product{left.region.with_columns(run), weights.region.with_columns(run), out.matrix(index)},
                  gemm);
  }
  if (node.kind == Node::Kind::grouped) clear(b_, out.region.with_rows({run.end, out.region.rows.end}));
  if (launches != nullptr && *launches == Launches::none) {
    b_.then(Stream::main, node.name, std::move(gemm));
  } else {
    b_.launch(Stream::main, node.name, std::move(gemm));
  }
  if (launches != nullptr && *launches == Launches::first) *launches = Launches::none;
  return sum_of(b_, {out.region}, box, b_.dtype_of(out.region));
}

/// A gather or a scatter along the columns is one along the rows of the transposed product.
Local Lowering::multiply_fused(const Node& node, const Local& left, const Local& weights, TensorRanges box,
                               DType dtype) {
  const Move move = node.move.value();
  const bool gathers = move.from >= 0;
  const bool is_turned = (gathers ? move.from : move.to) == 1;
  const DType math = b_.dtype_of(left.region);
  const Region rows = passed_on(b_, is_turned ? weights.region : left.region, math);
  const Region weight = is_turned ? passed_on(b_, left.region, math) : weights.region;
  const Group line = graph_.mesh.line(rank_, move.dimension);
  const int64_t times = gathers ? line.size : 1;
  const Query part{.op = &find_op(gathers                ? "ag-gemm"
                                  : move.to == replicate ? "gemm-ar"
                                                         : "gemm-rs"),
                   .system = query_.system,
                   .sizes = {{"m", rows.rows.size() * times},
                             {"n", weight.rows.size() * times},
                             {"k", rows.columns.size() * line.size / times}},
                   .dtype = math,
                   .out_dtype = dtype,
                   .algorithm = algorithm_along(move.dimension, node.algorithm),
                   .own = query_.own};
  const Region out = embed_op(b_, graph_.is_model() ? node.name : part.op->name, line, part, node.schedule,
                              {{"input", rows}, {"weight", weight}})
                         .at("out");
  if (!gathers && move.to >= 0) box[move.to] = box[move.to].part(line.index_of(b_.rank()), line.size);
  return sum_of(b_, {is_turned ? transposed(b_, out) : out}, box, dtype);
}

Local Lowering::product(const Node& node) {
  const size_t first = node.first_operand();
  TensorRanges box = box_of(node.outputs[0]);
  const Value& out = value_of(node.outputs[0]);
  Local left = input(node, first);
  Local weights = as_weights(b_, input(node, first + 1));
  // A model multiplies in the dtype of the weight, for the weight's own gradient too.
  if (const auto& format = out.is_weight() ? out.format : value_of(node.inputs[first + 1]).format) {
    for (Local* side : {&left, &weights}) {
      if (b_.dtype_of(side->region) == format->math) continue;
      side->region = out.is_weight() ? passed_on(b_, side->region, format->math) : operand(*side, format->math);
    }
    b_.time_as(weights.region, *format);
  }
  // The columns that were kept would come out the same, so only the time leaves them out.
  const bool is_partly_kept = node.kept_share > 0 && !b_.wants_promises();
  if (is_partly_kept) {
    weights.region.rows.end -= static_cast<int64_t>(node.kept_share * real(weights.region.rows.size()));
    weights.box[0] = box[1] = weights.region.rows;
  }
  const DType unscaled = node.has_scales && !is_wide_float(out.dtype) ? DType::bf16 : out.dtype;
  Local result = scaled(
      b_, node.move ? multiply_fused(node, left, weights, box, unscaled) : multiply(node, left, weights, box, unscaled),
      node.alpha);
  if (is_partly_kept) return fresh(node.outputs[0]);
  if (node.has_scales) {
    const Local by_rows = rescaled(b_, result, for_result(input(node, 2), result, 0), 0);
    return sum_of(b_, {rescaled(b_, by_rows, for_result(input(node, 3), result, 1), 1).region}, result.box, out.dtype);
  }
  if (!node.has_bias || node.beta == 0) return result;
  // Each rank of a fused sum holds an equal share of the bias.
  const int shares = node.move && node.move->from == partial ? graph_.mesh.sizes[node.move->dimension] : 1;
  const Local bias = broadcast(b_, scaled(b_, input(node, 0), node.beta * shares), box);
  return sum_of(b_, {result.region, for_result(for_result(bias, result, 0), result, 1).region}, result.box, out.dtype);
}

Local Lowering::product_by_heads(const Node& node) {
  const TensorRanges box = box_of(node.outputs[0]);
  const DType dtype = value_of(node.outputs[0]).dtype;
  const Region& rows = input(node, 0).region;
  const int64_t depth = value_of(node.inputs[0]).shape[1] / node.groups;
  const int64_t width = value_of(node.outputs[0]).shape[1] / node.groups;
  const int64_t heads = rows.columns.size() / depth;
  const Region source = node.dimension == 0 ? input(node, 1).region : as_weights(b_, input(node, 1)).region;
  const Region weights = b_.between("weights by head", heads * width, depth, dtype);
  const Region out = b_.scratch("product", rows.rows.size(), heads * width, dtype);
  Gemm gemm{.grouped = true, .batched = true};
  for (int64_t head = 0; head < heads; ++head) {
    const Region own = weights.with_rows(weights.rows.part(head, heads));
    const Range run = (node.dimension == 0 ? source.columns : source.rows).part(head, heads);
    if (b_.wants_promises())
      b_.hand_on({node.dimension == 0 ? source.with_columns({run.begin, run.begin + depth})
                                      : source.with_rows({run.end - width, run.end})},
                 own);
    add_to_kernel(
        b_, {rows.with_columns(rows.columns.part(head, heads)), own, out.with_columns(out.columns.part(head, heads))},
        gemm);
  }
  b_.launch(Stream::main, node.name, std::move(gemm));
  return sum_of(b_, {out}, box, dtype);
}

}  // namespace fusesim::graphs
