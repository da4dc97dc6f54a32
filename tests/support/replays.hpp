#pragma once

#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/replay/changes.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {

using replay::Costs;
using replay::Workload;

class Replays : public testing::Test {
 protected:
  double span_us(const Workload& workload, const Flags& what_if = {}) {
    return in_microseconds(replay::replay(workload, what_if, costs).span);
  }

  Workload read(const std::string& path, const Flags& what_if = {}) {
    return read_workload({path}, {}, what_if, costs);
  }

  static double predicted_us(const std::string& line) {
    const Prediction prediction = predict(query_of(line), worker());
    return in_microseconds(prediction.schedules[prediction.chosen].time);
  }

  Catalog catalog;
  Costs costs{catalog, worker()};
  Scratch scratch;
};

}  // namespace fusesim::test
