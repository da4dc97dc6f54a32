#include "fusesim/kernels/verify/reference.hpp"

#include "fusesim/kernels/verify/projection.hpp"

namespace fusesim::kernels {
namespace {

/// The number of multiplications needed to compute all of a rank's promises.
double work_of(const Program& program) {
  // Decoding one element of a plain input takes about as long as this many multiplications.
  constexpr double cost_of_an_element = 30;
  double work = 0;
  for (const Promise& promise : program.promises) {
    for (const Contribution& part : promise.contributions) {
      const bool is_product = part.weight && part.function == nullptr;
      work += promise.region.elements() *
              (is_product ? static_cast<double>(part.input.columns.size()) : cost_of_an_element);
    }
  }
  return work;
}

class Comparer {
 public:
  /// Where a promise can be projected, only one in `every` of its elements and the suspects are worked out.
  Comparer(Expectations& expectations, Projection& projection, int64_t every)
      : expectations_(expectations), projection_(projection), every_(every) {}

  void compare(const Promise& promise, const Matrix& got, const std::string& name) {
    // Once a result is known to be wrong, the count of its wrong elements is not worth minutes.
    constexpr int64_t enough_wrong = 1000;
    const Region& box = promise.region;
    const bool is_projected = every_ > 1 && projection_.applies(promise, got.dtype);
    const std::vector<bool> suspects =
        is_projected ? projection_.suspects(promise, got, expectations_) : std::vector<bool>{};
    const int64_t blocks = divide_up(box.columns.size(), projection_.block());
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      for (int64_t column = box.columns.begin; column < box.columns.end; ++column) {
        ++verdict_.elements;
        const bool is_sampled = !is_projected || (row + column) % every_ == 0;
        if (!is_sampled &&
            (verdict_.wrong >= enough_wrong ||
             !suspects[(row - box.rows.begin) * blocks + (column - box.columns.begin) / projection_.block()])) {
          ++verdict_.compared;
          continue;
        }
        const double value = value_at(got, row, column);
        const Expected expected =
            expectations_.of(promise, got.dtype, row - box.rows.begin, column - box.columns.begin);
        // Doubles cannot tell large neighbouring integers apart.
        const bool differs_unseen =
            got.dtype == DType::int64 && value == expected.value && integer_at(got, row, column) != expected.integer;
        verdict_.compare(differs_unseen ? std::nextafter(value, 0) : value, expected.value, expected.tolerance, [&] {
          return fmt::format("{}[{}, {}]{}", name, row, column,
                             expected.overflows ? ", whose terms overflow their dtype," : "");
        });
        if (!is_sampled || !std::isfinite(value - expected.value) || !std::isfinite(expected.likely)) continue;
        Squares& squares = squares_[name];
        squares = {squares.count + 1, squares.error + std::pow(value - expected.value, 2),
                   squares.likely + std::pow(expected.likely, 2)};
      }
    }
  }

  /// Checks the RMS error of each buffer. With few bits, one element's worst-case tolerance is as large as the element,
  /// so the elements together must meet a tighter bound.
  Verdict judge_together() && {
    constexpr int enough_elements = 64;
    constexpr double most_ratio = 1.5;
    for (const auto& [name, squares] : squares_) {
      if (verdict_.wrong > 0 || squares.count < enough_elements ||
          squares.error <= most_ratio * most_ratio * squares.likely)
        continue;
      verdict_.wrong = 1;
      verdict_.first_wrong = fmt::format("{} is on the whole {:.1f} times further off than rounding explains", name,
                                         std::sqrt(squares.error / squares.likely));
    }
    return std::move(verdict_);
  }

 private:
  struct Squares {
    int64_t count = 0;
    double error = 0;
    double likely = 0;
  };

  Expectations& expectations_;
  Projection& projection_;
  int64_t every_;
  Verdict verdict_;
  std::map<std::string, Squares> squares_;
};

}  // namespace

void Verdict::add(const Verdict& other) {
  elements += other.elements;
  compared += other.compared;
  wrong += other.wrong;
  worst = std::max(worst, other.worst);
  if (first_wrong.empty()) first_wrong = other.first_wrong;
}

void Verdict::compare(double got, double wanted, double tolerance, const std::function<std::string()>& place) {
  ++compared;
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return;
  const double error = std::abs(got - wanted);
  if (error <= tolerance && std::isfinite(error)) {
    worst = std::max(worst, error / tolerance);
  } else if (wrong++ == 0) {
    first_wrong = fmt::format("{} is {:.9g}, and should be {:.9g} (within {:.3g})", place(), got, wanted, tolerance);
  }
}

Verdict compare_with_reference(const Programs& programs, Executor& executor, const InputOf& input_of,
                               Expectations& expectations, double most_multiplications) {
  const Range own = executor.own_ranks();
  double work = 0;
  for (int64_t rank = own.begin; rank < own.end; ++rank) work += work_of(programs[rank]);
  // An odd stride does not sample the same position in every tile.
  const int64_t every = static_cast<int64_t>(work / most_multiplications) | 1;
  // Short blocks show smaller errors, and a projection is some four times as fast as working elements out.
  constexpr int64_t least_block = 32;
  Projection projection(programs, input_of, std::max(least_block, every / 4));
  Verdict verdict;
  for (auto rank = static_cast<int>(own.begin); rank < own.end; ++rank) {
    const Program& program = programs[rank];
    Comparer comparer(expectations, projection, every);
    std::map<int, Tensor> outputs;
    for (const Promise& promise : program.promises) {
      const int buffer = promise.region.buffer;
      if (!outputs.contains(buffer)) outputs[buffer] = executor.read(rank, buffer);
      comparer.compare(promise, outputs[buffer].view, fmt::format("rank {}'s {}", rank, program.buffers[buffer].name));
    }
    verdict.add(std::move(comparer).judge_together());
  }
  return verdict;
}

}  // namespace fusesim::kernels
