#include "fusesim/calibration/profile/part_times.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace fusesim {
namespace {

/// Gives `length` to the running parts that pass `belongs`, in equal shares. False if there are none.
bool give_to_running(const ByPart<int>& running, bool (*belongs)(StepPart), Seconds length, Seconds PartTime::*field,
                     PartTimes& times) {
  const auto takes_a_share = [&](StepPart part) { return running[part] > 0 && belongs(part); };
  const int64_t sharers = std::ranges::count_if(all_step_parts, takes_a_share);
  for (const StepPart part : all_step_parts) {
    if (takes_a_share(part)) times[part].*field += length / real(sharers);
  }
  return sharers > 0;
}

void give_out(const ByPart<int>& running, Seconds length, PartTimes& times) {
  using enum StepPart;
  if (give_to_running(running, is_computation, length, &PartTime::time, times)) {
    give_to_running(running, is_communication, length, &PartTime::hidden, times);
  } else if (!give_to_running(running, is_communication, length, &PartTime::time, times)) {
    times[running[copies] > 0 ? copies : running[waiting] > 0 ? waiting : idle].time += length;
  }
}

}  // namespace

Seconds total_of(const PartTimes& times) {
  Seconds total{};
  for (const PartTime& part : times.values) total += part.time;
  return total;
}

PartTimes share_out(std::span<const PartSlice> slices, Range span) {
  std::vector<std::tuple<int64_t, StepPart, int>> changes{{span.end, StepPart::idle, 0}};
  for (const auto& [time, part] : slices) {
    const Range inside = time.overlap(span);
    if (!inside.empty()) changes.insert(changes.end(), {{inside.begin, part, 1}, {inside.end, part, -1}});
  }
  std::ranges::sort(changes);
  PartTimes times;
  ByPart<int> running;
  int64_t now = span.begin;
  for (const auto& [moment, part, change] : changes) {
    if (moment > now) give_out(running, std::chrono::nanoseconds(moment - now), times);
    now = moment;
    running[part] += change;
  }
  return times;
}

ByPart<double> count_calls(std::span<const StepPart> kernels) {
  using enum StepPart;
  ByPart<double> calls;
  std::set<StepPart> begun;
  for (const StepPart part : kernels) {
    if (part == gemm || part == experts) begun.clear();
    const bool has_several_kernels = part == attention || part == moe_dispatch || part == moe_combine;
    if (!has_several_kernels || begun.insert(part).second) ++calls[part];
  }
  return calls;
}

}  // namespace fusesim
