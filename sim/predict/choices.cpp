#include "fusesim/sim/predict/choices.hpp"

#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/predict/anchors.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {

void settle_options(Query& query, engine::Worker& worker) {
  if (!query.op->settle) return;
  query.op->settle(query,
                   [&](const Query& trial, const ScheduleKind& kind) { return simulate(trial, kind, worker).time(); });
}

std::vector<ChoiceGain> make_choices(Query& query, engine::Worker& worker) {
  settle_options(query, worker);
  const ScheduleKind& kind = query.op->schedules.back();
  if (!query.op->choices || schedules_to_compare(query).back() != &kind) return {};
  const std::vector<Choice> choices = query.op->choices(query);
  const Flags fixed = query.choices;
  for (const Choice& choice : choices) query.choices[choice.name] = choice.options.front();
  std::vector<ChoiceGain> gains;
  Seconds time = choices.empty() ? Seconds{} : simulate(query, kind, worker).time();
  for (const Choice& choice : choices) {
    ChoiceGain best{choice.name, choice.options.front()};
    const bool is_fixed = fixed.contains(choice.name);
    for (const std::string& option : is_fixed ? std::vector{fixed.at(choice.name)}
                                              : std::vector(choice.options.begin() + 1, choice.options.end())) {
      query.choices[choice.name] = option;
      try {
        const Seconds saved = time - simulate(query, kind, worker).time();
        if (is_fixed || saved > best.saved + 1e-7 * time) best = {choice.name, option, saved};
      } catch (const Error&) {
        // An option that does not suit the algorithm, or is too large, is skipped unless the user chose it.
        if (is_fixed) throw;
      }
    }
    query.choices[choice.name] = best.option;
    time -= best.saved;
    gains.push_back(best);
  }
  return gains;
}

Query prepared(const Query& query, engine::Worker& worker) {
  Query result = anchored(query, find_anchor_factors(query, worker));
  make_choices(result, worker);
  return result;
}

}  // namespace fusesim
