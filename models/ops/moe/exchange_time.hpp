#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// The closed-form time of a dispatch, or of a combine if `goes_back` is set.
ClosedForm exchange_time(const Query& query, bool goes_back);

}  // namespace fusesim
