#include "fusesim/models/llm/step_dtypes.hpp"

#include "fusesim/models/llm/quantisation.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

/// If the device has no units for a dtype, an engine widens the weights inside a 16-bit GEMM, as Marlin does.
void suit_to_device(WeightFormat& format, DType activation_dtype, Query& query) {
  const Device& device = query.system->device;
  const DType own = format.math;
  // FP8 units take 4-bit floats only on a device that also multiplies those. A group of integers has wider scales.
  const bool needs_fp4 = own == DType::fp8 && format.is_widened() && format.scale_bytes >= 1.0 / 32;
  if (needs_fp4 && device.peak(DType::fp4) == 0) format.math = activation_dtype;
  if (device.peak(format.math) > 0 || is_wide_float(own)) return;
  format.math = own == DType::fp8_block && device.peak(DType::fp8) > 0 ? DType::fp8 : activation_dtype;
  const std::string warning =
      fmt::format("{} has no {} GEMM, so those weights keep their bytes and are multiplied in {}", query.system->name,
                  name_of(own), name_of(format.math));
  if (std::ranges::count(query.warnings, warning) == 0) query.warnings.push_back(warning);
}

void override_formats(DType dtype, Architecture& model) {
  if (is_only_moved(dtype) || dtype == DType::int32) fail("--dtype: a model's weights are floats or int8");
  if (is_wide_float(dtype)) model.dtype = dtype;
  model.store_all_as({dtype, size_of(dtype), dtype == DType::fp4 ? nvfp4_scale_bytes : 0});
}

/// A checkpoint is known by the narrowest dtype that it multiplies in.
DType main_dtype(const Architecture& model) {
  DType narrowest = model.dtype;
  for (const Architecture::Layer& layer : model.layers) {
    for (const WeightFormat& format : layer.formats) narrowest = std::ranges::min(narrowest, format.math, {}, size_of);
  }
  return narrowest;
}

}  // namespace

void read_step_dtypes(const Flags& flags, Query& query, ModelStep& step) {
  Architecture& model = step.model;
  if (flags.contains("dtype") || flags.contains("weight-dtype")) {
    override_formats(flags.contains("dtype") ? query.dtype : model.dtype, model);
    if (const auto format = parse_weight_format(flags, query.dtype)) model.store_all_as(*format);
  } else if (!model.quantisation_fault.empty()) {
    fail("--config: {}. To time its weights as one dtype, give --dtype", model.quantisation_fault);
  }
  const auto settle = [&](WeightFormat& format) {
    suit_to_device(format, model.dtype, query);
    // Training keeps no packed weights.
    if (step.trains()) format = WeightFormat::plain(format.math);
    step.widens_weights |= format.is_widened();
  };
  for (Architecture::Layer& layer : model.layers) std::ranges::for_each(layer.formats, settle);
  settle(model.head_format);
  query.dtype = main_dtype(model);
  query.out_dtype = model.dtype;
  step.kv_dtype = parse_flag(flags, "kv-dtype", parse_dtype).value_or(model.cache_dtype.value_or(model.dtype));
  if (is_integer(step.kv_dtype) && step.kv_dtype != DType::int8) fail("--kv-dtype: a cache holds floats or int8");
}

}  // namespace fusesim
