#pragma once

#include "fusesim/calibration/calibrate.hpp"

// A calibration's report: the tables that the terminal and the HTML page share, and the page itself.

namespace fusesim {

using Table = std::vector<std::vector<std::string>>;

Table score_header();
/// Adds a row for the score, and one for each source.
void add_scores(Table& table, const std::string& name, const Scores& scores);

/// The findings, the notes, and the one measurement that would help most.
std::vector<std::string> verdict_items(const Calibration& calibration, NodeNames names);

Table files_table(const Calibration& calibration);
Table changes_table(const Calibration& calibration);
Table scores_table(const Calibration& calibration);
Table next_table(const Calibration& calibration);

std::string to_html(const Calibration& calibration);
/// The page's plot that has the most measurements, as an SVG element.
std::string to_figure(const Calibration& calibration);

}  // namespace fusesim
