#include <fmt/core.h>

#include "fusesim/models/llm/architecture.hpp"

namespace fusesim {
namespace {

std::string config_of(const char* type, int layers, int hidden, int heads, int key_heads, int mlp, int vocabulary,
                      const std::string& more = "") {
  return fmt::format(R"({{"model_type": "{}", "num_hidden_layers": {}, "hidden_size": {}, "num_attention_heads": {}, )"
                     R"("num_key_value_heads": {}, "intermediate_size": {}, "vocab_size": {}{}}})",
                     type, layers, hidden, heads, key_heads, mlp, vocabulary, more);
}

std::string experts(int count, int top_k, int width) {
  return fmt::format(R"(, "num_experts": {}, "num_experts_per_tok": {}, "moe_intermediate_size": {})", count, top_k,
                     width);
}

}  // namespace

const std::vector<std::pair<std::string, std::string>>& known_models() {
  static const std::vector<std::pair<std::string, std::string>> models{
      {"llama-3.1-8b", config_of("llama", 32, 4096, 32, 8, 14336, 128256)},
      {"llama-3.1-70b", config_of("llama", 80, 8192, 64, 8, 28672, 128256)},
      {"llama-3.1-405b", config_of("llama", 126, 16384, 128, 8, 53248, 128256)},
      {"llama-4-scout",
       config_of("llama4", 48, 5120, 40, 8, 8192, 202048, experts(16, 1, 8192) + R"(, "attention_chunk_size": 8192)")},
      {"qwen2-72b", config_of("qwen2", 80, 8192, 64, 8, 29568, 152064)},
      {"qwen3-30b-a3b",
       config_of("qwen3_moe", 48, 2048, 32, 4, 6144, 151936, experts(128, 8, 768) + R"(, "head_dim": 128)")},
      {"qwen3-235b-a22b",
       config_of("qwen3_moe", 94, 4096, 64, 4, 12288, 151936, experts(128, 8, 1536) + R"(, "head_dim": 128)")},
      {"mixtral-8x7b", config_of("mixtral", 32, 4096, 32, 8, 14336, 32000, experts(8, 2, 14336))},
      {"deepseek-v3",
       config_of("deepseek_v3", 61, 7168, 128, 128, 18432, 129280,
                 experts(256, 8, 2048) +
                     R"(, "n_shared_experts": 1, "first_k_dense_replace": 3, "n_group": 8, "topk_group": 4,
          "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
          "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})")},
      {"gpt-oss-120b",
       config_of("gpt_oss", 36, 2880, 64, 8, 2880, 201088,
                 experts(128, 4, 2880) + R"(, "head_dim": 64, "attention_bias": true, "sliding_window": 128,
          "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["self_attn"]})")},
      {"gemma-3-27b", config_of("gemma3_text", 62, 5376, 32, 16, 21504, 262208,
                                R"(, "head_dim": 128, "query_pre_attn_scalar": 168, "sliding_window": 1024)")},
      {"gpt2-xl", config_of("gpt2", 48, 1600, 25, 25, 6400, 50257, R"(, "n_positions": 1024)")}};
  return models;
}

}  // namespace fusesim
