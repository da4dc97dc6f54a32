#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

constexpr const char* small = "fusesim sweep gemm-rs --m 256:4096:x2 --n 8192 --k 28672 --ranks 2,4,8";

TEST(Sweep, GivesPredictsRowsAsATableThatIsNoMeasurement) {
  const Scratch scratch;
  const Json sweep = Json::parse(scratch.run(fmt::format("{} --csv rows.csv --jsonl rows.jsonl --json", small)).out);
  ASSERT_EQ(sweep["rows"].size(), 15 * 7);
  EXPECT_EQ(split(scratch.read("rows.jsonl"), "\n").size(), 15 * 7);
  EXPECT_EQ(split(scratch.read("rows.csv"), "\n").size(), 1 + 15 * 7);
  const Json one = Json::parse(scratch.run("fusesim predict gemm-rs --m 256 --n 8192 --k 28672 --ranks 2 --json").out);
  EXPECT_NEAR(sweep["rows"][0]["time_us"], one["serial_us"], 0.01);
  for (const char* command : {"fusesim validate . --system h100-sxm", "fusesim calibrate rows.csv -o x"})
    EXPECT_THAT(scratch.run(command).err, HasSubstr("fusesim's predictions"));
  EXPECT_EQ(scratch.run("ls").out, "rows.csv\nrows.jsonl\n");
}

TEST(Sweep, GivesAReasonWhereAPointHasNoTime) {
  const Scratch scratch;
  const auto run = scratch.run("fusesim sweep ag-gemm --m 0,64,8000000 --n 8192 --k 8192 --schedule ring --json");
  ASSERT_EQ(run.status, 0);
  const Json rows = Json::parse(run.out)["rows"];
  EXPECT_THAT(rows[0]["error"], HasSubstr("--m"));
  EXPECT_GT(rows[1]["time_us"], 0);
  EXPECT_THAT(rows[2]["error"], HasSubstr("does not fit"));

  scratch.write("kept.csv", "precious\n");
  for (const char* bad :
       {"--m 0 --n 8 --k 8", "--m 1:2000 --n 1:2000 --k 8", "--m 8 --n 8 --k 8 --set link.bandwith=1x,2x",
        "--m 8 --part 0/2", "--m 8 --n 8 --k 8 --jsonl ./kept.csv"}) {
    EXPECT_EQ(scratch.run(fmt::format("fusesim sweep ag-gemm {} --csv kept.csv", bad)).status, 2) << bad;
    EXPECT_EQ(scratch.read("kept.csv"), "precious\n");
  }
}

TEST(Sweep, HasTheSameRowsOnThreadsInPartsAndUnderMpi) {
  const Scratch scratch;
  ASSERT_EQ(scratch.run(fmt::format("{0} --csv one.csv --threads 1 && {0} --csv five.csv --threads 5", small)).status,
            0);
  EXPECT_EQ(scratch.read("five.csv"), scratch.read("one.csv"));
  scratch.run(fmt::format("for i in 1 2 3 4; do {} --part $i/4 --csv part$i.csv; done", small));
  EXPECT_EQ(scratch.run("tail -q -n +2 part?.csv | sort").out, scratch.run("tail -n +2 one.csv | sort").out);
  if (scratch.run("command -v fusesim-mpi").status != 0) GTEST_SKIP() << "built without MPI";
  const auto run = scratch.run(fmt::format("mpirun --allow-run-as-root --oversubscribe -np 3 {} --csv mpi.csv", small));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(scratch.read("mpi.csv"), scratch.read("one.csv"));
}

/// Kills a sweep once it has saved rows. It cannot end first on any machine, since its rows also go to a pipe that
/// fills.
void kill_midway(const Scratch& scratch, const std::string& sweep) {
  scratch.run(fmt::format(
      "mkfifo pipe; exec 3<> pipe; {} --jsonl pipe & timeout 60 head -c 12000 <&3; kill -9 $!; wait", sweep));
}

