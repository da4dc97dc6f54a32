#include <fmt/core.h>

#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

// Each of 12 layers has four matrices of attention and three of an MLP, or of each of 4 experts. All are 256 x 256.
constexpr double matrix_weights = 256 * 256;
constexpr double dense_matrices = 12 * 7;
constexpr const char* dense_keys = R"("model_type": "llama")";
constexpr const char* sparse_keys = R"("model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2)";

class Checkpoint {
 public:
  explicit Checkpoint(const std::string& quantisation, const char* keys = dense_keys) {
    scratch.write("config.json", fmt::format(R"({{{}, "hidden_size": 256, "num_hidden_layers": 12, "vocab_size": 256,
        "num_attention_heads": 2, "intermediate_size": 256, "quantization_config": {}}})",
                                             keys, quantisation));
  }

  Query query(const std::string& flags = "") const {
    return query_of(fmt::format("model --tp 1 --batch 1 --seq 8 --config {} {}", scratch.path(""), flags));
  }

  /// The bytes saved against 16-bit weights, divided by the elements of one matrix.
  double saved() const {
    const auto weights = [](const Query& step) { return graphs_in(step).memory(step).weights; };
    return (weights(query("--dtype bf16")) - weights(query())) / matrix_weights;
  }

  Scratch scratch;
};

std::string in_groups(const std::string& weights, const std::string& activations, const std::string& more = "") {
  return fmt::format(R"({{"quant_method": "compressed-tensors", "config_groups": {{"group_0":
      {{"targets": ["Linear"], "weights": {}, "input_activations": {}}}}}{}}})",
                     weights, activations, more);
}

constexpr const char* eight_bit_floats = R"({"num_bits": 8, "type": "float"})";

TEST(Checkpoints, HaveTheBytesAndTheMathOfTheirScheme) {
  struct Case {
    std::string quantisation;
    double bytes;  ///< The bytes per weight, with its share of a group's scale and zero point.
    DType math;
  };
  const std::string nvfp4 = R"({"num_bits": 4, "type": "float", "group_size": 16})";
  const std::string integers = R"({"num_bits": 8, "type": "int"})";
  const std::vector<Case> cases{
      {R"({"quant_method": "awq", "bits": 4, "group_size": 128})", 0.5 + 2.5 / 128, DType::bf16},
      {R"({"quant_method": "gptq", "bits": 8, "group_size": -1})", 1, DType::bf16},
      {R"({"quant_method": "gptq", "bits": 3, "group_size": 64, "sym": true})", 0.375 + 2.0 / 64, DType::bf16},
      {R"({"quant_method": "bitsandbytes", "load_in_4bit": true})", 0.5 + 4.0 / 64, DType::bf16},
      {R"({"quant_method": "fbgemm_fp8"})", 1, DType::fp8},
      {R"({"quant_method": "fp8", "weight_block_size": [128, 128]})", 1, DType::fp8_block},
      {R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})", 0.5 + 1.0 / 16, DType::fp4},
      {R"({"quant_algo": "W4A16_NVFP4"})", 0.5 + 1.0 / 16, DType::bf16},
      {R"({"quant_algo": "W4A8_AWQ"})", 0.5 + 2.0 / 128, DType::fp8},
      {R"({"quant_algo": "W8A16"})", 1, DType::bf16},
      {R"({"quant_algo": "W8A8_SQ_PER_CHANNEL"})", 1, DType::int8},
      {R"({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4", "group_size": 32},
           "input_tensors": {"dtype": "fp4"}}})",
       0.5 + 1.0 / 32, DType::fp4},
      {R"({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}})", 1, DType::bf16},
      {in_groups(nvfp4, nvfp4), 0.5 + 1.0 / 16, DType::fp4},
      {in_groups(nvfp4, "null"), 0.5 + 1.0 / 16, DType::bf16},
      {in_groups(eight_bit_floats, "null"), 1, DType::bf16},
      {in_groups(integers, integers), 1, DType::int8},
      {in_groups(R"({"num_bits": 4, "type": "int", "group_size": 128})", "null"), 0.5 + 2.0 / 128, DType::bf16},
      {R"({"config_groups": {}, "kv_cache_scheme": {"num_bits": 8, "type": "float"}})", 2, DType::bf16}};
  for (const auto& [quantisation, bytes, math] : cases) {
    const Checkpoint checkpoint(quantisation);
    EXPECT_NEAR(checkpoint.saved(), dense_matrices * (2 - bytes), 1e-9) << quantisation;
    EXPECT_EQ(checkpoint.query().dtype, math) << quantisation;
  }
}

