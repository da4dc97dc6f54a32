#include "fusesim/kernels/cpu/vector_kernels.hpp"

#include <algorithm>
#include <limits>

// Every x86 processor that is worth timing has AVX2, and each instruction set adds to the build.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fusesim/kernels/cpu/vector_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "fusesim/kernels/cpu/vector_formats-inl.hpp"

// A lambda needs the instruction set's attributes, and is worth inlining into its loop.
#define FUSESIM_LOOP HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace fusesim::kernels::HWY_NAMESPACE {

using Fp32 = Format<DType::fp32>;

/// Sums one row of terms that share a dtype, in a single pass.
template <typename In, typename Out>
HWY_NOINLINE void add_row(std::span<const Matrix> terms, int64_t row, const Matrix& out) {
  std::byte* const to = out.at(row);
  const std::byte* const leading = terms[0].at(row);
  if (terms.size() == 1) {
    return for_each_vector(out.columns, [&](int64_t first, int64_t count) FUSESIM_LOOP {
      Out::store(In::load(leading, first, count), to, first, count);
    });
  }
  if constexpr (std::is_same_v<In, Out>) {
    const bool wraps = is_integer(out.dtype);
    for_each_vector(out.columns, [&](int64_t first, int64_t count) FUSESIM_LOOP {
      Ints whole = In::codes_at(leading, first, count);
      Floats total = In::decode(whole);
      for (const Matrix& term : terms.subspan(1)) {
        const Ints codes = In::codes_at(term.data + row * term.stride * In::bytes, first, count);
        whole = Add(whole, codes);
        total = Add(total, In::decode(codes));
      }
      Out::set_codes(wraps ? whole : Out::encode(total), to, first, count);
    });
  }
}

/// Sums one row of terms of any dtypes, through an fp32 buffer that stays in the cache.
void add_mixed_row(std::span<const Matrix> terms, int64_t row, const Matrix& out) {
  constexpr int64_t stretch = 1024;
  std::array<float, stretch> totals{};
  auto* const total = reinterpret_cast<std::byte*>(totals.data());
  for (int64_t begin = 0; begin < out.columns; begin += stretch) {
    const int64_t size = std::min(stretch, out.columns - begin);
    // Adding to -0 changes no number, not even the sign of a zero.
    std::fill_n(totals.begin(), size, -0.0F);
    for (const Matrix& term : terms) {
      with_format(term.dtype, [&, from = term.at(row, begin)]<typename In>(In /*format*/) HWY_ATTR {
        for_each_vector(size, [&](int64_t first, int64_t count) FUSESIM_LOOP {
          Fp32::store(Add(Fp32::load(total, first, count), In::load(from, first, count)), total, first, count);
        });
      });
    }
    const Matrix sums = packed(total, 1, size, DType::fp32);
    with_format(out.dtype, [&]<typename Out>(Out /*format*/) HWY_ATTR {
      add_row<Fp32, Out>({&sums, 1}, 0, out.box({row, row + 1}, {begin, begin + size}));
    });
  }
}

void sum(std::span<const Matrix> terms, const Matrix& out) {
  const bool one_dtype = std::ranges::all_of(terms, [&](const Matrix& term) { return term.dtype == out.dtype; });
  // Only the usual conversions get a loop of their own.
  const auto each_row = [&]<typename In, typename Out>(In /*from*/, Out /*to*/) HWY_ATTR {
    for (int64_t row = 0; row < out.rows; ++row) add_row<In, Out>(terms, row, out);
  };
  if (one_dtype) {
    with_format(out.dtype, [&](auto format) HWY_ATTR { each_row(format, format); });
  } else if (terms.size() == 1 && is_wide_float(terms[0].dtype)) {
    with_wide_float(terms[0].dtype,
                    [&](auto from) HWY_ATTR { with_format(out.dtype, [&](auto to) HWY_ATTR { each_row(from, to); }); });
  } else if (terms.size() == 1 && is_wide_float(out.dtype)) {
    with_wide_float(out.dtype, [&](auto to) HWY_ATTR {
      with_format(terms[0].dtype, [&](auto from) HWY_ATTR { each_row(from, to); });
    });
  } else {
    for (int64_t row = 0; row < out.rows; ++row) add_mixed_row(terms, row, out);
  }
}

