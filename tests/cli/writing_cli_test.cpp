#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <random>

#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

constexpr const char* small_op = "gemm-rs --m 64 --n 64 --k 64 --ranks 2 --schedule ring";

class Writing : public testing::Test {
 protected:
  void SetUp() override {
    scratch.write("mine.json", R"({"format": "fusesim-system", "version": 1, "base": "h100-sxm"})");
    scratch.write("times.csv", "op,ranks,bytes,time_us\nall-reduce,8,1048576,30\nall-reduce,8,67108864,330\n");
    ASSERT_EQ(scratch.run(fmt::format("fusesim predict {} --trace profile.json", small_op)).status, 0);
  }

  /// Each command that writes one file, with OUT for its name.
  static std::vector<std::string> writers() {
    return {fmt::format("predict {} --system mine.json --trace OUT", small_op),
            "sweep all-reduce --bytes 1MiB:64MiB:x2 --ranks 2:8 --system mine.json --csv OUT",
            "sweep all-reduce --bytes 1MiB:64MiB:x2 --ranks 2:8 --system mine.json --jsonl OUT",
            "sweep all-reduce --bytes 1MiB:64MiB:x2 --ranks 2:8 --system mine.json --report OUT",
            "shard mm --shapes 64x64 64x64 --placements S0 S0 --mesh 2 --system mine.json --trace OUT",
            "calibrate times.csv --base mine.json --name fitted -o OUT",
            "calibrate times.csv --base mine.json -o fitted.json --report OUT",
            "systems mine.json -o OUT",
            "replay profile.json --system mine.json --trace OUT",
            fmt::format("run {} --system mine.json --trace OUT", small_op)};
  }

  static std::string into(std::string command, const std::string& file) {
    return "fusesim " + command.replace(command.find("OUT"), 3, file);
  }

  Scratch scratch;
};

TEST_F(Writing, NeverReplacesAnInputOrAProtectedFile) {
  scratch.run("ln -s mine.json soft; ln mine.json hard; echo mine > locked; chmod 444 locked");
  for (const std::string& command : writers()) {
    for (const char* file : {"mine.json", "./soft", "hard"})
      EXPECT_THAT(scratch.run(into(command, file)).err, HasSubstr("is also an input")) << command;
    EXPECT_THAT(scratch.run(into(command, "locked")).err, HasSubstr("write-protected")) << command;
  }
  scratch.write("child.json", R"({"format": "fusesim-system", "version": 1, "base": "mine.json"})");
  scratch.write("study.json", R"({"op": "all-reduce", "flags": {"bytes": "1MiB", "system": "child.json"}})");
  for (const char* command : {"replay profile.json --trace profile.json", "systems child.json -o mine.json",
                              "sweep study.json --csv mine.json", "bench --table times.csv -o times.csv",
                              "calibrate . --base h100-sxm -o times.csv"})
    EXPECT_EQ(scratch.run(fmt::format("fusesim {}", command)).status, 2) << command;
  EXPECT_EQ(scratch.read("mine.json"), R"({"format": "fusesim-system", "version": 1, "base": "h100-sxm"})");
  EXPECT_EQ(scratch.read("locked"), "mine\n");
}

TEST_F(Writing, LeavesFilesAloneThatTheCommandDidNotName) {
  for (const char* name : {"rows.csv.partial", "rows.csv.progress"}) {
    scratch.write(name, "notes");
    EXPECT_THAT(scratch.run("fusesim sweep all-reduce --bytes 1,2 --csv rows.csv --restart").err,
                HasSubstr("move that file"));
    EXPECT_EQ(scratch.read(name), "notes");
    EXPECT_EQ(scratch.run(fmt::format("rm {}; ls | grep -c rows", name)).out, "0\n");
  }
  const std::string run = fmt::format("fusesim run {} --save tensors", small_op);
  EXPECT_EQ(scratch.run(fmt::format("{0} && {0} && {0} --inputs tensors", run)).status, 0);
  const std::string before = scratch.run("rm tensors/input_rank_0.npy; cksum tensors/*").out;
  EXPECT_THAT(scratch.run(run + " --seed 1").err, HasSubstr("is there already"));
  EXPECT_EQ(scratch.run("cksum tensors/*").out, before);
}

TEST_F(Writing, AddsToWhereStandardOutputGoes) {
  for (const char* name : {"/dev/stdout", "/dev/fd/1", "log"}) {
    scratch.write("log", "before\n");
    scratch.run(fmt::format("fusesim predict {} --trace {} >> log", small_op, name));
    EXPECT_THAT(scratch.read("log"),
                AllOf(testing::StartsWith("before\n"), HasSubstr(scratch.read("profile.json")), HasSubstr("speed-up")));
  }
}

