#include "fusesim/traces/analysis/figures.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim {
namespace {

std::optional<int64_t> step_of(const Timeline& timeline, const Slice& slice) {
  constexpr std::string_view prefix = "ProfilerStep#";
  const std::string& name = timeline.names[slice.name];
  if (slice.kind != SliceKind::host || !name.starts_with(prefix)) return std::nullopt;
  int64_t step = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  return step;
}

void extend(std::optional<Range>& span, Range time) {
  span = span ? Range{std::min(span->begin, time.begin), std::max(span->end, time.end)} : time;
}

/// Older profilers write many kernels with no duration.
bool lies_in(const Slice& slice, Range window) {
  check_interruption();
  return slice.duration_ns() == 0 ? slice.start_ns >= window.begin && slice.start_ns <= window.end
                                  : !slice.time().overlap(window).empty();
}

}  // namespace

Windows same_window(const Trace& trace, Range time) {
  Windows windows(trace.timeline.ranks.size(), time);
  return windows;
}

std::vector<int64_t> steps_of(const Trace& trace) {
  std::set<int64_t> steps;
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    trace.timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
      if (const auto step = step_of(trace.timeline, slice)) steps.insert(*step);
    });
  }
  return {steps.begin(), steps.end()};
}

Windows step_windows(const Trace& trace, int64_t step) {
  const Timeline& timeline = trace.timeline;
  const std::vector<int64_t> steps = steps_of(trace);
  if (steps.empty()) fail("the trace marks no steps; call the profiler's step(), or use --window");
  if (std::ranges::count(steps, step) == 0) fail("the trace has steps {} to {}", steps.front(), steps.back());
  Windows windows;
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) {
    Range on_host{-1, -1};
    timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
      if (step_of(timeline, slice) == step) on_host = slice.time();
    });
    std::optional<Range> work;
    timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      const auto is_of_step = [&](const Link& link) {
        return link.kind == Link::Kind::launch && on_host.contains(timeline[link.from].start_ns);
      };
      if (is_work(slice.kind) && std::ranges::any_of(links_to(timeline, id), is_of_step)) extend(work, slice.time());
    });
    windows.push_back(work.value_or(on_host));
  }
  return windows;
}

RankFigures figures_of(const Trace& trace, int rank, Range window) {
  RankFigures figures{.overlap = overlap_in(trace.phases[rank], window)};
  std::optional<Range> span;
  trace.timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
    // In fusesim's own traces, the span includes the first launch and the last wait.
    if (!(is_work(slice.kind) || trace.timeline.is_own) || !lies_in(slice, window)) return;
    extend(span, slice.time().overlap(window));
    if (slice.kind <= SliceKind::communication) ++figures.kernels;
    if (slice.is_fused) figures.fused_ns += slice.time().overlap(window).size();
  });
  figures.span = span.value_or(Range{});
  return figures;
}

std::vector<KernelTotal> kernel_totals(const Trace& trace, const Windows& windows) {
  const Timeline& timeline = trace.timeline;
  std::map<std::string, KernelTotal> by_name;
  std::vector<KernelTotal*> total_of(timeline.names.size());
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) {
    timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
      if (slice.kind > SliceKind::communication || !lies_in(slice, windows[rank])) return;
      KernelTotal*& total = total_of[slice.name];
      if (total == nullptr) {
        std::string name = printable(short_name(timeline.names[slice.name]));
        // HCCL numbers each call in its name.
        if (name.starts_with("hcom_")) name.resize(std::min(name.find("__"), name.size()));
        if (const size_t at = name.find("AicpuKernel_"); at != std::string::npos) name.resize(name.find('_', at));
        total = &by_name.try_emplace(name, KernelTotal{name, slice.kind, slice.is_fused}).first->second;
      }
      ++total->calls;
      total->total_ns += slice.time().overlap(windows[rank]).size();
    });
  }
  std::vector<KernelTotal> totals;
  totals.reserve(by_name.size());
  for (auto& [name, total] : by_name) totals.push_back(std::move(total));
  std::ranges::stable_sort(totals, std::greater<>(), &KernelTotal::total_ns);
  return totals;
}

std::vector<const TracedCollective*> collectives_in(const Trace& trace, const Windows& windows) {
  std::vector<const TracedCollective*> calls;
  for (const TracedCollective& call : trace.collectives) {
    if (windows[call.last_to_arrive.rank].contains(trace.timeline[call.last_to_arrive].start_ns))
      calls.push_back(&call);
  }
  return calls;
}

std::vector<Straggler> stragglers_in(const Trace& trace, const Windows& windows) {
  std::vector<Straggler> stragglers(windows.size());
  for (const TracedCollective* call : collectives_in(trace, windows)) {
    if (call->members.size() < 2) continue;
    Straggler& last = stragglers[call->last_to_arrive.rank];
    last.rank = call->last_to_arrive.rank;
    ++last.times_last;
    int64_t waited = 0;
    for (const SliceId member : call->members) waited += trace.waiting_ns(member);
    last.caused_ns += waited / (std::ssize(call->members) - 1);
  }
  std::erase_if(stragglers, [](const Straggler& straggler) { return straggler.caused_ns == 0; });
  std::ranges::stable_sort(stragglers, std::greater<>(), &Straggler::caused_ns);
  return stragglers;
}

}  // namespace fusesim
