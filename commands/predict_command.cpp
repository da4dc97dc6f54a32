#include "fusesim/commands/predict_command.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/calibration/profile/part_fit.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/op_options.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/trace_options.hpp"
#include "fusesim/commands/inverse_options.hpp"
#include "fusesim/commands/prediction_output.hpp"
#include "fusesim/commands/serving_output.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/sim/predict/timeline_facts.hpp"
#include "fusesim/traces/chrome_trace.hpp"

namespace fusesim::commands {
namespace {

using Shares = std::vector<std::pair<std::string, Seconds>>;

/// Sorts the shares from largest to smallest, and drops those that take no time.
Shares ranked(Shares shares) {
  std::erase_if(shares, [](const auto& share) { return json_microseconds(share.second) < 1e-3; });
  std::ranges::stable_sort(shares, std::greater<>(), [](const auto& share) { return json_microseconds(share.second); });
  return shares;
}

Shares causes_of(const engine::PathCauses& path) {
  Shares causes;
  for (size_t cause = 0; cause < path.by_cause.size(); ++cause)
    causes.emplace_back(engine::cause_name(cause), path.by_cause.at(cause));
  if (path.bubble > Seconds{}) causes.emplace_back("bubble", path.bubble);
  return ranked(causes);
}

Shares labels_of(const engine::PathCauses& path) { return ranked({path.by_label.begin(), path.by_label.end()}); }

void print_keys(const std::vector<KeyGain>& keys, const char* subject) {
  Rows rows;
  for (const auto& [key, value, time, gain] : keys)
    rows.push_back({fmt::format("{}={}", key, value), format_time(time), fmt::format("{:+.1f}%", 100 * gain)});
  if (rows.empty()) return fmt::print("\nNo single key of the system gains 0.1% if it is 10% better.\n");
  fmt::print("\nThe keys that bind. With one of them 10% better, {} takes, and gains:\n{}", subject,
             format_table(rows, "<>>", "  "));
}

Json json_of(const std::vector<KeyGain>& keys) {
  Json list = Json::array();
  for (const auto& [key, value, time, gain] : keys)
    list.push_back({{"key", key}, {"value", value}, {"time_us", json_microseconds(time)}, {"gain", gain}});
  return list;
}

void print_explanation(const ScheduleResult& chosen, const Explanation& explanation) {
  for (const auto& [heading, shares] :
       {std::pair("cause", causes_of(explanation.path)), std::pair("task", labels_of(explanation.path))}) {
    Rows rows;
    for (const auto& [name, time] : shares)
      rows.push_back({name, format_time(time), fmt::format("{:.1f}%", 100 * time / chosen.time)});
    fmt::print("\nThe critical path of {}, by {}:\n{}", chosen.kind->name, heading, format_table(rows, "<>>", "  "));
  }
  Rows rows;
  for (const auto& [resource, time, gain] : explanation.sensitivities)
    rows.push_back({resource, format_time(time), fmt::format("{:+.1f}%", 100 * gain)});
  fmt::print("\nWith one resource 10% faster, it takes, and gains:\n{}", format_table(rows, "<>>", "  "));
  print_keys(explanation.keys, "it");
}

Json json_of(const Explanation& explanation) {
  Json result{{"critical_path_us", Json::object()}, {"critical_tasks_us", Json::object()}};
  for (const auto& [name, time] : causes_of(explanation.path))
    result["critical_path_us"][name] = json_microseconds(time);
  for (const auto& [name, time] : labels_of(explanation.path))
    result["critical_tasks_us"][name] = json_microseconds(time);
  for (const auto& [resource, time, gain] : explanation.sensitivities)
    result["gains"].push_back({{"resource", resource}, {"time_us", json_microseconds(time)}, {"gain", gain}});
  result["keys"] = json_of(explanation.keys);
  return result;
}

PredictResult::Entry predict_one(const Arguments& arguments, Query query, engine::Worker& worker) {
  query.folds = !arguments.has("no-fold");
  const auto is_the_whole_answer =
      !names_cases(arguments.subject()) && std::ranges::none_of(std::array{"trace", "explain", "least", "profile"},
                                                                [&](const char* flag) { return arguments.has(flag); });
  PredictResult::Entry entry{(is_the_whole_answer ? predict_until_cut_short : predict)(query, worker)};
  if (was_cut_short()) return entry;
  const Prediction& prediction = entry.prediction;
  if (const auto trace = arguments.option("trace")) {
    Timeline timeline = predicted_timeline(prediction, worker);
    record_query(prediction.query, prediction.schedules[prediction.chosen].kind->name, arguments.query, timeline);
    write_file(*trace, to_chrome_trace(timeline));
  }
  if (arguments.has("explain")) entry.explanation = explain(prediction, worker);
  // The answer to an inverse question names what binds by itself.
  if (!arguments.has("least")) entry.takeovers = find_takeovers(query, prediction, worker);
  for (const Takeover& takeover : entry.takeovers) entry.prediction.advice += " " + takeover.sentence();
  entry.winning_size = find_winning_size(query, arguments.query, worker);
  if (entry.winning_size) entry.prediction.advice += " " + entry.winning_size->sentence();
  return entry;
}

PredictResult predict_least(Arguments arguments, Catalog& catalog, engine::Worker& worker) {
  const Op& op = find_op(arguments.subject());
  const InverseQuestion question =
      parse_inverse_question(op, arguments.options.at("least"), arguments.option("goal").value_or("pays"));
  const Threshold least = at_place("--least", [&] {
    return find_least(op, arguments.query, question, catalog, worker, {.folds = !arguments.has("no-fold")});
  });
  arguments.query = with_knob(arguments.query, question.knob, least.value);
  const Query query = parse_query(op.name, arguments.query, catalog);
  if (op.step_of) return {.least = {{question, least}}, .serving = serve(query, worker)};
  return {{predict_one(arguments, query, worker)}, {{question, least}}};
}

PredictResult predict_deployment(const Arguments& arguments, Catalog& catalog, engine::Worker& worker) {
  for (const char* name : {"trace", "no-fold"}) {
    if (arguments.has(name)) fail("--{}: it is for one step; take model with --engine", name);
  }
  PredictResult result =
      arguments.has("least")
          ? predict_least(arguments, catalog, worker)
          : PredictResult{.serving = serve(parse_query(arguments.subject(), arguments.query, catalog), worker)};
  if (arguments.has("explain") && result.serving) result.serving_keys = keys_that_bind(*result.serving, worker);
  return result;
}

PredictResult predict_beside_profile(const Arguments& arguments, Catalog& catalog, engine::Worker& worker) {
  if (!find_op(arguments.subject()).job || find_op(arguments.subject()).step_of)
    fail("--profile: it is compared with one step, so take the op model; for serve, add --engine");
  if (arguments.has("least")) fail("--profile: it is of one query, so leave --least out");
  std::optional<int64_t> step;
  if (const auto text = arguments.option("step"))
    step = at_place("--step", [&] { return parse_integer(*text, 0, int64_t{1} << 50); });
  const Profile profile = read_profile(arguments.options.at("profile"), name_patterns(arguments));
  const Query query = parse_query(arguments.subject(), on_device_of(profile, arguments.query), catalog);

  PredictResult::Entry entry = predict_one(arguments, query, worker);
  ProfileResult result{compare_with_profile(entry.prediction.query, profile, step, worker)};
  const ProfileComparison& comparison = result.comparison;
  std::vector<std::string>& warnings = entry.prediction.warnings;
  for (const auto* more : {&profile.warnings, &comparison.conflicts, &comparison.warnings})
    warnings.insert(warnings.end(), more->begin(), more->end());
  if (const auto path = arguments.option("write-system")) {
    const std::string name = printable(std::filesystem::path(*path).stem().string());
    const PartFit fit =
        at_place("--write-system", [&] { return fit_parts(entry.prediction.query, comparison, name, worker); });
    write_file(*path, fusesim::to_json(fit.system));
    warnings.insert(warnings.end(), fit.warnings.begin(), fit.warnings.end());
    result.written = {*path, fit.factors};
  }
  entry.profile = std::move(result);
  return {{std::move(entry)}};
}

Json json_of(const PredictResult::Entry& entry) {
  Json document = prediction_document(entry.prediction);
  if (entry.explanation) document["explanation"] = json_of(*entry.explanation);
  if (const auto& size = entry.winning_size)
    document["wins_from"] = {{"schedule", size->overlap},
                             {"flag", size->flag},
                             {"value", size->from ? Json(*size->from) : Json()},
                             {"lost_again", size->lost_again ? Json(*size->lost_again) : Json()}};
  for (const auto& [key, by, gain] : entry.takeovers)
    document["took_over"].push_back({{"from", key}, {"key", by}, {"gain_left", gain}});
  if (entry.profile) document["profile"] = profile_json(*entry.profile);
  if (const auto& test = entry.test_case) document.update({{"case_index", test->index}, {"case_name", test->name}});
  return document;
}

/// Prints the entries that are new, and returns how many there are in all.
size_t print_entries(const PredictResult& result) {
  for (size_t index = result.printed; index < result.entries.size(); ++index) {
    const auto& [prediction, explanation, test, winning_size, profile, takeovers] = result.entries[index];
    if (test) fmt::print("{}{}, {}\n", index > 0 ? "\n" : "", printable(test->place), printable(test->name));
    print_prediction(prediction);
    if (explanation) print_explanation(prediction.schedules[prediction.chosen], *explanation);
    if (profile) print_profile(*profile);
    print_warnings(prediction.warnings);
  }
  return result.entries.size();
}

}  // namespace

PredictResult run_predict(const Arguments& arguments, Catalog& catalog, engine::Worker& worker) {
  const std::vector<TestCase> cases = chosen_cases(arguments);
  if (arguments.has("goal") && !arguments.has("least")) fail("--goal: name what to search with --least");
  if (arguments.has("profile")) return predict_beside_profile(arguments, catalog, worker);
  for (const char* name : {"step", "kernels", "write-system"}) {
    if (arguments.has(name)) fail("--{}: it needs --profile", name);
  }
  if (const auto op = std::ranges::find(all_ops(), arguments.subject(), &Op::name);
      op != all_ops().end() && op->step_of)
    return predict_deployment(arguments, catalog, worker);
  if (arguments.has("least")) return predict_least(arguments, catalog, worker);
  if (cases.empty())
    return {{predict_one(arguments, parse_op_or_schedule(arguments.subject(), arguments.query, catalog), worker)}};

  if (arguments.has("trace") && cases.size() > 1) fail("--trace: it holds one case; choose that with --case-index");
  std::vector<Query> queries(cases.size());
  std::ranges::transform(cases, queries.begin(),
                         [&](const TestCase& test) { return test.query(arguments.query, catalog); });
  PredictResult result;
  for (size_t index = 0; index < cases.size(); ++index) {
    result.entries.push_back(
        at_place(cases[index].place, [&] { return predict_one(arguments, queries[index], worker); }));
    result.entries.back().test_case = cases[index];
    if (arguments.prints_cases_at_once) result.printed = print_entries(result);
  }
  return result;
}

/// Several cases become one document that lists each case's document.
Json to_json(const PredictResult& result) {
  if (result.entries.size() > 1) {
    Json list = json_document("predictions");
    for (const PredictResult::Entry& entry : result.entries) list["cases"].push_back(json_of(entry));
    return list;
  }
  Json document = result.serving ? serving_document(*result.serving) : json_of(result.entries.front());
  if (result.serving_keys) document["explanation"]["keys"] = json_of(*result.serving_keys);
  if (result.least) document["least"] = least_json(result.least->question, result.least->answer);
  return document;
}

void print_text(const PredictResult& result) {
  if (result.serving) print_serving(*result.serving);
  if (result.serving_keys) print_keys(*result.serving_keys, "a token");
  print_entries(result);
  if (const auto& least = result.least)
    fmt::print("\n{}", wrap(least->answer.sentence(least->question) + " The prediction above is at that value."));
}

Command predict_command() {
  const auto run = [](const Arguments& arguments) {
    engine::Worker worker;
    Catalog catalog;
    return run_predict(arguments, catalog, worker);
  };
  return {
      .name = "predict",
      .summary = "Simulates an op's schedules and compares them with serial",
      .run = answering(run),
      .examples = {"fusesim predict ag-gemm --ranks 8 --m 8192 --n 57344 --k 8192 --trace out.json",
                   "fusesim predict gemm-rs --m 4096 --n 8192 --k 28672 --measured gemm=350us,comm=200us",
                   "fusesim predict all-reduce --bytes 64MiB --algorithm two-shot --set link.bandwidth=2x",
                   "fusesim predict model --config llama-3.1-8b --tp 2 --batch 1 --seq 2048 --profile rank0.json.gz"},
      .operands = Command::Operands::one,
      .operand = op_operand(),
      .query_flags = Command::QueryFlags::all,
      .options = {
          output_flag("trace", "FILE", "writes the chosen schedule's timeline, for Perfetto"),
          {"explain", "", "adds the critical path by cause, and the keys of the system that bind"},
          least_option(),
          goal_option(),
          {"profile", "FILE", "sets a model's step beside this profile of it, part by part; or a folder of ranks"},
          {"step", "NUMBER", "of the profile (default: the median of those like the query)"},
          {"kernels", "FILE", "a table of more kernel names, with their parts"},
          output_flag("write-system", "FILE", "writes a system whose kernels are scaled to the profile"),
          no_fold_option(),
          case_index_option()}};
}

}  // namespace fusesim::commands
