#include "fusesim/viewer/gui/app.hpp"

#include <fmt/core.h>
#include <imgui_stdlib.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "fusesim/base/json.hpp"
#include "fusesim/viewer/gui/header.hpp"
#include "fusesim/viewer/gui/panels.hpp"

namespace fusesim::viewer {
namespace {

constexpr double zoom_a_key = 1.4;
constexpr double pan_a_key = 0.12;
constexpr double lines_a_key = 3;
constexpr size_t most_kernels_in_the_state = 20;

bool is_pressed(ImGuiKey key) { return ImGui::IsKeyPressed(ImGui::GetKeyIndex(key)); }

}  // namespace

void App::toggle_light(Light light) { browser_.scene.set_light(browser_.scene.light() == light ? Light::all : light); }

void App::handle_letter(char letter) {
  switch (letter) {
    case 'w':
    case 's':
      return browser_.camera.zoom(letter == 'w' ? zoom_a_key : 1 / zoom_a_key, timeline_.focus());
    case 'a':
    case 'd':
      return browser_.camera.pan(letter == 'd' ? pan_a_key : -pan_a_key);
    case 'f':
      return browser_.fit();
    case 'c':
      return toggle_light(Light::critical_path);
    case 'x':
      return toggle_light(Light::exposed);
    case ',':
    case '.':
      return browser_.show_next_step(letter == '.');
    case 'e':
      return browser_.scene.toggle_ranks();
    case 'n':
    case 'b':
      return browser_.go_to_match(letter == 'n');
    case 'p':
      if (timeline_.hovered_row()) browser_.scene.toggle_pin(*timeline_.hovered_row());
      return;
    case '[':
    case ']':
      if (!session_.question) return;
      session_.question = session_.question->scaled(session_.question->knob, letter == ']' ? 2 : 0.5);
      return session_.ask();
    default:
      focuses_search_ |= letter == '/';
      if (letter == '?') shows_help_ = !shows_help_;
      if (letter == 'l') timeline_.shows_arrows = !timeline_.shows_arrows;
      if (letter == 'i') shows_side_panel_ = !shows_side_panel_;
      wants_to_quit_ |= letter == 'q';
  }
}

void App::handle_keys() {
  const ImGuiIO& io = ImGui::GetIO();
  if (io.WantTextInput) return;
  for (const ImWchar letter : io.InputQueueCharacters) {
    if (letter < 128) handle_letter(static_cast<char>(std::tolower(letter)));
  }
  if (is_pressed(ImGuiKey_LeftArrow)) browser_.step_back();
  if (is_pressed(ImGuiKey_RightArrow)) browser_.step_forward();
  if (is_pressed(ImGuiKey_UpArrow)) browser_.scroll_by(-lines_a_key);
  if (is_pressed(ImGuiKey_DownArrow)) browser_.scroll_by(lines_a_key);
  if (is_pressed(ImGuiKey_PageUp)) browser_.scroll_by(-0.8 * browser_.viewport.height / browser_.viewport.line);
  if (is_pressed(ImGuiKey_PageDown)) browser_.scroll_by(0.8 * browser_.viewport.height / browser_.viewport.line);
  if (!is_pressed(ImGuiKey_Escape)) return;
  if (std::exchange(shows_help_, false)) return;
  browser_.clear_marks();
  search_.clear();
  browser_.search(search_);
}

void App::toolbar() {
  const float unit = ImGui::GetFontSize();
  if (std::exchange(focuses_search_, false)) ImGui::SetKeyboardFocusHere();
  ImGui::SetNextItemWidth(13 * unit);
  if (ImGui::InputTextWithHint("##search", "search  ( / )", &search_)) browser_.search(search_);
  if (ImGui::IsItemDeactivated() && is_pressed(ImGuiKey_Enter)) browser_.go_to_match(true);
  if (browser_.is_searching()) {
    ImGui::SameLine();
    text(fmt::format("{} found", browser_.matches().size()), colours::accent);
  }
  for (const auto& [light, name] :
       {std::pair{Light::critical_path, "critical path"}, {Light::exposed, "exposed communication"}}) {
    continue_line(width_of(name) + unit, unit / 2);
    if (switch_button(name, browser_.scene.light() == light)) toggle_light(light);
    note_control(name);
  }
  for (const auto& [is_on, name] :
       {std::pair{&timeline_.shows_arrows, "arrows"}, {&shows_side_panel_, "side panel"}, {&shows_help_, "keys"}}) {
    continue_line(width_of(name) + 2 * unit, unit / 2);
    ImGui::Checkbox(name, is_on);
    note_control(name);
  }
  step_buttons();
}

void App::step_buttons() {
  const std::vector<int64_t>& steps = browser_.scene.runs().front()->steps;
  if (steps.empty()) return;
  const float unit = ImGui::GetFontSize();
  const std::optional<int64_t> step = browser_.step();
  const std::string label = steps.size() == 1 ? fmt::format("step {}", steps.front())
                            : step            ? fmt::format("step {} (of {} to {})", *step, steps.front(), steps.back())
                                              : fmt::format("steps {} to {}", steps.front(), steps.back());
  continue_line(width_of(label) + 4 * unit, 1.5F * unit);
  for (const bool forward : {false, true}) {
    const char* name = forward ? "next step" : "previous step";
    if (ImGui::ArrowButton(name, forward ? ImGuiDir_Right : ImGuiDir_Left)) browser_.show_next_step(forward);
    note_control(name);
    ImGui::SameLine(0, unit / 4);
  }
  text(label);
}

void App::runs() {
  const float unit = ImGui::GetFontSize();
  verdicts(session_);
  ImGui::Separator();
  toolbar();
  legend(browser_.scene);
  const ImVec2 room = ImGui::GetContentRegionAvail();
  const float panel =
      std::clamp(panel_lines_ * ImGui::GetTextLineHeightWithSpacing(), 0.0F, std::max(0.6F * room.y, 0.0F));
  timeline_.draw(browser_, {room.x, room.y - panel - unit});
  if (std::exchange(is_starting_, false)) {
    browser_.search(search_);
    browser_.go_to_match(true);
  }
  ImGui::Button("##divider", {-1, unit / 3});
  if (ImGui::IsItemHovered()) ImGui::SetMouseCursor(ImGuiMouseCursor_ResizeNS);
  if (ImGui::IsItemActive()) {
    panel_lines_ = std::max(ImGui::GetContentRegionAvail().y - ImGui::GetIO().MouseDelta.y, unit) /
                   ImGui::GetTextLineHeightWithSpacing();
  }

  tables();
}

void App::tables() {
  constexpr float least_width_for_both = 78;
  const float unit = ImGui::GetFontSize();
  const float width = ImGui::GetContentRegionAvail().x;
  const Runs& runs = browser_.scene.runs();
  if (runs.size() == 1 && runs.front()->ranks.size() == 1) return kernels_.draw(browser_);
  if (width < least_width_for_both * unit) return figures_panel(browser_.scene, [&] { kernels_.draw(browser_); });
  ImGui::BeginChild("kernels", {0.555F * width, 0});
  kernels_.draw(browser_);
  ImGui::EndChild();
  ImGui::SameLine(0, unit);
  ImGui::BeginChild("figures");
  figures_panel(browser_.scene);
  ImGui::EndChild();
}

void App::side_panel() {
  constexpr float least_lines_of_details = 12;
  what_if_panel(session_);
  ImGui::Spacing();
  // In a low window, the whole panel scrolls.
  ImGui::BeginChild(
      "details", {0, std::max(ImGui::GetContentRegionAvail().y, least_lines_of_details * ImGui::GetTextLineHeight())});
  const std::pair marks{browser_.selection(), browser_.measure() ? browser_.measure()->time : Range{}};
  details_panel(browser_, std::exchange(detailed_, marks) != marks);
  ImGui::EndChild();
}

void App::help() {
  const ImVec2 size = ImGui::GetIO().DisplaySize;
  ImGui::SetNextWindowPos({size.x / 2, size.y / 2}, ImGuiCond_Always, {0.5F, 0.5F});
  ImGui::PushStyleVar(ImGuiStyleVar_WindowBorderSize, 1);
  ImGui::Begin("Keys", &shows_help_, ImGuiWindowFlags_AlwaysAutoResize | ImGuiWindowFlags_NoCollapse);
  for (const auto& [keys, effect] : {std::pair{"wheel, W, S", "zoom"},
                                     {"A, D, right drag", "pan"},
                                     {"up, down, shift + wheel", "scroll the tracks"},
                                     {"F", "fit the selection or range, then all"},
                                     {"drag", "measure a range"},
                                     {"click", "details, and arrows for what it waited on"},
                                     {"left, right", "step to its cause, or to its effect"},
                                     {"comma, full stop", "the step before; the next"},
                                     {"C, X", "light the critical path; exposed communication"},
                                     {"L, I", "show or hide the arrows; the side panel"},
                                     {"/, then N, B", "search; the next match, the one before"},
                                     {"click on a name, E", "fold or open it; all ranks"},
                                     {"right click on a name, P", "pin it to the top"},
                                     {"[, ]", "halve or double the what-if's chosen knob"},
                                     {"drop files", "open them; on the lower half, compare with them"},
                                     {"Esc, Q", "clear the selection and search; quit"}}) {
    text(keys, colours::accent);
    ImGui::SameLine(13 * ImGui::GetFontSize());
    text(effect);
  }
  ImGui::End();
  ImGui::PopStyleVar();
}

void App::draw() {
  controls_.clear();
  ImGui::GetIO().UserData = &controls_;
  session_.update();
  handle_keys();
  ImGui::SetNextWindowPos({0, 0});
  ImGui::SetNextWindowSize(ImGui::GetIO().DisplaySize);
  ImGui::Begin("fusesim", nullptr,
               ImGuiWindowFlags_NoDecoration | ImGuiWindowFlags_NoMove | ImGuiWindowFlags_NoBringToFrontOnFocus |
                   ImGuiWindowFlags_NoScrollWithMouse);
  const bool has_side_panel = session_.question && shows_side_panel_ && !browser_.scene.runs().empty();
  ImGui::BeginChild("runs", {has_side_panel ? -20 * ImGui::GetFontSize() : 0, 0}, {},
                    ImGuiWindowFlags_NoScrollbar | ImGuiWindowFlags_NoScrollWithMouse);
  if (session_.is_loading()) text("Reading...", colours::accent);
  if (!session_.error.empty()) wrapped_text(session_.error, colours::warning);
  browser_.scene.runs().empty() ? text("Drop a trace, or a folder of ranks, here.", colours::faint_ink) : runs();
  ImGui::EndChild();
  if (has_side_panel) {
    ImGui::SameLine(0, ImGui::GetFontSize());
    ImGui::BeginChild("what if");
    side_panel();
    ImGui::EndChild();
  }
  ImGui::End();
  if (shows_help_) help();
}

std::string App::state() const {
  const auto microseconds = [](Range time) {
    return Json{static_cast<double>(time.begin) / 1000, static_cast<double>(time.end) / 1000};
  };
  const Scene& scene = browser_.scene;
  const ImVec2 origin = timeline_.canvas().origin;
  Json state{{"format", "fusesim-view"},
             {"version", 1},
             {"runs", Json::array()},
             {"view_us", microseconds(browser_.camera.time())},
             {"view_pixels", {origin.x, origin.x + browser_.viewport.width}},
             {"rows", Json::array()},
             {"selection", nullptr},
             {"measure_us", browser_.measure() ? microseconds(browser_.measure()->time) : Json()},
             {"matches", browser_.matches().size()},
             {"step", browser_.step() ? Json(*browser_.step()) : Json()},
             {"light", std::array{"all", "critical-path", "exposed"}.at(static_cast<size_t>(scene.light()))},
             {"arrows", timeline_.arrows().size()},
             {"kernels", Json::array()},
             {"controls", Json::object()},
             {"help", shows_help_},
             {"busy", session_.is_busy()},
             {"error", session_.error + session_.outcome.error}};
  for (const auto& run : scene.runs())
    state["runs"].push_back({{"title", run->timeline().shareable_title()},
                             {"time_us", microseconds({0, run->trace.work.size()})[1]},
                             {"verdict", verdict_lines(run->diagnosis)}});
  for (const PlacedRow& placed : timeline_.frame().rows) {
    state["rows"].push_back({{"name", scene.name_of(placed.row.key)},
                             {"y", std::round(origin.y + (placed.top + placed.bottom) / 2)},
                             {"pinned", placed.row.is_pinned}});
  }
  for (const KernelRow& kernel :
       std::span(kernels_.rows()).first(std::min(kernels_.rows().size(), most_kernels_in_the_state)))
    state["kernels"].push_back(kernel.name);
  for (const auto& [name, middle] : controls_) state["controls"][name] = {std::round(middle.x), std::round(middle.y)};
  if (const auto& selection = browser_.selection()) {
    const Run& run = *scene.runs()[selection->run];
    state["selection"] = {{"name", run.labels[run.timeline()[selection->slice].name]},
                          {"rank", run.timeline().ranks[selection->slice.rank].rank},
                          {"time_us", microseconds(browser_.time_of(*selection))}};
  }
  return state.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fusesim::viewer
