#pragma once

#include "fusesim/viewer/gui/kernel_panel.hpp"
#include "fusesim/viewer/gui/theme.hpp"
#include "fusesim/viewer/gui/timeline_widget.hpp"
#include "fusesim/viewer/session.hpp"

namespace fusesim::viewer {

/// Draws the whole window, frame by frame, on any Dear ImGui back end.
class App {
 public:
  App(Session& session, std::string search)
      : session_(session), browser_(session.browser), search_(std::move(search)), is_starting_(!search_.empty()) {}

  /// Call this between ImGui::NewFrame and ImGui::Render.
  void draw();

  bool wants_to_quit() const { return wants_to_quit_; }
  /// Describes what is shown, as a JSON document.
  std::string state() const;

 private:
  void handle_keys();
  void handle_letter(char letter);
  void toggle_light(Light light);
  void toolbar();
  void step_buttons();
  void runs();
  void tables();
  void side_panel();
  void help();

  Session& session_;
  Browser& browser_;
  TimelineWidget timeline_;
  KernelPanel kernels_;
  Controls controls_;
  std::string search_;
  bool is_starting_;        ///< The first match is yet to be selected, once the timeline has its size.
  float panel_lines_ = 10;  ///< The least height of the tables, which also take what the timeline leaves.
  bool focuses_search_ = false;
  bool shows_help_ = false;
  bool shows_side_panel_ = true;
  std::pair<std::optional<Selection>, Range> detailed_;  ///< The selection and measure whose details were last opened.
  bool wants_to_quit_ = false;
};

}  // namespace fusesim::viewer
