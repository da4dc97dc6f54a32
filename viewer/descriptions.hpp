#pragma once

#include "fusesim/viewer/layout.hpp"

// The text of the header, of rows, of tooltips and of the details panel.

namespace fusesim::viewer {

struct Description {
  std::string title;
  std::vector<std::pair<std::string, std::string>> facts;
};

/// Formats a duration to four digits, down to nanoseconds.
std::string duration_text(int64_t nanoseconds);

std::string percent_text(double part, double whole);

/// What stands beside a row's name: a rank's idle or exposed share of the run, whichever is larger, or a counter's
/// peak.
std::string figure_of(const Scene& scene, const RowKey& row);
/// What is written on a slice: its name, a profiled kernel's collective, or a pass's micro-batch.
std::string caption_of(const Run& run, SliceId id);
/// A run's time, and a model's throughput.
std::string summary_of(const Run& run);
/// The verdict, the best changes and the warnings, a line each.
std::vector<std::string> verdict_lines(const replay::Diagnosis& diagnosis);

/// Describes a slice. `in_full` adds its whole name and all its recorded details.
Description describe(const Run& run, SliceId id, bool in_full);
Description describe(const Scene& scene, const RowKey& row, const Item& item);

}  // namespace fusesim::viewer
