#include <csignal>
#include <nlohmann/json.hpp>

#include "fusesim/base/cores.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/measurement_table.hpp"
#include "fusesim/calibration/logs/measurements.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/progress.hpp"
#include "fusesim/commands/execute/execute_commands.hpp"
#include "fusesim/kernels/bench/bench.hpp"
#include "fusesim/kernels/device/host_memory.hpp"
#include "fusesim/kernels/open_backend.hpp"

namespace fusesim::commands {
namespace {

using kernels::BenchRequest;
using kernels::CaseResult;

/// How long a rank may be silent, in a benchmark's set-up or starved of CPU, before the others consider it dead.
constexpr Seconds patience{60};

std::atomic<bool> interrupted = false;

/// The first signal ends the run cleanly; a second ends it at once.
void note_interruption(int number) {
  interrupted = true;
  std::signal(number, SIG_DFL);
}

void add_gemm(BenchRequest& request, const Query& query) {
  const auto shape = query.op->parts(query).gemm;
  if (!shape) return;
  if (query.dtype == DType::fp4) fail("fp4 can be predicted, but not timed");
  const bool is_known = std::ranges::any_of(request.gemms, [&](const auto& known) {
    return std::tie(known.first.m, known.first.n, known.first.k, known.second) ==
           std::tie(shape->m, shape->n, shape->k, query.dtype);
  });
  if (!is_known) request.gemms.emplace_back(*shape, query.dtype);
}

void add_shapes(BenchRequest& request, const std::string& list) {
  Catalog catalog;
  for (const std::string& shape : split(list, ", ")) {
    const auto sizes = split(lower_case(shape), "x");
    if (sizes.size() != 3) fail("'{}' is not MxNxK, as in 1024x4096x4096", printable(shape));
    for (const DType dtype : request.dtypes.empty() ? std::vector{DType::bf16} : request.dtypes) {
      add_gemm(request,
               parse_query(
                   "gemm",
                   {{"system", "ideal"}, {"m", sizes[0]}, {"n", sizes[1]}, {"k", sizes[2]}, {"dtype", name_of(dtype)}},
                   catalog));
    }
  }
}

void add_table(BenchRequest& request, const std::string& path) {
  Catalog catalog;
  for (Measurement& row : read_queries(path)) {
    // Only the row's shape matters, not the machine that it was meant for.
    for (const char* flag : {"set", "sms", "ranks-per-node"}) row.flags.erase(flag);
    row.flags["system"] = "ideal";
    add_gemm(request, row.query(catalog));
  }
}

BenchRequest request_of(const Arguments& arguments) {
  BenchRequest request{.output = *arguments.option("output"),
                       .only = split(arguments.option("only").value_or(""), ", "),
                       .interrupted = &interrupted};
  at_place("--budget", [&] {
    const std::string text = arguments.option("budget").value_or("60");
    request.budget = Seconds(text.ends_with('s') ? parse_quantity(text, Quantity::time) : parse_number(text));
    if (request.budget <= Seconds{} || request.budget > Seconds(1e7)) fail("{} is no possible number of seconds", text);
  });
  at_place("--dtype", [&] {
    for (const std::string& name : split(arguments.option("dtype").value_or(""), ", "))
      request.dtypes.push_back(parse_dtype(name));
    if (std::ranges::count(request.dtypes, DType::fp4) > 0) fail("fp4 can be predicted, but not timed");
  });
  if (arguments.has("shapes")) at_place("--shapes", [&] { add_shapes(request, *arguments.option("shapes")); });
  if (arguments.has("table")) add_table(request, *arguments.option("table"));
  if ((arguments.has("shapes") || arguments.has("table")) && request.gemms.empty())
    fail("--shapes or --table names no GEMM");
  return request;
}

struct BenchedMachine {
  std::shared_ptr<kernels::Backend> backend;
  kernels::BenchResult timings;
  bool has_own_gemms = false;
};

void write_json(const BenchedMachine& machine, const Write& write) {
  if (machine.backend->process() != 0) return;
  const kernels::BenchResult& result = machine.timings;
  Json document = json_document("bench");
  document.update({{"output", result.file},
                   {"hardware", machine.backend->describe()},
                   {"interrupted", result.interrupted},
                   {"skipped", result.skipped}});
  for (const CaseResult& each : result.cases) {
    Json entry{{"name", each.name}, {"time_us", json_microseconds(each.time)}};
    if (const auto share = kernels::share_of_yardstick(each, result)) entry["share_of_yardstick"] = *share;
    document["benchmarks"].push_back(std::move(entry));
  }
  write(json_text(document));
}

void print_text(const BenchedMachine& machine) {
  const kernels::Backend& backend = *machine.backend;
  if (backend.process() != 0) return;
  const kernels::BenchResult& result = machine.timings;
  Rows rows{{"benchmark", "median", "rate", "of its yardstick"}};
  size_t unlisted = 0;
  for (const CaseResult& each : result.cases) {
    const auto share = kernels::share_of_yardstick(each, result);
    if (each.name.starts_with("gemm/") && !share && !machine.has_own_gemms) {
      ++unlisted;
      continue;
    }
    std::string rate;
    if (each.bytes > 0) rate = fmt::format("{:.3g} GB/s", each.bytes / each.time.count() / 1e9);
    if (each.flops > 0) rate = fmt::format("{:.0f} GFLOP/s", each.flops / each.time.count() / 1e9);
    rows.push_back({each.name, format_time(each.time), rate,
                    share ? fmt::format("{:.0f}% of {}", 100 * *share, each.flops > 0 ? "sgemm" : "memcpy") : ""});
  }
  fmt::print("{}\n\n{}", backend.describe(), format_table(rows, "<>>>"));
  if (unlisted > 0) fmt::print("and {} more GEMMs\n", unlisted);
  if (!result.skipped.empty()) {
    fmt::print("{} were left out, such as {}, {}\n", result.skipped.size(), result.skipped.front(),
               result.interrupted ? "as the run was interrupted" : "for the budget or the memory");
  }
  fmt::print("\nWrote {0}; next: fusesim calibrate {0} --base {1} -o this-machine.json\n", printable(result.file),
             backend.name() == "cpu" ? "cpu" : "SYSTEM");
}

BenchedMachine run_bench(const Arguments& arguments) {
  BenchRequest request = request_of(arguments);
  constexpr double usual_operands = 1 << 30;
  kernels::require_address_space(usual_operands, usable_cores() + 1);
  const std::shared_ptr backend = kernels::open_backend(arguments.option("device").value_or("cpu"), patience);
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, note_interruption);
  Progress progress(request.budget);
  if (backend->process() == 0)
    request.progress = [&](size_t done, size_t all, const std::string& name) {
      progress.count(done, all, "timings", name);
    };
  return {backend, kernels::bench(request, *backend), !request.gemms.empty()};
}

}  // namespace

Command bench_command() {
  return {
      .name = "bench",
      .summary = bench_summary,
      .run = answering(run_bench),
      .examples = {"fusesim bench --device cpu -o bench.json", "mpirun -np 2 fusesim bench -o bench.json --budget 120",
                   "fusesim bench --device cuda --shapes 8192x7168x8192 --dtype bf16,fp8 -o mine.json"},
      .options = {{"device", "cpu|cuda", "default cpu"},
                  output_flag("output", "FILE", "Google Benchmark's JSON"),
                  {"budget", "SECONDS", "default 60"},
                  {"dtype", "DTYPES", "of the GEMMs, with commas between"},
                  {"shapes", "MxNxK,...", "times only these GEMMs"},
                  {"table", "FILE", "times only the GEMMs of a measurement table, which need not have times"},
                  {"only", "NAMES", "times only the benchmarks whose names begin with one of these"}},
      .required = {"output"}};
}

}  // namespace fusesim::commands
