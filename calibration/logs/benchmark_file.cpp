#include <nlohmann/json.hpp>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/readers.hpp"

namespace fusesim {
namespace {

constexpr int format_version = 1;

Seconds time_of(const Json& entry) {
  const Seconds time =
      entry.contains("median_us")
          ? Seconds(Microseconds(entry["median_us"].get<double>()))
          : entry.at("real_time").get<double>() *
                Seconds(parse_quantity("1" + entry.at("time_unit").get<std::string>(), Quantity::time));
  if (!(time > Seconds{} && time < Seconds(1e9))) fail("{} us is no possible time", in_microseconds(time));
  return time;
}

void read_entry(const Json& entry, MeasurementFile& file, std::set<std::string>& foreign) {
  static const std::set<std::string> gbench_arguments{"iterations", "repeats", "min_time", "min_warmup_time",
                                                      "threads"};
  // Means and deviations of repetitions are skipped, since the file also lists the repetitions themselves.
  if (entry.value("run_type", "") == "aggregate" || entry.value("error_occurred", false)) return;
  const std::string name = entry.at("name");
  const std::vector<std::string> parts = split(name, "/");
  Measurement row{.place = fmt::format("{}: {}", file.path, printable(name)), .op = parts.empty() ? "" : parts.front()};
  // Some kernels of `bench` have the name of an op, but not that op's sizes.
  if (name.starts_with("grouped-gemm/groups:") || name.find("/positions:") != std::string::npos)
    row.op += " as a bare kernel";
  const bool is_op = std::ranges::count(all_ops(), row.op, &Op::name) > 0;
  if (!is_op && std::ranges::count(probe_names, row.op) == 0) {
    foreign.insert(printable(row.op));
    return file.set_aside("no model reads such benchmarks", row.place);
  }
  for (const std::string& part : parts) {
    const size_t colon = part.find(':');
    if (colon != std::string::npos && !gbench_arguments.contains(part.substr(0, colon))) {
      row.flags[canonical_name(part.substr(0, colon))] = part.substr(colon + 1);
    }
  }
  row.time = at_place(printable(name), [&] { return time_of(entry); });
  if (!is_op && entry.contains("bytes")) row.flags.emplace("bytes", entry["bytes"].dump());
  (is_op ? file.rows : file.probes).push_back(std::move(row));
}

}  // namespace

bool read_google_benchmark(const Json& document, MeasurementFile& file) {
  if (!document.contains("benchmarks")) return false;
  const Json context = document.value("context", Json::object());
  const std::string version = context.value("fusesim_format", "1");
  file.device = context.value("fusesim_device", "");
  if (file.device == "cuda") file.name_hardware(context.value("fusesim_hardware", ""));
  if (parse_number(version) > format_version)
    fail("version {} is newer than this fusesim reads; upgrade fusesim", version);
  std::set<std::string> foreign;
  for (const Json& entry : document["benchmarks"]) read_entry(entry, file, foreign);
  if (file.rows.empty() && file.probes.empty()) {
    fail("no benchmark here is of a kernel that fusesim fits (it has {}); write one with `fusesim bench`",
         foreign.empty() ? "none at all" : join(std::vector(foreign.begin(), foreign.end())).substr(0, 200));
  }
  file.formats.insert("Google Benchmark");
  return true;
}

}  // namespace fusesim
