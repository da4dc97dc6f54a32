#pragma once

#include "fusesim/models/llm/quantisation.hpp"
#include "fusesim/models/llm/trace.hpp"

namespace fusesim::llm {

/// Runs the model's function over all layers, on one token, and fills in what that shows. All formats are then plain.
Survey survey(Architecture& model);

/// Gives each matrix the format that a checkpoint gives its modules.
void assign_formats(const Quantisation& quantisation, const Survey& found, Architecture& model);

}  // namespace fusesim::llm
