#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {

/// Sets the system's spreads for the ops of `rows`, from their predictions with whole sources held out. The system's
/// coverage must already include the rows. Then tests each row against the intervals that the other sources alone would
/// give.
void record_source_spreads(System& system, const Observations& rows, std::vector<Comparison>& left_out);

}  // namespace fusesim
