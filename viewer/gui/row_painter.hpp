#pragma once

#include "fusesim/viewer/browser.hpp"
#include "fusesim/viewer/gui/brush.hpp"

namespace fusesim::viewer {

/// Draws a row's items, and dims those that are not lit.
void paint_row(const Browser& browser, const Frame& frame, const PlacedRow& placed, const Brush& brush);

}  // namespace fusesim::viewer
