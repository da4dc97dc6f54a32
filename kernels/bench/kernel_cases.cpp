#include "fusesim/kernels/bench/kernel_cases.hpp"

#include <numeric>
#include <random>

namespace fusesim::kernels {
namespace {

class Cases {
 public:
  Cases(Backend& backend, Arena& arena, std::vector<Case>& cases)
      : backend_(backend), arena_(arena), rows_(streamed_rows(backend)), cases_(&cases) {}

  void add_streaming() {
    for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
      add_sum(dtype, rows_);
      add_norm(dtype);
      stream("swiglu", dtype, "", 3 * size_of(dtype),
             [=, *this] { kernels().swiglu(in(dtype), in(dtype), out(dtype)); });
    }
    for (int64_t rows = 1; rows <= rows_; rows *= 4) add_pointwise(rows);
    add_sum(DType::int32, rows_);
    for (const int64_t rows : {int64_t{1}, rows_ / 64, rows_ / 8}) add_sum(DType::bf16, rows);
    add_permute();
    for (const DType dtype :
         {DType::bf16, DType::fp16, DType::fp8, DType::fp8_fnuz, DType::fp8_e5m2, DType::hif8, DType::int8}) {
      add_conversion(DType::fp32, dtype);
      add_conversion(dtype, DType::fp32);
      if (size_of(dtype) == 1) add_quantise(dtype, "row", streamed_columns);
    }
    add_quantise(DType::fp8, "block", 128);
  }

  void add_composite() {
    const int64_t size = backend_.usual_sizes()[1];
    add_attention(size, size, 2, false);
    for (const int key_heads : {2, 8}) {
      for (const int64_t keys : {size / 8, size / 2, size}) add_attention(keys, keys, key_heads, true);
      for (const int64_t keys : {size / 2, 2 * size, 8 * size}) add_attention(1, keys, key_heads, true);
    }
    constexpr int64_t groups = 8;
    const int64_t rows = size / 4;
    // Expert loads from an eighth of the mean to nearly twice it.
    std::vector<int64_t> uneven;
    uneven.reserve(groups);
    for (int64_t group = 0; group < groups; ++group) uneven.push_back(rows * (2 * group + 1) / groups);
    for (const bool batched : {true, false}) {
      add({fmt::format("{}-gemm/groups:{}/{}", batched ? "batched" : "grouped", groups,
                       gemm_flags({groups * rows, size, size}, DType::bf16)),
           GemmShape{groups * rows, size, size}.flops()},
          [=, *this] {
            const Operand input{arena_.input(groups * rows, size, DType::bf16)};
            const Operand weights{arena_.input(groups * size, size, DType::bf16)};
            const Matrix result = arena_.output(groups * rows, size, DType::bf16);
            batched ? kernels().batched_gemm(input, weights, groups, result)
                    : kernels().grouped_gemm(input, weights, uneven, result);
          });
    }
  }

 private:
  Kernels& kernels() const { return backend_.kernels(); }
  Matrix in(DType dtype) const { return arena_.input(rows_, streamed_columns, dtype); }
  Matrix out(DType dtype) const { return arena_.output(rows_, streamed_columns, dtype); }

  void add(Case benchmark, std::function<void()> work) {
    benchmark.prepare = [&backend = backend_, work = std::move(work)] { return backend.timer(work); };
    cases_->push_back(std::move(benchmark));
  }

  void stream(const char* family, DType dtype, const std::string& more, double bytes_an_element,
              std::function<void()> work) {
    add({fmt::format("{}/dtype:{}{}/rows:{}/columns:{}", family, name_of(dtype), more, rows_, streamed_columns), 0,
         bytes_an_element * static_cast<double>(rows_ * streamed_columns)},
        std::move(work));
  }

  void add_sum(DType dtype, int64_t rows) {
    Cases smaller = *this;
    smaller.rows_ = rows;
    smaller.stream("sum", dtype, "", 3 * size_of(dtype), [=] {
      smaller.kernels().sum(std::array{smaller.in(dtype), smaller.in(dtype)}, smaller.out(dtype));
    });
  }

  void add_norm(DType dtype) {
    stream("residual-norm", dtype, "", 4 * size_of(dtype), [=, *this] {
      kernels().residual_norm(
          {in(dtype), in(dtype), arena_.input(1, streamed_columns, dtype), 1e-6F, out(dtype), out(dtype)});
    });
  }

  void add_conversion(DType from, DType to) {
    stream("convert", from, "/to:" + name_of(to), size_of(from) + size_of(to),
           [=, *this] { kernels().convert(in(from), out(to)); });
  }

  void add_quantise(DType to, const char* scaling, int64_t block) {
    stream("quantise", DType::bf16, fmt::format("/to:{}/scales:{}", name_of(to), scaling), 3, [=, *this] {
      auto* scales = reinterpret_cast<float*>(arena_.output(rows_, streamed_columns / block, DType::fp32).data);
      kernels().quantise(in(DType::bf16), out(to), {scales, 1, block});
    });
  }

