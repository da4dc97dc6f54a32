#include "fusesim/calibration/health/timed_run.hpp"

#include <cmath>

#include "fusesim/models/collectives/method_choice.hpp"

namespace fusesim {
namespace {

constexpr int sizes_compared = 3;
/// Like nodes have like latencies, so they can be compared on smaller messages than a cluster and its base.
constexpr double least_bytes_among_peers = 16 << 20;
constexpr double least_bytes_for_a_rate = 128 << 20;

using RunShape = std::tuple<Collective, int, int, int>;

RunShape shape_of(const CollectiveCall& call) {
  return {call.collective, call.placement.ranks, call.placement.ranks_per_node, call.placement.stride};
}

Seconds library_time(const System& system, CollectiveCall call, double bytes) {
  call.bytes = bytes;
  return collective_time(system, call, Algorithm::library);
}

System with_share(System system, Fabric fabric, double share) {
  tier_of(system, fabric).bandwidth *= share;
  return system;
}

double share_that_explains(const Lag& lag, const TimedRun& run, const System& base) {
  constexpr int halvings = 20;
  System trial = base;
  double low = 1e-5;
  double high = 1;
  for (int step = 0; step < halvings; ++step) {
    const double share = std::sqrt(low * high);
    tier_of(trial, run.fabric()).bandwidth = share * tier_of(base, run.fabric()).bandwidth;
    (library_time(trial, run.call, lag.bytes) > lag.row->time ? low : high) = share;
  }
  return high;
}

}  // namespace

std::vector<TimedRun> runs_in(const Observations& collectives, std::vector<MeasurementFile>& files) {
  std::vector<TimedRun> runs;
  std::map<std::tuple<size_t, std::string, RunShape, std::set<std::string>, std::map<Detour, int>>, size_t> places;
  const LoggedRun unknown;
  for (const Observation* row : collectives) {
    MeasurementFile& file = files[row->file];
    const bool is_benchmark =
        file.times_whole_jobs || file.formats.contains("measurement table") || file.formats.contains("aiconfigurator");
    const auto call = row->query.op->parts(row->query).collective;
    if (!is_benchmark || !call || row->query.algorithm != Algorithm::library || row->query.sms) continue;
    const LoggedRun& logged = row->run ? *row->run : unknown;
    const auto [place, is_new] =
        places.try_emplace({row->file, row->source, shape_of(*call), logged.hosts, logged.detours}, runs.size());
    if (is_new) runs.push_back({&file, logged, *call});
    TimedRun& run = runs[place->second];
    run.rows.push_back(row);
    const Observation*& fastest = run.fastest[call->bytes];
    if (fastest == nullptr || row->time < fastest->time) fastest = row;
  }
  return runs;
}

std::map<const TimedRun*, PeerLag> lags_behind_peers(const std::vector<TimedRun>& runs) {
  std::map<std::pair<RunShape, double>, std::vector<const TimedRun*>> by_size;
  for (const TimedRun& run : runs) {
    for (const auto& [bytes, row] : run.fastest) {
      if (run.file->times_whole_jobs && bytes >= least_bytes_among_peers)
        by_size[{shape_of(run.call), -bytes}].push_back(&run);
    }
  }
  std::map<const TimedRun*, PeerLag> lags;
  std::map<const TimedRun*, int> sizes;
  for (const auto& [key, peers] : by_size) {
    if (peers.size() < 2) continue;
    const double bytes = -key.second;
    const TimedRun* best =
        *std::ranges::min_element(peers, {}, [&](const TimedRun* run) { return run->fastest.at(bytes)->time; });
    for (const TimedRun* run : peers) {
      if (++sizes[run] > sizes_compared) continue;
      const PeerLag lag{{run->fastest.at(bytes), bytes, best->fastest.at(bytes)->time}, best};
      if (!lags.contains(run) || lag.factor() < lags.at(run).factor()) lags[run] = lag;
    }
  }
  return lags;
}

std::optional<BaseLag> lag_behind_base(const TimedRun& run, const System& base) {
  const System halved = with_share(base, run.fabric(), 0.5);
  const System both_halved = with_share(with_share(base, Fabric::link, 0.5), Fabric::network, 0.5);
  std::optional<BaseLag> least;
  int sizes = 0;
  for (const auto& [bytes, row] : run.fastest) {
    if (bytes < least_bytes_for_a_rate || ++sizes > sizes_compared) break;
    BaseLag lag{{row, bytes, library_time(base, run.call, bytes)}};
    // On many ranks, even a large message takes mostly latency.
    if (library_time(both_halved, run.call, bytes) < 1.5 * lag.expected) break;
    lag.is_bound = library_time(halved, run.call, bytes) > 1.25 * lag.expected;
    if (!least || lag.factor() < least->factor()) least = lag;
  }
  if (least) least->share = share_that_explains(*least, run, base);
  return least;
}

}  // namespace fusesim
