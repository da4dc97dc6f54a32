#pragma once

#include <imgui.h>

#include <string_view>

#include "fusesim/traces/analysis/critical_path.hpp"

namespace fusesim::viewer {

// The Okabe-Ito palette, which colour-blind readers can tell apart. Exposed time is also marked by its position.
namespace colours {
inline constexpr ImU32 compute = IM_COL32(0x7c, 0xc3, 0xee, 0xff);
inline constexpr ImU32 communication = IM_COL32(0xf2, 0xb7, 0x3c, 0xff);
inline constexpr ImU32 overlapped = IM_COL32(0x00, 0x9e, 0x73, 0xff);
inline constexpr ImU32 exposed = IM_COL32(0xc4, 0x46, 0x00, 0xff);
inline constexpr ImU32 late_peer = IM_COL32(0xdd, 0x9c, 0xc0, 0xff);
inline constexpr ImU32 memory = IM_COL32(0xf0, 0xe4, 0x42, 0xff);
inline constexpr ImU32 host = IM_COL32(0xb0, 0xb8, 0xc6, 0xff);
inline constexpr ImU32 quiet = IM_COL32(0xe2, 0xe5, 0xea, 0xff);
inline constexpr ImU32 accent = IM_COL32(0x00, 0x72, 0xb2, 0xff);
inline constexpr ImU32 ink = IM_COL32(0x1d, 0x23, 0x30, 0xff);
inline constexpr ImU32 faint_ink = IM_COL32(0x66, 0x6e, 0x7d, 0xff);
inline constexpr ImU32 paper = IM_COL32(0xff, 0xff, 0xff, 0xff);
inline constexpr ImU32 band = IM_COL32(0xf1, 0xf3, 0xf6, 0xff);
}  // namespace colours

ImU32 colour_of(SliceKind kind);
ImU32 colour_of(State state);
ImU32 colour_of(PathStep::Part part);
ImU32 with_alpha(ImU32 colour, float alpha);

/// Loads the font at this many times the usual size. $FUSESIM_FONT names a TrueType file of the user's choice.
void apply_theme(float scale);

// These draw text literally, so that a user's text is never taken for a format string or a widget's label.
void text(std::string_view words, ImU32 colour = colours::ink);
void wrapped_text(std::string_view words, ImU32 colour = colours::ink);
void draw_text(ImDrawList& list, ImVec2 at, ImU32 colour, std::string_view words, float right);
float width_of(std::string_view words);

/// Draws a coloured square before some words.
void swatch(ImU32 colour, std::string_view words);

}  // namespace fusesim::viewer
