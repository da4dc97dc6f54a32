#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {

/// Fits the model on all rows but the outliers among them, and says which those are.
std::vector<bool> fit_without_outliers(const Model& model, System& system, const Observations& rows);

/// Predicts each row with a model that was fitted on neither the rows of its fold nor the `outliers`. Returns nothing
/// if all rows have the same key.
std::vector<Comparison> cross_validate(const Model& model, const Split& split, const System& base,
                                       const Observations& rows, const std::vector<bool>& outliers);

/// Replaces the system's coverage of what `rows` measure. `near` and `far` are their cross-validations, or empty.
void record_coverage(System& system, const Observations& rows, const std::vector<Comparison>& near,
                     const std::vector<Comparison>& far);

}  // namespace fusesim
