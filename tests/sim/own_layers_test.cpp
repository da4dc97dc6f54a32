#include "fusesim/models/check/check.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

using Steps = std::vector<own::Step>;

class OwnLayers : public testing::Test {
 protected:
  Query moe(Flags flags) {
    flags.insert({{"ranks", "16"},
                  {"tokens", "2048"},
                  {"hidden", "7168"},
                  {"ffn", "2048"},
                  {"experts", "128"},
                  {"top-k", "8"},
                  {"dispatch", "normal"},
                  {"shared-experts", "1"}});
    return parse_query("moe", flags, catalog);
  }

  Query attention(Flags flags) {
    flags.insert(
        {{"ranks", "4"}, {"batch", "1"}, {"seq", "16384"}, {"heads", "8"}, {"kv-heads", "2"}, {"head-dim", "128"}});
    return parse_query("attention", flags, catalog);
  }

  static OwnSchedule on_all_ranks(const Query& query, const Steps& steps) {
    OwnSchedule schedule("mine", query);
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      for (const own::Step& step : steps) schedule.add(rank, step);
    }
    return schedule;
  }

  /// Stream 1 dispatches each batch, stream 0 computes it, and stream 2 combines it.
  static Steps pipelined(const std::vector<std::pair<Portion, Portion>>& batches, bool in_kernel) {
    Steps steps;
    for (const auto& [tokens, experts] : batches) {
      steps.push_back({own::Dispatch{tokens, experts}, 1, "", in_kernel});
      if (steps.size() == 1) steps.push_back({own::SharedExperts{}});
      steps.push_back({own::Follow{1}});
      steps.push_back({own::Experts{tokens, experts}, 0, "", in_kernel});
      steps.push_back({own::Follow{0}, 2});
      steps.push_back({own::Combine{tokens, experts}, 2, "", in_kernel});
      if (experts.first + experts.count == experts.parts) steps.push_back({own::Collect{tokens}, in_kernel ? 0 : 2});
    }
    return steps;
  }

  /// Proves the schedule, and times it as it comes back from its file.
  double time_us(const OwnSchedule& schedule, const Query& query) const {
    schedule.prove(query);
    write_schedule(scratch.path("own.json"), schedule);
    return in_microseconds(predict_time(query, {"mine", build_of(read_schedule(scratch.path("own.json")))}, worker()));
  }

  static double shipped_us(const Query& query, const std::string& name) {
    return in_microseconds(predict_time(query, find_schedule(*query.op, name), worker()));
  }

  /// Each rank's copy engine pulls the others' keys, while it attends to those that it has.
  static OwnSchedule pulls_keys(const Query& query, int left_out = -1) {
    OwnSchedule schedule("pull", query);
    const int ranks = schedule.ranks();
    for (int rank = 0; rank < ranks; ++rank) {
      schedule.add(rank, {own::Barrier{}, 1});
      schedule.add(rank, {own::Attend{{rank}}});
      for (int step = 1; step < ranks; ++step) {
        const int owner = (rank + step) % ranks;
        const own::Box keys = schedule.buffer("keys", owner);
        const own::Box landed = schedule.buffer("landed", rank);
        schedule.add(rank, {own::Copy{owner, rank, keys,
                                      landed.with_rows(keys.rows.shifted(landed.rows.part(owner, ranks).begin))},
                            1});
        schedule.add(rank, {own::Follow{1}});
        if (step != left_out) schedule.add(rank, {own::Attend{{owner}}});
      }
    }
    return schedule;
  }

  Catalog catalog;
  Scratch scratch;
};

TEST_F(OwnLayers, RestateTheShippedMoeSchedulesInTheirTimes) {
  const Query query = moe({});
  const Steps serial{{own::SharedExperts{}}, {own::Dispatch{}}, {own::Experts{}}, {own::Combine{}}, {own::Collect{}}};
  EXPECT_NEAR(time_us(on_all_ranks(query, serial), query) / shipped_us(query, "serial"), 1, 1e-6);
  const Steps chunks = pipelined({{{0, 4}, {}}, {{1, 4}, {}}, {{2, 4}, {}}, {{3, 4}, {}}}, /*in_kernel=*/false);
  EXPECT_NEAR(time_us(on_all_ranks(query, chunks), query) / shipped_us(query, "chunked"), 1, 1e-3);
  const Query in_a_node = moe({{"ranks", "8"}, {"chunks", "2"}});
  const Steps waves = pipelined({{{}, {0, 2}}, {{}, {1, 2}}}, /*in_kernel=*/true);
  EXPECT_NEAR(time_us(on_all_ranks(in_a_node, waves), in_a_node) / shipped_us(in_a_node, "fused"), 1, 1e-3);
}

