#include <fmt/core.h>

#include <cmath>

#include "fusesim/calibration/fit/correction_fit.hpp"
#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

constexpr size_t most_collective_rows = 1500;
constexpr size_t rows_for_a_scan = 200;
/// No real library matches the model with a mean error this small.
constexpr double nearly_exact = 0.005;

/// Small messages show the latency, and large messages show the bandwidth.
constexpr double small_message = 64 << 10;
constexpr double large_message = 8 << 20;

CollectiveCall call_of(const Query& query) { return query.op->parts(query).collective.value(); }

Seconds closed_form(const System& system, const Query& query) {
  return collective_time(system, call_of(query), query.algorithm, query.sms);
}

Observations rows_where(const Observations& rows, const std::function<bool(const CollectiveCall&)>& holds) {
  Observations chosen;
  for (const Observation* row : rows) {
    if (holds(call_of(row->query))) chosen.push_back(row);
  }
  return chosen;
}

/// Scans the bandwidth and the latency of "link" or "network", where the rows show them. Returns the scanned figures.
std::vector<FreeFigure> scan_tier(System& system, const std::string& tier, const Observations& rows) {
  const Observations large = rows_where(rows, [](const CollectiveCall& call) { return call.bytes >= large_message; });
  const Observations small = rows_where(rows, [](const CollectiveCall& call) { return call.bytes <= small_message; });
  std::vector<FreeFigure> figures;
  if (!small.empty()) {
    figures.push_back({tier + ".latency", nanosecond, 100 * millisecond, anywhere});
    scan(system, figures.back(), sample_of(small, rows_for_a_scan), closed_form);
  }
  if (!large.empty()) {
    figures.push_back({tier + ".bandwidth", 1e6, 1e14, anywhere});
    scan(system, figures.back(), sample_of(large, rows_for_a_scan), closed_form);
  }
  return figures;
}

/// LL spends 4 of every 8 bytes on a flag, and LL128 8 of 128.
double payload_share(Mover mover) { return mover == Mover::ll ? 0.5 : mover == Mover::ll128 ? 120.0 / 128 : 1; }

std::vector<FreeFigure> library_figures(bool crosses_nodes) {
  std::vector<FreeFigure> figures{{"library.local_efficiency", 0.01, 1, design_freedom}};
  if (crosses_nodes) {
    figures.insert(figures.end(), {{"library.ring_efficiency", 0.1, 1, design_freedom},
                                   {"library.tree_efficiency", 0.1, 1, design_freedom},
                                   {"library.chunk_time", nanosecond, 10 * millisecond, 0.5}});
  }
  for (auto at = static_cast<size_t>(Mover::sms); at < mover_names.size(); ++at) {
    const auto mover = static_cast<Mover>(at);
    if (moves_tokens(mover)) continue;
    const std::string prefix = std::string("transfer.") + mover_names.at(at) + ".";
    figures.push_back({prefix + "startup", nanosecond, millisecond});
    figures.push_back({prefix + "efficiency", 0.005, 1});
    // A call through the switch has one step, so measurements cannot tell the step from the start-up.
    if (!uses_switch(mover)) figures.push_back({prefix + "step", nanosecond, millisecond});
    if (!crosses_nodes || !is_library(mover)) continue;
    figures.push_back({prefix + "network_step", nanosecond, millisecond, 0.5});
    // The Simple protocol has no efficiency of its own: the rate that it reaches is the network's bandwidth.
    if (mover != Mover::simple)
      figures.push_back({prefix + "network_efficiency", 0.01, payload_share(mover), design_freedom});
  }
  return figures;
}

void restore(System& system, const System& base, const std::string& key) {
  const Figure& figure = find_figure(key);
  figure.set(system, figure.get(base));
  system.basis.erase(key);
  if (base.basis.contains(key)) system.basis[key] = base.basis.at(key);
}

