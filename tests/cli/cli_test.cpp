#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

std::string main_job(const std::string& more) {
  return "fusesim predict ag-gemm --system h100-sxm --ranks 8 --m 8192 --n 57344 --k 8192 --dtype bf16 " + more;
}

TEST(Cli, AnswersTheMainJobTheSameEveryTime) {
  const Scratch scratch;
  const auto first = scratch.run(main_job("--trace first.json"));
  ASSERT_EQ(first.status, 0) << first.err;
  for (const char* part : {"M 8192 x N 57344 x K 8192", "M 8192 x N 7168 x K 8192", "exposed comm", "tile-signal",
                           "Perfect overlap", "waves", "main stream |", "Use "}) {
    EXPECT_THAT(first.out, HasSubstr(part));
  }
  EXPECT_EQ(scratch.run(main_job("--trace second.json")).out, first.out);
  EXPECT_EQ(scratch.read("second.json"), scratch.read("first.json"));
  EXPECT_GT(Json::parse(scratch.read("first.json"))["traceEvents"].size(), 100);
}

TEST(Cli, PrintsOneJsonDocumentWithThePromisedKeys) {
  const auto run = Scratch().run(main_job("--json --set network.latency=1us"));
  const Json answer = Json::parse(run.out);
  EXPECT_EQ(run.err, "");
  EXPECT_EQ(answer["warnings"].size(), 1);
  EXPECT_LT(answer["low_us"], answer["time_us"]);
  EXPECT_GT(answer["high_us"], answer["time_us"]);
  EXPECT_NEAR(answer["speedup"].get<double>(), answer["serial_us"].get<double>() / answer["time_us"].get<double>(),
              1e-6);
  ASSERT_EQ(answer["schedules"].size(), 6);
  for (const Json& schedule : answer["schedules"]) {
    EXPECT_GE(schedule["time_us"], answer["time_us"]);
    for (const char* key : {"name", "speedup", "exposed_comm_us", "bound", "evidence"})
      EXPECT_TRUE(schedule.contains(key));
  }
}

TEST(Cli, ListsSystemsAndOps) {
  const Scratch scratch;
  EXPECT_THAT(scratch.run("fusesim systems").out, HasSubstr("a800-sxm"));
  EXPECT_THAT(scratch.run("fusesim systems h800-sxm").out,
              testing::ContainsRegex("link.bandwidth +200GB/s +datasheet"));
  EXPECT_THAT(scratch.run("fusesim ops gemm-rs").out, AllOf(HasSubstr("wave-group"), HasSubstr("--chunks")));
  EXPECT_THAT(scratch.run("fusesim predict gemm-rs --help").out, AllOf(HasSubstr("wave-group"), HasSubstr("Example")));
  const Json ops = Json::parse(scratch.run("fusesim ops --json").out);
  for (const Json& op : ops["ops"]) {
    const std::string query = op["name"].get<std::string>() + " " + op["example"].get<std::string>();
    EXPECT_EQ(scratch.run("fusesim predict " + query).status, 0) << query;
    // A deployment has no schedule of its own to check.
    EXPECT_EQ(scratch.run("fusesim check " + query).status, op["name"] == "serve" ? 2 : 0) << query;
  }
}

TEST(Cli, ExitsWithOneWhenACheckFails) {
  const auto run = Scratch().run("fusesim check ag-gemm --m 512 --n 512 --k 512 --schedule ring --drop-wait 1 --json");
  EXPECT_EQ(run.status, 1);
  EXPECT_EQ(Json::parse(run.out)["ok"], false);
}

TEST(Cli, ExitsWithTwoAndOnlyAMessageOnBadInput) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "Usage"},
      {"predcit gemm", "Did you mean predict"},
      {"predict", "OP is required"},
      {"predict all-reduce --byts 1 --json", "Did you mean --bytes"},
      {"predict all-reduce --bytes -5MB", "--bytes: -5MB is negative"},
      {"predict all-reduce --bytes 64 MiB", "'MiB' belongs to no flag"},
      {"predict all-reduce --bytes 1 --trace no/folder/t.json", "--trace: no/folder/t.json: cannot be written"},
      {"predict all-reduce --bytes 1 --system absent.json", "absent.json: cannot be read"},
      {"check all-reduce --bytes 1 --ranks 1000", "the limit is 256"},
      {"sweep all-reduce --bytes 1,2 --csv - --json", "standard output holds only that"},
      {"validate absent.csv", "absent.csv: cannot be read"},
      {"systems h100-smx", "Did you mean h100-sxm"},
  };
  for (const auto& [arguments, message] : cases) {
    const auto run = Scratch().run("fusesim " + arguments);
    EXPECT_EQ(run.status, 2) << arguments;
    EXPECT_EQ(run.out, "") << arguments;
    EXPECT_THAT(run.err, HasSubstr(message));
  }
}

