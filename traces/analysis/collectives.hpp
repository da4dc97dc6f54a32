#pragma once

#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// One call of a collective, on the ranks that the trace has.
struct TracedCollective {
  std::string op;  ///< The name of fusesim's op, or "unknown".
  std::string algorithm;
  std::string library;
  int64_t bytes = 0;  ///< The size as nccl-tests reports it; 0 if the trace does not say.
  int ranks = 0;      ///< The group's size; 0 if the trace does not say.
  bool ranks_are_assumed = false;
  std::string group;    ///< The group's name and ranks as the trace lists them, or "".
  uint32_t record = 0;  ///< The details entry in which the first member's profile describes the call, or 0.
  std::vector<SliceId> members;
  SliceId last_to_arrive;  ///< The shortest member, which waited least.
  int64_t transfer_ns = 0;

  /// The bus bandwidth in bytes a second, as nccl-tests defines it; 0 if the size or the ranks are unknown.
  double bus_bandwidth() const;
};

/// Returns the collectives in order of their start. The timeline's links must be sorted.
std::vector<TracedCollective> find_collectives(const Timeline& timeline);

}  // namespace fusesim
