#include <fmt/core.h>

#include "fusesim/models/check/check.hpp"
#include "fusesim/models/llm/engine_terms.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/study/tune_layout.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

Query training(const std::string& model, const std::string& flags) {
  return query_of(fmt::format("model --config {} --phase train {}",
                              model.starts_with("tiny") ? source_path("examples/" + model + ".json") : model, flags));
}

double step_us(const Query& query) {
  return in_microseconds(
      simulate(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front(), worker()).time());
}

double part_us(const Query& query, std::string_view name) {
  const Prediction prediction = predict(query, worker());
  const TimeSplit& split = prediction.schedules[prediction.chosen].time_split;
  return in_microseconds(std::ranges::find(split, name, [](const auto& part) { return part.first; })->second);
}

// tiny-dense has 108,992 parameters. On `ideal` a link carries 50 GB/s, and a FLOP takes 1e-8 us.
constexpr double parameters = 108'992;
constexpr double us_a_flop = 1e-8;

TEST(Zero, HoldsAndSendsThePapersBytes) {
  struct Stage {
    std::string flags;
    double held;  ///< Both are bytes a parameter, on four ranks.
    double sent;
  };
  const double alone = step_us(training("tiny-dense", "--tp 1 --batch 2 --micro-batches 2 --seq 8"));
  const double one = step_us(training("tiny-dense", "--tp 1 --batch 2 --seq 8"));
  for (const auto& [flags, held, sent] :
       std::vector<Stage>{{"--zero 0", 16, 4 * 0.75},
                          {"--zero 1", 4 + 12 / 4.0, 4 * 0.75},
                          {"--zero 2", 2 + 14 / 4.0, 4 * 0.75},
                          {"--zero 3", 16 / 4.0, 6 * 0.75},
                          {"--zero 1 --gradient-dtype fp32", 6 + 12 / 4.0, 6 * 0.75},
                          {"--zero 3 --gradient-dtype fp32 --buckets copied", 16 / 4.0, 8 * 0.75},
                          // Two groups of two also all-reduce their halves of the gradients.
                          {"--zero 3 --shard-group 2", 16 / 2.0, 6 * 0.5 + 2 * 0.5 * 2 / 2},
                          // Only what is sharded travels for each micro-batch.
                          {"--zero 1 --micro-batches 2", 4 + 12 / 4.0, 4 * 0.75},
                          {"--zero 2 --micro-batches 2", 2 + 14 / 4.0, 6 * 0.75},
                          // FSDP also gathers anew.
                          {"--zero 2 --micro-batches 2 --buckets copied", 2 + 14 / 4.0, 8 * 0.75},
                          {"--zero 3 --micro-batches 2", 16 / 4.0, 12 * 0.75}}) {
    const Query query = training("tiny-dense", "--tp 1 --dp 4 --batch 2 --seq 8 " + flags);
    const graphs::Memory memory = graphs_in(query).memory(query);
    EXPECT_EQ(memory.weights + memory.gradients + memory.optimiser, held * parameters) << flags;
    EXPECT_NEAR((step_us(query) - (flags.ends_with("batches 2") ? alone : one)) * 50e3 / parameters, sent, 1e-6)
        << flags;
  }
}

TEST(Zero, TimesALongRingAsAllOfItsSteps) {
  const Query query = training("tiny-dense", "--system h100-sxm --tp 1 --dp 200 --zero 1 --batch 1 --seq 8");
  const Schedule schedule = make_schedule(query, query.op->schedules.front());
  int messages = 0;
  int steps = 0;
  for (const Task& task : schedule.program(0, /*with_promises=*/false).tasks) {
    const auto* transfer = std::get_if<Transfer>(&task.work);
    if (transfer == nullptr || !task.label.ends_with("gather step")) continue;
    ++messages;
    steps += transfer->times;
  }
  // The embedding, three layers and the head each have a bucket.
  // The 199 steps are 24 rounds of a node, which 8 such rounds stand for, and 7 more.
  EXPECT_EQ(std::pair(messages, steps), std::pair(5 * (8 * 8 + 7), 5 * 199));
  // On `ideal`, each of ten rings pays a link's latency for each step.
  const std::string flags = "--tp 1 --dp 200 --zero 1 --batch 1 --seq 8 ";
  EXPECT_NEAR(
      step_us(training("tiny-dense", flags + "--set link.latency=1us")) - step_us(training("tiny-dense", flags)),
      10 * 199, 1e-6);
}

