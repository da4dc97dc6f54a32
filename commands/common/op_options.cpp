#include "fusesim/commands/common/op_options.hpp"

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/own/schedule_file.hpp"

namespace fusesim::commands {

FlagInfo op_operand() {
  std::vector<std::string> names;
  for (const Op& op : all_ops()) names.push_back(op.name);
  return {"OP", "", join(names, " ") + "; a schedule file; or a file or folder of PyPTO's test cases"};
}

FlagInfo no_fold_option() { return {"no-fold", "", "simulates every rank, even where they are all alike"}; }

FlagInfo case_index_option() {
  return {"case-index", "N", "of a file of test cases, only the one with this case_index"};
}

std::vector<TestCase> chosen_cases(const Arguments& arguments) {
  const auto index = parse_count(arguments.options, "case-index", 0, 1 << 30);
  if (!arguments.operands.empty() && names_cases(arguments.subject()) && !names_schedule(arguments.subject()))
    return read_cases(arguments.subject(), index);
  if (index) fail("--case-index: it needs a file or folder of test cases in place of the op");
  return {};
}

std::string describe_op(const Op& op) {
  Rows schedules;
  for (const ScheduleKind& kind : op.schedules) {
    schedules.push_back({kind.name, kind.summary + (kind.only_on_ascend ? " (on request)" : "")});
    schedules.push_back(
        {"", "as in " + kind.shipped_by + (kind.knobs.empty() ? "" : "; knobs: --" + join(kind.knobs, " --"))});
  }
  Rows flags;
  for (const FlagInfo& flag : described_flags_of(op))
    flags.push_back({fmt::format("--{} {}", flag.name, flag.value), flag.help});
  return fmt::format("{0}: {1}\n\nSchedules:\n{2}\nFlags:\n{3}\nExample:\n  fusesim predict {0} {4}\n", op.name,
                     op.summary, format_table(schedules, "<<", "  "), format_table(flags, "<<", "  "), op.example);
}

}  // namespace fusesim::commands
