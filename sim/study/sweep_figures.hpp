#pragma once

#include "fusesim/base/heat_map.hpp"
#include "fusesim/base/plot.hpp"
#include "fusesim/sim/study/curves.hpp"
#include "fusesim/sim/study/plotted.hpp"

namespace fusesim {

/// Whether the points have schedules to compare. Attention has those only over several ranks.
bool compares_schedules(const Study& study, std::span<const Point> points);

/// The flags that all points share, as "ranks 8".
std::vector<std::string> fixed_flags_of(const Study& study);

/// The plots and maps of a sweep that has an axis.
class SweepFigures {
 public:
  SweepFigures(const Study& study, std::span<const Point> points);

  /// As many curves as a plot has colours for, evenly spread over all.
  const std::vector<Curve>& curves() const { return curves_; }
  size_t all_curves() const { return all_curves_; }

  /// A line for each of `curves`, with its fastest schedule.
  Plot overview(const Plotted& plotted) const;
  /// A line for each schedule.
  Plot schedules_on(const Curve& curve, const Plotted& plotted) const;

  /// These give a map over the two main axes for each combination of the others. A cell shows its fastest row.
  std::vector<HeatMap> maps_of(const Plotted& plotted) const;
  std::vector<HeatMap> maps_of_schedules() const;
  std::vector<HeatMap> maps_of_algorithms() const;

  /// The one figure that shows the most of the sweep, as an SVG element.
  std::string main_figure(const Plotted& plotted) const;

 private:
  /// A row at a place on the main axis.
  struct Sample {
    size_t place;
    const Point* point;
    const SweepRow* row;
  };
  struct Line {
    std::string name;
    size_t colour;
    std::vector<Sample> samples;
  };
  /// Fills in a cell from its points, which differ at most in their algorithm, the fastest first.
  using CellFiller = std::function<void(HeatMap::Cell&, std::span<const Point* const>)>;

  Line line_of(const Curve& curve, std::string name, size_t colour,
               const std::function<const SweepRow*(const Point&)>& pick) const;
  Plot plot_of(const std::vector<Line>& lines, const Plotted& plotted, const std::string& of_what) const;
  void add_line(Plot& plot, const Line& line, const Plotted& plotted, double offset) const;
  void mark_the_fastest(Plot& plot, const std::vector<Line>& lines) const;
  std::vector<HeatMap> maps(const HeatMap& blank, const CellFiller& fill) const;
  std::string title_of(const Plotted& plotted) const;
  std::string note_of(const Plotted& plotted) const;
  size_t colour_of(const std::string& schedule) const;

  const Study& study_;
  std::span<const Point> points_;
  std::vector<const StudyAxis*> axes_;
  bool seeks_the_most_;
  std::vector<Curve> curves_;
  size_t all_curves_ = 0;
  std::vector<double> positions_;  ///< Where each value of the main axis lies on `x_`.
  bool has_order_ = false;
  Axis x_;
  std::string note_;
};

}  // namespace fusesim
