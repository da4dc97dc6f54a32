#include "fusesim/sim/study/winning_size.hpp"

#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

Seconds quick_time(const Query& query, const ScheduleKind& kind, engine::Worker& worker) {
  return simulate(query, kind, worker, {.repetition = Repetition::quick}).time();
}

/// Whether the overlap wins; none if the step is not valid.
std::optional<bool> wins_with(const Query& beside, const Flags& flags, engine::Worker& worker) {
  try {
    Query query = parse_query_beside(beside, beside.op->name, flags);
    for (const Choice& choice : query.op->choices(query)) query.choices.emplace(choice.name, choice.options.front());
    return quick_time(query, query.op->schedules.back(), worker) <
           quick_time(query, query.op->schedules.front(), worker);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// An engine may gather its tokens, unless it is asked for an overlap that needs a dispatch.
std::optional<Seconds> time_without_a_dispatch(const Query& query, Flags flags, engine::Worker& worker) {
  flags.erase("fusions");
  const Query plain = parse_query_beside(query, query.op->name, flags);
  if (!query.choices.contains("experts") || std::ranges::count(plain.op->choices(plain), "experts", &Choice::name) > 0)
    return std::nullopt;
  return predict_time(plain, plain.op->schedules.front(), worker);
}

}  // namespace

std::string WinningSize::sentence() const {
  std::string text =
      !from ? fmt::format("On its own, {} loses at every --{} from {} to {}.", overlap, flag, least_tried, most_tried)
            : fmt::format("On its own, {} wins from {}--{} {} on{}.", overlap, *from == least_tried ? "" : "about ",
                          flag, *from, lost_again ? fmt::format(", and loses again by {}", *lost_again) : "");
  if (plain_time) {
    text += fmt::format(
        " It needs a dispatch, so serial has one here too. The engine's default gathers the tokens, and takes {}.",
        format_time(*plain_time));
  }
  return text;
}

std::optional<WinningSize> find_winning_size(const Query& query, Flags flags, engine::Worker& worker) {
  const auto risky = query.op->risky_overlap ? query.op->risky_overlap(query) : std::nullopt;
  if (!risky || schedules_to_compare(query).size() == 1) return std::nullopt;
  WinningSize result{
      .overlap = risky->first, .flag = risky->second, .plain_time = time_without_a_dispatch(query, flags, worker)};
  // Only the overlap itself is tried, and all ranks route alike, so that each trial is quick.
  flags["fusions"] = result.overlap;
  for (const char* name : {"global-batch", "layer", "redundant", "straggler"}) flags.erase(name);
  if (query.choices.contains("experts")) flags["routing"] = "typical";
  const auto prompt = parse_count(flags, "whole-prompt", 1, INT32_MAX);
  std::map<int64_t, bool> wins;
  const auto wins_at = [&](int64_t size) {
    flags[result.flag] = std::to_string(size);
    if (prompt && result.flag == "seq") flags["whole-prompt"] = std::to_string(std::max<int64_t>(*prompt, size));
    const std::optional<bool> outcome = wins_with(query, flags, worker);
    if (outcome) wins[size] = *outcome;
    return outcome == true;
  };
  const int64_t own = query.sizes.at(result.flag);
  const auto [least, most] = result.flag == "batch" ? std::pair{2, 512} : std::pair{64, 16'384};
  for (int64_t size = least; size <= most; size *= 2) wins_at(size);
  if (!wins.contains(own)) wins_at(own);
  if (wins.empty()) return std::nullopt;
  result.least_tried = wins.begin()->first;
  result.most_tried = wins.rbegin()->first;

  // The gain need not grow with the size, since a step that outgrows its graph is launched kernel by kernel.
  const std::vector<std::pair<int64_t, bool>> tried(wins.begin(), wins.end());
  const auto does_win = &std::pair<int64_t, bool>::second;
  auto first = std::ranges::min_element(tried, {}, [&](const auto& trial) {
    return trial.second ? std::abs(std::log(real(trial.first) / real(own))) : unlimited;
  });
  if (!first->second) return result;
  if (const auto loss = std::ranges::find(first, tried.end(), false, does_win); loss != tried.end())
    result.lost_again = loss->first;
  while (first != tried.begin() && first[-1].second) --first;
  int64_t above = first->first;
  int64_t below = first == tried.begin() ? above : first[-1].first;
  constexpr int halvings = 3;
  for (int halving = 0; halving < halvings && above - below > 1; ++halving) {
    const int64_t middle = (below + above) / 2;
    (wins_at(middle) ? above : below) = middle;
  }
  result.from = above;
  return result;
}

}  // namespace fusesim
