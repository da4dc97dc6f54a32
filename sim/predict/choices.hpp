#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// The time that one choice saves, after the earlier choices are made.
struct ChoiceGain {
  std::string place;
  std::string option;
  Seconds saved{};
};

struct MadeChoices {
  std::vector<ChoiceGain> gains;
  std::optional<Seconds> time;  ///< That of the last schedule with them, if it was simulated whole.
};

/// Lets the op decide what its flags have left open, such as the mode of dispatch.
void settle_options(Query& query, engine::Worker& worker);

/// Makes the op's open choices one after another, each for the least time of the whole. It compares quick simulations.
/// Nothing is chosen where only `serial` is asked for.
MadeChoices make_choices(Query& query, engine::Worker& worker);

/// The gains, made to add up to what the steady simulations show.
std::vector<ChoiceGain> scaled_to(std::vector<ChoiceGain> gains, Seconds whole);

/// The query with its anchors applied and its choices made.
Query prepared(const Query& query, engine::Worker& worker);

}  // namespace fusesim
