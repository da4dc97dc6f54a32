#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {

/// A row's times as each of a few figures moves. Steps take too long to simulate for every trial of every fold, and
/// their times are all but linear in each figure, so a few simulations stand for the rest.
class Response {
 public:
  using Times = std::vector<Seconds>;

  Response(const std::vector<FreeFigure>& figures, const System& start,
           const std::function<Times(const System&)>& simulate);

  Times times_on(const System& system) const;

 private:
  Times at_start_;
  std::vector<std::pair<const Figure*, std::map<double, Times>>> trials_;  ///< For each figure, at some of its values.
};

}  // namespace fusesim
