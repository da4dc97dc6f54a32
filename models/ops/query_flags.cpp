#include <algorithm>

#include "fusesim/models/ops/flag_reading.hpp"

// The flags that ops share, and how an op's own join them. Every list of flags has four parts: the shape, the machine,
// the op's options, and the schedule.

namespace fusesim {
namespace {

using FlagList = std::vector<FlagInfo>;

const FlagList& machine_flags() {
  static const FlagList flags{
      {"system", "NAME|FILE", "the machine (default h100-sxm); `fusesim systems` lists them"},
      {"ranks", "COUNT", "default: one full node; for send-recv two, and for attention one"},
      {"ranks-per-node", "COUNT", "default: as many as a node holds"},
      {"stride", "COUNT", "the ranks lie this far apart, as one of so many groups that run at once (default 1)"},
      {"dtype", "DTYPE",
       "fp32 fp16 bf16 (default) fp8 fp8-block fp4 int8 int32 hif8; only to move and sum: int16 int64 uint8 bool"},
      {"out-dtype", "DTYPE", "the GEMM's output (default: the input's, or bf16 for 8 bits and fewer)"},
      {"comm-dtype", "DTYPE", "on the wire (default: that of the data which is moved)"},
      {"algorithm", "NAME",
       "library (default, but on AMD aiter for ar-norm and inference), ring, tree, pat, halving-doubling, "
       "hierarchical, one-shot, two-shot, multimem, aiter",
       algorithm_names()},
      {"baseline", "ALGORITHM", "the algorithm of serial, where it differs from the fused schedule's",
       algorithm_names()}};
  return flags;
}

const FlagList& schedule_flags() {
  static const FlagList flags{
      {"schedule", "NAME", "only this schedule, beside serial; `fusesim ops OP` lists them"},
      {"own", "NAME|FILE", "adds schedules of your own, as a list of schedule files or registered functions"},
      {"knob", "KNOB=VALUE,...", "sets knobs of those functions"},
      {"chunks", "COUNT", "pieces that the GEMM, each shard or the waves are cut into"},
      {"wave-groups", "A+B+...", "the sizes of wave-group's groups, in proportion: 1+2+4"},
      {"tile", "ROWSxCOLUMNS",
       "a fused kernel's tile, or the largest message of a collective on a tensor; the rows alone will do"},
      {"sms", "COUNT", "SMs that communicate"},
      {"launch", "graph|eager", "graph (default): kernels are already queued; eager: the host launches each"},
      {"measured", "gemm=TIME,comm=TIME", "anchors on your own timings of the serial schedule's parts"},
      {"straggler",
       "RANK:FACTOR",
       "that rank's kernels and transfers take so many times as long",
       {},
       /*may_hold_colon=*/true},
      {"set", "KEY=VALUE", "changes a figure, as in link.bandwidth=2x; `fusesim systems NAME` lists the keys"}};
  return flags;
}

bool lists(const FlagList& flags, const std::string& name) {
  return std::ranges::count(flags, name, &FlagInfo::name) > 0;
}

/// An op may give only the name of a flag that another op describes.
FlagInfo described(const FlagInfo& flag) {
  if (!flag.help.empty()) return flag;
  for (const Op& op : all_ops()) {
    for (const FlagList* flags : {&op.shape_flags, &op.options}) {
      for (const FlagInfo& other : *flags) {
        if (other.name == flag.name && !other.help.empty()) return other;
      }
    }
  }
  throw std::logic_error("no op describes the flag --" + flag.name);
}

void add_new(FlagList& all, const FlagList& flags) {
  for (const FlagInfo& flag : flags) {
    if (!lists(all, flag.name)) all.push_back(described(flag));
  }
}

void add_shape_flags(FlagList& all, const Op& op) {
  for (const std::string& size : op.sizes) {
    if (!lists(op.shape_flags, size)) add_new(all, {{size}});
  }
  add_new(all, op.shape_flags);
}

}  // namespace

const std::vector<FlagInfo>& query_flags() {
  static const FlagList flags = [] {
    FlagList all;
    for (const Op& op : all_ops()) add_shape_flags(all, op);
    add_new(all, machine_flags());
    for (const Op& op : all_ops()) add_new(all, op.options);
    add_new(all, schedule_flags());
    return all;
  }();
  return flags;
}

const FlagInfo& query_flag(std::string_view name) {
  static const FlagInfo none;
  const auto found = std::ranges::find(query_flags(), name, &FlagInfo::name);
  return found == query_flags().end() ? none : *found;
}

std::vector<FlagInfo> described_flags_of(const Op& op) {
  std::vector<std::string> taken{"system",   "ranks",  "ranks-per-node", "stride", "dtype",
                                 "schedule", "launch", "straggler",      "set"};
  taken.insert(taken.end(), op.common_flags.begin(), op.common_flags.end());
  for (const ScheduleKind& kind : op.schedules) taken.insert(taken.end(), kind.knobs.begin(), kind.knobs.end());
  if (op.schedules.size() > 1 && std::ranges::count(op.common_flags, "algorithm") > 0) taken.emplace_back("baseline");
  if (op.own_schedules_fix || op.embeds_ops() || op.step_of) taken.insert(taken.end(), {"own", "knob"});
  if (op.step_of) std::erase_if(taken, [](const std::string& name) { return name == "baseline" || name == "stride"; });
  const auto is_taken = [&](const FlagInfo& flag) { return std::ranges::count(taken, flag.name) > 0; };
  FlagList flags;
  add_shape_flags(flags, op);
  std::ranges::copy_if(machine_flags(), std::back_inserter(flags), is_taken);
  add_new(flags, op.options);
  std::ranges::copy_if(schedule_flags(), std::back_inserter(flags), is_taken);
  return flags;
}

std::vector<std::string> flags_of(const Op& op) {
  std::vector<std::string> names;
  for (FlagInfo& flag : described_flags_of(op)) names.push_back(std::move(flag.name));
  return names;
}

void refuse_foreign_flags(const Op& op, const Flags& flags) {
  static const auto taken_by_op = [] {
    std::map<std::string, std::vector<std::string>> taken;
    for (const Op& each : all_ops()) taken[each.name] = flags_of(each);
    return taken;
  }();
  const std::vector<std::string>& taken = taken_by_op.at(op.name);
  for (const auto& [name, value] : flags) {
    if (std::ranges::count(taken, name) > 0) continue;
    if (std::ranges::count(query_flags(), name, &FlagInfo::name) == 0) fail_unknown("flag", name, taken);
    fail("--{}: {} does not take this flag; it takes --{}", name, op.name, join(taken, " --"));
  }
}

}  // namespace fusesim
