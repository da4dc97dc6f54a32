#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/step_parts.hpp"

// What a user's profile has said of each part of a model's step. A system keeps that among its kernel anchors, with the
// phase and the part for a schedule, as in "decode attention".

namespace fusesim {

/// "prefill", "decode" or "train". The query's op must have a job. A mixed step runs prefill's kernels.
std::string anchor_phase_of(const Query& query);

/// An anchor with the factor 1 for one part of the query's step.
KernelAnchor part_anchor(const Query& query, StepPart part);
bool is_of_a_part(const KernelAnchor& anchor);

/// The phases that the system has anchors for.
std::vector<std::string> anchored_phases(const System& system);

/// How many times as long as modelled each part takes; nothing unless the query is a step of an anchored phase.
/// Communication that has no anchor follows `other_communication`, so that a slow link does not pass for a gain of
/// another collective or of a fusion.
std::optional<ByPart<double>> part_factors_of(const Query& query);

}  // namespace fusesim
