#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace fusesim {

/// SplitMix64's output function, which turns a counter into a random number.
constexpr uint64_t scramble(uint64_t counter) {
  uint64_t bits = (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31U);
}

/// A generator that gives the same numbers on every platform, unlike the standard library's distributions.
class Random {
 public:
  explicit Random(uint64_t seed) : counter_(scramble(seed)) {}

  uint64_t bits() { return scramble(counter_++); }
  /// A uniform number in [0, 1).
  double share() { return static_cast<double>(static_cast<int64_t>(bits() >> 11U)) * 0x1p-53; }

  template <typename Item>
  void shuffle(std::vector<Item>& items) {
    for (auto count = items.size(); count > 1; --count) std::swap(items[count - 1], items[bits() % count]);
  }

 private:
  uint64_t counter_;
};

}  // namespace fusesim
