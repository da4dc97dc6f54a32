#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/net.hpp"

namespace fusesim::llm {

using graphs::Node;
using graphs::Part;
using graphs::Value;

namespace {

int64_t columns_in(const std::vector<Part>& parts) {
  int64_t size = 0;
  for (const Part& part : parts) size += part.units * part.width;
  return size;
}

/// The gate's columns and the up projection's, each padded so that the ranks divide them.
std::vector<Part> inner_parts(int64_t width, int ranks, const MlpStyle& style) {
  return std::vector(style.gate.empty() ? 1 : 2, Part{divide_up(width, ranks) * ranks});
}

Survey::Matrix up_modules(const std::string& each, const std::string& all, const MlpStyle& style) {
  Survey::Matrix matrix{{{{each + style.up, all + "gate_up_proj"}, 1}}, each != all};
  if (!style.gate.empty()) matrix.modules.push_back({{each + style.gate, all + "gate_up_proj"}, 1});
  return matrix;
}

std::string up_name(const MlpStyle& style) { return style.gate.empty() ? style.up : "gate_up_proj"; }

/// The same routing for another number of tokens a rank. The experts stay where they are.
std::shared_ptr<const Routing> for_tokens(const std::shared_ptr<const Routing>& routing, int64_t tokens, int64_t idle) {
  if (routing->request().tokens == tokens && idle == 0) return routing;
  return routing->shared({static_cast<int>(tokens), static_cast<int>(idle)}, [&] {
    RoutingRequest request = routing->request();
    request.tokens = tokens;
    request.idle_tokens = idle;
    request.overall = routing->loads();
    return std::make_shared<const Routing>(std::move(request));
  });
}

}  // namespace

WeightFormat Net::next_format(Survey::Matrix matrix) {
  if (layer_ < 0) return WeightFormat::plain(graph_.dtype);
  if (survey_ == nullptr) return trace_.model.layers[layer_].formats.at(matrices_++);
  for (auto& [name, columns] : matrix.modules)
    name = {prefix_ + name.own, name.fused.empty() ? "" : prefix_ + name.fused};
  survey_->layers.back().push_back(std::move(matrix));
  return WeightFormat::plain(graph_.dtype);
}

/// A weight whose columns tensor parallelism shares out.
int Net::matrix(const std::string& module, int64_t depth, const std::vector<Part>& parts, WeightFormat format) {
  return weight({.name = module + ".weight",
                 .shape = {depth, columns_in(parts)},
                 .dtype = format.math,
                 .parted = 1,
                 .parts = parts,
                 .format = format,
                 .magnitude = 1 / std::sqrt(real(depth))});
}

std::optional<int> Net::bias_for(int weight, bool has_bias) {
  if (!has_bias) return std::nullopt;
  const Value& own = value_of(weight);
  const auto last = static_cast<int>(own.shape.size()) - 1;
  Value bias{.name = own.name.substr(prefix_.size(), own.name.rfind('.') - prefix_.size()) + ".bias",
             .shape = own.shape,
             .dtype = graph_.dtype,
             .parted = own.parted == last ? last : -1,
             .parts = own.parted == last ? own.parts : std::vector<Part>{},
             .experts = own.experts};
  bias.shape[last - 1] = 1;
  return this->weight(std::move(bias));
}

int Net::multiply(const std::string& place, int x, int weight, std::optional<int> bias) {
  const Value& own = value_of(weight);
  const bool has_parts = own.parted == std::ssize(own.shape) - 1;
  Value out{.name = place,
            .shape = {value_of(x).shape[0], own.shape.back()},
            .dtype = graph_.dtype,
            .parted = has_parts ? 1 : -1,
            .parts = has_parts ? own.parts : std::vector<Part>{},
            .experts = value_of(x).experts};
  return add({.kind = out.experts >= 0 ? Node::Kind::grouped : Node::Kind::product,
              .name = place,
              .inputs = bias ? Values{*bias, x, weight} : Values{x, weight},
              .has_bias = bias.has_value()},
             {out});
}

int Net::multiply_plainly(const std::string& place, const std::string& module, int x, int64_t width, bool has_bias) {
  const int64_t depth = value_of(x).shape[1];
  const int weights = weight({.name = module + ".weight",
                              .shape = {depth, width},
                              .dtype = graph_.dtype,
                              .format = WeightFormat::plain(graph_.dtype),
                              .magnitude = 1 / std::sqrt(real(depth))});
  return multiply(place, x, weights, bias_for(weights, has_bias));
}

Tensor Net::project_by_groups(const std::string& module, Tensor x, int64_t groups, int64_t width) {
  const int64_t heads = value_of(x.value).parts.at(0).units;
  if (heads % groups != 0) fail("its {} groups do not divide its {} heads", groups, heads);
  if (survey_ != nullptr) survey_->heads.emplace(groups, groups);
  if (survey_ == nullptr && trace_.pipeline.trains) fail("--phase train: {} has no gradient here", module);
  const int64_t depth = value_of(x.value).shape[1] / groups;
  const int weights = matrix(module, depth, {{groups, width}}, next_format({{{{module, ""}, 1}}}));
  return {this, by_heads("groups", split(x.value, 1, groups, {depth})[0], weights, 1, width)};
}

std::vector<Tensor> Net::project(const std::string& place, const std::string& module, Tensor x,
                                 const std::vector<Heads>& parts, bool has_bias) {
  Survey::Matrix modules;
  std::vector<Part> columns;
  for (const auto& [own, count, width] : parts) {
    modules.modules.push_back({{own, own == module ? "" : module}, count * width});
    columns.push_back({count, width});
  }
  const int weights = matrix(module, value_of(x.value).shape[1], columns, next_format(std::move(modules)));
  const int all = multiply(place, x.value, weights, bias_for(weights, has_bias));
  if (parts.size() == 1) return {{this, all}};
  std::vector<Value> pieces(parts.size(), like(all, place));
  std::vector<Tensor> results;
  for (size_t index = 0; index < parts.size(); ++index) {
    pieces[index].parts = {columns[index]};
    pieces[index].shape[1] = columns_in(pieces[index].parts);
    results.push_back({this, static_cast<int>(graph_.values.size() + index)});
  }
  add({.kind = Node::Kind::split, .name = "split", .inputs = {all}, .dimension = 1}, std::move(pieces));
  return results;
}

Tensor Net::linear(const std::string& place, const std::string& module, Tensor x, int64_t width, bool has_bias) {
  const WeightFormat format = next_format({{{{module, ""}, 1}}});
  const Value& input = value_of(x.value);
  const bool sums_over_ranks = !input.parts.empty() && !input.is_one_unit();
  const int weights = weight({.name = module + ".weight",
                              .shape = {input.shape[1], width},
                              .dtype = format.math,
                              .parted = sums_over_ranks ? 0 : -1,
                              .parts = sums_over_ranks ? input.parts : std::vector<Part>{},
                              .format = format,
                              .magnitude = 1 / std::sqrt(real(input.shape[1]))});
  return {this, multiply(place, x.value, weights, bias_for(weights, has_bias))};
}

int Net::activate(int x, const MlpStyle& style, DType dtype, std::optional<int> gates) {
  Value out = like(x, "activated");
  out.dtype = dtype;
  out.shape[1] /= style.gate.empty() ? 1 : 2;
  out.parts.resize(std::min<size_t>(out.parts.size(), 1));
  graphs::Function function = activation_of(style.activation, !style.gate.empty());
  // The fit of the expert kernels counts their activation as a plain copy, so it must cost that here too.
  if (out.experts >= 0) function.timed_as.reset();
  if (!gates) return apply("activation", std::move(function), {x}, {std::move(out)});
  const int weighed = apply("activation", with_gates(std::move(function)), {x, *gates}, {std::move(out)});
  graph_.nodes.back().is_selected = true;
  return weighed;
}

int Net::feed_forward(const std::string& place, int x, int64_t width, const MlpStyle& style, bool is_sharded) {
  const WeightFormat format = next_format(up_modules(style.block, style.block, style));
  const int64_t hidden = value_of(x).shape[1];
  const int up =
      matrix(style.block + up_name(style), hidden, inner_parts(width, is_sharded ? trace_.ranks.tp : 1, style), format);
  if (!is_sharded) {
    graph_.values[up].parted = -1;
    graph_.values[up].parts.clear();
  }
  const int activated = activate(multiply(place + "-up", x, up, bias_for(up, style.has_bias)), style, graph_.dtype);
  return linear(place + "-down", style.block + style.down, {this, activated}, hidden, style.has_bias).value;
}

Tensor Net::mlp(Tensor x, int64_t width, const MlpStyle& style) {
  return {this, feed_forward("mlp", x.value, width, style, /*is_sharded=*/true)};
}

int Net::add_expert_layer() {
  graphs::ExpertLayer layer;
  if (survey_ == nullptr) layer = trace_.sections[next_section_.value_or(section_)].experts;
  const int64_t routed = trace_.ranks.routed_tokens(tokens());
  const int64_t real_ones = trace_.ranks.routed_tokens(tokens_in(batch_->requests, trace_.ranks));
  if (layer.routing) layer.routing = for_tokens(layer.routing, routed, routed - real_ones);
  graph_.expert_layers.push_back(std::make_shared<const graphs::ExpertLayer>(std::move(layer)));
  return static_cast<int>(graph_.expert_layers.size()) - 1;
}

int Net::dispatch(const std::string& name, int x, int layer, int64_t picks, DType dtype) {
  const Value& tokens = value_of(x);
  const Value rows{.name = name,
                   .shape = {tokens.shape[0] * picks, tokens.shape[1]},
                   .dtype = dtype,
                   .role = tokens.role,
                   .experts = layer};
  return add(
      {.kind = Node::Kind::dispatch, .name = "experts", .inputs = {x}, .is_timed = rows.role != Value::Role::rider},
      {rows});
}

int Net::expert_product(const std::string& name, int rows, Value weights, bool has_bias) {
  weights.name += ".weight";
  weights.dtype = weights.format.value().math;
  weights.experts = value_of(rows).experts;
  weights.magnitude = 1 / std::sqrt(real(weights.shape[1]));
  const int stack = weight(std::move(weights));
  const int product = multiply(name, rows, stack);
  const std::optional<int> bias = bias_for(stack, has_bias);
  return bias ? apply("bias", adding_expert_bias(), {product, *bias}, {like(product, name)}) : product;
}

int Net::route(int x, const ExpertsStyle& style, int layer) {
  const int scores = multiply_plainly("router", style.mlp.block + "gate", x, style.sizes.count, style.mlp.has_bias);
  Value gates = like(scores, "gates");
  gates.role = Value::Role::rider;
  gates.shape[1] += trace_.ranks.shared_ranks > 0 ? 1 : 0;
  const auto experts_of = [own = graph_.expert_layers[layer]](int64_t token) { return own->experts_of(token); };
  return apply("top-k", gates_of(style.router, experts_of), {scores}, {std::move(gates)});
}

/// Where tokens are dispatched, each rank runs the whole of it on its own tokens.
int Net::shared_expert(int x, const ExpertsStyle& style) {
  MlpStyle own = style.mlp;
  own.block += style.shared;
  own.has_bias = false;
  is_in_shared_expert_ = true;
  int results = feed_forward("shared-expert", x, style.sizes.shared_width, own, !trace_.ranks.dispatches_tokens);
  if (style.gates_shared) {
    const int64_t hidden = value_of(x).shape[1];
    const int gate = vector(style.mlp.block + "shared_expert_gate.weight", hidden, 1 / std::sqrt(real(hidden)));
    results = apply("shared gate", gating_shared_expert(), {results, x, gate}, {like(results, "shared")});
  }
  is_in_shared_expert_ = false;
  return results;
}

Tensor Net::experts(Tensor x, const ExpertsStyle& style) {
  if (survey_ != nullptr) {
    if (survey_->experts.count > 0 && survey_->experts != style.sizes)
      fail("all layers' experts must have the same sizes");
    survey_->experts = style.sizes;
  }
  const MlpStyle& mlp = style.mlp;
  const std::string all = mlp.block + "experts.";
  const WeightFormat up = next_format(up_modules(all + "{}.", all, mlp));
  const WeightFormat down = next_format({{{{all + "{}." + mlp.down, all + "down_proj"}, 1}}, /*is_of_experts=*/true});
  // A shared expert on ranks of its own is one more that every token chooses.
  const int64_t more = trace_.ranks.shared_ranks > 0 ? 1 : 0;
  const int64_t count = style.sizes.count + more;
  const int64_t latent = style.sizes.latent_width;
  const int tokens = latent > 0 ? multiply_plainly("latent-down", mlp.block + "latent_down", x.value, latent) : x.value;
  const int64_t hidden = value_of(tokens).shape[1];
  const std::vector<Part> parts = inner_parts(style.sizes.width, trace_.ranks.expert_tp, mlp);

  const int layer = add_expert_layer();
  const int gates = dispatch("gates", route(x.value, style, layer), layer, style.sizes.top_k + more, graph_.dtype);
  int rows = dispatch("rows", tokens, layer, style.sizes.top_k + more, up.math);
  const int shared = style.sizes.shared_width > 0 && more == 0 ? shared_expert(x.value, style) : -1;
  rows = expert_product("experts up", rows,
                        {.name = all + up_name(mlp),
                         .shape = {count, hidden, columns_in(parts)},
                         .parted = 2,
                         .parts = parts,
                         .format = up},
                        mlp.has_bias);
  // Training weighs the rows while they are narrow, so that it need not keep the experts' results for the gates'
  // gradient.
  const bool weighs_early = trace_.pipeline.trains && !mlp.has_bias;
  rows =
      expert_product("experts down", activate(rows, mlp, down.math, weighs_early ? std::optional(gates) : std::nullopt),
                     {.name = all + "down_proj",
                      .shape = {count, parts[0].units, hidden},
                      .parted = 1,
                      .parts = {parts[0]},
                      .format = down},
                     mlp.has_bias);
  if (!weighs_early) rows = apply("weigh", weighing_by_gates(), {rows, gates}, {like(rows, "weighed")});
  Tensor routed{this,
                add({.kind = Node::Kind::combine, .name = "experts", .inputs = {rows}}, {like(tokens, "experts")})};
  if (latent > 0)
    routed.value =
        multiply_plainly("latent-up", mlp.block + "latent_up", settled(routed.value), value_of(x.value).shape[1]);
  return shared >= 0 ? routed + Tensor{this, shared} : routed;
}

}  // namespace fusesim::llm
