#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/cli/commands.hpp"
#include "fusesim/cli/output.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/models/own/schedule_file.hpp"

namespace fusesim::cli {
namespace {

CheckResult check_one(const Arguments& arguments, const Query& query, const ScheduleKind& kind) {
  if (!arguments.has("drop-wait")) return check(make_schedule(query, kind));
  return at_place("--drop-wait", [&] {
    if (query.schedule == nullptr && query.op->schedules.size() > 1) fail("name the schedule with --schedule");
    const auto position = static_cast<int>(parse_integer(*arguments.option("drop-wait"), 0, most_tasks_a_rank));
    return check(without_wait(make_schedule(query, kind), 0, position));
  });
}

int run_check(const Arguments& arguments) {
  Catalog catalog;
  const std::vector<TestCase> cases = chosen_cases(arguments);
  if (cases.size() > 1)
    fail("{}: it holds {} cases; choose a file, and one of its cases with --case-index", printable(arguments.subject()),
         cases.size());
  const Query query = names_schedule(arguments.subject())
                          ? read_schedule(arguments.subject()).unproven_query(arguments.query, catalog)
                      : cases.empty() ? parse_query(arguments.subject(), arguments.query, catalog)
                                      : cases.front().query(arguments.query, catalog);
  Json document = json_document("check");
  document.update({{"op", query.op->name}, {"ok", true}});
  std::string text;
  for (const ScheduleKind* kind : schedules_asked(query)) {
    const CheckResult result = check_one(arguments, query, *kind);
    const bool proven = result.findings.empty();
    if (!proven) document["ok"] = false;
    text += fmt::format("{:<12} {} ({} tasks on {} ranks)\n", kind->name, proven ? "ok" : "FAILED", result.tasks,
                        query.placement.ranks);
    Json findings = Json::array();
    for (const Finding& finding : result.findings) {
      text += fmt::format("  {}: {}\n", name_of(finding.kind), finding.message);
      findings.push_back({{"kind", name_of(finding.kind)}, {"message", finding.message}});
    }
    if (result.findings.size() == most_findings) text += "  There may be more.\n";
    document["schedules"].push_back(
        {{"name", kind->name}, {"ok", proven}, {"tasks", result.tasks}, {"findings", findings}});
  }
  const bool all_proven = document["ok"];
  if (arguments.has("json")) {
    print_json(document);
  } else {
    fmt::print("{}{}", text, all_proven ? "No race, no deadlock, no early read, and every output is complete.\n" : "");
  }
  return all_proven ? exit_done : exit_check_failed;
}

}  // namespace

Command check_command() {
  return {.name = "check",
          .summary = "Proves schedules free of races and deadlocks, and their output complete",
          .run = run_check,
          .examples = {"fusesim check gemm-rs --ranks 6 --m 1000 --n 512 --k 777",
                       "fusesim check ag-gemm --ranks 4 --m 512 --n 512 --k 512 --schedule ring --drop-wait 1"},
          .operands = Command::Operands::one,
          .operand = op_operand(),
          .query_flags = Command::QueryFlags::all,
          .options = {{"drop-wait", "N", "leaves out rank 0's wait number N, to show what it guards"},
                      case_index_option()}};
}

}  // namespace fusesim::cli
