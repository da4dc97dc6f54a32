#include "fusesim/kernels/cpu/vector_kernels.hpp"
#include "fusesim/kernels/verify/reference.hpp"
#include "fusesim/tests/kernels/devices.hpp"

// These tests compare every kernel with its formula in doubles. The sizes are not multiples of any vector width.

namespace fusesim::test {
namespace {

using namespace kernels;

constexpr std::array wide_floats{DType::fp32, DType::fp16, DType::bf16};
constexpr std::array byte_formats{DType::fp8, DType::fp8_fnuz, DType::fp8_e5m2, DType::hif8, DType::int8};

class Kernel : public OnDevice {
 protected:
  /// The same numbers on the host and on the device.
  struct Pair {
    Tensor host;
    Tensor device;

    double operator()(int64_t row, int64_t column) const { return value_at(host.view, row, column); }
    operator Matrix() const { return device.view; }
  };

  Kernels& device() { return backend->kernels(); }

  /// Runs `test`; on the CPU, once for each instruction set.
  static void in_all_ways(const std::function<void()>& test) {
    GetParam() == "cpu" ? vectorised::with_each_instruction_set(test) : test();
  }

  Pair made(int64_t rows, int64_t columns, DType dtype, const std::function<void(const Matrix&)>& change = {}) {
    Tensor host = host_tensor(rows, columns, dtype);
    fill_random(host.view, ++seed_);
    if (change) change(host.view);
    Tensor uploaded = device().upload(host.view);
    return {std::move(host), std::move(uploaded)};
  }

  /// Expects `result` to match `formula` within one rounding to its dtype, plus `slack` for the arithmetic before that.
  void expect_values(const Matrix& result, double slack, const std::function<double(int64_t, int64_t)>& formula) {
    const Tensor got = device().download(result);
    for (int64_t row = 0; row < result.rows; ++row) {
      for (int64_t column = 0; column < result.columns; ++column) {
        const double wanted = formula(row, column);
        ASSERT_NEAR(value_at(got.view, row, column), wanted,
                    rounding_error(result.dtype, std::abs(wanted) + slack) + slack)
            << name_of(result.dtype) << " at " << row << ", " << column;
      }
    }
  }

  static double dot(const Pair& a, int64_t row, const Pair& b, int64_t other) {
    double total = 0;
    for (int64_t at = 0; at < a.host.view.columns; ++at) total += a(row, at) * b(other, at);
    return total;
  }

 private:
  uint64_t seed_ = 0;
};

ON_EACH_DEVICE(Kernel);

TEST_P(Kernel, Gemm) {
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16, DType::fp8, DType::fp8_fnuz, DType::fp8_e5m2,
                            DType::hif8, DType::int8}) {
    // The second shape is aligned as a GPU's own FP8 kernels need.
    for (const auto& [m, n, k] : {GemmShape{19, 37, 53}, GemmShape{32, 48, 64}}) {
      const Pair input = made(m, k, dtype);
      const Pair weight = made(n, k, dtype);
      const Pair out = made(m, n, default_output(dtype));
      device().gemm({input}, {weight}, out);
      expect_values(out, bytes_of(dtype) == 1 ? 2e-2 : 1e-4,
                    [&](int64_t row, int64_t column) { return dot(input, row, weight, column); });
    }
  }
}

TEST_P(Kernel, GemmOfIntegersIsExactAndWraps) {
  const auto large = [](const Matrix& matrix) { set_value(matrix, 0, 0, 65537); };
  const Pair input = made(5, 41, DType::int32, large);
  const Pair weight = made(7, 41, DType::int32, large);
  const Pair out = made(5, 7, DType::int32);
  device().gemm({input}, {weight}, out);
  expect_values(out, 0, [&](int64_t row, int64_t column) {
    return static_cast<int32_t>(static_cast<int64_t>(dot(input, row, weight, column)));
  });
}

