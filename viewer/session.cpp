#include "fusesim/viewer/session.hpp"

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::viewer {

std::shared_ptr<const Run> load_run(const std::vector<std::string>& paths, const NamePatterns& patterns) {
  std::vector<std::string> warnings;
  Timeline timeline = read_trace(paths, patterns, warnings);
  return std::make_shared<const Run>(std::move(timeline), std::move(warnings), diagnosis_lines);
}

void Session::set_wake(std::function<void()> wake) {
  const std::scoped_lock lock(wake_mutex_);
  wake_ = std::move(wake);
}

void Session::wake() {
  const std::scoped_lock lock(wake_mutex_);
  if (wake_) wake_();
}

void Session::show(std::shared_ptr<const Run> run, std::shared_ptr<const Run> other) {
  question.reset();
  other_ = std::move(other);
  browser.scene = {};
  browser.show_path(browser.shows_path());
  browser.open(other_ ? Runs{std::move(run), other_} : Runs{std::move(run)});
}

void Session::ask(std::shared_ptr<const Run> other) {
  other_ = std::move(other);
  if (question) what_if_.ask(*question);
}

void Session::open(const std::vector<std::string>& paths, bool to_compare) {
  if (loading_.valid()) return;
  loads_second_ = to_compare && !browser.scene.runs().empty();
  std::packaged_task<std::shared_ptr<const Run>()> task([this, paths] { return load_run(paths, patterns_); });
  loading_ = task.get_future();
  loader_ = std::jthread([this, task = std::move(task)](std::stop_token end) mutable {
    interruption = std::move(end);
    task();
    wake();
  });
}

void Session::wait() {
  if (loading_.valid()) loading_.wait();
  what_if_.wait();
  update();
}

void Session::show_outcome() { browser.open(other_ ? Runs{outcome.runs.front(), other_} : outcome.runs); }

void Session::update() {
  if (auto news = what_if_.take_news(); news && question) {
    // After an error, the last runs stay in view.
    const bool has_new_runs = !news->runs.empty() && news->runs != outcome.runs;
    if (news->runs.empty()) news->runs = outcome.runs;
    outcome = std::move(*news);
    if (has_new_runs) show_outcome();
  }
  if (!loading_.valid() || loading_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  try {
    std::shared_ptr<const Run> run = loading_.get();
    error.clear();
    if (!loads_second_) return show(std::move(run), nullptr);
    other_ = std::move(run);
    browser.open({browser.scene.runs().front(), other_});
  } catch (const std::exception& failure) {
    error = printable(failure.what());
  }
}

}  // namespace fusesim::viewer
