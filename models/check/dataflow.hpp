#pragma once

#include "fusesim/models/check/context.hpp"
#include "fusesim/models/check/rectangle_map.hpp"

namespace fusesim::checking {

/// Runs tasks on symbols: each element of memory holds an expression in the ranks' inputs.
class Dataflow {
 public:
  explicit Dataflow(Context& context);

  /// Each of `targets` gets the sum of `sources`, on top of what it holds if `accumulate`.
  void sum(TaskId id, const std::vector<Place>& sources, const std::vector<Place>& targets, bool accumulate);
  void multiply(TaskId id, const Product& product, double scale);
  void weighted_sum(TaskId id, const std::vector<std::pair<Region, double>>& terms, const Region& out);
  /// `out` gets a function of inputs or stages on the task's rank.
  void apply(TaskId id, const Contribution& function, const std::vector<Region>& operands, const Region& out);

  /// Reports what a rank's outputs lack, or hold in place of what was promised.
  void check_promises(int rank);

 private:
  /// The element at (r, c) of a cell with this value is `factor` times the element (r + row, c + column) of an
  /// expression.
  struct Value {
    int expression = 0;
    int64_t row = 0;
    int64_t column = 0;
    double factor = 1;

    Value shifted(int64_t down, int64_t right) const { return {expression, row + down, column + right, factor}; }
    Value times(double more) const { return {expression, row, column, factor * more}; }
  };

  struct Expression {
    enum class Kind : uint8_t { unwritten, spoilt, zero, input, sum, product, function };

    Kind kind = Kind::unwritten;
    Value left;
    Value right;
    Range depth;  ///< The columns of `left` and `right` that a product sums over.
    int rank = 0;
    int buffer = 0;  ///< An input's buffer, or a function's index in `functions_`.
  };

  /// A value whose box is relative to the corner of the region that it was read from.
  struct Piece {
    Rectangle box;
    Value value;
  };

  struct Term;

  Value make(const Expression& expression);
  std::vector<Piece> load(TaskId id, const Place& place);
  std::vector<Piece> take_as_stage(TaskId id, const Place& place);
  /// Loads a kernel's operand. A stage then counts as an input, and must not change.
  std::vector<Piece> load_operand(TaskId id, const Region& region, bool is_stage);
  Term term_of(const Contribution& part, int64_t top, int64_t left) const;
  int owner_of(int rank, int buffer) const;
  void add_onto(RectangleMap<Value>& map, const std::vector<Piece>& pieces);
  void store(TaskId id, const Place& place, const RectangleMap<Value>& result);
  bool collect_terms(Value value, std::vector<Term>& terms) const;
  bool collect_products(Value value, std::vector<Term>& terms) const;
  std::string describe(const std::vector<Term>& terms, const Rectangle& box) const;
  void check_promise(int rank, const Promise& promise);

  Context& context_;
  std::vector<Expression> expressions_;
  std::vector<std::vector<RectangleMap<Value>>> memory_;  ///< Indexed by rank and buffer.
  /// For each rank and buffer, the task that read these elements as a stage, or -1.
  std::vector<std::vector<RectangleMap<int>>> readers_;
  std::vector<std::vector<bool>> is_promised_;
  std::vector<Contribution> functions_;
  std::vector<Formula> formulas_;
};

}  // namespace fusesim::checking
