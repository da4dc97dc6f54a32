#pragma once

#include "fusesim/viewer/layout.hpp"

namespace fusesim::viewer {

/// An arrow in the timeline's pixels. An end may lie out of view.
struct Arrow {
  float from_x = 0;
  float from_y = 0;
  float to_x = 0;
  float to_y = 0;
  Link::Kind kind = Link::Kind::wait;
};

Arrow arrow_of(const Scene& scene, const Camera& camera, const Viewport& viewport, int run, const Link& link);

/// The arrows that lead to the slices of the open streams, lie wholly in view, and leave no shrunken rank. There are
/// none if there would be too many to tell apart.
std::vector<Arrow> arrows_in_view(const Scene& scene, const Camera& camera, const Viewport& viewport,
                                  const Frame& frame);

/// The lines along which the critical path changes its row. There are none if there would be too many.
std::vector<Arrow> path_arrows(const Scene& scene, const Camera& camera, const Viewport& viewport, int run);

}  // namespace fusesim::viewer
