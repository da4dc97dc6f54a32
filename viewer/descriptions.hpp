#pragma once

#include "fusesim/viewer/layout.hpp"

// What tooltips and the panel of details say.

namespace fusesim::viewer {

struct Description {
  std::string title;
  std::vector<std::pair<std::string, std::string>> facts;
};

/// To four digits, down to nanoseconds.
std::string duration_text(int64_t nanoseconds);

/// With `in_full`, also its whole name and all that the trace recorded of it.
Description describe(const Run& run, SliceId id, bool in_full);
Description describe(const Scene& scene, const RowKey& row, const Item& item);

}  // namespace fusesim::viewer
