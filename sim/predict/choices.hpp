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

/// Lets the op decide what its flags have left open, such as the mode of dispatch.
void settle_options(Query& query, engine::Worker& worker);

/// Makes the op's open choices one after another, each for the least time of the whole. The gains add up to what the
/// last schedule saves. Nothing is chosen where only `serial` is asked for.
std::vector<ChoiceGain> make_choices(Query& query, engine::Worker& worker);

/// The query with its anchors applied and its choices made.
Query prepared(const Query& query, engine::Worker& worker);

}  // namespace fusesim
