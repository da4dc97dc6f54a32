#include "fusesim/sim/study/reading.hpp"

#include <algorithm>

namespace fusesim {

Reading rate_reading(double rate, const Reading& time) {
  return {rate, rate * time.value / time.high, rate * time.value / time.low};
}

Reading exposed_reading(double share, const Reading& time, const Reading& speedup) {
  if (time.value <= 0) return {share, share, share};
  const auto by_time = [&](double end) { return share * end / (share * end + (1 - share) * time.value); };
  const auto by_speedup = [&](double end) { return std::max(1 - (1 - share) * end / speedup.value, 0.0); };
  return {share, std::min(by_time(time.low), by_speedup(speedup.high)),
          std::max(by_time(time.high), by_speedup(speedup.low))};
}

}  // namespace fusesim
