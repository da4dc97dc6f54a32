#include <fmt/core.h>

#include "fusesim/models/check/check.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

// Repeated layers, micro-batches and stages, and work that overlaps across their seams.

namespace fusesim::test {
namespace {

constexpr SimulationOptions in_full{.repetition = Repetition::written_out, .fold = false};

Query tiny(const std::string& model, const std::string& flags) {
  return query_of(fmt::format("model --config {} {}", source_path("examples/tiny-" + model + ".json"), flags));
}

Simulation last_schedule(const Query& query, SimulationOptions options = {}) {
  return simulate(query, query.op->schedules.back(), worker(), options);
}

std::string draw_config(const Scratch& scratch) {
  const std::string family =
      draw_one({R"("llama")", R"("gemma3", "sliding_window_pattern": 3, "sliding_window": 2, "head_dim": 8)",
                R"("qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2, "mlp_only_layers": [0])"});
  return scratch.write("config.json", fmt::format(R"({{"model_type": {}, "num_hidden_layers": {}, "hidden_size": 4096,
      "intermediate_size": 2048, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1000}})",
                                                  family, draw(4, 20)));
}

TEST(RepetitionProperty, EqualsTheFullSimulation) {
  const Scratch scratch;
  for_all([&] {
    // The full simulations are long, so only half of the draws are used.
    if (draw(0, 1) > 0) return;
    std::string line = draw_step(draw_config(scratch)) + " --system h100-sxm --ranks-per-node " + draw_one({"2", "8"});
    if (draw(0, 4) == 0) line += " --straggler 0:1.5";
    // A training pipeline's sample is made for passes that outlast their sends, so those get thousands of tokens.
    const bool is_trained_in_stages =
        line.find("train") != std::string::npos && line.find("--pp 1") == std::string::npos;
    if (is_trained_in_stages) line.insert(line.find(" --phase"), "000");
    const Query query = query_of(line);
    // A pipeline that decodes never drains, and the full simulation is one round of it.
    const Schedule schedule = make_schedule(query, query.op->schedules.back());
    Schedule one_round = schedule;
    one_round.outline = [&](int copies) {
      Outline outline = schedule.outline(copies);
      outline.loops = false;
      return outline;
    };
    const Seconds full = Simulation(*query.system, schedule, in_full, worker()).time();
    const Seconds in_classes =
        Simulation(*query.system, schedule, {.repetition = Repetition::written_out}, worker()).time();
    const Seconds steady = Simulation(*query.system, one_round, {}, worker()).time();
    expect(std::abs(in_classes / full - 1) < 1e-6,
           fmt::format("{}: its classes give {} times as much", line, in_classes / full));
    // A straggler's stage hands on rank by rank, where the sample's ends as a whole. Prefetching may take more layers
    // to settle than a sample has. Traffic between a pipeline's passes meets other traffic by chance, which a sample
    // only approximates, and worst on stages as short as these.
    const bool prefetches = line.find("parallel=overlapped") != std::string::npos;
    const bool runs_between_passes =
        is_trained_in_stages && (prefetches || !schedule.outline(1).pipeline.has_blocking_sends());
    const double allowed = runs_between_passes ? 0.11 : schedule.slow_rank ? 1e-2 : prefetches ? 1e-3 : 1e-6;
    expect(std::abs(steady / full - 1) < allowed,
           fmt::format("{}: its sample gives {} times as much", line, steady / full));
  });
}

TEST(Repetition, FollowsAnEagerHostAheadOfTheDeviceOrBehindIt) {
  for (const char* flags : {"--batch 4 --seq 2048", "--phase decode --batch 1 --seq 8 --set host.launch=30us"}) {
    const Query query = query_of(fmt::format("model --config llama-3.1-8b --system h100-sxm --launch eager {}", flags));
    const Simulation steady = last_schedule(query);
    const Simulation full = last_schedule(query, {.repetition = Repetition::written_out});
    EXPECT_NEAR(steady.time() / full.time(), 1, 1e-6) << flags;
    EXPECT_LT(4 * steady.flows(), full.flows()) << flags;
  }
}

// On `ideal`, a layer of tiny-dense takes 2 x 30,720 FLOPs a token, and 256 for each pair of tokens. The head takes
// 16,384 a token that it predicts from. A stage has one layer, and with a fast link its sends take no time.
constexpr double flop_us = 1e-8;
constexpr const char* three_stages = "--tp 1 --pp 3 --set link.bandwidth=1e9GB/s ";

