#include <nlohmann/json.hpp>
#include <set>

#include "fusesim/base/launcher.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/calibration/logs/measurement_table.hpp"
#include "fusesim/calibration/logs/measurements.hpp"
#include "fusesim/commands/common/op_options.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/execute/execute_commands.hpp"
#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/golden/golden.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/traces/chrome_trace.hpp"
#include "fusesim/traces/overlap.hpp"

namespace fusesim::commands {
namespace {

using kernels::RunRequest;
using kernels::ScheduleRun;

int64_t integer_option(const Arguments& arguments, const std::string& name, int64_t usual, int64_t least,
                       int64_t most) {
  return at_place("--" + name,
                  [&] { return parse_integer(arguments.option(name).value_or(std::to_string(usual)), least, most); });
}

/// The query's flags with `run`'s default: on the CPU the system is `cpu`, where `predict` assumes a node of H100s.
Flags completed_flags(const Arguments& arguments) {
  Flags flags = arguments.query;
  for (const char* name : {"measured", "launch", "straggler"}) {
    if (flags.contains(name)) fail("--{}: this only changes a prediction; leave it out of run", name);
  }
  if (lower_case(arguments.option("device").value_or("cpu")) == "cpu") flags.emplace("system", "cpu");
  return flags;
}

/// Everything that one `run` command executes.
struct Plan {
  Flags flags;
  std::vector<RunRequest> requests;
  std::vector<kernels::GoldenWriter> writers;
  bool has_several_cases = false;
};

/// The result of one request. Its timelines are dropped, since there may be many requests.
struct RequestResult {
  RunRequest request;
  std::vector<ScheduleRun> runs;
  std::vector<Seconds> exposed;  ///< The exposed communication of each run.

