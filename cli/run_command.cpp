#include <nlohmann/json.hpp>
#include <set>

#include "fusesim/base/launcher.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/calibration/logs/measurement_table.hpp"
#include "fusesim/calibration/logs/measurements.hpp"
#include "fusesim/cli/commands.hpp"
#include "fusesim/cli/output.hpp"
#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/golden/golden.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/traces/chrome_trace.hpp"
#include "fusesim/traces/overlap.hpp"

namespace fusesim::cli {
namespace {

using kernels::RunRequest;
using kernels::ScheduleRun;

int64_t integer_option(const Arguments& arguments, const std::string& name, int64_t usual, int64_t least,
                       int64_t most) {
  return at_place("--" + name,
                  [&] { return parse_integer(arguments.option(name).value_or(std::to_string(usual)), least, most); });
}

/// With what `run` assumes where `predict` assumes a node of H100s.
Flags completed_flags(const Arguments& arguments) {
  Flags flags = arguments.query;
  for (const char* name : {"measured", "launch", "straggler"}) {
    if (flags.contains(name)) fail("--{}: this only changes a prediction; leave it out of run", name);
  }
  if (lower_case(arguments.option("device").value_or("cpu")) == "cpu") flags.emplace("system", "cpu");
  return flags;
}

/// All that one command runs.
struct Plan {
  Flags flags;
  std::vector<RunRequest> requests;
  std::vector<kernels::GoldenWriter> writers;
  bool is_of_several_cases = false;
};

/// A matrix of send counts has its own number of ranks.
RunRequest op_request(const Arguments& arguments, Flags& flags, uint64_t seed, Catalog& catalog) {
  if (arguments.operands.empty()) fail("name an op, as in: fusesim run ag-gemm --m 512 --n 512 --k 512");
  if (names_schedule(arguments.subject())) {
    if (arguments.has("csv")) fail("--csv: a measurement table holds only built-in schedules");
  } else {
    if (const Op& op = find_op(arguments.subject()); op.implied_flags) flags.merge(op.implied_flags(flags));
    flags.emplace("ranks", std::to_string(launched_as().value_or(std::pair{0, 2}).second));
  }
  RunRequest request{parse_op_or_schedule(arguments.subject(), flags, catalog)};
  request.schedules = schedules_to_compare(request.query);
  request.fill_input = kernels::random_inputs(seed);
  return request;
}

void plan_cases(const Arguments& arguments, const std::vector<TestCase>& cases, uint64_t seed, Catalog& catalog,
                Plan& plan) {
  plan.is_of_several_cases = cases.size() > 1;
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

/// The one that was asked for, or else the fastest.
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

/// Returns the same as JSON.
Json print_runs(const RunRequest& request, const std::vector<ScheduleRun>& runs, const kernels::Backend& backend,
                bool as_json) {
  const Query& query = request.query;
  const bool has_serial = runs.front().kind == &query.op->schedules.front();
  const char* transport = backend.name() == "cuda" ? "CUDA streams" : (backend.processes() > 1 ? "MPI" : "threads");
  const ScheduleRun& chosen = chosen_of(request, runs);
  Json document = json_document("run");
  document.update({{"op", query.op->name},
                   {"device", backend.name()},
                   {"transport", transport},
                   {"ranks", query.placement.ranks},
                   {"ok", true},
                   {"schedule", chosen.kind->name},
                   {"time_us", json_microseconds(chosen.time)}});
  if (has_serial) document["serial_us"] = json_microseconds(runs.front().time);

  Rows rows{{"schedule", "time", "fastest - slowest", "speed-up", "exposed comm", "numbers"}};
  std::string faults;
  for (const ScheduleRun& run : runs) {
    const kernels::Verdict& verdict = run.verdict;
    const double speedup = run.time > Seconds{} ? runs.front().time / run.time : 1;
    rows.push_back({run.kind->name, format_time(run.time),
                    fmt::format("{} - {}", format_time(run.fastest), format_time(run.slowest)),
                    has_serial ? fmt::format("{:.2f}x", speedup) : "", format_time(exposed_of(run)),
                    numbers_text(verdict)});
    Json entry{{"name", run.kind->name},
               {"ok", verdict.wrong == 0},
               {"time_us", json_microseconds(run.time)},
               {"exposed_comm_us", json_microseconds(exposed_of(run))},
               {"elements", verdict.elements},
               {"compared", verdict.compared},
               {"wrong", verdict.wrong}};
    if (has_serial) entry["speedup"] = speedup;
    if (verdict.wrong > 0) {
      document["ok"] = false;
      entry["first_wrong"] = verdict.first_wrong;
      faults += fmt::format("{}: {} wrong; {}\n", run.kind->name, verdict.wrong, verdict.first_wrong);
      if (query.asks_for_own_schedule() && run.kind == query.schedule) {
        document["advice"] =
            "Its check passed, so it may round more often than serial does; keep partial results in fp32.";
        faults += document["advice"].get<std::string>() + "\n";
      }
    }
    document["schedules"].push_back(std::move(entry));
  }
  if (!request.variant.empty()) document["variant"] = request.variant;
  if (as_json) return document;
  fmt::print("{}{} on {}, {} rank(s) over {}, {}; median of {}\n\n{}{}", query.op->name,
             request.variant.empty() ? "" : fmt::format(" ({})", request.variant), backend.name(),
             query.placement.ranks, transport, name_of(query.dtype), request.repeats, format_table(rows, "<>>>><"),
             faults.empty() ? "" : "\n" + faults);
  return document;
}

std::vector<Measurement> measurements_of(const RunRequest& request, const Flags& flags,
                                         const std::vector<ScheduleRun>& runs) {
  std::vector<Measurement> rows;
  for (const ScheduleRun& run : runs) {
    Measurement& row = rows.emplace_back(Measurement{.op = request.query.op->name, .flags = flags, .time = run.time});
    row.flags["schedule"] = run.kind->name;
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

/// Several cases are a list. The variants of a golden case follow the first, in its document.
Json document_of(const Plan& plan, const std::vector<Json>& documents, bool is_right) {
  Json document = plan.is_of_several_cases ? json_document("runs") : documents.front();
  document["ok"] = is_right;
  if (plan.is_of_several_cases) document["cases"] = documents;
  if (!plan.is_of_several_cases && documents.size() > 1)
    document["variants"] = std::vector(documents.begin() + 1, documents.end());
  return document;
}

int run_plan(const Arguments& arguments, const Plan& plan, kernels::Backend& backend) {
  const bool as_json = arguments.has("json");
  std::vector<Json> documents;
  bool is_right = true;
  for (const RunRequest& request : plan.requests) {
    const std::vector<ScheduleRun> runs = run_schedules(request, backend);
    is_right &= std::ranges::all_of(runs, [](const ScheduleRun& each) { return each.verdict.wrong == 0; });
    if (backend.process() != 0) continue;
    if (arguments.has("trace") && documents.empty())
      write_file(*arguments.option("trace"), to_chrome_trace(chosen_of(request, runs).timeline));
    if (arguments.has("csv") && is_right)
      append_measurements(*arguments.option("csv"), measurements_of(request, plan.flags, runs));
    if (!as_json && !documents.empty()) fmt::print("\n");
    documents.push_back(print_runs(request, runs, backend, as_json));
  }
  if (backend.process() != 0) return is_right ? exit_done : exit_check_failed;
  Json document = document_of(plan, documents, is_right);
  for (size_t index = 0; is_right && index < plan.writers.size(); ++index) {
    const std::string root = *arguments.option("write-golden");
    plan.writers[index].write(root);
    document["written"].push_back(plan.writers[index].folder(root));
    if (!as_json) fmt::print("wrote {}\n", printable(plan.writers[index].folder(root)));
  }
  if (as_json) print_json(document);
  // The launcher ends all processes as soon as one fails.
  std::fflush(stdout);
  return is_right ? exit_done : exit_check_failed;
}

int run_on_ranks(const Arguments& arguments) {
  const Plan plan = plan_of(arguments);
  const Seconds timeout(integer_option(arguments, "timeout", 20, 1, 1'000'000));
  if (arguments.has("csv")) at_place("--csv", [&] { require_recordable(arguments, plan.requests.front().query); });

  return run_plan(arguments, plan, *kernels::open_backend(arguments.option("device").value_or("cpu"), timeout));
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = run_summary,
          .run = run_on_ranks,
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
                      {"trace", "FILE", "writes the chosen schedule's measured timeline, for Perfetto"},
                      {"csv", "FILE", "adds the times to a measurement table"}}};
}

}  // namespace fusesim::cli
