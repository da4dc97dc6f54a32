#include <fmt/core.h>

#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

Simulation simulated(const Query& query, SimulationOptions options = {}) {
  return simulate(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front(), worker(), options);
}

void expect_classes(const std::string& line, int classes) {
  const Query query = query_of(line + " --system h100-sxm");
  const Simulation folded = simulated(query, {.repetition = Repetition::written_out});
  EXPECT_EQ(folded.simulated_ranks(), classes) << line;
  EXPECT_NEAR(folded.time() / simulated(query, {.repetition = Repetition::written_out, .fold = false}).time(), 1, 1e-7)
      << line;
}

TEST(RankClasses, SetOnlyTheOddRanksApart) {
  expect_classes("gemm-ar --ranks 8 --m 512 --n 512 --k 512 --algorithm one-shot --straggler 3:1.5", 2);
  // Three ranks have a column more than the others.
  expect_classes("gemm-ar --ranks 8 --m 512 --n 512 --k 515 --algorithm one-shot", 2);
  // A full node and half of one.
  expect_classes("all-reduce --ranks 12 --bytes 3MiB --algorithm one-shot", 2);
  // The four ranks of the straggler's replica, which gather logits on a ring, and all other ranks.
  expect_classes("model --config llama-3.1-8b --tp 4 --dp 8 --batch 1 --seq 8 --algorithm one-shot --straggler 1:2", 5);
  expect_classes(fmt::format("model --config {} --tp 4 --dp 4 --pp 3 --batch 1 --seq 8 --algorithm one-shot",
                             source_path("examples/tiny-dense.json")),
                 3);
}

TEST(RankClasses, KeepRanksApartThatAWaveReachesInTurn) {
  expect_classes("all-gather --ranks 8 --bytes 8MiB --algorithm ring --straggler 3:1.5", 8);
}

TEST(RankClassesProperty, GiveEveryRankItsOwnTimeline) {
  for_all([] {
    std::string line = draw_query();
    const int ranks = query_of(line).placement.ranks;
    if (ranks > 1 && draw(0, 1) == 0) line += fmt::format(" --straggler {}:1.5", draw(0, ranks - 1));
    const Query query = query_of(line);
    const Simulation full = simulated(query, {.fold = false});
    const Simulation folded = simulated(query);
    expect(std::abs((folded.time() - full.time()).count()) <= 1e-7 * full.time().count(), line);
    const Timeline all = full.timeline();
    const Timeline kept = folded.timeline();
    for (const RankTimeline& rank : kept.ranks) {
      const auto end_of = [](const RankTimeline& own) {
        int64_t end = 0;
        for (const Track& track : own.tracks)
          end = std::max(end, track.slices.empty() ? 0 : track.slices.back().end_ns);
        return real(end);
      };
      expect(std::abs(end_of(rank) - end_of(all.ranks[rank.rank])) <= 2 + 1e-7 * end_of(rank),
             fmt::format("{}: rank {}", line, rank.rank));
    }
  });
}

}  // namespace
}  // namespace fusesim::test