TEST(Checkpoints, SpareTheModulesThatTheirListsName) {
  const std::vector<std::pair<std::string, int>> cases{
      {R"("lm_head", "mlp.gate", "gate")", 0},
      {R"("model.layers.1")", 7},
      {R"("model.layers.1*")", 3 * 7},
      {R"("model.layers.*.self_attn")", 12 * 4},
      {R"("down_proj")", 12},
      {R"("model.layers.0.self_attn.q_proj", "model.layers.0.mlp.gate_up_proj")", 3},
      {R"("language_model.model.layers.2.mlp", "model.language_model.layers.3.mlp*")", 2 * 3},
      {R"("vision_tower.encoder.layers.0.self_attn.q_proj", "visual*", "re:vision.*self_attn")", 0},
      {R"("re:.*\\.(q|k|v|o)_proj$")", 12 * 4},
      {R"("re:self_attn")", 0},
      {R"("re:language_model\\.model\\.layers\\.\\d{2}\\.")", 2 * 7},
      {R"("re:^(?!.*mlp).*")", 12 * 4}};
  for (const auto& [list, spared] : cases) {
    EXPECT_NEAR(Checkpoint(R"({"quant_method": "fp8", "modules_to_not_convert": [)" + list + "]}").saved(),
                dense_matrices - spared, 1e-9)
        << list;
  }
  // compressed-tensors takes only whole names.
  const std::string ignore = R"(, "ignore": ["down_proj", "model.layers.1.mlp.up_proj"])";
  EXPECT_NEAR(Checkpoint(in_groups(eight_bit_floats, eight_bit_floats, ignore)).saved(), dense_matrices - 1, 1e-9);
}

TEST(Checkpoints, GiveModulesSchemesOfTheirOwn) {
  const std::vector<std::pair<std::string, double>> cases{
      {R"({"quant_method": "mxfp4"})", 12 * 12 * (1.5 - 1.0 / 32)},
      {R"({"quant_method": "fp8", "ignored_layers": ["model.layers.0.mlp.experts.3.down_proj"]})", 12 * 16 - 1},
      {R"({"quant_method": "fp8", "ignored_layers": ["re:.*experts\\.[01]\\."]})", 12 * (16 - 6)},
      {R"({"config_groups": {"a": {"targets": ["Linear"], "weights": {"num_bits": 8}},
           "b": {"targets": ["re:.*experts.*"], "weights": {"num_bits": 4}}}})",
       12 * (4 + 12 * 1.5)},
      {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model.layers.5.mlp.experts": {"quant_algo": "FP8"}}})",
       12},
      {R"({"quant_method": "gptq", "bits": 4, "group_size": -1, "lm_head": true,
           "dynamic": {"-:.*attn.*": {}, "+:.*down_proj": {"bits": 8}}})",
       12 * (8 * 1.5 + 4) + 1.5}};
  for (const auto& [quantisation, saved] : cases)
    EXPECT_NEAR(Checkpoint(quantisation, sparse_keys).saved(), saved, 1e-9) << quantisation;
}

TEST(Checkpoints, MayStateTheirQuantisationInASideFile) {
  for (const char* own : {"null", R"({"quant_method": "modelopt"})"}) {
    const Checkpoint checkpoint(own);
    checkpoint.scratch.write("hf_quant_config.json", R"({"quantization":
        {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["model.layers.11*"]}})");
    EXPECT_NEAR(checkpoint.saved(), 11 * 7, 1e-9) << own;
    EXPECT_EQ(step_in(checkpoint.query()).kv_dtype, DType::fp8);
  }
  const Checkpoint older("null");
  older.scratch.write("quantize_config.json", R"({"bits": 4, "group_size": -1})");
  EXPECT_NEAR(older.saved(), dense_matrices * 1.5, 1e-9);
}

TEST(Checkpoints, AreRefusedWhereTheirFormatsCannotBeTold) {
  const auto ignoring = [](const std::string& pattern) {
    return R"({"quant_method": "fp8", "ignore": ["re:)" + pattern + "\"]}";
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"quant_method": "aqlm"})", "'aqlm'"},
      {R"({"quant_method": "modelopt"})", "hf_quant_config.json"},
      {ignoring("(open"), "no regular expression"},
      {ignoring("((a?){999}){999}"), "repeats too often"},
      {ignoring(std::string(100'000, '(')), "too long"},
      {ignoring("(?:(?!(?:(?!(?:(?!(?:(?!(?:(?!.*!).)*!).)*!).)*!).)*!).)*!"), "take too long"}};
  for (const auto& each : cases) {
    const Checkpoint checkpoint(each.first);
    EXPECT_THAT(error_of([&] { checkpoint.query(); }), HasSubstr(each.second));
    EXPECT_EQ(checkpoint.query("--dtype fp8").dtype, DType::fp8);
  }
  // A matcher that backtracks would never end.
  EXPECT_NEAR(Checkpoint(ignoring("(.*)*(.*)*!")).saved(), dense_matrices, 1e-9);
}

}  // namespace
}  // namespace fusesim::test