TEST(Cli, KeepsTheOldSystemFileWhenCalibrationFails) {
  const Scratch scratch;
  scratch.write("mine.json", "old");
  scratch.write("t.csv", "op,m,n,k,time_us\ngemm,8,8,8,3\ngemm,8,x,8,3\n");
  const auto run = scratch.run("fusesim calibrate t.csv --base h100-sxm -o mine.json");
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("t.csv:3: --n: 'x' is not a number"));
  EXPECT_EQ(scratch.read("mine.json"), "old");
}

TEST(Cli, CalibratesAFolderAndKeepsItsSecrets) {
  const Scratch scratch;
  scratch.run("cp -r " + source_path("examples/logs") +
              " secret-folder && sed 20d secret-folder/all_reduce_8.log > 'secret-folder/<img src=x>.log'");
  scratch.write("secret-folder/j.json", R"({"args": ["/secret/all_reduce_perf"], "env": ["KEY=secret"],
      "config": {"devices": [{"rank": 0, "hostname": "secret-host"}]}, "results": [{"size": 4096, "count": 1024,
      "type": "float", "out_of_place": {"time": 10.0, "alg_bw": 0.4096, "bus_bw": 0.6144}}]})");
  const auto run =
      scratch.run("fusesim calibrate secret-folder --base h100-sxm -o mine.json --report mine.html --json");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(Json::parse(run.out)["files"].size(), 5);
  EXPECT_THAT(run.err, HasSubstr("fitting collectives"));
  for (const char* secret : {"secret", "node0", ".log"})
    EXPECT_THAT(scratch.read("mine.json"), testing::Not(HasSubstr(secret)));
  const std::string page = scratch.read("mine.html");
  EXPECT_THAT(page, AllOf(HasSubstr("<svg"), HasSubstr("&#60;img src=x&#62;")));
  for (const char* foreign : {"<img", "<script", "http"}) EXPECT_THAT(page, testing::Not(HasSubstr(foreign)));
  EXPECT_THAT(scratch.run("fusesim calibrate secret-folder --base h100-sxm -o secret-folder/j.json").err,
              HasSubstr("is also an input"));
}

TEST(Cli, SummarisesAFolderOfRanks) {
  const Scratch scratch;
  const std::vector<std::string> files = late_rank_files();
  scratch.write("a.json", files[1]);
  scratch.write("b.json", files[0]);
  const Json answer = Json::parse(scratch.run("fusesim trace . --json --window 0us:260us").out);
  EXPECT_EQ(answer["ranks"][0],
            Json::parse(R"({"rank": 0, "kernels": 2, "span_us": 250.0, "compute_us": 100.0, "comm_us": 150.0,
      "overlap_us": 0.0, "exposed_comm_us": 150.0, "idle_us": 0.0, "fused_us": 0.0,
      "exposed_by_us": {"dependency": 50.0, "peer": 100.0, "host": 0.0, "end": 0.0}})"));
  EXPECT_THAT(scratch.run("fusesim trace . --fused second").out,
              AllOf(HasSubstr("20.00 GB/s"), HasSubstr("stragglers"), testing::ContainsRegex("second_gemm +both")));
  EXPECT_THAT(scratch.run("fusesim trace . --window 1s:2s").err, HasSubstr("--window: it holds no part of the trace"));
}

TEST(Cli, OpensATraceOfVersionOne) {
  const Json rank =
      Json::parse(Scratch().run("fusesim trace --json " + source_path("tests/stored/trace-v1.json")).out)["ranks"][1];
  // A shard takes 500 us to come, beside the first of two GEMMs of 125 us.
  EXPECT_EQ(rank["span_us"], 625);
  EXPECT_EQ(rank["exposed_comm_us"], 375);
}

TEST(Cli, ReadsTheCopiesOfItsOwnReplay) {
  const Scratch scratch;
  scratch.write("t.json", R"([{"ph": "X", "cat": "kernel", "name": "a", "pid": 0, "tid": 7, "ts": 0, "dur": 10},
      {"ph": "X", "cat": "gpu_memcpy", "name": "b", "pid": 0, "tid": 7, "ts": 10, "dur": 5}])");
  const auto run =
      scratch.run("fusesim replay t.json --trace again.json > /dev/null && fusesim trace again.json --json");
  EXPECT_EQ(Json::parse(run.out)["ranks"][0]["span_us"], 15);
}

TEST(Cli, ReplaysAModelWithTheFusionsOfItsTrace) {
  // On the faster link `predict` would choose other fusions.
  const auto run = Scratch().run(
      "fusesim predict model --config llama-3.1-8b --tp 4 --pp 2 --dp 2 --phase train --batch 4 --seq 4096 --trace "
      "t.json "
      "> /dev/null && fusesim replay t.json --set link.bandwidth=1.2x --json");
  EXPECT_THAT(Json::parse(run.out)["speedup"].get<double>(), testing::AllOf(testing::Gt(1), testing::Lt(1.2)));
}

TEST(Cli, WorksWhenCopiedElsewhere) {
  const auto run = Scratch().run(
      "cp $(which fusesim fusesim-engine fusesim-bench) . && PATH= ./fusesim predict reduce --bytes 1MB --system "
      "a800-sxm");
  EXPECT_EQ(run.status, 0) << run.err;
}

}  // namespace
}  // namespace fusesim::test
