#pragma once

#include "fusesim/base/plot.hpp"
#include "fusesim/sim/study/point.hpp"
#include "fusesim/sim/study/reading.hpp"

// The quantity that a sweep's figures show.

namespace fusesim {

struct Plotted {
  std::string name;  ///< The value of `--plot`.
  std::string title;
  Axis axis;
  bool lower_is_better = true;
  /// Gives none where the point has no such value.
  std::function<std::optional<Reading>(const Point&, const SweepRow&)> read;
  std::optional<double> mark{};  ///< A value that gets a line across the plot.
  bool is_the_default = false;

  /// Whether it is the answer to an inverse question, which belongs to a whole point. Its interval may be open, and
  /// then ends at 0 or at `unlimited`.
  bool is_an_answer() const { return name == "least"; }
  /// A reading as the lines of a map's cell.
  std::vector<std::string> lines_of(const Reading& reading) const;
};

std::vector<std::string> plotted_names();

/// The quantity of that name; with no name, the answer to the study's inverse question, or else the time. Fails if the
/// study has no such quantity.
Plotted plotted_in(const Study& study, const std::string& name);

}  // namespace fusesim