TEST(Sweep, GoesOnAfterAKillWithNoRowLostOrDoubled) {
  const Scratch scratch;
  const std::string sweep = "fusesim sweep gemm-rs --m 8:16000:8 --n 8192 --k 28672 --threads 1";
  ASSERT_EQ(scratch.run(sweep + " --csv whole.csv --report whole.html").status, 0);
  kill_midway(scratch, sweep + " --csv cut.csv");
  EXPECT_NE(scratch.run("test -e cut.csv").status, 0);
  ASSERT_LT(scratch.read("cut.csv.partial").size(), scratch.read("whole.csv").size());
  // The files are truncated as if the kill had come in the middle of a line.
  scratch.run("truncate -s -30 cut.csv.progress; truncate -s -7 cut.csv.partial");
  EXPECT_THAT(scratch.run(sweep + " --csv cut.csv --dtype fp8").err, HasSubstr("--restart"));
  EXPECT_THAT(scratch.run(sweep + " --csv cut.csv").err, HasSubstr("Going on after"));
  EXPECT_EQ(scratch.read("cut.csv"), scratch.read("whole.csv"));
}

// The GEMMs take 2000 us / ranks, and the shards of the other ranks have 100 MB x (ranks - 1) / ranks.
constexpr const char* inverse_sweep =
    "fusesim sweep ag-gemm --system ideal --ranks 2,4,8 --m 10000 --n 2000 --k 5000 --schedule serial --least "
    "link.bandwidth --goal time=600us";

TEST(Sweep, AnswersAnInverseQuestionAtEachPoint) {
  const Scratch scratch;
  const Json sweep = Json::parse(scratch.run(inverse_sweep + std::string(" --json --csv rows.csv")).out);
  const Json& rows = sweep["rows"];
  ASSERT_EQ(rows.size(), 3);
  EXPECT_TRUE(rows[0]["least_value"].is_null());
  EXPECT_EQ(rows[0]["binding_key"], "device.flops");
  EXPECT_NEAR(rows[1]["least_value"].get<double>() / (75e6 / 100e-6), 1, 1.5e-3);
  EXPECT_NEAR(rows[2]["least_value"].get<double>() / (87.5e6 / 350e-6), 1, 1.5e-3);
  EXPECT_NEAR(rows[2]["exposed_share"], 350.0 / 600, 1e-3);
  EXPECT_NEAR(rows[2]["mfu"], 250.0 / 600, 1e-3);
  EXPECT_EQ(sweep["least_values"][2]["value"], rows[2]["least_value"]);
  // On `ideal` nothing is in doubt.
  EXPECT_EQ(sweep["least_values"][2]["low"], rows[2]["least_value"]);
  EXPECT_EQ(rows[2]["least_high"], rows[2]["least_value"]);
  EXPECT_THAT(scratch.read("rows.csv"),
              AllOf(HasSubstr("note,exposed_share,mfu,least_knob,least_value"), HasSubstr(",device.flops,no,,\n")));
  EXPECT_THAT(scratch.run(inverse_sweep).out, AllOf(HasSubstr("out of reach"), HasSubstr("device.flops binds")));

  scratch.write("study.json", R"({"op": "ag-gemm", "least": "link.bandwidth", "goal": "time=600us", "flags":
      {"system": "ideal", "ranks": [2, 4, 8], "m": 10000, "n": 2000, "k": 5000, "schedule": "serial"}})");
  EXPECT_EQ(Json::parse(scratch.run("fusesim sweep study.json --json").out)["rows"], rows);
  for (const char* bad : {"--set link.bandwidth=1x,2x", "--least m", "--goal tokens=1"})
    EXPECT_EQ(scratch.run(fmt::format("fusesim sweep study.json {}", bad)).status, 2) << bad;
  EXPECT_EQ(scratch.run(fmt::format("{} --goal pays", small)).status, 2);
}

