#include "fusesim/models/graph/function.hpp"
#include "fusesim/models/graph/lowering/lowering.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/fused/ar_norm.hpp"
#include "fusesim/models/ops/own_kinds.hpp"

namespace fusesim::graphs {
namespace {

Operand shape_of(const TensorRanges& box) {
  const auto [rows, columns] = matrix_size(box);
  return {rows, columns, box.front().begin, box.back().begin};
}

Range along(const Region& region, int dimension) { return dimension == 0 ? region.rows : region.columns; }

Region with(const Region& region, int dimension, Range range) {
  return dimension == 0 ? region.with_rows(range) : region.with_columns(range);
}

/// A rank that normalises only its own tokens keeps only their residual. The next all-reduce of that kind needs no
/// more, but a backward pass and the comparison of `run` do.
Region whole_residual(Builder& b, const Region& residual, Group line) {
  const Region whole = b.scratch("whole residual", residual.rows.size(), residual.columns.size(), b.dtype_of(residual));
  b.embed("residual", line, {}, [&] {
    const Blocks blocks = row_blocks(b, whole);
    const Region own = b.between("own rows", whole.rows.size(), whole.columns.size(), b.dtype_of(whole));
    b.hand_on({blocks(b.rank()).in(residual)}, blocks(b.rank()).in(own));
    all_gather(b, {.algorithm = Algorithm::ring, .dtype = b.dtype_of(whole)}, blocks(b.rank()).in(own), blocks);
    for (int owner = 0; owner < b.ranks(); ++owner) {
      if (!blocks(owner).empty()) b.promise(blocks(owner), {{owner, blocks(owner).in(own)}});
    }
  });
  return whole;
}

/// A routed row has one gate, though its value lists those of all experts.
bool moves_through_memory(const Value& value) {
  return !value.is_weight() && (value.role != Value::Role::rider || !value.has_routed_rows());
}

/// The backward pass is taken to cost what attention's does.
std::function<KernelCost(const System&)> own_cost_of(const Node& node, const Operands& shapes) {
  constexpr double backward_cost = 2.5;
  if (!node.function->cost_along_sequences) return {};
  const bool is_forward = node.kind == Node::Kind::function;
  return [cost = node.function->cost_along_sequences, first = (is_forward ? shapes.out : shapes.in).front(),
          is_forward](const System& system) {
    KernelCost own = cost(system, first);
    own.busy *= is_forward ? 1 : backward_cost;
    return own;
  };
}

}  // namespace

Local Lowering::attention(const Node& node) {
  const size_t first = node.kind == Node::Kind::attention ? 0 : 1;
  const Shape queries = input(node, first).shape();
  const Shape values = input(node, first + 2).shape();
  Attention task{node.attention.value_or(AttentionShape{}), input(node, first).region, input(node, first + 1).region,
                 input(node, first + 2).region, input(node, 0).region};
  AttentionShape& shape = task.shape;
  if (node.attention) {
    shape.batch = queries[0] / shape.queries;
    shape.heads = queries[1] / shape.width;
    shape.key_heads = task.keys.columns.size() / shape.width;
    task.values.columns.end = task.values.columns.begin + shape.key_heads * shape.value_width;
    task.may_widen = true;
  } else {
    shape = {queries[0] * queries[1], queries[2], values[2], 1, 1, queries[3], values[3], 0, node.is_causal};
  }
  if (node.context > 1) return context_attention(node, shape);
  for (const int output : node.outputs) {
    const auto [rows, columns] = matrix_size(box_of(output));
    (first == 0 ? task.out : task.gradients.emplace_back()) =
        b_.scratch("attended", rows, columns, value_of(output).dtype);
  }
  if (!task.out.empty()) b_.launch(Stream::main, node.name, task);
  for (Promise& result :
       task.out.empty() || !b_.wants_promises() ? std::vector<Promise>{} : results_of(task, b_.rank()))
    b_.promise(std::move(result));
  for (size_t each = 0; each < node.outputs.size(); ++each) {
    const int output = node.outputs[each];
    locals_[output] =
        sum_of(b_, {first == 0 ? task.out : task.gradients[each]}, box_of(output), value_of(output).dtype);
  }
  return locals_[node.outputs[0]];
}

Local Lowering::context_attention(const Node& node, AttentionShape shape) {
  const bool is_forward = node.kind == Node::Kind::attention;
  const auto operand = [&](size_t index) { return passed_on(b_, input(node, index).region, graph_.dtype); };
  const size_t first = is_forward ? 0 : 1;
  const Region queries = operand(first);
  const Region keys = operand(first + 1);
  const Region values = operand(first + 2);
  const std::optional<Region> gradient = is_forward ? std::nullopt : std::optional(operand(0));
  const bool is_unsharded = graph_.mesh.sizes[data_axis] == 1;
  const int64_t sequences = node.attention.value().batch * node.context / graph_.repeats.data_ranks;
  if (!is_unsharded) shape.batch = sequences;
  const ContextSchedule schedule = context_schedule_named(node.schedule);
  ContextAttention x{shape, {node.context, sequences, shape.queries, /*is_zigzag=*/true}, schedule, queries, keys,
                     values};
  if (const OwnKind* own = query_.own.find(node.schedule)) x.own_steps = key_steps_of(own->kind.build, query_);
  const Group replicas = graph_.mesh.line(rank_, data_axis);
  std::vector<Region> results;
  const auto attend = [&] {
    if (is_forward) {
      results = attended_[node.outputs[0]] = attend_over_ranks(b_, x);
      return;
    }
    const auto [kept, is_new] = attended_.try_emplace(node.inputs[4]);
    if (is_new) kept->second = room_for_attended(b_, x);
    results = attention_gradients_over_ranks(b_, x, kept->second, gradient.value());
  };
  if (is_unsharded) {
    results = attend_in_order(b_, x, gradient);
  } else {
    const int first_place = replicas.index_of(rank_) / node.context * node.context;
    b_.embed("context", {replicas[first_place], node.context, replicas.stride}, {}, attend);
    host_.add_operators(node.context - 1);
  }
  for (size_t each = 0; each < node.outputs.size(); ++each) {
    const int output = node.outputs[each];
    locals_[output] = sum_of(b_, {results[each]}, box_of(output), value_of(output).dtype);
  }
  return locals_[node.outputs[0]];
}

void Lowering::add_host_function(const Node& node, HostFunction kernel, std::optional<double> traffic) {
  for (const int output : node.outputs) kernel.outputs.push_back((locals_[output] = fresh(output)).region);
  for (Promise& result : b_.wants_promises() ? results_of(kernel, b_.rank()) : std::vector<Promise>{}) {
    if (!result.region.empty()) b_.promise(std::move(result));
  }
  if (!traffic) {
    if (b_.wants_promises()) b_.fuse(Stream::main, node.name, std::move(kernel));
  } else if (const auto kind = node.function->timed_as) {
    b_.launch(node.name, std::move(kernel), *kind, *traffic);
  } else {
    b_.launch(Stream::main, node.name, std::move(kernel), *traffic);
  }
}

Local Lowering::function(const Node& node, bool is_timed) {
  const bool is_forward = node.kind == Node::Kind::function;
  const Value& first = value_of(node.outputs[0]);
  const Experts* experts = first.has_routed_rows() ? &experts_of(first) : nullptr;
  HostFunction kernel;
  double bytes = 0;
  for (const int value : node.inputs) {
    kernel.inputs.push_back(locals_[value].region);
    bytes += moves_through_memory(value_of(value)) ? b_.bytes_of(kernel.inputs.back()) : 0;
  }
  Operands shapes;
  for (const int value : node.outputs) {
    const Operand& own = (is_forward ? shapes.out : shapes.in).emplace_back(shape_of(box_of(value)));
    bytes +=
        moves_through_memory(value_of(value)) ? real(own.rows) * real(own.columns) * size_of(value_of(value).dtype) : 0;
  }
  kernel.cost = own_cost_of(node, shapes);
  is_timed &= node.function->passes > 0 && (experts == nullptr || experts->launches == Launches::each);
  const std::optional<double> traffic = is_timed ? std::optional(node.function->passes * bytes) : std::nullopt;
  if (is_timed) host_.add_operators(node.function->operators - 1);
  if (!b_.wants_promises()) {
    add_host_function(node, std::move(kernel), traffic);
    return locals_[node.outputs[0]];
  }

  if (is_forward && node.function->is_swiglu) {
    const Local out = fresh(node.outputs[0]);
    const SwiGlu swiglu{passed_on(b_, kernel.inputs[0], b_.dtype_of(kernel.inputs[0])), out.region};
    b_.launch(Stream::main, node.name, swiglu);
    b_.promise(fusesim::result_of(swiglu, b_.rank()));
    return out;
  }
  // A gradient's first inputs are shaped like the function's results.
  for (int64_t index = 0; index < (is_forward ? std::ssize(node.inputs) : node.groups); ++index)
    (is_forward ? shapes.in : shapes.out).push_back(shape_of(input(node, index).box));
  for (int64_t slot = 0; experts != nullptr && slot < experts->batch->slots().size(); ++slot) {
    const Slot own{experts->own, static_cast<int>(experts->batch->slots().begin + slot)};
    shapes.slots.resize(experts->batch->rows_of(own).end, own.index - static_cast<int>(experts->slots.begin));
    shapes.experts.resize(shapes.slots.size(), experts->batch->routing().expert_in(own));
  }
  kernel.evaluate = [function = node.function, shapes, is_forward](const std::vector<Doubles>& operands) {
    return is_forward ? evaluate(*function, shapes, operands) : gradients_of(*function, shapes, operands);
  };
  add_host_function(node, std::move(kernel), traffic);
  return locals_[node.outputs[0]];
}

Local Lowering::residual_norm(const Node& node) {
  const int sum = node.outputs[1];
  const DType dtype = value_of(sum).dtype;
  const TensorRanges box = box_of(sum);
  const Group line = node.move ? graph_.mesh.line(rank_, node.move->dimension) : Group{rank_, 1};
  Query part{.op = &find_op("ar-norm"),
             .system = query_.system,
             .sizes = {{"tokens", box[0].size()}, {"hidden", box[1].size()}},
             .dtype = dtype,
             .out_dtype = dtype,
             .algorithm = algorithm_along(tensor_axis, node.algorithm),
             .own = query_.own};
  const std::optional<float> epsilon = node.function->rms_epsilon;
  if (epsilon) part.options.get<NormOptions>().epsilon = *epsilon;
  part.options.get<NormOptions>().is_an_engines = graph_.serving.engine.has_value();
  // TokenWeave's kernel leaves nearly all SMs to the other half's products.
  if (constexpr int sms_beside_a_half = 8; node.queue == token_queue && node.move) {
    part.sms = std::clamp(b_.system().device.sms / 2, 1, sms_beside_a_half);
    if (has_multimem(b_.system(), placement_of(line, b_.placement()))) part.algorithm = Algorithm::multimem;
  }
  const std::vector residual = node.groups > 1 ? std::vector{input(node, 1).region} : std::vector<Region>{};
  const Regions results = embed_op(b_, node.name, line, std::move(part), node.schedule,
                                   {{"input", passed_on(b_, input(node, 0).region, dtype)},
                                    {"residual", sum_of(b_, residual, box, dtype).region},
                                    {"weight", passed_on(b_, input(node, node.groups).region, dtype)}});
  // Like `serial`, a user's schedule leaves the whole residual on every rank.
  const bool is_scattered = (b_.wants_promises() || graph_.trains()) && node.move && node.schedule != "serial" &&
                            query_.own.find(node.schedule) == nullptr;
  const Region& added = results.at("residual_out");
  locals_[sum] = sum_of(b_, {is_scattered ? whole_residual(b_, added, line) : added}, box, dtype);
  if (epsilon || !b_.wants_promises()) return sum_of(b_, {results.at("out")}, box, dtype);
  // Any other norm takes as long, but has its own numbers.
  Node norm{.kind = Node::Kind::function, .name = node.name, .outputs = {node.outputs[0]}, .function = node.function};
  norm.inputs.assign(node.inputs.begin() + node.groups - 1, node.inputs.end());
  norm.inputs.front() = sum;
  return function(norm, /*is_timed=*/false);
}

Local Lowering::arrange(const Node& node) {
  const bool splits = node.kind == Node::Kind::split;
  if (node.kind == Node::Kind::cache && node.inputs.size() == 1) return input(node, 0);
  for (const int output : node.outputs) locals_[output] = fresh(output);
  if (!b_.wants_promises()) return locals_[node.outputs[0]];
  const int number = splits ? node.inputs[0] : node.outputs[0];
  const int dimension = node.dimension;
  const Region whole = locals_[number].region;
  const int64_t groups =
      node.groups == 1 ? 1 : node.groups * along(whole, dimension).size() / value_of(number).shape[dimension];
  for (int64_t group = 0; group < groups; ++group) {
    Range rest = along(whole, dimension).part(group, groups);
    for (const int each : splits ? node.outputs : node.inputs) {
      const Region all = locals_[each].region;
      const Region piece = with(all, dimension, along(all, dimension).part(group, groups));
      const Region place = with(whole, dimension, {rest.begin, rest.begin + along(piece, dimension).size()});
      b_.hand_on({splits ? place : piece}, splits ? piece : place);
      rest.begin = along(place, dimension).end;
    }
    if (!splits) b_.hand_on({}, with(whole, dimension, rest));
  }
  return locals_[node.outputs[0]];
}

Local Lowering::pack(const Node& node) {
  HostFunction kernel;
  for (const int value : node.inputs) kernel.inputs.push_back(locals_[value].region);
  std::vector<size_t> sizes;
  sizes.reserve(node.outputs.size());
  for (const int value : node.outputs) sizes.push_back(static_cast<size_t>(graph_.local_elements(value_of(value))));
  kernel.evaluate = [sizes](const std::vector<Doubles>& operands) {
    Doubles all;
    for (const Doubles& operand : operands) all.insert(all.end(), operand.begin(), operand.end());
    all.resize(std::max(all.size(), sizes.front()));
    std::vector<Doubles> results;
    auto next = all.begin();
    for (const size_t size : sizes) {
      results.emplace_back(next, next + static_cast<std::ptrdiff_t>(size));
      next += static_cast<std::ptrdiff_t>(size);
    }
    return results;
  };
  add_host_function(node, std::move(kernel), std::nullopt);
  if (!node.is_timed) return locals_[node.outputs[0]];
  double bytes = 0;
  for (const std::vector<int>* side : {&node.inputs, &node.outputs}) {
    for (const int value : *side) bytes += graph_.local_bytes(value_of(value));
  }
  b_.spend(node.name.c_str(), bytes);
  return locals_[node.outputs[0]];
}

}  // namespace fusesim::graphs
