#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/models/system/system_file.hpp"

namespace fusesim::commands {
namespace {

struct SystemsResult {
  /// Each system, with the name that it was loaded by.
  std::vector<std::pair<std::string, std::shared_ptr<const System>>> systems;
  bool is_one_by_name = false;
};

std::string value_of(const System& system, const std::string& key) {
  const Figure& figure = find_figure(key);
  return figure.format(figure.get(system));
}

std::string basis_of(const System& system, const Figure& figure) {
  return system.basis.contains(figure.key) ? name_of(system.basis.at(figure.key)) : "default";
}

/// Whether a figure is worth listing. Those of a dtype that the device lacks, or of another topology, are only noise.
bool applies(const System& system, const Figure& figure) {
  if (figure.key.starts_with("link.") && figure.key.find("socket") != std::string::npos)
    return system.link.topology == Topology::pcie;
  if (figure.key.starts_with("link.package_")) return system.link.package_bandwidth > 0;
  return std::ranges::none_of(gemm_families, [&](DType dtype) {
    return system.device.peak(dtype) == 0 && figure.key.starts_with("gemm." + name_of(dtype) + ".");
  });
}

Json json_of(const System& system) {
  Json result{{"name", system.name}, {"description", system.description}};
  for (const Figure& figure : all_figures()) {
    result["figures"][figure.key] = {
        {"value", figure.format(figure.get(system))}, {"basis", basis_of(system, figure)}, {"help", figure.help}};
  }
  return result;
}

void print_system(const System& system) {
  Rows rows{{"--set key", "value", "basis", "meaning"}};
  for (const Figure& figure : all_figures()) {
    if (applies(system, figure))
      rows.push_back({figure.key, figure.format(figure.get(system)), basis_of(system, figure), figure.help});
  }
  fmt::print("{}: {}\n\n{}", system.name, system.description, format_table(rows, "<><<"));
  if (system.coverage.empty()) return;

  Rows measured{{"measured", "on", "rows", "80% within", "range"}};
  for (const Coverage& coverage : system.coverage) {
    std::vector<std::string> ranges;
    ranges.reserve(coverage.ranges.size());
    for (const auto& [name, range] : coverage.ranges) {
      ranges.push_back(range.first == range.second ? fmt::format("{} {}", name, range.first)
                                                   : fmt::format("{} {}-{}", name, range.first, range.second));
    }
    const std::string subject =
        fmt::format("{} {} {} {}", coverage.op, coverage.schedule, coverage.algorithm, coverage.dtype);
    measured.push_back({printable(join(split(subject, " "), " ")), printable(coverage.system),
                        std::to_string(coverage.rows), fmt::format("{:.0f}%", 100 * std::expm1(coverage.spread)),
                        printable(join(ranges))});
  }
  fmt::print("\n{}", format_table(measured, "<<>><"));
  if (system.kernel_anchors.empty()) return;

  Rows anchors{{"anchored kernel", "rows", "times the model's time", "plus"}};
  for (const KernelAnchor& anchor : system.kernel_anchors) {
    anchors.push_back({printable(anchor.op + " " + anchor.schedule), std::to_string(anchor.rows),
                       fmt::format("{:.3f}", anchor.factor), format_time(anchor.fixed)});
  }
  fmt::print("\n{}", format_table(anchors, "<>>>"));
}

SystemsResult run_systems(const Arguments& arguments) {
  Catalog catalog;
  SystemsResult result{.is_one_by_name = !arguments.subject().empty()};
  if (const auto output = arguments.option("output")) {
    if (!result.is_one_by_name) fail("-o: name the system to write");
    write_file(*output, fusesim::to_json(*catalog.load(arguments.subject())));
  }
  for (const std::string& name : result.is_one_by_name ? arguments.operands : Catalog::names())
    result.systems.emplace_back(name, catalog.load(name));
  return result;
}

Json to_json(const SystemsResult& result) {
  Json document = json_document("systems");
  for (const auto& [name, system] : result.systems) document["systems"].push_back(json_of(*system));
  return document;
}

void print_text(const SystemsResult& result) {
  if (result.is_one_by_name) return print_system(*result.systems.front().second);
  Rows rows{{"system", "bf16 peak", "memory", "link", "network", ""}};
  for (const auto& [name, system] : result.systems) {
    rows.push_back({printable(name), value_of(*system, "device.flops"), value_of(*system, "device.memory_bandwidth"),
                    value_of(*system, "link.bandwidth"), value_of(*system, "network.bandwidth"), system->description});
  }
  fmt::print("{}\n`fusesim systems NAME` lists every --set key, with its value and basis.\n",
             format_table(rows, "<>>>><"));
}

}  // namespace

Command systems_command() {
  return {.name = "systems",
          .summary = "Lists the systems, or shows every figure of one",
          .run = answering(run_systems),
          .examples = {"fusesim systems h100-sxm"},
          .operands = Command::Operands::optional,
          .operand = {"NAME", "", "a built-in system or a file"},
          .options = {output_flag("output", "FILE", "writes the system as one file that needs no base")}};
}

}  // namespace fusesim::commands
