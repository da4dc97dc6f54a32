#include "fusesim/calibration/fit/machine.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/log_text.hpp"
#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/system/coverage.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

/// Machines with the same link differ by less than this factor. A slower run may have had its ranks on several nodes.
double slower_than_a_link(const System& system) { return has_measured_collectives(system) ? 1.6 : 3.2; }

/// A file's device, identified by its name or by the built-in system that its rows name.
struct NamedDevice {
  const MeasurementFile* file = nullptr;
  std::string name;
  System system;
};

std::vector<NamedDevice> devices_of(const std::vector<MeasurementFile>& files, Catalog& catalog) {
  std::vector<NamedDevice> devices;
  std::map<std::string, const MeasurementFile*> named_by_rows;
  for (const MeasurementFile& file : files) {
    if (const auto device = system_of_device(file.hardware))
      devices.push_back({&file, file.hardware, system_of(*device, catalog)});
    for (const Measurement& row : file.rows) {
      if (row.flags.contains("system")) named_by_rows.try_emplace(canonical_name(row.flags.at("system")), &file);
    }
  }
  // Tables that name several systems come from several machines, and --name or --base picks one.
  if (named_by_rows.size() == 1 && std::ranges::count(Catalog::names(), named_by_rows.begin()->first) > 0) {
    const auto& [name, file] = *named_by_rows.begin();
    if (!catalog.load(name)->exact) devices.push_back({file, name, *catalog.load(name)});
  }
  return devices;
}

/// Whether two systems have different devices. Variants of one chip that differ only in clock, such as a B200 and a
/// GB200, count as the same.
bool differ(const System& first, const System& second) {
  const auto is_apart = [&](const char* key, double ratio) {
    const Figure& figure = find_figure(key);
    return is_nominal(first, key) && is_nominal(second, key) &&
           std::abs(std::log(figure.get(first) / figure.get(second))) > std::log(ratio);
  };
  return is_apart("device.flops", 1.15) || is_apart("device.memory_bandwidth", 1.15);
}

/// Whether the numbers of links differ. An H800, for example, is an H100 with fewer NVLinks.
bool has_other_links(const System& first, const System& second) {
  return is_nominal(first, "link.lanes") && is_nominal(second, "link.lanes") && first.link.lanes != second.link.lanes;
}

int count_of(const Measurement& row, const char* flag) {
  return row.flags.contains(flag) ? static_cast<int>(parse_integer(row.flags.at(flag), 1, most_ranks)) : 0;
}

/// The time of the file's largest row on `ranks` ranks, divided by what `system` takes with all of them in one scale-up
/// domain.
double slowness_on_a_link(const MeasurementFile& file, int ranks, const System& system, int64_t least_bytes) {
  double slowness = 1;
  for (const Measurement& row : file.rows) {
    const auto collective = collective_named_in(row.op);
    if (!collective || !row.flags.contains("bytes") || count_of(row, "ranks") != ranks) continue;
    const int64_t bytes = parse_bytes(row.flags.at("bytes"), INT64_MAX);
    if (bytes < least_bytes) continue;
    least_bytes = bytes;
    slowness = row.time /
               collective_time(system, {*collective, {ranks, ranks}, static_cast<double>(bytes)}, Algorithm::library);
  }
  return slowness;
}

/// Hosts of a rack-scale system may be joined by NICs alone, which only their speed shows.
bool spans_a_network(const std::vector<MeasurementFile>& files, const System& system, int on_a_host) {
  constexpr int64_t large_message = 256 << 20;
  constexpr double as_slow_as_nics = 2.5;
  return std::ranges::any_of(files, [&](const MeasurementFile& file) {
    if (file.rows.empty() || file.rows.back().op != "all-reduce") return false;
    const int ranks = count_of(file.rows.back(), "ranks");
    return ranks > on_a_host && ranks <= system.link.ranks &&
           slowness_on_a_link(file, ranks, system, large_message) > as_slow_as_nics;
  });
}

/// Fails if a log without placement has more ranks than any log shows on a node, and is slower than the link. The user
/// must then give the placement.
void require_placement(const MeasurementFile& file, const System& system, int most_on_a_node) {
  std::set<int> judged;
  for (const Measurement& row : file.rows) {
    if (!file.lacks_placement || row.flags.contains("ranks-per-node")) continue;
    const int ranks = count_of(row, "ranks");
    if (ranks <= std::max(most_on_a_node, 1) || !judged.insert(ranks).second) continue;
    if (ranks <= system.link.ranks && slowness_on_a_link(file, ranks, system, 1) < slower_than_a_link(system)) continue;
    fail(
        "{}: the log does not say how many of its {} ranks were on a node, and the fit depends on that; add "
        "--ranks-per-node",
        row.place, ranks);
  }
}

