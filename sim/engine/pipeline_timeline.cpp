#include "fusesim/sim/engine/pipeline_timeline.hpp"

#include <fmt/format.h>

#include <cmath>

namespace fusesim::engine {
namespace {

constexpr std::array work_names{"forward", "backward", "weights' gradients"};

/// Tables sum the slices of one name, so the micro-batch goes into the details.
std::string name_of(const Pipeline& pipeline, const PipelineEvent& event) {
  constexpr std::array others{"", "receive", "gather weights", "sum gradients", "optimiser"};
  if (event.kind != PipelineEvent::Kind::actions) return others.at(static_cast<size_t>(event.kind));
  std::vector<std::string> names;
  for (const Action& action : event.actions) {
    if (action.work == Action::Work::weights && !names.empty()) continue;
    names.emplace_back(work_names.at(static_cast<size_t>(action.work)));
    if (pipeline.virtual_stages > 1) names.back() += fmt::format(" {}", action.stage / pipeline.ranks);
    if (pipeline.is_dual()) names.back() += action.micro_batch % 2 == 0 ? " down" : " up";
  }
  return fmt::format("{}", fmt::join(names, " and "));
}

uint32_t add_details(const PipelineEvent& event, Details& details) {
  if (event.actions.empty()) return 0;
  for (const Action& action : event.actions) {
    details.put(work_names.at(static_cast<size_t>(action.work)),
                fmt::format("micro-batch {}, stage {}", action.micro_batch, action.stage));
  }
  return details.finish_entry();
}

/// A slice that begins after a pause has waited for one that ends just then, on its own rank if there is one.
void link_waits(Timeline& timeline) {
  std::multimap<int64_t, SliceId> by_end;
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank)
    timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) { by_end.emplace(slice.end_ns, id); });
  for (const auto& [end, id] : by_end) {
    const auto [first, last] = by_end.equal_range(timeline[id].start_ns);
    const auto distance = [to = id](const auto& from) {
      return std::pair(std::abs(from.second.rank - to.rank), from.second.track != to.track);
    };
    const auto cause = std::ranges::min_element(first, last, {}, distance);
    if (cause != last && cause->second != id && distance(*cause) != std::pair(0, false))
      timeline.links.push_back({.from = cause->second, .to = id, .kind = Link::Kind::wait});
  }
}

std::string title_of(const Outline& outline, std::span<const PipelineEvent> events) {
  int64_t all = 0;
  for (const MicroBatches& kind : outline.micro_batches) all += kind.count;
  int64_t shown = 0;
  for (const PipelineEvent& event : events) {
    for (const Action& action : event.actions) shown = std::max(shown, action.micro_batch + 1);
  }
  return shown < all ? fmt::format(", with {} of {} micro-batches", shown, all) : "";
}

}  // namespace

Timeline pipeline_timeline(const Outline& outline, std::span<const PipelineEvent> events) {
  using enum PipelineEvent::Kind;
  const Pipeline& pipeline = outline.pipeline;
  Timeline timeline{.is_own = true, .world_size = pipeline.ranks};
  timeline.title = title_of(outline, events);
  for (int rank = 0; rank < pipeline.ranks; ++rank)
    timeline.ranks.push_back({rank, fmt::format("pp rank {}", rank), {{"passes"}, {"from stages"}, {"replicas"}}});
  for (const PipelineEvent& event : events) {
    const size_t track = event.kind == actions || event.kind == update ? 0 : event.kind == send ? 1 : 2;
    timeline.ranks[event.rank].tracks[track].slices.push_back(
        {std::llround(event.start * 1e9), std::llround(event.end * 1e9),
         track == 0 ? SliceKind::compute : SliceKind::communication, timeline.names.add(name_of(pipeline, event)),
         add_details(event, timeline.details)});
  }
  for (RankTimeline& rank : timeline.ranks) {
    std::erase_if(rank.tracks, [](const Track& track) { return track.slices.empty(); });
    std::ranges::for_each(rank.tracks, nest);
  }
  link_waits(timeline);
  return timeline;
}

}  // namespace fusesim::engine
