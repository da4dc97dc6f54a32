#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "fusesim/base/json.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

/// The real window on an X server of its own, driven by real key and mouse events.
class Window : public testing::Test {
 protected:
  void SetUp() override {
    if (scratch.run("for program in fusesim-view Xvfb xdotool; do command -v $program; done").status != 0) {
      GTEST_SKIP() << "this needs the viewer, Xvfb and xdotool";
    }
    scratch.run(
        "Xvfb -displayfd 3 -screen 0 1600x900x24 -nolisten tcp 3> display > server.log 2>&1 & echo $! > server.pid");
    ASSERT_TRUE(eventually([&] { return scratch.read("display").ends_with('\n'); })) << scratch.read("server.log");
  }

  void TearDown() override {
    scratch.run("for file in view.pid server.pid; do [ ! -f $file ] || kill $(cat $file) || true; done");
  }

  static bool eventually(const std::function<bool()>& holds) {
    constexpr int most_tries = 1500;
    for (int tries = 0; tries < most_tries && !holds(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return holds();
  }

  void on_display(const std::string& command) const { scratch.run("export DISPLAY=:$(cat display); " + command); }

  void open(const std::string& arguments) {
    on_display(fmt::format("fusesim view {} --state state.json > view.log 2>&1 & echo $! > view.pid", arguments));
    ASSERT_TRUE(eventually([&] { return !scratch.read("state.json").empty(); })) << scratch.read("view.log");
    state = Json::parse(scratch.read("state.json"));
    // With no window manager, keys go to the window under the pointer.
    on_display("xdotool mousemove 800 300");
  }

  /// Runs an xdotool action, and waits until the window shows what is expected.
  testing::AssertionResult after(const std::string& action, const std::function<bool()>& expected) {
    on_display("xdotool " + action);
    if (eventually([&] {
          state = Json::parse(scratch.read("state.json"));
          return expected();
        })) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << action << " left " << state.dump();
  }

  /// The action that clicks a control, which the state names.
  std::string click(const std::string& control) const {
    const Json& place = state.at("controls").at(control);
    return fmt::format("mousemove {} {} sleep 0.2 mousedown 1 sleep 0.1 mouseup 1", place[0].get<int>(),
                       place[1].get<int>());
  }

  void open_late_ranks() {
    const std::vector<std::string> files = late_rank_files();
    scratch.write("0.json", files[0]);
    scratch.write("1.json", files[1]);
    open("0.json 1.json");
  }

  double view(int side) const { return state["view_us"][side]; }
  double length() const { return view(1) - view(0); }
  int x_of(double microseconds) const {
    const double left = state["view_pixels"][0];
    return static_cast<int>(left +
                            (microseconds - view(0)) / length() * (state["view_pixels"][1].get<double>() - left));
  }
  int y_of(size_t row) const { return state["rows"][row]["y"]; }
  bool has_selected(const std::string& name, int rank) const {
    return state["selection"].is_object() && state["selection"]["name"] == name && state["selection"]["rank"] == rank;
  }

  Scratch scratch;
  Json state;
};

TEST_F(Window, FollowsKeysAndTheMouse) {
  ASSERT_NO_FATAL_FAILURE(open_late_ranks());
  EXPECT_EQ(state["step"], 3);
  ASSERT_TRUE(after("key period", [&] { return state["step"] == 4; }));
  ASSERT_TRUE(after(click("previous step"), [&] { return state["step"] == 3; }));
  ASSERT_TRUE(after("mousemove 800 300 key f", [&] { return state["step"].is_null(); }));
  const double whole = length();
  ASSERT_TRUE(after("key w", [&] { return length() < 0.8 * whole; }));
  const double start = view(0);
  ASSERT_TRUE(after("key d", [&] { return view(0) > start + 10; }));
  ASSERT_TRUE(after("click --repeat 3 --delay 30 4", [&] { return length() < 0.4 * whole; }));
  ASSERT_TRUE(after("key f", [&] { return length() == whole; }));

  const char* all_reduce = "ncclKernel_SendRecv_RING";
  ASSERT_TRUE(after(fmt::format("mousemove {} {} sleep 0.2 click 1", x_of(150), y_of(2)),
                    [&] { return has_selected(all_reduce, 0); }));
  ASSERT_TRUE(after("key Left", [&] { return has_selected(all_reduce, 1); }));
  ASSERT_TRUE(after("key Escape", [&] { return state["selection"].is_null(); }));
  ASSERT_TRUE(after(fmt::format("mousemove {} 500 sleep 0.2 mousedown 1 sleep 0.5 mousemove {} 500 sleep 0.5 mouseup 1",
                                x_of(100), x_of(200)),
                    [&] { return state["measure_us"].is_array(); }));
  EXPECT_NEAR(state["measure_us"][0].get<double>(), 100, 1);
  EXPECT_NEAR(state["measure_us"][1].get<double>(), 200, 1);

  ASSERT_TRUE(after("key slash sleep 0.5 type second", [&] { return state["matches"] == 2; }));
  ASSERT_TRUE(after("key Return", [&] { return has_selected("second_gemm", 0); }));
  ASSERT_TRUE(
      after(fmt::format("mousemove 60 {} sleep 0.2 click 1", y_of(0)), [&] { return state["rows"].size() == 5; }));
  ASSERT_TRUE(after(fmt::format("mousemove 60 {} sleep 0.2 click 3", y_of(2)),
                    [&] { return state["rows"].back()["name"] == "rank 1: stream 7"; }));
  ASSERT_TRUE(after("key c", [&] { return state["rows"].dump().find("critical path") != std::string::npos; }));
  ASSERT_TRUE(after("key x", [&] { return state["light"] == "exposed"; }));
  ASSERT_TRUE(after(click("critical path"), [&] { return state["light"] == "critical-path"; }));
  ASSERT_TRUE(after(click("critical path"), [&] { return state["light"] == "all" && state["arrows"] > 0; }));
  ASSERT_TRUE(after("key l", [&] { return state["arrows"] == 0; }));
  ASSERT_TRUE(after("key question", [&] { return state["help"] == true; }));
  on_display("xdotool key q");
  EXPECT_TRUE(
      eventually([&] { return scratch.run("grep -q '^State:.[RSD]' /proc/$(cat view.pid)/status").status != 0; }));
}

TEST_F(Window, SimulatesAgainWhenAKnobIsTurned) {
  ASSERT_NO_FATAL_FAILURE(open("ag-gemm --system ideal --ranks 2 --m 5000 --n 1000 --k 5000 --schedule ring"));
  EXPECT_EQ(state["runs"][1]["time_us"], 750);
  EXPECT_TRUE(after("key bracketright", [&] { return state["runs"][1]["time_us"] == 1500 && state["busy"] == false; }));
}

TEST_F(Window, SortsKernelsAndGoesToThem) {
  ASSERT_NO_FATAL_FAILURE(open_late_ranks());
  EXPECT_EQ(state["kernels"][0], "first_gemm");
  ASSERT_TRUE(after(click("sort by kind"), [&] { return state["kernels"][0] == "ncclKernel_SendRecv_RING"; }));
  ASSERT_TRUE(after(click("sort by mean"), [&] { return state["kernels"][0] == "first_gemm"; }));
  ASSERT_TRUE(after(click("sort by mean"), [&] { return state["kernels"][0] == "second_gemm"; }));
  // The second GEMMs begin at 260 us, which this leaves out of view.
  ASSERT_TRUE(after("mousemove 400 300 key w w w", [&] { return length() < 100 && view(1) < 260; }));
  ASSERT_TRUE(
      after(click("kernel 1"), [&] { return has_selected("second_gemm", 0) && view(0) < 280 && view(1) > 280; }));
  EXPECT_TRUE(after(click("kernel 1"), [&] { return has_selected("second_gemm", 1); }));
}

TEST_F(Window, ReplaysAProfileWithItsWhatIfs) {
  // Ten kernels of 10 us are launched 100 us apart, so the work lasts 910 us, and as a graph about 100.
  std::vector<std::string> events;
  for (int index = 0; index < 10; ++index) {
    events.push_back(launch_event(100 * index, index + 1));
    events.push_back(kernel_event("elementwise_kernel", 7, 100 * index + 5, 100 * index + 15, index + 1));
  }
  scratch.write("0.json", trace_of_rank(0, events, 1, devices_header("NVIDIA H100 80GB HBM3")));
  ASSERT_NO_FATAL_FAILURE(open("0.json"));
  EXPECT_THAT(state["runs"][0]["verdict"][0].get<std::string>(), HasSubstr("bound by the host"));
  const auto shows = [&](size_t runs, double least_us, double most_us) {
    return [=, this] {
      const double time = state["runs"][0]["time_us"];
      return state["busy"] == false && state["runs"].size() == runs && time >= least_us && time <= most_us;
    };
  };
  ASSERT_TRUE(after(click("change 1"), shows(2, 100, 120)));
  EXPECT_EQ(state["runs"][1]["time_us"], 910);
  // Such kernels are bound by memory, which is over twice as fast on a B200.
  ASSERT_TRUE(after(click("system"), [&] { return state["controls"].contains("system b200-sxm"); }));
  ASSERT_TRUE(after(click("system b200-sxm"), shows(2, 30, 95)));
  ASSERT_TRUE(after(click("reset"), shows(1, 910, 910)));
  EXPECT_TRUE(after(click("launch"), shows(2, 100, 120)));
}

TEST(Screenshots, NeedNoDisplayAndAreOfferedWhereThereIsNone) {
  const Scratch scratch;
  if (scratch.run("command -v fusesim-view").status != 0) GTEST_SKIP() << "the viewer is not built";
  const std::string view = "env -u DISPLAY -u WAYLAND_DISPLAY fusesim view all-reduce --bytes 1MiB";
  const auto refused = scratch.run(view);
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("no display"), HasSubstr("--screenshot FILE.png")));
  ASSERT_EQ(scratch.run(view + " --size 640x480 --scale 2 --screenshot a.png").status, 0);
  // The header holds the width, 1280, and the height, 960.
  EXPECT_EQ(scratch.read("a.png").substr(12, 12), std::string("IHDR\0\0\5\0\0\0\3\xc0", 12));
  scratch.run(view + " --size 640x480 --scale 2 --screenshot b.png --critical-path");
  EXPECT_NE(scratch.read("a.png"), scratch.read("b.png"));
  const Json lit = Json::parse(scratch.run(view + " --screenshot c.png --exposed --json").out);
  EXPECT_EQ(lit["light"], "exposed");
  EXPECT_THAT(lit["runs"][0]["verdict"][0].get<std::string>(), HasSubstr("bound by communication"));
  EXPECT_EQ(scratch.run(view + " --screenshot c.png --exposed --critical-path").status, 2);
}

}  // namespace
}  // namespace fusesim::test