/// Fails if the files or the base have different chips. A board that no system describes may still have a known chip,
/// as an A100 on PCIe does.
void require_one_chip(const std::vector<MeasurementFile>& files, const System& base, bool is_built_in,
                      Catalog& catalog) {
  const auto named = std::ranges::find_if(files, [](const MeasurementFile& file) { return !file.hardware.empty(); });
  for (const MeasurementFile& file : files) {
    if (file.hardware.empty()) continue;
    const bool is_known = system_of_device(file.hardware).has_value();
    if (!(is_known && system_of_device(named->hardware)) && letters_of(file.hardware) != letters_of(named->hardware)) {
      fail("{} is of {}, and {} of {}; calibrate each kind of device on its own files", named->path, named->hardware,
           file.path, file.hardware);
    }
    for (const std::string& word : split(is_known || !is_built_in ? "" : file.hardware, " -_")) {
      if (const auto chip = system_of_device(word); chip && differ(base, system_of(*chip, catalog)))
        fail("{} is of {}, and --base {} is another device; give --base {}", file.path, file.hardware, base.name,
             chip->system);
    }
  }
}

}  // namespace

bool has_measured_collectives(const System& system) {
  const auto basis = system.basis.find("transfer.simple.efficiency");
  return basis != system.basis.end() && basis->second == Basis::measured;
}

System system_of(const DeviceSystem& device, Catalog& catalog) {
  System system = *catalog.load(device.system);
  for (const std::string& setting : device.settings) apply_setting(system, setting);
  settle_coverage(system);
  return system;
}

System base_for(std::vector<MeasurementFile>& files, const std::string& base, const std::vector<std::string>& settings,
                Catalog& catalog) {
  const std::vector<NamedDevice> devices = devices_of(files, catalog);
  for (const NamedDevice& other : devices) {
    const NamedDevice& first = devices.front();
    if (!differ(first.system, other.system) && !has_other_links(first.system, other.system)) continue;
    fail("{} is of {}, and {} of {}; calibrate each kind of device on its own files", first.file->path, first.name,
         other.file->path, other.name);
  }
  if (base.empty() && devices.empty()) {
    const auto named = std::ranges::find_if(files, [](const MeasurementFile& file) { return !file.hardware.empty(); });
    fail("{}; give the nearest system as --base",
         named == files.end() ? "no input names its device" : "no built-in system has a " + named->hardware);
  }
  System system = base.empty() ? devices.front().system : *at_place("--base", [&] { return catalog.load(base); });
  // The built-in system stands for its device's variants too.
  if (!devices.empty() && base == devices.front().system.name) system = devices.front().system;
  const System unset = system;
  require_one_chip(files, system, !system.exact && std::ranges::count(Catalog::names(), base) > 0, catalog);
  for (const std::string& setting : settings)
    at_place("--set " + printable(setting), [&] { apply_setting(system, setting); });
  for (const NamedDevice& device : devices) {
    const auto contradicts = [&](const System& some) {
      return differ(some, device.system) || has_other_links(some, device.system);
    };
    if (system.exact || !contradicts(unset) || !contradicts(system)) continue;
    fail("{} is of {}, and --base {} is another device; leave --base out, or give --base {}", device.file->path,
         device.name, printable(base), device.system.name);
  }
  for (MeasurementFile& file : files) {
    if (!file.hardware.empty() && !system_of_device(file.hardware))
      file.notes.insert(
          fmt::format("no built-in system has a {}, so what it does not time is {}'s", file.hardware, system.name));
  }
  return system;
}

void settle_nodes(std::vector<MeasurementFile>& files, System& system, bool is_given) {
  int most_on_a_node = 0;
  int most_when_spanning = 0;
  for (const MeasurementFile& file : files) {
    most_on_a_node = std::max(most_on_a_node, file.ranks_per_node);
    most_when_spanning = std::max(most_when_spanning, file.ranks_per_node);
    for (const Measurement& row : file.rows) {
      if (!file.times_whole_jobs || row.flags.contains("stride")) continue;
      const int on_a_node = std::min(count_of(row, "ranks"), count_of(row, "ranks-per-node"));
      most_on_a_node = std::max(most_on_a_node, on_a_node);
      if (count_of(row, "ranks") > on_a_node) most_when_spanning = std::max(most_when_spanning, on_a_node);
    }
  }
  // A job that spans nodes fills them, unless it times the NICs with one rank on each.
  const bool is_shown = most_when_spanning > 1 && most_when_spanning == most_on_a_node;
  if (!is_given && is_shown && system.host_ranks > 0 && spans_a_network(files, system, most_on_a_node))
    system.host_ranks = 0;
  const bool has_small_domain = system.host_ranks == 0 && system.link.ranks < most_ranks;
  if (!is_given && has_small_domain && (is_shown || most_on_a_node > system.link.ranks) &&
      system.link.ranks != most_on_a_node) {
    system.link.ranks = most_on_a_node;
    system.basis["link.ranks"] = Basis::measured;
  }
  if (is_given || is_shown || (system.basis.contains("link.ranks") && system.basis.at("link.ranks") == Basis::measured))
    return;
  for (const MeasurementFile& file : files) require_placement(file, system, most_on_a_node);
}

}  // namespace fusesim
