#include "fusesim/commands/serving_output.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/commands/common/output.hpp"

namespace fusesim::commands {
namespace {

std::string interval_text(Seconds time, double spread) {
  return fmt::format("{} - {}", format_time(time * std::exp(-spread)), format_time(time * std::exp(spread)));
}

std::vector<std::pair<const char*, std::string>> lines_of(const Deployment& deployment, const Served& served) {
  const SteadyLoad& load = served.load;
  const double spread = served.support.speedup_spread;
  return {{"", served.kind->name},
          {"time a token", format_time(load.per_token)},
          {"  80% interval", interval_text(load.per_token, served.support.spread)},
          {"time to the first token", format_time(load.first_token)},
          {"  80% interval", interval_text(load.first_token, served.first_token_spread)},
          {"  after the first burst", deployment.rounds > 0 ? format_time(load.first_token - load.opening) : ""},
          {"tokens a second a user", fmt::format("{:.1f}", 1 / load.per_token.count())},
          {"tokens a second a device", fmt::format("{:.1f}", load.tokens_a_second_a_device(deployment))},
          {"speed-up", fmt::format("{:.2f}x", served.speedup)},
          {"  80% interval", spread > 0 ? fmt::format("{:.2f} - {:.2f}", served.speedup * std::exp(-spread),
                                                      served.speedup * std::exp(spread))
                                        : ""},
          {"decoding batch a rank", fmt::format("{:.1f}", load.batch)},
          {"  the cache holds", fmt::format("{:.0f}", load.capacity)},
          {"a step that decodes", format_time(load.decode_step.time)},
          {"a step with prefill", format_time(load.prefill_step.time)},
          {"sending a request's cache", deployment.prefill ? format_time(load.transfer) : ""}};
}

Json json_of(const Deployment& deployment, const Served& served) {
  const SteadyLoad& load = served.load;
  const auto scaled = [](Seconds time, double spread) { return json_microseconds(time * std::exp(spread)); };
  constexpr std::array limits{"none", "cache", "prefill", "token-budget"};
  return {{"time_us", json_microseconds(load.per_token)},
          {"tpot_us", json_microseconds(load.per_token)},
          {"low_us", scaled(load.per_token, -served.support.spread)},
          {"high_us", scaled(load.per_token, served.support.spread)},
          {"ttft_us", json_microseconds(load.first_token)},
          {"ttft_low_us", scaled(load.first_token, -served.first_token_spread)},
          {"ttft_high_us", scaled(load.first_token, served.first_token_spread)},
          {"steady_ttft_us", json_microseconds(load.first_token - load.opening)},
          {"tokens_per_s_per_user", 1 / load.per_token.count()},
          {"tokens_per_s_per_device", load.tokens_a_second_a_device(deployment)},
          {"requests_per_s", load.requests_a_second},
          {"speedup", served.speedup},
          {"speedup_low", served.speedup * std::exp(-served.support.speedup_spread)},
          {"speedup_high", served.speedup * std::exp(served.support.speedup_spread)},
          {"evidence", name_of(served.support.evidence)},
          {"batch", load.batch},
          {"cache_capacity", std::isfinite(load.capacity) ? Json(load.capacity) : Json()},
          {"fits", load.limit != Limit::cache},
          {"limit", limits.at(static_cast<size_t>(load.limit))},
          {"waiting", load.waiting},
          {"decode_step_us", json_microseconds(load.decode_step.time)},
          {"decode_fusions", load.decode_step.fusions},
          {"prefill_step_us", json_microseconds(load.prefill_step.time)},
          {"prefill_fusions", load.prefill_step.fusions},
          {"transfer_us", json_microseconds(load.transfer)}};
}

void print_deployment(const Query& query) {
  const int devices = query.options.get<Deployment>().devices();
  fmt::print("{} on {}, {} device{}, {}\n", query.op->name, query.system->name, devices, devices == 1 ? "" : "s",
             fusesim::name_of(query.dtype));
  Rows rows;
  for (const auto& [heading, text] : query.op->describe(query)) rows.push_back({heading, text});
  if (!query.settings.empty()) rows.push_back({"with", printable(join(query.settings, " "))});
  fmt::print("{}\n", format_table(rows, "<<", "  "));
}

}  // namespace

void print_serving(const Serving& serving) {
  print_deployment(serving.query);
  Rows rows;
  for (const Served& served : serving.schedules) {
    const auto lines = lines_of(serving.deployment(), served);
    rows.resize(lines.size());
    for (size_t index = 0; index < lines.size(); ++index) {
      if (rows[index].empty()) rows[index].emplace_back(lines[index].first);
      rows[index].push_back(lines[index].second);
    }
  }
  std::erase_if(rows, [](const auto& row) { return row.back().empty(); });
  fmt::print("{}\n{}", format_table(rows, "<>>"), wrap(serving.advice));
  print_warnings(serving.warnings);
}

Json serving_document(const Serving& serving) {
  const Query& query = serving.query;
  const Deployment& deployment = serving.deployment();
  Json document = json_document("prediction");
  document.update({{"op", query.op->name},
                   {"system", query.system->name},
                   {"model", deployment.model},
                   {"ranks", deployment.devices()},
                   {"dtype", fusesim::name_of(query.dtype)},
                   {"shape", query.sizes},
                   {"accepted", deployment.accepted},
                   {"schedule", serving.schedules[serving.chosen].kind->name},
                   {"serial_us", json_microseconds(serving.schedules.front().load.per_token)}});
  for (const auto& [heading, text] : query.op->describe(query)) document["facts"][heading] = text;
  document.update(json_of(deployment, serving.schedules[serving.chosen]));
  for (const Served& served : serving.schedules) {
    Json entry{{"name", served.kind->name}};
    entry.update(json_of(deployment, served));
    document["schedules"].push_back(std::move(entry));
  }
  document.update({{"advice", serving.advice}, {"warnings", serving.warnings}});
  return document;
}

Json frontiers_json(const std::vector<Frontier>& frontiers) {
  Json all = Json::object();
  for (const Frontier& frontier : frontiers) {
    for (const FrontierPoint& point : frontier.points) {
      all[frontier.schedule].push_back({{"layout", point.layout},
                                        {"flags", point.flags},
                                        {"tokens_per_s_per_user", point.tokens_a_user},
                                        {"tokens_per_s_per_device", point.tokens_a_device},
                                        {"ttft_us", json_microseconds(point.first_token)},
                                        {"overlaps", point.overlaps}});
    }
  }
  return all;
}

}  // namespace fusesim::commands
