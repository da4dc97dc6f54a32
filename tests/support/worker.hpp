#pragma once

#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {

/// The engine worker that all tests of a process share.
inline engine::Worker& worker() {
  static engine::Worker shared;
  return shared;
}

inline Prediction predict_line(const std::string& line) { return predict(query_of(line), worker()); }

inline ScheduleResult chosen(const std::string& line) {
  const Prediction prediction = predict_line(line);
  return prediction.schedules[prediction.chosen];
}

inline double time_of(const std::string& line) { return in_microseconds(chosen(line).time); }

}  // namespace fusesim::test
