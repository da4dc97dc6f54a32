#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor cohere(Net& net, ConfigKeys& config);
Tensor gemma3(Net& net, ConfigKeys& config);
Tensor gpt2(Net& net, ConfigKeys& config);
Tensor granite(Net& net, ConfigKeys& config);
Tensor llama(Net& net, ConfigKeys& config);
Tensor olmo2(Net& net, ConfigKeys& config);
Tensor phi(Net& net, ConfigKeys& config);

const std::vector<Family>& all_families() {
  static const std::vector<Family> families{
      {"llama", llama},       {"llama4", llama},    {"mistral", llama}, {"mixtral", llama},   {"phi3", llama},
      {"qwen2", llama},       {"qwen2_moe", llama}, {"qwen3", llama},   {"qwen3_moe", llama}, {"deepseek_v2", llama},
      {"deepseek_v3", llama}, {"gpt_oss", llama},   {"gpt2", gpt2},     {"gemma3", gemma3},   {"olmo2", olmo2},
      {"cohere", cohere},     {"granite", granite}, {"phi", phi}};
  return families;
}

}  // namespace fusesim::llm
