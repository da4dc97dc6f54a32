#pragma once

#include "fusesim/viewer/layout.hpp"

// The text of tooltips and of the details panel.

namespace fusesim::viewer {

struct Description {
  std::string title;
  std::vector<std::pair<std::string, std::string>> facts;
};

/// Formats a duration to four digits, down to nanoseconds.
std::string duration_text(int64_t nanoseconds);

/// Describes a slice. `in_full` adds its whole name and all its recorded details.
Description describe(const Run& run, SliceId id, bool in_full);
Description describe(const Scene& scene, const RowKey& row, const Item& item);

}  // namespace fusesim::viewer
