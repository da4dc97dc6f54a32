#include "fusesim/kernels/cpu/cpu_kernels.hpp"
#include "fusesim/kernels/cuda/peer_group.hpp"
#include "fusesim/kernels/verify/reference.hpp"
#include "fusesim/tests/kernels/devices.hpp"

// These tests compare the CUDA kernels with the CPU's. They run on a GPU, or in test-cuda-on-host.

namespace fusesim::test {
namespace {

using namespace kernels;

/// Makes the same random operands on any device. Each lies in a frame of random elements, which shows stray writes.
class Operands {
 public:
  Operands(Kernels& device, Tile shape, int64_t margin) : device(device), shape(shape), margin_(margin) {}

  Matrix next(DType dtype) { return next(shape.rows, shape.columns, dtype); }

  Matrix next(int64_t rows, int64_t columns, DType dtype) {
    const int64_t above = std::min<int64_t>(margin_, 1);
    return random(rows + 2 * above, columns + 2 * margin_, dtype)
        .box({above, above + rows}, {margin_, margin_ + columns});
  }

  float* floats(int64_t count) { return floats_of(random(1, count, DType::fp32)); }

  const int32_t* indices(int64_t count, Range range) {
    return reinterpret_cast<const int32_t*>(random(1, count, DType::int32, range).data);
  }

  Scales scales(Tile block) {
    return {floats(divide_up(shape.rows, block.rows) * divide_up(shape.columns, block.columns)), block.rows,
            block.columns};
  }

  Kernels& device;
  Tile shape;
  std::vector<Tensor> all;

 private:
  Matrix random(int64_t rows, int64_t columns, DType dtype, Range integers = {-128, 128}) {
    const Tensor values = host_tensor(rows, columns, dtype);
    fill_random(values.view, all.size(), 1, integers);
    return all.emplace_back(device.upload(values.view)).view;
  }

  int64_t margin_;
};

/// With no `slack` the bits must match. Otherwise the results may also be rounded to neighbours.
void expect_alike(const Matrix& got, const Matrix& wanted, double slack) {
  if (std::memcmp(got.data, wanted.data, got.bytes()) == 0) return;
  for (int64_t row = 0; row < got.rows; ++row) {
    for (int64_t column = 0; column < got.columns; ++column) {
      if (code_at(got, row, column) == code_at(wanted, row, column)) continue;
      const double value = value_at(wanted, row, column);
      const double own = value_at(got, row, column);
      ASSERT_TRUE(slack > 0 && std::abs(own - value) <= 2 * rounding_error(got.dtype, std::abs(value) + slack) + slack)
          << name_of(got.dtype) << " at " << row << ", " << column << " is " << own << ", not " << value;
    }
  }
}

class CudaKernel : public OnDevice {
 protected:
  using Work = std::function<void(Operands&)>;

  void expect_as_on_cpu(Tile shape, int64_t margin, double slack, const Work& work) {
    Operands on_cpu(cpu, shape, margin);
    Operands on_gpu(backend->kernels(), shape, margin);
    work(on_cpu);
    work(on_gpu);
    for (size_t index = 0; index < on_cpu.all.size(); ++index) {
      SCOPED_TRACE(fmt::format("operand {}, {} x {}, margin {}", index, shape.rows, shape.columns, margin));
      expect_alike(on_gpu.device.download(on_gpu.all[index].view).view, on_cpu.all[index].view, slack);
    }
  }

  void expect_as_on_cpu(double slack, const Work& work) {
    // Rows are shorter than a vector, whole vectors, and longer than one pass of a block. A margin of 3 misaligns them.
    for (const Tile shape : {Tile{1, 1}, Tile{3, 7}, Tile{9, 48}}) {
      for (const int64_t margin : {0, 3, 16}) expect_as_on_cpu(shape, margin, slack, work);
    }
    expect_as_on_cpu({5, 4099}, 0, slack, work);
  }

  CpuKernels cpu;
};

INSTANTIATE_TEST_SUITE_P(Device, CudaKernel, testing::Values("cuda"), [](const auto& each) { return each.param; });

TEST_P(CudaKernel, ClearsCopiesAndSums) {
  for (const DType dtype : {DType::bf16, DType::fp32, DType::fp8, DType::int8, DType::int32}) {
    expect_as_on_cpu(0, [&](Operands& on) {
      on.device.sum({}, on.next(dtype));
      const std::array terms{on.next(dtype), on.next(dtype), on.next(DType::fp16)};
      on.device.convert(terms[0], on.next(dtype));
      on.device.convert(terms[0], on.next(DType::fp16));
      on.device.sum(terms, on.next(dtype));
      on.device.sum(std::span(terms).first(2), terms[0]);
    });
  }
  // This copy takes more than one round of a grid of four blocks.
  expect_as_on_cpu({1, 70004}, 0, 0, [](Operands& on) {
    const Matrix from = on.next(DType::fp32);
    on.device.convert(from, on.next(DType::fp32));
  });
}

TEST_P(CudaKernel, NormsAndGates) {
  for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32}) {
    expect_as_on_cpu(2e-5, [&](Operands& on) {
      const std::array in{on.next(dtype), on.next(dtype)};
      on.device.swiglu(in[0], in[1], on.next(dtype));
      on.device.residual_norm({in[0], in[1], on.next(1, on.shape.columns, dtype), 0.01F, in[1], on.next(dtype)});
    });
  }
}