TEST(Zero, GathersOnceUnderAPipeline) {
  const auto data_us = [](const char* flags) {
    return part_us(
        training("tiny-dense", fmt::format("--tp 1 --dp 2 --pp 2 --batch 4 --seq 8 --schedule serial {}", flags)),
        "data");
  };
  EXPECT_GT(data_us("--zero 1"), 1);
  EXPECT_NEAR(data_us("--zero 3 --micro-batches 4"), data_us("--zero 1"), 1e-2);
}

TEST(Zero, ContendsWithTheOtherTrafficOnItsWires) {
  // Tensor parallelism and a prefetch each fill the link, so together they gain next to nothing over one after another.
  const auto time_with = [](const char* flags) {
    return step_us(
        training("llama-3.1-8b",
                 fmt::format("--tp 2 --dp 2 --zero 3 --batch 1 --seq 4096 --set device.flops=1e9TFLOP/s {}", flags)));
  };
  EXPECT_NEAR(time_with("--schedule overlapped --fusions serial+data-parallel=overlapped") / time_with(""), 1, 1e-3);
}

TEST(Sends, ThatDoNotBlockContendWithThePass) {
  // Each rank sends its half of 8 tokens beside both passes of the sample's two stages.
  const Query query = training("tiny-dense", "--tp 2 --pp 2 --virtual-stages 2 --batch 4 --micro-batches 4 --seq 8");
  const std::vector<Task> tasks =
      make_schedule(query, query.op->schedules.front()).outline(0).sample.program(0, false).tasks;
  const auto is_send = [](const Task& task) {
    const auto* transfer = std::get_if<Transfer>(&task.work);
    return transfer != nullptr && task.label == "send to next stage" && task.stream != Stream::main &&
           transfer->source.elements() == 4 * 64;
  };
  EXPECT_EQ(std::ranges::count_if(tasks, is_send), 4);
}

TEST(Recomputation, RunsAgainWhatItsEngineDoes) {
  // A layer's matrices have these weights, and attention takes 256 FLOPs for each of 36 pairs.
  constexpr double queries = 4096;
  constexpr double keys = 2048;
  constexpr double out = 4096;
  constexpr double up = 6144;
  constexpr double attention = 256 * 36 / (2.0 * 8);
  const double plain = step_us(training("tiny-dense", "--tp 1 --batch 1 --seq 8"));
  for (const auto& [flags, again] :
       std::map<std::string, double>{{"full", queries + 2 * keys + out + 3 * up + attention},
                                     {"selective", attention},
                                     {"full --checkpointing pytorch", queries + 2 * keys + out + 2 * up + attention},
                                     {"selective --checkpointing pytorch", keys + out + up}}) {
    EXPECT_NEAR(step_us(training("tiny-dense", "--tp 1 --batch 1 --seq 8 --recompute " + flags)) - plain,
                3 * 2 * 8 * again * us_a_flop, 1e-9)
        << flags;
  }
}

TEST(Activations, AreThoseOfKorthikantisFormulas) {
  // With s = 2048, h = 1024 and a = 16, a layer keeps s h (34 + 5 a s / h) bytes, of which two masks of dropout, 2 s h,
  // are not modelled. Tensor and sequence parallelism divide that by t, and selective recomputation drops the scores.
  const Scratch scratch;
  const auto a_layer = [&](const std::string& flags) {
    const auto with = [&](int layers) {
      const std::string config = scratch.write("config.json", fmt::format(R"({{"model_type": "gpt2", "n_layer": {},
          "n_embd": 1024, "n_head": 16, "n_positions": 2048, "vocab_size": 64}})",
                                                                          layers));
      const Query query = training(config, "--batch 1 --seq 2048 --attention unfused " + flags);
      return graphs_in(query).memory(query).activations;
    };
    return (with(3) - with(2)) / (2048 * 1024);
  };
  EXPECT_EQ(a_layer("--tp 1"), 32 + 160);
  EXPECT_EQ(a_layer("--tp 4 --sequence-parallel yes --regather yes"), (32 + 160) / 4);
  // Attention's result is among what is computed again.
  EXPECT_EQ(a_layer("--tp 1 --recompute selective"), 32 - 2);
  EXPECT_EQ(a_layer("--tp 1 --recompute full"), 2);
}

/// A step whose memory peaks in attention, on 64 ranks that share a sequence.
Query long_context(const std::string& flags) {
  const Scratch scratch;
  const std::string config = scratch.write("config.json", R"({"model_type": "llama", "num_hidden_layers": 2,
      "hidden_size": 1024, "intermediate_size": 8, "num_attention_heads": 8, "vocab_size": 8})");
  return training(config, "--tp 1 --cp 64 --batch 1 --seq 65536 " + flags);
}