  void add_permute() {
    std::vector<int32_t> order(rows_);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937(1));
    const auto sources = std::make_shared<Tensor>(
        kernels().upload(packed(reinterpret_cast<std::byte*>(order.data()), 1, rows_, DType::int32)));
    stream("permute", DType::bf16, "", 4, [=, *this] {
      kernels().permute(in(DType::bf16), reinterpret_cast<const int32_t*>(sources->view.data), out(DType::bf16));
    });
  }

  /// The norm is timed with a residual that is its own input, and so comes from the cache.
  void add_pointwise(int64_t rows) {
    Cases smaller = *this;
    smaller.rows_ = rows;
    const auto name = [&](const char* kernel) {
      return fmt::format("pointwise/kernel:{}/tokens:{}/hidden:{}", kernel, rows, streamed_columns);
    };
    const double bytes = static_cast<double>(rows * streamed_columns) * size_of(DType::bf16);
    add({name("activation"), 0, 3 * bytes},
        [=] { smaller.kernels().swiglu(smaller.in(DType::bf16), smaller.in(DType::bf16), smaller.out(DType::bf16)); });
    add({name("norm"), 0, 2 * bytes}, [=] {
      const Matrix input = smaller.in(DType::bf16);
      const Matrix result = smaller.out(DType::bf16);
      smaller.kernels().residual_norm({input, input, input.with_rows({0, 1}), 1e-6F, result, result});
    });
  }

  void add_attention(int64_t queries, int64_t keys, int key_heads, bool causal) {
    constexpr int heads = 8;
    constexpr int64_t width = 128;
    add({fmt::format("attention/dtype:bf16/batch:1/seq:{}/kv_seq:{}/heads:{}/kv_heads:{}/head_dim:{}/causal:{:d}",
                     queries, keys, heads, key_heads, width, causal),
         AttentionShape{1, queries, keys, heads, key_heads, width, width, 0, causal}.flops()},
        [=, *this] {
          const auto rows = [&](int64_t count) { return arena_.input(count, width, DType::bf16); };
          kernels().attention({rows(heads * queries), rows(key_heads * keys), rows(key_heads * keys),
                               arena_.output(heads * queries, width, DType::bf16), heads, key_heads, causal});
        });
  }

  Backend& backend_;
  Arena& arena_;
  int64_t rows_;
  /// Each case keeps a copy of this object, and so must not own the list.
  std::vector<Case>* cases_;
};

}  // namespace

int64_t streamed_rows(const Backend& backend) {
  return std::clamp<int64_t>(static_cast<int64_t>(backend.cache_bytes()) / 4 / streamed_columns / 64 * 64, 1024, 8192);
}

std::string gemm_flags(GemmShape shape, DType dtype) {
  return fmt::format("dtype:{}/m:{}/n:{}/k:{}", name_of(dtype), shape.m, shape.n, shape.k);
}

Case gemm_case(Backend& backend, Arena& arena, GemmShape shape, DType dtype) {
  const auto work = [&backend, &arena, shape, dtype] {
    Kernels& kernels = backend.kernels();
    Operand input{arena.input(shape.m, shape.k, dtype)};
    // As in the public tables, the time of an 8-bit GEMM includes quantising its input.
    if (size_of(dtype) == 1) {
      input = {arena.output(shape.m, shape.k, dtype),
               {reinterpret_cast<float*>(arena.output(1, 1, DType::fp32).data), shape.m, shape.k}};
      kernels.quantise(arena.input(shape.m, shape.k, DType::bf16), input.values, input.scales);
    }
    kernels.gemm(input, {arena.input(shape.n, shape.k, dtype)}, arena.output(shape.m, shape.n, default_output(dtype)));
  };
  const double bytes = static_cast<double>((shape.m + shape.n) * shape.k) * size_of(dtype) +
                       static_cast<double>(shape.m * shape.n) * size_of(default_output(dtype));
  return {"gemm/" + gemm_flags(shape, dtype), shape.flops(), bytes, [&backend, work] { return backend.timer(work); }};
}

std::vector<GemmShape> shapes_for_a_fit(const Backend& backend) {
  const std::vector<int64_t> sizes = backend.usual_sizes();
  std::vector<GemmShape> shapes;
  for (int64_t m = 1; m <= sizes.back(); m *= 4) {
    for (const int64_t n : sizes) {
      for (const int64_t k : sizes) shapes.push_back({m, n, k});
    }
  }
  return shapes;
}

std::vector<Case> other_kernel_cases(Backend& backend, Arena& arena) {
  std::vector<Case> all;
  Cases cases(backend, arena, all);
  cases.add_streaming();
  cases.add_composite();
  return all;
}

}  // namespace fusesim::kernels
