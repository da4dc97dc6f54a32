#pragma once

#include <imgui.h>

#include <string_view>

#include "fusesim/viewer/palette.hpp"

namespace fusesim::viewer {

// The colours of the window itself. Those of slices are in the palette.
namespace colours {
inline constexpr ImU32 warning = IM_COL32(0xc7, 0x32, 0x3b, 0xff);
inline constexpr ImU32 chart_area = IM_COL32(0xc9, 0xd3, 0xe0, 0xff);
inline constexpr ImU32 chart_line = IM_COL32(0x4d, 0x5d, 0x78, 0xff);
inline constexpr ImU32 chosen = IM_COL32(0xb2, 0xdb, 0xf8, 0xff);
inline constexpr ImU32 rule = IM_COL32(0xb0, 0xb8, 0xc6, 0xff);
inline constexpr ImU32 quiet = IM_COL32(0xe2, 0xe5, 0xea, 0xff);
inline constexpr ImU32 accent = IM_COL32(0x00, 0x72, 0xb2, 0xff);
inline constexpr ImU32 ink = IM_COL32(0x1d, 0x23, 0x30, 0xff);
inline constexpr ImU32 faint_ink = IM_COL32(0x66, 0x6e, 0x7d, 0xff);
inline constexpr ImU32 paper = IM_COL32(0xff, 0xff, 0xff, 0xff);
inline constexpr ImU32 band = IM_COL32(0xf1, 0xf3, 0xf6, 0xff);
}  // namespace colours

ImU32 colour_of(Activity activity);
/// The colour of a label on an activity's own.
ImU32 ink_on(Activity activity);
ImU32 with_alpha(ImU32 colour, float alpha);

/// Loads the font at this many times the usual size. $FUSESIM_FONT names a TrueType file of the user's choice.
void apply_theme(float scale);
/// ImGui::PopFont undoes this.
void push_heading_font();

// These draw text literally, so that a user's text is never taken for a format string or a widget's label.
void text(std::string_view words, ImU32 colour = colours::ink);
void wrapped_text(std::string_view words, ImU32 colour = colours::ink);
void right_text(std::string_view words, ImU32 colour = colours::ink);
void draw_text(ImDrawList& list, ImVec2 at, ImU32 colour, std::string_view words, float right);
float width_of(std::string_view words);
/// The words, with their end replaced by dots if they are wider than `width`.
std::string elided(std::string_view words, float width);

/// Draws an activity's colour before its name.
void swatch(Activity activity);
float swatch_width(std::string_view name);

/// Makes the next item, of this width, end where its line or cell ends.
void align_right(float width);
/// Puts the next item on the same line after a gap, if its width fits there.
void continue_line(float width, float gap);
/// A button that looks pressed while `is_on`. Returns true on a click.
bool switch_button(const std::string& label, bool is_on);

/// The middles of a frame's controls by name, with which scripts can drive the window.
using Controls = std::map<std::string, ImVec2>;

/// Adds the last item to the `Controls` that ImGui's user data points to.
void note_control(const std::string& name);

}  // namespace fusesim::viewer
