#include "fusesim/models/kernel_kinds/recurrence.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fusesim {
namespace {

/// A prefill's scan works on chunks of so many tokens, and passes its state from one to the next.
constexpr int64_t tokens_a_chunk = 64;
/// Decoding keeps the last so many inputs of the convolution.
constexpr double kept_inputs = 3;

struct RecurrentModel {
  Seconds startup{};
  double efficiency = 1;
  Seconds chunk_latency{};
  double least_tokens = 1;
  double blend = 1;
};

/// No table times Mamba-2's scan, so it has the figures of the delta rule's, which passes the same kind of state.
constexpr size_t fitted_recurrent_kernels = 3;

size_t recurrent_family(const RecurrentCall& call) {
  const RecurrentKernel kernel = call.kernel == RecurrentKernel::mamba_scan ? RecurrentKernel::delta_rule : call.kernel;
  return 2 * static_cast<size_t>(kernel) + (call.decodes ? 1 : 0);
}

auto& recurrent_figures(auto& system, size_t family) {
  return system.kernel_figures.template get<std::array<RecurrentModel, 2 * fitted_recurrent_kernels>>().at(family);
}

std::string key_of_recurrence(size_t family) {
  return fmt::format("linear_attention.{}.{}", recurrent_kernel_names.at(family / 2),
                     family % 2 == 0 ? "prefill" : "decode");
}

/// Tokens have 16 bits, and a sequence's state 32.
double bytes_of_a_sequence(const RecurrentCall& call, double tokens) {
  const double values = real(call.heads) * real(call.width);
  const double channels = values + 2 * real(call.key_heads) * real(call.key_width);
  if (call.kernel == RecurrentKernel::delta_conv || call.kernel == RecurrentKernel::mamba_conv)
    return 2 * 2 * channels * (tokens + kept_inputs);
  // Decoding stores the state after each token, since drafted ones may be taken back. A prefill writes and reads a
  // 16-bit copy of it for each chunk.
  const double states = 1 + (call.decodes ? tokens : real(divide_up(call.tokens, tokens_a_chunk)));
  return 2 * tokens * (channels + values) + 4 * states * values * real(call.key_width);
}

}  // namespace

std::string recurrent_key(const RecurrentCall& call) { return key_of_recurrence(recurrent_family(call)); }

void add_recurrent_figures(FigureTable& table) {
  for (size_t at = 0; at < 2 * fitted_recurrent_kernels; ++at) {
    const std::string prefix = key_of_recurrence(at) + ".";
    const auto field = [=](auto RecurrentModel::*member) {
      return [=](auto& system) { return &(recurrent_figures(system, at).*member); };
    };
    table.add(prefix + "startup", any_time(), field(&RecurrentModel::startup), "of its kernels together");
    table.add(prefix + "efficiency", number_in(1e-3, 10), field(&RecurrentModel::efficiency),
              "its speed over a plain copy's");
    table.add(prefix + "chunk_latency", any_time(), field(&RecurrentModel::chunk_latency),
              "the least that a sequence takes for 64 tokens");
    table.add(prefix + "least_tokens", number_in(1, 1e4), field(&RecurrentModel::least_tokens),
              "a shorter sequence costs as much as one of so many, which fill a tile");
    table.add(prefix + "blend", number_in(1, 32), field(&RecurrentModel::blend),
              "p of the p-norm of memory and one sequence's time");
  }
}

std::vector<FreeFigure> recurrent_figures_to_fit(const RecurrentCall& call) {
  const std::string prefix = recurrent_key(call) + ".";
  std::vector<FreeFigure> figures{{prefix + "startup", nanosecond, millisecond}, {prefix + "efficiency", 0.01, 2}};
  if (call.decodes) return figures;
  figures.insert(figures.end(), {{prefix + "chunk_latency", nanosecond, millisecond, anywhere},
                                 {prefix + "least_tokens", 1, 4096, anywhere},
                                 {prefix + "blend", 1, 16}});
  return figures;
}

KernelCost recurrent_cost(const System& system, const RecurrentCall& call) {
  const RecurrentModel& model = recurrent_figures(system, recurrent_family(call));
  KernelCost cost = streaming_cost(
      system, real(call.batch) * bytes_of_a_sequence(call, std::max(real(call.tokens), model.least_tokens)));
  const Seconds memory = cost.busy / model.efficiency;
  const Seconds in_turn = model.chunk_latency * real(divide_up(call.tokens, tokens_a_chunk));
  cost.startup = model.startup;
  cost.busy = in_turn > Seconds{} ? blended({memory, in_turn}, model.blend) : memory;
  cost.memory_bytes = std::min(cost.memory_bytes, cost.busy.count() * system.device.memory_rate());
  cost.bound = memory >= in_turn ? Bound::memory : Bound::latency;
  return cost;
}

}  // namespace fusesim
