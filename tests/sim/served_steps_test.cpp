#include <fmt/core.h>

#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/models/system/catalog.hpp"
#include "fusesim/sim/study/winning_size.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

double serial_us(const std::string& flags) { return test::time_of("model --schedule serial " + flags); }
std::string tiny_config(const std::string& name) { return source_path("tests/configs/" + name + ".json"); }

double cache_of(const std::string& flags) {
  const Query query = query_of("model --phase decode --tp 1 " + flags);
  return graphs_in(query).memory(query).kv_cache;
}

TEST(Engines, PadAStepToTheSizeOfItsGraph) {
  const std::string flags = "--config llama-3.1-8b --tp 1 --phase decode --seq 2 --engine vllm --batch ";
  // Only attention and the head keep to the real tokens, and the head has a fifteenth of the weights.
  EXPECT_NEAR(serial_us(flags + "17") / serial_us(flags + "24"), 1, 0.025);
  EXPECT_NEAR(serial_us(flags + "17 --graph-tokens 0") / serial_us(flags + "24"), 17.0 / 24, 1e-6);
}

TEST(Engines, PayTheirHostOnceAStepAndForEachOperatorOutsideAGraph) {
  const std::string flags = "--config llama-3.1-8b --tp 1 --phase decode --seq 2 --batch 1 --engine sglang ";
  EXPECT_NEAR(serial_us(flags + "--set engine.sglang.step=3ms --set engine.sglang.operator=1ms") - serial_us(flags),
              3000, 1e-3);
  const double eager = serial_us(flags + "--graph-tokens 0 --set engine.sglang.operator=1ms");
  EXPECT_GT(eager, 32 * 8 * 1000);
  EXPECT_NEAR(serial_us(flags + "--graph-tokens 0 --set engine.sglang.operator=2ms") / eager, 2, 1e-3);
}

TEST(Engines, SumSmallMessagesInAKernelOfTheirOwn) {
  const auto algorithm = [](const std::string& flags) {
    return query_of("model --system h100-sxm --config llama-3.1-70b --tp 8 --batch 1 " + flags).algorithm;
  };
  // 512 tokens of 8,192 values are 8 MiB.
  EXPECT_NE(algorithm("--seq 512 --engine sglang"), Algorithm::library);
  EXPECT_EQ(algorithm("--seq 513 --engine sglang"), Algorithm::library);
  EXPECT_NE(algorithm("--seq 513 --engine vllm"), Algorithm::library);
  EXPECT_EQ(algorithm("--seq 512"), Algorithm::library);
}

