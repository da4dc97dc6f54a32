#include <cmath>

#include "fusesim/kernels/device/local_work.hpp"

namespace fusesim::kernels {

/// One head of one sequence.
struct LocalWork::Head {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix out;
};

void LocalWork::run(const Attention& attention) {
  const AttentionShape& shape = attention.shape;
  if (attention.out.empty() || attention.queries.empty()) return;
  // The device kernels give no sums of exponentials.
  if (attention.is_block()) {
    auto [read, written] = operands_of(attention);
    return run(HostFunction{std::move(read), std::move(written), [&](const std::vector<Doubles>& operands) {
                              return plain_attention(shape, operands, /*is_block=*/true);
                            }});
  }
  const int64_t group = shape.heads / shape.key_heads;
  for (int64_t sequence = 0; sequence < shape.batch; ++sequence) {
    for (int64_t head = 0; head < shape.heads; ++head) {
      const auto part = [&](const Region& region, bool is_kv) {
        const Matrix whole = view_(region);
        return whole.box(
            Range{0, whole.rows}.part(sequence, shape.batch),
            Range{0, whole.columns}.part(is_kv ? head / group : head, is_kv ? shape.key_heads : shape.heads));
      };
      const Head own{part(attention.queries, false), part(attention.keys, true), part(attention.values, true),
                     part(attention.out, false)};
      const std::vector<Region>& gradients = attention.gradients;
      gradients.empty() ? attend(shape, own)
                        : add_gradients(attention, own,
                                        {part(gradients[0], false), part(gradients[1], true), part(gradients[2], true)},
                                        head % group == 0);
    }
  }
}

void LocalWork::attend(const AttentionShape& shape, const Head& head) {
  // The kernel has no sliding window, so if the window hides any key, the queries run one by one.
  const int64_t step = shape.keys_seen_by(shape.queries - 1).begin > 0 ? 1 : shape.queries;
  for (int64_t first = 0; first < shape.queries; first += step) {
    const Range rows{first, first + step};
    const Range seen = shape.keys_seen_by(rows.end - 1);
    kernels_.attention({head.queries.with_rows(rows), head.keys.with_rows(seen), head.values.with_rows(seen),
                        head.out.with_rows(rows), 1, 1, shape.causal});
  }
}

/// With P the probabilities and G the output's gradient: dV = P^T G, and the scores' gradient is P (D - the row sums of
/// P D) / sqrt(width), element by element, where D = G V^T.
void LocalWork::add_gradients(const Attention& attention, const Head& head, const std::array<Matrix, 3>& gradients,
                              bool is_first_of_its_keys) {
  const AttentionShape& shape = attention.shape;
  int number = 0;
  const auto floats = [&](int64_t rows, int64_t columns) {
    return kept(&attention, number++, rows, columns, DType::fp32);
  };
  const auto widened = [&](const Matrix& matrix) {
    const Matrix wide = floats(matrix.rows, matrix.columns);
    kernels_.convert(matrix, wide);
    return wide;
  };
  const auto times = [&](const Matrix& matrix, const Matrix& factors) {
    const Matrix product = floats(matrix.rows, matrix.columns);
    kernels_.dequantise(
        {matrix,
         {reinterpret_cast<float*>(factors.data), matrix.rows / factors.rows, matrix.columns / factors.columns}},
        product);
    return product;
  };
  const auto constant = [&](int64_t count, float value) {
    const bool is_new = !kept_.contains({&attention, number});
    const Matrix row = floats(1, count);
    if (is_new) kernels_.copy_and_wait(std::vector(count, value).data(), row.data, row.bytes());
    return row;
  };
  const auto product = [&](const Matrix& left, const Matrix& right, bool is_right_transposed) {
    const Matrix result = floats(left.rows, is_right_transposed ? right.rows : right.columns);
    kernels_.gemm({left}, {.values = right, .transposed = !is_right_transposed}, result);
    return result;
  };
  const auto transposed = [&](const Matrix& matrix) {
    const Matrix result = floats(matrix.columns, matrix.rows);
    transpose_into(matrix, result);
    return result;
  };

  const auto [queries, keys, values, out_gradient] =
      Head{widened(head.queries), widened(head.keys), widened(head.values), widened(head.out)};
  const float factor = 1 / std::sqrt(static_cast<float>(shape.width));
  const Matrix scores = product(queries, keys, true);
  const Matrix probabilities = floats(scores.rows, scores.columns);
  kernels_.sum({}, probabilities);
  for (int64_t query = 0; query < shape.queries; ++query) {
    const Range seen = shape.keys_seen_by(query);
    kernels_.softmax(scores.box({query, query + 1}, seen), factor, seen.size(), 0,
                     probabilities.box({query, query + 1}, seen));
  }
  const Matrix weighted = times(probabilities, product(out_gradient, values, true));
  kernels_.sum(std::array{weighted, times(probabilities, product(weighted, constant(shape.keys, -1), true))}, scores);
  const Matrix score_gradient = times(scores, constant(1, factor));
  kernels_.convert(product(score_gradient, keys, false), gradients[0]);
  const std::array parts{product(transposed(score_gradient), queries, false),
                         product(transposed(probabilities), out_gradient, false)};
  for (size_t index = 0; index < parts.size(); ++index) {
    const Matrix& part = parts.at(index);
    const Matrix so_far = floats(part.rows, part.columns);
    is_first_of_its_keys ? kernels_.convert(part, so_far) : kernels_.sum(std::array{so_far, part}, so_far);
    kernels_.convert(so_far, gradients.at(index + 1));
  }
}

}  // namespace fusesim::kernels
