#pragma once

#include <optional>

#include "fusesim/viewer/camera.hpp"
#include "fusesim/viewer/scene.hpp"

// Lays out a frame, in pixels from the top left of the timeline. Nothing here draws.

namespace fusesim::viewer {

struct Viewport {
  float width = 0;
  float height = 0;
  float line = 20;
  double scroll = 0;  ///< The scroll position, in lines.

  /// Items narrower than this are folded.
  float narrowest() const { return line * 0.15F; }
};

/// Where an item is drawn.
struct ItemRect {
  float left = 0;
  float right = 0;
  float top = 0;
  float bottom = 0;
  Item item;
};

struct PlacedRow {
  Row row;
  float top = 0;
  float bottom = 0;
  Range rects;  ///< The row's items. This and the other two are indices into the frame's `rects`.
  Range marks;  ///< The parts of a stream's communication that are exposed.
  Range lit;    ///< The times that stay bright, if the scene has a light.
};

struct Tick {
  float x = 0;
  std::string label;
};

struct Frame {
  std::vector<PlacedRow> rows;  ///< The pinned rows come last, since they are drawn on top.
  std::vector<ItemRect> rects;
  std::vector<Tick> ticks;
  float pinned_bottom = 0;

  std::span<const ItemRect> rects_in(Range range) const { return std::span(rects).subspan(range.begin, range.size()); }
  const PlacedRow* row_at(float y) const;
  /// The rectangle nearest to a point, if one is within a few pixels.
  const ItemRect* rect_at(float x, float y, const Viewport& viewport) const;
};

/// Fills `frame`, and reuses its memory.
void lay_out(const Scene& scene, const Camera& camera, const Viewport& viewport, Frame& frame);

struct Band {
  float top = 0;
  float bottom = 0;
};

/// Where a slice's strip lies, or that of the folded row that stands for it. This may be out of view.
Band band_of(const Scene& scene, const Viewport& viewport, int run, SliceId id);

}  // namespace fusesim::viewer