TEST(Engines, SliceExpertsOverDataParallelRanks) {
  // Mixtral's 32 x 8 experts have three matrices of 4,096 x 14,336 values. Each of 4 ranks keeps a quarter of them.
  const auto weights = [](const std::string& flags) {
    const Query query = query_of("model --config mixtral-8x7b --phase decode --batch 8 --seq 8 --tp 1 " + flags);
    return graphs_in(query).memory(query).weights;
  };
  EXPECT_EQ(weights("--dp 1") - weights("--dp 4 --ep 1 --engine sglang"), 0.75 * 32 * 8 * 3 * 4096 * 14'336 * 2);
}

TEST(OverlapAcrossOps, LosesOnSmallStepsAndSaysFromWhereItWins) {
  struct Case {
    Flags flags;
    const char* size;
  };
  for (auto [flags, size] : {Case{{{"config", "deepseek-v3"},
                                   {"phase", "decode"},
                                   {"ep", "64"},
                                   {"seq", "2000"},
                                   {"batch", "8"},
                                   {"engine", "sglang"},
                                   {"fusions", "two-batch"}},
                                  "batch"},
                             Case{{{"config", "llama-3.1-70b"},
                                   {"tp", "8"},
                                   {"batch", "1"},
                                   {"seq", "64"},
                                   {"engine", "vllm"},
                                   {"fusions", "split-batch"}},
                                  "seq"}}) {
    std::string line = "model --system h100-sxm --schedule overlapped";
    for (const auto& [name, value] : flags) line += name == size ? "" : fmt::format(" --{} {}", name, value);
    const auto at = [&, flag = size](int64_t count) { return fmt::format("{} --{} {}", line, flag, count); };
    const WinningSize found = find_winning_size(query_of(at(std::stoll(flags.at(size)))), flags, worker()).value();
    EXPECT_EQ(found.flag, size);
    EXPECT_LT(chosen(at(std::stoll(flags.at(size)))).speedup, 0.95) << line;
    EXPECT_LT(chosen(at(found.from.value() / 2)).speedup, 1) << line;
    EXPECT_GT(chosen(at(found.from.value() * 2)).speedup, 1) << line;
  }
}

TEST(OverlapAcrossOps, NamesTheRunOfSizesThatHoldsItsOwn) {
  // With two drafts, a batch past 170 outgrows its graph.
  const Flags flags{{"config", "deepseek-v3"}, {"engine", "sglang"}, {"phase", "decode"},   {"ep", "32"},
                    {"seq", "2000"},           {"batch", "128"},     {"draft-tokens", "2"}, {"fusions", "two-batch"}};
  Catalog catalog;
  const WinningSize found = find_winning_size(parse_query("model", flags, catalog), flags, worker()).value();
  EXPECT_LE(found.from.value(), 128);
  EXPECT_EQ(found.lost_again, 256);
}

TEST(Hybrids, KeepAStateWhoseSizeDoesNotGrowWithTheContext) {
  // Only the one layer of attention grows, by 2 x 2 heads x 8 values of 2 bytes a token.
  for (const char* name : {"gated-delta", "mamba"}) {
    const std::string flags = fmt::format("--config {} --batch 3 --seq ", tiny_config(name));
    EXPECT_EQ(cache_of(flags + "1100") - cache_of(flags + "100"), 3 * 1000 * 64) << name;
  }
  // The other layer's state has 4 heads of 4 x 8 values, in 4 bytes.
  EXPECT_EQ(cache_of("--batch 3 --seq 100 --config " + tiny_config("gated-delta")), 3 * (100 * 64 + 512));
}

TEST(LinearAttention, DecodesInTheTimeOfReadingAndWritingItsState) {
  // Each of 8 sequences has 4 x 16 x 32 values of state in 4 bytes, and a token 64 + 2 x 128 inputs and 64 outputs
  // in 2.
  EXPECT_NEAR(test::time_of("linear-attention --batch 8 --seq 1 --heads 4 --head-dim 16 --key-dim 32 "
                            "--set device.memory_bandwidth=1GB/s"),
              8 * (2 * 4 * 2048 + 2 * 384) / 1e3, 1e-6);
}

TEST(SparseAttention, GrowsOnlyByItsIndexerPastItsTopK) {
  // The indexer scores each further key with 64 heads of 128 values.
  const std::string line = "sparse-attention --batch 4 --seq 1 --heads 128 --hidden 7168 --kv-seq ";
  EXPECT_NEAR(test::time_of(line + "20000") - test::time_of(line + "10000"), 4 * 10'000 * 2 * 64 * 128 / 100e6, 1e-4);
}

TEST(Caches, NeverSlowAStepByBeingSmaller) {
  for (const char* system : {"h100-sxm", "h200-sxm", "b200-sxm", "gb300-nvl72", "a100-sxm"}) {
    for (const char* model : {"deepseek-v3 --ep 8 --routing typical", "llama-3.1-70b --tp 8"}) {
      for (const char* step :
           {"decode --batch 1 --seq 512", "decode --batch 64 --seq 8192", "prefill --batch 1 --seq 4096"}) {
        const std::string flags = fmt::format("--system {} --config {} --phase {} --kv-dtype ", system, model, step);
        EXPECT_LE(serial_us(flags + "fp8"), serial_us(flags + "bf16") * (1 + 1e-9)) << flags;
      }
    }
  }
}

TEST(Drafts, AreCheckedInOneStepAndDrawnByOneLayerEach) {
  // On `ideal` a step's time is its FLOPs. The layers have 6.98e9 weights, and the head 0.525e9.
  const std::string flags = "--config llama-3.1-8b --tp 1 --phase decode --batch 1 --seq 8 ";
  const double ratio = serial_us(flags + "--draft-tokens 3 --accepted 2") / serial_us(flags);
  EXPECT_GT(ratio, 4 + 3 * (6.98 / 32 + 0.525) / 7.505);
  EXPECT_LT(ratio, 4 + 6 * (6.98 / 32 + 0.525) / 7.505);
}

TEST(Models, OfAnUnknownTypeAreReadAsTheNearestFamily) {
  const Scratch scratch;
  const auto config = [&](const std::string& more) {
    return scratch.write("config.json",
                         R"({"model_type": "novel", "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 32,
        "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 128, "bos_token_id": 1, )" +
                             more + "}");
  };
  const std::string path = config(R"("num_local_experts": 8, "num_experts_per_tok": 2, "moon_phase": 3)");
  EXPECT_EQ(load_architecture(path).parameters, load_architecture(source_path("examples/tiny-moe.json")).parameters);
  EXPECT_THAT(query_of("model --tp 1 --batch 1 --seq 8 --config " + path).warnings,
              testing::Contains(AllOf(HasSubstr("read as mixtral"), testing::EndsWith("ignores moon_phase"))));
  EXPECT_THAT(error_of([&] { load_architecture(config(R"("mamba_d_state": 16)")); }), HasSubstr("mamba_d_state"));
}

}  // namespace
}  // namespace fusesim::test
