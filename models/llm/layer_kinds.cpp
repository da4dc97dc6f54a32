#include "fusesim/models/llm/layer_kinds.hpp"

#include <filesystem>

#include "fusesim/models/ops/flag_reading.hpp"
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
  const Architecture::Formats& formats = kind.layer.formats;
  const Architecture::Experts& experts = step.model.experts;
  std::erase_if(flags, [](const auto& flag) {
    return std::ranges::count(
               std::array{"routing", "routing-seed", "layer", "redundant", "dispatch", "group-limit", "shared-ranks"},
               flag.first) == 0;
  });
  if (query.placement.ranks > most_ranks_routed_at_random && step.ep > 1) flags.emplace("routing", "balanced");
  if (!experts.group_limit.empty() && lower_case(flags.contains("routing") ? flags.at("routing") : "") != "balanced")
    flags.emplace("group-limit", experts.group_limit);
  const int slices = step.expert_slices();
  flags.insert(
      {{"experts", std::to_string(experts.count)},
       {"top-k", std::to_string(experts.top_k)},
       {"tp", std::to_string(step.ep > 1 ? slices : 1)},
       {"shared-experts", std::to_string(step.shared_ranks > 0 ? 0 : divide_up(experts.shared_width, experts.width))}});
  Query layer{
      .op = &find_op("moe"), .system = query.system, .dtype = formats.experts.up.math, .out_dtype = step.model.dtype};
  layer.placement.ranks = step.ep > 1 ? step.expert_ranks() : 1;
  layer.sizes = {{"tokens", step.ep > 1 ? step.share_of(step.tokens()) : step.tokens()},
                 {"hidden", step.model.hidden},
                 {"ffn", divide_up(experts.width, slices) * slices},
                 {"experts", experts.count},
                 {"top-k", experts.top_k}};
  layer.op->read_flags(flags, layer);
  kind.routing = layer.routing;
  kind.experts = expert_options(layer);
  kind.experts.routed_formats = formats.experts;
  kind.experts.shared_formats = formats.mlp;
}

/// The numbers of a routing file's layers that have tokens; one empty string for any other routing.
std::vector<std::string> routed_layers(const Flags& flags) {
  std::error_code ignored;
  if (flags.contains("layer") || !flags.contains("routing") || !std::filesystem::exists(flags.at("routing"), ignored))
    return {""};
  const RoutingFile file = *parse_flag(flags, "routing", read_routing_file);
  std::vector<std::string> numbers;
  for (size_t index = 0; index < file.layers.size(); ++index) {
    if (!file.layers[index].empty()) numbers.push_back(std::to_string(file.layer_numbers[index]));
  }
  if (numbers.empty()) fail("--routing: a model needs a logical_count with tokens in some layer");
  return numbers;
}

/// A kind for each logged step that is timed, with that step's share of the layers.
std::vector<LayerKind> by_logged_steps(const std::vector<LayerKind>& kinds) {
  const size_t most = std::clamp<size_t>(most_steps_of_a_model / kinds.size(), 2, most_timed_steps);
  std::vector<LayerKind> all;
  for (const LayerKind& kind : kinds) {
    const Routing* routing = kind.routing.get();
    if (routing == nullptr || routing->request().steps.empty()) {
      all.push_back(kind);
      continue;
    }
    for (const LoggedStep& step : typical_steps(routing->request(), routing->request().steps, most)) {
      all.push_back({fmt::format("{} in step {}", kind.name, step.number), kind.layer, kind.count * step.weight,
                     routing_in(*routing, step), kind.experts});
    }
  }
  return all;
}

}  // namespace

std::vector<LayerKind> sort_layers(const Flags& flags, const Query& query, const ModelStep& step) {
  const std::vector<Architecture::Layer>& layers = step.model.layers;
  const auto sparse = std::ranges::count(layers, true, &Architecture::Layer::has_experts);
  for (const char* name : {"routing", "dispatch", "redundant"}) {
    if (sparse == 0 && flags.contains(name)) fail("--{}: {} has no experts", name, step.model.name);
  }
  const std::vector<std::string> routed = routed_layers(flags);
  const double share = real(divide_up(std::ssize(layers), step.pp)) / real(std::ssize(layers));
  std::vector<LayerKind> kinds;
  std::map<std::string, std::vector<size_t>> kinds_named;
  int64_t seen = 0;
  for (size_t index = 0; index < layers.size(); ++index) {
    Architecture::Layer layer = layers[index];
    // A file's layers stand, in order, for equal runs of the model's layers with experts.
    const std::string number = layer.has_experts ? routed[seen++ * routed.size() / sparse] : "";
    layer.has_window &= step.model.window < std::ranges::max(step.requests, {}, &Requests::keys).keys;
    std::string name = fmt::format("{}{} layer{}{}", layer.has_window ? "windowed " : "",
                                   layer.has_experts ? "MoE" : "dense", number.empty() ? "" : " ", number);
    std::vector<size_t>& alike = kinds_named[name];
    if (const auto known = std::ranges::find_if(alike, [&](size_t kind) { return kinds[kind].layer == layer; });
        known != alike.end()) {
      kinds[*known].count += share;
      continue;
    }
    if (!alike.empty()) name += fmt::format(" quantised as layer {}", index);
    alike.push_back(kinds.size());
    Flags own = flags;
    if (!number.empty()) own["layer"] = number;
    kinds.push_back({name, layer, share});
    if (layer.has_experts) route(kinds.back(), own, query, step);
  }
  return by_logged_steps(kinds);
}

}  // namespace fusesim
