#include <nlohmann/json.hpp>

#include "fusesim/base/launcher.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/shard_options.hpp"
#include "fusesim/commands/execute/execute_commands.hpp"
#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/sharded_run.hpp"

namespace fusesim::commands {
namespace {

struct ShardRunResult {
  std::vector<kernels::ScheduleRun> runs;
  bool ok = true;
};

ShardRunResult run_sharded_plan(const Arguments& arguments) {
  if (!arguments.has("plan")) fail("--plan is missing; `fusesim shard --run` makes one and runs it");
  if (launched_as()) fail("--run: its ranks are threads; leave mpirun out");
  Catalog catalog;
  const auto graph = graph_of(arguments);
  const Query query =
      sharding::with_plan_text(machine_of(arguments, *graph, catalog), graph, *arguments.option("plan"));
  constexpr Seconds timeout{60};
  ShardRunResult result{kernels::run_sharded(query, *kernels::open_backend("cpu", timeout))};
  for (const kernels::ScheduleRun& run : result.runs) result.ok &= run.verdict.wrong == 0;
  return result;
}

Json to_json(const ShardRunResult& result) {
  Json list = Json::array();
  for (const kernels::ScheduleRun& run : result.runs) {
    list.push_back({{"name", run.kind->name},
                    {"ok", run.verdict.wrong == 0},
                    {"time_us", json_microseconds(run.time)},
                    {"compared", run.verdict.compared},
                    {"wrong", run.verdict.wrong},
                    {"first_wrong", run.verdict.first_wrong}});
  }
  return {{"ok", result.ok}, {"schedules", list}};
}

/// Only `fusesim shard` reads this answer.
void print_text(const ShardRunResult& result) { fmt::print("{}", json_text(to_json(result))); }

}  // namespace

Command shard_run_command() {
  Command command = shard_description();
  command.run = answering(run_sharded_plan);
  return command;
}

}  // namespace fusesim::commands