TEST(Pipelines, PayTheBubbleOfTheirFormula) {
  const double layer = (100 * 61'440 + 5050 * 256) * flop_us;
  const double head = 16'384 * flop_us;
  // The last stage is the slowest, and waits for the two before it once.
  const Query prefill = tiny("dense", three_stages + std::string("--batch 4 --seq 100 --micro-batches 4"));
  const Prediction prediction = predict(prefill, worker());
  EXPECT_NEAR(in_microseconds(prediction.schedules[0].time), 2 * layer + 4 * (layer + head), 1e-6);
  EXPECT_NEAR(in_microseconds(prediction.gemm), 4 * (layer + head), 1e-6);
  EXPECT_NEAR(in_microseconds(prediction.bubble), 2 * layer, 1e-6);
  EXPECT_NEAR(in_microseconds(prediction.communication), 0, 1e-6);

  // 1F1B idles for (p - 1)(F + B). Attention's backward pass takes 2.5 times its forward pass.
  const double both = (3 * 100 * 61'440 + 3.5 * 5050 * 256) * flop_us;
  for (const int count : {4, 1'000'000}) {
    const Simulation training = last_schedule(tiny(
        "dense", fmt::format("{} --phase train --seq 100 --batch {} --micro-batches {}", three_stages, count, count)));
    EXPECT_NEAR(in_microseconds(training.time()) / (2 * both + count * (both + 300 * head)), 1, 1e-6);
    EXPECT_NEAR(in_microseconds(training.bubble()), 2 * both, 1e-3);
  }
}

TEST(Pipelines, StayFullWhileTheyDecode) {
  const double layer = (61'440 + 100 * 256) * flop_us;
  const double head = 16'384 * flop_us;
  const auto step = [](int batch) {
    return in_microseconds(
        last_schedule(tiny("dense", fmt::format("{} --phase decode --seq 100 --batch {}", three_stages, batch)))
            .time());
  };
  // Three sequences keep the last stage busy. One passes all stages in turn.
  EXPECT_NEAR(step(3), 3 * (layer + head), 1e-8);
  EXPECT_NEAR(step(1), 3 * layer + head, 1e-8);
}

TEST(Pipelines, SendOverTheWireBetweenTheirNodes) {
  // A stage sends 100 x 64 x 2 bytes, at the network's 5 GB/s or the link's 50. With two ranks a node, only the second
  // of the two sends leaves it.
  const auto time_with = [](int ranks_per_node) {
    return in_microseconds(
        last_schedule(
            tiny("dense",
                 fmt::format("--tp 1 --pp 3 --batch 1 --seq 100 --set network.bandwidth=5GB/s --ranks-per-node {}",
                             ranks_per_node)))
            .time());
  };
  EXPECT_NEAR(time_with(2) - time_with(3), 2.56 - 0.256, 1e-6);
  EXPECT_NEAR(time_with(1) - time_with(3), 2 * (2.56 - 0.256), 1e-6);
}

TEST(DualBatch, HidesEachHalfsTokensBehindTheOthersAttention) {
  // A half is one sequence of 128 tokens on each of two ranks. In a layer its attention block takes 2 x (12,288 + 512)
  // FLOPs a token, with the router, and 256 for each of 5 x 128 - 10 pairs in its window; its experts take 2 x 2 x
  // 6,144.
  const double attention = (128 * 25'600 + 630 * 256) * flop_us;
  const double experts = 128 * 24'576 * flop_us;
  const double head = 16'384 * flop_us;
  // Half of its 2 x 128 rows of 128 bytes go to the other rank and come back, at 800 GB/s.
  const double exchange = 128 * 128 / 800e3;
  const Query query = tiny("moe",
                           "--ep 2 --batch 2 --seq 128 --routing balanced --dispatch low-latency "
                           "--set link.bandwidth=800GB/s --fusions experts=dual-batch");
  ASSERT_LT(exchange, std::min(attention, experts));
  const double kernels = 2 * (2 * (attention + experts) + head);
  EXPECT_NEAR(in_microseconds(simulate(query, query.op->schedules.front(), worker()).time()), kernels + 8 * exchange,
              1e-8);
  // The first half's dispatch hides behind the second's attention, and the second's behind the first's experts. The
  // second's combine hides behind the first's attention in the next layer. The last has only the first half's head.
  for (const SimulationOptions& options : {SimulationOptions{}, in_full})
    EXPECT_NEAR(in_microseconds(last_schedule(query, options).time()), kernels + exchange - head, 1e-8);

  const Schedule schedule = make_schedule(query, query.op->schedules.back());
  EXPECT_THAT(check(schedule).findings, testing::IsEmpty());
  // The proof needs the waits that join the two queues.
  const std::vector<Task> tasks = schedule.program(0, true).tasks;
  int position = 0;
  int joins = 0;
  for (const Task& task : tasks) {
    if (!std::holds_alternative<Wait>(task.work)) continue;
    if (task.label.starts_with("wait for input")) {
      EXPECT_FALSE(check(without_wait(schedule, 0, position)).findings.empty()) << task.label;
      ++joins;
    }
    ++position;
  }
  EXPECT_EQ(joins, 2 * 2 * 4);
}

TEST(Prefetching, LeavesOnlyTheFirstGatherOfAPassInTheOpen) {
  // With a slow device all other traffic hides. Two replicas each send half of the embedding's 16,384 bytes for the
  // forward pass, half of the head's 16,512 for the backward pass, and at its end half of the embedding's gradient.
  const std::string flags =
      "--tp 1 --dp 2 --fsdp yes --phase train --batch 64 --seq 64 --fusions data-parallel=overlapped ";
  const Simulation step = last_schedule(tiny("dense", flags));
  // The embedding computes nothing, so the first layer's gather and sum, of half of 61,696 bytes, show too.
  EXPECT_NEAR(in_microseconds(step.time() - step.computation()), (16'384 + 16'512 + 16'384 + 2 * 61'696) / 2.0 / 50e3,
              1e-6);
}

}  // namespace
}  // namespace fusesim::test