/// One loop adds up a row and writes out the one before it, so that all four streams of memory flow all the time.
template <typename F, bool Adds, bool Writes>
HWY_NOINLINE float norm_step(const Norm& problem, int64_t row, float factor_before, std::byte* kept) {
  const int64_t added = Adds ? row : 0;
  const std::byte* const input = problem.input.at(added);
  const std::byte* const residual = problem.residual.at(added);
  const std::byte* const weight = problem.weight.data;
  std::byte* const residual_out = problem.residual_out.at(added);
  std::byte* const out = problem.out.at(Writes ? row - 1 : 0);
  Floats squares = floats(0);
  for_each_vector(problem.out.columns, [&](int64_t first, int64_t count) FUSESIM_LOOP {
    if constexpr (Writes) {
      F::store(Mul(Mul(Fp32::load(kept, first, count), floats(factor_before)), F::load(weight, first, count)), out,
               first, count);
    }
    if constexpr (Adds) {
      const Floats sum = Add(F::load(input, first, count), F::load(residual, first, count));
      squares = MulAdd(sum, sum, squares);
      Fp32::store(sum, kept, first, count);
      F::store(sum, residual_out, first, count);
    }
  });
  return 1 / std::sqrt(GetLane(SumOfLanes(FloatTag(), squares)) / static_cast<float>(problem.out.columns) +
                       problem.epsilon);
}

void residual_norm(const Norm& problem) {
  if (problem.out.empty()) return;
  const Tensor kept = host_tensor(1, problem.out.columns, DType::fp32);
  with_wide_float(problem.out.dtype, [&]<typename F>(F /*format*/) HWY_ATTR {
    float factor = norm_step<F, true, false>(problem, 0, 0, kept.view.data);
    for (int64_t row = 1; row < problem.out.rows; ++row)
      factor = norm_step<F, true, true>(problem, row, factor, kept.view.data);
    norm_step<F, false, true>(problem, problem.out.rows, factor, kept.view.data);
  });
}

/// The hardware cannot guess where the next row begins, so each is fetched while the one before it is copied.
void permute(const Matrix& input, const int32_t* sources, const Matrix& out) {
  const int64_t bytes = out.columns * bytes_of(out.dtype);
  for (int64_t row = 0; row < out.rows; ++row) {
    const std::byte* const from = input.at(sources[row]);
    const std::byte* const next = input.at(sources[std::min(row + 1, out.rows - 1)]);
    std::byte* const to = out.at(row);
    int64_t word = 0;
    for (; (word + lanes()) * Fp32::bytes <= bytes; word += lanes()) {
      Fp32::prefetch(next, word);
      Fp32::set_codes(Fp32::load_codes(from + word * Fp32::bytes), to, word, lanes());
    }
    std::copy(from + word * Fp32::bytes, from + bytes, to + word * Fp32::bytes);
  }
}

/// Computes e^x to a few ULPs for x from -87 to 88. Highway's exp covers a wider range with twice the instructions.
HWY_INLINE Floats exponential(Floats power) {
  // Adding this rounds to a whole number, which then stands in the low bits.
  const Floats rounder = floats(0x1.8p23F);
  const Floats inside = Clamp(power, floats(-87), floats(88));
  const Floats shifted = MulAdd(inside, floats(1.44269504F), rounder);
  const Floats doublings = Sub(shifted, rounder);
  // ln 2 is split into two parts, of which the first multiplies exactly.
  const Floats rest = MulAdd(doublings, floats(2.12194440e-4F), MulAdd(doublings, floats(-0.693359375F), inside));
  Floats series = MulAdd(rest, floats(1.0F / 720), floats(1.0F / 120));
  series = MulAdd(MulAdd(MulAdd(series, rest, floats(1.0F / 24)), rest, floats(1.0F / 6)), rest, floats(0.5F));
  series = MulAdd(MulAdd(series, rest, floats(1)), rest, floats(1));
  return as_floats(Add(as_ints(series), hn::ShiftLeft<23>(as_ints(shifted))));
}

void swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) {
  with_wide_float(out.dtype, [&]<typename F>(F /*format*/) HWY_ATTR {
    for (int64_t row = 0; row < out.rows; ++row) {
      for_each_vector(out.columns, [gates = gate.at(row), ups = up.at(row), to = out.at(row)](
                                       int64_t first, int64_t count) FUSESIM_LOOP {
        const Floats x = F::load(gates, first, count);
        F::store(Div(Mul(x, F::load(ups, first, count)), Add(floats(1), exponential(Neg(x)))), to, first, count);
      });
    }
  });
}

/// The largest magnitude. Floats without their sign bit order like integers, so the search needs no conversion.
template <typename In>
HWY_INLINE float largest_size(const std::byte* from, int64_t elements) {
  using Bits = std::conditional_t<In::bytes == 2, int16_t, int32_t>;
  const hn::CappedTag<Bits, 64 / sizeof(Bits)> tag;
  const auto* const codes = reinterpret_cast<const Bits*>(from);
  const auto step = static_cast<int64_t>(Lanes(tag));
  constexpr Bits without_sign = std::numeric_limits<Bits>::max();
  auto largest = Zero(tag);
  int64_t at = 0;
  for (; at + step <= elements; at += step) largest = Max(largest, And(LoadU(tag, codes + at), Set(tag, without_sign)));
  Bits code = GetLane(MaxOfLanes(tag, largest));
  for (; at < elements; ++at) code = std::max<Bits>(code, codes[at] & without_sign);
  return GetLane(In::decode(ints(code)));
}

/// Quantises a band of rows one block high. All scales are computed first, so that the blocks' divisions overlap.
template <typename In, typename Out>
HWY_NOINLINE void quantise_band(const Matrix& input, const Matrix& out, int64_t width, std::span<float> scales,
                                int64_t next_band) {
  static const float largest_code = largest_value(Out::dtype);
  const auto size_of_block = [&](int64_t left) { return std::min(width, input.columns - left); };
  std::ranges::fill(scales, 0);
  for (int64_t row = 0; row < input.rows; ++row) {
    const std::byte* const from = input.at(row);
    for (int64_t block = 0, left = 0; left < input.columns; ++block, left += width) {
      scales[block] = std::max(scales[block], largest_size<In>(from + left * In::bytes, size_of_block(left)));
    }
  }
  for (float& scale : scales) scale = scale_for(scale, largest_code);
  for (int64_t row = 0; row < input.rows; ++row) {
    const std::byte* const from = input.at(row);
    std::byte* const to = out.at(row);
    for (int64_t block = 0, left = 0; left < input.columns; ++block, left += width) {
      for_each_vector(size_of_block(left), [=, inverse = 1 / scales[block]](int64_t first, int64_t count) FUSESIM_LOOP {
        In::prefetch(from + next_band, left + first);
        Out::store(Mul(In::load(from, left + first, count), floats(inverse)), to, left + first, count);
      });
    }
  }
}

void quantise(const Matrix& input, const Matrix& out, const Scales& scales) {
  const int64_t across = divide_up(out.columns, scales.block_columns);
  with_wide_float(input.dtype, [&]<typename In>(In /*format*/) HWY_ATTR {
    with_byte_format(out.dtype, [&]<typename Out>(Out /*format*/) HWY_ATTR {
      float* first_scale = scales.values;
      for (int64_t top = 0; top < out.rows; top += scales.block_rows, first_scale += across) {
        const Range rows{top, std::min(top + scales.block_rows, out.rows)};
        const int64_t rows_ahead = std::min(rows.size(), out.rows - rows.end);
        quantise_band<In, Out>(input.with_rows(rows), out.with_rows(rows), scales.block_columns,
                               {first_scale, first_scale + across}, rows_ahead * input.stride * In::bytes);
      }
    });
  });
}

