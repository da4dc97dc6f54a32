#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// The flags of `model` that only training takes.
const std::vector<FlagInfo>& training_flags();

/// What --engine and --fsdp stand for.
Flags implied_training_flags(const Flags& flags);

/// Needs the step's layout and phase.
void read_pipeline(const Flags& flags, ModelStep& step);
/// Needs its micro-batches and dtypes too.
void read_training(const Flags& flags, ModelStep& step);

}  // namespace fusesim
