#pragma once

#include <array>
#include <cmath>
#include <vector>

// Reverse-mode differentiation of plain arithmetic, so that a function is written once and has its gradient too.

namespace fusesim::graphs {

/// Records how each number came from up to two earlier ones.
class Tape {
 public:
  static constexpr int constant = -1;

  struct Slope {
    int step = constant;
    double slope = 0;
  };

  int record(Slope first, Slope second) {
    steps_.push_back({first, second});
    return static_cast<int>(steps_.size()) - 1;
  }
  size_t size() const { return steps_.size(); }

  /// Adds each step's gradient to those of the steps that it came from, the last first.
  void propagate(std::vector<double>& gradients) const {
    for (size_t step = steps_.size(); step-- > 0;) {
      for (const auto& [source, slope] : steps_[step]) {
        if (source != constant) gradients[source] += slope * gradients[step];
      }
    }
  }

 private:
  std::vector<std::array<Slope, 2>> steps_;
};

struct Real {
  Real(double constant = 0) : value(constant) {}  // NOLINT(google-explicit-constructor): formulas mix both.

  double value;
  Tape* tape = nullptr;  ///< Null for a constant.
  int step = Tape::constant;
};

/// A number that changes with `a` and `b` at those slopes.
inline Real derived(double value, const Real& a, double by_a, const Real& b = {}, double by_b = 0) {
  Real result(value);
  result.tape = a.tape != nullptr ? a.tape : b.tape;
  if (result.tape != nullptr) result.step = result.tape->record({a.step, by_a}, {b.step, by_b});
  return result;
}

inline Real operator+(const Real& a, const Real& b) { return derived(a.value + b.value, a, 1, b, 1); }
inline Real operator-(const Real& a, const Real& b) { return derived(a.value - b.value, a, 1, b, -1); }
inline Real operator*(const Real& a, const Real& b) { return derived(a.value * b.value, a, b.value, b, a.value); }
inline Real operator/(const Real& a, const Real& b) {
  return derived(a.value / b.value, a, 1 / b.value, b, -a.value / (b.value * b.value));
}
inline Real& operator+=(Real& a, const Real& b) { return a = a + b; }

inline Real exp(const Real& x) { return derived(std::exp(x.value), x, std::exp(x.value)); }
inline Real log(const Real& x) { return derived(std::log(x.value), x, 1 / x.value); }
inline Real sqrt(const Real& x) { return derived(std::sqrt(x.value), x, 0.5 / std::sqrt(x.value)); }
inline Real tanh(const Real& x) { return derived(std::tanh(x.value), x, 1 - std::pow(std::tanh(x.value), 2)); }
inline Real sigmoid(const Real& x) { return 0.5 + 0.5 * tanh(0.5 * x); }
inline Real relu(const Real& x) { return x.value > 0 ? x : Real(); }

}  // namespace fusesim::graphs