TEST_P(Kernel, GemmWithTensorRowAndBlockScales) {
  constexpr int64_t rows = 32;
  constexpr int64_t depth = 80;
  for (const Tile block : {Tile{rows, depth}, Tile{1, depth}, Tile{5, 32}}) {
    const Pair values = made(rows, depth, DType::fp8);
    const Pair scales = made(divide_up(rows, block.rows), divide_up(depth, block.columns), DType::fp32);
    const Operand operand{values, {reinterpret_cast<float*>(scales.device.view.data), block.rows, block.columns}};
    const Pair out = made(rows / 2, rows, DType::fp32);
    device().gemm(operand.with_rows({rows / 2, rows}), operand, out);
    const auto scaled = [&](int64_t row, int64_t at) {
      return values(row, at) * scales(row / block.rows, at / block.columns);
    };
    expect_values(out, 0.1, [&](int64_t row, int64_t column) {
      double total = 0;
      for (int64_t at = 0; at < depth; ++at) total += scaled(rows / 2 + row, at) * scaled(column, at);
      return total;
    });
  }
}

TEST_P(Kernel, GroupedAndBatchedGemm) {
  const Pair input = made(12, 21, DType::bf16);
  const Pair weights = made(3L * 9, 21, DType::bf16);
  const Pair out = made(12, 9, DType::bf16);
  device().grouped_gemm({input}, {weights}, std::array<int64_t, 3>{5, 0, 7}, out);
  expect_values(out, 1e-4,
                [&](int64_t row, int64_t column) { return dot(input, row, weights, (row < 5 ? 0 : 18) + column); });
  device().batched_gemm({input}, {weights}, 3, out);
  expect_values(out, 1e-4, [&](int64_t row, int64_t column) { return dot(input, row, weights, row / 4 * 9 + column); });
  EXPECT_THAT(error_of([&] {
                device().grouped_gemm({input}, {weights}, std::array<int64_t, 3>{5, 1, 7}, out);
              }),
              HasSubstr("13 rows in all"));
}

TEST_P(Kernel, Attention) {
  // The queries fill more than one block and are fewer than the keys. Two query heads share each KV head.
  constexpr int64_t queries = 261;
  constexpr int64_t keys = 270;
  constexpr int64_t width = 9;
  for (const bool causal : {false, true}) {
    const DType dtype = causal ? DType::fp32 : DType::bf16;
    const Pair q = made(4 * queries, width, dtype);
    const Pair k = made(2 * keys, width, dtype);
    const Pair v = made(2 * keys, 2, dtype);
    const Pair out = made(4 * queries, 2, dtype);
    device().attention({q, k, v, out, 4, 2, causal});
    expect_values(out, causal ? 1e-5 : 5e-3, [&](int64_t row, int64_t column) {
      const int64_t first = row / queries / 2 * keys;
      double weighted = 0;
      double total = 0;
      for (int64_t key = 0; key < (causal ? row % queries + 1 + keys - queries : keys); ++key) {
        const double weight = std::exp(dot(q, row, k, first + key) / 3);
        weighted += weight * v(first + key, column);
        total += weight;
      }
      return weighted / total;
    });
  }
}

TEST_P(Kernel, SumRoundsOnceAndKeepsToItsBox) {
  in_all_ways([&] {
    for (const DType other : {DType::bf16, DType::fp8}) {
      const Pair a = made(3, 1100, DType::bf16);
      const Pair b = made(3, 1100, other);
      const Pair out = made(3, 1100, DType::bf16);
      const auto box = [](const Matrix& matrix) { return matrix.box({1, 3}, {3, 1090}); };
      device().sum(std::array{box(a), box(b), box(out)}, box(out));
      expect_values(out, 1e-6, [&](int64_t row, int64_t column) {
        return out(row, column) + (row >= 1 && column >= 3 && column < 1090 ? a(row, column) + b(row, column) : 0);
      });
    }
    const Pair whole = made(1, 37, DType::int32, [](const Matrix& matrix) { set_value(matrix, 0, 36, 2147483647); });
    device().sum(std::array<Matrix, 2>{whole, whole}, whole);
    expect_values(whole, 0, [&](int64_t row, int64_t column) { return column == 36 ? -2 : 2 * whole(row, column); });
  });
}

