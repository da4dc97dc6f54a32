#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "fusesim/base/dtype.hpp"

// Every number format, one value at a time and written for clarity. The vectorised kernels are tested against this.

#ifdef __CUDACC__
#define FUSESIM_ANYWHERE __host__ __device__
#else
#define FUSESIM_ANYWHERE
#endif

namespace fusesim::kernels {

/// A float with a sign, an exponent and a mantissa, rounded to nearest, ties to even.
struct SmallFloat {
  enum class Top : uint8_t {
    ieee,          ///< The last exponent holds infinity and the NaNs; what is too large becomes infinite.
    one_nan,       ///< The last code is NaN; what is too large saturates.
    unsigned_zero  ///< The code of -0 is NaN; what is too large saturates.
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Top top;

  FUSESIM_ANYWHERE constexpr uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  FUSESIM_ANYWHERE constexpr uint32_t mantissa_mask() const { return (1U << mantissa_bits) - 1; }

  /// The code that values past the largest get.
  FUSESIM_ANYWHERE constexpr uint32_t overflow() const {
    if (top == Top::ieee) return sign() - 1 - mantissa_mask();
    return sign() - (top == Top::one_nan ? 2 : 1);
  }
};

FUSESIM_ANYWHERE constexpr SmallFloat small_float(DType dtype) {
  switch (dtype) {
    case DType::fp16:
      return {5, 10, 15, SmallFloat::Top::ieee};
    case DType::bf16:
      return {8, 7, 127, SmallFloat::Top::ieee};
    case DType::fp8_e5m2:
      return {5, 2, 15, SmallFloat::Top::ieee};
    case DType::fp8_fnuz:
      return {4, 3, 8, SmallFloat::Top::unsigned_zero};
    default:
      return {4, 3, 7, SmallFloat::Top::one_nan};
  }
}

FUSESIM_ANYWHERE inline uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

FUSESIM_ANYWHERE inline float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

inline constexpr uint32_t float_sign = 0x80000000;
inline constexpr uint32_t float_infinity = 0x7f800000;
inline constexpr uint32_t float_nan = 0x7fc00000;

FUSESIM_ANYWHERE inline float decode_small(SmallFloat format, uint32_t code) {
  const uint32_t sign = (code & format.sign()) != 0 ? float_sign : 0;
  const uint32_t magnitude = code & (format.sign() - 1);
  const uint32_t mantissa = code & format.mantissa_mask();
  if (format.top == SmallFloat::Top::ieee && magnitude >= format.overflow()) {
    return float_of(sign | float_infinity | mantissa << (23 - format.mantissa_bits));
  }
  if (magnitude > format.overflow()) return float_of(sign | float_nan);
  if (format.top == SmallFloat::Top::unsigned_zero && code == format.sign()) return float_of(float_nan);
  const auto exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const uint32_t steps = exponent == 0 ? mantissa : mantissa + format.mantissa_mask() + 1;
  const int step_exponent = (exponent == 0 ? 1 : exponent) - format.bias - format.mantissa_bits;
  return float_of(sign | bits_of(ldexpf(static_cast<float>(steps), step_exponent)));
}

FUSESIM_ANYWHERE inline uint32_t encode_small(SmallFloat format, float value) {
  const uint32_t bits = bits_of(value) & ~float_sign;
  const uint32_t sign = bits != bits_of(value) ? format.sign() : 0;
  const bool has_minus_zero = format.top != SmallFloat::Top::unsigned_zero;
  if (bits > float_infinity) {
    if (format.top != SmallFloat::Top::ieee) return has_minus_zero ? sign | (format.sign() - 1) : format.sign();
    const uint32_t payload = (bits >> (23 - format.mantissa_bits)) & format.mantissa_mask();
    return sign | format.overflow() | (payload != 0 ? payload : 1);
  }
  if (bits == float_infinity) return sign | format.overflow();
  const int own_exponent = static_cast<int>(bits >> 23) - 127;
  const int exponent = own_exponent > 1 - format.bias ? own_exponent : 1 - format.bias;
  const auto steps = static_cast<uint32_t>(rintf(ldexpf(float_of(bits), format.mantissa_bits - exponent)));
  const uint32_t code = (static_cast<uint32_t>(exponent + format.bias - 1) << format.mantissa_bits) + steps;
  if (code == 0 && !has_minus_zero) return 0;
  return sign | (code < format.overflow() ? code : format.overflow());
}

// HiFloat8 trades mantissa for exponent: a prefix says how wide each is. It has one zero, and rounds ties away from it.
inline constexpr uint32_t hif8_nan = 0x80;
inline constexpr uint32_t hif8_infinity = 0x6f;

FUSESIM_ANYWHERE constexpr int hif8_mantissa_bits(int exponent) {
  const int size = exponent < 0 ? -exponent : exponent;
  if (size > 15) return 0;
  if (size > 7) return 1;
  return size > 3 ? 2 : 3;
}

FUSESIM_ANYWHERE inline float decode_hif8(uint32_t code) {
  const uint32_t body = code & 0x7fU;
  const float sign = code > hif8_nan ? -1.0F : 1.0F;
  if (body == 0) return code == 0 ? 0 : float_of(float_nan);
  if (body == hif8_infinity) return sign * float_of(float_infinity);
  if (body < 0x08) return ldexpf(sign, static_cast<int>(body) - 23);
  const int mantissa_bits = body < 0x40 ? 3 : 4 - static_cast<int>(body >> 5);
  int exponent = 0;
  if (body >= 0x20) {
    exponent = static_cast<int>((0x10U | (body & 0x0fU)) >> mantissa_bits) * ((body & 0x10U) != 0 ? -1 : 1);
  } else if (body >= 0x10) {
    exponent = (body & 0x08U) != 0 ? -1 : 1;
  }
  const uint32_t one = 1U << mantissa_bits;
  return ldexpf(sign * static_cast<float>(one | (body & (one - 1))), exponent - mantissa_bits);
}

FUSESIM_ANYWHERE inline uint32_t encode_hif8(float value) {
  const float size = fabsf(value);
  const uint32_t sign = value < 0 ? 0x80 : 0;
  if (bits_of(size) > float_infinity) return hif8_nan;
  if (size >= 40960.0F) return sign | hif8_infinity;
  if (size < 0x1p-22F) return size < 0x1p-23F ? 0 : sign | 1;
  const int step_exponent = ilogbf(size) - hif8_mantissa_bits(ilogbf(size));
  const float rounded = ldexpf(roundf(ldexpf(size, -step_exponent)), step_exponent);
  const int exponent = ilogbf(rounded);
  if (exponent < -15) return sign | static_cast<uint32_t>(exponent + 23);
  const int mantissa_bits = hif8_mantissa_bits(exponent);
  const uint32_t mantissa = (bits_of(rounded) & 0x7fffffU) >> (23 - mantissa_bits);
  if (exponent == 0) return sign | 0x08U | mantissa;
  if (exponent == 1 || exponent == -1) return sign | (exponent < 0 ? 0x18U : 0x10U) | mantissa;
  const auto tail = static_cast<uint32_t>(exponent < 0 ? -exponent : exponent) << mantissa_bits | mantissa;
  return sign | static_cast<uint32_t>(4 - mantissa_bits) << 5 | (exponent < 0 ? 0x10U : 0U) | (tail & 0x0fU);
}

/// `code` holds the element's bits in its low end.
FUSESIM_ANYWHERE inline float decode(DType dtype, uint32_t code) {
  if (dtype == DType::fp32) return float_of(code);
  if (dtype == DType::int32) return static_cast<float>(static_cast<int32_t>(code));
  if (dtype == DType::int8) return static_cast<int8_t>(code);
  return dtype == DType::hif8 ? decode_hif8(code) : decode_small(small_float(dtype), code);
}

/// The largest float that fits in an int32.
inline constexpr float largest_int32 = 2147483520.0F;

/// Integers round to even and saturate, and take NaN as 0.
FUSESIM_ANYWHERE inline uint32_t encode(DType dtype, float value) {
  if (dtype == DType::fp32) return bits_of(value);
  if (dtype == DType::hif8) return encode_hif8(value);
  if (dtype != DType::int8 && dtype != DType::int32) return encode_small(small_float(dtype), value);
  if ((bits_of(value) & ~float_sign) > float_infinity) return 0;
  const bool is_byte = dtype == DType::int8;
  const float inside = fminf(fmaxf(value, is_byte ? -128.0F : -0x1p31F), is_byte ? 127.0F : largest_int32);
  return static_cast<uint32_t>(static_cast<int32_t>(rintf(inside))) & (is_byte ? 0xffU : 0xffffffffU);
}

/// The value that quantising maps the largest magnitude to.
FUSESIM_ANYWHERE inline float largest_value(DType dtype) {
  if (dtype == DType::int8) return 127;
  if (dtype == DType::hif8) return 32768;
  const SmallFloat format = small_float(dtype);
  return decode_small(format, format.overflow() - (format.top == SmallFloat::Top::ieee ? 1 : 0));
}

/// The scale of a block. It is never so small that its inverse overflows.
FUSESIM_ANYWHERE inline float scale_for(float largest_size, float largest_code) {
  const float ratio = largest_size / largest_code;
  if (ratio > 0x1p-126F) return ratio;
  return largest_size > 0 ? 0x1p-126F : 1;
}

FUSESIM_ANYWHERE constexpr int64_t bytes_of(DType dtype) {
  if (dtype == DType::fp32 || dtype == DType::int32) return 4;
  if (dtype == DType::int64) return 8;
  return dtype == DType::fp16 || dtype == DType::bf16 || dtype == DType::int16 ? 2 : 1;
}

}  // namespace fusesim::kernels
