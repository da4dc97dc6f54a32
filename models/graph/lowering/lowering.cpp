#include "fusesim/models/graph/lowering/lowering.hpp"

#include "fusesim/models/collectives/collective_call.hpp"

namespace fusesim::graphs {
namespace {

Channel channel_between(const Value& before, const Value& after, bool is_for_timing) {
  // A ring among more replicas is timed in this many steps, which still pass every kind of hop.
  constexpr int most_timed_steps = 64;
  Channel channel{.dtype = before.dtype};
  if (!is_for_timing) return channel;
  // What is gathered for a product is timed in that product's dtype. Its numbers are cast later.
  if (after.format && !after.is_gradient) channel.dtype = after.format->math;
  if (before.is_bucket) channel.most_steps = most_timed_steps;
  return channel;
}

}  // namespace

bool lines_lie_alike(const Graph& graph, const Mesh& mesh, size_t axis, Placement placement) {
  if (placement.nodes() == 1 || !graph.has_crossing_lines()) return true;
  for (size_t dimension = 0; dimension < mesh.dimensions(); ++dimension) {
    if (graph.is_model() && dimension != axis) continue;
    const int span = mesh.stride(dimension) * mesh.sizes[dimension];
    if (span % placement.ranks_per_node != 0 && placement.ranks_per_node % span != 0) return false;
  }
  return true;
}

Lowering::Lowering(Builder& b, const Query& query, const Graph& graph)
    : b_(b),
      query_(query),
      graph_(graph),
      rank_(b.rank() % graph.mesh.ranks()),
      locals_(graph.values.size()),
      queue_of_(graph.values.size()),
      host_(b, graph, query.eager) {
  for (const Node& node : graph.nodes) {
    streams_ |= node.is_streamed && !b.wants_promises();
    for (const int value : node.inputs) {
      if (queue_of_[value] != node.queue && !node.is_paced) events_.try_emplace(value);
    }
    for (const int value : node.outputs) queue_of_[value] = node.queue;
  }
}

Algorithm Lowering::algorithm_along(size_t axis, Algorithm asked) const {
  return lines_lie_alike(graph_, graph_.mesh, axis, query_.placement) ? asked : Algorithm::ring;
}

TensorRanges Lowering::box_of(int value) {
  const Value& own = value_of(value);
  if (!graph_.is_model() && !graph_.divides_evenly(own)) b_.break_symmetry();
  TensorRanges box = graph_.box_of(own, rank_);
  if (own.has_routed_rows()) {
    const Experts& experts = experts_of(own);
    box[own.is_transposed ? 1 : 0] = {0, experts.batch->rows_on(experts.own)};
  }
  return box;
}

void Lowering::run(std::span<const Node> nodes) {
  const bool has_work =
      std::ranges::any_of(nodes, [](const Node& node) { return node.is_timed && node.queue <= token_queue; });
  if (has_work) host_.begin_stretch();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    const bool dispatches = node->kind == Node::Kind::dispatch && node->is_timed;
    // The host reads how many rows each expert gets.
    if (dispatches && graph_.trains() && !value_of(node->outputs[0]).is_gradient) {
      host_.end_stretch();
      host_.begin_stretch();
    }
    if (!dispatches || node->schedule.empty()) {
      run_on_queue(*node);
      continue;
    }
    const auto last = std::ranges::find(node, nodes.end(), Node::Kind::combine, &Node::kind);
    run_fused_experts({std::exchange(node, last), last + 1});
  }
  if (has_work) host_.end_stretch();
}

std::optional<Flag> Lowering::event_that_starts(const Node& node) {
  if (streams_ && node.kind == Node::Kind::grouped) product_begun_ = b_.record(Stream::main);
  if (node.is_paced) return b_.record(Stream::main);
  return node.is_streamed ? product_begun_ : std::nullopt;
}

void Lowering::run_on_queue(const Node& node) {
  const auto run_or_skip = [&] {
    if (node.is_timed || b_.wants_promises()) return run(node);
    for (const int output : node.outputs) locals_[output] = fresh(output);
  };
  if (node.queue == 0 && events_.empty()) return run_or_skip();
  const std::optional<Flag> reached = event_that_starts(node);
  add_hooks(node);
  if (node.queue == replica_queue || node.queue == token_queue) queues_to_join_.insert(node.queue);
  b_.on_queue(node.queue, [&] {
    if (reached) b_.then(Stream::main, "wait for event", Wait{*reached});
    for (const int value : node.inputs) {
      if (!reached && queue_of_[value] != node.queue)
        b_.then(Stream::main, "wait for input of " + node.name, Wait{events_.at(value)});
    }
    run_or_skip();
    for (const int value : node.outputs) {
      if (events_.contains(value)) events_[value] = b_.record(Stream::main);
    }
  });
}

