#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/op_options.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/models/own/schedule_file.hpp"

namespace fusesim::commands {
namespace {

struct CheckedSchedules {
  Query query;
  std::vector<std::pair<const ScheduleKind*, CheckResult>> schedules;
  bool ok = true;
};

CheckResult check_one(const Arguments& arguments, const Query& query, const ScheduleKind& kind) {
  if (!arguments.has("drop-wait")) return check(make_schedule(query, kind));
  return at_place("--drop-wait", [&] {
    if (query.schedule == nullptr && !query.has_one_schedule()) fail("name the schedule with --schedule");
    const auto position = static_cast<int>(parse_integer(*arguments.option("drop-wait"), 0, most_tasks_a_rank));
    return check(without_wait(make_schedule(query, kind), 0, position));
  });
}

CheckedSchedules run_check(const Arguments& arguments) {
  Catalog catalog;
  const std::vector<TestCase> cases = chosen_cases(arguments);
  if (cases.size() > 1)
    fail("{}: it holds {} cases; choose a file, and one of its cases with --case-index", printable(arguments.subject()),
         cases.size());
  Query query = names_schedule(arguments.subject())
                    ? read_schedule(arguments.subject()).unproven_query(arguments.query, catalog)
                : cases.empty() ? parse_query(arguments.subject(), arguments.query, catalog)
                                : cases.front().query(arguments.query, catalog);
  query.own.need_proof = false;
  CheckedSchedules result{query};
  for (const ScheduleKind* kind : schedules_asked(query))
    result.ok &= result.schedules.emplace_back(kind, check_one(arguments, query, *kind)).second.findings.empty();
  return result;
}

Json to_json(const CheckedSchedules& result) {
  Json document = json_document("check");
  document.update({{"op", result.query.op->name}, {"ok", result.ok}});
  for (const auto& [kind, checked] : result.schedules) {
    Json findings = Json::array();
    for (const Finding& finding : checked.findings)
      findings.push_back({{"kind", name_of(finding.kind)}, {"message", finding.message}});
    document["schedules"].push_back(
        {{"name", kind->name}, {"ok", checked.findings.empty()}, {"tasks", checked.tasks}, {"findings", findings}});
  }
  return document;
}

void print_text(const CheckedSchedules& result) {
  for (const auto& [kind, checked] : result.schedules) {
    fmt::print("{:<12} {} ({} tasks on {} ranks)\n", kind->name, checked.findings.empty() ? "ok" : "FAILED",
               checked.tasks, devices_of(result.query));
    for (const Finding& finding : checked.findings) fmt::print("  {}: {}\n", name_of(finding.kind), finding.message);
    if (checked.findings.size() == most_findings) fmt::print("  There may be more.\n");
  }
  if (result.ok) fmt::print("No race, no deadlock, no early read, and every output is complete.\n");
}

}  // namespace

Command check_command() {
  return {.name = "check",
          .summary = "Proves schedules free of races and deadlocks, and their output complete",
          .run = answering(run_check),
          .examples = {"fusesim check gemm-rs --ranks 6 --m 1000 --n 512 --k 777",
                       "fusesim check ag-gemm --ranks 4 --m 512 --n 512 --k 512 --schedule ring --drop-wait 1"},
          .operands = Command::Operands::one,
          .operand = op_operand(),
          .query_flags = Command::QueryFlags::all,
          .options = {{"drop-wait", "N", "leaves out rank 0's wait number N, to show what it guards"},
                      case_index_option()}};
}

}  // namespace fusesim::commands
