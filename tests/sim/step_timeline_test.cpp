#include <fmt/core.h>

#include <ranges>

#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/predict/timeline_facts.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/replays.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"
#include "fusesim/traces/chrome_trace.hpp"
#include "fusesim/traces/read/read_trace.hpp"

// A model's timeline, against its prediction and against the simulation of every layer.

namespace fusesim::test {
namespace {
namespace step_timelines {

constexpr double gibibyte = 1 << 30;

double ns_of(Seconds time) { return 1e9 * time.count(); }

Timeline timeline_of(const Query& query) { return predicted_timeline(query, query.op->schedules.back(), worker()); }

std::vector<std::string> names_on(const Timeline& timeline, const std::string& track, int rank = 0) {
  std::vector<std::string> names;
  for (const Slice& slice : std::ranges::find(timeline.ranks[rank].tracks, track, &Track::name)->slices)
    names.push_back(timeline.names[slice.name]);
  return names;
}

const Counter& memory_of(const RankTimeline& rank) {
  return *std::ranges::find(rank.counters, "memory, GiB", &Counter::name);
}

double peak_of(const RankTimeline& rank) { return std::ranges::max(memory_of(rank).samples | std::views::values); }

int64_t slices_in(const Timeline& timeline) {
  int64_t count = 0;
  for (const RankTimeline& rank : timeline.ranks) {
    for (const Track& track : rank.tracks) count += std::ssize(track.slices);
  }
  return count;
}

/// From the first slice that is no annotation to the last.
Range span_of(const Timeline& timeline) {
  Range span{std::numeric_limits<int64_t>::max(), 0};
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) {
    timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
      if (slice.kind != SliceKind::annotation)
        span = {std::min(span.begin, slice.start_ns), std::max(span.end, slice.end_ns)};
    });
  }
  return span;
}

std::string write_config(const Scratch& scratch, const std::string& family, int64_t layers) {
  return scratch.write("config.json", fmt::format(R"({{"model_type": {}, "num_hidden_layers": {}, "hidden_size": 4096,
      "intermediate_size": 2048, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1000}})",
                                                  family, layers));
}

constexpr const char* alternating = R"("gemma3", "sliding_window_pattern": 3, "sliding_window": 2, "head_dim": 8)";
constexpr const char* sparse = R"("qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2, "mlp_only_layers": [0])";

/// Checks what every timeline must hold, and returns the first thing that is wrong.
std::string fault_of(const Query& query, const Simulation& simulation, const Timeline& timeline) {
  if (const Range span = span_of(timeline); std::abs(real(span.size()) - ns_of(simulation.time())) > 3)
    return fmt::format("it spans {} to {} ns of {}", span.begin, span.end, ns_of(simulation.time()));
  const std::vector<graphs::Memory> peaks = graphs_in(query).memory_by_rank(query);
  for (const RankTimeline& rank : timeline.ranks) {
    const double ratio = peak_of(rank) * gibibyte / peaks[rank.rank / query.placement.ranks].total();
    if (std::abs(ratio - 1) > 1e-9) return fmt::format("{} peaks at {} times its prediction", rank.name, ratio);
    for (const Track& track : rank.tracks) {
      // Sends from both neighbours may arrive at once.
      if (track.name != "from stages" && std::ranges::any_of(track.slices, &Slice::depth))
        return fmt::format("slices overlap on {}, {}", rank.name, track.name);
    }
    for (const Counter& counter : rank.counters) {
      if (!std::ranges::is_sorted(counter.samples | std::views::keys)) return counter.name + " goes back in time";
    }
  }
  for (const Link& link : timeline.links) {
    if (link.kind != Link::Kind::release && timeline[link.from].end_ns > timeline[link.to].start_ns)
      return timeline.names[timeline[link.to].name] + " begins before its cause has ended";
  }
  return "";
}