/// First tests whether other link and network figures alone explain the rows, and only then moves the library's.
void fit_physical_model(System& system, const Observations& rows) {
  const System base = system;
  const Observations inside = rows_where(rows, [](const CollectiveCall& call) { return call.placement.nodes() == 1; });
  const Observations across = rows_where(rows, [](const CollectiveCall& call) { return call.placement.nodes() > 1; });
  std::vector<FreeFigure> wires = scan_tier(system, "link", inside);
  if (system.link.topology == Topology::pcie) {
    for (const char* key : {"link.socket_bandwidth", "link.between_sockets"})
      wires.push_back({key, 1e6, 1e14, anywhere});
  }
  if (system.link.package_bandwidth > 0) wires.push_back({"link.package_bandwidth", 1e6, 1e14, anywhere});
  fit_times(system, wires, inside, closed_form);
  fit_times(system, scan_tier(system, "network", across), across, closed_form);
  const System plain = system;

  // Libraries differ by this much on the same link. A larger change means a different link, which affects copies too.
  for (const char* key : {"link.bandwidth", "link.package_bandwidth"}) {
    const double before = find_figure(key).get(base);
    const double after = find_figure(key).get(system);
    if (after > 0.7 * before && after < 1.15 * before) restore(system, base, key);
  }
  restore(system, base, "link.latency");
  // No network has almost zero latency. Such a fit means that the library's steps are shorter than the base's.
  if (system.network.latency < base.network.latency / 100) restore(system, base, "network.latency");
  std::vector<FreeFigure> figures = library_figures(!across.empty());
  if (!across.empty()) {
    const bool is_shown = system.network.bandwidth != base.network.bandwidth;
    figures.push_back({"network.bandwidth", 1e6, 1e14, is_shown ? anywhere : design_freedom});
    figures.push_back({"network.latency", nanosecond, 100 * millisecond, 0.5});
  }
  fit_times(system, figures, rows, closed_form);
  if (rows.size() < fewest_rows_for_a_plain_cause) return;
  const double error = mean_error(system, rows, closed_form);
  if (is_plain_cause(mean_error(plain, rows, closed_form), error)) {
    system = plain;
  } else if (error < 4 * nearly_exact && system.link.bandwidth != plain.link.bandwidth &&
             rows.size() > figures.size()) {
    // Rows that fit almost exactly can also tell one slower link from many less efficient movers.
    System with_link = plain;
    restore(with_link, base, "link.latency");
    figures.push_back({"link.bandwidth", 1e6, 1e14, anywhere});
    fit_times(with_link, figures, rows, closed_form);
    if (mean_error(with_link, rows, closed_form) < std::min(error, nearly_exact) &&
        std::abs(with_link.link.bandwidth / base.link.bandwidth - 1) > 0.1)
      system = with_link;
  }
}

void fit_collectives(System& system, const Observations& observations) {
  fit_physical_model(system, sample_of(observations, most_collective_rows));
  std::map<std::string, std::vector<Miss>> misses;
  for (const Observation* row : observations) {
    if (row->query.algorithm != Algorithm::library) continue;
    const CollectiveCall call = call_of(row->query);
    misses[correction_key(call)].push_back(
        {correction_point(call), std::log(row->time / closed_form(system, row->query))});
  }
  for (const auto& [key, key_misses] : misses) {
    // Neighbouring sizes are more alike than neighbouring counts of ranks or nodes.
    std::vector<double> smoothness(key_misses.front().point.size(), 0.1);
    smoothness.back() = 0.5;
    refine_correction(system, key, key_misses, smoothness);
  }
}

Locus locate_collective(const Observation& row) {
  const Query& query = row.query;
  const Placement placement = query.placement;
  const bool crosses = placement.nodes() > 1;
  return {fmt::format("{}{}{}", query.op->name,
                      query.algorithm == Algorithm::library ? "" : ", " + name_of(query.algorithm),
                      crosses ? " across nodes" : ""),
          crosses ? fmt::format("{} x {} ranks", placement.nodes(), placement.ranks_per_node)
                  : fmt::format("{} ranks", placement.ranks),
          static_cast<double>(query.sizes.at("bytes"))};
}

}  // namespace

Model collective_model() {
  constexpr double outlier_factor = 1.6;
  // Logs round a size down to what the ranks divide, so nearly equal sizes are held back together.
  const auto size_of = [](const Observation& row) {
    return std::vector<int64_t>{std::llround(16 * std::log2(call_of(row.query).bytes))};
  };
  const auto ranks_of = [](const Observation& row) {
    return std::vector<int64_t>{row.query.placement.nodes(), row.query.placement.ranks};
  };
  return {.name = "collectives",
          .splits = {{"sizes", size_of}, {"rank counts", ranks_of}},
          .fit = fit_collectives,
          .compare =
              [](const System& system, const Observation& row) {
                return Comparison{row.source, closed_form(system, row.query), row.time};
              },
          .locate = locate_collective,
          .size_name = "bytes",
          .outlier_factor = outlier_factor};
}

}  // namespace fusesim
