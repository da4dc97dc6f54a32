#pragma once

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
  void toolbar();
  void runs();
  void help();

  Session& session_;
  Browser& browser_;
  TimelineWidget timeline_;
  std::string search_;
  bool is_starting_;  ///< The first match is yet to be selected, once the timeline has its size.
  float panel_lines_ = 13;
  bool focuses_search_ = false;
  bool shows_help_ = false;
  bool showed_path_ = false;
  bool wants_to_quit_ = false;
};

}  // namespace fusesim::viewer
