#include "fusesim/sim/engine/pipeline_timeline.hpp"

#include <fmt/format.h>

#include <cmath>

namespace fusesim::engine {
namespace {

constexpr std::array work_names{"forward", "backward", "weights' gradients"};

/// Slices of one name share a colour, so the micro-batch goes into the details.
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

}  // namespace

Timeline pipeline_timeline(const Pipeline& pipeline, std::span<const PipelineEvent> events) {
  using enum PipelineEvent::Kind;
  Timeline timeline{.is_own = true, .world_size = pipeline.ranks};
  for (int rank = 0; rank < pipeline.ranks; ++rank)
    timeline.ranks.push_back(
        {rank, fmt::format("pipeline rank {}", rank), {{"passes"}, {"from stages"}, {"replicas"}}});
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
  return timeline;
}

}  // namespace fusesim::engine
