#include "fusesim/calibration/profile/profiled_parts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"

namespace fusesim {
namespace {

/// A frame's name holds its file's, which says little of the kernel.
bool is_python_frame(const std::string& name) { return name.find(".py") != std::string::npos; }

/// The innermost op around a kernel's launch, unless the profile has none.
std::optional<SliceId> op_of_launch(const Timeline& timeline, SliceId kernel) {
  const std::vector<SliceId> ops = ops_behind(timeline, kernel);
  if (ops.size() < 2 || is_python_frame(timeline.names[timeline[ops[1]].name])) return std::nullopt;
  return ops[1];
}

/// Sorts kernels that compute, and copies, into parts, by their names or else by the host's ops that launched them.
class KernelSorter {
 public:
  explicit KernelSorter(const Profile& profile) : timeline_(profile.trace.timeline), patterns_(profile.patterns) {}

  StepPart part_of(SliceId kernel) {
    const std::optional<StepPart> named = by_name(kernel);
    if (named && named != StepPart::gemm) return *named;
    if (!named && !product_behind(timeline_, kernel)) {
      const std::optional<SliceId> op = op_of_launch(timeline_, kernel);
      if (!op) return StepPart::other;
      if (const StepPart of_op = by_name(*op).value_or(StepPart::other); of_op != StepPart::gemm) return of_op;
    }
    // Some libraries run a grouped GEMM as one plain GEMM for each expert.
    const bool is_grouped = std::ranges::any_of(ops_behind(timeline_, kernel), [&](SliceId op) {
      if (is_python_frame(name_at(op))) return false;
      const std::string name = letters_of(name_at(op));
      return matches(name, "groupedlinear") || matches(name, "groupedmm") || matches(name, "groupedgemm");
    });
    return is_grouped ? StepPart::experts : StepPart::gemm;
  }

  /// A copy within the device is work like a kernel's. Within a collective's op, it stages that collective's data.
  StepPart part_of_copy(SliceId copy) {
    const auto [is_local, is_new] = local_copies_.try_emplace(timeline_[copy].name);
    if (is_new) is_local->second = classify_kernel(name_at(copy), patterns_).bound.empty();
    if (!is_local->second) return StepPart::copies;
    for (const SliceId op : ops_behind(timeline_, copy)) {
      if (is_python_frame(name_at(op)) || name_at(op).find("::") == std::string::npos) continue;
      if (const auto collective = step_part_named(collective_of_op(name_at(op)))) return *collective;
    }
    return StepPart::other;
  }

 private:
  const std::string& name_at(SliceId id) const { return timeline_.names[timeline_[id].name]; }

  std::optional<StepPart> by_name(SliceId id) {
    const auto [entry, is_new] = parts_.try_emplace(timeline_[id].name);
    if (is_new) entry->second = step_part_named(step_part_of_kernel(name_at(id), patterns_));
    return entry->second;
  }

  const Timeline& timeline_;
  const NamePatterns& patterns_;
  std::unordered_map<uint32_t, std::optional<StepPart>> parts_;
  std::unordered_map<uint32_t, bool> local_copies_;
};

/// The transfer time of each call. A call that is traced on all its ranks has its own. Otherwise the rank is taken to
/// have come last in the fastest call of that kernel and size.
class TransferTimes {
 public:
  TransferTimes(const Trace& trace, const std::vector<SliceId>& kernels) : trace_(trace) {
    std::map<Kind, std::vector<Sample>> times;
    for (const SliceId id : kernels) {
      if (const TracedCollective* call = call_of(id)) times[kind_of(id, *call)].push_back({real(call->transfer_ns)});
    }
    // Where the profile has no sizes, a few small calls must not stand for all.
    constexpr double quartile = 0.25;
    for (const auto& [kind, each] : times)
      usual_[kind] = static_cast<int64_t>(quantile(each, std::get<int64_t>(kind) > 0 ? 0 : quartile));
  }

  const TracedCollective* call_of(SliceId id) const {
    const auto found = trace_.collective_of.find(id);
    return found == trace_.collective_of.end() ? nullptr : &trace_.collectives[found->second];
  }

