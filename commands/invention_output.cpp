#include "fusesim/commands/invention_output.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/commands/common/output.hpp"

namespace fusesim::commands {
namespace {

std::string signed_percent(double share) { return fmt::format("{:+.1f}%", std::round(1000 * share) / 10 + 0.0); }

/// Such as "512, 6 x 1024, 256".
std::string chunks_text(const std::vector<int64_t>& chunks) {
  std::vector<std::string> runs;
  for (auto first = chunks.begin(); first != chunks.end();) {
    const auto next = std::find_if(first, chunks.end(), [&](int64_t size) { return size != *first; });
    runs.push_back(next == first + 1 ? std::to_string(*first) : fmt::format("{} x {}", next - first, *first));
    first = next;
  }
  return join(runs);
}

std::string gain_text(const Invention& invention, const InventedGain& gain) {
  if (invention.draws == 1) return signed_percent(gain.expected);
  return fmt::format("{}, and {} to {} in 80% of {} draws of the system's constants", signed_percent(gain.expected),
                     signed_percent(gain.low), signed_percent(gain.high), invention.draws);
}

void print_design(const Invented& invented, const ScheduleResult& shipped) {
  fmt::print("\nEach rank runs:\n");
  for (const std::string& line : invented.pseudocode) fmt::print("  {}\n", line);
  fmt::print("{}\n", wrap(fmt::format("Step by step, the GEMMs take {} {}.", chunks_text(invented.chunks),
                                      invented.by_columns ? "columns" : "rows of each shard")));
  const auto computing = [](const ScheduleResult& result) { return format_time(result.time - result.exposed); };
  fmt::print("{}", wrap(fmt::format("It exposes {} of communication and spends {} on the rest, where {} has {} and {}.",
                                    format_time(invented.result.exposed), computing(invented.result),
                                    shipped.kind->name, format_time(shipped.exposed), computing(shipped))));
  Rows rows{{"decision", "value", "time if undone"}};
  for (const auto& [decision, value, loss] : invented.reasons)
    rows.push_back({decision, value, loss ? signed_percent(*loss) : "needed"});
  fmt::print("{}", format_table(rows, "<<>", "  "));
}

}  // namespace

Prediction prediction_of(const Invention& invention) {
  Prediction prediction = invention.shipped.prediction;
  if (!invention.wins || !invention.best) return prediction;
  prediction.chosen = prediction.schedules.size();
  prediction.schedules.push_back(invention.best->result);
  return prediction;
}

void print_invention(const Invention& invention) {
  const ScheduleResult& shipped = invention.shipped.prediction.schedules.back();
  if (invention.designs == 0) return fmt::print("The search for designs did not run.\n");
  std::string text = fmt::format("The search wrote {} designs and simulated {}{}. ", invention.designs,
                                 invention.simulations, invention.was_cut_short ? ", until its budget ended" : "");
  if (!invention.best) return fmt::print("{}", wrap(text + "None could be timed, so the shipped schedule stays."));
  const std::string gain = gain_text(invention, invention.best->gain);
  text += invention.wins
              ? fmt::format("The best passes check. Its gain over the tuned {} is {}.", shipped.kind->name, gain)
              : fmt::format("None beats the tuned {} by a sure {:.0f}%. The best one's gain is {}.", shipped.kind->name,
                            100 * least_sure_gain, gain);
  fmt::print("{}", wrap(text));
  if (invention.wins) print_design(*invention.best, shipped);
}

Json invention_json(const Invention& invention) {
  const ScheduleResult& shipped = invention.shipped.prediction.schedules.back();
  Json document{{"wins", invention.wins},
                {"designs", invention.designs},
                {"simulations", invention.simulations},
                {"cut_short", invention.was_cut_short},
                {"draws", invention.draws},
                {"shipped", shipped.kind->name},
                {"shipped_us", json_microseconds(shipped.time)}};
  if (!invention.best) return document;
  const Invented& best = *invention.best;
  const auto rounded = [](double share) { return std::round(share * 1e6) / 1e6 + 0.0; };
  document.update({{"time_us", json_microseconds(best.result.time)},
                   {"gain", rounded(best.gain.expected)},
                   {"gain_low", rounded(best.gain.low)},
                   {"gain_high", rounded(best.gain.high)},
                   {"chunks", best.chunks},
                   {"cut", best.by_columns ? "columns" : "rows"},
                   {"pseudocode", best.pseudocode},
                   {"decisions", Json::array()}});
  for (const auto& [decision, value, loss] : best.reasons) {
    document["decisions"].push_back(
        {{"name", decision}, {"value", value}, {"loss_if_undone", loss ? Json(rounded(*loss)) : Json()}});
  }
  return document;
}

}  // namespace fusesim::commands
