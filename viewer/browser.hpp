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
  /// Shows these runs, fits the view to them, and drops the selection.
  void open(Runs runs);

  Scene scene;
  Camera camera;
  Viewport viewport;

  /// Fits the view to the measured range or the selection. If it already fits, or there is none, shows all device work.
  void fit();
  void scroll_by(double lines);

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
  void go_to_match(bool forward);

  bool shows_path() const { return shows_path_; }
  void show_path(bool shown);

  Range time_of(const Selection& selection) const;

 private:
  std::optional<Selection> selection_;
  std::vector<Link> arrows_;
  std::optional<Measure> measure_;
  std::string query_;
  std::vector<std::vector<bool>> is_match_;
  std::vector<Selection> matches_;
  bool shows_path_ = false;
};

}  // namespace fusesim::viewer
