#include "fusesim/sim/predict/choices.hpp"

#include <future>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/sim/predict/anchors.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

Seconds quick_time(const Query& query, engine::Worker& worker) {
  return simulate(query, query.op->schedules.back(), worker, {.repetition = Repetition::quick}).time();
}

/// The time with each option at a place, or why it has none.
std::vector<std::future<Seconds>> times_with(const Query& query, const std::string& place,
                                             const std::vector<std::string>& options, engine::Worker& worker) {
  std::vector<std::future<Seconds>> times(options.size());
  for_each_on_cores(options.size(), "options", [&](size_t index) {
    Query trial = query;
    trial.choices[place] = options[index];
    std::packaged_task<Seconds()> task([&] { return quick_time(trial, worker); });
    times[index] = task.get_future();
    task();
  });
  return times;
}

/// Whether the query's option at `choice` no longer fits the memory, where the usual one does.
bool is_too_large_with(Query query, const Choice& choice) {
  if (!choice.changes_memory || !memory_shortage(query)) return false;
  query.choices.erase(choice.name);
  return !memory_shortage(query);
}

/// `time` is that with the first option. `fixed` is the user's option, or null.
ChoiceGain best_option(Query& query, const Choice& choice, const std::string* fixed, Seconds time,
                       engine::Worker& worker) {
  ChoiceGain best{choice.name, choice.options.front()};
  bool is_too_large = fixed == nullptr && is_too_large_with(query, choice);
  const std::vector options =
      fixed != nullptr ? std::vector{*fixed} : std::vector(choice.options.begin() + 1, choice.options.end());
  std::vector<std::future<Seconds>> times = times_with(query, choice.name, options, worker);
  for (size_t index = 0; index < options.size(); ++index) {
    const std::string& option = query.choices[choice.name] = options[index];
    try {
      const Seconds saved = time - times[index].get();
      const bool is_better = is_too_large || saved > best.saved + 1e-7 * time;
      if (fixed == nullptr && (!is_better || is_too_large_with(query, choice))) continue;
      best = {choice.name, option, saved};
      is_too_large = false;
    } catch (const Error& error) {
      // An option that does not suit the algorithm, or is too large, is skipped unless the user chose it.
      const bool is_own = query.own.find(option) != nullptr;
      if (is_own && fixed != nullptr) fail("--fusions {}={}: {}", choice.name, option, error.what());
      if (fixed != nullptr) throw;
      if (is_own) query.warnings.push_back(fmt::format("{} is left out at {}: {}", option, choice.name, error.what()));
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
  const std::vector<Choice> choices = query.op->choices(query);
  const Flags fixed = query.choices;
  for (const Choice& choice : choices) query.choices[choice.name] = choice.options.front();
  // Work that runs beside the other places changes what is best there. So it is decided first, and if it is taken, the
  // others are tried on the whole step.
  const auto runs_beside = [&](const Choice& choice) {
    return choice.runs_beside ||
           (fixed.contains(choice.name) && std::ranges::count(choice.on_request, fixed.at(choice.name)) > 0);
  };
  std::vector<Choice> in_turn = choices;
  std::ranges::stable_partition(in_turn, runs_beside);
  MadeChoices made{std::vector<ChoiceGain>(choices.size())};
  bool has_work_beside = false;
  WorkCount count(choices.size(), "places");
  for (const Choice& choice : in_turn) {
    count.begin_part(1);
    const auto given = fixed.find(choice.name);
    ChoiceGain& gain = made.gains[std::ranges::find(choices, choice.name, &Choice::name) - choices.begin()];
    gain = {choice.name, choice.options.front()};
    const bool is_local = choice.is_local && !has_work_beside;
    if (given == fixed.end() || given->second != gain.option) {
      query.focus = is_local ? choice.name : "";
      const Seconds time = made.time && !is_local ? *made.time : quick_time(query, worker);
      gain = best_option(query, choice, given != fixed.end() ? &given->second : nullptr, time, worker);
      query.choices[choice.name] = gain.option;
      made.time = is_local ? std::nullopt : std::optional(time - gain.saved);
    }
    has_work_beside |= runs_beside(choice) && gain.option != "serial";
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
