#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim::commands {

void print_shapes(const Query& query);
void print_schedules(const Prediction& prediction);
/// Prints the shapes, the schedules, the losses, the timeline and the advice.
void print_prediction(const Prediction& prediction);

Json prediction_document(const Prediction& prediction);

}  // namespace fusesim::commands