TEST(Activations, HoldTheKeysThatContextParallelismBrings) {
  // A rank's keys and values are 4 MiB. The backward pass holds those of all ranks with their gradients, or in a ring
  // those of two.
  EXPECT_EQ(memory_needed(long_context("--fusions context=all-gather")) -
                memory_needed(long_context("--fusions context=zigzag")),
            2 * (64 - 2) * 4 * 0x1p20);
}

TEST(Fusions, AreNotChosenIfTheyWouldNotFit) {
  const auto chosen = [](const std::string& flags) {
    return prepared(long_context("--set device.flops=1TFLOP/s --set device.kernel_latency=1ms " + flags), worker());
  };
  EXPECT_EQ(chosen("").choices.at("context"), "all-gather");
  const double in_a_ring = memory_needed(long_context("--fusions context=zigzag"));
  EXPECT_EQ(chosen(fmt::format("--set device.memory_size={}B", in_a_ring)).choices.at("context"), "zigzag");
  // Pairs hold more activations too, so they are taken only on request.
  EXPECT_NE(
      prepared(training("tiny-moe", "--ep 2 --batch 5 --micro-batches 5 --seq 128"), worker()).choices.at("experts"),
      dual_batch);
}

TEST(BulkOverlap, HidesASumBehindItsWeightsGradient) {
  // Each layer's two sums of 1,024 bytes each way are far shorter than those products on so slow a device.
  const std::string flags =
      "--tp 2 --batch 1 --seq 8 --set device.flops=0.1TFLOP/s --schedule overlapped --fusions serial";
  EXPECT_NEAR(step_us(training("tiny-dense", flags)) - step_us(training("tiny-dense", flags + "+bulk")),
              3 * 2 * 1024 / 50e3, 1e-6);
}

TEST(Pairs, HideTheTokensOfBothPasses) {
  // A rank sends half of its 2 x 128 rows of 128 bytes, four times in each of two layers. Only the first forward pass
  // and the last backward pass have no partner.
  const double exchange = 128 * 128 / 800e3;
  const std::string flags =
      "--ep 2 --batch 5 --micro-batches 5 --seq 128 --routing balanced --dispatch low-latency --set "
      "link.bandwidth=800GB/s "
      "--schedule overlapped --fusions serial";
  const Query paired = training("tiny-moe", flags + "+experts=dual-batch");
  EXPECT_NEAR(step_us(training("tiny-moe", flags)) - step_us(paired), 4 * 2 * 4 * exchange, 1e-8);
  EXPECT_NEAR(simulate(paired, *paired.schedule, worker(), {.repetition = Repetition::written_out}).time() /
                  Microseconds(step_us(paired)),
              1, 1e-9);
  EXPECT_THAT(check(make_schedule(paired, *paired.schedule)).findings, testing::IsEmpty());
}

TEST(TrainingHost, PacesALayerThatIsShorterThanItsLaunches) {
  // A layer's forward pass has two norms, four products, the rotation, attention, the activation and an addition. Its
  // backward pass has twice the products, and two additions.
  const auto time_with = [](const std::string& model, const char* flags) {
    return step_us(training(model, fmt::format("--tp 1 --batch 1 --seq 8 --set host.operator=1ms {}", flags)));
  };
  const Scratch scratch;
  const auto with_layers = [&](int layers) {
    return scratch.write("config.json",
                         fmt::format(R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": 64,
        "intermediate_size": 96, "num_attention_heads": 8, "vocab_size": 128}})",
                                     layers));
  };
  const double three = time_with(with_layers(3), "--launch eager");
  EXPECT_NEAR(three - time_with(with_layers(2), "--launch eager"), (10 + 15 + 1) * 1000, 1e-3);
  EXPECT_LT(time_with("tiny-dense", "--launch graph"), 1);
}

TEST(TrainingSteps, WaitForTheSlowestOfTheirDevices) {
  // The largest of 8 normal values is 1.42 standard deviations above the mean, and that of 1,000 is 3.24.
  for (const auto& [devices, deviations] : {std::pair{1, 0.0}, {8, 1.42}, {1000, 3.24}}) {
    const std::string flags = fmt::format("--tp 1 --dp {} --batch 1 --seq 8 --set link.bandwidth=1e9GB/s ", devices);
    EXPECT_NEAR(step_us(training("tiny-dense", flags + "--set device.speed_spread=0.1")) /
                    step_us(training("tiny-dense", flags)),
                1 + 0.1 * deviations, 0.004);
  }
}

