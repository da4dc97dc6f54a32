#pragma once

#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/viewer/activity.hpp"

// The table of kernels, and their time by activity.

namespace fusesim::viewer {

/// All of the devices' work that has one label and one activity, over all ranks.
struct KernelRow {
  std::string name;
  Activity activity = Activity::other_compute;
  int64_t calls = 0;
  int64_t total_ns = 0;
  double share = 0;  ///< The share of the table's total.

  int64_t mean_ns() const { return total_ns / calls; }
};

enum class KernelColumn : uint8_t { name, kind, calls, total, mean, share };

inline constexpr std::array kernel_column_names{"name", "kind", "calls", "total", "mean", "share"};

/// The short form of each name. Kernels have the names under which `totals` sums them.
std::vector<std::string> labels_of(const Timeline& timeline, const std::vector<KernelTotal>& totals);

/// Returns the rows, the longest first.
std::vector<KernelRow> kernel_rows(const Trace& trace, const std::vector<std::string>& labels,
                                   const Activities& activities);

/// For each activity, the time in which any stream of a rank works at it, summed over the ranks.
std::map<Activity, int64_t> busy_times(const Trace& trace, const Activities& activities);

/// Rows that are equal in the column keep their order.
void sort_kernels(std::vector<KernelRow>& rows, KernelColumn column, bool descending);

}  // namespace fusesim::viewer
