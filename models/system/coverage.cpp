#include "fusesim/models/system/coverage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

enum class Hardware : uint8_t { device, link, network, none };

Hardware hardware_of(const std::string& key) {
  const auto is_under = [&](std::initializer_list<std::string_view> groups) {
    return std::ranges::any_of(groups, [&](std::string_view group) { return key.starts_with(group); });
  };
  // The mechanisms of overlap, training and serving are fitted over all systems at once, and a memory's size changes no
  // time.
  if (is_under({"overlap.", "host.", "engine.", "transfer.copy_engine.", "transfer.tma.", "device.memory_size",
                "device.sustained_slowdown", "device.speed_spread", "attention.backward_cost",
                "attention.flash2_cost"}))
    return Hardware::none;
  if (is_under({"network."}) || key.find(".network_") != std::string::npos) return Hardware::network;
  return is_under({"link.", "transfer.", "library."}) ? Hardware::link : Hardware::device;
}

/// The hardware that the coverage's times depend on. Only a collective has no dtype.
std::array<bool, 4> needs_of(const Coverage& coverage) {
  return {!coverage.dtype.empty(), !is_on_one_device(coverage), crosses_nodes(coverage), false};
}

}  // namespace

bool crosses_nodes(const Coverage& coverage) {
  const auto nodes = coverage.ranges.find("nodes");
  return nodes != coverage.ranges.end() && nodes->second.second > 1;
}

bool is_on_one_device(const Coverage& coverage) {
  return !coverage.ranges.contains("ranks") || coverage.ranges.at("ranks").second == 1;
}

std::string figures_behind(const System& system, const Coverage& coverage) {
  const auto needs = needs_of(coverage);
  Digest digest;
  // Only the figures that were given count, so that a later release may have more.
  std::map<std::string_view, const Figure*> given;
  for (const Figure& figure : all_figures()) {
    if (system.basis.contains(figure.key) && needs.at(static_cast<size_t>(hardware_of(figure.key))))
      given[figure.key] = &figure;
  }
  for (const auto& [key, figure] : given) {
    digest.add(key);
    digest.add(figure->format(figure->get(system)));
  }
  return digest.text();
}

void settle_coverage(System& system) {
  std::map<std::array<bool, 4>, std::string> digests;
  for (Coverage& coverage : system.coverage) {
    if (coverage.system != system.name) continue;
    std::string& now = digests[needs_of(coverage)];
    if (now.empty()) now = figures_behind(system, coverage);
    if (coverage.figures.empty()) coverage.figures = now;
    if (coverage.figures != now) coverage.system += " with other figures";
  }
}

}  // namespace fusesim
