#include "fusesim/calibration/logs/inputs.hpp"

#include <filesystem>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/measurement_table.hpp"
#include "fusesim/calibration/logs/nccl_transports.hpp"
#include "fusesim/calibration/logs/readers.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

void read_json_file(std::string_view text, const LogHints& hints, MeasurementFile& file) {
  at_place(file.path, [&] {
    read_json(text, [&](const Json& document) {
      if (read_google_benchmark(document, file) || read_nccl_json(document, hints, file) ||
          read_nvbandwidth_json(document, file))
        return;
      fail(
          R"(this JSON is neither Google Benchmark's, which has "benchmarks", nor that of nccl-tests, rccl-tests or nvbandwidth)");
    });
  });
}

void read_text(std::string_view text, const LogHints& hints, MeasurementFile& file) {
  // Ascend's profiler also has an op-name column, so a second column must match.
  if (has_csv_column(text, "op-name") && (has_csv_column(text, "latency") || has_csv_column(text, "kernel-source")))
    return read_aiconfigurator_table(text, file);
  if (has_csv_column(text, "up-proj-us")) return read_infersim_table(text, file);
  if (has_csv_column(text, "n-expanded-embd")) return read_vidur_table(text, file);
  if (has_csv_column(text, "inplace") && has_csv_column(text, "numcycle")) return read_rccl_table(text, hints, file);
  if (has_csv_column(text, "op")) return read_measurement_table(text, file);
  // One job's log often holds the output of several programs.
  const LogLines lines = at_place(file.path, [&] { return lines_of_log(text); });
  read_topology(lines, file);
  read_peer_test(lines, file);
  read_nvbandwidth_log(lines, file);
  read_deepep_log(lines, hints, file);
  read_mori_log(lines, hints, file);
  read_nccl_log(lines, detours_in(text), hints, file);
  read_hccl_log(lines, hints, file);
  if (!file.formats.empty() || !file.faults.empty()) return;
  fail(
      "{}: it holds no rows of nccl-tests, rccl-tests, hccl_test, DeepEP's or MORI's tests, nvbandwidth, "
      "p2pBandwidthLatencyTest or nvidia-smi topo -m, and no header line with a column named 'op'",
      file.path);
}

/// Hashes the parsed rows and not the text, since a job's output repeats its log among other lines.
std::string digest_of(const MeasurementFile& file) {
  Digest digest;
  digest.add(file.rows.empty() && file.probes.empty() ? file.path : file.hardware);
  for (const auto* rows : {&file.rows, &file.probes}) {
    for (const Measurement& row : *rows) {
      digest.add(fmt::format("{} {} {}", row.op, row.source, row.time.count()));
      for (const auto& [name, value] : row.flags) digest.add(value);
    }
  }
  // Like nodes may print the same rounded times.
  std::set<const LoggedRun*> runs{nullptr};
  for (const Measurement& row : file.rows) {
    if (!runs.insert(row.run.get()).second) continue;
    for (const std::string& host : row.run->hosts) digest.add(host);
  }
  // Matrices with one median may still differ in a slow pair.
  for (const PairRates& matrix : file.pair_rates) {
    for (const auto& [pair, rate] : matrix.rates) digest.add(fmt::format("{}", rate));
  }
  return digest.text();
}

}  // namespace

LogHints parse_log_hints(const Flags& options) {
  LogHints hints;
  if (options.contains("op")) {
    hints.collective = collective_named_in(options.at("op"));
    if (!hints.collective)
      fail("--op: '{}' is no collective, such as all-gather or all-to-all", printable(options.at("op")));
  }
  for (const auto& [name, count] : {std::pair{"ranks", &hints.ranks}, {"ranks-per-node", &hints.ranks_per_node}}) {
    const auto given = options.find(name);
    if (given == options.end()) continue;
    *count =
        at_place("--" + given->first, [&] { return static_cast<int>(parse_integer(given->second, 1, most_ranks)); });
  }
  return hints;
}

MeasurementFile read_measurements(const std::string& path, const LogHints& hints) {
  const std::string text = read_text_file(path, largest_measurement_file);
  MeasurementFile file{path};
  const bool is_json = trim(text).starts_with('{');
  if ((is_json || trim(text).starts_with('[')) && text.find(R"("inPlace")") != std::string::npos) {
    read_rccl_json(text, hints, file);
  } else if (is_json) {
    read_json_file(text, hints, file);
  } else {
    read_text(text, hints, file);
  }
  if (file.rows.empty() && file.probes.empty() && !file.faults.empty()) throw Error(file.faults.front());
  return file;
}

bool holds_measurements(const std::string& path) {
  std::error_code ignored;
  try {
    return fs::is_regular_file(path, ignored) && read_measurements(path, {Collective::all_gather, 2}).size() > 0;
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::string> read_inputs(const std::vector<std::string>& paths, const LogHints& hints,
                                     const std::function<void(MeasurementFile)>& take,
                                     const std::function<bool(const std::string&)>& is_read_elsewhere) {
  std::vector<std::string> errors;
  std::set<fs::path> seen;
  std::map<std::string, std::string> by_content;
  for (const std::string& path : paths) {
    std::error_code ignored;
    const bool is_folder = fs::is_directory(path, ignored);
    for (const std::string& name : is_folder ? files_below(path) : std::vector{path}) {
      if (const fs::path real = fs::canonical(name, ignored); !real.empty() && !seen.insert(real).second) {
        errors.push_back(printable(name) + ": it is given twice, and counts once");
        continue;
      }
      try {
        if (is_read_elsewhere && is_read_elsewhere(name)) continue;
        MeasurementFile file = read_measurements(name, hints);
        const auto [first, is_new] = by_content.try_emplace(digest_of(file), name);
        is_new
            ? take(std::move(file))
            : errors.push_back(printable(fmt::format("{}: it is a copy of {}, and counts once", name, first->second)));
      } catch (const Error& error) {
        if (!is_folder) throw;
        forget_input(name);
        errors.push_back(printable(error.what()));
      }
    }
  }
  return errors;
}

}  // namespace fusesim