TEST_F(OwnLayers, UnequalAndEmptyBatchesPassTheFullCheck) {
  const std::vector<std::pair<Portion, Portion>> batches{
      {{0, 5}, {0, 4}}, {{0, 5}, {1, 4, 2}}, {{0, 5}, {3, 4}}, {{1, 5, 3}, {}}, {{4, 5}, {}}};
  for (const bool in_kernel : {false, true}) {
    for (const char* tokens : {"1", "3", "23"}) {
      const Query query =
          moe({{"ranks", "4"}, {"ranks-per-node", "2"}, {"tokens", tokens}, {"experts", "10"}, {"top-k", "3"}});
      const BuildProgram build = build_of(on_all_ranks(query, pipelined(batches, in_kernel)));
      EXPECT_THAT(check(schedule_of(query, query.placement, build)).findings, testing::IsEmpty()) << tokens;
    }
  }
}

TEST_F(OwnLayers, AnMoeScheduleThatSkipsWorkOrRacesIsRefused) {
  const Query query = moe({});
  const auto refused = [&](const Steps& steps, const char* cause) {
    EXPECT_THAT([&] { on_all_ranks(query, steps).prove(query); },
                testing::ThrowsMessage<CheckFailed>(HasSubstr(cause)));
  };
  refused({}, "part 0/1 of the tokens is in no batch");
  refused(pipelined({{{0, 3}, {}}, {{2, 3}, {}}}, false), "part 1/3 of the tokens is in no batch");
  refused(pipelined({{{0, 3, 2}, {}}, {{1, 3, 2}, {}}}, false), "part 1/3 of the tokens is in two batches");
  refused(pipelined({{{}, {1, 2}}}, true), "part 0/2 of the experts of tokens 0/1 is in no batch");
  refused({{own::Dispatch{}, 0, "", true}, {own::Experts{}}, {own::Combine{}}, {own::Collect{}}}, "needs that kernel");
  refused({{own::Dispatch{}}, {own::Combine{}}}, "out of turn");
  refused({{own::Dispatch{}}, {own::Experts{}}, {own::Combine{}}}, "no step collects");
  const Steps whole = pipelined({{{0, 2}, {}}, {{1, 2}, {0, 2}}, {{1, 2}, {1, 2}}}, false);
  for (size_t at = 0; at < whole.size(); ++at) {
    if (!std::holds_alternative<own::Follow>(whole[at].work)) continue;
    Steps steps = whole;
    steps.erase(steps.begin() + static_cast<std::ptrdiff_t>(at));
    refused(steps, "fails its check");
  }
}

TEST_F(OwnLayers, AttentionTakesItsHandDerivedTime) {
  const Flags flags{{"system", "ideal"}, {"ranks", "2"},      {"seq", "10000"}, {"heads", "10"},
                    {"kv-heads", "10"},  {"head-dim", "100"}, {"causal", "no"}};
  Flags slow = flags;
  slow["set"] = "link.bandwidth=0.1x";
  // A block is 4 x 5000 x 5000 x 1000 FLOP at 100 TFLOP/s: 1000 us. A rank's keys and values are 20 MB, which take 400
  // us at 50 GB/s and hide, or 4000 us at a tenth of that, and then the second block follows.
  EXPECT_NEAR(time_us(pulls_keys(attention(flags)), attention(flags)), 2000, 1e-2);
  EXPECT_NEAR(time_us(pulls_keys(attention(slow)), attention(slow)), 5000, 1e-2);
}

TEST_F(OwnLayers, AttentionIsProvenInBothPassesAndFolds) {
  for (const char* seq : {"16384", "16381"}) {
    const Query query = attention({{"pass", "both"}, {"seq", seq}});
    EXPECT_NO_THROW(pulls_keys(query).prove(query));
    EXPECT_THROW(pulls_keys(query, /*left_out=*/2).prove(query), CheckFailed);
    EXPECT_EQ(schedule_of(query, query.placement, build_of(pulls_keys(query))).program(0, false).symmetric,
              seq == std::string("16384"));
  }
}

}  // namespace
}  // namespace fusesim::test
