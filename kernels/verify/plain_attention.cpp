#include "fusesim/kernels/verify/plain_attention.hpp"

#include <cmath>
#include <numeric>

namespace fusesim::kernels {
namespace {

double dot(const double* left, const double* right, int64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

void add_times(double* sum, double factor, const double* terms, int64_t count) {
  for (int64_t index = 0; index < count; ++index) sum[index] += factor * terms[index];
}

/// `query` counts over all sequences and heads, in the order of the elements.
void add_query(const AttentionShape& shape, const std::vector<Doubles>& operands, int64_t query,
               std::vector<Doubles>& results) {
  const int64_t token = query / shape.heads;
  const Range seen = shape.keys_seen_by(token % shape.queries);
  const auto key_at = [&](int64_t index) {
    return (token / shape.queries * shape.keys + seen.begin + index) * shape.key_heads +
           query % shape.heads / (shape.heads / shape.key_heads);
  };
  const int64_t width = shape.width;
  const int64_t value_width = shape.value_width;
  const double scale = 1 / std::sqrt(static_cast<double>(width));
  Doubles weights(seen.size());
  for (int64_t index = 0; index < seen.size(); ++index)
    weights[index] = scale * dot(&operands[0][query * width], &operands[1][key_at(index) * width], width);
  const double largest = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - largest);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  Doubles out(value_width);
  for (int64_t index = 0; index < seen.size(); ++index)
    add_times(out.data(), weights[index] /= total, &operands[2][key_at(index) * value_width], value_width);
  if (results.size() == 1) return add_times(&results[0][query * value_width], 1, out.data(), value_width);

  const double* gradient = &operands[3][query * value_width];
  const double mean = dot(gradient, out.data(), value_width);
  for (int64_t index = 0; index < seen.size(); ++index) {
    const int64_t key = key_at(index);
    const double of_score =
        scale * weights[index] * (dot(gradient, &operands[2][key * value_width], value_width) - mean);
    add_times(&results[0][query * width], of_score, &operands[1][key * width], width);
    add_times(&results[1][key * width], of_score, &operands[0][query * width], width);
    add_times(&results[2][key * value_width], weights[index], gradient, value_width);
  }
}

}  // namespace

std::vector<Doubles> plain_attention(const AttentionShape& shape, const std::vector<Doubles>& operands) {
  const int64_t queries = shape.batch * shape.queries * shape.heads;
  std::vector<Doubles> results{Doubles(queries * shape.value_width)};
  if (operands.size() > 3)
    results = {Doubles(operands[0].size()), Doubles(operands[1].size()), Doubles(operands[2].size())};
  for (int64_t query = 0; query < queries; ++query) add_query(shape, operands, query, results);
  return results;
}

}  // namespace fusesim::kernels