  bool has_serial() const { return runs.front().kind == &request.query.op->schedules.front(); }
  double speedup(const ScheduleRun& run) const { return run.time > Seconds{} ? runs.front().time / run.time : 1; }
  bool blames_own_schedule(const ScheduleRun& run) const {
    return request.query.asks_for_own_schedule() && run.kind == request.query.schedule;
  }
};

struct RunResult {
  /// Under mpirun the other processes wait for this one until its back end closes, so it can still print.
  std::shared_ptr<kernels::Backend> backend;
  std::vector<RequestResult> requests;  ///< Empty in all but the first process.
  size_t printed = 0;                   ///< So many of those have been printed already.
  bool has_several_cases = false;
  std::vector<std::string> written;  ///< The folders of golden files.
  bool ok = true;
};

constexpr const char* rounding_advice =
    "Its check passed, so it may round more often than serial does; keep partial results in fp32.";

bool serves(const ScheduleKind& kind, const Query& query) {
  try {
    make_schedule(query, kind).program(0, /*with_promises=*/false);
    return true;
  } catch (const TooLarge&) {
    return false;
  }
}

/// The request for an op or a schedule file. A matrix of send counts implies its own number of ranks.
RunRequest op_request(const Arguments& arguments, Flags& flags, uint64_t seed, Catalog& catalog) {
  if (arguments.operands.empty()) fail("name an op, as in: fusesim run ag-gemm --m 512 --n 512 --k 512");
  const bool is_a_file = names_schedule(arguments.subject());
  if ((is_a_file || flags.contains("own")) && arguments.has("csv"))
    fail("--csv: a measurement table holds only built-in schedules");
  if (!is_a_file) {
    const Op& op = find_op(arguments.subject());
    if (op.implied_flags) flags.merge(op.implied_flags(flags));
    flags.emplace("ranks", std::to_string(launched_as().value_or(std::pair{0, op.usual_ranks.value_or(2)}).second));
  }
  RunRequest request{parse_op_or_schedule(arguments.subject(), flags, catalog)};
  request.schedules = schedules_to_compare(request.query);
  if (request.query.asks_for_own_schedule())
    std::erase_if(request.schedules,
                  [&](const ScheduleKind* kind) { return !kind->is_own && !serves(*kind, request.query); });
  request.fill_input = kernels::random_inputs(seed);
  return request;
}

void plan_cases(const Arguments& arguments, const std::vector<TestCase>& cases, uint64_t seed, Catalog& catalog,
                Plan& plan) {
  plan.has_several_cases = cases.size() > 1;
  for (const char* name : {"trace", "csv", "save", "inputs"}) {
    if (arguments.has(name) && (cases.size() > 1 || std::string_view(name) == "csv"))
      fail("--{}: it does not go with {}", name,
           cases.size() > 1 ? "several cases; choose one with --case-index" : "a test case");
  }
  std::set<std::string> folders;
  for (const TestCase& test : cases) {
    if (!arguments.has("write-golden")) {
      plan.requests.push_back(kernels::case_request(test, plan.flags, seed, catalog));
      continue;
    }
    const kernels::GoldenWriter& writer = plan.writers.emplace_back(test, plan.flags, seed, catalog);
    if (!folders.insert(writer.folder("")).second)
      fail("{}: an earlier case has the same operation, file name, case_index and case_name, and so the same folder",
           test.place);
    plan.requests.insert(plan.requests.end(), writer.requests().begin(), writer.requests().end());
  }
}

Plan plan_of(const Arguments& arguments) {
  Catalog catalog;
  Plan plan{completed_flags(arguments)};
  const auto seed = static_cast<uint64_t>(integer_option(arguments, "seed", 0, 0, int64_t{1} << 32));
  const std::vector<TestCase> cases = chosen_cases(arguments);
  if (arguments.has("write-golden") &&
      (cases.empty() || arguments.has("inputs") || launched_as().value_or(std::pair{0, 1}).second > 1))
    fail("--write-golden: it needs a file or folder of test cases in place of the op, and neither --inputs nor mpirun");
  if (const auto folder = arguments.option("golden")) {
    if (!arguments.operands.empty() || arguments.has("inputs") || arguments.has("csv"))
      fail("--golden takes no OP, --inputs or --csv");
    plan.requests = kernels::golden_requests(*folder, plan.flags, catalog);
  } else if (cases.empty()) {
    plan.requests = {op_request(arguments, plan.flags, seed, catalog)};
  } else {
    plan_cases(arguments, cases, seed, catalog, plan);
  }
  for (RunRequest& request : plan.requests) {
    if (arguments.has("inputs")) request.fill_input = kernels::npy_inputs(*arguments.option("inputs"));
    request.check_all |= arguments.has("check-all");
    request.repeats = static_cast<int>(integer_option(arguments, "repeats", request.repeats, 1, 10'000));
  }
  plan.requests.front().save_folder = arguments.option("save");
  return plan;
}

/// The run of the schedule that was asked for, or else the fastest run.
const ScheduleRun& chosen_of(const RunRequest& request, const std::vector<ScheduleRun>& runs) {
  return request.query.schedule != nullptr ? runs.back() : *std::ranges::min_element(runs, {}, &ScheduleRun::time);
}

Seconds exposed_of(const ScheduleRun& run) {
  int64_t most = 0;
  for (const RankTimeline& rank : run.timeline.ranks) most = std::max(most, measure_overlap(rank).exposed_ns());
  return std::chrono::nanoseconds(most);
}

std::string numbers_text(const kernels::Verdict& verdict) {
  if (verdict.wrong > 0) return "WRONG";
  const std::string count = fmt::format("all {}", verdict.elements);
  return verdict.worst == 0 ? "exact: " + count
                            : fmt::format("right: {}, at most {:.0f}% of the tolerance", count, 100 * verdict.worst);
}

const char* transport_of(const kernels::Backend& backend) {
  return backend.name() == "cuda" ? "CUDA streams" : (backend.processes() > 1 ? "MPI" : "threads");
}

Json json_of(const RequestResult& result, const kernels::Backend& backend) {
  const auto& [request, runs, exposed] = result;
  const ScheduleRun& chosen = chosen_of(request, runs);
  Json document = json_document("run");
  document.update({{"op", request.query.op->name},
                   {"device", backend.name()},
                   {"transport", transport_of(backend)},
                   {"ranks", devices_of(request.query)},
                   {"ok", true},
                   {"schedule", chosen.kind->name},
                   {"time_us", json_microseconds(chosen.time)}});
  if (result.has_serial()) document["serial_us"] = json_microseconds(runs.front().time);
  for (size_t index = 0; index < runs.size(); ++index) {
    const ScheduleRun& run = runs[index];
    const kernels::Verdict& verdict = run.verdict;
    Json entry{{"name", run.kind->name},
               {"ok", verdict.wrong == 0},
               {"time_us", json_microseconds(run.time)},
               {"exposed_comm_us", json_microseconds(exposed[index])},
               {"elements", verdict.elements},
               {"compared", verdict.compared},
               {"wrong", verdict.wrong}};
    if (result.has_serial()) entry["speedup"] = result.speedup(run);
    if (verdict.wrong > 0) {
      document["ok"] = false;
      entry["first_wrong"] = verdict.first_wrong;
      if (result.blames_own_schedule(run)) document["advice"] = rounding_advice;
    }
    document["schedules"].push_back(std::move(entry));
  }
  if (!request.variant.empty()) document["variant"] = request.variant;
  return document;
}

/// Several cases become a list. The further variants of a golden case go inside the first variant's document.
Json json_of(const RunResult& result) {
  std::vector<Json> documents;
  documents.reserve(result.requests.size());
  for (const RequestResult& each : result.requests) documents.push_back(json_of(each, *result.backend));
  Json document = result.has_several_cases ? json_document("runs") : documents.front();
  document["ok"] = result.ok;
  if (result.has_several_cases) document["cases"] = documents;
  if (!result.has_several_cases && documents.size() > 1)
    document["variants"] = std::vector(documents.begin() + 1, documents.end());
  if (!result.written.empty()) document["written"] = result.written;
  return document;
}

void write_json(const RunResult& result, const Write& write) {
  if (result.backend->process() == 0) write(json_text(json_of(result)));
}

void print_runs(const RequestResult& result, const kernels::Backend& backend) {
  const auto& [request, runs, exposed] = result;
  const Query& query = request.query;
  Rows rows{{"schedule", "time", "fastest - slowest", "speed-up", "exposed comm", "numbers"}};
  std::string faults;
  for (size_t index = 0; index < runs.size(); ++index) {
    const ScheduleRun& run = runs[index];
    rows.push_back({run.kind->name, format_time(run.time),
                    fmt::format("{} - {}", format_time(run.fastest), format_time(run.slowest)),
                    result.has_serial() ? fmt::format("{:.2f}x", result.speedup(run)) : "", format_time(exposed[index]),
                    numbers_text(run.verdict)});
    if (run.verdict.wrong == 0) continue;
    faults += fmt::format("{}: {} wrong; {}\n", run.kind->name, run.verdict.wrong, run.verdict.first_wrong);
    if (result.blames_own_schedule(run)) faults += fmt::format("{}\n", rounding_advice);
  }
  fmt::print("{}{} on {}, {} rank(s) over {}, {}; median of {}\n\n{}{}", query.op->name,
             request.variant.empty() ? "" : fmt::format(" ({})", request.variant), backend.name(), devices_of(query),
             transport_of(backend), name_of(query.dtype), request.repeats, format_table(rows, "<>>>><"),
             faults.empty() ? "" : "\n" + faults);
}

/// Prints the requests that are new, and returns how many there are in all.
size_t print_requests(const RunResult& result) {
  for (size_t index = result.printed; index < result.requests.size(); ++index) {
    if (index > 0) fmt::print("\n");
    print_runs(result.requests[index], *result.backend);
  }
  std::fflush(stdout);
  return result.requests.size();
}

void print_text(const RunResult& result) {
  print_requests(result);
  for (const std::string& folder : result.written) fmt::print("wrote {}\n", printable(folder));
}

std::vector<Measurement> measurements_of(const RunRequest& request, const Flags& flags,
                                         const std::vector<ScheduleRun>& runs) {
  std::vector<Measurement> rows;
  for (const ScheduleRun& run : runs) {
    Measurement& row = rows.emplace_back(Measurement{.op = request.query.op->name, .flags = flags, .time = run.time});
    row.flags["schedule"] = run.kind->name;
    // A reader takes a row without this for one device's kernel.
    if (row.op == "attention") row.flags.emplace("pass", "forward");
    if (&run != &runs.front()) row.serial = runs.front().time;
  }
  return rows;
}

/// A row of a table claims to have been measured on its system, with its settings.
void require_recordable(const Arguments& arguments, const Query& query) {
  if (!query.settings.empty()) fail("--set does not change this machine, so its times cannot be recorded under it");
  require_kind_of_device(*query.system, lower_case(arguments.option("device").value_or("cpu")));
  require_appendable(*arguments.option("csv"));
}

void keep(RunResult& result, const RunRequest& request, std::vector<ScheduleRun> runs) {
  RequestResult& kept = result.requests.emplace_back(RequestResult{request, std::move(runs)});
  for (ScheduleRun& run : kept.runs) {
    kept.exposed.push_back(exposed_of(run));
    run.timeline = Timeline();
  }
}

RunResult run_on_ranks(const Arguments& arguments) {
  const Plan plan = plan_of(arguments);
  const Seconds timeout(integer_option(arguments, "timeout", 20, 1, 1'000'000));
  if (arguments.has("csv")) at_place("--csv", [&] { require_recordable(arguments, plan.requests.front().query); });

  RunResult result{.backend = kernels::open_backend(arguments.option("device").value_or("cpu"), timeout),
                   .has_several_cases = plan.has_several_cases};
  const bool is_first = result.backend->process() == 0;
  for (const RunRequest& request : plan.requests) {
    std::vector<ScheduleRun> runs = run_schedules(request, *result.backend);
    result.ok &= std::ranges::all_of(runs, [](const ScheduleRun& each) { return each.verdict.wrong == 0; });
    if (!is_first) continue;
    if (arguments.has("trace") && result.requests.empty())
      write_file(*arguments.option("trace"), to_chrome_trace(chosen_of(request, runs).timeline));
    if (arguments.has("csv") && result.ok)
      append_measurements(*arguments.option("csv"), measurements_of(request, plan.flags, runs));
    keep(result, request, std::move(runs));
    if (arguments.prints_cases_at_once) result.printed = print_requests(result);
  }
  for (size_t index = 0; is_first && result.ok && index < plan.writers.size(); ++index) {
    const std::string root = *arguments.option("write-golden");
    plan.writers[index].write(root);
    result.written.push_back(plan.writers[index].folder(root));
  }
  return result;
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = run_summary,
          .run = answering(run_on_ranks),
          .examples = {"fusesim run ag-gemm --ranks 4 --m 512 --n 1024 --k 256 --trace measured.json",
                       "mpirun -np 2 fusesim run gemm-rs --m 1024 --n 1024 --k 2048 --schedule chunked --csv runs.csv"},
          .operands = Command::Operands::optional,
          .operand = op_operand(),
          .query_flags = Command::QueryFlags::all,
          .options = {{"device", "cpu|cuda",
                       "default cpu; there --system defaults to cpu. --ranks defaults to 2, or to mpirun's"},
                      {"seed", "N", "of the random inputs (default 0)"},
                      {"inputs", "DIR", "reads the inputs from NAME_rank_R.npy or NAME.npy"},
                      {"save", "DIR", "writes the inputs, and the last schedule's outputs, as NAME_rank_R.npy"},
                      {"golden", "DIR", "runs a golden case in place of an op, and compares with its files"},
                      case_index_option(),
                      {"write-golden", "DIR", "writes each test case's files to DIR/OPERATION/FILE/INDEX_NAME"},
                      {"check-all", "", "works out every element, where large products are otherwise projected"},
                      {"repeats", "N", "timed runs of each schedule (default 3)"},
                      {"timeout", "SECONDS", "how long a rank may be silent, or nothing may move (default 20)"},
                      output_flag("trace", "FILE", "writes the chosen schedule's measured timeline, for Perfetto"),
                      output_flag("csv", "FILE", "adds the times to a measurement table")}};
}

}  // namespace fusesim::commands
