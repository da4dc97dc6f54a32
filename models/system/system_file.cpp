#include "fusesim/models/system/system_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/coverage.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

constexpr std::string_view format_name = "fusesim-system";
constexpr int format_version = 1;

void check_format(const Json& file) {
  if (!file.is_object() || !file.contains("format") || file["format"] != format_name) {
    fail(R"(not a system file: it lacks "format": "{}")", format_name);
  }
  if (!file.contains("version")) fail(R"(it needs "version": {})", format_version);
  require_format(file, format_name, format_version);
}

/// A figure is a value, or an object with "value" and "basis". Any other object is a group: its name leads the keys
/// within it, and its "basis" is theirs unless they give one.
void read_figures(const std::string& key, const Json& node, Basis basis, System& system) {
  if (node.contains("basis")) basis = parse_basis(node["basis"].get<std::string>());
  if (node.is_object() && !node.contains("value")) {
    for (const auto& [name, child] : node.items()) {
      if (name != "basis") read_figures(fmt::format("{}.{}", key, name), child, basis, system);
    }
    return;
  }
  const Figure& figure = find_figure(key);
  at_place(figure.key, [&] {
    const Json& value = node.is_object() ? node["value"] : node;
    figure.set(system, figure.parse(value.is_string() ? value.get<std::string>() : value.dump(), figure.get(system)));
    system.basis[figure.key] = basis;
  });
}

/// The library casts any number to the integer that is asked for, which past its range is undefined.
void require_within(const Json& node, double most) {
  if (node.is_number() && std::abs(node.get<double>()) > most) fail("{} is too large", node.dump());
  if (node.is_structured()) {
    for (const Json& item : node) require_within(item, most);
  }
}

std::shared_ptr<const Correction> read_correction(const std::string& key, const Json& node) {
  constexpr size_t most_knots_an_axis = 1000;
  constexpr int largest_value = 5000;
  Correction correction;
  require_within(node.at("axes"), 0x1p52);
  require_within(node.at("per_mille"), INT32_MAX);
  node.at("axes").get_to(correction.axes);
  node.at("per_mille").get_to(correction.per_mille);
  const size_t dimensions = is_kernel_key(key) || key.starts_with("network.") ? 3 : 2;
  if (correction.axes.size() != dimensions) fail("it needs {} axes", dimensions);
  for (const auto& axis : correction.axes) {
    const bool rises = std::ranges::adjacent_find(axis, std::greater_equal<>()) == axis.end();
    if (axis.empty() || axis.size() > most_knots_an_axis || axis.front() < 1 || !rises) {
      fail("an axis must be 1 to {} rising, positive sizes", most_knots_an_axis);
    }
  }
  if (correction.per_mille.size() != correction.knots()) {
    fail("{} values for {} knots", correction.per_mille.size(), correction.knots());
  }
  if (std::ranges::any_of(correction.per_mille,
                          [](int value) { return value > largest_value || value < -largest_value; })) {
    fail("a value lies beyond +-{}", largest_value);
  }
  return std::make_shared<const Correction>(std::move(correction));
}

void require_spread(double spread) {
  if (spread < 0 || spread > 100) fail("a spread must lie between 0 and 100");
}

Coverage read_coverage(const Json& node) {
  require_within(node.at("ranges"), 0x1p62);
  require_within(node.at("rows"), INT32_MAX);
  require_within(node.value("rank_counts", Json()), INT32_MAX);
  Coverage coverage{.op = node.at("op"),
                    .schedule = node.at("schedule"),
                    .algorithm = node.at("algorithm"),
                    .system = node.at("system"),
                    .dtype = node.at("dtype"),
                    .rows = node.at("rows"),
                    .spread = node.at("spread"),
                    .speedup_spread = node.value("speedup_spread", 0.0),
                    .far_spread = node.value("far_spread", 0.0)};
  coverage.rank_counts = node.value("rank_counts", std::set<int>{});
  coverage.sources = node.value("sources", std::set<std::string>{});
  coverage.figures = node.value("figures", "");
  node.at("ranges").get_to(coverage.ranges);
  for (const double spread : {coverage.spread, coverage.speedup_spread, coverage.far_spread}) require_spread(spread);
  return coverage;
}

