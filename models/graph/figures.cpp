#include "fusesim/models/graph/figures.hpp"

#include "fusesim/models/graph/function.hpp"
#include "fusesim/models/graph/passes.hpp"

namespace fusesim::graphs {
namespace {

/// Bytes per parameter: Adam's two moments and the master weight, in fp32.
constexpr double optimiser_bytes = 12;

/// Calls `visit(section, count)` for each section of a stage, in order.
template <typename Visit>
void for_each_section(const Graph& graph, const std::vector<Block>& stage, const Visit& visit) {
  for (const Block& block : stage) {
    for (int section = block.first; section < block.first + block.length; ++section)
      visit(section, real(block.count) * graph.sections[section].share);
  }
}

double flops_of(const Graph& graph, const Node& node) {
  const double results = elements_of(graph.values[node.outputs[0]].shape);
  switch (node.kind) {
    case Node::Kind::product:
    case Node::Kind::grouped:
    case Node::Kind::product_by_heads:
      return 2 * results * real(graph.values[node.inputs[node.first_operand()]].shape.back() / node.groups);
    case Node::Kind::attention:
      return node.attention.value().flops();
    default:
      return 0;
  }
}

/// What one copy of a section holds.
struct Holding {
  Memory lasting;
  double saved = 0;      ///< The activations that one micro-batch keeps for its backward pass.
  double transient = 0;  ///< The peak of all other activations.
  double message = 0;    ///< The largest buffer of a collective on tokens.
  double buckets = 0;    ///< The whole weights and gradients that are there only while it runs.
};

class Liveness {
 public:
  Liveness(const Graph& graph, ContextSchedule context)
      : graph_(graph), context_(context), holdings_(graph.sections.size()), values_(graph.values.size()) {
    const auto largest = static_cast<int>(graph.repeats.micro_batches.size()) - 1;
    for (const Node& node : graph.nodes) {
      count_lasting(node);
      if (node.turn.micro_batch == largest && (node.turn.phase == Phase::forward || node.is_backward())) follow(node);
    }
    for (const Life& life : values_) holdings_[life.born.section].saved += life.saved;
    for (const auto& [turn, nodes] : turns_) find_peak(turn, nodes);
  }

  const Holding& operator[](int section) const { return holdings_[section]; }

 private:
  struct Life {
    double bytes = 0;
    Turn born;
    double saved = 0;  ///< The bytes that are kept for the backward pass.
    int viewed = -1;   ///< The value whose memory this one shares.
  };

  void count_lasting(const Node& node) {
    if (graph_.sections[node.turn.section].draft > 1) return;
    Holding& holding = holdings_[node.turn.section];
    const Value& out = graph_.values[node.outputs[0]];
    if (node.kind == Node::Kind::input && out.is_weight() && !graph_.trains())
      holding.lasting.weights +=
          graph_.local_elements(out) * (out.format ? out.format->stored_bytes() : size_of(out.dtype));
    if (node.kind == Node::Kind::cache) {
      const AttentionShape shape = node.attention.value();
      const int64_t cached = shape.queries > 1 ? shape.queries : shape.keys;
      holding.lasting.kv_cache += real(graph_.repeats.micro_batches[node.turn.micro_batch].count) *
                                  graph_.local_elements(out) / real(shape.keys) *
                                  real(shape.window > 0 ? std::min(cached, shape.window) : cached) *
                                  size_of(graph_.cache_dtype);
    }
    if (node.kind == Node::Kind::input && out.role == Value::Role::state)
      holding.lasting.kv_cache +=
          real(graph_.repeats.micro_batches[node.turn.micro_batch].count) * graph_.local_bytes(out);
    if (node.kind == Node::Kind::update) count_state(node, holding);
  }

  void count_state(const Node& update, Holding& holding) const {
    const Training& training = graph_.training;
    const double weight = size_of(graph_.dtype);
    const double gradient = size_of(training.gradient_dtype);
    for (const int value : update.inputs) {
      const double whole = graph_.local_elements(graph_.values[value]);
      const double shard = whole / graph_.bucket_mesh_of(graph_.values[value]).sizes[shard_axis];
      const bool has_shards = shard < whole;
      const bool sums_once = graph_.sums_once() || !has_shards;
      const bool are_whole = graph_.keeps_weights_whole() || !has_shards;
      holding.lasting.weights += weight * (are_whole ? whole : training.copies_buckets ? 0 : shard);
      holding.lasting.gradients += gradient * (sums_once ? whole : shard);
      holding.lasting.optimiser += optimiser_bytes * shard;
      // A section's weights are there with the next one's, and its gradients in their bucket and maybe as they were
      // made.
      if (!are_whole) holding.buckets += 2 * weight * whole;
      if (!sums_once) holding.buckets += (gradient + (training.copies_buckets ? weight : 0)) * whole;
    }
  }

