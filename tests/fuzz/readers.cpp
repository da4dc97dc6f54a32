#include "fusesim/tests/fuzz/readers.hpp"

#include <sqlite3.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/inputs.hpp"
#include "fusesim/kernels/numbers/npy.hpp"
#include "fusesim/models/cases/case_file.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/models/routing/routing_file.hpp"
#include "fusesim/models/sharding/chain.hpp"
#include "fusesim/models/sharding/chain_op.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/replay/changes.hpp"
#include "fusesim/sim/study/point.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/chrome_trace.hpp"
#include "fusesim/traces/read/kernel_table.hpp"
#include "fusesim/traces/read/read_trace.hpp"
#include "fusesim/traces/read/sqlite_file.hpp"

namespace fusesim::test {
namespace {

Catalog& built_in_systems() {
  static Catalog catalog;
  return catalog;
}

void lower_all(const Query& query) {
  for (const ScheduleKind* kind : schedules_to_compare(query)) lower(query, *kind);
}

/// Such ops are skipped, since routing many tokens is slow for good reason.
bool routes_tokens(const std::string& op) { return find_op(op).has_option("routing"); }

void fuzz_measurements(const std::string& path) {
  const MeasurementFile file = read_measurements(path);
  file.warnings();
  if (!file.rows.empty() && !routes_tokens(file.rows.back().op)) file.rows.back().query(built_in_systems());
}

void fuzz_system(const std::string& path) {
  Catalog catalog;
  to_json(*catalog.load(path));
  lower_all(
      parse_query("gemm-rs", {{"system", path}, {"ranks", "2"}, {"m", "256"}, {"n", "256"}, {"k", "256"}}, catalog));
}

void fuzz_trace(const std::string& path) {
  std::vector<std::string> warnings;
  Trace trace = analyse(read_trace({path}, {}, warnings));
  const Windows windows = same_window(trace, trace.time);
  for (int rank = 0; rank < std::ssize(windows); ++rank) figures_of(trace, rank, windows[rank]);
  kernel_totals(trace, windows);
  stragglers_in(trace, windows);
  to_chrome_trace(trace.timeline);
  const replay::Workload workload = replay::workload_of(std::move(trace));
  verdict_of(workload.recorded, workload.graph, time_moments(workload.graph)).sentence();
}

/// The bytes of the database that this SQL makes, as far as it is valid. It can touch no file, and must end soon.
std::string database_of(const std::string& sql) {
  sqlite3* database = nullptr;
  sqlite3_open(":memory:", &database);
  const std::unique_ptr<sqlite3, int (*)(sqlite3*)> cleanup(database, sqlite3_close);
  sqlite3_exec(database, "PRAGMA page_size = 512", nullptr, nullptr, nullptr);
  const auto authorise = [](void*, int action, auto...) {
    return action == SQLITE_ATTACH || action == SQLITE_PRAGMA || action == SQLITE_FUNCTION ? SQLITE_DENY : SQLITE_OK;
  };
  sqlite3_set_authorizer(database, authorise, nullptr);
  constexpr int most_instructions = 100'000;
  sqlite3_progress_handler(
      database, most_instructions, [](void*) { return 1; }, nullptr);
  sqlite3_exec(database, sql.c_str(), nullptr, nullptr, nullptr);
  sqlite3_set_authorizer(database, nullptr, nullptr);
  sqlite3_int64 size = 0;
  const std::unique_ptr<unsigned char, void (*)(void*)> bytes(sqlite3_serialize(database, "main", &size, 0),
                                                              sqlite3_free);
  return bytes ? std::string(bytes.get(), bytes.get() + size) : "";
}

/// The file is a database, or the SQL that makes one. Mutated SQL gives valid databases with strange values.
void fuzz_nsight(const std::string& path) {
  const std::string input = read_file(path, 1'000'000);
  if (is_sqlite(input)) return fuzz_trace(path);
  static const int file = memfd_create("export", MFD_CLOEXEC);
  const std::string bytes = database_of(input);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) std::abort();
  fuzz_trace(fmt::format("/proc/self/fd/{}", file));
}

void fuzz_chakra(const std::string& path) {
  static engine::Worker worker;
  replay::Costs costs(built_in_systems(), worker);
  // The input is linked twice, as two ranks that the file names tell apart.
  namespace fs = std::filesystem;
  const std::string stem = fs::temp_directory_path() / fmt::format("fusesim-fuzz-p{}", getpid());
  std::vector<std::string> links{stem + ".0.et", stem + ".1.et"};
  const auto remove_links = [&](void* /*unused*/) {
    for (const std::string& link : links) fs::remove(link);
  };
  const std::unique_ptr<void, decltype(remove_links)> cleanup(&links, remove_links);
  for (const std::string& link : links) fs::create_symlink(path, link);
  time_moments(replay::chakra_workload(links, "ideal", costs).graph);
}

void fuzz_study(const std::string& path) {
  const Study study = read_study(path);
  study.flags_at(study.points() - 1, built_in_systems());
}

void fuzz_chain(const std::string& path) {
  const auto graph = std::make_shared<const graphs::Graph>(sharding::graph_of(sharding::read_chain(path)));
  if (graph->mesh.ranks() > 16) return;
  lower_all(sharding::with_plan(sharding::sharded_query(*graph, {}, built_in_systems()), dtensor_plan(graph, 8)));
}

void fuzz_config(const std::string& path) {
  const Query query =
      parse_query("model", {{"config", path}, {"tp", "1"}, {"batch", "1"}, {"seq", "2"}}, built_in_systems());
  memory_needed(query);
}

void fuzz_routing(const std::string& path) {
  const bool has_counts = !read_routing_file(path).send_counts.empty();
  Flags flags{{"routing", path}, {"hidden", "64"}};
  if (!has_counts) flags.insert({{"ranks", "2"}, {"tokens", "4"}, {"top-k", "2"}});
  parse_query("moe-dispatch", flags, built_in_systems());
}

void fuzz_cases(const std::string& path) {
  for (const TestCase& each : read_cases(path)) {
    if (!each.op.starts_with("moe")) each.query({}, built_in_systems());
  }
}

/// The file holds an op, and then a flag and its value on each line.
void fuzz_flags(const std::string& path) {
  const std::vector<std::string> lines = split(read_text_file(path, 1000), "\n");
  if (lines.empty() || routes_tokens(lines.front())) return;
  Flags flags;
  for (const std::string& line : std::span(lines).subspan(1))
    flags[line.substr(0, line.find(' '))] = line.substr(line.find(' ') + 1);
  Catalog catalog = built_in_systems();
  memory_needed(parse_query(lines.front(), flags, catalog));
  Study(lines.front()).replace(flags);
}

}  // namespace

const std::map<std::string, std::function<void(const std::string& path)>>& file_readers() {
  static const std::map<std::string, std::function<void(const std::string&)>> readers{
      {"measurements", fuzz_measurements},
      {"system", fuzz_system},
      {"trace", fuzz_trace},
      {"nsight", fuzz_nsight},
      {"kernels", [](const std::string& path) { read_kernel_table(path); }},
      {"chakra", fuzz_chakra},
      {"study", fuzz_study},
      {"chain", fuzz_chain},
      {"config", fuzz_config},
      {"routing", fuzz_routing},
      {"cases", fuzz_cases},
      {"flags", fuzz_flags},
      {"schedule", [](const std::string& path) { lower_all(read_schedule(path).query({}, built_in_systems())); }},
      {"progress", [](const std::string& path) { unpack(read_file(path, 1'000'000)); }},
      {"npy", [](const std::string& path) { kernels::read_npy(path, kernels::host_tensor(2, 3, DType::bf16).view); }}};
  return readers;
}

}  // namespace fusesim::test
