#include <algorithm>
#include <cmath>

#include "fusesim/sim/replay/replay.hpp"

// Replays get shared, so they copy nothing from the profile that may name a host or a folder.

namespace fusesim::replay {
namespace {

/// "f at /home/me/f.py:3" becomes "f at f.py:3".
std::string with_bare_file_names(std::string_view text) {
  constexpr std::string_view around = " \t\"'()<>[]=,;:@";
  std::string result;
  while (!text.empty()) {
    std::string_view word = text.substr(0, std::max<size_t>(text.find_first_of(around), 1));
    text.remove_prefix(word.size());
    if (word.size() > 1 && (word.starts_with('/') || word.starts_with('\\')))
      word.remove_prefix(word.find_last_of("/\\") + 1);
    result += word;
  }
  return result;
}

bool is_harmless(std::string_view key, std::string_view value) {
  const bool is_numbers = value.find_first_not_of("0123456789[], :-.") == std::string_view::npos &&
                          (std::ranges::count(value, '.') <= 1 || value.find("...") != std::string_view::npos);
  return is_numbers || key == "dtype" || key == "Collective name";
}

uint32_t copy_details(const Details& from, uint32_t entry, Details& to) {
  for (const auto& [key, value] : from.all(entry)) {
    if (is_harmless(key, value)) to.put(key, value);
  }
  return to.finish_entry();
}

}  // namespace

Timeline replayed_timeline(const Workload& workload, const Replayed& replayed) {
  const Timeline& recorded = replayed.simulated ? *replayed.simulated : workload.recorded;
  const bool was_run_here = recorded.is_own && workload.measured;
  Timeline timeline{.title = was_run_here ? "replay of " + recorded.title : title_of_a_replayed_job,
                    .is_own = recorded.is_own,
                    .world_size = recorded.world_size};
  for (const RankTimeline& rank : recorded.ranks) {
    timeline.ranks.push_back({rank.rank, recorded.is_own ? rank.name : fmt::format("rank {}", rank.rank)});
    for (const Track& track : rank.tracks) timeline.ranks.back().tracks.push_back({with_bare_file_names(track.name)});
  }
  std::unordered_map<uint32_t, uint32_t> new_names;
  for (const Item& item : replayed.graph.items) {
    Slice slice = recorded[item.slice];
    const auto [name, is_new] = new_names.try_emplace(slice.name);
    if (is_new) name->second = timeline.names.add(with_bare_file_names(recorded.names[slice.name]));
    if (is_new && recorded.classes.contains(slice.name))
      timeline.classes[name->second] = recorded.classes.at(slice.name);
    slice.name = name->second;
    slice.details = copy_details(recorded.details, slice.details, timeline.details);
    slice.start_ns = std::llround(replayed.timing.ns[item.start]);
    slice.end_ns = std::max<int64_t>(std::llround(replayed.timing.ns[item.end]), slice.start_ns);
    timeline.ranks[item.slice.rank].tracks[item.slice.track].slices.push_back(slice);
  }
  for (RankTimeline& rank : timeline.ranks) {
    std::erase_if(rank.tracks, [](const Track& track) { return track.slices.empty(); });
    std::ranges::for_each(rank.tracks, nest);
  }
  return timeline;
}

}  // namespace fusesim::replay
