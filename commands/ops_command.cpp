#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/op_options.hpp"

namespace fusesim::commands {
namespace {

struct OpsResult {
  std::span<const Op> ops;
  bool is_one_by_name = false;
};

OpsResult run_ops(const Arguments& arguments) {
  if (arguments.subject().empty()) return {all_ops()};
  return {{&find_op(arguments.subject()), 1}, /*is_one_by_name=*/true};
}

Json json_of(const Op& op) {
  Json result{{"name", op.name}, {"summary", op.summary}, {"example", op.example}, {"flags", flags_of(op)}};
  for (const ScheduleKind& kind : op.schedules) {
    result["schedules"].push_back(
        {{"name", kind.name}, {"summary", kind.summary}, {"shipped_by", kind.shipped_by}, {"knobs", kind.knobs}});
  }
  return result;
}

Json to_json(const OpsResult& result) {
  Json document = json_document("ops");
  for (const Op& op : result.ops) document["ops"].push_back(json_of(op));
  return document;
}

void print_text(const OpsResult& result) {
  if (result.is_one_by_name) return fmt::print("{}", describe_op(result.ops.front()));
  Rows rows;
  for (const Op& op : result.ops) {
    std::vector<std::string> schedules(op.schedules.size());
    std::ranges::transform(op.schedules, schedules.begin(), &ScheduleKind::name);
    rows.push_back({op.name, op.summary});
    if (schedules.size() > 1) rows.push_back({"", "schedules: " + join(schedules)});
  }
  fmt::print("{}\n`fusesim ops NAME` describes an op's schedules and flags.\n", format_table(rows, "<<"));
}

}  // namespace

Command ops_command() {
  return {.name = "ops",
          .summary = "Lists the ops, or shows one's schedules and flags",
          .run = answering(run_ops),
          .examples = {"fusesim ops gemm-rs"},
          .operands = Command::Operands::optional,
          .operand = {"NAME", "", "an op"}};
}

}  // namespace fusesim::commands
