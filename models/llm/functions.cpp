#include "fusesim/models/llm/functions.hpp"

#include <numbers>

namespace fusesim::llm {
namespace {

using graphs::Function;
using graphs::Operand;
using graphs::Operands;
using graphs::Real;

// These count the forward pass's operators and their bytes an element. The backward pass is taken to be as many times
// dearer.
/// Widening 6, squaring 8, the mean 4, scaling 8, narrowing 6 and the weight 4, where one kernel moves 4.
constexpr Function::Eager eager_rms_norm{.operators = 8, .passes = 9};
/// For the queries and for the keys: widening 6, a complex product 8 and narrowing 6, over 4.
constexpr Function::Eager eager_rotation{.operators = 6, .passes = 5};
/// The activation 4 and the product 6, over 6.
constexpr Function::Eager eager_gate{.operators = 2, .passes = 10.0 / 6};
/// On fp32 logits, the log-softmax reads twice and writes once. Backwards it holds two more such tensors.
constexpr Function::Eager eager_loss{.operators = 2, .passes = 3, .temporaries = 2};

/// Sets each element of the first result to `value(row, column)`.
template <typename Value>
void fill(Operands& x, const Value& value) {
  Operand& out = x.out[0];
  for (int64_t at = 0; at < out.rows * out.columns; ++at) out.values[at] = value(at / out.columns, at % out.columns);
}

void normalise(std::span<const Real> run, std::span<Real> out, const NormStyle& style) {
  Real mean;
  for (size_t at = 0; style.is_layer_norm && at < run.size(); ++at) mean += run[at] / real(std::ssize(run));
  Real variance = style.epsilon;
  for (const Real& value : run) variance += (value - mean) * (value - mean) / real(std::ssize(run));
  const Real root = sqrt(variance);
  for (size_t at = 0; at < run.size(); ++at) out[at] = (run[at] - mean) / root;
}

/// The weight and the bias repeat along a row that is longer than they are.
void apply_weight(Operands& x, const NormStyle& style) {
  fill(x, [&](int64_t row, int64_t column) {
    const int64_t at = column % x.in[1].columns;
    return x.out[0](row, column) * (style.offset + x.in[1](0, at)) + (style.has_bias ? x.in[2](0, at) : 0);
  });
}

/// The logits of one row that are no padding.
std::span<const Real> words_in(const Operand& logits, int64_t row, int64_t vocabulary) {
  return std::span(logits.values)
      .subspan(row * logits.columns, std::clamp<int64_t>(vocabulary - logits.first_column, 0, logits.columns));
}

Real sum_of_exponentials(std::span<const Real> values) {
  Real sum;
  for (const Real& value : values) sum += exp(value);
  return sum;
}

/// The element of a row that lies in the whole tensor's `column`; 0 if another rank has it.
Real if_here(Operand& shard, int64_t row, int64_t column) {
  return Range{0, shard.columns}.contains(column - shard.first_column) ? shard(row, column - shard.first_column)
                                                                       : Real();
}

void route_token(const RouterStyle& style, const std::vector<int>& chosen, Operands& x, int64_t row) {
  const auto score = [&](int64_t expert) {
    return style.is_sigmoid ? sigmoid(x.in[0](row, expert)) : exp(x.in[0](row, expert));
  };
  Real total = style.divides_by == RouterStyle::Total::none ? 1 : 0;
  for (int64_t expert = 0; style.divides_by != RouterStyle::Total::none && expert < x.in[0].columns; ++expert) {
    if (style.divides_by == RouterStyle::Total::of_all || std::ranges::count(chosen, expert) > 0)
      total += score(expert);
  }
  for (const int expert : chosen)
    x.out[0](row, expert) = expert < x.in[0].columns ? style.scale * score(expert) / total : 1;
}

}  // namespace

Real silu(const Real& x) { return x * sigmoid(x); }

Real gelu(const Real& x) { return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }

Function norm_of(int64_t width, const NormStyle& style) {
  const auto apply = [=](Operands& x) {
    for (size_t run = 0; run < x.in[0].values.size(); run += width)
      normalise(std::span(x.in[0].values).subspan(run, width), std::span(x.out[0].values).subspan(run, width), style);
    apply_weight(x, style);
  };
  const bool is_plain = !style.is_layer_norm && !style.has_bias && style.offset == 0;
  return {.apply = apply,
          .splits_columns = true,
          .timed_as = Pointwise::norm,
          .eager = style.is_layer_norm ? Function::Eager{} : eager_rms_norm,
          .rms_epsilon = is_plain ? std::optional(static_cast<float>(style.epsilon)) : std::nullopt};
}

Function moments() {
  const auto apply = [](Operands& x) {
    fill(x, [&](int64_t row, int64_t power) {
      Real sum;
      for (const Real& value : std::span(x.in[0].values).subspan(row * x.in[0].columns, x.in[0].columns))
        sum += power == 0 ? 1 : power == 1 ? value : value * value;
      return sum;
    });
  };
  return {.apply = apply, .splits_columns = true, .passes = 0};
}

Function norm_by_moments(const NormStyle& style) {
  const auto apply = [=](Operands& x) {
    Operand& sums = x.in.back();
    fill(x, [&](int64_t row, int64_t column) {
      const Real mean = style.is_layer_norm ? sums(row, 1) / sums(row, 0) : 0;
      return (x.in[0](row, column) - mean) / sqrt(sums(row, 2) / sums(row, 0) - mean * mean + style.epsilon);
    });
    apply_weight(x, style);
  };
  return {.apply = apply, .splits_columns = true, .timed_as = Pointwise::norm};
}

Function rotation_of(int64_t width, const RopeStyle& style, std::function<int64_t(int64_t token)> position_of) {
  const auto apply = [width, style, position_of = std::move(position_of)](Operands& x) {
    const auto pairs = static_cast<int64_t>(style.share * real(width)) / 2;
    for (size_t index = 0; index < x.in.size(); ++index) {
      const Operand& in = x.in[index];
      std::vector<Real>& out = x.out[index].values = in.values;
      for (int64_t at = 0; at < std::ssize(out); ++at) {
        const int64_t pair = at % width;
        if (pair >= pairs) continue;
        const double angle = real(position_of(in.first_row + at / in.columns)) / style.stretch *
                             std::pow(style.base, -real(pair) / real(pairs));
        const auto [a, b] = style.is_interleaved ? std::pair(at + pair, at + pair + 1) : std::pair(at, at + pairs);
        out[a] = in.values[a] * std::cos(angle) - in.values[b] * std::sin(angle);
        out[b] = in.values[b] * std::cos(angle) + in.values[a] * std::sin(angle);
      }
    }
  };
  return {
      .apply = apply, .splits_columns = true, .is_linear = true, .timed_as = Pointwise::rope, .eager = eager_rotation};
}

Function activation_of(const Activation& activation, bool is_gated) {
  const auto* plain = activation.target<Real (*)(const Real&)>();
  const auto apply = [=](Operands& x) {
    fill(x, [&](int64_t row, int64_t column) {
      return activation(x.in[0](row, column)) * (is_gated ? x.in[0](row, x.out[0].columns + column) : 1);
    });
  };
  return {.apply = apply,
          .splits_columns = true,
          .is_swiglu = is_gated && plain != nullptr && *plain == silu,
          .timed_as = Pointwise::activation,
          .eager = is_gated ? eager_gate : Function::Eager{}};
}

Function elementwise(Activation function) {
  const auto apply = [function = std::move(function)](Operands& x) {
    std::ranges::transform(x.in[0].values, x.out[0].values.begin(), function);
  };
  return {.apply = apply, .splits_columns = true};
}

Function gating_by(Activation function) {
  const auto apply = [function = std::move(function)](Operands& x) {
    fill(x, [&](int64_t row, int64_t column) { return x.in[0](row, column) * function(x.in[1](row, column)); });
  };
  return {.apply = apply, .splits_columns = true, .timed_as = Pointwise::activation};
}

Function joining_shared_columns(int64_t width) {
  const auto apply = [=](Operands& x) {
    const int64_t own = width - x.in[1].columns;
    fill(x, [&](int64_t row, int64_t column) {
      const auto [head, at] = std::div(column, width);
      return at < own ? x.in[0](row, head * own + at) : x.in[1](row, at - own);
    });
  };
  return {.apply = apply, .splits_columns = true, .is_linear = true};
}

Function lookup(std::function<int64_t(int64_t token)> position_of) {
  const auto apply = [position_of = std::move(position_of)](Operands& x) {
    fill(x, [&](int64_t row, int64_t column) {
      const int64_t number = position_of ? position_of(x.in[0].first_row + row) : std::llround(x.in[0](row, 0).value);
      return if_here(x.in[1], column, number);
    });
  };
  // It reads as many bytes of the table as it writes.
  return {.apply = apply, .splits_columns = true, .passes = 2};
}

Function softmax_terms(int64_t vocabulary) {
  const auto apply = [=](Operands& x) {
    fill(x, [&](int64_t row, int64_t column) {
      return column == 0 ? sum_of_exponentials(words_in(x.in[0], row, vocabulary))
                         : if_here(x.in[0], row, std::llround(x.in[1](row, 0).value));
    });
  };
  return {.apply = apply, .splits_columns = true, .eager = eager_loss};
}

Function cross_entropy() {
  const auto apply = [](Operands& x) {
    fill(x, [&](int64_t row, int64_t /*unused*/) { return log(x.in[0](row, 0)) - x.in[0](row, 1); });
  };
  return {.apply = apply, .passes = 0};
}

Function softmax(int64_t vocabulary) {
  return {.apply = [=](Operands& x) {
    Real total;
    fill(x, [&](int64_t row, int64_t column) {
      if (column == 0) total = sum_of_exponentials(words_in(x.in[0], row, vocabulary));
      return column < vocabulary ? exp(x.in[0](row, column)) / total : 0;
    });
  }};
}

Function gates_of(const RouterStyle& style, std::function<std::vector<int>(int64_t token)> experts_of) {
  const auto apply = [style, experts_of = std::move(experts_of)](Operands& x) {
    for (int64_t row = 0; row < x.in[0].rows; ++row) route_token(style, experts_of(x.in[0].first_row + row), x, row);
  };
  // The scores, top-k, their scaling, the map of the choices and the balancing loss take about so many operators.
  return {.apply = apply, .operators = 12};
}

Function weighing_by_gates() {
  const auto apply = [](Operands& x) {
    fill(x, [&](int64_t row, int64_t column) { return x.in[0](row, column) * x.in[1](row, x.experts[row]); });
  };
  return {.apply = apply, .keeps_partial = true, .passes = 0};
}

Function with_gates(Function activation) {
  activation.apply = [activate = std::move(activation.apply)](Operands& x) {
    activate(x);
    fill(x, [&](int64_t row, int64_t column) { return x.out[0](row, column) * x.in[1](row, x.experts[row]); });
  };
  activation.is_swiglu = false;
  return activation;
}

Function adding_expert_bias() {
  const auto apply = [](Operands& x) {
    fill(x, [&](int64_t row, int64_t column) { return x.in[0](row, column) + x.in[1](x.slots[row], column); });
  };
  return {.apply = apply, .splits_columns = true, .keeps_partial = true, .is_linear = true, .passes = 0};
}

Function gating_shared_expert() {
  const auto apply = [](Operands& x) {
    Real score;
    fill(x, [&](int64_t row, int64_t column) {
      if (column == 0) score = {};
      for (int64_t at = 0; column == 0 && at < x.in[1].columns; ++at) score += x.in[1](row, at) * x.in[2](0, at);
      return x.in[0](row, column) * sigmoid(score);
    });
  };
  return {.apply = apply, .keeps_partial = true, .passes = 0};
}

}  // namespace fusesim::llm
