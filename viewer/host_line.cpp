#include "fusesim/viewer/host_line.hpp"

#include <limits>

namespace fusesim::viewer {
namespace {

using HostLine = std::vector<HostStretch>;

/// Adds the part of a stretch that lies in `time`.
void append_part(HostLine& line, const HostStretch& stretch, Range time) {
  time = time.overlap(stretch.time);
  if (time.empty()) return;
  if (!line.empty() && line.back().frame == stretch.frame && line.back().time.end == time.begin) {
    line.back().time.end = time.end;
  } else {
    line.push_back({time, stretch.frame, stretch.activity});
  }
}

HostLine innermost_frames(const Trace& trace, const Activities& activities, int rank, int track) {
  HostLine line;
  HostLine stack;
  int64_t now = std::numeric_limits<int64_t>::min();
  const auto advance_to = [&](int64_t time) {
    for (; !stack.empty(); stack.pop_back()) {
      append_part(line, stack.back(), {now, time});
      now = std::max(now, std::min(stack.back().time.end, time));
      if (stack.back().time.end > time) break;
    }
  };
  const std::vector<Slice>& slices = trace.timeline.ranks[rank].tracks[track].slices;
  for (int32_t index = 0; index < std::ssize(slices); ++index) {
    if (slices[index].kind != SliceKind::host) continue;
    advance_to(slices[index].start_ns);
    stack.push_back({slices[index].time(), {rank, track, index}, activities.of(trace, {rank, track, index})});
  }
  advance_to(std::numeric_limits<int64_t>::max());
  return line;
}

/// The activities of a host are declared in order of their nearness to the device.
HostLine nearer_of(const HostLine& first, const HostLine& second) {
  HostLine line;
  std::array<std::span<const HostStretch>, 2> rest{first, second};
  for (int64_t now = std::numeric_limits<int64_t>::min(); !rest[0].empty() || !rest[1].empty();) {
    const HostStretch* nearest = nullptr;
    int64_t next = std::numeric_limits<int64_t>::max();
    for (const auto& stretches : rest) {
      if (stretches.empty()) continue;
      const HostStretch& stretch = stretches.front();
      const bool has_begun = stretch.time.begin <= now;
      next = std::min(next, has_begun ? stretch.time.end : stretch.time.begin);
      if (has_begun && (nearest == nullptr || stretch.activity > nearest->activity)) nearest = &stretch;
    }
    if (nearest != nullptr) append_part(line, *nearest, {now, next});
    now = next;
    for (auto& stretches : rest) {
      if (!stretches.empty() && stretches.front().time.end <= now) stretches = stretches.subspan(1);
    }
  }
  return line;
}

}  // namespace

std::vector<HostStretch> host_line(const Trace& trace, const Activities& activities, int rank) {
  std::vector<HostLine> threads;
  for (int track = 0; track < std::ssize(trace.timeline.ranks[rank].tracks); ++track) {
    if (!trace.timeline.ranks[rank].tracks[track].on_device)
      threads.push_back(innermost_frames(trace, activities, rank, track));
  }
  // The longest thread comes last, so that it is copied once.
  std::ranges::stable_sort(threads, {}, &HostLine::size);
  HostLine line;
  for (const HostLine& thread : threads) line = nearer_of(thread, line);
  return line;
}

}  // namespace fusesim::viewer