TEST_P(Kernel, ResidualNorm) {
  // Row 0 is zero, and row 1 small enough for epsilon to matter.
  const auto shrink = [](const Matrix& matrix) {
    for (int64_t at = 0; at < matrix.columns; ++at) {
      set_value(matrix, 0, at, 0);
      set_value(matrix, 1, at, value_at(matrix, 1, at) / 1024);
    }
  };
  in_all_ways([&] {
    for (const DType dtype : wide_floats) {
      const Pair x = made(4, 203, dtype, shrink);
      const Pair residual = made(4, 203, dtype, shrink);
      const Pair weight = made(1, 203, dtype);
      const Pair out = made(4, 203, dtype);
      device().residual_norm({x, residual, weight, 1e-5F, residual, out});
      const auto z = [&](int64_t row, int64_t column) { return x(row, column) + residual(row, column); };
      expect_values(residual, 1e-6, z);
      expect_values(out, 1e-5, [&](int64_t row, int64_t column) {
        double squares = 0;
        for (int64_t at = 0; at < 203; ++at) squares += z(row, at) * z(row, at);
        return z(row, column) / std::sqrt(squares / 203 + 1e-5) * weight(0, column);
      });
    }
  });
}

TEST_P(Kernel, Swiglu) {
  const auto extremes = [](const Matrix& matrix) {
    set_value(matrix, 0, 0, 200);
    set_value(matrix, 0, 1, -200);
  };
  in_all_ways([&] {
    for (const DType dtype : wide_floats) {
      const Pair gate = made(3, 77, dtype, extremes);
      const Pair up = made(3, 77, dtype);
      const Pair out = made(3, 77, dtype);
      device().swiglu(gate, up, out);
      expect_values(out, 5e-6, [&](int64_t row, int64_t column) {
        return gate(row, column) / (1 + std::exp(-gate(row, column))) * up(row, column);
      });
    }
  });
}

TEST_P(Kernel, QuantiseByTensorRowAndBlock) {
  constexpr int64_t rows = 7;
  constexpr int64_t columns = 150;
  const std::array largest_codes{448., 240., 57344., 32768., 127.};
  in_all_ways([&] {
    for (size_t index = 0; index < 3 * byte_formats.size(); ++index) {
      const Tile block = std::array{Tile{rows, columns}, Tile{1, columns}, Tile{3, 64}}.at(index % 3);
      const DType dtype = byte_formats.at(index / 3);
      const Pair input = made(rows, columns, wide_floats.at(index / 2 % 3),
                              [](const Matrix& matrix) { std::fill(matrix.at(0), matrix.at(1), std::byte{}); });
      const Pair out = made(rows, columns, dtype);
      const Pair scales = made(divide_up(rows, block.rows), divide_up(columns, block.columns), DType::fp32);
      device().quantise(input, out, {reinterpret_cast<float*>(scales.device.view.data), block.rows, block.columns});

      std::map<std::pair<int64_t, int64_t>, double> largest;
      for (int64_t at = 0; at < rows * columns; ++at) {
        double& own = largest[{at / columns / block.rows, at % columns / block.columns}];
        own = std::max(own, std::abs(input(at / columns, at % columns)));
      }
      const auto scale = [&](int64_t down, int64_t across) {
        return largest[{down, across}] == 0 ? 1 : largest[{down, across}] / largest_codes.at(index / 3);
      };
      expect_values(scales, 1e-12, scale);
      expect_values(out, dtype == DType::int8 ? 0.5001 : 3e-7 * largest_codes.at(index / 3),
                    [&](int64_t row, int64_t column) {
                      return input(row, column) / scale(row / block.rows, column / block.columns);
                    });
    }
  });
}

TEST_P(Kernel, Permute) {
  const std::array order{3, 0, 3, 1};
  const Pair input = made(5, 45, DType::hif8);
  const Pair sources =
      made(1, 4, DType::int32, [&](const Matrix& matrix) { std::memcpy(matrix.data, order.data(), sizeof order); });
  const Pair out = made(4, 45, DType::hif8);
  device().permute(input, reinterpret_cast<const int32_t*>(sources.device.view.data), out);
  const Tensor got = device().download(out);
  for (int row = 0; row < 4; ++row) EXPECT_EQ(std::memcmp(got.view.at(row), input.host.view.at(order.at(row)), 45), 0);
}

}  // namespace
}  // namespace fusesim::test