void Lowering::receive(int value, Local landed) {
  locals_[value] = std::move(landed);
  if (events_.contains(value)) events_[value] = b_.record(Stream::main);
}

void Lowering::join_queues() {
  for (const int queue : std::exchange(queues_to_join_, {})) {
    Flag ended{};
    b_.on_queue(queue, [&] { ended = b_.record(Stream::main); });
    b_.then(Stream::main, "wait for event", Wait{ended});
  }
}

void Lowering::run(const Node& node) {
  // An executor knows inputs by their names.
  if (node.kind == Node::Kind::input) {
    locals_[node.outputs[0]] = read_input(node);
    return;
  }
  const int64_t launches = b_.launches();
  b_.with_own_scratch(std::to_string(++scopes_), [&] { locals_[node.outputs[0]] = result_of(node); });
  if (b_.launches() > launches) host_.add_operators(1);
}

Local Lowering::result_of(const Node& node) {
  const int out = node.outputs[0];
  switch (node.kind) {
    case Node::Kind::view:
      return viewed(b_, input(node, 0), node.view, box_of(out));
    case Node::Kind::product:
    case Node::Kind::grouped:
    case Node::Kind::grouped_weights:
      return product(node);
    case Node::Kind::product_by_heads:
      return product_by_heads(node);
    case Node::Kind::attention:
    case Node::Kind::attention_gradients:
      return attention(node);
    case Node::Kind::sum_to_shape:
      return scaled(b_, summed(b_, input(node, 0), box_of(out)), node.beta);
    case Node::Kind::add:
      return add(node);
    case Node::Kind::function:
    case Node::Kind::function_gradients:
      return function(node, node.is_timed);
    case Node::Kind::residual_norm:
      return residual_norm(node);
    case Node::Kind::split:
    case Node::Kind::join:
    case Node::Kind::cache:
      return arrange(node);
    case Node::Kind::dispatch:
      return dispatch(node);
    case Node::Kind::combine:
      return combine(node);
    case Node::Kind::move:
      return move(node);
    case Node::Kind::sum_copies:
      return sum_copies(node);
    case Node::Kind::pack:
    case Node::Kind::unpack:
      return pack(node);
    case Node::Kind::update:
      update(node);
      return {};
    case Node::Kind::send:
      if (!node.inputs.empty()) return input(node, 0);
      send_beside(node);
      return {};
    default:
      // Moves have done a redistribution's work. In a sample, the next stage runs on the same ranks.
      return input(node, 0);
  }
}

/// Clipping reads each gradient for the norm, and then scales it. Adam reads it with three fp32 values, and writes
/// those and the weight.
void Lowering::update(const Node& node) {
  double parameters = 0;
  for (const int weight : node.inputs) parameters += graph_.local_elements(value_of(weight));
  parameters /= graph_.bucket_mesh_of(value_of(node.inputs[0])).sizes[shard_axis];
  const double gradient = size_of(graph_.training.gradient_dtype);
  b_.spend("clip gradients", parameters * 3 * gradient);
  b_.spend("optimiser", parameters * (gradient + 6 * size_of(DType::fp32) + size_of(graph_.dtype)));
}

/// A rank of this stage that lies over the same wires stands for the next stage's. If there is none, no other traffic
/// takes those wires.
void Lowering::send_beside(const Node& node) {
  const bool leaves_node = graph_.repeats.devices.ranks_per_node <= b_.ranks();
  const int distance = leaves_node ? b_.placement().ranks_per_node : 1;
  if (distance >= b_.ranks() || !b_.placement().is_even()) return;
  const Region tokens = fresh(node.outputs[0]).region;
  Call call(b_, {.dtype = b_.dtype_of(tokens)}, Collective::send_recv, tokens.elements());
  call.move("send to next stage", {.from = b_.rank(), .to = b_.peer(distance), .source = tokens, .target = tokens});
}

