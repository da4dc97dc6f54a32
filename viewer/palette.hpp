#pragma once

#include "fusesim/viewer/activity.hpp"

// Computation is cool and communication is warm, which every kind of colour-blindness keeps apart. Colours that can
// meet in one row also differ in lightness.

namespace fusesim::viewer {

/// A colour as 0xRRGGBB.
using Rgb = uint32_t;

struct Paint {
  const char* name;
  Rgb colour;
};

inline constexpr std::array<Paint, activity_count> paints{{{"compute alone", 0x3274b8},
                                                           {"overlapped", 0x40bf96},
                                                           {"exposed communication", 0xc7323b},
                                                           {"waits for a peer", 0xe092c0},
                                                           {"idle", 0xeceef1},
                                                           {"GEMM", 0x6ea1dd},
                                                           {"attention", 0x3b3f9e},
                                                           {"experts", 0x0b7a78},
                                                           {"other compute", 0xb2dbf8},
                                                           {"all-reduce", 0xf1a020},
                                                           {"all-gather", 0xffed64},
                                                           {"reduce-scatter", 0xd2691e},
                                                           {"all-to-all", 0x704107},
                                                           {"send, receive", 0xf9c997},
                                                           {"other communication", 0xb59b5b},
                                                           {"copy", 0x8e72dd},
                                                           {"wait", 0xe0e5e7},
                                                           {"forward", 0xa6d470},
                                                           {"backward", 0x35602e},
                                                           {"weights' gradients", 0x66934a},
                                                           {"annotation", 0xe4e0f4},
                                                           {"Python", 0xaec486},
                                                           {"op", 0x8b9bb4},
                                                           {"synchronisation", 0xa3566b},
                                                           {"launch, runtime", 0x2a3444}}};

constexpr const Paint& paint_of(Activity activity) { return paints.at(static_cast<size_t>(activity)); }

/// Black or white, whichever has more contrast with the background.
constexpr Rgb label_colour_on(Rgb background) {
  // Squares stand in for sRGB's curve. The two contrasts are equal at about a fifth of white's luminance.
  const auto light = [&](unsigned shift) {
    const double channel = (background >> shift & 0xffU) / 255.0;
    return channel * channel;
  };
  return 0.2126 * light(16) + 0.7152 * light(8) + 0.0722 * light(0) > 0.21 ? 0x000000 : 0xffffff;
}

}  // namespace fusesim::viewer
