#pragma once

#include "fusesim/sim/study/point.hpp"

namespace fusesim {

/// Rows under a header, and their alignment for `format_table`.
using AlignedTable = std::pair<std::vector<std::vector<std::string>>, std::string>;

/// Adds the fastest schedule's exposed share and MFU to a table with a row for each point, before its last two columns.
AlignedTable with_shares(AlignedTable table, const Study& study, std::span<const Point> points);

/// The answer to the study's inverse question at each point.
AlignedTable least_table(const Study& study, const InverseQuestion& question, std::span<const Point> points);

/// What the answers of that table are, as a sentence.
std::string least_heading(const InverseQuestion& question, std::span<const Point> points);

/// Whether the points that meet their goal all give the most that does. Others may give the most, or the least.
bool seeks_the_most(std::span<const Point> points);

}  // namespace fusesim
