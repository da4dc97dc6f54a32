#include <fmt/core.h>

#include "fusesim/models/check/check.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

// Attention over ranks that share the sequences.

namespace fusesim::test {
namespace {

Query attention(const std::string& flags) {
  return query_of("attention --batch 1 --seq 4096 --heads 4 --head-dim 64 " + flags);
}

double attention_us(const std::string& flags) {
  const Query query = attention(flags);
  return in_microseconds(predict_time(query, *query.schedule, worker()));
}

// On `ideal` a pair of tokens takes 4 heads x 4 x 64 FLOPs at 100 TFLOP/s, and a rank's keys and values are 1 MiB.
constexpr double pair_us = 1024 / 1e8;
constexpr double all_pairs_us = 4096 * 4097 / 2.0 * pair_us;
constexpr double last_quarter_us = (3 * 1024 * 1024 + 1024 * 1025 / 2.0) * pair_us;
constexpr double keys_us = 1'048'576 / 50e3;

TEST(ContextParallelism, WaitsForTheLastRankUnlessItZigzags) {
  const std::string flags = "--ranks 4 --set link.bandwidth=1e9GB/s --schedule ";
  for (const char* uneven : {"serial", "ring"}) EXPECT_NEAR(attention_us(flags + uneven), last_quarter_us, 1e-4);
  for (const char* even : {"zigzag", "all-gather", "all-to-all"}) {
    EXPECT_NEAR(attention_us(flags + even), all_pairs_us / 4, 1e-4) << even;
    EXPECT_NEAR(attention_us(flags + even + " --pass both"), 3.5 * all_pairs_us / 4, 1e-4) << even;
  }
  EXPECT_NEAR(attention_us(flags + "ring --causal no"), 1024 * 4096 * pair_us, 1e-4);
}

TEST(ContextParallelism, CreditsEvenWorkWithItsGain) {
  const Prediction prediction = predict(attention("--ranks 4 --set link.bandwidth=1e9GB/s"), worker());
  for (const ScheduleResult& result : std::span(prediction.schedules).subspan(1)) {
    const GainSplit split = result.split.value();
    const double gain = result.kind->name == "ring" ? 1 : last_quarter_us / (all_pairs_us / 4);
    EXPECT_NEAR(split.by_even_work.value(), gain, 1e-4) << result.kind->name;
    EXPECT_NEAR(split.by_overlap, 1, 1e-4) << result.kind->name;
  }
  // The ranks with less to do only wait for the last.
  EXPECT_NEAR(in_microseconds(prediction.schedules.front().exposed), 0, 1e-2);
}

TEST(ContextParallelism, MovesTheBytesOfItsSchedule) {
  EXPECT_NEAR(attention_us("--ranks 4 --schedule serial"), 3 * keys_us + last_quarter_us, 1e-6);
  // Each of three hops outlasts a step's attention, and the last step follows them.
  EXPECT_NEAR(attention_us("--ranks 4 --schedule zigzag"), 3 * keys_us + 2 * 512 * 512 * pair_us, 1e-6);
  EXPECT_NEAR(attention_us("--ranks 4 --schedule all-gather"), 3 * keys_us + 6 * 512 * 512 * pair_us, 1e-6);
  // Three quarters of the queries, keys, values and results change ranks.
  EXPECT_NEAR(attention_us("--ranks 4 --schedule all-to-all"), 0.75 * 2 * keys_us + all_pairs_us / 4, 1e-6);
}

TEST(ContextParallelism, CrossesBetweenNodesOnceARound) {
  // At a tenth of the link's rate, the one crossing outlasts the first round. A hop and a step's attention follow it.
  EXPECT_NEAR(attention_us("--ranks 4 --ranks-per-node 2 --schedule zigzag --set network.bandwidth=5GB/s"),
              11 * keys_us + 2 * 512 * 512 * pair_us, 1e-6);
}

TEST(ContextParallelism, FailsTheCheckWithoutOneOfItsBlocks) {
  const Query query = query_of("attention --batch 2 --seq 16 --heads 2 --head-dim 4 --ranks 4 --schedule zigzag");
  Schedule schedule = make_schedule(query, *query.schedule);
  EXPECT_THAT(check(schedule).findings, testing::IsEmpty());
  schedule.program = [whole = schedule.program](int rank, bool with_promises) {
    Program program = whole(rank, with_promises);
    const auto block = std::ranges::find(program.tasks.rbegin(), program.tasks.rend(), "attention", &Task::label);
    if (rank == 2) program.tasks.erase(block.base() - 1);
    return program;
  };
  EXPECT_FALSE(check(schedule).findings.empty());
}

TEST(ContextParallelism, RefusesWhatItCannotShare) {
  const auto refusal = [](const std::string& flags) {
    return error_of(
        [&] { predict(query_of("attention --batch 1 --heads 6 --head-dim 8 --ranks 4 " + flags), worker()); });
  };
  EXPECT_THAT(refusal("--seq 7"), HasSubstr("8 tokens or more"));
  EXPECT_THAT(refusal("--seq 8 --kv-seq 16"), HasSubstr("whole sequences"));
  EXPECT_THAT(refusal("--seq 8 --schedule all-to-all"), HasSubstr("cannot share 6 heads"));
  EXPECT_EQ(refusal("--seq 8"), "no error");
}

TEST(AttentionProperty, CountsThePairsOfAnyBlock) {
  for_all([] {
    AttentionShape shape{.queries = draw(1, 9), .keys = draw(9, 20), .window = draw(0, 12)};
    shape.lead = draw(0, 25);
    int64_t pairs = 0;
    for (int64_t at = 0; at < shape.queries * shape.keys; ++at) {
      const int64_t behind = shape.keys + shape.lead - shape.queries + at / shape.keys - at % shape.keys;
      pairs += behind >= 0 && (shape.window == 0 || behind < shape.window) ? 1 : 0;
    }
    expect(shape.pairs() == real(pairs), fmt::format("{} pairs, not {}", shape.pairs(), pairs));
  });
}

TEST(AttentionKernels, CostWhatTheirKindDoes) {
  const std::string flags = "--schedule serial --set attention.flash2_cost=2 --attention ";
  EXPECT_NEAR(attention_us(flags + "flash2"), 2 * all_pairs_us, 1e-6);
  // Unfused products compute the masked scores too, and their gradients take four such products.
  EXPECT_NEAR(attention_us(flags + "unfused"), 4096 * 4096 * pair_us, 1e-6);
  EXPECT_NEAR(attention_us(flags + "unfused --pass both"), 3 * 4096 * 4096 * pair_us, 1e-6);
}

}  // namespace
}  // namespace fusesim::test
