#pragma once

#include <cmath>

#include "fusesim/viewer/gui/theme.hpp"
#include "fusesim/viewer/layout.hpp"

namespace fusesim::viewer {

/// Draws in the timeline's pixels, which count from the top left of the area of the slices.
struct Brush {
  ImDrawList& list;
  ImVec2 origin;
  float line = 0;
  float inset = std::round(line / 16);  ///< About a pixel at the usual size.

  ImVec2 at(float x, float y) const { return {origin.x + x, origin.y + y}; }

  void fill(float left, float top, float right, float bottom, ImU32 colour) const {
    list.AddRectFilled(at(std::round(left), std::round(top)),
                       at(std::max(std::round(right), std::round(left) + 1), std::round(bottom)), colour);
  }

  /// Writes from `left` to at most `right`, with the text's middle at `middle`.
  void write(float left, float right, float middle, ImU32 colour, std::string_view words) const {
    draw_text(list, at(left, std::round(middle - ImGui::GetFontSize() / 2)), colour, elided(words, right - left),
              at(right + inset, 0).x);
  }

  template <typename Draw>
  void clipped(float left, float top, float right, float bottom, const Draw& draw) const {
    list.PushClipRect(at(left, top), at(right, bottom), true);
    draw();
    list.PopClipRect();
  }
};

}  // namespace fusesim::viewer
