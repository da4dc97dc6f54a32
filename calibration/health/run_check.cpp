#include "fusesim/calibration/health/run_check.hpp"

#include <fmt/core.h>

#include <utility>

#include "fusesim/base/text.hpp"
#include "fusesim/calibration/fit/machine.hpp"
#include "fusesim/calibration/health/suspects.hpp"

namespace fusesim {
namespace {

/// A run within this factor of the base's time shows that its fabric is sound.
constexpr double as_fast_as_the_base = 1.15;
constexpr double slower_than_the_base = 1.25;
/// A base whose collectives were never timed may be off by this factor.
constexpr double slower_than_a_guess = 3.2;
/// Runs that differ in no known host may differ in algorithm or dtype. NVLS alone is worth a third.
constexpr double slower_than_other_settings = 1.5;

using TimedRuns = std::vector<const TimedRun*>;

/// The standard NIC, in Gb/s a GPU, that reaches this bandwidth. Protocols and the model's error move it by a fifth.
std::optional<int> nic_class_of(double bandwidth) {
  for (const int gigabits : {25, 50, 100, 200, 400, 800}) {
    const double share = bandwidth / (gigabits * 1e9 / 8);
    if (share > 0.8 && share < 1.2) return gigabits;
  }
  return std::nullopt;
}

/// What the run did wrong and what to check; nothing if this transport is the usual one, or was not used.
std::optional<std::string> objection_to(Detour detour, const TimedRun& run, const Yardstick& yardstick) {
  const bool has_fast_link = yardstick.system.link.topology != Topology::pcie;
  if (detour == Detour::sockets || (detour == Detour::only_sockets_found && run.fabric() == Fabric::network))
    return "TCP sockets (NET/Socket), and no RDMA. Check NCCL_IB_DISABLE, NCCL_NET and the network's plugin.";
  if (detour == Detour::shared_memory && has_fast_link && yardstick.describes(*run.file))
    return fmt::format("the host's shared memory (SHM), and not {}. Check NCCL_P2P_DISABLE and peer access.",
                       yardstick.link_name());
  if (detour == Detour::no_gpudirect && has_fast_link)
    return "the network without GPUDirect RDMA (no GDRDMA). Check nvidia-peermem or DMA-BUF, and NCCL_NET_GDR_LEVEL.";
  return std::nullopt;
}

std::string figures_of(const TimedRun& run, const Lag& lag, const std::string& other) {
  return fmt::format("in {} the {} of {} on {} ranks takes {}, {:.2f} times the {} of {}", run.file->path,
                     name_of(run.call.collective), format_bytes(lag.bytes), run.call.placement.ranks,
                     format_time(lag.row->time), lag.factor(), format_time(lag.expected), other);
}

/// Judges the runs on one fabric.
class FabricCheck {
 public:
  FabricCheck(Fabric fabric, const std::vector<TimedRun>& all, const Yardstick& yardstick, Health& health)
      : fabric_(fabric),
        yardstick_(yardstick),
        health_(health),
        is_link_judged_(health.checks > 0),
        behind_peers_(lags_behind_peers(all)) {
    for (const TimedRun& run : all) {
      if (run.fabric() != fabric) continue;
      runs_.push_back(&run);
      if (const auto lag = yardstick.is_usable() ? lag_behind_base(run, yardstick.system) : std::nullopt)
        behind_base_[&run] = *lag;
      if (!behind_base_.contains(&run) && !behind_peers_.contains(&run)) continue;
      ++health.checks;
      if (fabric == Fabric::network) ++health.network_checks;
    }
  }

  /// Returns the share of its rate at which the whole fabric runs, or 1 if it is not found slow. A host that is in
  /// `blamed` explains its slow runs without a further finding.
  double judge(std::set<std::string>& blamed) {
    sort_runs();
    // Some runs at the full rate show that the slow ones are not slow for the whole fabric's sake.
    if (has_full_rate_) std::ranges::copy(std::exchange(low_, {}), std::back_inserter(slow_));
    const auto is_explained = [&](const TimedRun* run) {
      return std::ranges::any_of(run->logged.hosts, [&](const std::string& host) { return blamed.contains(host); });
    };
    std::ranges::copy_if(low_, std::back_inserter(slow_), is_explained);
    std::erase_if(low_, is_explained);
    faulty_.insert(faulty_.end(), slow_.begin(), slow_.end());
    if (std::erase_if(slow_, is_explained) > 0)
      health_.notes.push_back(fmt::format("A node named above also slows runs on {}.{}", fabric_name(), fate()));

    for (const auto& [file, text] : detours_) health_.findings.push_back({text + fate()});
    for (const Blame& blame : blame_hosts(slow_, sound_)) {
      report(blame);
      if (blame.hosts.size() == 1) blamed.insert(blame.hosts.front());
    }
    return low_.empty() ? 1 : report_fabric();
  }

  /// The runs that would mislead the fit. A table's rows were chosen by the user, and stay.
  TimedRuns left_out() const {
    TimedRuns runs = faulty_.size() < runs_.size() ? faulty_ : TimedRuns{};
    std::erase_if(runs, [](const TimedRun* run) { return !run->file->times_whole_jobs; });
    return runs;
  }

