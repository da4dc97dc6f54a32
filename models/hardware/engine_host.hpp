#pragma once

#include "fusesim/models/hardware/system.hpp"

// What a serving engine's own software costs. models/system/figures.cpp says what each field means.

namespace fusesim {

enum class ServingEngine : uint8_t { vllm, sglang, trtllm };
inline constexpr std::array serving_engine_names{"vllm", "sglang", "trtllm"};

struct EngineHost {
  Seconds step{};
  Seconds per_operator{};
};

struct EngineFigures {
  std::array<EngineHost, serving_engine_names.size()> hosts;
  Seconds request{};
  Seconds admission{};
  double startup_share = 1;
};

auto& engine_figures(auto& system) { return system.kernel_figures.template get<EngineFigures>(); }

auto& engine_host(auto& system, ServingEngine engine) {
  return engine_figures(system).hosts.at(static_cast<size_t>(engine));
}

}  // namespace fusesim
