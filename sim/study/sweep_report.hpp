#pragma once

#include <span>

#include "fusesim/sim/study/plotted.hpp"

namespace fusesim {

/// A header, and for each point its values and its fastest schedule. The string is the alignment for `format_table`.
std::pair<std::vector<std::vector<std::string>>, std::string> summary_table(const Study& study,
                                                                            std::span<const Point> points);

/// The report as one self-contained HTML page.
std::string sweep_page(const Study& study, std::span<const Point> points, const Plotted& plotted,
                       const std::string& command);

/// The report as one SVG element. The study must have an axis that varies.
std::string sweep_figure(const Study& study, std::span<const Point> points, const Plotted& plotted);

}  // namespace fusesim
