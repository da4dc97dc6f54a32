#include "fusesim/models/llm/engines.hpp"

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

Flags eager_training_with(Flags own) {
  own.insert({{"phase", "train"}, {"launch", "eager"}, {"sequence-parallel", "yes"}, {"gradient-dtype", "fp32"}});
  return own;
}

}  // namespace

const std::vector<Engine>& all_engines() {
  static const std::vector<Engine> engines{{"megatron",
                                            eager_training_with({{"zero", "1"}, {"regather", "yes"}}),
                                            {"overlapped", "bulk", "zigzag"},
                                            {{"ag-gemm", "ring"}, {"gemm-rs", "chunked"}, {"moe", "dual-batch"}}},
                                           {"torchtitan",
                                            eager_training_with({{"zero", "3"},
                                                                 {"buckets", "copied"},
                                                                 {"checkpointing", "pytorch"},
                                                                 {"attention", "flash2"},
                                                                 {"loss", "eager"}}),
                                            {"overlapped", "all-gather"},
                                            {{"ag-gemm", "ring"}, {"gemm-rs", "ring"}}},
                                           {"fsdp",
                                            eager_training_with({{"zero", "3"},
                                                                 {"buckets", "copied"},
                                                                 {"checkpointing", "pytorch"},
                                                                 {"attention", "flash2"},
                                                                 {"pointwise", "eager"},
                                                                 {"regather", "yes"}}),
                                            {"overlapped", "all-gather"},
                                            {{"ag-gemm", "ring"}, {"gemm-rs", "ring"}}}};
  return engines;
}

std::vector<std::string> engine_names() {
  std::vector<std::string> names(all_engines().size());
  std::ranges::transform(all_engines(), names.begin(), &Engine::name);
  return names;
}

const Engine* parse_engine(const Flags& flags) {
  const auto place = parse_choice(flags, "engine", engine_names());
  return place ? &all_engines()[*place] : nullptr;
}

}  // namespace fusesim
