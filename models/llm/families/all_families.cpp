#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor cohere(Net& net, ConfigKeys& config);
Tensor deepseek_v4(Net& net, ConfigKeys& config);
Tensor gemma3(Net& net, ConfigKeys& config);
Tensor gemma4(Net& net, ConfigKeys& config);
Tensor gpt2(Net& net, ConfigKeys& config);
Tensor granite(Net& net, ConfigKeys& config);
Tensor kimi_linear(Net& net, ConfigKeys& config);
Tensor llama(Net& net, ConfigKeys& config);
Tensor mimo_v2(Net& net, ConfigKeys& config);
Tensor minimax_m2(Net& net, ConfigKeys& config);
Tensor nemotron_h(Net& net, ConfigKeys& config);
Tensor olmo2(Net& net, ConfigKeys& config);
Tensor phi(Net& net, ConfigKeys& config);
Tensor qwen3_next(Net& net, ConfigKeys& config);

const std::vector<Family>& all_families() {
  static const std::vector<Family> families{{"llama", llama},
                                            {"llama4", llama},
                                            {"mistral", llama},
                                            {"mixtral", llama},
                                            {"phi3", llama},
                                            {"qwen2", llama},
                                            {"qwen2_moe", llama},
                                            {"qwen3", llama},
                                            {"qwen3_moe", llama},
                                            {"deepseek_v2", llama},
                                            {"deepseek_v3", llama},
                                            {"gpt_oss", llama},
                                            {"gpt2", gpt2},
                                            {"gemma3", gemma3},
                                            {"olmo2", olmo2},
                                            {"cohere", cohere},
                                            {"granite", granite},
                                            {"phi", phi},
                                            {"deepseek_v32", llama},
                                            {"glm4_moe", llama},
                                            {"glm_moe_dsa", llama},
                                            {"deepseek_v4", deepseek_v4},
                                            {"gemma4", gemma4},
                                            {"kimi_linear", kimi_linear},
                                            {"mimo_v2_flash", mimo_v2},
                                            {"minimax_m2", minimax_m2},
                                            {"nemotron_h", nemotron_h},
                                            {"qwen3_next", qwen3_next},
                                            {"qwen3_5", qwen3_next},
                                            {"qwen3_5_moe", qwen3_next}};
  return families;
}

}  // namespace fusesim::llm
