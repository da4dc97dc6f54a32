#pragma once

#include "fusesim/viewer/layout.hpp"

namespace fusesim::viewer {

struct Selection {
  int run = 0;
  SliceId slice;

  bool operator==(const Selection&) const = default;
};

/// A stretch of the scene's time that the user measured, and its figures in each run.
struct Measure {
  struct RunFigures {
    Overlap mean;  ///< The mean over the ranks.
    std::vector<KernelTotal> kernels;
  };

  Range time;
  std::vector<RunFigures> runs;
};

/// The state of the view, and every action that keys and the mouse can take on it. Needs no window.
class Browser {
 public:
  /// Shows these runs, on a typical step or else on all device work, and drops the selection.
  void open(Runs runs);

  Scene scene;
  Camera camera;
  Viewport viewport;

  /// Fits the view to the measured range or the selection. If it already fits, or there is none, shows all device work.
  void fit();
  void scroll_by(double lines);

  /// The first run's step that the view was last fitted to, unless all work was shown since.
  std::optional<int64_t> step() const { return step_; }
  void show_step(const Step& step);
  void show_next_step(bool forward);
  void show_time(Range time);

  const std::optional<Selection>& selection() const { return selection_; }
  /// The links into and out of the selection.
  const std::vector<Link>& arrows() const { return arrows_; }
  void select(std::optional<Selection> selection);
  /// Selects a slice, and moves the view only if that is needed to show it.
  void go_to(Selection selection);
  /// These go to the selection's cause or effect. With no selection, step_back goes to the end of the critical path.
  void step_back();
  void step_forward();
  /// Selects a slice or a step of the path, zooms into folded items, and measures anything else.
  void click(const PlacedRow& row, const ItemRect& rect);

  const std::optional<Measure>& measure() const { return measure_; }
  void measure(Range time);
  void clear_marks();

  /// Finds the slices whose names contain `text`, ignoring case.
  void search(const std::string& text);
  bool is_searching() const { return !is_match_.empty(); }
  bool is_match(int run, const Slice& slice) const { return is_match_[run][slice.name]; }
  /// The matches in order of time.
  const std::vector<Selection>& matches() const { return matches_; }
  /// With no match selected, this goes to the first from the start of the view on.
  void go_to_match(bool forward);

  /// Makes the calls of one of the first run's kernels the matches, and goes to the next of them.
  void go_to_kernel(const KernelRow& kernel);
  bool has_found(const KernelRow& kernel) const { return kernel_ == std::pair(kernel.name, kernel.activity); }

  Range time_of(const Selection& selection) const;

 private:
  void find(const std::function<bool(const Run&, uint32_t name)>& is_wanted);

  std::optional<Selection> selection_;
  std::vector<Link> arrows_;
  std::optional<Measure> measure_;
  std::string query_;
  std::vector<std::vector<bool>> is_match_;
  std::vector<Selection> matches_;
  std::optional<std::pair<std::string, Activity>> kernel_;
  std::optional<int64_t> step_;
};

}  // namespace fusesim::viewer
