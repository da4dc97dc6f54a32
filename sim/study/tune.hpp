#pragma once

#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {

/// A schedule with values for its knobs.
struct Trial {
  const ScheduleKind* kind = nullptr;
  Flags knobs;
  Seconds bound{};  ///< A lower bound on the trial's time.
  std::optional<Seconds> time;
};

struct Tuning {
  std::vector<Trial> trials;  ///< The simulated trials come first, from the fastest on.
  int simulations = 0;
  Seconds floor{};         ///< A lower bound on the time of every trial.
  Prediction prediction;   ///< The winner's prediction, beside the untuned `serial`.
  Seconds untuned{};       ///< The time of the winner's schedule with its default knobs.
  std::string in_library;  ///< How to get the winner from the library that ships it.
};

/// A trial that cannot gain more than this is not simulated.
inline constexpr double tuning_tolerance = 0.002;

/// Searches the knobs that `flags` leave open. Trials are simulated from the lowest bound up, until no other can win or
/// a fifth of them have run.
Tuning tune(const std::string& op, const Flags& flags, bool exhaustive, Catalog& catalog, engine::Worker& worker);

}  // namespace fusesim
