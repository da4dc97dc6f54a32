#include <fmt/core.h>

#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/viewer/browsing.hpp"
#include "fusesim/viewer/descriptions.hpp"

namespace fusesim::test {
namespace {

using namespace viewer;

Activity activity_named(const viewer::Run& run, const std::string& name) {
  std::optional<Activity> found;
  run.timeline().for_each_slice(0, [&](SliceId id, const Slice& slice) {
    if (run.timeline().names[slice.name] == name) found = run.activity_of(id);
  });
  return found.value();
}

TEST(Activities, TellKernelsAndFramesOfAProfileApart) {
  using enum Activity;
  const std::vector<std::pair<std::string, Activity>> kernels{{"nvjet_tst_64x64_TNT", gemm},
                                                              {"flash_fwd_kernel", attention},
                                                              {"fused_moe_kernel", experts},
                                                              {"elementwise_kernel", other_compute},
                                                              {"ncclDevKernel_AllReduce_Sum", all_reduce},
                                                              {"ncclDevKernel_AllGather_RING", all_gather},
                                                              {"ncclDevKernel_ReduceScatter_Sum", reduce_scatter},
                                                              {"deep_ep::intranode::dispatch", all_to_all},
                                                              {"ncclDevKernel_SendRecv", send_receive}};
  const std::vector<std::pair<std::string, Activity>> frames{{"aten::mm", host_op},
                                                             {"hipGraphLaunch", launch},
                                                             {"cuLaunchKernel", launch},
                                                             {"cudaStreamSynchronize", synchronisation},
                                                             {"torch/cuda/__init__.py(9): synchronize", python},
                                                             {"custom range", annotation}};
  std::vector<std::string> events;
  events.reserve(kernels.size() + frames.size());
  const auto now = [&] { return real(std::ssize(events)); };
  for (const auto& [name, activity] : kernels) events.push_back(kernel_event(name, 7, now(), now() + 1));
  for (const auto& [name, activity] : frames) events.push_back(host_event(name, now(), now() + 1));
  const auto run = run_of_events(events);
  for (const auto& [name, activity] : kernels) EXPECT_EQ(activity_named(*run, name), activity) << name;
  for (const auto& [name, activity] : frames) EXPECT_EQ(activity_named(*run, name), activity) << name;
  EXPECT_TRUE(run->shown[static_cast<size_t>(attention)]);
  EXPECT_FALSE(run->shown[static_cast<size_t>(copy)]);
}

TEST(Activities, TellTheKernelsOfAModelApart) {
  Session session({});
  session.question = Question::of("model", {{"config", "mixtral-8x7b"},
                                            {"tp", "1"},
                                            {"dp", "2"},
                                            {"ep", "2"},
                                            {"batch", "1"},
                                            {"seq", "512"},
                                            {"schedule", "serial"}});
  session.ask();
  session.wait();
  ASSERT_EQ(session.outcome.error, "");
  const viewer::Run& run = *session.outcome.runs.front();
  EXPECT_EQ(activity_named(run, "attention"), Activity::attention);
  EXPECT_EQ(activity_named(run, "attention-out"), Activity::gemm);
  EXPECT_EQ(activity_named(run, "experts up"), Activity::experts);
  EXPECT_EQ(activity_named(run, "rope"), Activity::other_compute);
  EXPECT_TRUE(run.shown[static_cast<size_t>(Activity::all_to_all)]);
  EXPECT_TRUE(run.diagnosis.verdict);
}

TEST(HostLineProperty, HasTheInnermostFrameNearestToTheDevice) {
  for_all([] {
    constexpr int64_t length = 60;
    Timeline timeline;
    const std::array names{timeline.names.add("range"), timeline.names.add("aten::mm"),
                           timeline.names.add("cudaLaunchKernel")};
    timeline.ranks.push_back({0, "rank 0", std::vector<Track>(draw(1, 3), {.on_device = false})});
    for (Track& track : timeline.ranks[0].tracks) {
      const std::function<void(Range)> fill = [&](Range time) {
        for (int64_t start = time.begin + draw(1, 5); start < time.end; start += draw(0, 5)) {
          const Range frame{start, draw(start + 1, time.end)};
          track.slices.push_back({frame.begin, frame.end, SliceKind::host, names.at(draw(0, 2))});
          fill(frame);
          start = frame.end;
        }
      };
      fill({0, length});
      nest(track);
    }
    const viewer::Run run(std::move(timeline));
    const std::vector<HostStretch>& line = run.ranks[0].host_line;
    for (int64_t now = 0; now < length; ++now) {
      std::optional<Activity> nearest;
      for (int track = 0; track < std::ssize(run.timeline().ranks[0].tracks); ++track) {
        // Frames nest, so the last to begin of those that hold a moment is the innermost.
        std::optional<Activity> innermost;
        run.timeline().for_each_slice(0, [&](SliceId id, const Slice& slice) {
          if (id.track == track && slice.time().contains(now)) innermost = run.activity_of(id);
        });
        nearest = std::max(nearest, innermost);
      }
      const auto holds = [&](const HostStretch& stretch) { return stretch.time.contains(now); };
      expect(std::ranges::count_if(line, holds) == (nearest ? 1 : 0), "a moment has no frame, or several");
      expect(!nearest || std::ranges::find_if(line, holds)->activity == nearest, "a moment has the wrong frame");
    }
  });
}

TEST(Steps, TheViewOpensOnTheWholeStepOfMedianLength) {
  // Each step has a millisecond. Step 1 warms up, 2 to 4 compute for 100 us, 5 is cut short, and 6 launches nothing.
  std::vector<std::string> events{host_event("ProfilerStep#6", 6000, 6010)};
  int launches = 0;
  for (const auto& [step, each_us, second_us] :
       {std::array{1, 300, 600}, {2, 50, 300}, {3, 50, 100}, {4, 50, 200}, {5, 5, 20}}) {
    events.push_back(host_event(fmt::format("ProfilerStep#{}", step), 1000 * step, 1000 * step + 990));
    for (const int start : {1000 * step + 10, 1000 * step + second_us}) {
      events.push_back(launch_event(start - 5, ++launches));
      events.push_back(kernel_event("gemm", 7, start, start + each_us, launches));
    }
  }
  Browser browser;
  browser.open({run_of_events(events)});
  // The whole steps last 890, 340, 140 and 240 us, and the lower median is step 4's. The view adds 2% on each side.
  EXPECT_EQ(browser.step(), 4);
  EXPECT_NEAR(browser.camera.length_ns(), 1.04 * 240'000, 1e-6);
  browser.show_next_step(false);
  EXPECT_EQ(browser.step(), 3);
  EXPECT_NEAR(browser.camera.length_ns(), 1.04 * 140'000, 1e-6);
  browser.fit();
  EXPECT_EQ(browser.step(), std::nullopt);
}

TEST_F(Browsing, SumsSortsAndGoesToKernels) {
  const viewer::Run& run = *browser.scene.runs()[0];
  std::vector<KernelRow> rows = run.kernel_table;
  const auto names = [&] {
    std::vector<std::string> all(rows.size());
    std::ranges::transform(rows, all.begin(), &KernelRow::name);
    return all;
  };
  // The first GEMMs take 100 and 200 us, the all-reduces 150 and 50, and the second GEMMs 40 and 50.
  EXPECT_THAT(names(), testing::ElementsAre("first_gemm", "ncclKernel_SendRecv_RING", "second_gemm"));
  EXPECT_EQ(rows[1].activity, Activity::all_reduce);
  EXPECT_EQ(rows[1].calls, 2);
  EXPECT_EQ(rows[1].mean_ns(), 100'000);
  EXPECT_DOUBLE_EQ(rows[1].share, 200.0 / 590);
  EXPECT_EQ(run.busy_ns.at(Activity::gemm), 390'000);
  sort_kernels(rows, KernelColumn::mean, false);
  EXPECT_THAT(names(), testing::ElementsAre("second_gemm", "ncclKernel_SendRecv_RING", "first_gemm"));
  sort_kernels(rows, KernelColumn::kind, false);
  EXPECT_THAT(names(), testing::ElementsAre("ncclKernel_SendRecv_RING", "second_gemm", "first_gemm"));

  browser.show_time({0, 20'000});
  for (const char* call : {"second_gemm on 0", "second_gemm on 1", "second_gemm on 0"}) {
    browser.go_to_kernel(rows[1]);
    EXPECT_EQ(selected(), call);
    EXPECT_TRUE(browser.camera.time().contains(280'000));
  }
}

TEST_F(Browsing, SaysWhatEachRankLosesMostTo) {
  // Of 300 us, rank 0 has 150 exposed and rank 1 has 50.
  EXPECT_EQ(figure_of(browser.scene, {RowKey::Kind::rank, 0, 0}), "exposed 50%");
  EXPECT_EQ(figure_of(browser.scene, {RowKey::Kind::rank, 0, 1}), "exposed 17%");
  browser.open({run_of_events({kernel_event("gemm", 7, 0, 10), kernel_event("gemm", 7, 90, 100)})});
  EXPECT_EQ(figure_of(browser.scene, {RowKey::Kind::rank}), "idle 80%");
}

}  // namespace
}  // namespace fusesim::test
