#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/json.hpp"
#include "fusesim/tests/support/support.hpp"

// `run` and `bench` as a user calls them, with threads and under mpirun.

namespace fusesim::test {
namespace {

std::string on_ranks(int ranks) {
  return fmt::format("timeout 300 mpirun -np {} --allow-run-as-root --oversubscribe ", ranks);
}

class UnderMpi : public testing::Test {
 protected:
  void SetUp() override {
    if (scratch.run("mpirun --version | grep -q 'Open MPI' && ldd $(which fusesim-bench) | grep -q libmpi").status !=
        0) {
      GTEST_SKIP() << "Open MPI is not here, or not in the build";
    }
  }

  Scratch scratch;
};

class OnMpiRanks : public UnderMpi, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Counts, OnMpiRanks, testing::Range(1, 9));

TEST_P(OnMpiRanks, EveryScheduleGivesTheReferencesNumbers) {
  const int ranks = GetParam();
  const std::string ragged = " --m 61 --n 47 --k 29 --tile 8x8 --set device.sms=5 --set device.ascend=yes";
  std::vector<std::string> queries{"ag-gemm" + ragged, "gemm-rs" + ragged, "gemm-ar" + ragged};
  // The messages span several segments, and each rank count tests a different collective.
  queries.push_back(std::array{"all-reduce", "all-reduce --algorithm one-shot", "all-gather --algorithm two-shot",
                               "reduce-scatter", "all-to-all", "broadcast", "reduce", "send-recv"}
                        .at(ranks - 1) +
                    std::string(" --bytes 3000002"));
  for (const std::string& query : queries) {
    const auto run =
        scratch.run(on_ranks(ranks) + fmt::format("fusesim run {} --ranks {} --repeats 1 --json", query, ranks));
    ASSERT_EQ(run.status, 0) << query << "\n" << run.out << run.err;
    const Json answer = Json::parse(run.out);
    EXPECT_EQ(answer["transport"], ranks == 1 ? "threads" : "MPI");
    for (const Json& schedule : answer["schedules"])
      EXPECT_TRUE(schedule["ok"] == true && schedule["compared"] > 0) << query << schedule;
  }
}

TEST_F(UnderMpi, AStoppedOrKilledRankIsNamed) {
  // Rank 1 signals itself, once the run is well under way.
  for (const char* signal : {"STOP", "KILL"}) {
    scratch.write(
        "rank",
        fmt::format(
            R"([ "$OMPI_COMM_WORLD_RANK" = 0 ] || (until [ -e saved/out_rank_1.npy ]; do kill -0 $$ || exit; sleep 0.1; done; kill -{} $$) &
exec fusesim run gemm-rs --m 1024 --n 1024 --k 1024 --schedule serial --repeats 10000 --timeout 2 --save saved)",
            signal));
    const auto run = scratch.run("rm -rf saved; " + on_ranks(2) + "bash rank");
    EXPECT_NE(run.status, 0);
    EXPECT_NE(run.status, 124) << "it hung";
    EXPECT_THAT(run.err, testing::ContainsRegex("rank 1 (is dead or stuck|with PID)|for rank 1")) << signal;
  }
}

TEST_F(UnderMpi, RanksMustMatchTheProcesses) {
  const auto run = scratch.run(on_ranks(2) + "fusesim run all-reduce --bytes 64 --ranks 3");
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("mpirun started 2 processes"));
  const auto unlike =
      scratch.run(on_ranks(1) + "fusesim run all-reduce --bytes 64 : -np 1 fusesim run all-reduce --bytes 6400");
  EXPECT_EQ(unlike.status, 2);
  EXPECT_THAT(unlike.err, HasSubstr("another query"));
}

