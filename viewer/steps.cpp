#include "fusesim/viewer/steps.hpp"

namespace fusesim::viewer {

Step step_numbered(const Trace& trace, int64_t number) {
  Windows windows = step_windows(trace, number);
  // A rank that lacks the step has an empty window.
  if (!std::ranges::all_of(windows, &Range::empty)) std::erase_if(windows, [](Range time) { return time.empty(); });
  return {number, {std::ranges::min(windows, {}, &Range::begin).begin, std::ranges::max(windows, {}, &Range::end).end}};
}

std::optional<Step> typical_step(const Trace& trace, std::span<const int64_t> numbers) {
  // Each step costs a pass over the trace, so only those in the middle are tried.
  constexpr size_t most_tried = 5;
  constexpr double least_share_of_a_whole_step = 0.8;
  if (numbers.size() > most_tried) numbers = numbers.subspan((numbers.size() - most_tried) / 2, most_tried);
  std::vector<std::pair<int64_t, Step>> by_compute;
  for (const int64_t number : numbers) {
    const Step step = step_numbered(trace, number);
    int64_t compute_ns = 0;
    for (const std::vector<Phase>& phases : trace.phases) compute_ns += overlap_in(phases, step.time).compute_ns();
    if (compute_ns > 0) by_compute.emplace_back(compute_ns, step);
  }
  if (by_compute.empty()) return std::nullopt;
  std::ranges::stable_sort(by_compute, {}, &std::pair<int64_t, Step>::first);
  const double least_ns = least_share_of_a_whole_step * real(by_compute[by_compute.size() / 2].first);
  std::erase_if(by_compute, [&](const auto& step) { return real(step.first) < least_ns; });
  std::ranges::stable_sort(by_compute, {}, [](const auto& step) { return step.second.time.size(); });
  return by_compute[(by_compute.size() - 1) / 2].second;
}

}  // namespace fusesim::viewer
