#pragma once

#include "fusesim/sim/predict/binding_keys.hpp"

namespace fusesim {

/// The result with 10% more of one resource: a rate 1.1 times as high, or fixed costs divided by 1.1.
struct Sensitivity {
  std::string resource;
  Seconds time{};
  double gain = 0;  ///< The speed-up minus 1.
};

/// The result with one key of the system 10% better.
struct KeyGain {
  std::string key;
  std::string value;  ///< The better value, as `--set` takes it.
  Seconds time{};
  double gain = 0;
};

struct Explanation {
  engine::PathCauses path;
  std::vector<Sensitivity> sensitivities;  ///< The sensitivities, the largest gain first.
  std::vector<KeyGain> keys;               ///< The keys that gain, the largest gain first.
};

/// Explains the prediction's chosen schedule.
Explanation explain(const Prediction& prediction, engine::Worker& worker);

}  // namespace fusesim