void dequantise(const Operand& operand, const Matrix& out) {
  const Scales& scales = operand.scales;
  with_format(operand.values.dtype, [&]<typename In>(In /*format*/) HWY_ATTR {
    for (int64_t row = 0; row < out.rows; ++row) {
      const float* scale = scales.values + scales.index(operand.first_row + row, 0, out.columns);
      for (int64_t left = 0; left < out.columns; left += scales.block_columns) {
        for_each_vector(std::min(scales.block_columns, out.columns - left),
                        [factor = *scale++, from = operand.values.at(row, left), to = out.at(row, left)](
                            int64_t first, int64_t count) FUSESIM_LOOP {
                          Fp32::store(Mul(In::load(from, first, count), floats(factor)), to, first, count);
                        });
      }
    }
  });
}

void softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) {
  for (int64_t row = 0; row < out.rows; ++row, visible += more_a_row) {
    const std::byte* const from = scores.at(row);
    std::byte* const to = out.at(row);
    Floats largest = floats(-INFINITY);
    for_each_vector(visible, [&](int64_t first, int64_t count) FUSESIM_LOOP {
      largest = Max(largest, IfThenElse(FirstN(FloatTag(), count), Fp32::load(from, first, count), largest));
    });
    largest = MaxOfLanes(FloatTag(), largest);
    Floats total = floats(0);
    for_each_vector(visible, [&](int64_t first, int64_t count) FUSESIM_LOOP {
      const Floats weight = exponential(Mul(Sub(Fp32::load(from, first, count), largest), floats(factor)));
      total = Add(total, IfThenElseZero(FirstN(FloatTag(), count), weight));
      Fp32::store(weight, to, first, count);
    });
    const Floats share = Div(floats(1), SumOfLanes(FloatTag(), total));
    for_each_vector(visible, [&](int64_t first, int64_t count) FUSESIM_LOOP {
      Fp32::store(Mul(Fp32::load(to, first, count), share), to, first, count);
    });
    std::fill(out.at(row, visible), out.at(row, out.columns), std::byte{0});
  }
}

int64_t target() { return HWY_TARGET; }

}  // namespace fusesim::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fusesim::kernels {

// NOLINTBEGIN(modernize-avoid-c-arrays,readability-identifier-naming): Highway's tables.
HWY_EXPORT(sum);
HWY_EXPORT(residual_norm);
HWY_EXPORT(permute);
HWY_EXPORT(swiglu);
HWY_EXPORT(quantise);
HWY_EXPORT(dequantise);
HWY_EXPORT(softmax);
HWY_EXPORT(target);
// NOLINTEND(modernize-avoid-c-arrays,readability-identifier-naming)

// clang-format off
void vectorised::sum(std::span<const Matrix> terms, const Matrix& out) { HWY_DYNAMIC_DISPATCH(sum)(terms, out); }

void vectorised::residual_norm(const Norm& problem) { HWY_DYNAMIC_DISPATCH(residual_norm)(problem); }

void vectorised::permute(const Matrix& input, const int32_t* sources, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(permute)(input, sources, out);
}

void vectorised::swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(swiglu)(gate, up, out);
}

void vectorised::quantise(const Matrix& input, const Matrix& out, const Scales& scales) {
  HWY_DYNAMIC_DISPATCH(quantise)(input, out, scales);
}

void vectorised::dequantise(const Operand& operand, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(dequantise)(operand, out);
}

void vectorised::softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(softmax)(scores, factor, visible, more_a_row, out);
}
// clang-format on

std::string vectorised::instruction_set() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(target)()); }

void vectorised::with_each_instruction_set(const std::function<void()>& action) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    action();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace fusesim::kernels
#endif
