#pragma once

#include "fusesim/viewer/gui/timeline_painter.hpp"

namespace fusesim::viewer {

/// Draws the timeline, and handles the mouse on it.
class TimelineWidget {
 public:
  /// Takes less than the height of `room` if the rows need less.
  void draw(Browser& browser, ImVec2 room);

  bool shows_arrows = true;

  const Frame& frame() const { return frame_; }
  const std::vector<Arrow>& arrows() const { return arrows_; }
  const Canvas& canvas() const { return canvas_; }
  /// The place that keys zoom about: under the mouse, or else the middle.
  double focus() const { return focus_; }
  const std::optional<RowKey>& hovered_row() const { return hovered_row_; }

 private:
  void wheel(Browser& browser, ImVec2 mouse) const;
  void drag(Browser& browser, ImVec2 mouse);
  void point(Browser& browser, ImVec2 mouse);

  Frame frame_;
  std::vector<Arrow> arrows_;
  Canvas canvas_;
  double focus_ = 0.5;
  std::optional<RowKey> hovered_row_;
  ImVec2 pressed_at_;
  int64_t pressed_ns_ = 0;
  std::optional<Range> dragged_;
  bool has_moved_ = false;
};

}  // namespace fusesim::viewer
