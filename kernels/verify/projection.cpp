#include "fusesim/kernels/verify/projection.hpp"

#include <numeric>

#include "fusesim/base/random.hpp"

namespace fusesim::kernels {
namespace {

/// Random weights with magnitudes between 1 and 2, so that no element is hidden and no two errors cancel.
std::vector<double> column_weights(int64_t columns) {
  Random random(1);
  std::vector<double> weights(columns);
  for (double& weight : weights) weight = (1 + random.share()) * (random.share() < 0.5 ? -1 : 1);
  return weights;
}

}  // namespace

bool Projection::applies(const Promise& promise, DType dtype) const {
  const auto is_input = [&](int rank, const Region& box) {
    return programs_[rank].buffers[box.buffer].role == Buffer::Role::input;
  };
  return dtype != DType::int64 && std::ranges::all_of(promise.contributions, [&](const Contribution& part) {
           return part.function == nullptr && is_input(part.rank, part.input) &&
                  (!part.weight || is_input(part.weight_rank, *part.weight));
         });
}

const Projection::Doubles& Projection::projected(const Contribution& part) {
  std::vector<int64_t> key{part.rank, part.weight ? part.weight_rank : -1};
  for (const Region& box : {part.input, part.weight.value_or(Region{})})
    key.insert(key.end(), {box.buffer, box.rows.begin, box.rows.end, box.columns.begin, box.columns.end});
  const auto [entry, is_new] = known_.try_emplace(std::move(key));
  Doubles& result = entry->second;
  if (!is_new) return result;

  const Matrix input = input_of_(part.rank, part.input.buffer).box(part.input.rows, part.input.columns);
  const Matrix weight =
      part.weight ? input_of_(part.weight_rank, part.weight->buffer).box(part.weight->rows, part.weight->columns)
                  : Matrix{};
  const Doubles weights = column_weights(part.weight ? weight.rows : input.columns);
  const int64_t blocks = divide_up(std::ssize(weights), block_);
  std::vector<Doubles> weight_sums(part.weight ? blocks : 0, Doubles(weight.columns));
  for (int64_t row = 0; row < weight.rows; ++row) {
    for (int64_t step = 0; step < weight.columns; ++step)
      weight_sums[row / block_][step] += weights[row] * value_at(weight, row, step);
  }
  result.resize(input.rows * blocks);
  Doubles values(input.columns);
  for (int64_t row = 0; row < input.rows; ++row) {
    for (int64_t column = 0; column < input.columns; ++column) values[column] = value_at(input, row, column);
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = part.weight ? 0 : block * block_;
      const int64_t end = part.weight ? input.columns : std::min(first + block_, input.columns);
      const double* factors = part.weight ? weight_sums[block].data() : weights.data();
      result[row * blocks + block] =
          std::transform_reduce(values.data() + first, values.data() + end, factors + first, 0.0);
    }
  }
  return result;
}

std::vector<bool> Projection::suspects(const Promise& promise, const Matrix& got, const Expectations& expectations) {
  constexpr double usual_deviations = 2.5;
  constexpr double error_of_doubles = 0x1p-44;
  const Matrix box = got.box(promise.region.rows, promise.region.columns);
  const Doubles weights = column_weights(box.columns);
  const int64_t blocks = divide_up(box.columns, block_);
  Doubles wanted(box.rows * blocks);
  for (const Contribution& part : promise.contributions) {
    const Doubles& own = projected(part);
    for (size_t at = 0; at < wanted.size(); ++at) wanted[at] += part.factor * own[at];
  }
  // An estimate that is too low only costs time, since a suspect is then compared element by element.
  const double rounding = usual_deviations * expectations.usual_share_of_error(promise, got.dtype) + error_of_doubles;
  std::vector<bool> suspects(wanted.size());
  Doubles terms;
  for (size_t at = 0; at < wanted.size(); ++at) {
    const auto [row, block] = std::div(static_cast<int64_t>(at), blocks);
    terms.clear();
    for (int64_t column = block * block_; column < std::min((block + 1) * block_, box.columns); ++column)
      terms.push_back(weights[column] * value_at(box, row, column));
    const double error = std::abs(std::accumulate(terms.begin(), terms.end(), -wanted[at]));
    const double size = std::sqrt(std::inner_product(terms.begin(), terms.end(), terms.begin(), 0.0));
    // The rounding of a few outliers would hide any error of the rest.
    const double small = size / std::sqrt(64 * static_cast<double>(terms.size()));
    const auto hidden = std::ranges::count_if(terms, [&](double term) { return std::abs(term) < small; });
    suspects[at] = !std::isfinite(error) || error > rounding * size ||
                   (error > rounding * small && 2 * hidden > std::ssize(terms));
  }
  return suspects;
}

}  // namespace fusesim::kernels
