#pragma once

#include "fusesim/models/graph/function.hpp"

// The formulas of a transformer's small kernels.

namespace fusesim::llm {

using Activation = std::function<graphs::Real(const graphs::Real&)>;

graphs::Real silu(const graphs::Real& x);
/// GELU as GPT-2 and Gemma approximate it, with tanh.
graphs::Real gelu(const graphs::Real& x);

struct NormStyle {
  /// What a norm does with a tensor that consists of heads.
  enum class Heads : uint8_t { apart_with_one_weight, apart_with_own_weights, together };

  double epsilon = 1e-6;
  double offset = 0;           ///< It is added to the weight.
  bool is_layer_norm = false;  ///< It subtracts the mean.
  bool has_bias = false;
  Heads heads = Heads::apart_with_one_weight;
  bool pays_for_its_sum = false;  ///< Ranks that share the heads wait for an all-reduce of the moments.
};

struct RopeStyle {
  double base = 10'000;
  double stretch = 1;           ///< Positions are divided by it.
  double share = 1;             ///< Only this share of a head's columns, its first, are turned.
  bool is_interleaved = false;  ///< Pairs are neighbours. Otherwise they lie half of the turned columns apart.
};

struct RouterStyle {
  enum class Total : uint8_t { of_chosen, of_all, none };

  bool is_sigmoid = false;  ///< Otherwise a score is an exponential.
  Total divides_by = Total::of_chosen;
  double scale = 1;
};

/// Takes x, a weight and maybe a bias, and normalises each run of `width` columns.
graphs::Function norm_of(int64_t width, const NormStyle& style);
/// Gives each row's count of columns, their sum, and the sum of their squares.
graphs::Function moments();
/// Takes x, a weight, maybe a bias, and last those moments, and normalises rows that several ranks share.
graphs::Function norm_by_moments(const NormStyle& style);
/// Turns pairs of columns in each head of every input.
graphs::Function rotation_of(int64_t width, const RopeStyle& style, std::function<int64_t(int64_t token)> position_of);
/// With a gate, that is the left half of the input.
graphs::Function activation_of(const Activation& activation, bool is_gated);
graphs::Function elementwise(Activation function);
/// Takes x and a gate of the same shape.
graphs::Function gating_by(Activation function);
/// Takes each head's own columns and those that all heads share, and lays them side by side.
graphs::Function joining_shared_columns(int64_t width);

/// Takes token numbers and a table with a column for each. With `position_of` it looks that up instead.
graphs::Function lookup(std::function<int64_t(int64_t token)> position_of = {});
/// Takes logits and labels, and gives each token's sum of exponentials and its label's logit.
graphs::Function softmax_terms(int64_t vocabulary);
/// Takes those, and gives the cross-entropy.
graphs::Function cross_entropy();
graphs::Function softmax(int64_t vocabulary);

/// Takes the router's scores, and gives each chosen expert its gate. An expert past the scores gets 1.
graphs::Function gates_of(const RouterStyle& style, std::function<std::vector<int>(int64_t token)> experts_of);
/// Takes routed rows and their tokens' gates, and multiplies each row by its expert's.
graphs::Function weighing_by_gates();
/// The same in the kernel of `activation`, on its results.
graphs::Function with_gates(graphs::Function activation);
/// Takes routed rows and each expert's bias.
graphs::Function adding_expert_bias();
/// Takes a shared expert's results, the tokens and a weight, whose product gives the gate.
graphs::Function gating_shared_expert();

}  // namespace fusesim::llm
