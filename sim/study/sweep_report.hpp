#pragma once

#include <span>

#include "fusesim/sim/study/point.hpp"

namespace fusesim {

/// A header, and for each point its values and its fastest schedule. The string is the alignment for `format_table`.
std::pair<std::vector<std::vector<std::string>>, std::string> summary_table(const Study& study,
                                                                            std::span<const Point> points);

/// The report as one self-contained HTML page.
std::string sweep_report(const Study& study, std::span<const Point> points, const std::string& command);

}  // namespace fusesim
