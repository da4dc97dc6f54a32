#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>

namespace fusesim {

constexpr double real(int64_t count) { return static_cast<double>(count); }

constexpr int64_t divide_up(int64_t amount, int64_t divisor) { return (amount + divisor - 1) / divisor; }

/// The base-2 logarithm of `count`, rounded up.
constexpr int log2_up(int count) { return static_cast<int>(std::bit_width(static_cast<unsigned>(count - 1))); }

constexpr bool is_power_of_two(int count) { return std::has_single_bit(static_cast<unsigned>(count)); }

/// The half-open range of integers [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t value) const { return begin <= value && value < end; }
  constexpr Range shifted(int64_t by) const { return {begin + by, end + by}; }
  constexpr Range overlap(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }

  /// Part `index` of `count` near-equal ones. The first parts take the remainder.
  constexpr Range part(int64_t index, int64_t count) const {
    const int64_t each = size() / count;
    const int64_t remainder = size() % count;
    const int64_t first = begin + index * each + std::min(index, remainder);
    return {first, first + each + (index < remainder ? 1 : 0)};
  }

  bool operator==(const Range&) const = default;
};

}  // namespace fusesim
