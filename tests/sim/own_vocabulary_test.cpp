#include "fusesim/models/check/check.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

class OwnVocabulary : public testing::Test {
 protected:
  Query asked(const std::string& op, Flags flags) {
    flags.insert({{"system", "h100-sxm"}, {"ranks", "8"}, {"m", "8192"}, {"n", "8192"}, {"k", "8192"}});
    return parse_query(op, flags, catalog);
  }

  static own::Step in_kernel(own::Work work, int stream = 0) { return {std::move(work), stream, "", true}; }

  /// Proves the schedule, and times it as it comes back from its file.
  double time_us(const OwnSchedule& schedule, Query query, bool folds = true) const {
    schedule.prove(query);
    write_schedule(scratch.path("own.json"), schedule);
    query.folds = folds;
    return in_microseconds(predict_time(query, {"own", build_of(read_schedule(scratch.path("own.json")))}, worker()));
  }

  static double shipped_us(const Query& query, const std::string& name) {
    return in_microseconds(predict_time(query, find_schedule(*query.op, name), worker()));
  }

  static bool folds(const OwnSchedule& schedule, const Query& query) {
    return schedule_of(query, query.placement, build_of(schedule)).program(0, false).symmetric;
  }

  /// AllGather + GEMM as `tile-signal` does it: a copy engine pulls each shard, and one kernel waits for it.
  static OwnSchedule pulls_beside_kernel(const Query& query, bool all_begin_at_rank_0 = false) {
    OwnSchedule schedule("pull", query);
    const int ranks = schedule.ranks();
    const own::Box gathered = schedule.scratch("gathered", schedule.size("m"), schedule.size("k"));
    for (int rank = 0; rank < ranks; ++rank) {
      const own::Box input = schedule.buffer("input", rank);
      const own::Box weight = schedule.buffer("weight", rank);
      const auto rows = [&](const own::Box& box, int owner) { return box.with_rows(box.rows.part(owner, ranks)); };
      schedule.add(rank, {own::ResetFlags{}});
      schedule.add(rank, {own::Barrier{}});
      schedule.add(rank, {own::Follow{0}, 1});
      schedule.add(rank, {own::Tiles{{{input, weight, rows(schedule.buffer("out", rank), rank)}}}});
      for (int step = 1; step < ranks; ++step) {
        const int owner = all_begin_at_rank_0 ? step - (step <= rank ? 1 : 0) : (rank + step) % ranks;
        const std::string flag = fmt::format("from{}", owner);
        schedule.add(rank, {own::Copy{owner, rank, schedule.buffer("input", owner), rows(gathered, owner), flag}, 1});
        schedule.add(rank, {own::Wait{flag}});
        schedule.add(
            rank, in_kernel(own::Tiles{{{rows(gathered, owner), weight, rows(schedule.buffer("out", rank), owner)}}}));
      }
      schedule.add(rank, {own::Barrier{}});
    }
    return schedule;
  }

  /// GEMM + ReduceScatter in two levels: a sum over the node for each twin, then a reduce-scatter among the twins.
  static OwnSchedule in_two_levels(const Query& query) {
    OwnSchedule schedule("levels", query);
    const int width = schedule.ranks_per_node();
    const own::Box partial = schedule.scratch("partial", schedule.size("m"), schedule.size("n"));
    const own::Box sums = schedule.scratch("sums", schedule.size("m"), schedule.size("n"));
    const auto rows = [&](const own::Box& box, int owner) {
      return box.with_rows(box.rows.part(owner, schedule.ranks()));
    };
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      const Group node{rank / width * width, width};
      const Group twins{rank % width, schedule.ranks() / width, width};
      schedule.add(rank, {own::Gemm{{{schedule.buffer("input", rank), schedule.buffer("weight", rank), partial}}}});
      schedule.add(rank, {own::Barrier{node}});
      own::ReduceScatter across{.target = schedule.buffer("out", rank), .group = twins};
      for (const int twin : twins) {
        schedule.add(rank, {own::Copy{everyone, rank, rows(partial, twin), rows(sums, twin), "", false, 16, {}, node}});
        across.sources.push_back(rows(sums, twin));
      }
      schedule.add(rank, {across});
    }
    return schedule;
  }

  Catalog catalog;
  Scratch scratch;
};

TEST_F(OwnVocabulary, RestatesAShippedPersistentKernelInItsTime) {
  for (const char* n : {"4096", "8192", "57344"}) {
    const Query query = asked("ag-gemm", {{"n", n}});
    EXPECT_NEAR(time_us(pulls_beside_kernel(query), query) / shipped_us(query, "tile-signal"), 1, 2e-3) << n;
  }
}

TEST_F(OwnVocabulary, AShippedStepIsThatScheduleWithItsKnobs) {
  const Query query = asked("gemm-rs", {});
  OwnSchedule schedule("kept", query);
  for (int rank = 0; rank < 8; ++rank) schedule.add(rank, {own::Shipped{"chunked", "chunks=3 sms=12"}});
  EXPECT_NEAR(time_us(schedule, query), shipped_us(asked("gemm-rs", {{"chunks", "3"}, {"sms", "12"}}), "chunked"),
              1e-6);
  EXPECT_THROW(schedule.add(0, {own::Barrier{}}), Error);
  EXPECT_THROW(OwnSchedule("kept", query).add(0, {own::Shipped{"ring", "chunks=3"}}), Error);
}

