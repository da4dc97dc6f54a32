#include <set>

#include "fusesim/models/graph/function.hpp"
#include "fusesim/models/graph/passes.hpp"
#include "fusesim/models/ops/context/context_attention.hpp"
#include "fusesim/models/ops/own_kinds.hpp"

namespace fusesim::graphs {
namespace {

constexpr const char* serial_schedule = "serial";

/// Who writes and who reads each value.
class Wiring {
 public:
  explicit Wiring(const Graph& graph) : graph_(graph), writers_(graph.values.size()), readers_(graph.values.size()) {
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      for (const int value : graph.nodes[index].outputs) writers_[value] = index;
      for (const int value : graph.nodes[index].inputs) {
        if (readers_[value].count++ == 0) readers_[value].first = index;
      }
    }
    for (const int value : graph.results()) readers_[value].count += 2;
  }

  size_t writer(int value) const { return writers_[value]; }
  size_t first_reader(int value) const { return readers_[value].first; }
  std::optional<size_t> only_reader(int value) const {
    return readers_[value].count == 1 ? std::optional(first_reader(value)) : std::nullopt;
  }

  /// The value that moves have brought to a node.
  const Value& before_moves(int value) const {
    while (graph_.nodes[writer(value)].kind == Node::Kind::move) value = graph_.nodes[writer(value)].inputs[0];
    return graph_.values[value];
  }

 private:
  struct Readers {
    size_t first = 0;
    int count = 0;
  };

