#pragma once

#include <functional>
#include <optional>

#include "fusesim/models/hardware/figure.hpp"

namespace fusesim {

struct Query;

/// Where a measurement lies: on which curve of which plot, and at what size.
struct Locus {
  std::string plot;
  std::string curve;
  double size = 0;
};

/// Figures that are fitted together, on all measurements whose group has this name.
struct FitGroup {
  std::string name;
  std::vector<FreeFigure> figures;
  std::string held_back;       ///< What cross-validation holds back together: "head configurations".
  std::string size_name;       ///< The axis of its plots.
  std::string correction;      ///< The key of a correction that is learned after the figures, if there is one.
  std::optional<DType> dtype;  ///< The family of dtypes, where each has figures of its own.
  size_t most_rows = 1500;     ///< The figures are fitted on a sample of this size.
};

/// A query's time on any system, without a simulation.
using ClosedForm = std::function<Seconds(const System&)>;

/// How measurements of an op fit the figures of one mechanism. Without this they are taken as those of a fused op.
struct Fitting {
  /// The group of a query that times kernels alone on one device; none for another query.
  std::function<std::optional<FitGroup>(const Query&)> group;
  /// The mover of a query that times one exchange of tokens; none for another query.
  std::function<std::optional<Mover>(const Query&)> mover;

  // `group` and `mover` both need these two.
  std::function<ClosedForm(const Query&)> closed_form;
  std::function<Locus(const Query&)> locate;

  // Only `group` needs the rest.
  std::function<std::vector<int64_t>(const Query&)> fold_key;  ///< Queries with the same key are held back together.
  std::function<double(const Query&)> flops = [](const Query& /*unused*/) { return 0.0; };
  std::function<std::array<double, 3>(const Query&)> correction_point;  ///< The query's place on the correction's axes.
};

}  // namespace fusesim
