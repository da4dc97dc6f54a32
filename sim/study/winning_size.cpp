#include "fusesim/sim/study/winning_size.hpp"

#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

/// Whether the overlap wins; none if the step is not valid.
std::optional<bool> wins_with(const Query& beside, const Flags& flags, engine::Worker& worker) {
  try {
    Query query = parse_query_beside(beside, beside.op->name, flags);
    for (const Choice& choice : query.op->choices(query)) query.choices.emplace(choice.name, choice.options.front());
    const auto time_of = [&](const ScheduleKind& kind) {
      return simulate(query, kind, worker, {.repetition = Repetition::quick}).time();
    };
    return time_of(query.op->schedules.back()) < time_of(query.op->schedules.front());
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string WinningSize::sentence() const {
  if (!from) return fmt::format("On its own, {} still loses at --{} {}.", overlap, flag, most_tried);
  if (*from == least_tried)
    return fmt::format("On its own, {} wins at every --{} from {} to {}.", overlap, flag, least_tried, most_tried);
  return fmt::format("On its own, {} wins from about --{} {} on, and loses just below that.", overlap, flag, *from);
}

std::optional<WinningSize> find_winning_size(const Query& query, Flags flags, engine::Worker& worker) {
  const auto risky = query.op->risky_overlap ? query.op->risky_overlap(query) : std::nullopt;
  if (!risky || schedules_to_compare(query).size() == 1) return std::nullopt;
  WinningSize result{risky->first, risky->second};
  // Only the overlap itself is tried, on a routing that folds.
  flags["fusions"] = result.overlap;
  for (const char* name : {"global-batch", "input", "layer", "redundant", "straggler"}) flags.erase(name);
  if (query.choices.contains("experts")) flags["routing"] = "typical";
  const auto wins_at = [&](int64_t size) {
    flags[result.flag] = std::to_string(size);
    return wins_with(query, flags, worker);
  };
  const int64_t own = query.sizes.at(result.flag);
  const bool counts_sequences = result.flag == "batch";
  result.most_tried = std::max<int64_t>(own, counts_sequences ? 512 : 16'384);
  int64_t lost = result.most_tried;
  for (; lost >= (counts_sequences ? 2 : 64); lost /= 2) {
    const std::optional<bool> wins = wins_at(lost);
    if (!wins && !result.from) return std::nullopt;
    if (!wins) break;
    result.least_tried = lost;
    if (!*wins) break;
    result.from = lost;
  }
  constexpr int halvings = 3;
  for (int halving = 0; halving < halvings && result.from > result.least_tried && *result.from - lost > 1; ++halving) {
    const int64_t middle = (lost + *result.from) / 2;
    (wins_at(middle) == true ? *result.from : lost) = middle;
  }
  return result;
}

}  // namespace fusesim
