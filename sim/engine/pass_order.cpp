#include "fusesim/sim/engine/pass_order.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <set>

namespace fusesim::engine {
namespace {

/// A section that counts several times runs so often. One that counts for a share of a layer is shortened to that.
void add_runs(const SampleTimes& sample, SectionRun run, std::vector<SectionRun>& runs) {
  const double count = std::ceil(sample.repeats_of(run.section));
  run.time = sample.time_of(run.section) * sample.repeats_of(run.section) / count;
  runs.insert(runs.end(), static_cast<size_t>(count), run);
}

/// Merges two passes as the pass `order` does: layers with experts go two by two, and the other sections alone.
class Pairing {
 public:
  Pairing(const Outline& outline, const SampleTimes& sample, size_t pair, std::span<const StagePass> halves) {
    std::set<int> plain;
    for (size_t half = 0; half < halves.size(); ++half) {
      halves_.at(half) = in_real_order(outline, sample, halves[half]);
      for (const SectionRun& run : halves_.at(half)) plain.insert(run.section);
    }
    for (const Block& block : outline.passes[pair]) {
      for (const int section : SampleTimes::written_out(block)) {
        if (plain.contains(section)) {
          ++alone_[section];
        } else {
          add_runs(sample, {section}, paired_);
        }
      }
    }
  }

  std::vector<SectionRun> merge() && {
    const std::vector<SectionRun>& backward = halves_[1];
    size_t next = 0;
    auto pair = paired_.begin();
    for (const SectionRun& forward : halves_[0]) {
      if (run_alone(forward) || pair == paired_.end()) continue;
      while (next < backward.size() && run_backward_alone(next)) ++next;
      std::vector<int>& layers = merged_.emplace_back(*pair++).layers = forward.layers;
      if (next < backward.size()) std::ranges::copy(backward[next++].layers, std::back_inserter(layers));
    }
    for (; next < backward.size(); ++next) run_backward_alone(next);
    return std::move(merged_);
  }

 private:
  bool run_alone(const SectionRun& run) {
    if (alone_[run.section] == 0) return false;
    --alone_[run.section];
    merged_.push_back(run);
    return true;
  }

  bool run_backward_alone(size_t place) {
    if (!run_alone(halves_[1][place])) return false;
    if (!halves_[2].empty()) run_alone(halves_[2][place]);
    return true;
  }

  std::array<std::vector<SectionRun>, 3> halves_;
  std::map<int, int> alone_;  ///< How often each section still runs without a partner.
  std::vector<SectionRun> paired_;
  std::vector<SectionRun> merged_;
};

}  // namespace

std::vector<SectionRun> in_real_order(const Outline& outline, const SampleTimes& sample, StagePass pass) {
  const std::vector<StagePart>& parts = outline.parts[pass.stage];
  const Pass& blocks = outline.passes[pass.number];
  const int blocks_a_phase = parts.back().block + 1;
  std::vector<int> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  if (pass.runs_backwards) std::ranges::reverse(order);

  std::vector<std::deque<int>> left;
  left.reserve(blocks.size());
  for (const Block& block : blocks) {
    const std::vector<int> sections = SampleTimes::written_out(block);
    left.emplace_back(sections.begin(), sections.end());
  }
  std::vector<SectionRun> runs;
  for (int phase = 0; phase < std::ssize(blocks) / blocks_a_phase; ++phase) {
    for (const int number : order) {
      const StagePart& part = parts[number];
      std::deque<int>& sections = left[phase * blocks_a_phase + part.block];
      const std::vector<int> layers(part.layer < 0 ? 0 : 1, part.layer);
      for (int taken = 0; taken < part.length; ++taken, sections.pop_front())
        add_runs(sample, {.section = sections.front(), .part = number, .phase = phase, .layers = layers}, runs);
    }
  }
  return runs;
}

std::vector<SectionRun> in_real_order(const Outline& outline, const SampleTimes& sample, size_t pair,
                                      std::span<const StagePass> halves) {
  return Pairing(outline, sample, pair, halves).merge();
}

}  // namespace fusesim::engine
