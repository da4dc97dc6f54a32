#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace fusesim {

/// `fp8` and `fp8_block` are e4m3fn. FP8's other two encodings differ from e4m3fn only in a real run. The types from
/// `int16` on can be moved and summed, but not multiplied.
enum class DType : uint8_t {
  fp32,
  fp16,
  bf16,
  fp8,
  fp8_block,
  fp4,
  int8,
  int32,
  hif8,
  fp8_fnuz,
  fp8_e5m2,
  int16,
  int64,
  uint8,
  boolean
};

constexpr bool is_only_moved(DType dtype) { return dtype >= DType::int16; }

/// The dtype whose rates are used to time this one.
constexpr DType timed_as(DType dtype) {
  return is_only_moved(dtype) ? DType::int32 : dtype >= DType::fp8_fnuz ? DType::fp8 : dtype;
}

constexpr bool is_integer(DType dtype) { return dtype == DType::int8 || dtype == DType::int32 || is_only_moved(dtype); }

constexpr bool is_wide_float(DType dtype) { return dtype <= DType::bf16; }

/// The dtypes that a device has a FLOP rate for.
inline constexpr std::array all_dtypes{DType::fp32, DType::fp16, DType::bf16,  DType::fp8, DType::fp8_block,
                                       DType::fp4,  DType::int8, DType::int32, DType::hif8};

const std::string& name_of(DType dtype);

/// The bytes of one element, without scales.
double size_of(DType dtype);

/// Reads fusesim's names and the usual other ones: "bfloat16", "half", "torch.float8_e4m3fn".
DType parse_dtype(std::string_view text);

/// The default output dtype of a GEMM on `input`.
DType default_output(DType input);

}  // namespace fusesim
