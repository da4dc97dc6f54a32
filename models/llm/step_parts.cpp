#include "fusesim/models/llm/step_parts.hpp"

#include <cmath>

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

StepParts::StepParts(Builder& builder, const Query& whole, bool overlaps)
    : b(builder),
      query(whole),
      step(step_in(whole)),
      model(step.model),
      alone{b.rank(), 1},
      tensor_group{b.rank() / step.tp * step.tp, step.tp} {
  for (const Choice& choice : overlaps ? choices_of(step) : std::vector<Choice>{}) {
    schedules_[choice.name] = option_of(query, choice);
    if (schedules_[choice.name] != "serial") b.knob(choice.name, schedules_[choice.name]);
  }
}

std::string StepParts::schedule_at(const std::string& place) const {
  return schedules_.contains(place) ? schedules_.at(place) : "serial";
}

Algorithm StepParts::algorithm_for(std::string_view op) const {
  const bool gathers_or_scatters = op == "ag-gemm" || op == "gemm-rs" || op == "all-gather" || op == "reduce-scatter";
  // As in NCCL, a tree serves only all-reduces.
  return gathers_or_scatters && query.algorithm == Algorithm::tree ? Algorithm::library : query.algorithm;
}

Query StepParts::part(std::string_view op, std::map<std::string, int64_t> sizes, DType dtype) const {
  Query other{
      .op = &find_op(op), .system = query.system, .sizes = std::move(sizes), .dtype = dtype, .out_dtype = model.dtype};
  other.algorithm = algorithm_for(op);
  return other;
}

Regions StepParts::embed(const std::string& name, Group group, Query part, const std::string& schedule,
                         const Regions& inputs) const {
  return embed_op(b, name, group, std::move(part), schedule, inputs);
}

Region StepParts::operand(const std::string& name, const Region& source, DType dtype) const {
  const Region target = b.handed_on(name + " operand", source, dtype);
  const double passes = gemm_figures(b.system(), dtype).input_passes;
  if (passes > 0) b.fuse(Stream::main, "quantise", Sum{{}, target.with_rows({})}, passes * target.elements());
  return target;
}

Region StepParts::multiply(const Projection& projection, std::string_view op, Group group, const std::string& schedule,
                           const std::optional<Region>& input, bool is_common) const {
  const auto& [name, split, shape, format] = projection;
  const DType dtype = format.math;
  Regions inputs{{"weight", b.weight(name + " weight", shape.n, shape.k, dtype, is_common)}};
  b.time_as(inputs.at("weight"), format);
  if (input) inputs["input"] = operand(name, *input, dtype);
  const bool gathers = op == "ag-gemm";
  return embed(name, group,
               part(op,
                    {{"m", shape.m},
                     {"n", shape.n * (gathers ? group.size : 1)},
                     {"k", shape.k * (gathers ? 1 : group.size)}},
                    dtype),
               schedule, inputs)
      .at("out");
}

Region StepParts::pass(const std::string& name, const Region& source, std::optional<Pointwise> kind,
                       double traffic) const {
  const Region target = b.handed_on(name, source, b.dtype_of(source));
  // The kernel writes no column, but keeps the row count that its time depends on.
  const Sum nothing{{}, target.with_columns({})};
  kind ? b.launch(name, nothing, *kind, traffic) : b.launch(Stream::main, name, nothing, traffic);
  return target;
}

void StepParts::stream(const std::string& name, double bytes) const {
  b.launch(Stream::main, name, Sum{{}, b.scratch(name, 0, 0, model.dtype)}, bytes);
}

void StepParts::exchange(const std::string& name, std::string_view op, Group group, double bytes,
                         Algorithm algorithm) const {
  if (group.size == 1 || bytes == 0) return;
  const int64_t unit = group.size * std::llround(size_of(model.dtype));
  Query collective = part(op, {{"bytes", divide_up(std::llround(bytes), unit) * unit}}, model.dtype);
  collective.algorithm = algorithm;
  embed(name, group, std::move(collective));
}

Region StepParts::experts(const std::string& name, const LayerKind& kind, const std::optional<Region>& tokens) const {
  const RoutingRequest& request = kind.routing->request();
  Query layer = experts_query(query, step, kind);
  const Regions inputs = tokens ? Regions{{"x", operand(name, *tokens, layer.dtype)}} : Regions{};
  return embed(name, {b.rank() / request.ranks * request.ranks, request.ranks}, std::move(layer),
               schedule_at("experts"), inputs)
      .at("out");
}

}  // namespace fusesim
