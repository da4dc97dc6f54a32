#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "fusesim/models/operands/region.hpp"

namespace fusesim {

/// Names what a kernel that is not linear makes of a box. A kind of kernel defines its own beside its operands.
struct KernelFunction {
  std::string_view phrase;  ///< The words before the box in a finding: "the norm of ".
  bool has_epsilon = false;
};

/// A matrix in double precision, row after row.
using Doubles = std::vector<double>;

/// A kernel's results as a plain function of its operands. `run` evaluates it to judge the real kernel's numbers, so a
/// kind of kernel that gives one needs no reference code elsewhere.
struct Formula {
  std::vector<Region> operands;
  std::vector<Region> results;
  std::vector<double> parameters;  ///< Every other value that the results depend on.
  std::function<std::vector<Doubles>(const std::vector<Doubles>& operands)> evaluate;

  bool operator==(const Formula& other) const {
    return operands == other.operands && results == other.results && parameters == other.parameters;
  }
};

/// `factor` times a box of one rank, a function of that box, or its product with a weight. The box lies in an input.
/// For a function or a product it may also lie in a stage: a buffer whose own promises say what it holds when read.
struct Contribution {
  int rank = 0;
  Region input;
  int weight_rank = 0;
  std::optional<Region> weight;  ///< A product's or a norm's weight, or the scales.
  double factor = 1;
  const KernelFunction* function = nullptr;
  float epsilon = 0;
  DType codes = DType::fp8;                  ///< The dtype that rows are quantised to.
  std::shared_ptr<const Formula> formula{};  ///< If there is one, `input` is one of its results.
};

/// The required final contents of a box of an output or a stage: the sum of the contributions.
struct Promise {
  Region region;
  std::vector<Contribution> contributions;
};

/// One promise for each result of the formula, on `rank`.
inline std::vector<Promise> results_of(const KernelFunction& function, Formula formula, int rank) {
  const auto kept = std::make_shared<const Formula>(std::move(formula));
  std::vector<Promise> promises;
  for (const Region& result : kept->results)
    promises.push_back({result, {{.rank = rank, .input = result, .function = &function, .formula = kept}}});
  return promises;
}

}  // namespace fusesim
