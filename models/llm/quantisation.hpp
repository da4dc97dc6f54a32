#pragma once

#include "fusesim/models/llm/architecture.hpp"
#include "fusesim/models/llm/config_keys.hpp"
#include "fusesim/models/llm/module_rules.hpp"

namespace fusesim {

/// The formats that a checkpoint declares.
struct Quantisation {
  ModuleRules rules;
  WeightFormat otherwise;  ///< The format of a layer's matrices that no rule names.
  WeightFormat head;       ///< The format of the head, if no rule names it.
  std::optional<DType> cache;
};

/// The bytes that NVFP4 adds to each weight: one FP8 scale per 16 weights.
inline constexpr double nvfp4_scale_bytes = 1.0 / 16;

/// Reads a `quantization_config`, or the side file that stands for it. Fails if it cannot tell the formats.
/// `expert_dtype` is that key of the config, or empty.
Quantisation read_quantisation(const ConfigKeys& keys, const std::string& expert_dtype, const Architecture& model);

}  // namespace fusesim