  /// Unfused attention holds its softmax, and dropout's mask and result.
  double scores_of(const Node& node) const {
    if (!node.attention || node.attention->kernel != AttentionKernel::unfused || node.kind == Node::Kind::cache)
      return 0;
    const Value& queries = graph_.values[node.inputs[node.kind == Node::Kind::attention ? 0 : 1]];
    return graph_.local_elements(queries) / real(node.attention->width) * real(node.attention->keys) *
           (2 * size_of(graph_.dtype) + 1);
  }

  /// A ring holds the keys and values that it attends to and those that come, and a gather those of all ranks. Their
  /// gradients take as much again. An all-to-all holds a copy of each operand.
  double context_buffers_of(const Node& node) const {
    const size_t first = node.kind == Node::Kind::attention ? 0 : 1;
    const auto bytes = [&](size_t operand) { return graph_.local_bytes(graph_.values[node.inputs[first + operand]]); };
    const double keys_and_values = bytes(1) + bytes(2);
    const double forward = context_ == ContextSchedule::all_to_all ? 2 * bytes(0) + keys_and_values
                           : context_ == ContextSchedule::ring     ? 2 * keys_and_values
                                                                   : node.context * keys_and_values;
    return first == 0 ? forward : 2 * forward;
  }

  /// What a node holds while it runs, besides its operands.
  double workspace_of(const Node& node) const {
    if (node.context > 1) return context_buffers_of(node);
    if (node.kind != Node::Kind::function_gradients || node.function->eager.temporaries == 0) return scores_of(node);
    return node.function->eager.temporaries * graph_.local_bytes(graph_.values[node.inputs[node.groups]]);
  }

  void save_inputs(const Node& node) {
    Holding& holding = holdings_[node.turn.section];
    const Value& out = graph_.values[node.outputs[0]];
    holding.saved += node.kept_share * graph_.local_bytes(out);
    if (node.kind == Node::Kind::attention_gradients && values_[node.inputs[4]].born.phase == Phase::forward)
      holding.saved += scores_of(node);
    for (const int input : node.inputs) {
      Life& life = values_[owner_of(input)];
      if (life.born.phase != Phase::forward) continue;
      // A weight's gradient reads the copy that was cast for the forward product.
      const double narrowing =
          (out.is_weight() || node.move) && out.format && graph_.values[input].role == Value::Role::activation
              ? std::min(size_of(out.format->math) / size_of(graph_.values[input].dtype), 1.0)
              : 1;
      // A layer's input is saved for that layer, whichever section made it.
      life = {life.bytes, {.section = node.turn.section}, std::max(life.saved, narrowing * life.bytes)};
    }
  }

  int owner_of(int value) const { return values_[value].viewed >= 0 ? values_[value].viewed : value; }

  void follow(const Node& node) {
    turns_[{0, node.is_backward() ? Phase::backward : Phase::forward, node.turn.section}].push_back(&node);
    for (const int output : node.outputs) {
      const Value& value = graph_.values[output];
      values_[output] = {value.role == Value::Role::activation ? graph_.local_bytes(value) : 0, node.turn};
      if (node.kind == Node::Kind::view) values_[output] = {.viewed = owner_of(node.inputs[0])};
    }
    if (node.is_backward() && node.kind != Node::Kind::view) save_inputs(node);
    Holding& holding = holdings_[node.turn.section];
    const bool is_exchange =
        (node.kind == Node::Kind::dispatch || node.kind == Node::Kind::combine) && graph_.dispatches_tokens;
    if (!is_exchange && (node.kind != Node::Kind::move || node.move.value().from == replicate)) return;
    const double bytes = std::max(values_[node.inputs[0]].bytes, values_[node.outputs[0]].bytes);
    // Rows wait on their way out and on their way in.
    holding.message = std::max(holding.message, is_exchange ? 2 * bytes : bytes);
  }

  /// Goes backwards, so a value comes to life at its last reader.
  void find_peak(const Turn& turn, const std::vector<const Node*>& nodes) {
    std::map<int, double> live;
    double bytes = 0;
    const auto revive = [&](const std::vector<int>& values) {
      for (const int value : values) {
        const Life& life = values_[owner_of(value)];
        if (life.saved == 0 && live.emplace(owner_of(value), life.bytes).second) bytes += life.bytes;
      }
    };
    double& peak = holdings_[turn.section].transient;
    for (const Node* node : std::vector(nodes.rbegin(), nodes.rend())) {
      const Node::Kind kind = node->kind;
      if (kind == Node::Kind::view) continue;
      revive(node->outputs);
      // A piece shares its memory with the whole.
      if (kind != Node::Kind::split && kind != Node::Kind::join && node->is_timed) revive(node->inputs);
      peak = std::max(peak, bytes + workspace_of(*node));
      revive(node->inputs);
      for (const int output : node->outputs) {
        if (const auto dead = live.extract(output)) bytes -= dead.mapped();
      }
    }
  }

