#include <fmt/core.h>

#include <ranges>

#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/sim/engine/pipeline.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

// The pipelines of training, against the formulas of their papers.

namespace fusesim::test {
namespace {

/// On `ideal`, with 24 layers, a head of one word and sends that take no time, so that all stages are equal.
class EqualStages : public testing::Test {
 protected:
  static constexpr int layers = 24;
  // A layer has 4 x 512 x 512 + 3 x 512 x 1024 weights, and 2 x 2 x 512 FLOPs for each of 256 x 257 / 2 pairs of
  // tokens.
  static constexpr double weights_us = 2.0 * 256 * 2'621'440 / 1e8;
  static constexpr double attention_us = 2048.0 * 32'896 / 1e8;
  static constexpr double forward_us = weights_us + attention_us;
  static constexpr double backward_us = 2 * weights_us + 2.5 * attention_us;

  Query step(int64_t micro_batches, const std::string& flags) const {
    return query_of(
        fmt::format("model --config {} --phase train --tp 1 --seq 256 --batch {} --micro-batches {} --set "
                    "link.bandwidth=1e12GB/s {}",
                    config_, micro_batches, micro_batches, flags));
  }

  /// The step's time less the work of one of `ranks`.
  double idle_us(int ranks, int64_t micro_batches, const std::string& flags) const {
    const Query query = step(micro_batches, fmt::format("--pp {} {}", ranks, flags));
    const double head_us = 3 * 2.0 * 256 * 512 / 1e8;
    const Simulation simulation = simulate(query, query.op->schedules.front(), worker());
    EXPECT_NEAR(in_microseconds(simulation.time() - simulation.bubble()) / real(micro_batches),
                (forward_us + backward_us) * layers / ranks + (flags == "--pipeline dual-pipe" ? head_us / 2 : head_us),
                1e-3);
    return in_microseconds(simulation.bubble());
  }

  /// The activations of the fullest rank, in units of one micro-batch on it.
  double in_flight(const std::string& flags) const {
    const auto activations = [&](int64_t micro_batches, const std::string& more) {
      const Query query = step(micro_batches, "--pp 4 " + more);
      return graphs_in(query).memory(query).activations;
    };
    const double one = activations(2, "--pipeline gpipe") - activations(1, "--pipeline gpipe");
    return 1 + (activations(1000, flags) - activations(1, "--pipeline gpipe")) / one;
  }