  const Graph& graph_;
  std::vector<size_t> writers_;
  std::vector<Readers> readers_;
};

bool is_collective(const Graph& graph, const Node& node) {
  return node.kind == Node::Kind::move && node.is_timed && node.move.value().from != replicate &&
         graph.mesh.sizes[node.move.value().dimension] > 1 && !graph.values[node.inputs[0]].is_one_unit() &&
         graph.values[node.inputs[0]].experts < 0 && !graph.values[node.inputs[0]].is_bucket;
}

bool is_all_reduce(const Graph& graph, const Node& node) {
  return is_collective(graph, node) && node.move.value().from == partial && node.move.value().to == replicate;
}

/// In a model, a weight's gradient is summed with its bucket, and only the layers are worth a choice.
bool is_fusable(const Graph& graph, const Node& node) {
  if (node.kind != Node::Kind::product) return false;
  const Value& out = graph.values[node.outputs[0]];
  if (graph.is_model()) return graph.sections[node.turn.section].is_layer && !out.is_weight();
  return out.shape.size() == 2 && std::ranges::all_of(node.inputs, [&](int input) {
           return elements_of(graph.values[input].shape) > 0 && graph.divides_evenly(graph.values[input]);
         });
}

/// The last move of an operand, if that gathers the result's rows or columns for this product first.
void add_gathers(const Graph& graph, const Wiring& wiring, size_t product, std::vector<size_t>& moves) {
  for (int side = 0; side < 2; ++side) {
    const int operand = graph.nodes[product].inputs[graph.nodes[product].first_operand() + side];
    const Node& gather = graph.nodes[wiring.writer(operand)];
    // Only a stage's first layer follows the gather between stages, so fusing it would make that layer unlike the rest.
    if (gather.turn != graph.nodes[product].turn) continue;
    if (is_collective(graph, gather) && gather.move.value().from == side && gather.move.value().to == replicate &&
        wiring.first_reader(operand) == product && graph.divides_evenly(graph.values[gather.inputs[0]]))
      moves.push_back(wiring.writer(operand));
  }
}

/// A bias and scales are applied after a fused sum, so all its ranks must have them whole.
bool can_sum_first(const Graph& graph, const Wiring& wiring, const Node& node, size_t dimension) {
  if (node.has_bias) return node.beta == 0 || wiring.before_moves(node.inputs[0]).placements[dimension] == replicate;
  const auto is_whole = [&](size_t input) {
    return graph.values[node.inputs[input]].placements[dimension] == replicate;
  };
  return !node.has_scales || (is_whole(2) && is_whole(3));
}

/// The first move of a product's result, if that move sums the result and nothing else reads it. An all-reduce may lie
/// behind a view.
void add_sum(const Graph& graph, const Wiring& wiring, size_t product, std::vector<size_t>& moves) {
  const Node& node = graph.nodes[product];
  auto reader = wiring.only_reader(node.outputs[0]);
  const bool is_viewed = reader && graph.nodes[*reader].kind == Node::Kind::view;
  if (is_viewed) reader = wiring.only_reader(graph.nodes[*reader].outputs[0]);
  if (!reader || !is_collective(graph, graph.nodes[*reader])) return;
  const Move move = graph.nodes[*reader].move.value();
  if (move.from != partial || is_zigzag(move.to) || (is_viewed && move.to != replicate)) return;
  Value after = graph.values[node.outputs[0]];
  after.placements[move.dimension] = move.to;
  if (can_sum_first(graph, wiring, node, move.dimension) && graph.divides_evenly(after)) moves.push_back(*reader);
}

/// A model's forward all-reduces are one place. They go either with the product before or with the norm after.
Choice all_reduce_choice() {
  return {"all-reduce", {serial_schedule, "fused", "split", "wave-group", "chunked", "comm-sms", "comm-warps"}};
}

bool goes_with_the_norm(const std::string& schedule, const OwnSchedules& own) {
  if (const OwnKind* kind = own.find(schedule); kind != nullptr && kind->op == "ar-norm") return true;
  return schedule == serial_schedule || schedule == "fused" || schedule == "split";
}

/// Adds the users' schedules whose op can run at the place.
void offer_own(const OwnSchedules& own, Choice& choice) {
  const bool is_the_all_reduce = choice.name == all_reduce_choice().name;
  const bool follows_a_product = is_the_all_reduce && choice.options == all_reduce_choice().options;
  for (const auto& each : own.kinds) {
    if (each->op == choice.op || (is_the_all_reduce && each->op == "ar-norm") ||
        (follows_a_product && each->op == "gemm-ar"))
      choice.options.push_back(each->kind.name);
  }
}

Choice choice_for(const Graph& graph, const Node& product, const Node& collective) {
  const Move move = collective.move.value();
  const char* op = move.from >= 0 ? "ag-gemm" : move.to == replicate ? "gemm-ar" : "gemm-rs";
  const Value& out = graph.values[product.outputs[0]];
  if (!graph.is_model())
    return {fmt::format("{}{} with {} (node {})", move.kind(), move.dimension, out.name, product.origin.first),
            fusion_options(op)};
  if (is_all_reduce(graph, collective) && !out.is_gradient) return all_reduce_choice();
  Choice choice{.name = is_all_reduce(graph, collective) ? "all-reduce-backward" : product.name,
                .options = fusion_options(op),
                .op = op};
  if (out.is_gradient && move.from == partial) choice.options.emplace_back(bulk_schedule);
  return choice;
}

Choice context_choice(const Graph& graph) {
  Choice choice{.name = "context",
                .options = {serial_schedule, "zigzag", "all-gather", "all-to-all"},
                .op = "attention",
                .changes_memory = true};
  const int shards = graph.mesh.sizes[tensor_axis];
  const auto cannot_trade = [&](const Node& node) {
    if (node.context == 1) return false;
    AttentionShape own = node.attention.value();
    own.heads /= shards;
    own.key_heads = divide_up(own.key_heads, shards);
    return !can_share_heads(own, node.context);
  };
  if (std::ranges::any_of(graph.nodes, cannot_trade)) choice.options.pop_back();
  return choice;
}

std::vector<Fusion> product_fusions(const Graph& graph, const Wiring& wiring) {
  std::vector<Fusion> all;
  std::set<size_t> taken;
  for (size_t product = 0; product < graph.nodes.size(); ++product) {
    if (!is_fusable(graph, graph.nodes[product])) continue;
    std::vector<size_t> moves;
    add_gathers(graph, wiring, product, moves);
    add_sum(graph, wiring, product, moves);
    // A collective between two products goes to the first.
    std::erase_if(moves, [&](size_t move) { return taken.contains(move); });
    if (moves.empty()) continue;
    const size_t largest = std::ranges::max(moves, {}, [&](size_t move) {
      const Node& node = graph.nodes[move];
      return graph.local_bytes(graph.values[node.move.value().from >= 0 ? node.outputs[0] : node.inputs[0]]);
    });
    taken.insert(largest);
    all.push_back({product, largest, choice_for(graph, graph.nodes[product], graph.nodes[largest])});
  }
  return all;
}

bool is_norm_of_tokens(const Graph& graph, const Node& node) {
  return node.kind == Node::Kind::function && node.function->timed_as == Pointwise::norm &&
         graph.values[node.inputs[0]].parted < 0;
}

bool sums_a_layers_tokens(const Graph& graph, const Node& node) {
  if (!is_all_reduce(graph, node) || !graph.sections[node.turn.section].is_layer) return false;
  return graph.values[node.outputs[0]].role == Value::Role::activation;
}

bool spreads_experts(const Graph& graph, const Node& node) {
  return node.kind == Node::Kind::dispatch && node.is_timed && graph.dispatches_tokens;
}

class Fuser {
 public:
  Fuser(Graph& graph, const Flags& schedules, const OwnSchedules& own)
      : graph_(graph), schedules_(schedules), own_(own), wiring_(graph), is_gone_(graph.nodes.size()) {}