  const Graph& graph_;
  ContextSchedule context_;
  std::vector<Holding> holdings_;
  std::vector<Life> values_;
  std::map<Turn, std::vector<const Node*>> turns_;
};

/// The graph must have each kind of layer once, so that a part's sections are those of its block.
std::vector<StageMemory> memory_of_stages(const Graph& graph, const Liveness& holdings) {
  std::vector<StageMemory> stages(graph.repeats.stages.size());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (const StagePart& part : graph.repeats.parts[stage]) {
      StageMemory::Part own;
      const int first = graph.repeats.stages[stage][part.block].first;
      for (int section = first; section < first + part.length; ++section) {
        own.saved += graph.sections[section].share * holdings[section].saved;
        own.transient = std::max(own.transient, holdings[section].transient);
      }
      stages[stage].add(own);
    }
  }
  return stages;
}

/// All that a pipeline rank holds but its activations.
Memory memory_besides_activations(const Graph& graph, const Liveness& holdings, int rank) {
  Memory memory;
  double buckets = 0;
  for (const int stage : graph.pipeline.stages_on(rank)) {
    for_each_section(graph, graph.repeats.stages[stage], [&](int section, double count) {
      const Holding& own = holdings[section];
      for (double Memory::*part : {&Memory::weights, &Memory::kv_cache, &Memory::gradients})
        memory.*part += count * own.lasting.*part;
      // The two copies of a stage in DualPipe share its optimiser.
      memory.optimiser += count * own.lasting.optimiser / (graph.pipeline.is_dual() ? 2 : 1);
      memory.staging = std::max(memory.staging, own.message);
      buckets = std::max(buckets, own.buckets);
    });
  }
  memory.staging += buckets;
  return memory;
}

/// The most activations of all micro-batches in flight on a pipeline rank.
double most_in_flight(const Pipeline& pipeline, int rank, int64_t micro_batches,
                      const std::vector<StageMemory>& stages) {
  // A pipeline is full after four rounds.
  const int64_t walked = std::min<int64_t>(micro_batches, int64_t{4} * pipeline.ranks + micro_batches % pipeline.ranks);
  InFlight in_flight(pipeline, stages);
  double most = 0;
  for (const Action& action : pipeline.actions_of(rank, walked)) {
    if (const auto levels = in_flight.run(action)) most = std::max(most, levels->peak());
  }
  return most + in_flight.added_by(rank, micro_batches - walked);
}

}  // namespace

double forward_flops(const Graph& graph) {
  std::vector<double> flops(graph.sections.size());
  for (const Node& node : graph.nodes) {
    if (node.turn.phase == Phase::forward)
      flops[node.turn.section] +=
          real(graph.repeats.micro_batches[node.turn.micro_batch].count) * flops_of(graph, node);
  }
  double all = 0;
  for (const std::vector<Block>& stage : graph.repeats.stages)
    for_each_section(graph, stage, [&](int section, double count) { all += count * flops[section]; });
  return all;
}

std::vector<std::pair<const char*, double>> Memory::parts() const {
  return {{"weights", weights},     {"kv_cache", kv_cache},   {"activations", activations},
          {"gradients", gradients}, {"optimiser", optimiser}, {"staging", staging}};
}

std::vector<Memory> peak_memory(const Graph& graph, const Pipeline& pipeline, ContextSchedule context) {
  const Liveness holdings(graph, context);
  const std::vector<StageMemory> stages = memory_of_stages(graph, holdings);
  int64_t micro_batches = 0;
  for (const Repeats::MicroBatch& each : graph.repeats.micro_batches) micro_batches += each.count;
  std::vector<Memory> ranks(pipeline.ranks);
  for (int rank = 0; rank < pipeline.ranks; ++rank) {
    ranks[rank] = memory_besides_activations(graph, holdings, rank);
    ranks[rank].activations = most_in_flight(pipeline, rank, micro_batches, stages);
  }
  return ranks;
}

StepMemory step_memory(const Graph& graph, ContextSchedule context) {
  const Liveness holdings(graph, context);
  StepMemory memory{memory_of_stages(graph, holdings)};
  for (int rank = 0; rank < graph.pipeline.ranks; ++rank) {
    const Memory own = memory_besides_activations(graph, holdings, rank);
    memory.ranks.push_back({own.total() - own.staging, own.staging});
  }
  return memory;
}

}  // namespace fusesim::graphs