TEST(TrainingSteps, SplitIntoPartsThatAddUp) {
  const Query query = training("qwen3-30b-a3b",
                               "--system h100-sxm --engine megatron --tp 2 --cp 2 --dp 2 --ep 8 --pp 2 --batch 4 "
                               "--micro-batches 4 --seq 4096 --routing balanced --schedule serial");
  const ScheduleResult result = predict(query, worker()).schedules.front();
  Seconds all{};
  for (const auto& [name, time] : result.time_split) {
    EXPECT_GT(time, Seconds{}) << name;
    all += time;
  }
  EXPECT_NEAR(all / result.time, 1, 1e-6);
  // Two ranks send half of 8 x 64 x 2 bytes twice for each of 14 sums, and 64 bytes for the loss.
  EXPECT_NEAR(part_us(training("tiny-dense", "--tp 2 --batch 1 --seq 8 --schedule serial"), "tensor"),
              (14 * 1024 + 64) / 50e3, 2e-2);
}

TEST(Engines, GiveWayToFlags) {
  const auto step = [](const std::string& flags) {
    return step_in(training("tiny-dense", "--tp 2 --dp 2 --batch 2 --seq 8 " + flags));
  };
  EXPECT_EQ(step("--engine megatron").training.zero, 1);
  EXPECT_EQ(step("--engine megatron --fsdp yes").training.zero, 3);
  EXPECT_EQ(step("--engine torchtitan --fsdp no").training.zero, 0);
  EXPECT_FALSE(step("--engine torchtitan --sequence-parallel no").is_sequence_parallel);
  const auto micro_batches = [](const std::string& flags) {
    return step_in(training("tiny-dense", "--engine megatron --tp 1 --seq 512 " + flags)).micro_batches;
  };
  EXPECT_THAT(
      (std::array{micro_batches("--batch 8"), micro_batches("--global-batch 8"), micro_batches("--batch 8 --pp 2")}),
      testing::ElementsAre(1, 8, 8));
  EXPECT_THAT(training("tiny-dense", "--batch 8 --seq 8 --pipeline zero-bubble").warnings,
              testing::Contains(HasSubstr("without --pp")));
  const Flags choices =
      training("tiny-dense", "--tp 2 --dp 2 --batch 2 --seq 8 --engine megatron --fusions qkv=comm-sms").choices;
  EXPECT_THAT(choices, testing::IsSupersetOf(Flags{{"qkv", "comm-sms"},
                                                   {"mlp-up", "ring"},
                                                   {"mlp-down", "chunked"},
                                                   {"mlp-up-backward", "bulk"},
                                                   {"data-parallel", "overlapped"}}));
}

TEST(Engines, AreToldTheLayoutInTheirOwnFlags) {
  const auto told = [](const std::string& model, const std::string& flags) {
    return engine_terms(training(model, "--system h100-sxm --seq 4096 --global-batch 64 " + flags)).at(0).second;
  };
  const std::string megatron = "--engine megatron --tp 2 --dp 2 --pp 4 --micro-batches 16 ";
  EXPECT_EQ(told("llama-3.1-8b", megatron + "--virtual-stages 2 --dtype fp8"),
            "--micro-batch-size 2 --global-batch-size 64 --seq-length 4096 --tensor-model-parallel-size 2 "
            "--sequence-parallel --tp-comm-overlap --pipeline-model-parallel-size 4 "
            "--num-virtual-stages-per-pipeline-rank 2 --use-distributed-optimizer --overlap-param-gather "
            "--overlap-grad-reduce --bf16 --fp8-format hybrid --fp8-recipe tensorwise");
  // Megatron takes a layout of stages in place of their number.
  EXPECT_THAT(told("llama-3.1-8b", megatron + "--virtual-stages 3"),
              AllOf(HasSubstr("--pipeline-model-parallel-layout 'Ett|ttt|"), Not(HasSubstr("--num-virtual-stages"))));
  const std::string experts = "--engine megatron --tp 1 --ep 8 --pp 2 --micro-batches 8 ";
  EXPECT_THAT(told("qwen3-30b-a3b", experts + "--virtual-stages 2"), HasSubstr("--overlap-moe-expert-parallel-comm"));
  for (const char* flags : {"", "--virtual-stages 2 --recompute full"}) {
    EXPECT_THAT(told("qwen3-30b-a3b", experts + flags),
                AllOf(HasSubstr("--expert-model"), Not(HasSubstr("--overlap-moe"))));
    EXPECT_THAT(told("qwen3-30b-a3b", experts + flags + " --fusions experts=dual-batch"),
                HasSubstr("its expert overlap needs"));
  }

  const std::string titan = "--engine torchtitan --tp 1 --dp 4 --pp 4 ";
  EXPECT_EQ(told("llama-3.1-8b", titan + "--micro-batches 8 --virtual-stages 3 --shard-group 2 --recompute full"),
            "--training.local_batch_size 16 --training.global_batch_size 64 --training.seq_len 4096 "
            "--parallelism.data_parallel_shard_degree 2 --parallelism.data_parallel_replicate_degree 2 "
            "--parallelism.pipeline_parallel_degree 4 --parallelism.pipeline_parallel_schedule Interleaved1F1B "
            "--parallelism.pipeline_parallel_microbatch_size 2 --parallelism.pipeline_parallel_layers_per_stage 3 "
            "--activation_checkpoint.mode full --compile.enable");
  // One of 34 layers a stage gives 34 stages, and two give 17.
  EXPECT_THAT(told("llama-3.1-8b", titan + "--virtual-stages 8"), HasSubstr("no number of layers a stage gives 32"));
  EXPECT_THAT(told("llama-3.1-8b", titan + "--pipeline zero-bubble"), HasSubstr("has virtual stages"));
  EXPECT_THAT(told("llama-3.1-8b", titan + "--micro-batches 5"), HasSubstr("are equal"));
}

