#pragma once

#include <optional>

#include "fusesim/traces/analysis/trace.hpp"

namespace fusesim {

/// A slice's last dependency: one of its links, or else the slice before it on its stream, as a `wait` link.
std::optional<Link> last_cause(const Trace& trace, SliceId id);

/// The first slice that depends on this one: through a link, or else as the next on its stream.
std::optional<SliceId> first_effect(const Trace& trace, SliceId id);

struct PathStep {
  /// `latency` is the gap between a cause and its effect.
  enum class Part : uint8_t { compute, communication, memory, host, latency };

  Range time;
  Part part = Part::compute;
  SliceId slice;  ///< For `host` and `latency`, this is the slice that the step leads to.
};

inline constexpr std::array path_part_names{"compute", "communication", "copies", "host", "latency"};

struct CriticalPath {
  std::vector<PathStep> steps;  ///< The steps in order of time, without gaps.
  std::array<int64_t, path_part_names.size()> part_ns{};
};

/// The chain of causes behind the work that ends last, back to the start of the trace's work.
CriticalPath critical_path(const Trace& trace);

}  // namespace fusesim