  void run() {
    for (const Fusion& fusion : product_fusions(graph_, wiring_)) fuse_product(fusion);
    for (size_t index = 0; graph_.is_model() && index < graph_.nodes.size(); ++index) {
      Node& node = graph_.nodes[index];
      if (is_norm_of_tokens(graph_, node)) fuse_norm(index);
      if (spreads_experts(graph_, node) && schedule_at("experts") != serial_schedule)
        node.schedule = schedule_at("experts");
      if (node.context > 1) node.schedule = schedule_at("context");
    }
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    graph_.nodes.reserve(nodes.size());
    for (size_t index = 0; index < nodes.size(); ++index) {
      if (!is_gone_[index]) graph_.nodes.push_back(std::move(nodes[index]));
    }
  }

 private:
  std::string schedule_at(const std::string& place) const {
    return schedules_.contains(place) ? schedules_.at(place) : serial_schedule;
  }

  void fuse_product(const Fusion& fusion) {
    const std::string schedule = schedule_at(fusion.choice.name);
    // A model's serial gather is the op's too, which sends the tokens in the product's dtype.
    if (graph_.is_model() ? fusion.choice.name == "all-reduce" && goes_with_the_norm(schedule, own_)
                          : schedule == serial_schedule)
      return;
    Node& product = graph_.nodes[fusion.product];
    Node& collective = graph_.nodes[fusion.move];
    if (schedule == bulk_schedule) {
      collective.queue = token_queue;
      return;
    }
    product.move = collective.move;
    product.algorithm = collective.algorithm;
    product.schedule = schedule;
    if (const int side = product.move.value().from; side >= 0) {
      // The fused op leaves the gathered rows behind for any other reader.
      product.inputs[product.first_operand() + side] = collective.inputs[0];
      collective.is_timed = false;
      is_gone_[fusion.move] = wiring_.only_reader(collective.outputs[0]).has_value();
    } else {
      collective.kind = Node::Kind::redistribute;
    }
  }

  /// The node that writes `value`, if it lies in the section of `reader` and no other node reads the value earlier.
  std::optional<size_t> leading_to(size_t reader, int value) const {
    const size_t writer = wiring_.writer(value);
    const bool is_near = graph_.nodes[writer].turn == graph_.nodes[reader].turn;
    return is_near && wiring_.first_reader(value) == reader ? std::optional(writer) : std::nullopt;
  }

  /// Takes in the residual's addition before a norm, and the all-reduce before that.
  void fuse_norm(size_t index) {
    Node& norm = graph_.nodes[index];
    const int sum = norm.inputs[0];
    const auto add = leading_to(index, sum);
    const bool adds = add && graph_.nodes[*add].kind == Node::Kind::add;
    std::vector<int> addends = adds ? graph_.nodes[*add].inputs : std::vector{sum};
    const auto reduced = std::ranges::find_if(addends, [&](int addend) {
      const auto writer = leading_to(adds ? *add : index, addend);
      return writer && is_all_reduce(graph_, graph_.nodes[*writer]) && (!adds || wiring_.only_reader(addend));
    });
    const std::string asked = schedule_at("all-reduce");
    norm.schedule = goes_with_the_norm(asked, own_) ? asked : serial_schedule;
    const bool reduces = reduced != addends.end() && graph_.sections[norm.turn.section].is_layer;
    if (!adds && (!reduces || norm.schedule == serial_schedule)) return norm.schedule.clear();
    if (reduces) {
      const size_t collective = wiring_.writer(*reduced);
      norm.move = graph_.nodes[collective].move;
      norm.algorithm = graph_.nodes[collective].algorithm;
      *reduced = graph_.nodes[collective].inputs[0];
      std::iter_swap(addends.begin(), reduced);
      is_gone_[collective] = true;
    }
    if (adds) is_gone_[*add] = true;
    norm.kind = Node::Kind::residual_norm;
    norm.groups = std::ssize(addends);
    norm.inputs.erase(norm.inputs.begin());
    norm.inputs.insert(norm.inputs.begin(), addends.begin(), addends.end());
    norm.outputs.push_back(sum);
  }