 private:
  void sort_runs() {
    for (const TimedRun* run : runs_) {
      if (takes_a_detour(*run)) {
        faulty_.push_back(run);
      } else if (lags_behind_a_peer(*run)) {
        slow_.push_back(run);
      } else {
        const auto lag = behind_base_.find(run);
        const bool is_full =
            lag != behind_base_.end() && lag->second.is_bound && lag->second.factor() < as_fast_as_the_base;
        const bool is_low = lag != behind_base_.end() && is_too_slow(*run, lag->second);
        has_full_rate_ |= is_full;
        if (is_low) low_.push_back(run);
        if (is_full || behind_peers_.contains(run)) sound_.push_back(run);
      }
    }
    // Like runs that are all slow clear none of their hosts if others reach the full rate.
    if (has_full_rate_) std::erase_if(sound_, [&](const TimedRun* run) { return std::ranges::count(low_, run) > 0; });
  }

  bool takes_a_detour(const TimedRun& run) {
    return std::ranges::any_of(run.logged.detours, [&](const auto& entry) {
      const auto objection = objection_to(entry.first, run, yardstick_);
      if (!objection) return false;
      std::string text =
          fmt::format("The run of {}:{} used the wrong transport: {}", run.file->path, entry.second, *objection);
      if (behind_base_.contains(&run))
        text += fmt::format(" Its cost: {}.", figures_of(run, behind_base_.at(&run), yardstick_.system.name));
      detours_.try_emplace(run.file->path, text);
      return true;
    });
  }

  bool lags_behind_a_peer(const TimedRun& run) const {
    const auto lag = behind_peers_.find(&run);
    if (lag == behind_peers_.end()) return false;
    const bool has_other_hosts = !run.logged.hosts.empty() && run.logged.hosts != lag->second.peer->logged.hosts;
    return lag->second.factor() >= (has_other_hosts ? slower_than_a_peer : slower_than_other_settings);
  }

  /// Adds a note if the run is slow, but not surely by a fault.
  bool is_too_slow(const TimedRun& run, const BaseLag& lag) {
    if (lag.factor() < slower_than_the_base) return false;
    const std::optional<std::string> excuse = excuse_for(run, lag);
    if (excuse && noted_.insert(run.file->path).second)
      health_.notes.push_back(
          fmt::format("A run is slower than the base: {}. {}", figures_of(run, lag, yardstick_.system.name), *excuse));
    return !excuse;
  }

  std::optional<std::string> excuse_for(const TimedRun& run, const BaseLag& lag) const {
    const System& base = yardstick_.system;
    if (!yardstick_.describes(*run.file)) return "The base is another device.";
    if (!transport_hint(run).empty()) return std::nullopt;
    if (!base.exact && !has_measured_collectives(base) && lag.factor() < slower_than_a_guess)
      return "The base's collectives were never measured.";
    if (lag.share > slow_share || (!lag.is_bound && lag.factor() < 2))
      return "Libraries and their settings differ by as much.";
    if (fabric_ == Fabric::link) return std::nullopt;
    if (run.call.collective == Collective::all_to_all && run.call.placement.ranks > base.network.leaf_ports)
      return "Sound switches may be oversubscribed or congested by an all-to-all, so an all-reduce must judge the "
             "network.";
    const auto nic = nic_class_of(bandwidth_of(run));
    if (!nic || yardstick_.states_network || !run.file->hardware.empty()) return std::nullopt;
    return fmt::format(
        "That is the rate of NICs of {} Gb/s a GPU, and the file names no device that should have more. If yours "
        "should, "
        "give its rate with --set network.bandwidth.",
        *nic);
  }

  double bandwidth_of(const TimedRun& run) const {
    return behind_base_.at(&run).share * tier_of(yardstick_.system, fabric_).bandwidth;
  }

  std::string transport_hint(const TimedRun& run) const {
    if (!behind_base_.contains(&run)) return "";
    if (fabric_ == Fabric::link) return yardstick_.host_path_hint(bandwidth_of(run));
    // NCCL's sockets carry a few GB/s for a whole node, and about 100 Gb/s when they are tuned.
    constexpr double most_through_sockets = 12.5e9;
    const double a_node = bandwidth_of(run) * run.call.placement.ranks_per_node;
    if (behind_base_.at(&run).share > 0.125 || a_node > most_through_sockets) return "";
    return fmt::format(
        " At {} a node, that is the rate of the wrong transport, TCP sockets: run it with NCCL_DEBUG=INFO.",
        rate_text(a_node));
  }

  std::string fate() const {
    return left_out().empty() ? " The fit has no other run in its place, so the system file has this fault too."
                              : " Such runs are left out of the fit.";
  }

  std::string fabric_name() const { return fabric_ == Fabric::link ? yardstick_.link_name() : "the network"; }

