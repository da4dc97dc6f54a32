#pragma once

#include <map>
#include <span>

#include "fusesim/sim/engine/lowering.hpp"

namespace fusesim::engine {

/// The critical path's time by cause, and by the label of the work.
struct PathCauses {
  /// The time for each `Bound`. The last entry is contention: how much longer flows took than they would alone.
  std::array<Seconds, bound_names.size() + 1> by_cause{};
  Seconds bubble{};  ///< A pipeline's bubble is a further cause.
  std::map<std::string, Seconds> by_label;
};

inline const char* cause_name(size_t cause) {
  return cause < bound_names.size() ? bound_names.at(cause) : "contention";
}

PathCauses path_causes(const Lowered& lowered, std::span<const Span> spans);

}  // namespace fusesim::engine
