#include <fmt/core.h>

#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/study/tune_layout.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

Query step_of(const std::string& model, const std::string& flags) {
  return query_of(fmt::format("model --config {} {}",
                              model.starts_with("tiny") ? source_path("examples/" + model + ".json") : model, flags));
}

graphs::Memory memory_of(const Query& query) { return graphs_in(query).memory(query); }
double flops_of(const Query& query) { return graphs_in(query).flops(); }

Seconds serial_time(const Query& query) { return simulate(query, query.op->schedules.front(), worker()).time(); }

TEST(Models, HaveThePublishedParameters) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public configs are not here";
  const auto lines = split(read_text_file(measurement_path("models/parameters.tsv"), 10'000), "\n");
  ASSERT_EQ(lines.size(), 12);
  for (const std::string& line : std::span(lines).subspan(1)) {
    const auto cells = split(line, "\t");
    EXPECT_EQ(load_architecture(measurement_path("models/" + cells[0])).parameters, std::stoll(cells[1])) << cells[0];
  }
  for (const std::string& file : files_below(measurement_path("models"))) {
    if (!file.ends_with(".json") || file.find("-VL-") != std::string::npos) continue;
    const Architecture own = load_architecture(file);
    const Architecture built_in = load_architecture(own.name);
    EXPECT_EQ(built_in.parameters, own.parameters) << file;
    EXPECT_EQ(own.quantisation_fault, "") << file;
    EXPECT_TRUE(built_in.layers == own.layers) << file;
  }
}

TEST(Models, AreRefusedWithWhatIsMissing) {
  const Scratch scratch;
  const auto refusal = [&](const char* text) {
    return error_of([&] { load_architecture(scratch.write("config.json", text)); });
  };
  EXPECT_THAT(refusal(R"({"model_type": "mamba", "hidden_size": 8, "num_hidden_layers": 2})"),
              AllOf(HasSubstr("'mamba'"), HasSubstr("num_attention_heads")));
  EXPECT_THAT(refusal(R"({"model_type": "llama", "hidden_size": 8})"),
              AllOf(HasSubstr("vocab_size"), HasSubstr("intermediate_size")));
  EXPECT_THAT(error_of([] { step_of("llama-3.1-8b", "--tp 3 --batch 1 --seq 1"); }), HasSubstr("32 heads"));
}

TEST(Models, AreNotTakenForAPathThatIsMissing) {
  EXPECT_THAT(error_of([] { load_architecture("checkpoints/llama-3.1-8b"); }),
              AllOf(HasSubstr("checkpoints/llama-3.1-8b"), HasSubstr("no such file")));
}

TEST(Steps, MultiplyInSixteenBitsWhatTheDeviceCannot) {
  // Without FP8 units the FLOPs take as long as in bf16, however fast int8 is, and the weights keep their byte.
  const std::string flags = "--tp 1 --batch 2 --seq 10 --set device.rate.int8=2 --set device.rate.fp8-block=0 ";
  const Query narrow = step_of("tiny-dense", flags + "--set device.rate.fp8=0 --dtype fp8");
  const Query wide = step_of("tiny-dense", flags);
  EXPECT_NEAR(serial_time(narrow) / serial_time(wide), 1, 1e-9);
  EXPECT_EQ(memory_of(wide).weights - memory_of(narrow).weights, 3 * 30'720);
  EXPECT_THAT(narrow.warnings, testing::Contains(HasSubstr("no fp8 GEMM")));
  EXPECT_EQ(step_of("tiny-dense", flags + "--dtype fp8-block").dtype, DType::fp8);
  EXPECT_THAT(
      error_of([] { query_of("attention --system a100-sxm --batch 1 --seq 8 --heads 1 --head-dim 8 --dtype fp8"); }),
      HasSubstr("cannot multiply fp8"));
}

TEST(Steps, ReadOnlyTheNarrowBytesOfWeightsThatAreWidened) {
  // One token reads 3 x 2 x 30,720 bytes of 16-bit weights, and a quarter of that in 4 bits.
  const Scratch scratch;
  std::string config = read_text_file(source_path("examples/tiny-dense.json"), 10'000);
  config.insert(config.find('{') + 1,
                R"("quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": -1},)");
  const std::string flags = "--tp 1 --phase decode --batch 1 --seq 2 --set device.memory_bandwidth=1GB/s";
  const Seconds saved =
      serial_time(step_of("tiny-dense", flags)) - serial_time(step_of(scratch.write("config.json", config), flags));
  EXPECT_NEAR(in_microseconds(saved), 3 * 1.5 * 30.720, 1e-3);
}

TEST(Steps, AreNoSlowerWithALatentCacheOfHalfTheBytes) {
  for (const char* system : {"b200-sxm", "h100-sxm"}) {
    const std::string flags =
        fmt::format("--system {} --phase decode --ep 8 --batch 64 --seq 8192 --routing balanced --kv-dtype ", system);
    EXPECT_LE(serial_time(step_of("deepseek-v3", flags + "fp8")), serial_time(step_of("deepseek-v3", flags + "bf16")));
  }
}

TEST(Steps, TakeTheAlgorithmUnderSequenceParallelism) {
  // Each gather and scatter takes 3 hops of a ring, or one in one shot. Three layers have four each, the embedding has
  // a scatter, and the head a gather. Training mirrors them all, and sums each section's norms' gradients, but the
  // embedding's: that all-reduce takes 6 hops or one.
  const std::string flags = "--tp 4 --sequence-parallel yes --batch 1 --seq 8 --set link.latency=10us --algorithm ";
  const auto time_with = [&](const char* algorithm) { return serial_time(step_of("tiny-dense", flags + algorithm)); };
  EXPECT_NEAR(in_microseconds(time_with("ring") - time_with("one-shot")), 14 * 2 * 10, 1e-3);
  EXPECT_NEAR(in_microseconds(time_with("ring --phase train") - time_with("one-shot --phase train")),
              (28 * 2 + 4 * 5) * 10, 0.1);
  EXPECT_NEAR(time_with("tree") / time_with("library"), 1, 1e-9);
}

TEST(Steps, PayOnlyForTheSequencesThatTheyHave) {
  const auto time_of = [](const std::string& flags) {
    return serial_time(step_of("tiny-dense", "--tp 1 --seq 512 " + flags));
  };
  EXPECT_NEAR(time_of("--batch 5 --micro-batches 4 --phase train") / time_of("--batch 1 --phase train"), 5, 1e-6);
}

TEST(Steps, TimeEachLoggedStepWithItsOwnImbalance) {
  const Scratch scratch;
  const auto time_with = [&](const std::string& counts) {
    return serial_time(step_of("tiny-moe", "--dp 4 --batch 4 --seq 256 --routing " +
                                               scratch.write("counts.json", R"({"logical_count": )" + counts + "}")));
  };
  const std::string hot = "[[4000, 4000, 0, 0, 0, 0, 0, 0]]";
  const std::string even = "[[1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000]]";
  EXPECT_NEAR(2 * time_with("[" + hot + "," + even + "]") / (time_with(hot) + time_with(even)), 1, 1e-3);
}

TEST(Steps, FitOnlyWhatAProgramCanAllocate) {
  // The weights take 14.96 GiB, and each 8192 tokens of cache 1 GiB: 79.2 to 80 in all.
  const Query query = step_of("llama-3.1-8b", "--system h100-sxm --tp 1 --phase decode --batch 129 --seq 4096");
  EXPECT_NEAR(memory_needed(query) / 0x1p30, 79.5, 0.1);
  EXPECT_TRUE(memory_shortage(query));
}

TEST(Steps, CountAPromptInChunksAsTheWhole) {
  const auto flops = [](const std::string& parts) {
    return flops_of(
        step_of("tiny-dense", "--tp 1 --phase mixed --batch 4 --seq 8 --prefill-tokens 64 --micro-batches " + parts));
  };
  EXPECT_EQ(flops("4"), flops("1"));
}

TEST(Steps, OfADenseModelCountAsByHand) {
  // A layer has 64 x (8 + 2 x 4) x 8 + 64 x 64 + 3 x 64 x 96 = 30,720 weights and two norms of 64. 2 x 10 tokens
  // pass three of them, with 55 pairs a head and sequence, and 2 tokens pass the head.
  const Query query = step_of("tiny-dense", "--tp 2 --batch 2 --seq 10");
  const double flops = 3 * (2 * 20 * 30'720 + 2 * 8 * 55 * 4 * 8) + 2 * 2 * 128 * 64;
  EXPECT_EQ(flops_of(query), flops);
  const graphs::Memory memory = memory_of(query);
  EXPECT_EQ(memory.weights, 2 * (3 * (30'720 / 2 + 128) + 2 * 64 * 64 + 64));
  EXPECT_EQ(memory.kv_cache, 2 * 3 * 20 * 2 * 2 * 8);
  // Each rank has half of the FLOPs at 100 TFLOP/s, and sends each of seven sums of 20 x 64 elements once, and 2 x 64
  // logits.
  EXPECT_NEAR(serial_time(query).count(), flops / 2 / 100e12 + (7 * 2560 + 256) / 50e9, 1e-14);
}

TEST(Steps, OfAnMoeModelCountAsByHand) {
  // Attention has 12,288 weights, the router 512 and an expert 6,144. Four replicas decode 3 tokens each, which see
  // the window's 5 keys.
  const Query query = step_of("tiny-moe", "--dp 4 --ep 4 --phase decode --batch 3 --seq 100 --kv-dtype fp8");
  EXPECT_EQ(flops_of(query), 12 * (2 * (2 * (12'288 + 512 + 2 * 6'144) + 8 * 5 * 4 * 8) + 2 * 128 * 64));
  const graphs::Memory memory = memory_of(query);
  EXPECT_EQ(memory.weights, 2 * (2 * (12'288 + 512 + 2 * 6'144 + 128) + 2 * 128 * 64 + 64));
  EXPECT_EQ(memory.kv_cache, 2 * 3 * 5 * 2 * 4 * 8);
}

TEST(Steps, OfTrainingHoldSixteenBytesAParameter) {
  const std::string flags = "--tp 1 --dp 4 --phase train --batch 4 --seq 8";
  const Query whole = step_of("tiny-dense", flags);
  const graphs::Memory memory = memory_of(whole);
  EXPECT_EQ(memory.weights + memory.gradients + memory.optimiser, 16 * step_in(whole).model.parameters);
  EXPECT_EQ(4 * memory_of(step_of("tiny-dense", flags + " --fsdp yes")).optimiser, memory.optimiser);
}

TEST(Steps, OfTrainingKeepWhatTheirBackwardPassReads) {
  const Scratch scratch;
  const auto activations = [&](int layers, const std::string& flags) {
    std::string config = read_text_file(source_path("examples/tiny-dense.json"), 10'000);
    config.replace(config.find(": 3,"), 4, fmt::format(": {},", layers));
    return memory_of(step_of(scratch.write("config.json", config), "--phase train --batch 4 --seq 8 " + flags))
        .activations;
  };
  const auto a_layer = [&](const std::string& flags) {
    return (activations(3, flags) - activations(2, flags)) / (32 * 2);
  };
  // A token keeps the input and the result of two norms, its queries, keys and values, attention's result, and the
  // input and the result of the activation.
  EXPECT_EQ(a_layer("--tp 1"), 4 * 64 + (64 + 32 + 32) + 64 + (192 + 96));
  // Two ranks halve all but the norms' results, which are gathered.
  EXPECT_EQ(a_layer("--tp 2 --sequence-parallel yes"), 2 * 64 + (2 * 64 + 128 + 64 + 288) / 2);
  EXPECT_EQ(a_layer("--tp 1 --recompute yes"), 64);
  // The first of two stages holds two micro-batches of 8 tokens.
  const std::string staged = "--tp 1 --pp 2 --micro-batches 4";
  EXPECT_EQ(activations(40, staged) - activations(38, staged), 2 * 8 * 2 * 736);
}

TEST(Steps, CopyKeyHeadsThatTheRanksOutnumber) {
  // Each of eight ranks has one head of queries, and a copy of one of the four heads of keys and of values.
  const Query query = step_of("tiny-dense", "--tp 8 --batch 1 --seq 10");
  EXPECT_EQ(memory_of(query).kv_cache, 2 * 3 * 10 * 2 * 8);
  EXPECT_EQ(memory_of(query).weights, 2 * (3 * (64 * 3 * 8 + 8 * 64 + 3 * 64 * 12 + 128) + 2 * 16 * 64 + 64));
}

TEST(Steps, TakeOneScheduleForEveryPlaceThatHasIt) {
  const std::string flags = "--tp 4 --sequence-parallel yes --batch 1 --seq 64 --fusions ";
  EXPECT_EQ(step_of("tiny-dense", flags + "ring").choices,
            (Flags{{"qkv", "ring"}, {"attention-out", "ring"}, {"mlp-up", "ring"}, {"mlp-down", "ring"}}));
  EXPECT_EQ(step_of("tiny-dense", flags + "mlp-down=chunked+epilogue").choices,
            (Flags{{"attention-out", "epilogue"}, {"mlp-down", "chunked"}}));
  EXPECT_THAT(error_of([&] { step_of("tiny-dense", flags + "two-batch"); }), HasSubstr("two-batch needs experts"));
  EXPECT_THAT(error_of([&] { step_of("tiny-dense", flags + "tricycle"); }),
              AllOf(HasSubstr("tricycle"), HasSubstr("ring")));
}

TEST(Gemma3, HasThePublishedParametersAndItsWindows) {
  // The text model of google/gemma-3-27b-it. Five layers in six see 1,024 keys.
  const Query query = step_of("gemma-3-27b", "--tp 1 --phase decode --batch 1 --seq 4096");
  EXPECT_EQ(step_in(query).model.parameters, 27'009'346'304);
  EXPECT_EQ(memory_of(query).kv_cache, (52 * 1024 + 10 * 4096) * 2 * 16 * 128 * 2);
}

TEST(Gemma3, GetsItsFusionsForNothing) {
  const Query query =
      step_of("gemma-3-27b", "--system h100-sxm --phase train --sequence-parallel yes --batch 1 --seq 4096");
  const Prediction prediction = predict(query, worker());
  EXPECT_EQ(prediction.choices.size(), 8);
  EXPECT_GT(prediction.schedules[1].speedup, 1.05);
}

TEST(Families, KeepTheirFusionsPastAFactorOrASumOfBranches) {
  const auto gain = [](const std::string& model) {
    const Query query = step_of(model, "--system h100-sxm --tp 2 --batch 1 --seq 4096 --fusions all-reduce=fused");
    return predict(query, worker()).choices.at(0).saved;
  };
  // Both have two layers of one width. Granite has two all-reduces in each, and Phi one.
  EXPECT_NE(gain("tiny-phi"), Seconds{});
  EXPECT_NEAR(gain("tiny-granite") / gain("tiny-phi"), 2, 1e-6);
}

TEST(Steps, FindTheFusionOfAProductWithABias) {
  const Query query =
      step_of("gpt-oss-120b", "--system h100-sxm --tp 8 --ep 8 --batch 4 --seq 2048 --routing balanced");
  EXPECT_NE(prepared(query, worker()).choices.at("attention-out"), "serial");
}

TEST(Steps, KeepTheirAlgorithmWhereOnlyTheReplicasStraddleNodes) {
  const auto time = [](const char* flags) {
    return serial_time(
        step_of("llama-3.1-8b", fmt::format("--system h100-sxm --tp 4 --phase train --batch 1 --seq 8192 {}", flags)));
  };
  EXPECT_NEAR((time("--dp 3 --algorithm one-shot") - time("--dp 3 --algorithm ring")) /
                  (time("--algorithm one-shot") - time("--algorithm ring")),
              1, 1e-6);
}

TEST(Steps, ChooseTheirOtherFusionsWithinDualBatch) {
  const auto overlapped = [](const std::string& flags) {
    const Query query =
        step_of("qwen3-235b-a22b", "--system h100-sxm --tp 4 --ep 16 --seq 2048 --routing balanced " + flags);
    return predict_time(query, query.op->schedules.back(), worker());
  };
  EXPECT_LE(overlapped("--batch 2 --fusions dual-batch"), overlapped("--batch 2 --fusions serial+experts=dual-batch"));
  EXPECT_THAT(error_of([&] { overlapped("--batch 1 --phase decode --fusions dual-batch"); }),
              HasSubstr("two sequences or a prompt"));
}

TEST(Steps, ChooseTheirFusionsBesideTheReplicasTraffic) {
  // Alone, comm-warps is the fastest all-reduce here. Beside a prefetch it waits for its SMs.
  const auto overlapped = [](const std::string& flags) {
    const Query query = step_of(
        "llama-3.1-8b", "--system h100-sxm --tp 4 --dp 4 --fsdp yes --phase train --batch 2 --seq 1024" + flags);
    return predict_time(query, query.op->schedules.back(), worker());
  };
  EXPECT_LT(overlapped("") / overlapped(" --fusions serial+data-parallel=overlapped"), 1 + 1e-6);
}

TEST(Steps, AreAsSureOfTheirSpeedUpInAPipeline) {
  const auto spread = [](const char* stages) {
    const Query query =
        step_of("llama-3.1-70b", fmt::format("--system h100-sxm --tp 4 --batch 1 --seq 4096 --pp {}", stages));
    return predict(query, worker()).schedules.back().speedup_spread;
  };
  EXPECT_NEAR(spread("2") / spread("1"), 1, 0.05);
}

TEST(Steps, CostAsMuchToSimulateWhateverTheirLayers) {
  const Scratch scratch;
  const auto with_layers = [&](int layers) {
    return step_of(scratch.write("config.json",
                                 fmt::format(R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": 16384,
        "intermediate_size": 53248, "num_attention_heads": 128, "num_key_value_heads": 8, "vocab_size": 128256}})",
                                             layers)),
                   "--system h100-sxm --batch 1 --seq 4096");
  };
  const auto activities = [](const Query& query) {
    return simulate(query, query.op->schedules.back(), worker()).flows();
  };
  EXPECT_EQ(activities(with_layers(126)), activities(with_layers(1)));
  const Seconds layer = serial_time(with_layers(2)) - serial_time(with_layers(1));
  EXPECT_NEAR(serial_time(with_layers(126)) / (serial_time(with_layers(1)) + 125 * layer), 1, 1e-6);
}

TEST(Steps, SayWhichFusionGivesHowMuch) {
  const Prediction prediction =
      predict(step_of("llama-3.1-70b", "--system h100-sxm --batch 4 --seq 2048 --sequence-parallel yes"), worker());
  Seconds saved{};
  for (const ChoiceGain& gain : prediction.choices) saved += gain.saved;
  EXPECT_EQ(prediction.choices.size(), 4);
  EXPECT_GT(prediction.schedules[1].speedup, 1.1);
  EXPECT_NEAR(saved / (prediction.schedules[0].time - prediction.schedules[1].time), 1, 1e-6);
}

TEST(Steps, TakeEachLayersRoutingFromAFile) {
  const Scratch scratch;
  const std::string file =
      scratch.write("counts.json", R"({"logical_count": [[1, 1, 1, 1, 1, 1, 1, 1], [99, 99, 1, 1, 1, 1, 1, 1]]})");
  const Query query = step_of("tiny-moe", "--dp 4 --batch 4 --seq 256 --routing " + file);
  const auto sections = simulate(query, query.op->schedules.front(), worker()).sections();
  ASSERT_EQ(sections.size(), 4);
  EXPECT_GT(sections[2].second, 1.3 * sections[1].second);
}

TEST(StepProperty, PassesTheCheck) {
  for_all([] {
    const std::string line = draw_step() + " --system h100-sxm --ranks-per-node " + draw_one({"2", "8"});
    const Query query = query_of(line);
    const std::vector<Finding> findings = check(make_schedule(query, query.op->schedules.back())).findings;
    expect(findings.empty(), line + ": " + (findings.empty() ? "" : findings.front().message));
  });
}

TEST(TuneLayout, FindsOneThatFitsAndIsInTime) {
  Catalog catalog;
  const Flags flags{{"config", "llama-3.1-70b"}, {"phase", "decode"}, {"seq", "4096"}};
  const LayoutTuning free = tune_layout(find_op("model"), flags, Seconds(unlimited), catalog, worker());
  const LayoutTuning bound = tune_layout(find_op("model"), flags, Seconds(0.02), catalog, worker());
  EXPECT_LT(free.fitting, free.layouts);
  EXPECT_LE(memory_needed(free.prediction.query), 78.18 * 0x1p30);
  EXPECT_LE(bound.finalists[0].time, Seconds(0.02));
  EXPECT_LT(bound.finalists[0].throughput, free.finalists[0].throughput);
  EXPECT_THAT(error_of([&] { tune_layout(find_op("model"), flags, Seconds(1e-4), catalog, worker()); }),
              HasSubstr("the fastest takes"));
}

}  // namespace
}  // namespace fusesim::test