TEST_F(Writing, RunsSideBySideLoseNoRow) {
  scratch.run(fmt::format("for i in $(seq 12); do fusesim run {} --csv runs.csv --repeats 1 & done; wait", small_op));
  EXPECT_EQ(Json::parse(scratch.run("fusesim validate runs.csv --json").out)["tables"][0]["rows"], 2 * 12);
}

TEST_F(Writing, AKillOrASecondRunLeavesTheOldFileOrTheWholeNewOne) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed): tests are seeded.
  std::vector<std::string> commands = writers();
  commands.emplace_back("bench --only launch --budget 0.2 -o OUT");
  for (const std::string& command : commands) {
    const auto began = std::chrono::steady_clock::now();
    ASSERT_EQ(scratch.run("rm -f out*; " + into(command, "out")).status, 0) << command;
    const double seconds = Seconds(std::chrono::steady_clock::now() - began).count();
    const std::string whole = scratch.read("out");
    const bool is_timed = command.starts_with("run") || command.starts_with("bench");
    const auto is_whole = [&](const std::string& text) { return is_timed ? Json::accept(text) : text == whole; };
    for (int attempt = 0; attempt < 4; ++attempt) {
      const bool has_old = attempt % 2 == 0;
      scratch.run(fmt::format("{}; timeout -s KILL {:.4f} {} || true", has_old ? "echo old > out" : "rm -f out",
                              std::uniform_real_distribution(0.3, 1.1)(random) * seconds, into(command, "out")));
      const std::string left = scratch.run("cat out").out;
      EXPECT_TRUE(left == (has_old ? "old\n" : "") || is_whole(left)) << command;
      EXPECT_TRUE(!left.empty() || scratch.run("test -e out").status != 0) << command;
    }
    scratch.run(fmt::format("{0} & {0} & wait", into(command, "out")));
    EXPECT_TRUE(is_whole(scratch.read("out"))) << command;
  }
}

TEST_F(Writing, AnInterruptedBenchKeepsItsResultsApart) {
  scratch.write("bench.json", "finished");
  // Without --foreground, timeout also signals the group, and a second signal ends the run at once.
  const Json answer = Json::parse(
      scratch.run("timeout --foreground -s INT 2 fusesim bench --only sum --budget 30 -o bench.json --json").out);
  EXPECT_EQ(scratch.read("bench.json"), "finished");
  EXPECT_EQ(answer["output"], "bench.json.partial");
  EXPECT_EQ(Json::parse(scratch.read("bench.json.partial"))["context"]["host_name"], "");
}

TEST_F(Writing, PassesOnNoAbsolutePath) {
  const std::string folder = scratch.path("a folder");
  scratch.run(
      "mkdir 'a folder' 'a folder/other'; cp mine.json times.csv profile.json 'a folder'; cp mine.json 'a "
      "folder/other'");
  std::vector<std::string> commands = writers();
  commands.push_back(fmt::format("run {} --system cpu.json --csv OUT", small_op));
  scratch.write("a folder/cpu.json", R"({"format": "fusesim-system", "version": 1, "base": "cpu"})");
  for (const std::string& command : commands) {
    const std::string file = command.ends_with("--report OUT") ? "out.html" : "out.csv";
    std::string line;
    for (const std::string& word : split(into(command, file), " ")) {
      const bool is_a_file = word == file || word.ends_with(".json") || word.ends_with(".csv");
      line += (is_a_file ? shell_word(fmt::format("{}/{}", folder, word)) : word) + " ";
    }
    ASSERT_EQ(scratch.run("rm -f 'a folder/out.csv'; " + line).status, 0) << line;
    EXPECT_THAT(scratch.read("a folder/" + file), testing::Not(HasSubstr(scratch.path("")))) << line;
  }
  EXPECT_EQ(scratch.run("fusesim validate 'a folder/out.csv'").status, 0);
  scratch.run(fmt::format(
      "fusesim sweep all-reduce --bytes 1 --system '{0}/mine.json,{0}/other/mine.json' --csv two.csv", folder));
  EXPECT_THAT(scratch.read("two.csv"), AllOf(HasSubstr(",a folder/mine.json,"), HasSubstr(",other/mine.json,")));
}

TEST(Run, NamesMemoryUnderALimitOnVirtualMemory) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "sanitizers reserve terabytes";
#endif
  const auto result =
      Scratch().run("ulimit -v 2000000; timeout 20 fusesim run ag-gemm --m 64 --n 64 --k 64 --ranks 16");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("virtual memory"));
}

}  // namespace
}  // namespace fusesim::test
