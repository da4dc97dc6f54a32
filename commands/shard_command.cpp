#include <fmt/core.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/writing.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/shard_options.hpp"
#include "fusesim/commands/prediction_output.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/sim/study/fastest_sharding.hpp"
#include "fusesim/traces/chrome_trace.hpp"

namespace fusesim::commands {
namespace {

using namespace sharding;
using graphs::Graph, graphs::Node, graphs::Placements, graphs::Move, graphs::ShardedPlan, graphs::Exchange,
    graphs::placements_text, graphs::shape_text, graphs::dtensor_plan;

struct ShardResult {
  Prediction prediction;
  std::string policy;
  std::optional<Prediction> dtensor;  ///< The baseline that the policy `fastest` is compared with.
  Json run;                           ///< The JSON that fusesim-bench printed for --run.
  bool ok = true;
};

std::vector<std::string> texts_of(const std::vector<Placements>& all) {
  std::vector<std::string> texts(all.size());
  std::ranges::transform(all, texts.begin(), placements_text);
  return texts;
}

Json json_of_node(const Prediction& prediction, size_t index) {
  const ShardedPlan& plan = plan_in(prediction.query);
  const Graph& graph = *plan.graph;
  const Node& node = graph.nodes[index];
  Json entry{{"op", node.name},
             {"name", graph.values[node.outputs[0]].name},
             {"backward", node.is_backward()},
             {"given", Json::array()},
             {"inputs", texts_of(plan.strategies[index].inputs)},
             {"output", placements_text(plan.strategies[index].output)},
             {"steps", Json::array()},
             {"collectives", Json::array()}};
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    entry["given"].push_back(placements_text(plan.placements[node.inputs[input]]));
    for (const Move& move : plan.moves_of(index, input)) entry["steps"].push_back(move.text());
  }
  for (const Exchange& each : plan.exchanges_of(index)) {
    entry["collectives"].push_back({{"name", each.name()},
                                    {"tensor", graph.values[node.inputs[each.input]].name},
                                    {"step", each.move.text()},
                                    {"bytes", std::llround(each.bytes)},
                                    {"fused", fusion_of(prediction.query, each)}});
  }
  return entry;
}

Json local_shapes(const ShardedPlan& plan, int value) {
  constexpr int most_listed = 64;
  Json shapes = Json::array();
  for (int rank = 0; rank < std::min(plan.graph->mesh.ranks(), most_listed); ++rank)
    shapes.push_back(
        shape_text(plan.graph->mesh.local_shape(plan.graph->values[value].shape, plan.placements[value], rank)));
  return shapes;
}

Json json_of_plan(const Prediction& prediction) {
  const ShardedPlan& plan = plan_in(prediction.query);
  const Graph& graph = *plan.graph;
  Json document = prediction_document(prediction);
  for (const char* key : {"advice", "shape"}) document.erase(key);
  document.update({{"format", "fusesim-sharding"},
                   {"mesh", graph.mesh.sizes},
                   {"inputs", Json::array()},
                   {"output", placements_text(plan.placements[graph.outputs.back()])},
                   {"collectives", Json::array()},
                   {"backward_collectives", Json::array()},
                   {"counts", Json::object()},
                   {"bytes", 0},
                   {"fused_us", json_microseconds(prediction.schedules.back().time)},
                   {"local_shapes", local_shapes(plan, graph.outputs.back())},
                   {"plan", plan_text(prediction.query)}});
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const Json entry = json_of_node(prediction, index);
    if (node.call == 0) document.update({{"inputs", entry["inputs"]}, {"steps", entry["steps"]}});
    for (const Json& each : entry["collectives"]) {
      const std::string name = each["name"];
      document[node.is_backward() ? "backward_collectives" : "collectives"].push_back(name);
      document["counts"][name.substr(0, 2)] = document["counts"].value(name.substr(0, 2), 0) + 1;
      document["bytes"] = document["bytes"].get<int64_t>() + each["bytes"].get<int64_t>();
    }
    if (node.kind > Node::Kind::view || node.call >= 0 || !entry["steps"].empty()) document["ops"].push_back(entry);
  }
  for (const auto& [input, gradient] : graph.gradients)
    document["grad_placements"].push_back(placements_text(plan.placements[gradient]));
  return document;
}

std::string words_of(const Json& list) { return join(list.get<std::vector<std::string>>(), " "); }

