#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/sim/invent/invent.hpp"

namespace fusesim::commands {

/// The tuned shipped schedule's prediction, with the invented schedule as the chosen one if that wins.
Prediction prediction_of(const Invention& invention);

/// Prints what the search found: the winner's pseudocode and reasons, or that nothing beats the shipped schedule.
void print_invention(const Invention& invention);

Json invention_json(const Invention& invention);

}  // namespace fusesim::commands
