// Loads and stores of every dtype as vectors of floats. Highway compiles this once for each instruction set.

#if defined(FUSESIM_VECTOR_FORMATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FUSESIM_VECTOR_FORMATS_INL
#undef FUSESIM_VECTOR_FORMATS_INL
#else
#define FUSESIM_VECTOR_FORMATS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <type_traits>

#include "fusesim/kernels/numbers/formats.hpp"

HWY_BEFORE_NAMESPACE();
namespace fusesim::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, 16>;
using IntTag = hn::RebindToSigned<FloatTag>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using HalfTag = hn::Rebind<hwy::float16_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

/// On other targets, Highway's fp16 conversions do not round and do not handle infinity.
inline constexpr bool has_half_instructions = HWY_ARCH_X86 != 0 && HWY_TARGET <= HWY_AVX2;

/// The prefetch distance. A loop with much arithmetic does not run far enough ahead by itself to keep memory busy.
inline constexpr int64_t bytes_ahead = 2048;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(FloatTag())); }
HWY_INLINE Floats floats(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Ints ints(uint32_t value) { return hn::Set(IntTag(), static_cast<int32_t>(value)); }
HWY_INLINE Floats as_floats(Ints bits) { return hn::BitCast(FloatTag(), bits); }
HWY_INLINE Ints as_ints(Floats values) { return hn::BitCast(IntTag(), values); }

template <int Places>
HWY_INLINE Ints shift_down(Ints bits) {
  return hn::BitCast(IntTag(), hn::ShiftRight<Places>(hn::BitCast(WordTag(), bits)));
}

template <DType Type>
HWY_INLINE Floats decode_small(Ints code) {
  constexpr SmallFloat format = small_float(Type);
  constexpr int dropped = 23 - format.mantissa_bits;
  constexpr int sign_shift = 31 - format.exponent_bits - format.mantissa_bits;
  const Floats least = as_floats(ints((128U - format.bias - format.mantissa_bits) << 23U));
  const Ints magnitude = And(code, ints(format.sign() - 1));
  const Ints moved = hn::ShiftLeft<dropped>(magnitude);
  Ints bits = IfThenElse(Gt(magnitude, ints(format.mantissa_mask())), Add(moved, ints((127U - format.bias) << 23U)),
                         as_ints(Mul(ConvertTo(FloatTag(), magnitude), least)));
  if constexpr (format.top == SmallFloat::Top::ieee) {
    bits = IfThenElse(Lt(magnitude, ints(format.overflow())), bits, Or(moved, ints(float_infinity)));
  } else if constexpr (format.top == SmallFloat::Top::one_nan) {
    bits = IfThenElse(Gt(magnitude, ints(format.overflow())), ints(float_nan), bits);
  } else {
    bits = IfThenElse(Eq(code, ints(format.sign())), ints(float_nan), bits);
  }
  return as_floats(OrAnd(bits, hn::ShiftLeft<sign_shift>(code), ints(float_sign)));
}

template <DType Type>
HWY_INLINE Ints encode_small(Floats value) {
  constexpr SmallFloat format = small_float(Type);
  constexpr int dropped = 23 - format.mantissa_bits;
  constexpr int sign_shift = 31 - format.exponent_bits - format.mantissa_bits;
  constexpr uint32_t rebias = (127U - format.bias) << 23U;
  const Ints size = as_ints(Abs(value));
  // Adding just under half a step plus the last kept bit rounds to even. A carry rightly runs into the exponent.
  const Ints is_odd = And(shift_down<dropped>(size), ints(1));
  Ints code = shift_down<dropped>(Add(Add(size, ints((1U << (dropped - 1)) - 1 - rebias)), is_odd));
  // Adding a number whose last bit is worth the least step makes the hardware round a subnormal.
  const Ints aligner = ints(rebias + ((dropped + 1U) << 23U));
  const Ints subnormal = Sub(as_ints(Add(as_floats(size), as_floats(aligner))), aligner);
  code = IfThenElse(Lt(size, ints(rebias + (1U << 23U))), subnormal, Min(code, ints(format.overflow())));
  const auto is_nan = Gt(size, ints(float_infinity));
  if constexpr (format.top == SmallFloat::Top::ieee) {
    const Ints payload = Max(And(shift_down<dropped>(size), ints(format.mantissa_mask())), ints(1));
    code = IfThenElse(is_nan, Or(payload, ints(format.overflow())), code);
  } else if constexpr (format.top == SmallFloat::Top::one_nan) {
    code = IfThenElse(is_nan, ints(format.sign() - 1), code);
  }
  const Ints with_sign = OrAnd(code, shift_down<sign_shift>(as_ints(value)), ints(format.sign()));
  if constexpr (format.top != SmallFloat::Top::unsigned_zero) return with_sign;
  return IfThenElse(is_nan, ints(format.sign()), IfThenZeroElse(Eq(code, ints(0)), with_sign));
}

/// The mantissa's width: 3 bits up to an exponent of +-3, 2 up to +-7, 1 up to +-15, and then 0.
HWY_INLINE Ints hif8_mantissa_bits(Ints exponent_size) {
  const Ints logarithm = shift_down<23>(as_ints(ConvertTo(FloatTag(), Or(exponent_size, ints(2)))));
  return Sub(ints(127 + 4), logarithm);
}

HWY_INLINE Floats decode_hif8(Ints code) {
  const Ints body = And(code, ints(0x7f));
  const Ints mantissa_bits = Min(Sub(ints(4), shift_down<5>(body)), ints(3));
  // With the exponent's hidden 1 put back, its size and the mantissa line up as a float's do.
  const auto is_wide = Gt(body, ints(0x1f));
  const Ints narrow = OrAnd(And(body, ints(7)), shift_down<1>(body), ints(8));
  const Ints moved =
      Shl(IfThenElse(is_wide, OrAnd(ints(0x10), body, ints(0x0f)), narrow), Sub(ints(23), mantissa_bits));
  const auto is_below_one = TestBit(IfThenElse(is_wide, body, Add(body, body)), ints(0x10));
  const Ints exponent = And(moved, ints(float_infinity));
  Ints bits = Add(IfThenElse(is_below_one, Sub(moved, Add(exponent, exponent)), moved), ints(127U << 23U));
  bits = IfThenElse(Lt(body, ints(0x10)), OrAnd(ints(127U << 23U), moved, ints(0x7fffff)), bits);
  bits = IfThenElse(Lt(body, ints(8)), hn::ShiftLeft<23>(Add(body, ints(127 - 23))), bits);
  bits = IfThenElse(Eq(body, ints(hif8_infinity)), ints(float_infinity), IfThenZeroElse(Eq(code, ints(0)), bits));
  bits = IfThenElse(Eq(code, ints(hif8_nan)), ints(float_nan), bits);
  return as_floats(OrAnd(bits, hn::ShiftLeft<24>(code), ints(float_sign)));
}

HWY_INLINE Ints encode_hif8(Floats value) {
  const auto exponent_of = [](Ints bits) HWY_ATTR { return Sub(shift_down<23>(bits), ints(127)); };
  const Ints size = as_ints(Abs(value));
  // Magnitudes from 2^-23 up get at least the smallest code; those from 40960 up get that of 49152, which is infinity.
  const Ints inside = Min(Max(size, ints((127U - 22) << 23U)), ints(0x47400000));
  const Ints rounded = Add(inside, Shr(ints(1U << 22U), hif8_mantissa_bits(Abs(exponent_of(inside)))));
  const Ints exponent = exponent_of(rounded);
  const Ints exponent_size = Abs(exponent);
  const Ints mantissa_bits = hif8_mantissa_bits(exponent_size);
  // After a carry the mantissa must be zero, though rounding may have left bits below the old step.
  const Ints fraction = IfThenElseZero(Eq(exponent, exponent_of(inside)), And(rounded, ints(0x7fffff)));
  const Ints tail = And(Shr(Or(hn::ShiftLeft<23>(exponent_size), fraction), Sub(ints(23), mantissa_bits)), ints(0x0f));
  const Ints below_one = And(exponent, ints(0x20));
  const Ints wide = Or3(hn::ShiftLeft<5>(Sub(ints(4), mantissa_bits)), shift_down<1>(below_one), tail);
  const Ints narrow = Add(Add(tail, ints(8)), shift_down<2>(below_one));
  Ints code = IfThenElse(Lt(exponent_size, ints(2)), narrow, wide);
  code = IfThenElse(Gt(exponent_size, ints(15)), Add(exponent, ints(23)), code);
  code = IfThenZeroElse(Lt(size, ints((127U - 23) << 23U)), OrAnd(code, shift_down<24>(as_ints(value)), ints(0x80)));
  return IfThenElse(Gt(size, ints(float_infinity)), ints(hif8_nan), code);
}

template <DType Type>
struct Format {
  static constexpr DType dtype = Type;
  static constexpr int64_t bytes = bytes_of(Type);
  using Narrow = std::conditional_t<bytes == 2, uint16_t, std::conditional_t<Type == DType::int8, int8_t, uint8_t>>;
  using Code = std::conditional_t<bytes == 4, int32_t, Narrow>;
  using CodeTag = hn::Rebind<Code, FloatTag>;

  static HWY_INLINE Ints load_codes(const std::byte* from) {
    const auto codes = LoadU(CodeTag(), reinterpret_cast<const Code*>(from));
    if constexpr (bytes == 4) {
      return codes;
    } else {
      return PromoteTo(IntTag(), codes);
    }
  }

  /// Stores the low bits of each lane.
  static HWY_INLINE void store_codes(Ints codes, std::byte* to) {
    if constexpr (bytes == 4) {
      StoreU(codes, IntTag(), reinterpret_cast<Code*>(to));
    } else {
      const hn::RebindToUnsigned<CodeTag> narrow;
      StoreU(TruncateTo(narrow, BitCast(WordTag(), codes)), narrow,
             reinterpret_cast<hn::TFromD<decltype(narrow)>*>(to));
    }
  }

  static HWY_INLINE Floats decode(Ints code) {
    if constexpr (Type == DType::fp32) {
      return as_floats(code);
    } else if constexpr (Type == DType::bf16) {
      return as_floats(hn::ShiftLeft<16>(code));
    } else if constexpr (Type == DType::fp16 && has_half_instructions) {
      return PromoteTo(FloatTag(), BitCast(HalfTag(), TruncateTo(CodeTag(), BitCast(WordTag(), code))));
    } else if constexpr (is_integer(Type)) {
      return ConvertTo(FloatTag(), code);
    } else if constexpr (Type == DType::hif8) {
      return decode_hif8(code);
    } else {
      return decode_small<Type>(code);
    }
  }

  static HWY_INLINE Ints encode(Floats value) {
    if constexpr (Type == DType::fp32) {
      return as_ints(value);
    } else if constexpr (is_integer(Type)) {
      const Floats number = IfThenElseZero(Eq(value, value), value);
      return NearestInt(
          Clamp(number, floats(bytes == 1 ? -128.0F : -0x1p31F), floats(bytes == 1 ? 127.0F : largest_int32)));
    } else if constexpr (Type == DType::bf16) {
      const Ints top = shift_down<16>(as_ints(value));
      const Ints rounded = shift_down<16>(Add(Add(as_ints(value), ints(0x7fff)), And(top, ints(1))));
      return IfThenElse(RebindMask(IntTag(), Eq(value, value)), rounded, Or(top, ints(0x40)));
    } else if constexpr (Type == DType::fp16 && has_half_instructions) {
      return PromoteTo(IntTag(), BitCast(CodeTag(), DemoteTo(HalfTag(), value)));
    } else if constexpr (Type == DType::hif8) {
      return encode_hif8(value);
    } else {
      return encode_small<Type>(value);
    }
  }

  /// These load and store `count` elements of a row from `first`. Lanes past `count` load as zero and are not stored.
  static HWY_INLINE Ints codes_at(const std::byte* row, int64_t first, int64_t count) {
    __builtin_prefetch(row + first * bytes + bytes_ahead);
    if (count == lanes()) return load_codes(row + first * bytes);
    std::array<std::byte, 16 * bytes> padded{};
    std::memcpy(padded.data(), row + first * bytes, count * bytes);
    return load_codes(padded.data());
  }

  static HWY_INLINE void set_codes(Ints codes, std::byte* row, int64_t first, int64_t count) {
    __builtin_prefetch(row + first * bytes + bytes_ahead, 1);
    if (count == lanes()) return store_codes(codes, row + first * bytes);
    std::array<std::byte, 16 * bytes> padded{};
    store_codes(codes, padded.data());
    std::memcpy(row + first * bytes, padded.data(), count * bytes);
  }

  /// Prefetches the same elements of a row that will be read later.
  static HWY_INLINE void prefetch(const std::byte* row, int64_t first) { __builtin_prefetch(row + first * bytes); }

  static HWY_INLINE Floats load(const std::byte* row, int64_t first, int64_t count) {
    return decode(codes_at(row, first, count));
  }
  static HWY_INLINE void store(Floats values, std::byte* row, int64_t first, int64_t count) {
    set_codes(encode(values), row, first, count);
  }
};

/// Calls `body(first, count)` on whole vectors, and then on the rest.
template <typename Body>
HWY_INLINE void for_each_vector(int64_t elements, const Body& body) {
  int64_t first = 0;
  for (; first + lanes() <= elements; first += lanes()) body(first, lanes());
  if (first < elements) body(first, elements - first);
}

// These call `body` with the Format of a dtype.

template <typename Body>
HWY_INLINE void with_wide_float(DType dtype, const Body& body) {
  if (dtype == DType::fp32) return body(Format<DType::fp32>());
  if (dtype == DType::fp16) return body(Format<DType::fp16>());
  body(Format<DType::bf16>());
}

template <typename Body>
HWY_INLINE void with_byte_format(DType dtype, const Body& body) {
  if (dtype == DType::int8) return body(Format<DType::int8>());
  if (dtype == DType::hif8) return body(Format<DType::hif8>());
  if (dtype == DType::fp8_fnuz) return body(Format<DType::fp8_fnuz>());
  if (dtype == DType::fp8_e5m2) return body(Format<DType::fp8_e5m2>());
  body(Format<DType::fp8>());
}

template <typename Body>
HWY_INLINE void with_format(DType dtype, const Body& body) {
  if (dtype == DType::int32) return body(Format<DType::int32>());
  if (bytes_of(dtype) == 1) return with_byte_format(dtype, body);
  with_wide_float(dtype, body);
}

}  // namespace fusesim::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