  static bool lacks_ranks(const TracedCollective& call) {
    return call.ranks == 0 || std::ssize(call.members) < call.ranks;
  }

  int64_t of(SliceId id, const TracedCollective& call) const {
    return lacks_ranks(call) ? std::min(call.transfer_ns, usual_.at(kind_of(id, call))) : call.transfer_ns;
  }

 private:
  using Kind = std::tuple<uint32_t, std::string, std::string, int64_t>;

  Kind kind_of(SliceId id, const TracedCollective& call) const {
    return {trace_.timeline[id].name, call.op, call.group, call.bytes};
  }

  const Trace& trace_;
  std::map<Kind, int64_t> usual_;
};

std::vector<SliceId> work_within(const Profile& profile, Range step) {
  const Timeline& timeline = profile.trace.timeline;
  std::vector<SliceId> work;
  timeline.for_each_slice(profile.rank, [&](SliceId id, const Slice& slice) {
    if (is_work(slice.kind) && slice.start_ns < step.end && std::max(slice.end_ns, slice.start_ns + 1) > step.begin)
      work.push_back(id);
  });
  std::ranges::stable_sort(work, {}, [&](SliceId id) { return timeline[id].start_ns; });
  return work;
}

std::vector<KernelTotal> by_short_name(const Timeline& timeline, const std::vector<SliceId>& kernels) {
  std::map<std::string, KernelTotal> by_name;
  for (const SliceId id : kernels) {
    std::string name = short_name(timeline.names[timeline[id].name]);
    // PyTorch runs many ops under one kernel's name.
    if (const auto op = op_of_launch(timeline, id))
      name = fmt::format("{} in {}", name, timeline.names[timeline[*op].name]);
    name = printable(name);
    KernelTotal& total = by_name.try_emplace(name, KernelTotal{name}).first->second;
    ++total.calls;
    total.total_ns += timeline[id].duration_ns();
  }
  std::vector<KernelTotal> totals;
  totals.reserve(by_name.size());
  for (auto& [name, total] : by_name) totals.push_back(std::move(total));
  std::ranges::stable_sort(totals, std::greater<>(), &KernelTotal::total_ns);
  return totals;
}

}  // namespace

ProfiledParts profiled_parts(const Profile& profile, Range step) {
  using enum StepPart;
  const Timeline& timeline = profile.trace.timeline;
  const std::vector<SliceId> work = work_within(profile, step);
  const TransferTimes transfers(profile.trace, work);
  KernelSorter sorter(profile);

  ProfiledParts result;
  std::vector<PartSlice> slices;
  std::vector<StepPart> kernels;
  std::vector<SliceId> unsorted;
  std::map<std::string, int64_t> all_reduces;
  for (const SliceId id : work) {
    const Slice& slice = timeline[id];
    PartSlice own{slice.time(), other_communication};
    if (slice.kind == SliceKind::compute) own.part = sorter.part_of(id);
    if (slice.kind == SliceKind::memory) own.part = sorter.part_of_copy(id);
    if (const TracedCollective* call = transfers.call_of(id)) {
      own.part = step_part_named(call->op).value_or(other_communication);
      // Ranks end a collective together, so the waiting comes first.
      own.time.begin = slice.end_ns - transfers.of(id, *call);
      slices.push_back({{slice.start_ns, own.time.begin}, waiting});
      result.is_estimated[own.part] |= TransferTimes::lacks_ranks(*call);
      if (own.part == all_reduce) all_reduces[call->algorithm] += own.time.size();
    }
    if (own.part == other) unsorted.push_back(id);
    slices.push_back(own);
    if (slice.kind != SliceKind::memory || !is_communication(own.part)) kernels.push_back(own.part);
  }

  result.times = share_out(slices, step);
  const ByPart<double> calls = count_calls(kernels);
  for (const StepPart part : all_step_parts) result.times[part].calls = calls[part];
  result.other_kernels = by_short_name(timeline, unsorted);
  if (!all_reduces.empty())
    result.all_reduce_algorithm =
        std::ranges::max_element(all_reduces, {}, [](const auto& each) { return each.second; })->first;
  return result;
}

}  // namespace fusesim
