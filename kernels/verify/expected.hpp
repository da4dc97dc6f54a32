#pragma once

#include <map>
#include <set>

#include "fusesim/kernels/device/executor.hpp"

namespace fusesim::kernels {

/// An input buffer of any rank, in the host's memory.
using InputOf = std::function<Matrix(int rank, int buffer)>;

/// Half the distance between neighbouring values near `size`.
double rounding_error(DType dtype, double size);

/// What one element should be.
struct Expected {
  double value = 0;
  int64_t integer = 0;   ///< The exact value, for an integer dtype.
  double tolerance = 0;  ///< The worst-case rounding error.
  double likely = 0;     ///< The likely error if the roundings are independent.
  bool is_moved = false;
  bool overflows = false;
};

/// Works promises out by plain loops in double precision, which share no code with the kernels. Moved data and integers
/// must match exactly. A sum of n floats may be off by 2n roundings of the sum of their sizes, and a stage's errors are
/// carried through all that follows it.
class Expectations {
 public:
  /// With `handed_on`, which gives what the kernels left in such buffers, each op is judged on the inputs that it
  /// really had. Bounds that were carried through a whole model would allow anything.
  Expectations(const Programs& programs, const InputOf& input_of, InputOf handed_on = {});

  /// The expected value of an element, whose row and column count from the corner of the promise's box.
  Expected of(const Promise& promise, DType dtype, int64_t row, int64_t column);

  /// The typical relative rounding error of an element of a linear promise.
  double usual_share_of_error(const Promise& promise, DType dtype) const;

 private:
  /// A row of an input or a stage. An input has no errors.
  struct Row {
    std::vector<double> values;
    std::vector<double> worst;
    std::vector<double> likely;
    double mean_square = 0;
    double largest = 0;
    double largest_worst = 0;
    double mean_worst = 0;  ///< The root mean square of `worst`.
  };

  /// One contribution to an element, with the error that its operands and arithmetic can cause.
  struct Part {
    double value = 0;
    uint64_t integer = 0;
    double worst = 0;
    double likely = 0;
  };

  const Row& row_of(int rank, int buffer, int64_t row);
  void work_out_stage(int rank, int buffer, int64_t number, Row& row);
  Part element(int rank, const Region& box, int64_t row, int64_t column);
  Part plain(const Contribution& part, int64_t row, int64_t column);
  Part rescaled(const Contribution& part, int64_t row, int64_t column);
  Part evaluated(const Contribution& part, int64_t row, int64_t column);
  Part product(const Contribution& part, int64_t row, int64_t column, bool in_integers);
  Part function(const Contribution& part, int64_t row, int64_t column);

  /// A formula's values for one region, with the error that its operands' errors cause.
  struct Evaluated {
    std::vector<double> values;
    double worst = 0;
    double likely = 0;
  };

  std::vector<Evaluated> work_out(int rank, const Formula& formula);

  std::map<const Formula*, std::vector<Evaluated>> evaluated_;
  const Programs& programs_;
  const InputOf& input_of_;
  InputOf handed_on_;
  // The narrower dtypes that transfers pass data through.
  std::set<DType> wires_of_operands_;
  std::set<DType> wires_of_sums_;
  std::map<std::pair<int, int>, std::vector<Row>> rows_;
  /// The promises that cover each row, keyed by rank and buffer.
  std::map<std::pair<int, int>, std::vector<std::vector<const Promise*>>> promises_;
};

}  // namespace fusesim::kernels
