#include "fusesim/sim/predict/choices.hpp"

#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/predict/anchors.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

Seconds quick_time(const Query& query, engine::Worker& worker) {
  return simulate(query, query.op->schedules.back(), worker, {.repetition = Repetition::quick}).time();
}

/// `time` is that with the first option. `fixed` is the user's option, or null.
ChoiceGain best_option(Query& query, const Choice& choice, const std::string* fixed, Seconds time,
                       engine::Worker& worker) {
  ChoiceGain best{choice.name, choice.options.front()};
  for (const std::string& option :
       fixed != nullptr ? std::vector{*fixed} : std::vector(choice.options.begin() + 1, choice.options.end())) {
    query.choices[choice.name] = option;
    try {
      const Seconds saved = time - quick_time(query, worker);
      if (fixed != nullptr || saved > best.saved + 1e-7 * time) best = {choice.name, option, saved};
    } catch (const Error&) {
      // An option that does not suit the algorithm, or is too large, is skipped unless the user chose it.
      if (fixed != nullptr) throw;
    }
  }
  return best;
}

}  // namespace

void settle_options(Query& query, engine::Worker& worker) {
  if (!query.op->settle) return;
  query.op->settle(query,
                   [&](const Query& trial, const ScheduleKind& kind) { return simulate(trial, kind, worker).time(); });
}

MadeChoices make_choices(Query& query, engine::Worker& worker) {
  settle_options(query, worker);
  if (!query.op->choices || schedules_to_compare(query).back() != &query.op->schedules.back()) return {};
  std::vector<Choice> choices = query.op->choices(query);
  const Flags fixed = query.choices;
  // An option that must be asked for changes the whole step, so it comes first, and the others are tried within it.
  const auto is_requested = [&](const Choice& choice) {
    return fixed.contains(choice.name) && std::ranges::count(choice.on_request, fixed.at(choice.name)) > 0;
  };
  if (std::ranges::stable_partition(choices, is_requested).begin() != choices.begin()) {
    for (Choice& choice : choices) choice.is_local = false;
  }
  for (const Choice& choice : choices) query.choices[choice.name] = choice.options.front();
  MadeChoices made;
  for (const Choice& choice : choices) {
    query.focus = choice.is_local ? choice.name : "";
    const Seconds time = made.time && !choice.is_local ? *made.time : quick_time(query, worker);
    const auto given = fixed.find(choice.name);
    made.gains.push_back(best_option(query, choice, given != fixed.end() ? &given->second : nullptr, time, worker));
    query.choices[choice.name] = made.gains.back().option;
    made.time = choice.is_local ? std::nullopt : std::optional(time - made.gains.back().saved);
  }
  query.focus.clear();
  return made;
}

std::vector<ChoiceGain> scaled_to(std::vector<ChoiceGain> gains, Seconds whole) {
  Seconds sum{};
  for (const ChoiceGain& gain : gains) sum += gain.saved;
  for (ChoiceGain& gain : gains) gain.saved *= sum != Seconds{} ? whole / sum : 1;
  return gains;
}

Query prepared(const Query& query, engine::Worker& worker) {
  Query result = anchored(query, find_anchor_factors(query, worker));
  make_choices(result, worker);
  return result;
}

}  // namespace fusesim