Local Lowering::read_input(const Node& node) {
  const Value& value = value_of(node.outputs[0]);
  const TensorRanges box = box_of(node.outputs[0]);
  const auto [rows, columns] = matrix_size(box);
  return {b_.declare({.name = value.name,
                      .rows = rows,
                      .columns = columns,
                      .dtype = value.dtype,
                      .role = Buffer::Role::input,
                      .magnitude = value.magnitude,
                      .shard = b_.wants_promises() ? graph_.shard_of(value, rank_) : nullptr}),
          box};
}

Local Lowering::add(const Node& node) {
  std::vector<Region> terms;
  terms.reserve(node.inputs.size());
  for (const int term : node.inputs) terms.push_back(locals_[term].region);
  if (node.is_timed) b_.spend("add", 3 * b_.bytes_of(terms.front()));
  return sum_of(b_, terms, box_of(node.outputs[0]), value_of(node.outputs[0]).dtype);
}

Local Lowering::move(const Node& node) {
  const Move move = node.move.value();
  const Value& before = value_of(node.inputs[0]);
  const Value& after = value_of(node.outputs[0]);
  const Group line = graph_.mesh_of(before).line(rank_, move.dimension);
  TensorRanges box = box_of(node.outputs[0]);
  if (elements_of(before.shape) == 0) return fresh(node.outputs[0]);
  if (before.is_one_unit() && (move.from == before.parted || move.to == before.parted)) {
    const bool becomes_addends = before.is_gradient && move.from == replicate;
    return {scaled(b_, input(node, 0), becomes_addends ? 1.0 / line.size : 1).region, box};
  }
  // Lines whose sizes or nodes differ could get different methods from the library, and all ranks must declare alike.
  const bool is_regular = lines_lie_alike(graph_, graph_.mesh_of(before), move.dimension, query_.placement) &&
                          graph_.divides_evenly(before) && graph_.divides_evenly(after);
  Channel channel = channel_between(before, after, /*is_for_timing=*/!b_.wants_promises());
  channel.algorithm = is_regular && node.is_timed ? node.algorithm : Algorithm::ring;
  // Timing needs only the sizes of the other ranks' boxes, and a long line has many.
  const bool needs_boxes = b_.wants_promises() || !is_regular || !graph_.is_model();
  const auto box_on = [&](int rank, bool is_after) {
    if (before.has_routed_rows()) return box;
    if (!needs_boxes) return is_after ? box : input(node, 0).box;
    return graph_.box_of(is_after ? after : before, rank);
  };
  Local result;
  const auto build = [&] { result = moved(b_, input(node, 0), move, line, channel, box_on); };
  if (!graph_.is_model() || move.from == replicate) {
    build();
  } else {
    b_.embed(node.name, {0, b_.ranks()}, {}, build);
  }
  return result;
}

Local Lowering::sum_copies(const Node& node) {
  const Value& value = value_of(node.outputs[0]);
  const Local result = fresh(node.outputs[0]);
  const int ranks = graph_.mesh.sizes[tensor_axis];
  Range columns;
  for (const Part& part : value.parts) {
    columns = {columns.end, columns.end + part.size_among(ranks)};
    const int copies = part.copies_among(ranks);
    const Local own{input(node, 0).region.with_columns(columns), {result.box[0], {0, columns.size()}}};
    b_.with_own_scratch(std::to_string(columns.begin), [&] {
      const Local sum = moved(b_, own, {tensor_axis, partial, replicate}, {rank_ / copies * copies, copies},
                              {.algorithm = algorithm_along(tensor_axis, Algorithm::library), .dtype = value.dtype},
                              [&](int /*unused*/, bool /*unused*/) { return own.box; });
      b_.hand_on({sum.region}, result.region.with_columns(columns));
    });
  }
  return result;
}

void Lowering::write_results(int pipeline_rank) {
  const std::vector<int> results = graph_.results();
  for (size_t index = 0; b_.wants_promises() && index < results.size(); ++index) {
    const Value& value = value_of(results[index]);
    if (graph_.pipeline.rank_of(value.stage, 0) != pipeline_rank) continue;
    const Region source = locals_[results[index]].region;
    const Region result = b_.between(graph_.is_model() ? value.name : result_name(index), source.rows.size(),
                                     source.columns.size(), value.dtype, /*is_output=*/true);
    b_.hand_on({source}, result);
    b_.place_in_whole(result, graph_.shard_of(value, rank_));
  }
}

}  // namespace fusesim::graphs
