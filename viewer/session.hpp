#pragma once

#include <future>

#include "fusesim/traces/read/kernel_names.hpp"
#include "fusesim/viewer/browser.hpp"
#include "fusesim/viewer/what_if.hpp"

namespace fusesim::viewer {

/// Reads traces as one run. Fails with the cause.
std::shared_ptr<const Run> load_run(const std::vector<std::string>& paths, const NamePatterns& patterns);

/// What the window shows, and the work that goes on behind it.
class Session {
 public:
  explicit Session(NamePatterns patterns) : patterns_(std::move(patterns)) {}

  Browser browser;
  std::optional<Question> question;  ///< Set once there is something to show.
  Outcome outcome;
  std::string error;  ///< The error from the last file that was dropped on the window.

  /// Sets the callback that other threads call when `update` has something to do.
  void set_wake(std::function<void()> wake);

  /// Shows the `run` that was read from `paths`, ready for what-ifs, and `other` as the second run unless it is null.
  void show(const std::vector<std::string>& paths, const std::shared_ptr<const Run>& run,
            std::shared_ptr<const Run> other);
  /// Simulates `question`. The second run is then `other`, or else serial or the recorded run.
  void ask(std::shared_ptr<const Run> other);
  void ask() { ask(other_); }
  /// Loads files in the background, to replace what is shown or, with `to_compare`, as the second run.
  void open(const std::vector<std::string>& paths, bool to_compare);

  bool is_loading() const { return loading_.valid(); }
  bool is_busy() const { return is_loading() || what_if_.is_busy(); }
  void wait();
  /// Applies the results of finished background work.
  void update();

 private:
  void wake();
  void show_outcome();

  NamePatterns patterns_;
  std::shared_ptr<const Run> other_;
  std::mutex wake_mutex_;
  std::function<void()> wake_;
  bool loads_second_ = false;
  std::vector<std::string> loading_paths_;
  std::future<std::shared_ptr<const Run>> loading_;
  std::jthread loader_;
  WhatIf what_if_{[this] { wake(); }};
};

}  // namespace fusesim::viewer
