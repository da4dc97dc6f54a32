#include "fusesim/calibration/health/pair_check.hpp"

#include <fmt/core.h>

#include "fusesim/base/statistics.hpp"

namespace fusesim {
namespace {

/// The rate of a sound pair. One slow GPU among four slows half of the pairs, so the median would not do.
double sound_rate(const PairRates& matrix) {
  std::vector<Sample> rates;
  rates.reserve(matrix.rates.size());
  for (const auto& [pair, rate] : matrix.rates) rates.push_back({rate});
  return quantile(rates, 0.75);
}

double sound_rate(const MeasurementFile& file) {
  double best = 0;
  for (const PairRates& matrix : file.pair_rates) best = std::max(best, sound_rate(matrix));
  return best;
}

/// Names a GPU that is in every slow pair, or else the slowest pair.
std::optional<std::string> slow_pairs_in(const PairRates& matrix) {
  const double sound = sound_rate(matrix);
  std::map<int, int> slow_pairs_of;
  std::set<std::pair<int, int>> slow;
  for (const auto& [pair, rate] : matrix.rates) {
    if (rate * slower_than_a_peer > sound || !slow.emplace(std::minmax(pair.first, pair.second)).second) continue;
    ++slow_pairs_of[pair.first];
    ++slow_pairs_of[pair.second];
  }
  if (slow.empty()) return std::nullopt;
  const auto by_value = [](const auto& entry) { return entry.second; };
  const auto [pair, rate] = *std::ranges::min_element(matrix.rates, {}, by_value);
  const auto [gpu, count] = *std::ranges::max_element(slow_pairs_of, {}, by_value);
  const std::string rates =
      fmt::format("as little as {}, where sound pairs reach {}.", rate_text(rate), rate_text(sound));
  if (count > 1 && count == std::ssize(slow))
    return fmt::format("The node of {} has a slow GPU: GPU {} copies with {} peers at {}", matrix.place, gpu, count,
                       rates);
  return fmt::format("The node of {} has {}: GPU {} and GPU {} copy at {}", matrix.place,
                     slow.size() == 1 ? "a slow pair" : fmt::format("{} slow pairs", slow.size()), pair.first,
                     pair.second, rates);
}

std::optional<std::string> fault_of_node(const MeasurementFile& file, const MeasurementFile& fastest,
                                         const Yardstick& yardstick) {
  const ScaleUp& link = yardstick.system.link;
  // Pairs differ by design across sockets and packages.
  const bool are_alike = link.topology != Topology::pcie && link.package_bandwidth == 0 && yardstick.describes(file);
  for (const PairRates& matrix : file.pair_rates) {
    if (auto fault = are_alike ? slow_pairs_in(matrix) : std::nullopt) return fault;
  }
  if (sound_rate(file) * slower_than_a_peer > sound_rate(fastest)) return std::nullopt;
  return fmt::format("The node of {} is slow: its GPUs copy to each other at {}, and those of {} at {}.", file.path,
                     rate_text(sound_rate(file)), fastest.path, rate_text(sound_rate(fastest)));
}

double check_fastest_node(const MeasurementFile& file, const Yardstick& yardstick, Health& health) {
  const ScaleUp& link = yardstick.system.link;
  const double expected = link.rate() / (link.topology == Topology::mesh ? std::max(link.ranks - 1, 1) : 1);
  const double share = sound_rate(file) / expected;
  if (share > slow_share || !yardstick.is_usable()) return 1;
  const std::string text = fmt::format(
      "The link inside a node ({}) runs at {:.0f}% of its rate: in {} GPUs copy to each other at {}, and on {} at {}.",
      yardstick.link_name(), 100 * share, file.path, rate_text(sound_rate(file)), yardstick.system.name,
      rate_text(expected));
  if (!yardstick.describes(file)) {
    health.notes.push_back(text + " The base is another device, so this may be by design.");
    return 1;
  }
  health.findings.push_back(
      {text + yardstick.host_path_hint(share * link.bandwidth) + " The system file has the link as it ran."});
  return share;
}

void check_lanes(const MeasurementFile& file, const System& system, Health& health) {
  for (const Measurement& probe : file.probes) {
    if (probe.op != "pair-lanes" || system.link.lanes == 0) continue;
    ++health.checks;
    const double lanes = parse_number(probe.flags.at("value"));
    const double peers = parse_number(probe.flags.at("gpus")) - 1;
    // In a mesh, the peers divide a GPU's links among them.
    if (lanes >= system.link.lanes || lanes * peers == system.link.lanes) continue;
    health.findings.push_back(
        {fmt::format("The node of {} lacks NVLinks: its pairs of GPUs have {:.0f}, and {} has {}.", probe.place, lanes,
                     system.name, system.link.lanes)});
  }
}

void set_copies_aside(MeasurementFile& file) {
  std::erase_if(file.probes, [](const Measurement& probe) { return probe.op == "pair-bandwidth"; });
  for (const PairRates& matrix : file.pair_rates) file.set_aside("the verdict finds its node at fault", matrix.place);
}

}  // namespace

double check_pairs(std::vector<MeasurementFile>& files, const Yardstick& yardstick, Health& health) {
  std::vector<MeasurementFile*> nodes;
  for (MeasurementFile& file : files) {
    check_lanes(file, yardstick.system, health);
    if (!file.pair_rates.empty()) nodes.push_back(&file);
  }
  if (nodes.empty()) return 1;
  health.checks += static_cast<int>(nodes.size());
  const MeasurementFile& fastest =
      **std::ranges::max_element(nodes, {}, [](const MeasurementFile* file) { return sound_rate(*file); });
  const double share = check_fastest_node(fastest, yardstick, health);
  std::vector<std::pair<MeasurementFile*, std::string>> faults;
  for (MeasurementFile* file : nodes) {
    if (const auto fault = fault_of_node(*file, fastest, yardstick)) faults.emplace_back(file, *fault);
  }
  const bool has_sound_node = faults.size() < nodes.size();
  for (const auto& [file, fault] : faults) {
    if (has_sound_node) set_copies_aside(*file);
    health.findings.push_back(
        {fault + (has_sound_node ? " Its copies are left out of the fit." : " The fit takes the median pair.")});
  }
  return share;
}

}  // namespace fusesim
