#pragma once

#include "fusesim/models/hardware/figure.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {

/// Whether less of the figure is better, as of a latency.
bool is_a_cost(const Figure& figure);

/// What one key saves if it is 10% better. A count grows by at least 1.
struct KeySaving {
  std::string key;
  std::string value;  ///< The better value, as `--set` takes it.
  double share = 0;   ///< Of the cost.
};

using QueryCost = std::function<double(const Query&)>;

/// The `most` keys that save most of the cost, best first, among those that save a thousandth. It tries every key that
/// can bind: rates, power, counts, caches, times and the costs of overlap. An efficiency only scales one of those.
std::vector<KeySaving> keys_that_save(const Query& query, const QueryCost& cost, size_t most);

/// The time of a schedule as a cost. `plain` is its quick simulation, which stands for any that a key leaves as it is.
QueryCost quick_time_of(const ScheduleKind& kind, const Simulation& plain, engine::Worker& worker);

/// A what-if on a rate that has stopped paying, and the key that binds in its place.
struct Takeover {
  std::string key;
  std::string by;
  double gain_left = 0;  ///< The speed-up minus 1 that far more of `key` would still give.

  std::string sentence() const;
};

/// Those of the settings of the query `asked` that have stopped paying in the prediction's chosen schedule.
std::vector<Takeover> find_takeovers(const Query& asked, const Prediction& prediction, engine::Worker& worker);

}  // namespace fusesim
