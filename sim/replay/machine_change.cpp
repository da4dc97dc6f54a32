#include "fusesim/sim/replay/machine_change.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/traces/analysis/groups.hpp"

namespace fusesim::replay {
namespace {

/// The ratio of two figures, or 1 if a zero or unlimited figure leaves it infinite or undefined.
double ratio(double first, double second) { return std::isfinite(first / second) ? first / second : 1; }

bool is_factor_on_a_rate(const std::string& setting) {
  const std::string lower = lower_case(setting);
  return lower.ends_with('x') &&
         std::ranges::any_of(std::array{"bandwidth", "flops", "host.launch"},
                             [&](const char* key) { return lower.find(key) != std::string::npos; });
}

Wire wire_in(const Flags& what_if) {
  const auto choice = parse_choice(what_if, "wire", {"link", "network"});
  return !choice ? Wire::unknown : *choice == 0 ? Wire::link : Wire::network;
}

}  // namespace

MachineChange::MachineChange(const Workload& workload, const Flags& what_if, Costs& costs)
    : workload_(workload), costs_(costs) {
  if (workload.system.empty() &&
      (what_if.contains("system") || !std::ranges::all_of(parse_settings(what_if), is_factor_on_a_rate))) {
    const Timeline& recorded = workload.recorded;
    fail(
        "the trace's device{} is no built-in system: name its system with --from, or --set only factors on rates, "
        "such as link.bandwidth=2x",
        recorded.device.empty()
            ? ""
            : fmt::format(
                  ", {}{},", printable(recorded.device),
                  recorded.device_bytes > 0 ? fmt::format(" with {:.0f} GiB", recorded.device_bytes / 0x1p30) : ""));
  }
  // Factors give the same ratios on any system.
  Flags from{{"system", workload.own_system       ? costs.define(*workload.own_system)
                        : workload.system.empty() ? usual_system
                                                  : workload.system}};
  if (!workload.settings.empty()) from["set"] = workload.settings;
  Flags to = what_if.contains("system") ? Flags{{"system", what_if.at("system")}} : from;
  if (what_if.contains("set")) to["set"] = trim(to["set"] + " " + what_if.at("set"));
  const auto machine_of = [&, all_ranks = ranks_of_job(workload.recorded)](const Flags& flags) {
    System system = costs.system_of(flags);
    const int domain = domain_of(system, all_ranks);
    return Machine{flags, std::move(system), domain, all_ranks, wire_in(what_if)};
  };
  from_ = machine_of(from);
  to_ = machine_of(to);
  if (workload.domain == 0) return;
  if (to_.domain == from_.domain) to_.domain = workload.domain;
  from_.domain = workload.domain;
}

bool MachineChange::lacks_a_wire() const {
  return std::ranges::any_of(workload_.reaches,
                             [&](const Reach& each) { return from_.wire_of(each) == Wire::unknown; });
}

std::optional<double> MachineChange::modelled_factor(const std::optional<Shape>& before,
                                                     const std::optional<Shape>& after) {
  if (workload_.system.empty() || !before || !after) return std::nullopt;
  const auto old_time = costs_.ns_of(*before, from_.flags);
  const auto new_time = costs_.ns_of(*after, to_.flags);
  return old_time && new_time && *old_time > 0 ? std::optional(*new_time / *old_time) : std::nullopt;
}

std::pair<double, double> MachineChange::wire_factors(const Reach& reach) const {
  const auto rate = [&](const Machine& machine, Wire if_unknown) {
    const Wire known = machine.wire_of(reach);
    const ScaleUp& link = machine.system.link;
    if ((known == Wire::unknown ? if_unknown : known) == Wire::network) return machine.system.network.rate();
    return link.rate() / (reach.has_one_peer && link.topology == Topology::mesh ? std::max(link.ranks - 1, 1) : 1);
  };
  return std::minmax({ratio(rate(from_, Wire::link), rate(to_, Wire::link)),
                      ratio(rate(from_, Wire::network), rate(to_, Wire::network))});
}

double MachineChange::spread_of(const Piece& piece, double factor) {
  const auto on = [&](const Machine& machine) {
    const std::optional<Shape> shape = machine.placed(workload_, piece.shape, piece.reach);
    return costs_.spread_of(shape ? *shape : machine.stand_in(workload_, piece), machine.flags).value_or(0);
  };
  // A Chakra trace's transfers were never measured, but predicted.
  if (!workload_.measured && piece.shape != none) return on(to_);
  return changes_system() ? std::hypot(on(from_), on(to_)) : change_allowance * std::abs(std::log(factor));
}

double MachineChange::doubt_of(const Piece& piece, double factor, bool is_modelled, Guess guess) {
  if (guess == Guess::likeliest || piece.keeps_its_time) return 1;
  // On the same system, no time changes by more than the rate that bounds it.
  if (!is_modelled && !changes_system() && (factor < 1) == (guess == Guess::fastest)) return 1;
  const auto [spread, is_new] = spreads_.try_emplace({piece.shape, piece.reach, factor});
  if (is_new) spread->second = spread_of(piece, factor);
  return std::exp(guess == Guess::fastest ? -spread->second : spread->second);
}

double MachineChange::apply(Graph& graph, Guess guess) {
  // Devices reach different shares of their peaks.
  const Shape large = from_.stand_in(workload_, {});
  const double flops =
      modelled_factor(large, large).value_or(ratio(from_.system.device.flops, to_.system.device.flops));
  const double memory = ratio(from_.system.device.memory_rate(), to_.system.device.memory_rate());
  std::vector<std::pair<double, double>> wires;
  wires.reserve(workload_.reaches.size());
  for (const Reach& reach : workload_.reaches) wires.push_back(wire_factors(reach));
  const auto scaled = [&](const Piece& piece) {
    if (piece.keeps_its_time) return 1.0;
    if (piece.resource == Piece::Resource::wire) return wires[piece.reach].first;
    if (piece.is_guessed && guess != Guess::likeliest)
      return guess == Guess::fastest ? std::min(flops, memory) : std::max(flops, memory);
    return piece.resource == Piece::Resource::flops ? flops : memory;
  };
  std::map<std::pair<int, int>, std::optional<double>> factors;
  for (Piece& piece : graph.pieces) {
    const auto [modelled, is_new] = factors.try_emplace({piece.shape, piece.reach});
    if (is_new) {
      modelled->second = modelled_factor(from_.placed(workload_, piece.shape, piece.reach),
                                         to_.placed(workload_, piece.shape, piece.reach));
    }
    const double factor = modelled->second.value_or(scaled(piece));
    piece.ns *= factor * doubt_of(piece, factor, modelled->second.has_value(), guess);
  }
  graph.scale(Edge::Cause::host, ratio(to_.system.host_launch.count(), from_.system.host_launch.count()));

  double modelled = 0;
  double in_doubt = 0;
  double all = 0;
  for (const Item& item : graph.items) {
    if (item.piece == none) continue;
    const Piece& piece = workload_.graph.pieces[item.piece];
    all += piece.ns;
    if (factors.at({piece.shape, piece.reach})) {
      modelled += piece.ns;
    } else if (piece.reach != none && !piece.keeps_its_time) {
      in_doubt += piece.ns * (wires[piece.reach].second - wires[piece.reach].first);
    }
  }
  if (in_doubt > all / 100) {
    throw UnknownWire(
        "the job spans nodes, and the trace does not say which ranks its collectives join; say with --wire link or "
        "--wire network whether they stay within a node");
  }
  return all > 0 ? modelled / all : 0;
}

double MachineChange::saving_of(const Neighbours& pair, Guess guess) {
  const std::optional<Shape> shape = to_.placed(workload_, pair.shape, workload_.graph.pieces[pair.collective].reach);
  return shape ? costs_.savings_of(*shape, to_.flags).at(static_cast<size_t>(guess)) : 0;
}

}  // namespace fusesim::replay
