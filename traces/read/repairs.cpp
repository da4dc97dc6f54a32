#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// Profilers write 0 for a time that they lost, which would stretch the trace over decades.
void drop_lost_times(TraceFile& file, std::vector<std::string>& warnings) {
  constexpr int64_t a_second = 1'000'000'000;
  Range starts{std::numeric_limits<int64_t>::max(), 0};
  for (const TraceThread& thread : file.threads) {
    for (const Slice& slice : thread.slices) {
      if (slice.start_ns > 0) starts = {std::min(starts.begin, slice.start_ns), std::max(starts.end, slice.end_ns)};
    }
  }
  const bool is_far_from_zero = starts.begin > a_second && starts.begin / 10 > std::min(starts.size(), 10 * a_second);
  if (starts.end == 0 || !is_far_from_zero) return;
  size_t dropped = 0;
  for (TraceThread& thread : file.threads)
    dropped += std::erase_if(thread.slices, [](const Slice& slice) { return slice.start_ns <= 0; });
  if (dropped > 0)
    warnings.push_back(
        fmt::format("{}: {} slices have a time of zero, and were passed over", printable(file.path), dropped));
}

/// Shortens slices that outlast work which a later call put on their stream, and adds the originals to `overlong`.
/// Other overlap is real: a kernel may start before the one ahead ends, and a graph's branches share a stream's name.
void shorten_overlong(std::vector<Slice*>& stream, const Details& details, std::vector<Slice>& overlong) {
  constexpr int64_t timer_error_ns = 50'000;
  const auto launch_of = [&](const Slice* slice) { return correlation_of(*slice, details); };
  std::ranges::stable_sort(stream, {}, &Slice::start_ns);
  const Slice* next_launched = nullptr;
  for (auto index = std::ssize(stream) - 2; index >= 0; --index) {
    Slice& slice = *stream[index];
    const Slice* next = stream[index + 1];
    if (launch_of(&slice) <= 0 || launch_of(&slice) != launch_of(next)) next_launched = next;
    if (next_launched == nullptr || slice.end_ns - next_launched->end_ns <= timer_error_ns) continue;
    if (next->start_ns == slice.start_ns) continue;
    overlong.push_back(slice);
    slice.end_ns = next->start_ns;
  }
}

}  // namespace

void repair_times(TraceFile& file, const Timeline& timeline, std::vector<std::string>& warnings) {
  if (file.is_own) return;
  drop_lost_times(file, warnings);
  if (file.is_plain() || file.is_of_ascend() || file.has_exact_times) return;
  std::vector<Slice> overlong;
  for (TraceThread& thread : file.threads) {
    std::map<int64_t, std::vector<Slice*>> streams;
    for (Slice& slice : thread.slices) {
      if (is_work(slice.kind)) streams[timeline.details.number(slice.details, "stream", 0)].push_back(&slice);
    }
    for (auto& [number, stream] : streams) shorten_overlong(stream, timeline.details, overlong);
  }
  if (overlong.empty()) return;
  const Slice& longest = *std::ranges::max_element(overlong, {}, &Slice::duration_ns);
  warnings.push_back(fmt::format(
      "{}: {} kernel(s) claim to outlast later work of their stream, and are taken to end where that begins; the "
      "longest is {}, with {}",
      printable(file.path), overlong.size(), printable(short_name(timeline.names[longest.name]).substr(0, 100)),
      format_nanoseconds(longest.duration_ns())));
}

}  // namespace fusesim
