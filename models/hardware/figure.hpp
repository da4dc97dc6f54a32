#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// One value of a system. Files, --set, `systems` and fitting all reach the value through this description.
struct Figure {
  std::string key;
  std::string help;
  Quantity quantity = Quantity::number;
  double least = 0;
  double most = unlimited;
  bool whole = false;
  std::vector<std::string> choices;  ///< If there are any, the value is a position among them.
  std::function<double(const System&)> get;
  std::function<void(System&, double)> set;
  bool is_ratio = false;  ///< It is relative to another kernel's speed, so it carries over to another device.

  /// Reads a value with its unit, a choice, or a factor on `current` such as "2x", and checks its range.
  double parse(std::string_view text, double current) const;
  std::string format(double value) const;
};

inline bool is_a_factor(std::string_view value) { return value.ends_with('x') || value.ends_with('X'); }

/// The values that a figure may take.
struct FigureRange {
  Quantity quantity = Quantity::number;
  double least = 0;
  double most = unlimited;
  std::vector<std::string> choices;
};

inline FigureRange any_time() { return {Quantity::time, 0, 100}; }
inline FigureRange any_share() { return {Quantity::number, 1e-3, 1}; }
inline FigureRange number_in(double least, double most) { return {Quantity::number, least, most}; }

/// Lists figures. `field` takes a system, const or not, and returns the address of the value.
class FigureTable {
 public:
  template <typename Field>
  void add(std::string key, const FigureRange& range, Field field, std::string help) {
    using Value = std::remove_cvref_t<decltype(*field(std::declval<System&>()))>;
    Figure figure{std::move(key), std::move(help),           range.quantity, range.least,
                  range.most,     std::is_integral_v<Value>, range.choices};
    figure.get = [field](const System& system) { return to_number(*field(system)); };
    figure.set = [field](System& system, double value) { *field(system) = from_number<Value>(value); };
    figures.push_back(std::move(figure));
  }

  /// Marks all figures under that prefix as ratios.
  void mark_ratios(std::string_view prefix) {
    for (Figure& figure : figures) figure.is_ratio |= figure.key.starts_with(prefix);
  }

  std::vector<Figure> figures;

 private:
  static double to_number(Seconds value) { return value.count(); }
  template <typename Value>
  static double to_number(Value value) {
    return static_cast<double>(value);
  }
  template <typename Value>
  static Value from_number(double value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      return static_cast<Value>(std::lround(value));
    } else {
      return static_cast<Value>(value);
    }
  }
};

/// A figure that a fit may move, and the range in which its value makes physical sense.
struct FreeFigure {
  std::string key;
  double least = 0;
  double most = 0;
  double freedom = 1;  ///< The expected distance from the starting value, as the logarithm of a factor.
};

inline constexpr double nanosecond = 1e-9;
inline constexpr double millisecond = 1e-3;

/// The freedom of a figure that machines of one design share. It is small, so that a fit on a few rows cannot blame the
/// figure for a slower clock or link.
inline constexpr double design_freedom = 0.15;
inline constexpr double anywhere = 100;

}  // namespace fusesim
