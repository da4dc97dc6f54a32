#pragma once

#include "fusesim/viewer/descriptions.hpp"
#include "fusesim/viewer/session.hpp"

namespace fusesim::viewer {

void tooltip(const Description& description);

/// Draws the ranks' figures and the differences of two runs, as tabs. `kernels`, if given, draws a first tab.
void figures_panel(const Scene& scene, const std::function<void()>& kernels = {});

/// Draws where the time goes, the traffic, the warnings, and the selected slice or the measured range, as tabs.
void details_panel(const Browser& browser, bool opens_details);

void what_if_panel(Session& session);

}  // namespace fusesim::viewer
