#include "fusesim/calibration/fit/probe_fit.hpp"

#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/calibration/fit/least_squares.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

class Probes {
 public:
  Probes(System& system, const std::vector<Measurement>& all) : system_(system), all_(all) {}

  void fit_latencies() {
    if (const auto time = median_of("launch")) set("device.kernel_latency", time->count());

    if (const auto time = median_of("event")) set("overlap.signal", time->count());
    if (const auto time = median_of("signal")) set("link.latency", time->count());
    if (const auto time = median_of("barrier")) set("overlap.barrier", (*time - system_.link.latency).count());
  }

  void fit_memory() {
    // A copy reads and writes each byte.
    if (const auto copied = median_value("local-copy")) {
      const double share = 2 * *copied / system_.device.memory_bandwidth;
      share > 1 ? set("device.memory_bandwidth", 2 * *copied / system_.device.memory_efficiency)
                : set("device.memory_efficiency", share);
    }
    fit_line("sum", rate_figure("device.memory_bandwidth", "device.memory_efficiency"), std::nullopt,
             [](const System& trial, double bytes) {
               return trial.device.kernel_latency + Seconds(bytes / trial.device.memory_rate());
             });
  }

  /// nvidia-smi counts links, and does not say how fast one is.
  std::vector<std::string> fit_topology() {
    const auto probes = named("pair-lanes");
    if (probes.empty()) return {};
    const Measurement& probe = *probes.front();
    for (const Measurement* other : probes) {
      if (other->flags != probe.flags)
        return {fmt::format("{} and {} show different nodes, so neither is used", probe.place, other->place)};
    }
    if (system_.link.lanes == 0)
      return {probe.place + ": not used, since the base has no NVLinks; give their number with --set link.lanes"};
    const double gpus = number(probe, "gpus");
    const double lanes = number(probe, "value");
    // Through a switch, every pair has all of a GPU's links. In a mesh, the peers divide the links among them.
    const bool is_mesh = gpus > 2 && lanes * (gpus - 1) <= system_.link.lanes;
    const double all_lanes = is_mesh ? lanes * (gpus - 1) : lanes;
    system_.link.bandwidth *= all_lanes / system_.link.lanes;
    set("link.lanes", all_lanes);
    set("link.topology", static_cast<double>(is_mesh ? Topology::mesh : Topology::switched));
    set(system_.host_ranks > 0 ? "host.ranks" : "link.ranks", gpus);
    return {};
  }

  void fit_pairs() {
    if (const auto latency = median_value("pair-latency"))
      set("transfer.copy_engine.startup", *latency - system_.link.latency.count());
    const auto pair_rate = median_value("pair-bandwidth");
    if (!pair_rate) return;
    const int links = system_.link.topology == Topology::mesh ? std::max(system_.link.ranks - 1, 1) : 1;
    const double share = *pair_rate * links / system_.link.bandwidth;
    // No copy exceeds a link's rate, and copies reach two thirds of it on every known link. Any other share means a
    // different link.
    if (share > 1 || share < 2.0 / 3) return set("link.bandwidth", *pair_rate * links / system_.link.efficiency);
    set("link.efficiency", share);
  }

  void fit_link() {
    fit_line("peer-copy", rate_figure("link.bandwidth", "link.efficiency"), "transfer.copy_engine.startup",
             [](const System& trial, double bytes) {
               return trial.mover(Mover::copy_engine).startup + trial.link.latency + Seconds(bytes / trial.link.rate());
             });
    // A copy by one SM is far from filling a link, so it measures the SM's own bandwidth.
    for (const Measurement* probe : named("sm-copy")) {
      if (number(*probe, "sms") == 1) set("device.sm_bandwidth", number(*probe, "bytes") / probe->time.count());
    }
  }

