#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/profile/part_fit.hpp"
#include "fusesim/calibration/profile/predicted_parts.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {
namespace profiles {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using enum StepPart;

Profile profile_of(const std::vector<std::string>& texts) {
  const Scratch scratch;
  for (size_t rank = 0; rank < texts.size(); ++rank) scratch.write(fmt::format("{}.json", rank), texts[rank]);
  return read_profile(scratch.path(""), {});
}

PartTimes parts_of_whole(const Profile& profile) { return profiled_parts(profile, profile.trace.work).times; }

double us(const PartTimes& times, StepPart part) { return std::round(1e3 * in_microseconds(times[part].time)) / 1e3; }

/// The kernel that an engine would launch for a simulated task; "" for a later step of a collective.
std::string kernel_for(const std::string& label, SliceKind kind) {
  if (kind == SliceKind::communication) {
    if (label.ends_with(": all-reduce")) return "ncclDevKernel_AllReduce";
    return label.ends_with(": all-gather") ? "ncclDevKernel_AllGather" : "";
  }
  if (label == "attention") return "flash_fwd_kernel";
  if (label == "experts up" || label == "experts down") return "fused_moe_kernel";
  if (label == "top-k" || label.ends_with("by token")) return "moe_sum_kernel";
  if (label.ends_with("norm")) return "rms_norm_kernel";
  const std::set<std::string> products{"qkv", "attention-out", "mlp-up", "mlp-down", "router", "head"};
  return products.contains(label) ? "nvjet_tst_128x128" : "elementwise_kernel";
}

/// What a profiler would record on the first rank of a serial step, which is simulated with all its layers.
std::string simulated_profile(const std::string& line) {
  const Query query = prepared(query_of(line), worker());
  const Simulation step = simulate(query, *query.schedule, worker(), {.repetition = Repetition::written_out});
  const RankTimeline rank = step.timeline(0);
  std::vector<std::pair<std::string, Range>> kernels;
  for (const Slice& slice : rank.tracks.front().slices) {
    if (!is_work(slice.kind)) continue;
    const std::string name = kernel_for(step.labels()[slice.name], slice.kind);
    if (!name.empty()) kernels.emplace_back(name, slice.time());
    kernels.back().second.end = slice.end_ns;
  }
  std::vector<std::string> events;
  events.reserve(kernels.size());
  for (const auto& [name, time] : kernels)
    events.push_back(kernel_event(name, 7, real(time.begin) / 1e3, real(time.end) / 1e3));
  return trace_of_rank(0, events, query.placement.ranks);
}

ProfileComparison compared(const std::string& line, const Profile& profile) {
  return compare_with_profile(prepared(query_of(line), worker()), profile, std::nullopt, worker());
}

PartFit fitted(const std::string& line, const Profile& profile) {
  return fit_parts(prepared(query_of(line), worker()), compared(line, profile), "mine", worker());
}

constexpr const char* mixtral = "model --config mixtral-8x7b --routing balanced --schedule serial --batch 1 ";
constexpr const char* llama = "model --config llama-3.1-8b --schedule serial --batch 1 ";
constexpr const char* stock = " --system h100-sxm";
constexpr const char* changed =
    " --system h100-sxm --set attention.prefill.efficiency=0.5x --set gemm.bf16.efficiency=0.8x"
    " --set grouped.bf16.efficiency=0.7x --set link.bandwidth=0.5x";

TEST(PartsOfAStep, CountEachMomentOnce) {
  // 0-10 GEMM; 10-20 GEMM and norm, 5 each; 20-30 norm; 30-50 all-reduce, which is hidden from 25; 50-60 a copy
  // beside waiting; 60-70 waiting; 70-100 nothing.
  const std::vector<PartSlice> slices{{{-5'000, 20'000}, gemm},
                                      {{10'000, 30'000}, norm},
                                      {{25'000, 50'000}, all_reduce},
                                      {{45'000, 60'000}, copies},
                                      {{50'000, 70'000}, waiting}};
  const PartTimes times = share_out(slices, {0, 100'000});
  EXPECT_THAT((std::array{us(times, gemm), us(times, norm), us(times, all_reduce), us(times, copies),
                          us(times, waiting), us(times, idle)}),
              ElementsAre(15, 15, 20, 10, 10, 30));
  EXPECT_NEAR(in_microseconds(times[all_reduce].hidden), 5, 1e-9);
}

TEST(PartsOfAStep, AddUpToThePrediction) {
  for (const std::string flags : {"llama-3.1-8b --tp 4 --batch 1 --sequence-parallel yes --schedule overlapped",
                                  "llama-3.1-8b --tp 2 --pp 2 --batch 4 --schedule serial",
                                  "llama-3.1-8b --tp 2 --batch 8 --phase decode --engine vllm --schedule serial",
                                  "llama-3.1-8b --phase train --dp 8 --batch 1 --engine torchtitan --schedule serial",
                                  "qwen3-30b-a3b --ep 8 --batch 1 --routing balanced --schedule overlapped"}) {
    const Query query = prepared(query_of("model --system h100-sxm --seq 1024 --config " + flags), worker());
    EXPECT_NEAR(
        total_of(predicted_parts(query, *query.schedule, worker())) / simulate(query, *query.schedule, worker()).time(),
        1, 1e-6)
        << flags;
  }
}

TEST(PartsOfAStep, HaveTheCallsOfAllLayers) {
  // 32 layers have 4 GEMMs and 2 all-reduces each; the head adds a GEMM and a gather, and the embedding an all-reduce.
  const Query query = prepared(query_of(llama + std::string("--tp 2 --seq 512") + stock), worker());
  const PartTimes times = predicted_parts(query, *query.schedule, worker());
  EXPECT_THAT((std::array{times[attention].calls, times[gemm].calls, times[norm].calls, times[all_reduce].calls,
                          times[all_gather].calls}),
              ElementsAre(32, 129, 65, 65, 1));
}

TEST(ProfiledParts, TellTransfersFromWaiting) {
  // Rank 1 computes longest, and comes last, so its all-reduce of 50 us is all transfer.
  const Profile both = profile_of(late_rank_files());
  EXPECT_EQ(both.rank, 1);
  EXPECT_EQ(us(parts_of_whole(both), all_reduce), 50);
  EXPECT_EQ(us(parts_of_whole(both), waiting), 0);

  // On one rank of two, the faster of two equal calls stands for both.
  const Profile one =
      profile_of({trace_of_rank(0, {kernel_event("gemm", 7, 0, 10), all_reduce_event(10, 50, 2, "[0, 1]"),
                                    all_reduce_event(60, 160, 2, "[0, 1]")})});
  const PartTimes times = parts_of_whole(one);
  EXPECT_THAT((std::array{us(times, all_reduce), us(times, waiting), us(times, idle)}), ElementsAre(80, 60, 10));
}

TEST(ProfiledParts, FollowTheHostsOpsWhereANameSaysTooLittle) {
  const Profile profile = profile_of({trace_of_rank(
      0, {host_event("aten::mm", 0, 5), launch_event(1, 1), kernel_event("mystery_a", 7, 100, 101, 1),
          host_event("_GroupedLinear", 10, 15), launch_event(11, 2), kernel_event("nvjet_tst", 7, 101, 103, 2),
          host_event("aten::_flash_attention_forward", 20, 25), launch_event(21, 3),
          kernel_event("mystery_b", 7, 103, 107, 3), host_event("aten::mul", 30, 35), launch_event(31, 4),
          kernel_event("mystery_c", 7, 107, 115, 4)})});
  const ProfiledParts parts = profiled_parts(profile, profile.trace.work);
  EXPECT_THAT(
      (std::array{us(parts.times, gemm), us(parts.times, experts), us(parts.times, attention), us(parts.times, other)}),
      ElementsAre(1, 2, 4, 8));
  ASSERT_EQ(parts.other_kernels.size(), 1);
  EXPECT_EQ(parts.other_kernels.front().name, "mystery_c in aten::mul");
}

TEST(ProfiledSteps, AreReadFromEnginesAnnotations) {
  for (const auto& [name, text] : std::vector<std::pair<const char*, const char*>>{
           {"execute_context_1(888_788544)_generation_0(0)", "prefills 888 tokens"},
           {"execute_context_2(100)_generation_7(7)", "prefills and decodes"},
           {"execute_32_context_0(sq0sk0)_generation_32(sq32sk32785)", "decodes 32 sequences"},
           {"step[EXTEND bs=2 toks=64]", "prefills 64 tokens"},
           {"step[DECODE bs=63]", "decodes 63 sequences"},
           {"[Executor] _forward_step 9: 0 ctx reqs, 0 ctx tokens, 32 gen reqs", "decodes 32 sequences"},
           {"[Executor] _forward_step 65: 1 ctx reqs, 0 gen reqs", "prefills"}}) {
    EXPECT_EQ(load_in_annotation(name).value_or(StepLoad{}).text(), text) << name;
  }
  EXPECT_FALSE(load_in_annotation("execute_model"));
}

/// Each step launches three kernels of attention, of that many microseconds each, which run long after their launch.
Profile profile_of_steps(const std::vector<std::pair<std::string, int>>& steps) {
  std::vector<std::string> events;
  int number = 0;
  for (const auto& [mark, time] : steps) {
    ++number;
    const bool is_launch = mark == "cudaGraphLaunch";
    events.push_back(
        host_event(mark, 10 * number, 10 * number + 5, is_launch ? fmt::format(R"("correlation":{})", number) : ""));
    if (!is_launch) events.push_back(launch_event(10 * number + 1, number));
    for (int layer = 0; layer < 3; ++layer)
      events.push_back(
          kernel_event("attn", 7, 1000 * number + layer * time, 1000 * number + (layer + 1) * time, number));
  }
  return profile_of({trace_of_rank(0, events)});
}

TEST(ProfiledSteps, GiveTheMedianOfThoseLikeTheQuery) {
  const Profile served = profile_of_steps({{"step[EXTEND bs=1 toks=500]", 200},
                                           {"step[DECODE bs=8]", 30},
                                           {"step[DECODE bs=8]", 10},
                                           {"step[DECODE bs=8]", 20},
                                           {"step[DECODE bs=4]", 5}});
  const ChosenStep chosen = choose_step(served, {.decodes = true, .size = 8}, std::nullopt);
  EXPECT_EQ(chosen.step.number, 4);
  EXPECT_EQ(chosen.step.time.size(), 60'000);
  EXPECT_EQ(chosen.alike, 3);
  EXPECT_EQ(chosen.spread, 3);
  EXPECT_EQ(choose_step(served, {.prefills = true, .size = 512}, std::nullopt).step.number, 1);
  EXPECT_THAT(error_of([&] { choose_step(served, {}, 6); }), HasSubstr("steps 1 to 5"));

  EXPECT_EQ(choose_step(profile_of_steps({{"ProfilerStep#6", 10}, {"ProfilerStep#7", 20}}), {}, 6).step.time.size(),
            30'000);
  EXPECT_EQ(find_steps(profile_of_steps({{"cudaGraphLaunch", 10}, {"cudaGraphLaunch", 20}})).size(), 2);
  EXPECT_EQ(find_steps(profile_of_steps({{"forward", 10}, {"forward", 20}})).size(), 1);
}

TEST(ProfileOfTheModelItself, AgreesInEveryPart) {
  const std::string line = mixtral + std::string("--tp 4 --seq 2048") + stock;
  const ProfileComparison comparison = compared(line, profile_of({simulated_profile(line)}));
  EXPECT_THAT(comparison.conflicts, IsEmpty());
  EXPECT_THAT(comparison.warnings, IsEmpty());
  for (const StepPart part : all_step_parts) {
    EXPECT_NEAR(us(comparison.predicted, part), us(comparison.profiled.times, part), 1) << name_of(part);
    EXPECT_EQ(comparison.predicted[part].calls, comparison.profiled.times[part].calls) << name_of(part);
  }
}

TEST(ProfileOfAnotherQuery, IsNamedAndCalibratesNothing) {
  const Profile profile = profile_of({simulated_profile(llama + std::string("--tp 2 --seq 512") + stock)});
  const auto conflicts = [&](const std::string& line) {
    return compared(line + " --seq 512" + stock, profile).conflicts;
  };
  EXPECT_THAT(conflicts(llama + std::string("--tp 4")), ElementsAre(HasSubstr("has 2 ranks, and the query 4")));
  EXPECT_THAT(conflicts("model --config llama-3.1-70b --batch 1 --schedule serial --tp 2"),
              ElementsAre(HasSubstr("attends 32 times, and the query's 80")));
  EXPECT_THAT(conflicts(mixtral + std::string("--tp 2")), ElementsAre(HasSubstr("the query has experts")));
  EXPECT_THAT(compared(llama + std::string("--tp 2 --seq 512 --sequence-parallel yes") + stock, profile).warnings,
              Contains(HasSubstr("only the profile has all-reduce")));
  EXPECT_THAT(error_of([&] { fitted(llama + std::string("--tp 4 --seq 512") + stock, profile); }),
              HasSubstr("nothing is written"));
}

TEST(SystemFromAProfile, GivesItsPartsBackAndPredictsOtherLayouts) {
  const Scratch scratch;
  const std::string profiled = mixtral + std::string("--tp 8 --seq 4096");
  const Profile profile = profile_of({simulated_profile(profiled + changed)});
  const PartFit fit = fitted(profiled + stock, profile);
  const std::string mine = " --system " + scratch.write("mine.json", to_json(fit.system));

  const ProfileComparison again = compared(profiled + mine, profile);
  for (const StepPart part : {attention, gemm, experts, routing, norm, other, all_reduce})
    EXPECT_NEAR(again.predicted[part].time / again.profiled.times[part].time, 1, 1e-3) << name_of(part);
  // A second fit replaces the first, and does not build on it.
  EXPECT_NEAR(fitted(profiled + mine, profile).factors.at(gemm), fit.factors.at(gemm), 1e-3);

  for (const char* layout : {"--tp 4 --seq 4096", "--tp 2 --seq 4096", "--tp 8 --seq 16384", "--tp 8 --seq 1024",
                             "--tp 4 --seq 4096 --sequence-parallel yes", "--ep 8 --seq 4096"}) {
    const std::string line = mixtral + std::string(layout);
    const double truth = time_of(line + changed);
    const double before = time_of(line + stock) / truth - 1;
    const double after = time_of(line + mine) / truth - 1;
    fmt::print("{}: {:+.1f}% before, {:+.1f}% after\n", layout, 100 * before, 100 * after);
    EXPECT_LT(before, -0.2) << layout;
    EXPECT_LT(std::abs(after), 0.1) << layout;
  }

  // The anchors are those of a prefill's step, and of nothing else.
  for (const std::string& line :
       {mixtral + std::string("--tp 8 --seq 4096 --phase decode"), std::string("gemm --m 64 --n 64 --k 64")})
    EXPECT_NEAR(time_of(line + mine) / time_of(line + stock), 1, 1e-4) << line;
  const Prediction anchored = predict_line(profiled + mine);
  const ScheduleResult plain = chosen(profiled + stock);
  EXPECT_LT(anchored.schedules.front().high / anchored.schedules.front().time, plain.high / plain.time);
  EXPECT_THAT(anchored.warnings, Contains(HasSubstr("scales the kernels of prefill steps to a profile")));
}

TEST(SystemFromAProfile, AlsoFitsStepsThatOverlapOrDispatch) {
  for (const std::string flags : {"llama-3.1-8b --phase train --dp 8 --engine torchtitan --schedule serial",
                                  "mixtral-8x7b --ep 8 --routing balanced --schedule serial"}) {
    const std::string line = "model --batch 1 --seq 4096 --config " + flags;
    const Query truth = prepared(query_of(line + changed), worker());
    Query query = prepared(query_of(line + stock), worker());
    const ProfileComparison comparison{.schedule = query.schedule,
                                       .predicted = predicted_parts(query, *query.schedule, worker()),
                                       .profiled = {predicted_parts(truth, *truth.schedule, worker())}};
    const PartFit fit = fit_parts(query, comparison, "mine", worker());
    EXPECT_THAT(fit.warnings, IsEmpty()) << flags;
    query.system = std::make_shared<const System>(fit.system);
    const PartTimes again = predicted_parts(query, *query.schedule, worker());
    EXPECT_NEAR(total_of(again) / total_of(comparison.profiled.times), 1, 0.02) << flags;
  }
}

TEST(SystemFromAProfile, NeverBeatsItsWires) {
  const std::string line = llama + std::string("--tp 8 --seq 8192") + stock;
  const PartFit fit = fitted(line, profile_of({simulated_profile(line + " --set link.bandwidth=8x")}));
  EXPECT_FALSE(fit.factors.contains(all_reduce));
  EXPECT_THAT(fit.warnings, ElementsAre(HasSubstr("faster in the profile than the system's wires allow")));
}

TEST(PredictBesideAProfile, WritesASystemThatServeStartsFrom) {
  const Scratch scratch;
  const std::string step =
      "fusesim predict model --config llama-3.1-8b --tp 2 --phase decode --seq 2048 --engine sglang "
      "--schedule serial --profile " +
      source_path("examples/profile.json");
  const Json answer = Json::parse(scratch.run(step + " --batch 32 --write-system mine.json --json").out)["profile"];
  // The file has 32 kernels of attention, of 76 us each.
  EXPECT_EQ(answer["parts"][0]["part"], "attention");
  EXPECT_EQ(answer["parts"][0]["profiled_us"], 32 * 76);
  EXPECT_GT(answer["parts"][0]["factor"], 1.2);

  const auto time_a_token = [&](const char* system) {
    const std::string serve =
        "fusesim predict serve --config llama-3.1-8b --tp 2 --engine sglang --input 2000 --output 100 "
        "--concurrency 32 --json --system ";
    return Json::parse(scratch.run(serve + system).out)["tpot_us"].get<double>();
  };
  EXPECT_GT(time_a_token("mine.json"), 1.02 * time_a_token("h100-sxm"));

  for (const auto& [flags, cause] : std::vector<std::pair<const char*, const char*>>{
           {" --batch 8 --write-system no.json", "decodes 32 sequences, and the query's decodes 8"},
           {" --batch 32 --system a100-sxm --write-system no.json", "give --system h100-sxm"},
           {" --batch 32 --step 2", "only step 1"}}) {
    const Scratch::Run run = scratch.run(step + flags);
    EXPECT_EQ(run.status, 2) << flags;
    EXPECT_THAT(run.err, HasSubstr(cause));
  }
}

TEST(PredictBesideAProfile, FindsTheLayersOfARealStep) {
  const std::string path = measurement_path("traces/llm_b200_tp8_eager_rank0.json.gz");
  if (path.empty()) GTEST_SKIP() << "the public traces are missing";
  const ProfileComparison comparison = compared(
      "model --config gpt-oss-120b --system b200-sxm --tp 8 --batch 1 --seq 888 --engine vllm --schedule serial",
      read_profile(path, {}));
  EXPECT_THAT(comparison.conflicts, IsEmpty());
  for (const StepPart part : {attention, gemm, experts, norm, all_reduce})
    EXPECT_EQ(comparison.predicted[part].calls, comparison.profiled.times[part].calls) << name_of(part);
  // The file's 72 kernels bmm_* last 5215 us, its 73 all-reduces 2120 us, and the copies within those 782 us.
  EXPECT_NEAR(us(comparison.profiled.times, experts), 5215, 100);
  EXPECT_NEAR(us(comparison.profiled.times, all_reduce) + us(comparison.profiled.times, waiting), 2120 + 782, 5);
}

}  // namespace profiles
}  // namespace
}  // namespace fusesim::test