TEST(RunCommand, SavesAndReadsItsTensorsAndWritesItsTimes) {
  const Scratch scratch;
  const std::string run = "fusesim run gemm-rs --m 40 --n 24 --k 32 --schedule ring --csv times.csv ";
  const auto both =
      scratch.run(run + "--seed 5 --save first --trace trace.json\n" + run +
                  "--inputs first --save second\n"
                  "cmp first/out_rank_1.npy second/out_rank_1.npy\nfusesim validate times.csv --json > score.json");
  ASSERT_EQ(both.status, 0) << both.out << both.err;
  EXPECT_EQ(Json::parse(scratch.read("score.json"))["tables"][0]["rows"], 4);
  EXPECT_THAT(scratch.read("trace.json"), AllOf(HasSubstr("pull shard"), HasSubstr("rank 1")));
  EXPECT_EQ(scratch.run(run + "--seed 6 --save third\ncmp first/out_rank_1.npy third/out_rank_1.npy").status, 1);
  EXPECT_THAT(scratch.run(run + "--inputs absent").err,
              HasSubstr("neither absent/input_rank_0.npy nor absent/input.npy exists"));
}

TEST(RunCommand, RefusesWhatCannotRun) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"run", "name an op"},
      {"run all-reduce --bytes 64 --ranks 65", "the limit is 64"},
      {"run all-reduce --bytes 100TB", "of memory"},
      {"run all-reduce --bytes 64 --dtype fp4", "not run"},
      {"run all-reduce --bytes 64 --device gpu", "Valid: cpu, cuda"},
      {"run all-reduce --bytes 64 --system h100-sxm --csv t.csv", "h100-sxm is a GPU"},
      {"bench -o b.json --budget 5 --shapes 16384x16384x16384", "raise --budget"},
      {"run --golden absent", "absent/case.json: cannot be read"},
      {"bench -o b.json --shapes 8x8", "not MxNxK"},
      {"bench -o b.json --only gem,atention", "Did you mean attention"},
      {"bench -o b.json --budget 0", "--budget"},
  };
  for (const auto& [arguments, message] : cases) {
    const auto run = Scratch().run("fusesim " + arguments);
    EXPECT_EQ(run.status, 2) << arguments;
    EXPECT_THAT(run.err, HasSubstr(message));
  }
}

TEST(RunCommand, NamesTheElementOfAGoldenFileThatWasChanged) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public measurements are not here";
  const Scratch scratch;
  // Byte 87 is the high byte of element 3 of row 1, in rows of 40 elements.
  const auto changed = scratch.run(fmt::format(
      "cp -r --no-preserve=mode '{}' case\nprintf '\\x50' | dd of=case/out_rank_1.bin bs=1 seek=87 conv=notrunc\n"
      "fusesim run --golden case",
      measurement_path("golden/ag_gemm_bf16_w2_m8")));
  EXPECT_EQ(changed.status, 1);
  EXPECT_THAT(changed.out, HasSubstr("rank 1's out[1, 3]"));
}

TEST(BenchCommand, WritesWhatCalibrateReads) {
  const Scratch scratch;
  scratch.write("shapes.csv", "op,ranks,m,n,k\nag-gemm,4,32,64,48\n");
  const auto run = scratch.run(
      "fusesim bench -o a.json --budget 30 --only launch,signal,peer-copy/ranks:2/bytes:4096\n"
      "fusesim bench -o b.json --budget 30 --table shapes.csv --shapes 8x16x24\n"
      "fusesim calibrate a.json b.json --base cpu -o mine.json\nfusesim systems mine.json");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, testing::ContainsRegex("link.latency +[0-9.e-]+us +measured"));
  const Json file = Json::parse(scratch.read("b.json"));
  EXPECT_GT(file["context"]["num_cpus"], 0);
  ASSERT_EQ(file["benchmarks"].size(), 2);
  EXPECT_THAT(scratch.read("b.json"), HasSubstr("gemm/dtype:bf16/m:32/n:16/k:48"));
  EXPECT_THAT(scratch.read("mine.json"), testing::Not(HasSubstr("host_name")));
}

TEST(BenchCommand, KeepsWhatItHasWhenInterrupted) {
  const Scratch scratch;
  const auto run = scratch.run(
      "fusesim bench -o b.json --budget 500 --json &\nuntil [ -e b.json.partial ]; do kill -0 $!; sleep 0.1; "
      "done\nkill -TERM "
      "$!\nwait $!");
  ASSERT_EQ(run.status, 0) << run.err;
  const Json answer = Json::parse(run.out);
  EXPECT_EQ(answer["interrupted"], true);
  EXPECT_EQ(Json::parse(scratch.read("b.json.partial"))["benchmarks"].size(), answer["benchmarks"].size());
}

}  // namespace
}  // namespace fusesim::test
