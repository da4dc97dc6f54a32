#include "fusesim/models/ops/op.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/own_kinds.hpp"

namespace fusesim {
namespace {

template <typename Named>
const Named& find_named(std::string_view what, std::string_view name, const std::vector<Named>& all) {
  std::vector<std::string> names;
  for (const Named& candidate : all) {
    if (candidate.name == name) return candidate;
    names.push_back(candidate.name);
  }
  return all[index_of_name(what, name, names)];
}

}  // namespace

const Op& find_op(std::string_view name) {
  if (name.ends_with(".json"))
    fail(
        "{}: this needs an op by its name; only predict, check, run and view take a schedule file there, so name its "
        "op and add --own FILE",
        printable(name));
  return find_named("op", name, all_ops());
}

const ScheduleKind& find_schedule(const Op& op, std::string_view name) {
  return find_named(op.name + " schedule", name, op.schedules);
}

std::string shipped_by(const ScheduleKind& kind, const Device& device) {
  std::string text = kind.shipped_by;
  if (!device.ascend && !device.is_amd()) return text;
  for (const auto& [usual, on_amd, on_ascend] :
       {std::array<std::string_view, 3>{"cuBLAS and NCCL", "hipBLASLt and RCCL", "CANN and HCCL"},
        {"DeepEP and DeepGEMM", "MORI and AITER", "DeepEP-Ascend and CANN"},
        {"DeepEP, NCCL's all-to-all, PyPTO", "MORI", "DeepEP-Ascend, PyPTO"},
        {"DeepGEMM's MegaMoE", "kernels like DeepGEMM's MegaMoE", "vllm-ascend's dispatch_ffn_combine"}}) {
    if (const size_t at = text.find(usual); at != std::string::npos)
      text.replace(at, usual.size(), device.ascend ? on_ascend : on_amd);
  }
  return text;
}

std::vector<const ScheduleKind*> schedules_to_compare(const Query& query) {
  if (query.schedule == nullptr && query.has_one_schedule()) return {&query.op->schedules.front()};
  std::vector<const ScheduleKind*> kinds;
  for (const ScheduleKind& kind : query.op->schedules) {
    const bool has_rivals = query.schedule == nullptr || (query.asks_for_own_schedule() && !kind.is_own);
    const bool suits = has_rivals ? !kind.only_on_ascend || query.system->device.ascend : &kind == query.schedule;
    if (kinds.empty() || suits) kinds.push_back(&kind);
  }
  return kinds;
}

std::vector<const ScheduleKind*> schedules_asked(const Query& query) {
  return query.schedule != nullptr ? std::vector{query.schedule} : schedules_to_compare(query);
}

std::vector<std::string> fusion_options(std::string_view op) {
  const std::vector<std::string>& preferred = find_op(op).preferred_schedules;
  std::vector<std::string> options;
  for (const ScheduleKind& kind : find_op(op).schedules) {
    if (!kind.only_on_ascend) options.push_back(kind.name);
  }
  std::ranges::stable_sort(
      options, {}, [&](const std::string& name) { return std::ranges::find(preferred, name) - preferred.begin(); });
  return options;
}

Regions embed_op(Builder& b, std::string_view name, Group group, Query part, std::string_view schedule,
                 const Regions& inputs) {
  part.placement = placement_of(group, b.placement());
  const OwnKind* own = part.own.find(schedule);
  const BuildProgram& build = group.size == 1                              ? part.op->build_for_one_rank
                              : own != nullptr && own->op == part.op->name ? own->kind.build
                                                                           : find_schedule(*part.op, schedule).build;
  return b.embed(name, group, inputs, [&] { build(b, part); });
}

Seconds skew_of(const Query& query) {
  // Collectives are timed in a loop that keeps the ranks in step, and so does a model's step. A user's own timing of
  // the collective holds whatever skew their ranks have.
  const bool is_timed_alone = query.placement.ranks > 1 && query.op->schedules.size() > 1 && query.multiplies() &&
                              !query.op->embeds_ops() && !query.anchors.communication;
  return is_timed_alone ? query.system->overlap.skew : Seconds{};
}

Schedule schedule_of(const Query& query, Placement placement, BuildProgram build) {
  const bool pads =
      query.folds && placement.ranks > most_ranks_with_uneven_shares && placement.is_even() && !query.straggler;
  return {placement,
          [query, placement, build = std::move(build), pads](int rank, bool with_promises) {
            Builder builder(*query.system, placement, rank, with_promises, pads);
            build(builder, query);
            return std::move(builder).finish();
          },
          query.straggler, skew_of(query)};
}

Schedule make_schedule(const Query& query, const ScheduleKind& kind) {
  if (query.op->make_schedule) return query.op->make_schedule(query, kind);
  const BuildProgram& build = query.placement.ranks == 1 ? query.op->build_for_one_rank : kind.build;
  if (&kind != &query.op->schedules.front() || !query.baseline) return schedule_of(query, query.placement, build);
  return schedule_of(baseline_of(query), query.placement, build);
}

}  // namespace fusesim
