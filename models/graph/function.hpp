#pragma once

#include "fusesim/models/graph/real.hpp"
#include "fusesim/models/kernel_kinds/pointwise.hpp"

namespace fusesim::graphs {

/// A rank's part of a tensor, as a matrix.
struct Operand {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t first_row = 0;  ///< `first_row` and `first_column` say where it begins in the whole tensor.
  int64_t first_column = 0;
  std::vector<Real> values{};

  Real& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
};

struct Operands {
  std::vector<Operand> in;
  std::vector<Operand> out;  ///< These begin as zeros.
  /// For routed rows: the place of each row's expert on this rank, and its number in the model.
  std::vector<int> slots{};
  std::vector<int> experts{};
};

/// A small kernel that works token by token, such as a norm or an activation. Its gradient follows from `apply`.
struct Function {
  std::function<void(Operands&)> apply;
  /// It may run on a shard of the columns. A result without parts is then Partial.
  bool splits_columns = false;
  bool keeps_partial = false;  ///< If its first input is Partial, then so is its result.
  bool is_linear = false;      ///< Its gradient needs none of its inputs, so they are not kept.
  bool is_cast = false;        ///< Its gradient is that of its result.
  bool is_swiglu = false;      ///< Executors have a kernel for it.
  /// It moves its operands through memory so many times, weights apart. With 0 it is part of a neighbouring kernel.
  double passes = 1;
  int operators = 1;  ///< Those that an eager host runs for it.
  std::optional<Pointwise> timed_as{};
  /// Set for a function that runs along sequences. It gives the cost from the shape of the first result.
  std::function<KernelCost(const System&, const Operand&)> cost_along_sequences{};
  /// What it takes as separate PyTorch operators, over what it takes as one kernel.
  struct Eager {
    int operators = 1;
    double passes = 1;
    double temporaries = 0;  ///< Its backward pass holds so many further tensors of its input's size.
  } eager{};
  /// Set if this is the plain RMS norm that the op `ar-norm` computes.
  std::optional<float> rms_epsilon{};
};

/// The function's results. `shapes` has no values.
std::vector<Doubles> evaluate(const Function& function, Operands shapes, const std::vector<Doubles>& inputs);

/// The gradient of each input. `operands` holds the results' gradients, and then the inputs unless it is linear.
std::vector<Doubles> gradients_of(const Function& function, Operands shapes, const std::vector<Doubles>& operands);

}  // namespace fusesim::graphs