void print_plan(const Prediction& prediction, const Json& document) {
  const std::map<std::string, std::string> kinds{
      {"ag", "all-gather"}, {"ar", "all-reduce"}, {"rs", "reduce-scatter"}, {"aa", "all-to-all"}};
  const Graph& graph = *plan_in(prediction.query).graph;
  fmt::print("mesh {} on {}, placed by {}\n\n", shape_text({graph.mesh.sizes.begin(), graph.mesh.sizes.end()}),
             prediction.query.system->name, document["policy"].get<std::string>());
  Rows ops{{"op", "result", "inputs", "moved to", "output"}};
  Rows collectives{{"collective", "of", "for", "step", "size", "fused as"}};
  for (const Json& op : document["ops"]) {
    ops.push_back({op["op"], op["name"], words_of(op["given"]),
                   op["given"] == op["inputs"] ? "" : words_of(op["inputs"]), op["output"]});
    for (const Json& each : op["collectives"])
      collectives.push_back({kinds.at(each["name"].get<std::string>().substr(0, 2)), each["tensor"], op["name"],
                             each["step"], format_bytes(each["bytes"]), each["fused"]});
  }
  fmt::print("{}\n", format_table(ops, "<<<<<"));
  if (document.contains("grad_placements"))
    fmt::print("The inputs' gradients are {}.\n\n", words_of(document["grad_placements"]));
  std::vector<std::string> counts;
  for (const auto& [kind, count] : document["counts"].items())
    counts.push_back(fmt::format("{} {}", count.dump(), kinds.at(kind)));
  counts.empty() ? fmt::print("No collective is needed.\n\n")
                 : fmt::print("{}In all {}, of {}.\n\n", format_table(collectives, "<<<<><"), join(counts),
                              format_bytes(document["bytes"]));
  print_schedules(prediction);
  if (document["output"].get<std::string>().find('P') != std::string::npos)
    fmt::print("The output is Partial: its sum is still to be paid, which --to adds.\n");
}

void print_saving(const Prediction& prediction, const Prediction& baseline) {
  const Seconds own = prediction.schedules.back().time;
  const Seconds theirs = baseline.schedules.back().time;
  if (own >= theirs) return fmt::print("No placement that was tried is faster than DTensor's.\n");
  fmt::print("DTensor's choice takes {} serial and {} fused. This one saves {}{}.\n",
             format_time(baseline.schedules.front().time), format_time(theirs), format_time(theirs - own),
             own > Seconds{} ? fmt::format(" ({:.2f}x)", theirs / own) : "");
  const auto output = [](const Prediction& of) {
    return placements_text(plan_in(of.query).placements[plan_in(of.query).graph->outputs.back()]);
  };
  if (output(prediction) != output(baseline))
    fmt::print("Its output is {}, and DTensor's {}; --to holds both to one placement.\n", output(prediction),
               output(baseline));
}

/// Runs the plan in fusesim-bench, which has the kernels and no SimGrid. It exits with 1 if the numbers are wrong.
Json execute(const Arguments& arguments, const Query& query) {
  const std::string command = shell_word(sibling_program("fusesim-bench")) +
                              arguments.command.substr(arguments.command.find(' ')) +
                              (arguments.has("plan") ? "" : " --plan " + shell_word(plan_text(query)));
  FILE* output = popen(command.c_str(), "re");
  std::string text;
  for (int letter = 0; output != nullptr && (letter = std::fgetc(output)) != EOF;) text += static_cast<char>(letter);
  const int status = output == nullptr ? -1 : pclose(output);
  if (!WIFEXITED(status) || WEXITSTATUS(status) > 1 || text.empty()) fail("--run: it could not be executed");
  return Json::parse(text);
}

ShardResult run_shard(const Arguments& arguments) {
  engine::Worker worker;
  Catalog catalog;
  const auto graph = graph_of(arguments);
  const Query machine = machine_of(arguments, *graph, catalog);
  const std::vector<std::string> policies{"dtensor", "fastest"};
  const std::string policy =
      arguments.has("plan") ? "plan" : policies[parse_choice(arguments.options, "policy", policies).value_or(0)];
  const auto given = parse_flag(arguments.options, "plan",
                                [&](const std::string& text) { return with_plan_text(machine, graph, text); });
  const Prediction baseline =
      given ? compare(*given, schedules_to_compare(*given), worker)
            : predict_plan(machine, dtensor_plan(graph, machine.placement.ranks_per_node), worker);
  ShardResult result{policy == "fastest" ? fastest_plan(baseline, worker) : baseline, policy};
  if (policy == "fastest") result.dtensor = baseline;
  if (const auto trace = arguments.option("trace"))
    write_file(*trace, to_chrome_trace(predicted_timeline(result.prediction, worker)));
  if (arguments.has("run")) {
    result.run = execute(arguments, result.prediction.query);
    result.ok = result.run["ok"] == true;
  }
  return result;
}

Json to_json(const ShardResult& result) {
  Json document = json_of_plan(result.prediction);
  document["policy"] = result.policy;
  if (result.dtensor) {
    const auto& schedules = result.dtensor->schedules;
    document.update({{"dtensor_us", json_microseconds(schedules.back().time)},
                     {"dtensor_serial_us", json_microseconds(schedules.front().time)},
                     {"saved_us", json_microseconds(schedules.back().time - result.prediction.schedules.back().time)}});
  }
  if (!result.run.is_null()) document["run"] = result.run;
  return document;
}

void print_text(const ShardResult& result) {
  print_plan(result.prediction, to_json(result));
  if (result.dtensor) print_saving(result.prediction, *result.dtensor);
  for (const Json& run : result.run.is_null() ? Json::array() : result.run["schedules"]) {
    fmt::print("{} ran on {} ranks: {}.\n", run["name"].get<std::string>(), result.prediction.query.placement.ranks,
               run["ok"] == true ? "it gives the unsharded result" : "WRONG, " + run["first_wrong"].get<std::string>());
  }
  print_warnings(result.prediction.warnings);
}

}  // namespace

Command shard_command() {
  Command command = shard_description();
  command.run = answering(run_shard);
  return command;
}

}  // namespace fusesim::commands