  Graph& graph_;
  const Flags& schedules_;
  const OwnSchedules& own_;
  Wiring wiring_;
  std::vector<bool> is_gone_;
};

}  // namespace

std::vector<Fusion> fusions_in(const Graph& graph) { return product_fusions(graph, Wiring(graph)); }

std::vector<Choice> choices_in(const Graph& graph, const OwnSchedules& own) {
  std::vector<Choice> choices;
  const auto add = [&](Choice choice) {
    if (std::ranges::count(choices, choice.name, &Choice::name) == 0) choices.push_back(std::move(choice));
  };
  const auto has = [&](const auto& is_such) { return graph.is_model() && std::ranges::any_of(graph.nodes, is_such); };
  for (Fusion& fusion : fusions_in(graph)) {
    fusion.choice.is_local = graph.is_model();
    add(std::move(fusion.choice));
  }
  // An all-reduce that follows no product, such as that of two branches' sum, can still go with the norm after it.
  // In training that norm lies in the next layer's section.
  if (!graph.trains() && has([&](const Node& node) { return sums_a_layers_tokens(graph, node); })) {
    Choice choice = all_reduce_choice();
    std::erase_if(choice.options, [](const std::string& option) { return !goes_with_the_norm(option, {}); });
    choice.is_local = true;
    add(std::move(choice));
  }
  if (has([&](const Node& node) { return spreads_experts(graph, node); }))
    add({.name = "experts", .options = {serial_schedule, "two-batch", "fused", "chunked"}, .op = "moe"});
  if (has([](const Node& node) { return node.context > 1; })) add(context_choice(graph));
  if (has([&](const Node& node) { return is_among_replicas(graph, node); }))
    add({.name = "data-parallel", .options = {serial_schedule, "overlapped"}, .runs_beside = true});
  for (Choice& choice : choices) offer_own(own, choice);
  return choices;
}

Graph narrowed_to(const std::string& place, Graph graph) {
  const Wiring wiring(graph);
  std::vector<bool> stays(graph.nodes.size());
  for (const Fusion& fusion : product_fusions(graph, wiring)) {
    if (fusion.choice.name != place) continue;
    stays[fusion.product] = stays[fusion.move] = true;
    // Whether a sum can fuse depends on where the bias came from.
    if (const Node& product = graph.nodes[fusion.product]; product.has_bias)
      stays[wiring.writer(product.inputs[0])] = true;
    if (fusion.choice.options.back() != bulk_schedule) continue;
    const auto hides = std::ranges::find(graph.nodes.begin() + static_cast<std::ptrdiff_t>(fusion.product) + 1,
                                         graph.nodes.end(), Node::Kind::product, &Node::kind);
    stays[hides - graph.nodes.begin()] = true;
  }
  for (size_t index = 0; place == all_reduce_choice().name && index < stays.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (graph.sections[node.turn.section].is_layer && !graph.values[node.outputs[0]].is_gradient &&
        (is_all_reduce(graph, node) || is_norm_of_tokens(graph, node) || node.kind == Node::Kind::add))
      stays[index] = true;
  }
  std::vector<Node> nodes;
  for (size_t index = 0; index < stays.size(); ++index) {
    if (!stays[index]) continue;
    const Node& node = graph.nodes[index];
    for (const int input : node.inputs) {
      if (!stays[wiring.writer(input)]) nodes.push_back({.outputs = {input}, .turn = node.turn});
    }
    nodes.push_back(node);
  }
  graph.nodes = std::move(nodes);
  return graph;
}

Graph fuse(Graph graph, const Flags& schedules, const OwnSchedules& own) {
  Fuser(graph, schedules, own).run();
  return graph;
}

}  // namespace fusesim::graphs
