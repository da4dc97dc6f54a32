#include "fusesim/viewer/gui/app.hpp"

#include <fmt/core.h>
#include <imgui_stdlib.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "fusesim/base/json.hpp"
#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

constexpr double zoom_a_key = 1.4;
constexpr double pan_a_key = 0.12;
constexpr double lines_a_key = 3;

bool is_pressed(ImGuiKey key) { return ImGui::IsKeyPressed(ImGui::GetKeyIndex(key)); }

void show_verdict(const std::vector<std::string>& lines, const std::string& label) {
  for (size_t index = 0; index < lines.size(); ++index)
    wrapped_text((index == 0 ? label : "    ") + lines[index], index == 0 ? colours::accent : colours::ink);
}

}  // namespace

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
      return browser_.show_path(!browser_.shows_path());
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
  ImGui::SameLine();
  if (bool shows_path = browser_.shows_path(); ImGui::Checkbox("critical path", &shows_path))
    browser_.show_path(shows_path);
  ImGui::SameLine();
  if (ImGui::Button(" ? ")) shows_help_ = !shows_help_;
  for (const auto& [colour, name] : {std::pair{colours::compute, "compute"},
                                     {colours::communication, "communication"},
                                     {colours::overlapped, "overlapped"},
                                     {colours::exposed, "exposed"},
                                     {colours::late_peer, "exposed by a late peer"},
                                     {colours::memory, "copy"},
                                     {colours::host, "host"}}) {
    ImGui::SameLine(0, unit);
    swatch(colour, name);
  }

  const Runs& runs = browser_.scene.runs();
  for (const auto& run : runs) {
    if (run != runs.front()) ImGui::SameLine(0, 2 * unit);
    text(fmt::format("{}{}: {}",
                     runs.size() == 1      ? ""
                     : run == runs.front() ? "A  "
                                           : "B  ",
                     run->timeline().shareable_title(), duration_text(run->trace.work.size())));
  }
  if (!runs.empty()) show_verdict(runs.front()->verdict, runs.size() > 1 ? "A  " : "");
  if (session_.is_busy() && !session_.question) text("Reading...", colours::accent);
  if (!session_.error.empty()) wrapped_text(session_.error, colours::exposed);
}

void App::runs() {
  const float unit = ImGui::GetFontSize();
  const ImVec2 room = ImGui::GetContentRegionAvail();
  const float panel =
      std::clamp(panel_lines_ * ImGui::GetTextLineHeightWithSpacing(), 0.0F, std::max(0.6F * room.y, 0.0F));
  timeline_.draw(browser_, {room.x, room.y - panel - unit});
  if (std::exchange(is_starting_, false)) {
    browser_.search(search_);
    const auto& matches = browser_.matches();
    const auto in_view = std::ranges::find_if(
        matches, [&](const Selection& match) { return browser_.time_of(match).begin >= browser_.camera.time().begin; });
    if (in_view != matches.end()) browser_.go_to(*in_view);
  }
  ImGui::Button("##divider", {-1, unit / 3});
  if (ImGui::IsItemHovered()) ImGui::SetMouseCursor(ImGuiMouseCursor_ResizeNS);
  if (ImGui::IsItemActive())
    panel_lines_ = std::max(panel - ImGui::GetIO().MouseDelta.y, unit) / ImGui::GetTextLineHeightWithSpacing();

  ImGui::BeginChild("figures", {0.6F * room.x, 0});
  figures_panel(browser_, browser_.shows_path() && !showed_path_);
  showed_path_ = browser_.shows_path();
  ImGui::EndChild();
  ImGui::SameLine(0, unit);
  ImGui::BeginChild("details");
  details_panel(browser_);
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
                                     {"C", "the critical path"},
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
  session_.update();
  handle_keys();
  ImGui::SetNextWindowPos({0, 0});
  ImGui::SetNextWindowSize(ImGui::GetIO().DisplaySize);
  ImGui::Begin("fusesim", nullptr,
               ImGuiWindowFlags_NoDecoration | ImGuiWindowFlags_NoMove | ImGuiWindowFlags_NoBringToFrontOnFocus |
                   ImGuiWindowFlags_NoScrollWithMouse);
  ImGui::BeginChild("runs", {session_.question ? -23 * ImGui::GetFontSize() : 0, 0}, {},
                    ImGuiWindowFlags_NoScrollbar | ImGuiWindowFlags_NoScrollWithMouse);
  toolbar();
  browser_.scene.runs().empty() ? text("Drop a trace, or a folder of ranks, here.", colours::faint_ink) : runs();
  ImGui::EndChild();
  if (session_.question) {
    ImGui::SameLine(0, ImGui::GetFontSize());
    ImGui::BeginChild("what if");
    what_if_panel(session_);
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
             {"help", shows_help_},
             {"busy", session_.is_busy()},
             {"error", session_.error + session_.outcome.error}};
  for (const auto& run : scene.runs())
    state["runs"].push_back({{"title", run->timeline().shareable_title()},
                             {"time_us", microseconds({0, run->trace.work.size()})[1]},
                             {"verdict", run->verdict}});
  for (const PlacedRow& placed : timeline_.frame().rows) {
    state["rows"].push_back({{"name", scene.name_of(placed.row.key)},
                             {"y", std::round(origin.y + (placed.top + placed.bottom) / 2)},
                             {"pinned", placed.row.is_pinned}});
  }
  if (const auto& selection = browser_.selection()) {
    const Run& run = *scene.runs()[selection->run];
    state["selection"] = {{"name", run.labels[run.timeline()[selection->slice].name]},
                          {"rank", run.timeline().ranks[selection->slice.rank].rank},
                          {"time_us", microseconds(browser_.time_of(*selection))}};
  }
  return state.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fusesim::viewer
