#include "fusesim/models/llm/recurrences.hpp"

#include "fusesim/models/llm/functions.hpp"

namespace fusesim::llm {
namespace {

using graphs::Operand;
using graphs::Operands;
using graphs::Real;

Real softplus(const Real& x) { return log(1 + exp(x)); }

auto cost_on_a_rank(const RecurrentCall& whole) {
  return [whole](const System& system, const Operand& values) {
    RecurrentCall own = whole;
    own.batch = values.rows / whole.tokens;
    own.heads = values.columns / whole.width;
    own.key_heads = divide_up(whole.key_heads * own.heads, whole.heads);
    return recurrent_cost(system, own);
  };
}

void convolve(Operand& in, Operand& weights, int64_t taps, int64_t tokens, Operand& out) {
  for (int64_t at = 0; at < std::ssize(in.values); ++at) {
    const auto [row, column] = std::div(at, in.columns);
    Real sum = weights.rows > taps ? weights(taps, column) : 0;
    for (int64_t back = 0; back < taps && back <= row % tokens; ++back)
      sum += weights(taps - 1 - back, column) * in(row - back, column);
    out(row, column) = silu(sum);
  }
}

/// One head of one sequence. Its state has a row for each column of the keys.
class HeadScan {
 public:
  HeadScan(const RecurrentCall& call, Operands& x, int64_t sequence, int64_t head)
      : call_(call), x_(x), head_(head), heads_(x.in[0].columns / call.width), state_(call.key_width * call.width) {
    constexpr size_t first_state = 5;
    for (int64_t at = 0; x.in.size() > first_state && at < std::ssize(state_); ++at)
      state_[at] = x.in[first_state](sequence, head * std::ssize(state_) + at);
  }

  void step(int64_t row) {
    const std::vector<Real> query = key_columns(x_.in[1], row);
    const std::vector<Real> key = key_columns(x_.in[2], row);
    const int64_t decays = x_.in[3].columns / heads_;
    for (int64_t at = 0; at < std::ssize(state_); ++at)
      state_[at] = state_[at] * exp(0 - softplus(x_.in[3](row, head_ * decays + at / call_.width % decays)));
    const Real strength = is_delta() ? sigmoid(x_.in[4](row, head_)) : softplus(x_.in[4](row, head_));
    for (int64_t column = 0; column < call_.width; ++column) {
      // The delta rule writes only what the state does not yet recall for this key.
      const Real news = x_.in[0](row, head_ * call_.width + column) - (is_delta() ? recalled(key, column) : 0);
      for (int64_t at = 0; at < call_.key_width; ++at) state_[at * call_.width + column] += strength * key[at] * news;
      x_.out[0](row, head_ * call_.width + column) =
          recalled(query, column) / (is_delta() ? std::sqrt(real(call_.key_width)) : 1);
    }
  }

 private:
  bool is_delta() const { return call_.kernel == RecurrentKernel::delta_rule; }

  /// The delta rule's queries and keys have length 1.
  std::vector<Real> key_columns(Operand& all, int64_t row) const {
    const Real* first = &all(row, head_ * (all.columns / call_.key_width) / heads_ * call_.key_width);
    std::vector<Real> own(first, first + call_.key_width);
    Real squares = 1e-6;
    for (const Real& value : own) squares += value * value;
    for (Real& value : own) value = is_delta() ? value / sqrt(squares) : value;
    return own;
  }

  Real recalled(const std::vector<Real>& key, int64_t column) const {
    Real sum;
    for (int64_t at = 0; at < call_.key_width; ++at) sum += key[at] * state_[at * call_.width + column];
    return sum;
  }

  const RecurrentCall& call_;
  Operands& x_;
  int64_t head_;
  int64_t heads_;
  std::vector<Real> state_;
};

}  // namespace

graphs::Function convolution_of(const RecurrentCall& call, int64_t taps) {
  const auto apply = [=](Operands& x) {
    for (size_t index = 0; index < x.out.size(); ++index)
      convolve(x.in[index], x.in[x.out.size() + index], taps, call.tokens, x.out[index]);
  };
  return {.apply = apply, .splits_columns = true, .cost_along_sequences = cost_on_a_rank(call)};
}

graphs::Function scan_of(const RecurrentCall& call) {
  const auto apply = [=](Operands& x) {
    const int64_t heads = x.in[0].columns / call.width;
    for (int64_t each = 0; each < x.in[0].rows / call.tokens * heads; ++each) {
      HeadScan scan(call, x, each / heads, each % heads);
      for (int64_t token = 0; token < call.tokens; ++token) scan.step(each / heads * call.tokens + token);
    }
  };
  // Its host runs about so many kernels for the chunks of a prefill.
  return {.apply = apply,
          .splits_columns = true,
          .operators = call.decodes ? 1 : 8,
          .cost_along_sequences = cost_on_a_rank(call)};
}

}  // namespace fusesim::llm
