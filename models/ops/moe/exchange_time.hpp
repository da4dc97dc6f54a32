#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// The closed form of a dispatch, or with `goes_back` of a combine.
ClosedForm exchange_time(const Query& query, bool goes_back);

}  // namespace fusesim
