#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/nccl_run.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// The output of nccl-tests -J. It holds the job's whole environment, which is never looked at.

namespace fusesim {
namespace {

/// nccl-tests prints six decimals.
constexpr double rounding = 0.5e-6;

bool is_checked(const Json& timing) { return timing.contains("nwrong") && timing["nwrong"].is_number(); }

void read_result(const Json& result, const std::string& place, NcclRun& run, MeasurementFile& file) {
  const Json in_place = result.value("in_place", Json());
  const Json timing = result.value("out_of_place", Json()).is_object() ? result["out_of_place"] : in_place;
  const int element = nccl_element_size(result.value("type", ""));
  if (element == 0 || !timing.contains("time") || !timing["time"].is_number()) {
    return file.set_aside("it has no time on the device, or an unknown type", place);
  }
  const auto count = [&](const char* key) { return parse_integer(result.at(key).dump(), 0, int64_t{1} << 50); };
  const Json root = result.value("root", Json("-1"));
  run.rows.push_back({.place = place,
                      .size = count("size"),
                      .count = count("count"),
                      .element = element,
                      .reduces = result.value("redop", "none") != "none",
                      .has_root = root.dump().find('-') == std::string::npos,
                      .microseconds = {timing["time"], 0},
                      .algorithm_bandwidth = {timing.at("alg_bw"), rounding},
                      .bus_bandwidth = {timing.at("bus_bw"), rounding},
                      .is_checked = is_checked(timing),
                      .is_checked_in_place = is_checked(in_place),
                      .is_wrong = is_checked(timing) && timing["nwrong"] > 0});
}

}  // namespace

bool read_nccl_json(const Json& document, const LogHints& hints, MeasurementFile& file) {
  if (!document.contains("results") || !(document.contains("config") || document.contains("args"))) return false;
  NcclRun run;
  if (const Json args = document.value("args", Json::array()); !args.empty()) {
    const std::string program = args.front();
    if (program.find("_perf") != std::string::npos) run.program = program.substr(program.rfind('/') + 1);
  }
  const Json config = document.value("config", Json::object());
  run.is_aggregated = config.value("aggregated_iterations", 1.0) > 1;
  const std::string blocking = flag_text(config.value("blocking_collectives", Json(0)));
  run.is_blocking = blocking != "0" && blocking != "no" && blocking != "false";
  for (const Json& device : config.value("devices", Json::array())) {
    const auto number = [&](const char* key) {
      return static_cast<int>(std::clamp(device.value(key, 0.0), 0.0, most_ranks - 1.0));
    };
    run.devices.push_back({number("rank"), number("group"), device.value("hostname", ""), number("device"),
                           device.value("device_hex", ""), device.value("device_info", "")});
  }
  // Only the first device of each process is listed.
  const auto gpus_per_process =
      static_cast<int>(std::clamp(config.value("ngpus", 1.0) * config.value("nthreads", 1.0), 1.0, 64.0));
  if (run.devices.size() * gpus_per_process > most_ranks) fail("it lists more than {} devices", most_ranks);
  for (size_t index = 0, processes = run.devices.size(); run.devices.size() < processes * gpus_per_process; ++index) {
    NcclDevice next = run.devices[index];
    ++next.rank;
    ++next.number;
    run.devices.push_back(next);
  }
  std::ranges::stable_sort(run.devices, {}, &NcclDevice::rank);

  int index = 0;
  for (const Json& result : document["results"])
    read_result(result, fmt::format("{}: result {}", file.path, ++index), run, file);
  if (index == 0) fail("the run has no results");
  add_nccl_run(run, hints, file);
  file.formats.insert("nccl-tests");
  file.times_whole_jobs = true;
  return true;
}

}  // namespace fusesim
