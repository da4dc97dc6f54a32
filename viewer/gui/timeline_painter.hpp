#pragma once

#include <imgui.h>

#include "fusesim/viewer/arrows.hpp"
#include "fusesim/viewer/browser.hpp"

namespace fusesim::viewer {

/// The timeline's place in the window.
struct Canvas {
  ImVec2 corner;  ///< The top left corner, including the row names and the ruler.
  ImVec2 origin;  ///< The top left corner of the area where slices are drawn.
};

/// The width that the rows' names need.
float names_width(const Scene& scene, float line);

/// `dragged` is a range that is being measured.
void paint_timeline(const Browser& browser, const Frame& frame, const Canvas& canvas, std::span<const Arrow> arrows,
                    std::optional<Range> dragged);

}  // namespace fusesim::viewer