TEST_F(OwnVocabulary, FoldsWhereRanksAreAlikeAndGivesTheSameTime) {
  const Query gather = asked("ag-gemm", {});
  const Query scatter = asked("gemm-rs", {{"ranks", "32"}});
  for (const auto& [schedule, query] :
       {std::pair(pulls_beside_kernel(gather), gather), {in_two_levels(scatter), scatter}}) {
    EXPECT_TRUE(folds(schedule, query));
    EXPECT_NEAR(time_us(schedule, query) / time_us(schedule, query, /*folds=*/false), 1, 1e-6);
  }
  EXPECT_FALSE(folds(pulls_beside_kernel(gather, /*all_begin_at_rank_0=*/true), gather));
  const Query ragged = asked("ag-gemm", {{"m", "8195"}});
  EXPECT_FALSE(folds(pulls_beside_kernel(ragged), ragged));
  // Groups of eight do not lie alike on nodes of four.
  EXPECT_FALSE(folds(in_two_levels(scatter), asked("gemm-rs", {{"ranks", "32"}, {"ranks-per-node", "4"}})));
}

TEST_F(OwnVocabulary, AMulticastLeavesItsRankOnceWhereTheSwitchCan) {
  const auto multicast_us = [&](const char* setting) {
    const Query query =
        asked("ag-gemm",
              {{"system", "ideal"}, {"ranks", "4"}, {"m", "4000"}, {"n", "4000"}, {"k", "5000"}, {"set", setting}});
    OwnSchedule schedule("first-to-all", query);
    const own::Box gathered = schedule.scratch("gathered", 4000, 5000);
    for (int rank = 0; rank < 4; ++rank) {
      // The ranks take turns, so that only the sender's port limits each.
      if (rank > 0) schedule.add(rank, {own::Wait{"landed", rank}});
      schedule.add(rank, in_kernel(own::Copy{rank, everyone, schedule.buffer("input", rank),
                                             gathered.with_rows(gathered.rows.part(rank, 4)), "landed"}));
      schedule.add(rank, {own::Wait{"landed", 4}});
      schedule.add(rank, {own::Gemm{{{gathered, schedule.buffer("weight", rank), schedule.buffer("out", rank)}}}});
    }
    return time_us(schedule, query);
  };
  // A shard's 10 MB take 200 us at 50 GB/s, once or for each of three peers. The GEMM's 4e10 FLOP take 400 us.
  EXPECT_NEAR(multicast_us("link.multimem=true"), 4 * 200 + 400, 1e-2);
  EXPECT_NEAR(multicast_us("link.multimem=false"), 4 * 600 + 400, 1e-2);
}

TEST_F(OwnVocabulary, RefusesGroupsThatDisagree) {
  const Query query = asked("gemm-rs", {{"ranks", "4"}});
  OwnSchedule schedule("groups", query);
  EXPECT_THROW(schedule.add(0, {own::Barrier{{1, 2}}}), Error);
  EXPECT_THROW(schedule.add(3, {own::Barrier{{3, 2}}}), Error);
  for (int rank = 0; rank < 4; ++rank) schedule.add(rank, {own::Barrier{{rank < 2 ? 0 : rank - 1, 2}}});
  EXPECT_THAT([&] { schedule.prove(query); },
              testing::ThrowsMessage<CheckFailed>(HasSubstr("rank 2 barrier among 2 ranks (1:3)")));
}

TEST_F(OwnVocabulary, AStepInAKernelStartsOneIfNoneRuns) {
  // The GEMM of 1000 x 1000 x 1000 takes 20 us, the launch 3 us, and each half of the all-reduce sends 1 MB in 20 us.
  const Query query = asked("gemm-ar", {{"system", "ideal"},
                                        {"ranks", "2"},
                                        {"m", "1000"},
                                        {"n", "1000"},
                                        {"k", "2000"},
                                        {"set", "device.kernel_latency=3us"}});
  OwnSchedule schedule("ghost", query);
  const own::Box partial = schedule.scratch("partial", 1000, 1000);
  for (int rank = 0; rank < 2; ++rank) {
    schedule.add(rank, {own::Gemm{{{schedule.buffer("input", rank), schedule.buffer("weight", rank), partial}}}});
    schedule.add(rank, in_kernel(own::AllReduce{partial, schedule.buffer("out", rank)}));
  }
  EXPECT_NEAR(time_us(schedule, query), 63, 1e-6);
}

TEST_F(OwnVocabulary, AKernelThatWaitsMustSpareTheSmsOfItsCopies) {
  const Query query = asked("ag-gemm", {{"ranks", "2"}});
  const auto with_spare = [&](int sms) {
    OwnSchedule schedule("pull", query);
    const own::Box rows = schedule.scratch("rows", 4096, 8192);
    for (int rank = 0; rank < 2; ++rank) {
      const own::Box input = schedule.buffer("input", rank);
      const own::Box weight = schedule.buffer("weight", rank);
      const own::Box out = schedule.buffer("out", rank);
      schedule.add(rank, {own::Barrier{}, 1});
      schedule.add(rank, {own::Copy{1 - rank, rank, input, rows, "landed", false, 8}, 1});
      schedule.add(rank, {own::Tiles{{{input, weight, out.with_rows(out.rows.part(rank, 2))}}, "", sms}});
      schedule.add(rank, {own::Wait{"landed"}});
      schedule.add(rank, in_kernel(own::Tiles{{{rows, weight, out.with_rows(out.rows.part(1 - rank, 2))}}}));
    }
    return schedule;
  };
  EXPECT_NO_THROW(with_spare(8).prove(query));
  EXPECT_THAT([&] { with_spare(7).prove(query); }, testing::ThrowsMessage<CheckFailed>(HasSubstr("could hang")));
}

}  // namespace
}  // namespace fusesim::test