TEST(Sweep, HasTheSameLeastValuesUnderMpi) {
  const Scratch scratch;
  if (scratch.run("command -v fusesim-mpi").status != 0) GTEST_SKIP() << "built without MPI";
  const std::string sweep =
      "fusesim sweep all-gather --ranks 2,4,8 --least bytes --goal time=10ms --set device.memory_size=1GB,80GB --json";
  const auto run = scratch.run("timeout 300 mpirun --allow-run-as-root --oversubscribe -np 3 " + sweep);
  ASSERT_EQ(run.status, 0) << run.err;
  const Json answers = Json::parse(run.out)["least_values"];
  EXPECT_EQ(answers, Json::parse(scratch.run(sweep).out)["least_values"]);
  EXPECT_EQ(answers[0]["ends_at_memory"], true);
  EXPECT_LT(answers[5]["low"], answers[5]["value"]);
  EXPECT_GT(answers[5]["high"], answers[5]["value"]);
}

TEST(Sweep, DoesNotWarnOfTheReferenceInAList) {
  const Scratch scratch;
  const auto warnings_with = [&](const char* setting) {
    const auto run = scratch.run(fmt::format("fusesim sweep all-gather --bytes 64MiB --json --set {}", setting));
    return Json::parse(run.out)["warnings"].dump();
  };
  for (const char* setting : {"link.bandwidth=0.5x,1x", "link.bandwidth=225GB/s,450GB/s"})
    EXPECT_THAT(warnings_with(setting), Not(HasSubstr("no effect")));
  EXPECT_THAT(warnings_with("network.bandwidth=1x,2x"), AllOf(HasSubstr("=2x has no effect"), Not(HasSubstr("=1x"))));
}

TEST(Sweep, KeepsLeastValuesInPartsAndAfterAStop) {
  const Scratch scratch;
  scratch.run(fmt::format("{0} --csv whole.csv --threads 3; for i in 2 1; do {0} --part $i/2 --csv parts.csv; done",
                          inverse_sweep));
  ASSERT_THAT(scratch.read("whole.csv"), HasSubstr("link.bandwidth"));
  EXPECT_EQ(scratch.read("parts.csv"), scratch.read("whole.csv"));

  const std::string sweep =
      "fusesim sweep gemm-rs --m 256:49152:256 --n 8192 --k 28672 --schedule serial --least link.bandwidth ";
  scratch.run(sweep + "--goal exposed=20% --csv long.csv");
  kill_midway(scratch, sweep + "--goal exposed=20% --csv cut.csv --threads 1");
  EXPECT_THAT(scratch.run(sweep + "--goal exposed=10% --csv cut.csv").err, HasSubstr("--restart"));
  EXPECT_THAT(scratch.run(sweep + "--goal exposed=20% --csv cut.csv").err, HasSubstr("Going on after"));
  EXPECT_EQ(scratch.read("cut.csv"), scratch.read("long.csv"));
}

TEST(Sweep, KeepsUsersTextAsText) {
  const Scratch scratch;
  scratch.write("study.json",
                "\xef\xbb\xbf"
                R"({"Title": "<script>", "op": "gemm-ar", "flags": {"M": [64, 8192], "n": 4096, "k": 4096},
      "variants": [{"name": "<b>"}, {"name": "x", "flags": {"system": "=1+cmd"
}
}]
})");
  ASSERT_EQ(scratch.run("fusesim sweep study.json --csv rows.csv --report page.html").status, 0);
  EXPECT_THAT(scratch.read("page.html"),
              AllOf(Not(HasSubstr("<script")), Not(HasSubstr("<b>")), HasSubstr("&#60;b&#62;")));
  EXPECT_THAT(scratch.read("rows.csv"), HasSubstr(", =1+cmd"));
}

class WorkedStudies : public testing::Test {
 protected:
  Json run(const std::string& name) const {
    const auto result =
        scratch.run(fmt::format("fusesim sweep {} --json --report page.html", source_path("examples/" + name)));
    EXPECT_THAT(scratch.read("page.html"),
                AllOf(HasSubstr("<svg"), HasSubstr("The best schedule"), HasSubstr(name), Not(HasSubstr("http"))));
    Json document = Json::parse(result.out);
    for (const Json& row : document["rows"]) EXPECT_FALSE(row.contains("error")) << row;
    return document;
  }

