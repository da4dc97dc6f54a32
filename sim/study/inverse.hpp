#pragma once

#include "fusesim/sim/engine/worker.hpp"
#include "fusesim/sim/study/goal.hpp"
#include "fusesim/sim/study/study.hpp"

namespace fusesim {

/// Reads the texts of `--least` and `--goal`. Fails if the op has no such knob or no such figure.
InverseQuestion parse_inverse_question(const Op& op, const std::string& knob, const std::string& goal);

/// The flags with the knob at that value.
Flags with_knob(Flags flags, const std::string& knob, double value);

/// The least value of the knob at which the goal is met, or the most where less is better. The search goes through
/// doublings of the value, then bisects the step in which the goal is met. It does the same for the answer's interval.
Threshold find_least(const Op& op, const Flags& flags, const InverseQuestion& question, Catalog& catalog,
                     engine::Worker& worker, const ScheduleScope& scope = {});

}  // namespace fusesim