SourceSpread read_source_spread(const Json& node) {
  const SourceSpread spread{node.at("time"), node.at("speedup")};
  for (const double each : {spread.time, spread.speedup}) require_spread(each);
  return spread;
}

KernelAnchor read_kernel_anchor(const Json& node) {
  require_within(node.at("rows"), INT32_MAX);
  const auto time_of = [](const Json& value) { return Seconds(parse_quantity(flag_text(value), Quantity::time)); };
  const KernelAnchor anchor{node.at("op"),     node.at("schedule"), time_of(node.at("fixed")),
                            node.at("factor"), node.at("rows"),     time_of(node.at("shortest"))};
  if (anchor.factor < 1e-3 || anchor.factor > 1e3) fail("a factor must lie between 0.001 and 1000");
  if (abs(anchor.fixed) > Seconds(100)) fail("a fixed time must lie within 100s");
  return anchor;
}

/// A figure that was measured on the base counts only as derived on other hardware, unless the file says otherwise.
void demote_inherited(System& system, const System& base) {
  const auto differs = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(
        keys, [&](const char* key) { return find_figure(key).get(system) != find_figure(key).get(base); });
  };
  const bool other_device = differs({"device.flops", "device.memory_bandwidth", "device.sms"});
  // The digests of measurements across ranks leave these figures out.
  const bool other_mechanisms = std::ranges::any_of(all_figures(), [&](const Figure& figure) {
    const auto is_under = [&](std::string_view group) { return figure.key.starts_with(group); };
    return std::ranges::any_of(std::array{"overlap.", "transfer.copy_engine.", "transfer.tma.",
                                          "device.memory_bandwidth", "device.memory_efficiency", "device.sm_bandwidth"},
                               is_under) &&
           figure.get(system) != figure.get(base);
  });
  for (size_t index = 0; other_mechanisms && index < base.coverage.size(); ++index) {
    if (!is_on_one_device(system.coverage[index])) system.coverage[index].figures = "others";
  }
  const bool other_link = differs({"link.bandwidth", "link.topology"});
  for (const Figure& figure : all_figures()) {
    const std::string& key = figure.key;
    if (!system.basis.contains(key)) continue;
    Basis& basis = system.basis.at(key);
    const bool is_affected = is_kernel_key(key)
                                 ? other_device && !figure.is_ratio
                                 : other_link && (key.starts_with("transfer.") || key.starts_with("library."));
    if (basis == Basis::measured && is_affected && !differs({key.c_str()})) basis = Basis::derived;
  }
  // A GEMM's correction depends on how its tiles fill the SMs, and a collective's on the wiring.
  const bool other_wiring = system.link.topology != base.link.topology ||
                            (system.link.package_bandwidth > 0) != (base.link.package_bandwidth > 0);
  std::erase_if(system.corrections, [&](const auto& entry) {
    return (is_kernel_key(entry.first) ? system.device.sms != base.device.sms : other_wiring) &&
           base.corrections.contains(entry.first) && base.corrections.at(entry.first) == entry.second;
  });
}

System read_system(const Json& file, const std::function<System(const std::string&)>& load_base) {
  check_format(file);
  const System base = file.contains("base") ? load_base(file["base"].get<std::string>()) : System{};
  System system = base;
  for (const auto& [key, text] : {std::pair{"name", &system.name},
                                  {"description", &system.description},
                                  {"calibrated_from", &system.calibrated_from}})
    *text = file.contains(key) && !file[key].is_null() ? printable(flag_text(file[key])) : "";
  const std::vector<std::string> other_keys{"format", "version", "base", "name", "description", "calibrated_from"};
  for (const auto& item : file.items()) {
    if (item.key() == "corrections") {
      for (const auto& table : item.value().items()) {
        system.corrections[table.key()] = at_place("corrections: " + printable(table.key()),
                                                   [&] { return read_correction(table.key(), table.value()); });
      }
    } else if (item.key() == "coverage") {
      for (const Json& node : item.value())
        system.coverage.push_back(at_place("coverage", [&] { return read_coverage(node); }));
    } else if (item.key() == "source_spreads") {
      for (const auto& op : item.value().items())
        system.source_spreads[op.key()] = at_place(item.key(), [&] { return read_source_spread(op.value()); });
    } else if (item.key() == "kernel_anchors") {
      // The last anchor for a kernel counts, so a file's anchors replace those of its base.
      for (const Json& node : item.value())
        system.kernel_anchors.push_back(at_place(item.key(), [&] { return read_kernel_anchor(node); }));
    } else if (std::ranges::count(other_keys, item.key()) == 0) {
      read_figures(item.key(), item.value(), Basis::datasheet, system);
    }
  }
  if (file.contains("base")) demote_inherited(system, base);
  return system;
}

