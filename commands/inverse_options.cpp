#include "fusesim/commands/inverse_options.hpp"

#include <nlohmann/json.hpp>

namespace fusesim::commands {

FlagInfo least_option() {
  return {"least", "SIZE|KEY",
          "finds the least size, count or --set key that meets --goal; where less is better, the most"};
}

FlagInfo goal_option() {
  return {"goal", "GOAL", "pays (default), speedup=1.2, hidden=90%, exposed=5%, time=2ms, tokens=5000 or mfu=40%"};
}

Json least_json(const InverseQuestion& question, const Threshold& least) {
  const auto [low, high] = least.interval.value_or(Threshold::Interval{});
  return {{"knob", question.knob},
          {"value", least.is_met() ? Json(least.value) : Json()},
          {"low", low ? Json(*low) : Json()},
          {"high", high ? Json(*high) : Json()},
          {"schedule", least.schedule},
          {"reached", least.reached},
          {"least_tried", least.least_tried},
          {"most_tried", least.most_tried},
          {"is_the_most", least.is_the_most},
          {"is_lost_again", least.is_lost_again},
          {"nearest_value", least.is_met() ? Json() : Json(least.value)},
          {"binding_key", least.binding_key.empty() ? Json() : Json(least.binding_key)},
          {"ends_at_memory", least.ends_at_memory},
          {"text", least.sentence(question)}};
}

}  // namespace fusesim::commands
