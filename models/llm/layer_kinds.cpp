#include "fusesim/models/llm/layer_kinds.hpp"

#include <filesystem>

#include "fusesim/models/llm/expert_layout.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/routing/alike_layers.hpp"
#include "fusesim/models/routing/logged_steps.hpp"
#include "fusesim/models/routing/routing_file.hpp"

namespace fusesim {
namespace {

/// Random routing does not fold, so above this many ranks the default routing is balanced.
constexpr int most_ranks_routed_at_random = 256;
/// The most logged steps that are timed over all layers. A layer whose steps differ still gets two.
constexpr size_t most_steps_of_a_model = 32;

/// Reads the routing and the options as the op `moe` does, for the ranks that hold one copy of the experts.
void route(LayerKind& kind, Flags flags, const Query& query, const ModelStep& step) {
  const Architecture::Layer& own = step.model.layers[kind.layer];
  const MlpFormats formats{own.formats.at(own.experts.value()), own.formats.at(own.experts.value() + 1)};
  const int64_t tokens = tokens_in(step.requests, step);
  const Architecture::Experts& experts = step.model.experts;
  std::erase_if(flags, [](const auto& flag) {
    return std::ranges::count(std::array{"routing", "routing-seed", "layer", "redundant", "dispatch", "group-limit",
                                         "shared-ranks", "expert-kernel"},
                              flag.first) == 0;
  });
  const int ranks = step.trains() ? step.devices() : query.placement.ranks;
  const bool dispatches = step.dispatches_tokens;
  if (flags.contains("dispatch") && canonical_name(flags.at("dispatch")) == all_gather_dispatch)
    flags.erase("dispatch");
  if (step.serving.engine) {
    flags.emplace("routing", "typical");
    flags.emplace("dispatch",
                  step.phase == StepPhase::decode && !query.system->device.is_amd() ? "low-latency" : "normal");
  }
  if (ranks > most_ranks_routed_at_random && step.ep > 1) flags.emplace("routing", "balanced");
  if (!experts.group_limit.empty() && lower_case(flags.contains("routing") ? flags.at("routing") : "") != "balanced")
    flags.emplace("group-limit", experts.group_limit);
  const int slices = step.expert_tp;
  const int64_t hidden = experts.latent_width > 0 ? experts.latent_width : step.model.hidden;
  flags.insert(
      {{"experts", std::to_string(experts.count)},
       {"top-k", std::to_string(experts.top_k)},
       {"tp", std::to_string(dispatches ? slices : 1)},
       {"shared-experts", std::to_string(step.shared_ranks > 0 ? 0 : divide_up(experts.shared_width, experts.width))}});
  Query layer{.op = &find_op("moe"), .system = query.system, .dtype = formats.up.math, .out_dtype = step.model.dtype};
  layer.placement.ranks = dispatches ? step.expert_ranks() : 1;
  layer.sizes = {{"tokens", step.routed_tokens(tokens)},
                 {"hidden", hidden},
                 {"ffn", divide_up(experts.width, slices) * (dispatches ? slices : 1)},
                 {"experts", experts.count},
                 {"top-k", experts.top_k}};
  layer.op->read_flags(flags, layer);
  expert_options(layer).formats = formats;
  if (!dispatches && step.ep > 1) {
    RoutingRequest request = layer.routing->request();
    request.holders = step.ep;
    layer = rerouted(layer, std::move(request));
  }
  kind.experts = {layer.routing, expert_options(layer), hidden, layer.sizes.at("ffn"), layer.dtype, layer.out_dtype};
  kind.steps.front().routing = layer.routing;
}

/// Whether a layer's time follows from the loads in a routing file, and the step's from their sum. That takes experts
/// that lie in order, one stage, and so many rows that all experts are active and multiply at full speed.
bool is_linear_in_loads(const Flags& flags, const ModelStep& step) {
  constexpr int64_t least_rows_an_expert = 1024;
  if (step.phase != StepPhase::prefill || step.pp > 1 || step.ep == 1 || !step.dispatches_tokens ||
      step.shared_ranks > 0 || flags.contains("redundant"))
    return false;
  const Architecture::Experts& experts = step.model.experts;
  return step.routed_tokens(tokens_in(step.requests, step)) * step.ep * experts.top_k >=
         least_rows_an_expert * experts.count;
}

/// For each of a routing file's layers that have tokens, the number of the one that is timed in its place; one empty
/// string for any other routing.
std::vector<std::string> routed_layers(const Flags& flags, const Query& query, const ModelStep& step) {
  std::error_code ignored;
  if (flags.contains("layer") || !flags.contains("routing") || !std::filesystem::exists(flags.at("routing"), ignored))
    return {""};
  RoutingFile file = *parse_flag(flags, "routing", read_routing_file);
  std::vector<std::string> numbers;
  for (size_t index = 0; index < file.layers.size(); ++index) {
    if (!file.layers[index].empty()) numbers.push_back(std::to_string(file.layer_numbers[index]));
  }
  if (numbers.empty()) fail("--routing: a model needs a logical_count with tokens in some layer");
  if (!is_linear_in_loads(flags, step)) return numbers;
  std::erase_if(file.layers, [](const auto& steps) { return steps.empty(); });
  const int holders_a_node = std::max(query.placement.ranks_per_node / step.expert_tp, 1);
  std::vector<std::string> timed;
  for (const size_t index :
       layers_standing_for(std::move(file.layers), static_cast<int>(step.model.experts.top_k), step.ep, holders_a_node))
    timed.push_back(numbers[index]);
  return timed;
}

/// Gives each kind the logged steps that are timed, if its routing has several.
void choose_logged_steps(std::vector<LayerKind>& kinds) {
  const size_t most = std::clamp<size_t>(most_steps_of_a_model / kinds.size(), 2, most_timed_steps);
  for (LayerKind& kind : kinds) {
    const Routing* routing = kind.experts.routing.get();
    if (routing == nullptr || routing->request().steps.empty()) continue;
    const std::string name = std::exchange(kind.steps, {}).front().name;
    for (const LoggedStep& step : typical_steps(routing->request(), routing->request().steps, most))
      kind.steps.push_back({fmt::format("{} in step {}", name, step.number), routing_in(*routing, step), step.weight});
  }
}

void refuse_expert_flags(const Flags& flags, const Architecture& model) {
  for (const char* name : {"routing", "dispatch", "redundant", "expert-kernel", "expert-tp"}) {
    if (flags.contains(name)) fail("--{}: {} has no experts", name, model.name);
  }
}

}  // namespace

void sort_layers(const Flags& flags, const Query& query, ModelStep& step) {
  const std::vector<Architecture::Layer>& layers = step.model.layers;
  const auto sparse = std::ranges::count_if(layers, [](const auto& layer) { return layer.experts.has_value(); });
  if (sparse == 0) refuse_expert_flags(flags, step.model);
  const std::vector<std::string> routed = routed_layers(flags, query, step);
  // A window that holds all keys is none.
  const auto window_of = [keys = std::ranges::max(step.requests, {}, &Requests::keys).keys](const auto& layer) {
    return layer.window < keys ? layer.window : 0;
  };
  std::map<std::string, std::vector<int>> kinds_named;
  int64_t seen = 0;
  for (int index = 0; index < std::ssize(layers); ++index) {
    const Architecture::Layer& layer = layers[index];
    // A file's layers stand, in order, for equal runs of the model's layers with experts.
    const std::string number = layer.experts ? routed[seen++ * routed.size() / sparse] : "";
    std::string name = fmt::format("{}{} layer{}{}", window_of(layer) > 0 ? "windowed " : layer.attention,
                                   layer.experts ? "MoE" : "dense", number.empty() ? "" : " ", number);
    std::vector<int>& alike = kinds_named[name];
    const auto known = std::ranges::find_if(alike, [&](int kind) {
      const Architecture::Layer& first = layers[step.kinds[kind].layer];
      return first.structure == layer.structure && first.formats == layer.formats &&
             window_of(first) == window_of(layer);
    });
    step.kind_of_layer.push_back(known != alike.end() ? *known : static_cast<int>(step.kinds.size()));
    if (known != alike.end()) continue;
    if (!alike.empty()) name += fmt::format(" like layer {}", index);
    alike.push_back(step.kind_of_layer.back());
    Flags own = flags;
    if (!number.empty()) own["layer"] = number;
    step.kinds.push_back({index, {{name}}});
    if (layer.experts) route(step.kinds.back(), own, query, step);
  }
  choose_logged_steps(step.kinds);
}

}  // namespace fusesim