  static double time_of(const Json& document, const Json& wanted) {
    for (const Json& row : document["rows"]) {
      Json merged = row;
      merged.update(wanted);
      if (merged == row) return row["time_us"];
    }
    return std::nan("");
  }

  Scratch scratch;
};

TEST_F(WorkedStudies, AsyncTpPaysOnlyForManyTokens) {
  const Json found = run("async-tp-break-even.json")["break_evens"];
  ASSERT_EQ(found.size(), 3);
  for (const Json& each : found)
    EXPECT_TRUE(each["starts_to_pay"] == true && each["about"] > 256 && each["about"] < 16384) << each;
}

TEST_F(WorkedStudies, DeepSeeksDecodeGetsFasterWithFewerExpertsARank) {
  const Json document = run("deepseek-v3-scaling.json");
  EXPECT_LT(time_of(document, {{"tokens", 128}, {"ranks", 64}}), time_of(document, {{"tokens", 128}, {"ranks", 8}}));
}

TEST_F(WorkedStudies, AB200BuysMoreThanAWiderLink) {
  const Json document = run("b200-or-wider-link.json");
  const auto serial_on = [&](const char* variant) { return time_of(document, {{"m", 8192}, {"variant", variant}}); };
  EXPECT_LT(serial_on("B200"), serial_on("H100, twice the link"));
  EXPECT_LT(serial_on("H100, twice the link"), serial_on("H100"));
}

TEST(Sweep, CarriesTheWarningsOfPredict) {
  const Scratch scratch;
  const std::string flags = " all-reduce --ranks 12 --bytes 64GiB --set device.flops=2x";
  const Json warnings = Json::parse(scratch.run("fusesim predict --json" + flags).out)["warnings"];
  ASSERT_GE(warnings.size(), 3);
  const Json sweep = Json::parse(scratch.run("fusesim sweep --json --csv r.csv --report r.html" + flags).out);
  EXPECT_EQ(sweep["warnings"], warnings);
  EXPECT_EQ(sweep["rows"][0]["warnings"], warnings);
  for (const std::string& text :
       {scratch.read("r.csv"), scratch.read("r.html"), scratch.run("fusesim sweep" + flags).err})
    EXPECT_THAT(text, HasSubstr("the last node holds only 4 of 8 ranks"));
}

TEST(Sweep, PartsThatShareAFileMakeTheWholeSweepsFile) {
  const Scratch scratch;
  for (const std::string sweep : {small, "fusesim sweep all-reduce --ranks 2:16:x2 --bytes 1MiB,2MiB --weak bytes"}) {
    scratch.run(sweep + " --csv whole.csv --jsonl whole.jsonl");
    scratch.run("rm -f parts.*");
    // A part that runs again counts once.
    scratch.run(fmt::format("for i in 3 1 2; do {0} --part $i/3 {1} & done; wait; {0} --part 2/3 {1}", sweep,
                            "--csv parts.csv --jsonl parts.jsonl"));
    EXPECT_EQ(scratch.read("parts.csv"), scratch.read("whole.csv"));
    EXPECT_EQ(scratch.read("parts.jsonl"), scratch.read("whole.jsonl"));
    EXPECT_EQ(scratch.run("ls -A | grep -c -e whole -e parts").out, "4\n");
  }
  const std::string before = scratch.read("parts.jsonl");
  scratch.run("fusesim sweep reduce --bytes 1,2 --part 1/2 --jsonl parts.jsonl");
  EXPECT_THAT(scratch.read("parts.jsonl"), AllOf(HasSubstr(before), HasSubstr(R"("op":"reduce")")));
  EXPECT_THAT(scratch.run("fusesim sweep reduce --bytes 1,2 --part 1/2 --csv parts.csv").err,
              HasSubstr("other columns"));
  scratch.write("times.csv", "op,bytes,time_us\nreduce,1,2\n");
  EXPECT_THAT(scratch.run("fusesim sweep reduce --bytes 1 --csv times.csv").err, HasSubstr("holds measurements"));
}

}  // namespace
}  // namespace fusesim::test
