#include "fusesim/sim/engine/steady_state.hpp"

#include <algorithm>

namespace fusesim::engine {
namespace {

/// Sections are shared only if all ranks end each together, within this share of its time.
constexpr double in_step = 1e-6;
/// Ranks that end a copy at different times feel what follows it, so their paces need only agree this well. The spread
/// bounds the error of a copy's time, which is mostly far smaller.
constexpr double at_one_pace = 2.5e-3;
/// The engine resolves this share of a sample's time.
constexpr double clock_resolution = 1e-9;

}  // namespace

SampleTimes::SampleTimes(const Outline& outline, const Lowered& lowered, std::span<const Span> spans)
    : outline_(outline), lowered_(lowered), spans_(spans), seams_(lowered.sections.size() + 1) {
  for (size_t index = 0; index < lowered.seams.size(); ++index) {
    double& end = seams_[index % lowered.sections.size() + 1];
    end = std::max(end, spans[lowered.seams[index].last.front()].end);
  }
  for (size_t index = 0; index < spans.size(); ++index) {
    if (const double launched = lowered.plan.activities[index].not_before; launched > spans[index].released)
      last_wait_for_host_ = std::max(last_wait_for_host_, launched);
  }
}

int SampleTimes::steady_copy(const Block& block) {
  // The last copy overlaps with other work than its own kind, so the one before it serves, unless that is the first.
  return block.first + block.length * (block.copies - (block.copies > 2 ? 2 : 1));
}

void SampleTimes::count(const Pass& pass, double times, std::vector<double>& repeats) const {
  for (const Block& block : pass) {
    const Range steady = Range{0, block.length}.shifted(steady_copy(block));
    for (int section = block.first; section < block.first + block.copies * block.length; ++section) {
      const int64_t copies = steady.contains(section) ? 1 + block.count - block.copies : 1;
      repeats[section] += times * real(copies) * lowered_.sections[section].repeats;
    }
  }
}

std::vector<double> SampleTimes::pass_times() const {
  std::vector<double> times;
  for (const Pass& pass : outline_.passes) {
    std::vector<double> repeats(lowered_.sections.size());
    count(pass, 1, repeats);
    double& time = times.emplace_back();
    for (int section = 0; section < std::ssize(repeats); ++section) time += repeats[section] * time_of(section);
  }
  return times;
}

std::vector<int> SampleTimes::written_out(const Block& block) {
  std::vector<int> sections;
  for (int first = block.first; first < block.first + block.copies * block.length; first += block.length) {
    const int64_t copies = first == steady_copy(block) ? 1 + block.count - block.copies : 1;
    for (int64_t at = 0; at < copies * block.length; ++at)
      sections.push_back(first + static_cast<int>(at % block.length));
  }
  return sections;
}

double SampleTimes::arrival(int rank, int section, size_t stream) const {
  if (section == 0) return 0;
  const std::vector<int32_t>& last = lowered_.seams[rank * lowered_.sections.size() + section - 1].last;
  return std::max(spans_[last.front()].end, last[stream] == none ? 0 : spans_[last[stream]].end);
}

SampleTimes::Paces SampleTimes::paces(int first, int end) const {
  const double period = seams_[end] - seams_[first];
  Paces all{period, period};
  for (int rank = 0; rank < lowered_.plan.header.ranks; ++rank) {
    const auto own = std::span(lowered_.seams).subspan(rank * lowered_.sections.size());
    all.host = std::max(all.host, own[end - 1].host_time - (first > 0 ? own[first - 1].host_time : 0));
    for (size_t stream = 0; stream < own.front().last.size(); ++stream) {
      const double pace = arrival(rank, end, stream) - arrival(rank, first, stream);
      all.least = std::min(all.least, pace);
      all.most = std::max(all.most, pace);
    }
  }
  return all;
}

std::vector<Block> SampleTimes::shortened_blocks() const {
  std::vector<Block> blocks;
  for (const Pass& pass : outline_.passes) {
    for (const Block& block : pass) {
      // Shared sections follow other ones than they do in the whole schedule.
      if (block.count > block.copies || outline_.copies == 0) blocks.push_back(block);
    }
  }
  return blocks;
}

bool SampleTimes::is_steady(const Block& block) const {
  const int first = steady_copy(block);
  const double period = seams_[first + block.length] - seams_[first];
  const double slack = in_step * period + clock_resolution * seams_.back();
  const auto [least, most, host] = paces(first, first + block.length);
  if (most - least > slack + (block.copies > 1 ? at_one_pace * period : 0)) return false;
  if (first == 0) return true;
  // A host that runs ahead gains with every copy, which changes nothing only if it holds nothing up from here on.
  const bool is_host_ahead = last_wait_for_host_ <= seams_[first] && (host <= period + slack || block.count == 1);
  return is_host_ahead || (block.copies > 1 && std::abs(host - period) <= slack);
}

bool SampleTimes::is_steady() const {
  return std::ranges::all_of(shortened_blocks(), [&](const Block& block) { return is_steady(block); });
}

bool SampleTimes::is_led_by_the_slowest() const {
  return std::ranges::all_of(shortened_blocks(), [&](const Block& block) {
    const int first = steady_copy(block);
    const Paces all = paces(first, first + block.length);
    return std::max(all.most, all.host) <= (seams_[first + block.length] - seams_[first]) * (1 + at_one_pace);
  });
}

}  // namespace fusesim::engine
