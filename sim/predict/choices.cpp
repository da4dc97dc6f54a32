#include "fusesim/sim/predict/choices.hpp"

#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/step.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/sim/predict/anchors.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

/// Between equals, the query's own stands.
Dispatch faster_dispatch(Query query, const ScheduleKind& kind, engine::Worker& worker) {
  const Dispatch own = query.experts.dispatch;
  const Dispatch other = own == Dispatch::normal ? Dispatch::low_latency : Dispatch::normal;
  const auto time_with = [&](Dispatch mode) {
    query.experts.dispatch = mode;
    try {
      return simulate(query, kind, worker).time();
    } catch (const TooLarge&) {
      return Seconds(unlimited);
    }
  };
  return time_with(other) < time_with(own) * (1 - 1e-7) ? other : own;
}

/// Of a query that routes tokens itself.
void choose_own_dispatch(Query& query, engine::Worker& worker) {
  ExpertOptions& options = query.experts;
  if (!std::exchange(options.is_dispatch_open, false)) return;
  options.dispatch = faster_dispatch(query, query.op->schedules.front(), worker);
  std::map<std::string, Dispatch> others;
  for (const ScheduleKind* kind : schedules_to_compare(query)) {
    if (kind == &query.op->schedules.front() || !has_dispatch(query, *kind)) continue;
    if (const Dispatch mode = faster_dispatch(query, *kind, worker); mode != options.dispatch)
      others[kind->name] = mode;
  }
  options.dispatch_by_schedule = std::move(others);
}

/// An engine takes one mode for all layers, so the first with experts decides.
std::shared_ptr<const Step> with_dispatch_chosen(const Query& query, Step step, engine::Worker& worker) {
  const auto sparse = std::ranges::find(step.kinds, true, [](const LayerKind& kind) { return kind.layer.has_experts; });
  Query layer = experts_query(query, step, *sparse);
  if (query.schedule == &query.op->schedules.front()) layer.schedule = &layer.op->schedules.front();
  choose_own_dispatch(layer, worker);
  for (LayerKind& kind : step.kinds) {
    kind.experts.is_dispatch_open = false;
    kind.experts.dispatch = layer.experts.dispatch;
    kind.experts.dispatch_by_schedule = layer.experts.dispatch_by_schedule;
  }
  if (step.smaller) step.smaller = with_dispatch_chosen(query, *step.smaller, worker);
  return std::make_shared<const Step>(std::move(step));
}

}  // namespace

void choose_dispatch(Query& query, engine::Worker& worker) {
  choose_own_dispatch(query, worker);
  const auto is_open = [](const LayerKind& kind) { return kind.experts.is_dispatch_open; };
  if (query.step && std::ranges::any_of(query.step->kinds, is_open))
    query.step = with_dispatch_chosen(query, *query.step, worker);
}

std::vector<ChoiceGain> make_choices(Query& query, engine::Worker& worker) {
  choose_dispatch(query, worker);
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
        // An option that does not suit the algorithm, or is too large, is none.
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
