#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {

/// A run in one scale-up domain tests the link, and any other the network.
enum class Fabric : uint8_t { link, network };

inline const Tier& tier_of(const System& system, Fabric fabric) {
  return fabric == Fabric::link ? static_cast<const Tier&>(system.link) : system.network;
}
inline Tier& tier_of(System& system, Fabric fabric) {
  return fabric == Fabric::link ? static_cast<Tier&>(system.link) : system.network;
}

/// One file's rows of one of the library's collectives, on one set of ranks.
struct TimedRun {
  MeasurementFile* file = nullptr;
  LoggedRun logged;
  CollectiveCall call;  ///< Without its size.
  Observations rows;
  std::map<double, const Observation*, std::greater<>> fastest;  ///< By size, the largest first.

  Fabric fabric() const { return call.placement.nodes() > 1 ? Fabric::network : Fabric::link; }
};

/// A profile's collectives wait for each other and share the GPU, so they form no runs.
std::vector<TimedRun> runs_in(const Observations& collectives, std::vector<MeasurementFile>& files);

/// One row of a run beside the time that it should take. Of the three largest sizes it is the one that lags least,
/// since single rows at twice their time are common.
struct Lag {
  const Observation* row = nullptr;
  double bytes = 0;
  Seconds expected{};

  double factor() const { return row->time / expected; }
};

struct PeerLag : Lag {
  const TimedRun* peer = nullptr;
};

struct BaseLag : Lag {
  double share = 1;       ///< The share of the fabric's bandwidth at which the base would be as slow.
  bool is_bound = false;  ///< Whether the base would feel the loss of half of that bandwidth.
};

/// Compares each run of a benchmark with the fastest of the same collective and placement, where there is another.
std::map<const TimedRun*, PeerLag> lags_behind_peers(const std::vector<TimedRun>& runs);

/// Nothing if the run has no message that is large enough to show a rate.
std::optional<BaseLag> lag_behind_base(const TimedRun& run, const System& base);

}  // namespace fusesim