TEST_P(CudaKernel, TakesSoftmaxOfWhatEachRowSees) {
  expect_as_on_cpu(1e-6, [](Operands& on) {
    const Matrix scores = on.next(DType::fp32);
    // With this factor the exponentials overflow, unless the largest score is taken off first.
    on.device.softmax(scores, 50, scores.columns, 0, on.next(DType::fp32));
    on.device.softmax(scores, 0.5F, scores.columns - scores.rows + 1, 1, on.next(DType::fp32));
  });
}

TEST_P(CudaKernel, QuantisesAndDequantises) {
  for (const auto& [dtype, block] : {std::pair{DType::fp8, Tile{99, 9999}}, std::pair{DType::int8, Tile{1, 9999}},
                                     std::pair{DType::hif8, Tile{2, 20}}, std::pair{DType::fp8_e5m2, Tile{1, 5}}}) {
    expect_as_on_cpu(0, [&](Operands& on) {
      const Matrix input = on.next(DType::bf16);
      const Operand codes{on.next(dtype), on.scales(block)};
      on.device.quantise(input, codes.values, codes.scales);
      const Range lower{input.rows / 2, input.rows};
      on.device.dequantise(codes.with_rows(lower), on.next(DType::fp32).with_rows(lower));
    });
  }
}

TEST_P(CudaKernel, PermutesAndGathers) {
  for (const DType dtype : {DType::bf16, DType::fp8, DType::fp32}) {
    expect_as_on_cpu(0, [&](Operands& on) {
      const Matrix input = on.next(4, on.shape.columns, dtype);
      const int32_t* sources = on.indices(on.shape.rows, {0, 4});
      on.device.permute(input, sources, on.next(dtype));
      const RowList some{on.indices(on.shape.rows, {-1, 4})};
      on.device.gather(input, some, on.next(dtype));
    });
    expect_as_on_cpu(2e-6, [&](Operands& on) {
      const Matrix input = on.next(4, on.shape.columns, dtype);
      const RowList weighted{on.indices(3 * on.shape.rows, {-1, 4}), on.floats(3 * on.shape.rows), 3};
      on.device.gather(input, weighted, on.next(DType::bf16));
    });
  }
}

TEST_P(CudaKernel, Multiplies) {
  // A depth of 16 suits the FP8 kernels, so the output alone decides whether they may run.
  constexpr int64_t depth = 16;
  for (const auto& [dtype, result, slack] :
       {std::tuple{DType::int8, DType::int32, 0.}, {DType::bf16, DType::bf16, 1e-4}, {DType::fp8, DType::bf16, 2e-2}}) {
    expect_as_on_cpu(slack, [&](Operands& on) {
      const Operand input{on.next(on.shape.rows, depth, dtype)};
      const Operand weight{on.next(on.shape.columns, depth, dtype)};
      const Operand transposed{.values = on.next(depth, on.shape.columns, dtype), .transposed = true};
      on.device.gemm(input, weight, on.next(result));
      on.device.gemm(input, transposed, on.next(result));
    });
  }
}

TEST_P(CudaKernel, AllReducesNewInputsAgainAndAgain) {
  const int gpus = cuda::connect_gpus(cuda::count_gpus()) ? cuda::count_gpus() : 1;
  // The second length needs more than one round of the grid, even in two shots.
  for (const auto& [ranks, elements] : {std::pair{2, 16}, {3, 3 * 8 * 6200}}) {
    cuda::PeerGroup group(ranks, gpus, elements, DType::bf16);
    // Nothing waits between the calls, so a rank that runs ahead of its peers reads or spoils the wrong input.
    constexpr std::array two_shots{true, false, true};
    std::vector<Tensor> inputs;
    std::vector<Tensor> results;
    for (int rank = 0; rank < ranks; ++rank) {
      const Matrix values = inputs.emplace_back(host_tensor(two_shots.size(), elements, DType::bf16)).view;
      fill_random(values, rank);
      results.push_back(group.kernels(rank).upload(values));
    }
    for (int64_t call = 0; call < std::ssize(two_shots); ++call) {
      const auto row = [&](int rank) { return results[rank].view.with_rows({call, call + 1}); };
      for (int rank = 0; rank < ranks; ++rank) group.kernels(rank).copy(row(rank), group.input(rank, elements));
      group.all_reduce(elements, two_shots.at(call));
      for (int rank = 0; rank < ranks; ++rank) group.kernels(rank).copy(group.output(rank, elements), row(rank));
    }
    std::vector<Matrix> terms(ranks);
    std::ranges::transform(inputs, terms.begin(), &Tensor::view);
    cpu.sum(terms, terms[0]);
    for (int rank = 0; rank < ranks; ++rank)
      expect_alike(group.kernels(rank).download(results[rank].view).view, terms[0], 0);
  }
}

}  // namespace
}  // namespace fusesim::test