TEST(TrainingFlags, NameWhatIsWrong) {
  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"--dp 4 --zero 1 --fsdp yes", "--fsdp is --zero 3"},
           {"--dp 4 --zero 3 --shard-group 3", "does not divide the 4 ranks"},
           {"--dp 4 --shard-group 2", "add --zero"},
           {"--tp 1 --pp 2 --virtual-stages 3", "more stages than the 3 layers"},
           {"--tp 1 --pp 3 --pipeline dual-pipe", "even --pp"},
           {"--tp 1 --pp 2 --pipeline dual-pipe --micro-batches 3", "an even number of 4 or more"},
           {"--cp 3", "multiple of 6"},
           {"--tp 1 --recompute some", "selective"},
           {"--tp 1 --global-batch 8", "leave one out"}})
    EXPECT_THAT(error_of([&] { training("tiny-dense", "--batch 4 --seq 8 " + flags); }), HasSubstr(cause));
  EXPECT_THAT(error_of([] { query_of("model --config llama-3.1-8b --batch 1 --seq 8 --cp 2"); }),
              HasSubstr("--cp needs --phase train"));
}

TEST(TuneTraining, KeepsTheGlobalBatchAndSpeaksTheEnginesFlags) {
  Catalog catalog;
  const Flags flags{
      {"config", "llama-3.1-8b"}, {"engine", "megatron"}, {"ranks", "4"}, {"global-batch", "16"}, {"seq", "8192"}};
  const LayoutTuning tuning = tune_layout(find_op("model"), flags, Seconds(unlimited), catalog, worker());
  for (const auto& layout : tuning.finalists) {
    EXPECT_NEAR(layout.throughput * layout.time.count() * 4, 16 * 8192, 1e-3);
    EXPECT_LT(layout.memory, 78.18 * 0x1p30);
  }
  ASSERT_EQ(tuning.in_engines.size(), 1);
  EXPECT_THAT(tuning.in_engines[0].second, HasSubstr("--global-batch-size 16 --seq-length 8192"));
}

TEST(TuneTraining, TakesAnyBatchAndOnlyWhatTheEngineHas) {
  Catalog catalog;
  const auto winner = [&](Flags flags) {
    flags.insert({{"config", "llama-3.1-8b"}, {"engine", "torchtitan"}, {"ranks", "8"}, {"cp", "1"}});
    return tune_layout(find_op("model"), flags, Seconds(unlimited), catalog, worker()).in_engines.at(0).second;
  };
  EXPECT_THAT(winner({{"tp", "8"}, {"global-batch", "4096"}, {"seq", "8192"}}), HasSubstr("global_batch_size 4096"));
  EXPECT_THAT(winner({{"tp", "1"}, {"pp", "4"}, {"global-batch", "64"}, {"seq", "4096"}, {"dtype", "fp8"}}),
              HasSubstr("pipeline_parallel_degree 4"));
  EXPECT_THAT(winner({{"tp", "1"}, {"pp", "2"}, {"pipeline", "zero-bubble"}, {"global-batch", "32"}, {"seq", "4096"}}),
              HasSubstr("InterleavedZeroBubble"));
  // Megatron interleaves only whole rounds of micro-batches.
  EXPECT_THAT(winner({{"engine", "megatron"}, {"tp", "2"}, {"pp", "4"}, {"global-batch", "6"}, {"seq", "4096"}}),
              AllOf(HasSubstr("--pipeline-model-parallel-size 4"), Not(HasSubstr("virtual"))));
}

}  // namespace
}  // namespace fusesim::test
