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
  int64_t integer = 0;   ///< The same, exactly, for an integer dtype.
  double tolerance = 0;  ///< The worst that rounding can do.
  double likely = 0;     ///< What independent roundings do.
  bool is_moved = false;
  bool overflows = false;
};

/// Works promises out by plain loops in double precision, which share no code with the kernels. Moved data and integers
/// must match exactly. A sum of n floats may be off by 2n roundings of the sum of their sizes, and a stage's errors are
/// carried through all that follows it.
class Expectations {
 public:
  Expectations(const Programs& programs, const InputOf& input_of);

  /// Of an element of the promise's box, counted from its corner.
  Expected of(const Promise& promise, DType dtype, int64_t row, int64_t column);

  /// What rounding usually puts an element of a linear promise off by, over its size.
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
    double mean_worst = 0;  ///< The root of their mean square.
  };

  /// One contribution to an element, and how far its operands and arithmetic can put it off.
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

  /// What a formula gives for one region, and how far its operands' errors move that.
  struct Evaluated {
    std::vector<double> values;
    double worst = 0;
    double likely = 0;
  };

  std::vector<Evaluated> work_out(int rank, const Formula& formula);

  std::map<const Formula*, std::vector<Evaluated>> evaluated_;
  const Programs& programs_;
  const InputOf& input_of_;
  // The narrower dtypes that transfers pass data through.
  std::set<DType> wires_of_operands_;
  std::set<DType> wires_of_sums_;
  std::map<std::pair<int, int>, std::vector<Row>> rows_;
  /// By rank and buffer, then by row.
  std::map<std::pair<int, int>, std::vector<std::vector<const Promise*>>> promises_;
};

}  // namespace fusesim::kernels
