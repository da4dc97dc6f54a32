#include "fusesim/viewer/kernel_rows.hpp"

#include <set>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/kernel_names.hpp"
#include "fusesim/viewer/palette.hpp"

namespace fusesim::viewer {

std::vector<std::string> labels_of(const Timeline& timeline, const std::vector<KernelTotal>& totals) {
  std::set<std::string> summed;
  for (const KernelTotal& total : totals) summed.insert(total.name);
  std::vector<std::string> labels;
  labels.reserve(timeline.names.size());
  for (uint32_t name = 0; name < timeline.names.size(); ++name) {
    std::string label = printable(short_name(timeline.names[name]));
    // A Python frame begins with its file's folder, and a total's name lacks the number of the call.
    if (const size_t file = label.find(".py("); file != std::string::npos) label.erase(0, label.rfind('/', file) + 1);
    const auto after = summed.upper_bound(label);
    if (timeline.classes.contains(name) && after != summed.begin() && label.starts_with(*std::prev(after) + "_"))
      label = *std::prev(after);
    labels.push_back(std::move(label));
  }
  return labels;
}

std::vector<KernelRow> kernel_rows(const Trace& trace, const std::vector<std::string>& labels,
                                   const Activities& activities) {
  std::map<std::pair<std::string_view, Activity>, KernelRow> by_name;
  int64_t all_ns = 0;
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    trace.timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      if (!is_work(slice.kind)) return;
      KernelRow& row = by_name[{labels[slice.name], activities.of(trace, id)}];
      ++row.calls;
      row.total_ns += slice.duration_ns();
      all_ns += slice.duration_ns();
    });
  }
  std::vector<KernelRow> rows;
  rows.reserve(by_name.size());
  for (const auto& [key, row] : by_name) {
    rows.push_back({std::string(key.first), key.second, row.calls, row.total_ns,
                    real(row.total_ns) / real(std::max<int64_t>(all_ns, 1))});
  }
  sort_kernels(rows, KernelColumn::total, true);
  return rows;
}

std::map<Activity, int64_t> busy_times(const Trace& trace, const Activities& activities) {
  std::map<Activity, int64_t> sums;
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    std::map<Activity, std::vector<Range>> by_activity;
    trace.timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      if (is_work(slice.kind)) by_activity[activities.of(trace, id)].push_back(slice.time());
    });
    for (auto& [activity, times] : by_activity) {
      std::ranges::sort(times, {}, &Range::begin);
      int64_t reached = times.front().begin;
      for (const Range time : times) {
        sums[activity] += std::max<int64_t>(time.end - std::max(time.begin, reached), 0);
        reached = std::max(reached, time.end);
      }
    }
  }
  return sums;
}

void sort_kernels(std::vector<KernelRow>& rows, KernelColumn column, bool descending) {
  const auto sort_by = [&](const auto& key) {
    descending ? std::ranges::stable_sort(rows, std::greater<>(), key) : std::ranges::stable_sort(rows, {}, key);
  };
  switch (column) {
    case KernelColumn::name:
      return sort_by([](const KernelRow& row) { return lower_case(row.name); });
    case KernelColumn::kind:
      return sort_by([](const KernelRow& row) { return lower_case(paint_of(row.activity).name); });
    case KernelColumn::calls:
      return sort_by(&KernelRow::calls);
    case KernelColumn::mean:
      return sort_by(&KernelRow::mean_ns);
    default:
      return sort_by(&KernelRow::total_ns);
  }
}

}  // namespace fusesim::viewer
