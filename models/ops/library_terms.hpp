#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// How the library that ships a schedule would be told to run it with the query's knobs.
std::string in_library_terms(const Query& query, const ScheduleKind& kind);

/// The knobs that differ from their defaults, in general words.
std::vector<std::string> knob_terms(const Query& query, const Program& program);

}  // namespace fusesim
