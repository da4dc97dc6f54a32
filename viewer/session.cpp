#include "fusesim/viewer/session.hpp"

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::viewer {

std::shared_ptr<const Run> load_run(const std::vector<std::string>& paths, const NamePatterns& patterns) {
  std::vector<std::string> warnings;
  Timeline timeline = read_trace(paths, patterns, warnings);
  return std::make_shared<const Run>(std::move(timeline), std::move(warnings), diagnosis_of, patterns);
}

void Session::set_wake(std::function<void()> wake) {
  const std::scoped_lock lock(wake_mutex_);
  wake_ = std::move(wake);
}

void Session::wake() {
  const std::scoped_lock lock(wake_mutex_);
  if (wake_) wake_();
}

void Session::show(const std::vector<std::string>& paths, const std::shared_ptr<const Run>& run,
                   std::shared_ptr<const Run> other) {
  what_if_.cancel();
  question = Question::of_replay(std::make_shared<Recording>(paths, patterns_, run, Flags{}), {});
  outcome = {.runs = {run}, .schedule = "the replay"};
  other_ = std::move(other);
  const Light light = browser.scene.light();
  browser.scene = {};
  browser.scene.set_light(light);
  show_outcome();
  // The curve takes a dozen replays, which are known to be quick only if the verdict could try its changes.
  if (!run->diagnosis.changes.empty()) ask();
}

void Session::ask(std::shared_ptr<const Run> other) {
  other_ = std::move(other);
  if (question) what_if_.ask(*question);
}

void Session::open(const std::vector<std::string>& paths, bool to_compare) {
  if (loading_.valid()) return;
  loads_second_ = to_compare && !browser.scene.runs().empty();
  loading_paths_ = paths;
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
  update();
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
    if (!loads_second_) return show(loading_paths_, run, nullptr);
    other_ = std::move(run);
    browser.open({browser.scene.runs().front(), other_});
  } catch (const std::exception& failure) {
    error = printable(failure.what());
  }
}

}  // namespace fusesim::viewer
