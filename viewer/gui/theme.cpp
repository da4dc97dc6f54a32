#include "fusesim/viewer/gui/theme.hpp"

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "fusesim/base/programs.hpp"

namespace fusesim::viewer {
namespace {

/// `face` is "" or "-Bold".
void load_font(float size, const std::string& face) {
  const char* chosen = std::getenv("FUSESIM_FONT");  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  ImFontAtlas& fonts = *ImGui::GetIO().Fonts;
  const std::string dejavu = "DejaVuSans" + face + ".ttf";
  const std::string liberation = "LiberationSans" + (face.empty() ? "-Regular" : face) + ".ttf";
  for (const std::string& path :
       {std::string(chosen == nullptr ? "" : chosen), sibling_program("fonts/" + dejavu),
        "/usr/share/fonts/truetype/dejavu/" + dejavu, "/usr/share/fonts/dejavu-sans-fonts/" + dejavu,
        "/usr/share/fonts/TTF/" + dejavu, "/usr/share/fonts/truetype/liberation/" + liberation}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored) &&
        fonts.AddFontFromFileTTF(path.c_str(), size, nullptr, fonts.GetGlyphRangesCyrillic()) != nullptr)
      return;
  }
  ImFontConfig built_in;
  built_in.SizePixels = size;
  fonts.AddFontDefault(&built_in);
}

ImU32 opaque(Rgb colour) { return IM_COL32(colour >> 16U, colour >> 8U & 0xffU, colour & 0xffU, 0xff); }

}  // namespace

ImU32 colour_of(Activity activity) { return opaque(paint_of(activity).colour); }

ImU32 ink_on(Activity activity) { return opaque(label_colour_on(paint_of(activity).colour)); }

ImU32 with_alpha(ImU32 colour, float alpha) {
  return (colour & ~IM_COL32_A_MASK) | static_cast<ImU32>(255 * std::clamp(alpha, 0.0F, 1.0F)) << IM_COL32_A_SHIFT;
}

void apply_theme(float scale) {
  constexpr float font_size = 15;
  constexpr float heading_size = 19;
  load_font(std::round(font_size * scale), "");
  load_font(std::round(heading_size * scale), "-Bold");
  ImGuiIO& io = ImGui::GetIO();
  io.IniFilename = nullptr;
  // A blinking cursor would need frames while nothing happens.
  io.ConfigInputTextCursorBlink = false;
  ImGui::StyleColorsLight();
  ImGuiStyle& style = ImGui::GetStyle();
  style.FrameRounding = 3;
  style.FrameBorderSize = 1;
  style.WindowBorderSize = 0;
  style.ScaleAllSizes(scale);
  for (const auto& [part, colour] : {std::pair{ImGuiCol_WindowBg, colours::paper},
                                     {ImGuiCol_Text, colours::ink},
                                     {ImGuiCol_Border, colours::rule},
                                     {ImGuiCol_Button, colours::band},
                                     {ImGuiCol_SliderGrab, colours::chosen},
                                     {ImGuiCol_TableBorderLight, colours::quiet},
                                     {ImGuiCol_TableHeaderBg, colours::band},
                                     {ImGuiCol_PopupBg, colours::paper}}) {
    style.Colors[part] = ImGui::ColorConvertU32ToFloat4(colour);
  }
}

void push_heading_font() { ImGui::PushFont(ImGui::GetIO().Fonts->Fonts.back()); }

void text(std::string_view words, ImU32 colour) {
  ImGui::PushStyleColor(ImGuiCol_Text, colour);
  ImGui::TextUnformatted(words.empty() ? "" : words.data(), words.empty() ? nullptr : words.data() + words.size());
  ImGui::PopStyleColor();
}

void wrapped_text(std::string_view words, ImU32 colour) {
  // Dear ImGui would also break a line inside a number, after its point. It is left with words that fill a line.
  const float width = ImGui::GetContentRegionAvail().x - 1;
  std::string lines(words);
  for (size_t start = 0, space = lines.find(' '); space != std::string::npos;) {
    const size_t next = lines.find(' ', space + 1);
    if (width_of(std::string_view(lines).substr(start, next - start)) > width) {
      lines[space] = '\n';
      start = space + 1;
    }
    space = next;
  }
  ImGui::PushTextWrapPos();
  text(lines, colour);
  ImGui::PopTextWrapPos();
}

void align_right(float width) {
  ImGui::SetCursorPosX(ImGui::GetCursorPosX() + std::max(ImGui::GetContentRegionAvail().x - width, 0.0F));
}

void right_text(std::string_view words, ImU32 colour) {
  align_right(width_of(words));
  text(words, colour);
}

void draw_text(ImDrawList& list, ImVec2 at, ImU32 colour, std::string_view words, float right) {
  constexpr size_t longest = 300;
  const ImVec4 clip{at.x, at.y, right, at.y + 2 * ImGui::GetFontSize()};
  words = words.substr(0, longest);
  list.AddText(nullptr, 0, at, colour, words.data(), words.data() + words.size(), 0, &clip);
}

float width_of(std::string_view words) { return ImGui::CalcTextSize(words.data(), words.data() + words.size()).x; }

std::string elided(std::string_view words, float width) {
  const auto fitting = [&](float room) {
    const char* end = words.data();
    ImGui::GetFont()->CalcTextSizeA(ImGui::GetFontSize(), room, 0, words.data(), words.data() + words.size(), &end);
    return words.substr(0, end - words.data());
  };
  if (words.empty() || fitting(width + 1).size() == words.size()) return std::string(words);
  return std::string(fitting(width - width_of("..."))) + "...";
}

float swatch_width(std::string_view name) { return ImGui::GetFontSize() + width_of(name); }

void swatch(Activity activity) {
  const float side = ImGui::GetFontSize();
  const ImVec2 at = ImGui::GetCursorScreenPos();
  const char* name = paint_of(activity).name;
  ImGui::Dummy({swatch_width(name), side});
  ImDrawList& list = *ImGui::GetWindowDrawList();
  list.AddRectFilled({at.x, at.y + side * 0.15F}, {at.x + side * 0.75F, at.y + side * 0.9F}, colour_of(activity), 2);
  list.AddText({at.x + side, at.y}, colours::ink, name);
}

void continue_line(float width, float gap) {
  const float right = ImGui::GetCursorScreenPos().x + ImGui::GetContentRegionAvail().x;
  if (ImGui::GetItemRectMax().x + gap + width <= right) ImGui::SameLine(0, gap);
}

bool switch_button(const std::string& label, bool is_on) {
  ImGui::PushStyleColor(ImGuiCol_Button, is_on ? colours::accent : colours::band);
  ImGui::PushStyleColor(ImGuiCol_ButtonHovered, is_on ? colours::accent : colours::chosen);
  ImGui::PushStyleColor(ImGuiCol_Text, is_on ? colours::paper : colours::ink);
  const bool is_clicked = ImGui::Button(label.c_str());
  ImGui::PopStyleColor(3);
  return is_clicked;
}

void note_control(const std::string& name) {
  if (!ImGui::IsItemVisible()) return;
  const ImVec2 corner = ImGui::GetItemRectMin();
  const ImVec2 size = ImGui::GetItemRectSize();
  (*static_cast<Controls*>(ImGui::GetIO().UserData))[name] = {corner.x + size.x / 2, corner.y + size.y / 2};
}

}  // namespace fusesim::viewer
