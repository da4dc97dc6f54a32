#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "fusesim/models/ops/query.hpp"
#include "fusesim/viewer/recording.hpp"

namespace fusesim::viewer {

/// A query as the panel edits it.
struct Question {
  std::string op;
  Flags flags;
  std::map<std::string, double> factors;  ///< The factors on bandwidths and FLOP/s, by --set key.
  std::string knob;                       ///< The flag or bandwidth that the speed-up is plotted against.

  std::shared_ptr<Recording> recording;  ///< A trace to replay in place of an op; `flags` is its what-if.

  std::vector<std::string> schedules;
  std::vector<std::string> rank_knobs;
  bool has_one_shape = false;  ///< `op` is a schedule file.

  static Question of_replay(std::shared_ptr<Recording> recording, const Flags& what_if);

  /// Fills in the knobs' values. Fails if the query is not valid.
  static Question of(const std::string& op, const Flags& flags);

  /// The names of the flags and bandwidths that can be varied for this question.
  std::vector<std::string> knobs() const;
  /// A copy of this question with one knob multiplied by `factor`. Integer knobs are rounded.
  Question scaled(const std::string& name, double factor) const;
  double value_of(const std::string& name) const;
  Flags all_flags() const;

  bool applies(const replay::Change& change) const;
  /// Applies one of a verdict's changes, or takes it back.
  void toggle(const replay::Change& change);
  /// Takes back all of a replay's what-ifs, and keeps what the user said of the recorded job.
  void reset();
  /// Whether a replay has any what-if.
  bool changes_anything() const;
};

struct CurvePoint {
  double value = 0;
  double speedup = 1;
};

struct Outcome {
  Runs runs;  ///< The shown schedule's run, then `serial`'s unless that is the shown one; or a replay, then its
              ///< original.
  std::string schedule;
  std::string verdict;
  std::string error;
  std::vector<CurvePoint> curve;
};

/// Simulates questions on a thread of its own. A new question supersedes any earlier one.
class WhatIf {
 public:
  /// `wake` is called on that thread when there is news.
  explicit WhatIf(std::function<void()> wake);
  WhatIf(const WhatIf&) = delete;
  WhatIf& operator=(const WhatIf&) = delete;
  ~WhatIf();

  void ask(Question question);
  /// Drops the question at hand, and any answer to it.
  void cancel();
  bool is_busy() const;
  void wait() const;

  /// An outcome arrives twice: first without its curve, then with the same runs and the curve.
  std::optional<Outcome> take_news();

 private:
  void serve();
  void publish(const Outcome& outcome);
  bool is_outdated() const;

  std::function<void()> wake_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::optional<Question> question_;
  std::optional<Outcome> news_;
  bool is_working_ = false;
  bool is_cancelled_ = false;
  bool is_closing_ = false;
  std::jthread thread_;
};

}  // namespace fusesim::viewer
