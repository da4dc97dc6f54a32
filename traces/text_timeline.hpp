#pragma once

#include <string>

#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// One line of `width` cells for each track. A cell shows what fills most of it: '#' compute, '=' communication,
/// 'm' a copy, '.' a wait, '^' the host launching.
std::string to_text_timeline(const RankTimeline& rank, int width);

}  // namespace fusesim