  void fit_sharing() {
    const auto on_fewer = named("gemm-on-sms");
    const auto by_sms = [](const Measurement* probe) { return number(*probe, "sms"); };
    if (!on_fewer.empty()) {
      const Measurement* most = *std::ranges::max_element(on_fewer, {}, by_sms);
      std::vector<Sample> exponents;
      for (const Measurement* probe : on_fewer) {
        const double fewer = std::log(by_sms(most) / by_sms(probe));
        if (fewer > 0) exponents.push_back({std::log(probe->time / most->time) / fewer, fewer});
      }
      if (!exponents.empty()) set("overlap.sm_scaling", quantile(exponents, 0.5));
    }

    std::array<const Measurement*, 2> by_copying{};
    for (const Measurement* probe : named("gemm-beside-copy"))
      by_copying.at(number(*probe, "copying") > 0 ? 1 : 0) = probe;
    if (by_copying[0] == nullptr || by_copying[1] == nullptr) return;
    const double copied =
        by_copying[1]->flags.contains("copy-rate") ? number(*by_copying[1], "copy-rate") : system_.link.rate();
    const double traffic = copied / system_.device.memory_bandwidth;
    // The slowdown is mostly noise if the copy runs far below the link's rate.
    if (traffic > 0 && copied >= system_.link.rate() / 2)
      set("overlap.kernel_interference", (by_copying[1]->time / by_copying[0]->time - 1) / traffic);
  }

 private:
  static double number(const Measurement& probe, const std::string& flag) {
    return at_place(probe.place, [&] {
      if (!probe.flags.contains(flag)) fail("it lacks {}", flag);
      const double value = parse_number(probe.flags.at(flag));
      if (value < 0 || (value == 0 && flag != "copying")) fail("{} must be positive", flag);
      return value;
    });
  }

  std::vector<const Measurement*> named(std::string_view name) const {
    std::vector<const Measurement*> found;
    for (const Measurement& probe : all_) {
      if (probe.op == name) found.push_back(&probe);
    }
    return found;
  }

  std::optional<Seconds> median_of(std::string_view name) const {
    std::vector<Sample> times;
    for (const Measurement* probe : named(name)) times.push_back({probe->time.count()});
    return times.empty() ? std::nullopt : std::optional(Seconds(quantile(times, 0.5)));
  }

  std::optional<double> median_value(std::string_view name) const {
    std::vector<Sample> values;
    for (const Measurement* probe : named(name)) values.push_back({number(*probe, "value")});
    return values.empty() ? std::nullopt : std::optional(quantile(values, 0.5));
  }

  /// Sets a figure, clamped to its range, since noise can push a difference of two times outside it.
  void set(const std::string& key, double value) {
    const Figure& figure = find_figure(key);
    figure.set(system_, std::clamp(value, figure.least, figure.most));
    system_.basis[key] = Basis::measured;
  }

  FreeFigure rate_figure(const std::string& bandwidth, const std::string& efficiency) const {
    return is_nominal(system_, bandwidth) ? FreeFigure{efficiency, 1e-3, 1, anywhere}
                                          : FreeFigure{bandwidth, 1e3, 1e15, anywhere};
  }

  /// Fits a line of time against bytes.
  template <typename Line>
  void fit_line(std::string_view name, const FreeFigure& rate, const std::optional<std::string>& startup,
                const Line& line) {
    const auto probes = named(name);
    std::vector<FreeFigure> figures{rate};
    if (startup) figures.push_back({*startup, 1e-9, 1, 3});
    // Small sizes settle the start-up. Bursts and caches make them look fast, so the large sizes settle the rate.
    std::vector<double> weights;
    weights.reserve(probes.size());
    double largest = 0;
    for (const Measurement* probe : probes) largest = std::max(largest, number(*probe, "bytes"));
    for (const Measurement* probe : probes) weights.push_back(number(*probe, "bytes") >= largest / 8 ? 3 : 0.3);
    const Residuals residuals = [&](const System& trial) {
      std::vector<double> errors;
      errors.reserve(probes.size());
      for (const Measurement* probe : probes)
        errors.push_back(std::log(line(trial, number(*probe, "bytes")) / probe->time));
      return errors;
    };
    fit_figures(system_, figures, residuals, weights);
  }

  System& system_;
  const std::vector<Measurement>& all_;
};

}  // namespace

std::vector<std::string> fit_probes(System& system, const std::vector<Measurement>& probes) {
  Probes fit(system, probes);
  std::vector<std::string> warnings = fit.fit_topology();
  fit.fit_latencies();
  fit.fit_pairs();
  fit.fit_memory();
  fit.fit_link();
  fit.fit_sharing();
  return warnings;
}

}  // namespace fusesim