std::string dump(const Json& node) { return node.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// A top-level key with one line for each member, so that a refit gives a readable diff.
std::string section(const std::string& key, const Json& members) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : members.items()) {
    lines.push_back(fmt::format("    {}{}", members.is_object() ? dump(name) + ": " : "", dump(value)));
  }
  return fmt::format("  \"{}\": {}\n{}\n  {}", key, members.is_object() ? '{' : '[', join(lines, ",\n"),
                     members.is_object() ? '}' : ']');
}

}  // namespace

System parse_system(std::string_view json, const std::function<System(const std::string&)>& load_base) {
  System system;
  read_json(json, [&](const Json& file) { system = read_system(file, load_base); });
  return system;
}

std::string to_json(const System& system) {
  Json groups = Json::object();
  for (const Figure& figure : all_figures()) {
    const auto basis = system.basis.find(figure.key);
    if (basis == system.basis.end()) continue;
    const size_t dot = figure.key.find('.');
    groups[figure.key.substr(0, dot)][figure.key.substr(dot + 1)] = {{"value", figure.format(figure.get(system))},
                                                                     {"basis", name_of(basis->second)}};
  }
  for (const Coverage& coverage : system.coverage) {
    groups["coverage"].push_back({{"op", coverage.op},
                                  {"schedule", coverage.schedule},
                                  {"algorithm", coverage.algorithm},
                                  {"system", coverage.system},
                                  {"dtype", coverage.dtype},
                                  {"ranges", coverage.ranges},
                                  {"rank_counts", coverage.rank_counts},
                                  {"rows", coverage.rows},
                                  {"spread", coverage.spread},
                                  {"far_spread", coverage.far_spread},
                                  {"speedup_spread", coverage.speedup_spread}});
    if (!coverage.figures.empty()) groups["coverage"].back()["figures"] = coverage.figures;
    if (!coverage.sources.empty()) groups["coverage"].back()["sources"] = coverage.sources;
  }
  for (const auto& [op, spread] : system.source_spreads)
    groups["source_spreads"][op] = {{"time", spread.time}, {"speedup", spread.speedup}};
  for (const KernelAnchor& anchor : system.kernel_anchors) {
    groups["kernel_anchors"].push_back({{"op", anchor.op},
                                        {"schedule", anchor.schedule},
                                        {"fixed", format_quantity(anchor.fixed.count(), Quantity::time)},
                                        {"factor", anchor.factor},
                                        {"rows", anchor.rows},
                                        {"shortest", format_quantity(anchor.shortest.count(), Quantity::time)}});
  }
  for (const auto& [key, correction] : system.corrections) {
    groups["corrections"][key] = {{"axes", correction->axes}, {"per_mille", correction->per_mille}};
  }

  std::vector<std::string> parts{fmt::format(R"(  "format": "{}")", format_name),
                                 fmt::format(R"(  "version": {})", format_version),
                                 fmt::format(R"(  "name": {})", dump(system.name)),
                                 fmt::format(R"(  "description": {})", dump(system.description))};
  if (!system.calibrated_from.empty())
    parts.push_back(fmt::format(R"(  "calibrated_from": {})", dump(system.calibrated_from)));
  for (const auto& [key, members] : groups.items()) parts.push_back(section(key, members));
  return fmt::format("{{\n{}\n}}\n", join(parts, ",\n"));
}

}  // namespace fusesim
