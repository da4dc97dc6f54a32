#include "fusesim/models/llm/engines.hpp"

#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

Flags eager_training_with(Flags own) {
  own.insert({{"phase", "train"}, {"launch", "eager"}, {"sequence-parallel", "yes"}, {"gradient-dtype", "fp32"}});
  return own;
}

Engine serving_with(ServingEngine which, Flags own) {
  own.insert({{"graph-tokens", "512"}, {"token-budget", "8192"}, {"prefill-wait", "0"}, {"shared-stream", "yes"}});
  return {.name = serving_engine_names.at(static_cast<size_t>(which)), .flags = std::move(own), .serving = which};
}

}  // namespace

const std::vector<Engine>& all_engines() {
  static const std::vector<Engine> engines{
      {"megatron",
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
       {{"ag-gemm", "ring"}, {"gemm-rs", "ring"}}},
      serving_with(ServingEngine::vllm,
                   {{"custom-all-reduce", "64MiB"}, {"graph-steps", "all"}, {"gather-ranks", "8"}}),
      serving_with(ServingEngine::sglang,
                   {{"custom-all-reduce", "8MiB"}, {"gather-ranks", "8"}, {"prefill-steps", "own"}}),
      serving_with(ServingEngine::trtllm,
                   {{"custom-all-reduce", "8MiB"}, {"gather-ranks", "1"}, {"prefill-wait", "50"}})};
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

bool asks_for_training(const Flags& flags) {
  if (flags.contains("phase")) return lower_case(flags.at("phase")) == "train";
  const Engine* engine = parse_engine(flags);
  return engine != nullptr && !engine->serving;
}

}  // namespace fusesim