  void report(const Blame& blame) {
    const TimedRun& run = *blame.runs.front();
    std::string figures =
        lags_behind_a_peer(run)
            ? figures_of(run, behind_peers_.at(&run), behind_peers_.at(&run).peer->file->path)
            : figures_of(run, behind_base_.at(&run), yardstick_.system.name + ", which other runs match");
    if (blame.runs.size() > 1) figures += fmt::format(" ({} of its runs are slow)", blame.runs.size());
    figures += "." + transport_hint(run);
    if (blame.hosts.size() > 1)
      figures += " To tell which, run each beside a sound node; if none is slow, look at the switches.";
    if (blame.hosts.empty() && !run.logged.hosts.empty())
      figures += " Its nodes ran well in other runs, so look at its settings, at other jobs and at the switches.";
    if (run.file->times_whole_jobs) figures += fate();
    health_.findings.push_back(
        {fmt::format("{}is slow on {}: {}", blame.hosts.empty() ? "A run " : "", fabric_name(), figures), blame.hosts});
  }

  double report_fabric() {
    std::ranges::stable_sort(low_, {}, [&](const TimedRun* run) { return behind_base_.at(run).share; });
    const TimedRun& run = *low_[low_.size() / 2];
    const BaseLag& lag = behind_base_.at(&run);
    const System& base = yardstick_.system;
    std::string text = fmt::format(
        "The {} runs at {:.0f}% of its rate, {} a GPU where the base has {}: {}.",
        fabric_ == Fabric::link ? fmt::format("link inside a node ({})", fabric_name()) : "network", 100 * lag.share,
        rate_text(bandwidth_of(run)), rate_text(tier_of(base, fabric_).bandwidth), figures_of(run, lag, base.name));
    const std::string hint = transport_hint(run);
    text += hint.empty() && fabric_ == Fabric::network ? causes_of_a_slow_network(bandwidth_of(run)) : hint;
    if (fabric_ == Fabric::network && !is_link_judged_ && run.call.placement.ranks_per_node > 1)
      text += fmt::format(" Slow {} could do the same, so add a run inside one node.", yardstick_.link_name());
    health_.findings.push_back({text + " The system file has the fabric as it ran."});
    return lag.share;
  }

  std::string causes_of_a_slow_network(double bandwidth) const {
    const auto nic = nic_class_of(bandwidth);
    if (!nic) return " No standard NIC has that rate: look for a slow or unused NIC, and at the switches.";
    if (yardstick_.states_network)
      return fmt::format(" That is {} Gb/s a GPU: look for ports that came up slower, and for unused NICs.", *nic);
    return fmt::format(
        " That is the rate of a {} Gb/s NIC for each GPU. If you have such NICs, nothing is broken: say so with --set "
        "network.bandwidth={:g}GB/s. If not, look for ports that came up slower, and for unused NICs.",
        *nic, *nic / 8.0);
  }

  Fabric fabric_;
  const Yardstick& yardstick_;
  Health& health_;
  bool is_link_judged_;  ///< All checks before the network's are of the link.
  TimedRuns runs_;
  std::map<const TimedRun*, PeerLag> behind_peers_;
  std::map<const TimedRun*, BaseLag> behind_base_;

  TimedRuns sound_;
  TimedRuns low_;     ///< Too slow for the base, but no slower than their peers.
  TimedRuns slow_;    ///< Slower than other runs.
  TimedRuns faulty_;  ///< Slow, or on a wrong transport.
  bool has_full_rate_ = false;
  std::map<std::string, std::string> detours_;  ///< One sentence for each file.
  std::set<std::string> noted_;                 ///< The files that have a note.
};

void check_results(const MeasurementFile& file, Health& health) {
  for (const auto& [cause, aside] : file.unused) {
    if (!cause.ends_with("wrong numbers")) continue;
    health.findings.push_back(
        {fmt::format("The run of {} delivered wrong numbers in {} of the file's rows, which are left out of the fit.",
                     aside.first_place, aside.rows)});
  }
}

}  // namespace

void check_runs(Observations& collectives, std::vector<MeasurementFile>& files, Yardstick yardstick, double copy_share,
                Health& health) {
  for (const MeasurementFile& file : files) check_results(file, health);
  const std::vector<TimedRun> runs = runs_in(collectives, files);
  for (const TimedRun& run : runs) health.hosts.insert(run.logged.hosts.begin(), run.logged.hosts.end());
  std::set<std::string> blamed;
  std::set<const Observation*> left_out;
  // A slow link slows the runs across nodes too, so it is judged first.
  for (const Fabric fabric : {Fabric::link, Fabric::network}) {
    FabricCheck check(fabric, runs, yardstick, health);
    const double share = check.judge(blamed);
    for (const TimedRun* run : check.left_out()) {
      left_out.insert(run->rows.begin(), run->rows.end());
      for (const Observation* row : run->rows) run->file->set_aside("the verdict finds its run at fault", row->place);
    }
    if (fabric == Fabric::link) yardstick.system.link.bandwidth *= share < 1 ? share : copy_share;
  }
  std::erase_if(collectives, [&](const Observation* row) { return left_out.contains(row); });
}

}  // namespace fusesim
