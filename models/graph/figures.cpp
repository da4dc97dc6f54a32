#include "fusesim/models/graph/figures.hpp"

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
  double gathered = 0;   ///< The weights that FSDP gathers.
};

class Liveness {
 public:
  explicit Liveness(const Graph& graph)
      : graph_(graph), holdings_(graph.sections.size()), values_(graph.values.size()) {
    const auto largest = static_cast<int>(graph.repeats.micro_batches.size()) - 1;
    for (const Node& node : graph.nodes) {
      count_lasting(node);
      if (node.turn.micro_batch == largest && node.turn.phase != Phase::update) follow(node);
    }
    for (const Life& life : values_) {
      if (life.is_saved) holdings_[life.born.section].saved += life.bytes;
    }
    for (const auto& [turn, nodes] : turns_) find_peak(turn, nodes);
  }

  const Holding& operator[](int section) const { return holdings_[section]; }

 private:
  struct Life {
    double bytes = 0;
    Turn born;
    bool is_saved = false;
    int viewed = -1;  ///< The value whose memory this one shares.
  };

  void count_lasting(const Node& node) {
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
    if (node.kind != Node::Kind::update) return;
    for (const int weight : node.inputs) {
      const double parameters = graph_.local_elements(graph_.values[weight]) / real(node.groups);
      holding.lasting.weights += parameters * size_of(graph_.dtype);
      holding.lasting.gradients += parameters * size_of(graph_.dtype);
      holding.lasting.optimiser += parameters * optimiser_bytes;
    }
  }

  int owner_of(int value) const { return values_[value].viewed >= 0 ? values_[value].viewed : value; }

  void follow(const Node& node) {
    turns_[node.turn].push_back(&node);
    for (const int output : node.outputs) {
      const Value& value = graph_.values[output];
      values_[output] = {value.role == Value::Role::activation ? graph_.local_bytes(value) : 0, node.turn};
      if (node.kind == Node::Kind::view) values_[output] = {.viewed = owner_of(node.inputs[0])};
    }
    for (const int input : node.inputs) {
      Life& life = values_[owner_of(input)];
      if (!node.is_backward() || life.born.phase != Phase::forward) continue;
      // A layer's input is saved for that layer, whichever section made it.
      life = {life.bytes, {.section = node.turn.section}, /*is_saved=*/true};
    }
    Holding& holding = holdings_[node.turn.section];
    const bool is_exchange = (node.kind == Node::Kind::dispatch || node.kind == Node::Kind::combine) &&
                             graph_.expert_mesh.sizes[expert_axis] > 1;
    if (!is_exchange && (node.kind != Node::Kind::move || node.move.value().from == replicate)) return;
    const double bytes = std::max(values_[node.inputs[0]].bytes, values_[node.outputs[0]].bytes);
    // Rows wait on their way out and on their way in.
    holding.message = std::max(holding.message, is_exchange ? 2 * bytes : bytes);
    if (is_among_replicas(graph_, node) && !node.is_backward())
      holding.gathered += graph_.local_bytes(graph_.values[node.outputs[0]]);
  }

  /// Goes backwards, so a value comes to life at its last reader.
  void find_peak(const Turn& turn, const std::vector<const Node*>& nodes) {
    std::map<int, double> live;
    double bytes = 0;
    const auto revive = [&](const std::vector<int>& values) {
      for (const int value : values) {
        const Life& life = values_[owner_of(value)];
        if (!life.is_saved && live.emplace(owner_of(value), life.bytes).second) bytes += life.bytes;
      }
    };
    double& peak = holdings_[turn.section].transient;
    for (const Node* node : std::vector(nodes.rbegin(), nodes.rend())) {
      const Node::Kind kind = node->kind;
      if (kind == Node::Kind::view) continue;
      revive(node->outputs);
      // A piece shares its memory with the whole.
      if (kind != Node::Kind::split && kind != Node::Kind::join && node->is_timed) revive(node->inputs);
      peak = std::max(peak, bytes);
      revive(node->inputs);
      for (const int output : node->outputs) {
        if (const auto dead = live.extract(output)) bytes -= dead.mapped();
      }
    }
  }

  const Graph& graph_;
  std::vector<Holding> holdings_;
  std::vector<Life> values_;
  std::map<Turn, std::vector<const Node*>> turns_;
};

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

Memory peak_memory(const Graph& graph) {
  const Liveness holdings(graph);
  int64_t micro_batches = 0;
  for (const Repeats::MicroBatch& each : graph.repeats.micro_batches) micro_batches += each.count;
  const std::vector<std::vector<Block>>& stages = graph.repeats.stages;
  Memory fullest;
  for (int64_t stage = 0; stage < std::ssize(stages); ++stage) {
    Memory memory;
    double saved = 0;
    double gathered = 0;
    for_each_section(graph, stages[stage], [&](int section, double count) {
      const Holding& own = holdings[section];
      for (double Memory::*part : {&Memory::weights, &Memory::kv_cache, &Memory::gradients, &Memory::optimiser})
        memory.*part += count * own.lasting.*part;
      saved += count * own.saved;
      memory.activations = std::max(memory.activations, saved + own.transient);
      memory.staging = std::max(memory.staging, own.message);
      gathered = std::max(gathered, own.gathered);
    });
    // A stage takes a micro-batch for each stage from it on, before it gets the first one back.
    memory.activations += saved * real(std::min(std::ssize(stages) - stage, micro_batches) - 1);
    // FSDP holds a section's weights and gradients, and the next one's weights.
    memory.staging += 3 * gathered;
    if (memory.total() > fullest.total()) fullest = memory;
  }
  return fullest;
}

}  // namespace fusesim::graphs
