#include "fusesim/traces/read/trace_file.hpp"

#include <unistd.h>

#include <algorithm>

#include "fusesim/base/text.hpp"

namespace fusesim {

bool TraceThread::has_work() const {
  return std::ranges::any_of(slices,
                             [](const Slice& slice) { return is_work(slice.kind) || slice.kind == SliceKind::wait; });
}

bool TraceFile::has_process(std::string_view part) const {
  return std::ranges::any_of(processes,
                             [&](const auto& entry) { return entry.second.name.find(part) != std::string::npos; });
}

bool TraceFile::has_work() const { return std::ranges::any_of(threads, &TraceThread::has_work); }

std::optional<int> rank_named_in(const std::string& path) {
  const std::string lower = lower_case(path);
  const size_t word = lower.rfind("rank");
  const size_t digits = word == std::string::npos ? word : lower.find_first_not_of("_-", word + 4);
  if (digits == std::string::npos || lower[digits] < '0' || lower[digits] > '9') return std::nullopt;
  constexpr size_t most_digits = 6;
  return std::stoi(lower.substr(digits, most_digits));
}

std::string step_name(int64_t step) { return std::string(step_prefix) + std::to_string(step); }

int64_t correlation_of(const Slice& slice, const Details& details) {
  const int64_t correlation = details.number(slice.details, "correlation", -1);
  return correlation >= 0 ? correlation : details.number(slice.details, "correlation_id", -1);
}

bool TraceFile::may_name_its_host(std::string_view name) const {
  std::array<char, 256> this_host{};
  gethostname(this_host.data(), this_host.size() - 1);
  const std::string lower = lower_case(name);
  const auto holds = [&](std::string_view part) {
    return !part.empty() && lower.find(lower_case(part)) != std::string::npos;
  };
  const auto holds_host = [&](std::string_view each) { return holds(each.substr(0, each.find('.'))); };
  return holds(".trace.json") || holds("_ascend_pt") || holds_host(host) || holds_host(this_host.data());
}

Range TraceFile::time() const {
  std::optional<Range> all;
  for (const TraceThread& thread : threads) {
    for (const Slice& slice : thread.slices)
      all = all ? Range{std::min(all->begin, slice.start_ns), std::max(all->end, slice.end_ns)} : slice.time();
  }
  return all.value_or(Range{});
}

void TraceFile::shift(int64_t by_ns) {
  for (TraceThread& thread : threads) {
    for (Slice& slice : thread.slices) {
      slice.start_ns += by_ns;
      slice.end_ns += by_ns;
    }
  }
  for (FlowEnd& end : flows) end.time_ns += by_ns;
  for (auto& [id, process] : processes) {
    for (auto& [name, counter] : process.counters) {
      for (auto& sample : counter.samples) sample.first += by_ns;
    }
  }
}

}  // namespace fusesim
