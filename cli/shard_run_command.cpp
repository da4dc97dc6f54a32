#include <nlohmann/json.hpp>

#include "fusesim/base/launcher.hpp"
#include "fusesim/cli/commands.hpp"
#include "fusesim/cli/output.hpp"
#include "fusesim/cli/shard_options.hpp"
#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/sharded_run.hpp"

namespace fusesim::cli {
namespace {

int run_sharded_plan(const Arguments& arguments) {
  if (!arguments.has("plan")) fail("--plan is missing; `fusesim shard --run` makes one and runs it");
  if (launched_as()) fail("--run: its ranks are threads; leave mpirun out");
  Catalog catalog;
  const auto graph = graph_of(arguments);
  const Query query =
      sharding::with_plan_text(machine_of(arguments, *graph, catalog), graph, *arguments.option("plan"));
  constexpr Seconds timeout{60};
  Json list = Json::array();
  bool is_right = true;
  for (const kernels::ScheduleRun& run : kernels::run_sharded(query, *kernels::open_backend("cpu", timeout))) {
    list.push_back({{"name", run.kind->name},
                    {"ok", run.verdict.wrong == 0},
                    {"time_us", json_microseconds(run.time)},
                    {"compared", run.verdict.compared},
                    {"wrong", run.verdict.wrong},
                    {"first_wrong", run.verdict.first_wrong}});
    is_right &= run.verdict.wrong == 0;
  }
  print_json({{"ok", is_right}, {"schedules", list}});
  return is_right ? exit_done : exit_check_failed;
}

}  // namespace

Command shard_run_command() {
  Command command = shard_description();
  command.run = run_sharded_plan;
  return command;
}

}  // namespace fusesim::cli