 private:
  Scratch scratch_;
  std::string config_ = scratch_.write("config.json", R"({"model_type": "llama", "num_hidden_layers": 24,
      "hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 4, "vocab_size": 1})");
};

TEST_F(EqualStages, IdleAsTheirPapersSay) {
  for (const int p : {2, 4, 6}) {
    const double f = forward_us * layers / p;
    const double b = backward_us * layers / p;
    const double w = weights_us * layers / p;
    const std::map<std::string, double> formulas{{"--pipeline gpipe", (p - 1) * (f + b)},
                                                 {"--pipeline 1f1b", (p - 1) * (f + b)},
                                                 {"--pipeline interleaved", (p - 1) * (f + b) / 2},
                                                 {"--pipeline zero-bubble", (p - 1) * (f + b - 2 * w)},
                                                 {"--pipeline dual-pipe", (p / 2.0 - 1) * (f + b + b - 3 * w)}};
    for (const auto& [flags, idle] : formulas) {
      for (const int64_t micro_batches : {4 * p, 120'000})
        EXPECT_NEAR(idle_us(p, micro_batches, flags), idle, 1e-3 * f)
            << flags << " on " << p << " ranks with " << micro_batches;
    }
  }
  EXPECT_NEAR(idle_us(2, 8, "--virtual-stages 6"), (forward_us + backward_us) * 2, 1e-2);
}

TEST_F(EqualStages, HoldAsManyMicroBatchesAsTheirPapersSay) {
  EXPECT_NEAR(in_flight("--pipeline gpipe"), 1000, 0.5);
  // The unit is that of the last stage, which the head makes 2% larger than the first.
  EXPECT_NEAR(in_flight("--pipeline 1f1b"), 4, 0.1);
  EXPECT_NEAR(in_flight("--virtual-stages 3"), 4 + 3.0 / 3, 0.1);
  EXPECT_NEAR(in_flight("--pipeline zero-bubble"), 4, 0.1);
  EXPECT_NEAR(in_flight("--pipeline dual-pipe"), 5, 0.1);
  const auto weights = [&](const char* flags) {
    const Query query = step(8, flags);
    return graphs_in(query).memory(query).weights;
  };
  EXPECT_NEAR(weights("--pp 4 --pipeline dual-pipe") / weights("--pp 4"), 2, 1e-3);
}

TEST_F(EqualStages, AreDrawnPassByPass) {
  const Query query = step(6, "--pp 3 --pipeline zero-bubble");
  const Timeline timeline = predicted_timeline(query, query.op->schedules.front(), worker());
  ASSERT_EQ(timeline.ranks.size(), 3);
  const std::vector<Slice>& middle = std::ranges::find(timeline.ranks[1].tracks, "passes", &Track::name)->slices;
  std::string order;
  for (const Slice& slice : middle) order += timeline.names[slice.name].front();
  EXPECT_EQ(order, "ffbfbwfbwfbwfbwbww");
  EXPECT_NEAR(real(middle.front().start_ns), 8 * forward_us * 1e3, 1);
  const auto is_first_hand_over = [&](const Link& link) {
    return link.from.rank == 0 && timeline[link.from].end_ns == middle.front().start_ns && link.to == SliceId{1, 0, 0};
  };
  EXPECT_TRUE(std::ranges::any_of(timeline.links, is_first_hand_over));
}

TEST_F(EqualStages, HoldOneMicroBatchFewerOnEachLaterStageOf1F1B) {
  const Query query = step(12, "--pp 4");
  const Timeline timeline = predicted_timeline(query, query.op->schedules.front(), worker());
  // What a rank's memory rises by, from what lasts to its peak.
  const auto rise = [&](int rank) {
    const auto& samples = std::ranges::find(timeline.ranks[rank].counters, "memory, GiB", &Counter::name)->samples;
    return std::ranges::max(samples | std::views::values) - samples.back().second;
  };
  // Stage s has 4 - s micro-batches in flight, and the stages between the ends are alike.
  const double one = rise(1) - rise(2);
  EXPECT_NEAR(rise(0) / one, 4, 0.3);
  EXPECT_NEAR(rise(2) / one, 2, 0.3);
  EXPECT_NEAR(rise(3) / one, 1, 0.3);
}

TEST(Stages, CountTheEmbeddingAndTheHeadAsLayersIfThatEvensThemOut) {
  const auto layers_on = [](const std::string& flags, int stage) {
    return step_in(query_of("model --config llama-3.1-405b --tp 8 --batch 16 --seq 8 " + flags))
        .layers_of(stage)
        .size();
  };
  EXPECT_EQ(layers_on("--phase train --pp 16", 0), 7);
  EXPECT_EQ(layers_on("--phase train --pp 16", 7), 8);
  EXPECT_EQ(layers_on("--phase train --pp 16", 15), 7);
  EXPECT_EQ(layers_on("--phase train --pp 16 --virtual-stages 8", 127), 0);
  EXPECT_EQ(layers_on("--phase train --pp 14", 0), 9);
}

/// Every stage takes the same random times, and so does every send.
Outline outline_with(const Pipeline& pipeline, int64_t micro_batches) {
  const auto for_each_stage = [&](size_t pass) { return std::vector(pipeline.stages(), pass); };
  return {
      .pipeline = pipeline,
      .passes = std::vector<Pass>(5),
      .micro_batches = {{micro_batches, {for_each_stage(0), for_each_stage(1), for_each_stage(2)}, for_each_stage(3)}},
      .gathers = for_each_stage(4),
      .sums = for_each_stage(4),
      .updates = for_each_stage(4)};
}

/// A pass's work, stage and micro-batch.
using PassKey = std::tuple<Action::Work, int, int64_t>;

PassKey input_of(const PassKey& pass, const Pipeline& pipeline) {
  const auto [work, stage, micro_batch] = pass;
  if (work == Action::Work::weights) return {Action::Work::backward, stage, micro_batch};
  if (work == Action::Work::forward) return {work, stage - 1, micro_batch};
  if (stage + 1 < pipeline.stages()) return {work, stage + 1, micro_batch};
  return {Action::Work::forward, stage, micro_batch};
}

TEST(PipelineProperty, RunsEveryPassOnceAndAfterItsInput) {
  for_all([] {
    Pipeline pipeline{static_cast<PipelineKind>(draw(0, 4)), static_cast<int>(draw(2, 7)), static_cast<int>(draw(1, 4)),
                      true};
    int64_t micro_batches = draw(1, 30);
    if (pipeline.is_dual()) {
      pipeline = {PipelineKind::dual_pipe, pipeline.ranks / 2 * 2, 1, true};
      micro_batches = 2 * (pipeline.ranks + micro_batches / 2);
    }
    pipeline.pairs = pipeline.can_pair() && draw(0, 1) == 1;
    const std::string text = fmt::format("kind {} on {} x {} with {}, pairs {}", static_cast<int>(pipeline.kind),
                                         pipeline.ranks, pipeline.virtual_stages, micro_batches, pipeline.pairs);
    const std::vector<double> times{real(draw(1, 9)), real(draw(1, 9)), real(draw(1, 9)), real(draw(0, 9)), 0};
    std::map<PassKey, std::pair<double, double>> spans;
    for (const engine::PipelineEvent& event :
         engine::walk_pipeline(outline_with(pipeline, micro_batches), times, {micro_batches})) {
      for (const Action& action :
           event.kind == engine::PipelineEvent::Kind::actions ? event.actions : std::vector<Action>{}) {
        expect(event.rank == pipeline.rank_of(action.stage, action.micro_batch), text + ": a pass is on another rank");
        expect(spans.try_emplace({action.work, action.stage, action.micro_batch}, event.start, event.end).second,
               text + ": a pass runs twice");
      }
    }
    expect(std::ssize(spans) == (pipeline.splits_backward() ? 3 : 2) * micro_batches * pipeline.stages(),
           text + ": a pass is missing");
    for (const auto& [key, span] : spans) {
      const auto input = spans.find(input_of(key, pipeline));
      const bool is_joined = input != spans.end() && std::get<0>(key) == Action::Work::weights && input->second == span;
      expect(input == spans.end() || is_joined || input->second.second <= span.first,
             text + ": a pass begins too soon");
    }
  });
}

}  // namespace
}  // namespace fusesim::test
