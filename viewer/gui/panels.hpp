#pragma once

#include "fusesim/viewer/descriptions.hpp"
#include "fusesim/viewer/session.hpp"

namespace fusesim::viewer {

void tooltip(const Description& description);

/// Draws the ranks' figures, the critical path, the differences of two runs, and the warnings, as tabs.
void figures_panel(Browser& browser, bool open_path);

/// Draws the details of the selected slice or the measured range.
void details_panel(const Browser& browser);

void what_if_panel(Session& session);

}  // namespace fusesim::viewer
