#include <filesystem>

#include "fusesim/base/files.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

/// Two GPUs each run a GEMM that a thread of its own launches in step 3, and then an all-reduce.
std::string xla_trace() { return read_text_file(source_path("tests/fuzz/seeds/trace/xla.json"), 10'000); }

TEST(Xla, GivesEachGpuItsLaunchesAndTheSteps) {
  const Trace trace = read_texts({xla_trace()}).trace;
  // The trace begins with the step, at 1 us. The GEMMs run from 10 to 40 and from 11 to 51.
  EXPECT_THAT(step_windows(trace, 3), ElementsAre(Range{9'000, 39'000}, Range{10'000, 50'000}));
  ASSERT_EQ(trace.collectives.size(), 1);
  EXPECT_EQ(trace.collectives.front().op, "all-reduce");
  EXPECT_EQ(trace.collectives.front().transfer_ns, 19'000);
}

TEST(Xla, AFolderIsReadAsJaxWritesIt) {
  const Scratch scratch;
  const std::string run = "plugins/profile/2026_01_02_03_04_05/";
  std::filesystem::create_directories(scratch.path(run));
  for (const char* name : {"a.trace.json.gz", "perfetto_trace.json.gz"}) scratch.write(run + name, xla_trace());
  scratch.write(run + "a.xplane.pb", "\n\x05");
  std::vector<std::string> warnings;
  EXPECT_EQ(read_trace({scratch.path("")}, {}, warnings).ranks.size(), 2);
  EXPECT_THAT(warnings, testing::IsEmpty());
  scratch.write(run + "b.xplane.pb", "\n\x05");
  EXPECT_THAT(error_of([&] { read_trace({scratch.path("")}, {}, warnings); }),
              AllOf(HasSubstr("b.xplane.pb"), HasSubstr("xprof")));
}

TEST(Xla, SaysThatATpuIsNotAnalysed) {
  const std::string text = R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"/device:TPU:0"}},
    {"ph":"M","pid":1,"tid":3,"name":"thread_name","args":{"name":"XLA Ops"}},
    {"ph":"X","pid":1,"tid":3,"ts":1,"dur":5,"name":"fusion.1"}])";
  EXPECT_THAT(read_texts({text}).warnings, ElementsAre(HasSubstr("TPU")));
}

}  // namespace
}  // namespace fusesim::test