TEST(StepTimelineProperty, HasThePredictedTimeAndMemoryAtEveryLimit) {
  const Scratch scratch;
  for_all([&] {
    // A step is slow to simulate, so only a third of the draws are used.
    if (draw(0, 2) > 0) return;
    const std::string config = write_config(scratch, draw_one({R"("llama")", alternating, sparse}), draw(4, 12));
    const std::string line = draw_step(config) + " --system h100-sxm --ranks-per-node " + draw_one({"2", "8"}) +
                             draw_one({"", "", "", " --straggler 0:1.5"});
    const Query query = query_of(line + " --schedule " + draw_one({"serial", "overlapped", "overlapped"}));
    const Simulation simulation = simulate(query, *query.schedule, worker());
    for (const int64_t limit : {20'000, 2000}) {
      const Timeline timeline = simulation.step_timeline(limit);
      const std::string fault = fault_of(query, simulation, timeline);
      expect(fault.empty(), fmt::format("{} in {}, within {} slices: {}", line, query.schedule->name, limit, fault));
      expect(slices_in(timeline) <= limit, fmt::format("{}: {} slices", line, slices_in(timeline)));
    }
  });
}

TEST(StepTimelines, AgreeWithTheirPredictions) {
  const Scratch scratch;
  const std::string experts = "--config " + write_config(scratch, sparse, 8) + " --tp 1 --dp 2 --ep 2 ";
  const std::string dense = "--config llama-3.1-8b ";
  for (const std::string& flags :
       {dense + "--tp 4 --batch 2 --seq 1024", dense + "--tp 2 --phase decode --batch 1 --seq 8 --launch eager",
        dense + "--tp 2 --batch 2 --seq 4096 --launch eager",
        dense + "--tp 2 --phase decode --batch 8 --seq 512 --engine vllm --draft-tokens 3",
        dense + "--tp 2 --pp 3 --phase decode --batch 5000 --micro-batches 5000 --seq 8",
        dense + "--tp 1 --dp 4 --fsdp yes --phase train --batch 2 --micro-batches 2 --seq 2048",
        dense + "--tp 1 --dp 2 --zero 1 --phase train --batch 100000 --micro-batches 100000 --seq 512",
        dense + "--tp 2 --pp 4 --phase train --batch 3001 --micro-batches 3001 --seq 512",
        dense + "--tp 1 --pp 4 --phase train --pipeline gpipe --batch 3001 --micro-batches 3001 --seq 512",
        experts + "--phase decode --batch 64 --seq 512 --fusions two-batch",
        experts + "--pp 4 --phase train --pipeline dual-pipe --batch 10 --micro-batches 10 --seq 2048"}) {
    SCOPED_TRACE(flags);
    const Query query = query_of("model --system h100-sxm " + flags);
    const Prediction prediction = compare(query, schedules_to_compare(query), worker());
    const ScheduleResult& result = prediction.schedules.back();
    const Trace trace = analyse(timeline_of(query));
    EXPECT_EQ(fault_of(query, simulate(query, *result.kind, worker()), timeline_of(query)), "");
    const double time = ns_of(result.time);
    // A verdict's path begins with the device's first work, which a host holds up.
    if (!query.eager && !query.op->traits(query).is_served) {
      EXPECT_NEAR(replay::diagnose(trace, nullptr).verdict.value().span_ns() / time, 1, 1e-6);
    }

    // The prediction describes the busiest rank, and counts the replicas' traffic in a bubble as bubble.
    fusesim::Overlap busiest;
    for (RankTimeline rank : trace.timeline.ranks) {
      std::erase_if(rank.tracks, [](const Track& track) { return track.name == "replicas"; });
      if (const auto own = measure_overlap(rank); own.compute_ns() > busiest.compute_ns()) busiest = own;
    }
    EXPECT_NEAR(real(busiest.compute_ns()) / time, real(measure_overlap(result.timeline).compute_ns()) / time, 0.01);
    EXPECT_NEAR(real(busiest.exposed_ns()) / time, ns_of(result.exposed) / time, 0.01);
  }
}

TEST(StepTimelines, EqualTheSimulationOfEveryLayer) {
  const Scratch scratch;
  for (const std::string& flags :
       {"--config " + write_config(scratch, alternating, 8) + " --tp 2 --batch 2 --seq 512 --fusions chunked",
        std::string("--config llama-3.1-8b --tp 2 --batch 2 --seq 512 --fusions split-batch")}) {
    SCOPED_TRACE(flags);
    const Query query = query_of("model --system h100-sxm " + flags);
    const Trace spliced = analyse(timeline_of(query));
    const Trace full = analyse(
        simulate(query, query.op->schedules.back(), worker(), {.repetition = Repetition::written_out}).timeline());
    const std::vector<Slice>& own = spliced.timeline.ranks[0].tracks[0].slices;
    const std::vector<Slice>& expected = full.timeline.ranks[0].tracks[0].slices;
    ASSERT_EQ(names_on(spliced.timeline, "main stream"), names_on(full.timeline, "main stream"));
    for (size_t index = 0; index < own.size(); ++index)
      ASSERT_NEAR(real(own[index].end_ns), real(expected[index].end_ns), 1e-4 * real(full.time.end)) << index;
    // The same links give the same critical path.
    const auto releases = [](const Trace& trace) {
      return std::ranges::count(trace.timeline.links, Link::Kind::release, &Link::kind);
    };
    EXPECT_EQ(releases(spliced), releases(full));
    for (size_t part = 0; part < replay::critical_path(full).part_ns.size(); ++part) {
      EXPECT_NEAR(real(replay::critical_path(spliced).part_ns.at(part)),
                  real(replay::critical_path(full).part_ns.at(part)), 1e-3 * real(full.time.end));
    }
  }
}

TEST(StepTimelines, NameTheirPassesAndLayersInTheirRealOrder) {
  const Scratch scratch;
  const Timeline timeline = timeline_of(query_of(
      fmt::format("model --config {} --system h100-sxm --tp 1 --phase train --batch 2 --micro-batches 2 --seq 64",
                  write_config(scratch, alternating, 4))));
  EXPECT_THAT(names_on(timeline, "passes"),
              testing::ElementsAre("forward 0", "backward 0", "forward 1", "backward 1", "optimiser"));
  std::vector<std::string> layers = names_on(timeline, "layers");
  layers.resize(12);
  // Every third layer sees all keys.
  EXPECT_THAT(layers, testing::ElementsAre("embedding forward", "layer 0: windowed dense layer forward",
                                           "layer 1: windowed dense layer forward", "layer 2: dense layer forward",
                                           "layer 3: windowed dense layer forward", "head forward", "head backward",
                                           "layer 3: windowed dense layer backward", "layer 2: dense layer backward",
                                           "layer 1: windowed dense layer backward",
                                           "layer 0: windowed dense layer backward", "embedding backward"));
}

TEST(StepTimelines, SayWhatTheyLeaveOut) {
  const auto title = [](const std::string& flags) {
    return timeline_of(query_of("model --config llama-3.1-8b --system h100-sxm --seq 512 --phase train " + flags))
        .title;
  };
  EXPECT_EQ(title("--tp 2 --batch 1"), "model overlapped on h100-sxm, 2 ranks");
  EXPECT_THAT(title("--tp 8 --batch 4 --micro-batches 4 --straggler 3:2"), HasSubstr("with some ranks left out"));
  EXPECT_THAT(title("--tp 2 --batch 64 --micro-batches 64"), HasSubstr("with whole layers from micro-batch "));
  EXPECT_THAT(title("--tp 2 --batch 100000 --micro-batches 100000"), HasSubstr(" micro-batches as one"));
}

TEST(StepTimelines, KeepTheirMemoryAndThroughputInAFile) {
  const Scratch scratch;
  const Query query = query_of(
      "model --config llama-3.1-8b --system h100-sxm --tp 2 --pp 2 --phase train --batch 4 --seq 1024 --schedule "
      "serial");
  const Timeline written = predicted_timeline(query, *query.schedule, worker());
  std::vector<std::string> warnings;
  const Timeline read = read_trace({scratch.write("step.json", to_chrome_trace(written))}, {}, warnings);
  EXPECT_THAT(warnings, testing::IsEmpty());
  ASSERT_EQ(read.ranks.size(), 2);
  EXPECT_EQ(read.links.size(), written.links.size());
  EXPECT_EQ(memory_of(read.ranks[1]).samples.size(), memory_of(written.ranks[1]).samples.size());
  // A file has four digits of a counter.
  EXPECT_NEAR(std::max(peak_of(read.ranks[0]), peak_of(read.ranks[1])) * gibibyte / memory_needed(query), 1, 5e-4);

  const double time = simulate(query, *query.schedule, worker()).time().count();
  EXPECT_NEAR(std::stod(read.simulation.at("tokens_per_s")), 4 * 1024 / time, 1e-6);
  // A token takes 6 FLOPs for each of 7.505 billion weights outside the embedding. In each of 32 layers, attention
  // takes 3 x 4 x 4096 for each of 1025 / 2 keys.
  const double flops = 4 * 1024 * (6 * 7.505e9 + 32 * 12 * 4096 * 512.5);
  EXPECT_NEAR(std::stod(read.simulation.at("mfu")), flops / time / 4 / query.system->device.peak(query.dtype), 1e-4);
  EXPECT_FALSE(timeline_of(query_of("model --config llama-3.1-8b --batch 1 --seq 8")).simulation.contains("mfu"));
}

TEST_F(Replays, OfAModelAgreeWithItsPredictionOnAnotherSystem) {
  const std::string line =
      "model --config llama-3.1-8b --tp 2 --pp 2 --phase train --batch 4 --seq 1024 --schedule serial";
  const Query query = query_of(line + " --system h100-sxm");
  Timeline timeline = predicted_timeline(query, *query.schedule, worker());
  record_query(
      query, "serial",
      {{"config", "llama-3.1-8b"}, {"tp", "2"}, {"pp", "2"}, {"phase", "train"}, {"batch", "4"}, {"seq", "1024"}},
      timeline);
  const Workload workload = read(scratch.write("step.json", to_chrome_trace(timeline)));
  EXPECT_NEAR(span_us(workload), predicted_us(line + " --system h100-sxm"), 0.01);
  EXPECT_NEAR(span_us(workload, {{"system", "b200-sxm"}}), predicted_us(line + " --system b200-sxm"), 0.01);
}

}  // namespace step_timelines
}  // namespace
}  // namespace fusesim::test
