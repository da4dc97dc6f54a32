#include "fusesim/traces/analysis/groups.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr int64_t last_possible_rank = 1 << 20;

/// The shortest period with which the gaps between ranks repeat, as in a mesh's groups; 0 if they never do.
size_t period_of(const RankGroup& ranks) {
  for (size_t period = 1; period + 1 < ranks.size(); ++period) {
    bool repeats = true;
    for (size_t at = period + 1; repeats && at < ranks.size(); ++at)
      repeats = ranks[at] - ranks[at - period] == ranks[period] - ranks[0];
    if (repeats) return period;
  }
  return 0;
}

/// Whether all members end within microseconds of each other. Ranks of different groups do not, call after call.
bool ends_together(const Timeline& timeline, const TracedCollective& call) {
  constexpr int64_t together_ns = 50'000;
  const auto end_of = [&](SliceId id) { return timeline[id].end_ns; };
  const auto [first, last] = std::ranges::minmax(call.members, {}, end_of);
  return end_of(last) - end_of(first) < together_ns;
}

/// The ranks of a named group if all of them were traced, and otherwise an empty list.
RankGroup traced_group(const Timeline& timeline, const TracedCollective& call) {
  RankGroup ranks;
  if (trim(call.group).empty() || std::ssize(call.members) != call.ranks) return ranks;
  for (const SliceId member : call.members) ranks.push_back(timeline.ranks[member.rank].rank);
  return ranks;
}

}  // namespace

int ranks_of_job(const Timeline& timeline) {
  return std::max(timeline.world_size, timeline.ranks.empty() ? 0 : timeline.ranks.back().rank + 1);
}

RankGroup ranks_in_list(std::string_view list, int size) {
  RankGroup ranks;
  std::optional<int> last;
  bool is_cut = false;
  for (const std::string& word : split(list, "[], \"")) {
    int rank = -1;
    std::from_chars(word.data(), word.data() + word.size(), rank);
    if (word == "...") {
      is_cut = true;
    } else if (rank < 0 || rank >= last_possible_rank) {
      return {};
    } else if (is_cut) {
      last = rank;
    } else {
      ranks.push_back(rank);
    }
  }
  if (!is_cut) return size == 0 || std::ssize(ranks) == size ? ranks : RankGroup{};
  const size_t period = period_of(ranks);
  if (period == 0 || ranks[period] <= ranks[0] || (size == 0 && !last)) return {};
  while (size > 0 ? std::ssize(ranks) < size : ranks.back() < last) {
    ranks.push_back(ranks[ranks.size() - period] + ranks[period] - ranks[0]);
    if (ranks.back() >= last_possible_rank) return {};
  }
  return !last || ranks.back() == last ? ranks : RankGroup{};
}

GroupFinder::GroupFinder(const Trace& trace) : timeline_(trace.timeline), all_(ranks_of_job(timeline_)) {
  std::iota(all_.begin(), all_.end(), 0);
  // By rank and track: the number of calls that seem to join all ranks, minus the number that do not.
  std::map<int, std::map<int, int64_t>> votes;
  for (const TracedCollective& call : trace.collectives) {
    const bool joins_all = call.members.size() == all_.size() && ends_together(timeline_, call);
    for (const SliceId member : call.members) votes[member.rank][member.track] += joins_all ? 1 : -1;
  }
  for (const auto& [rank, tracks] : votes) {
    for (const auto& [track, balance] : tracks) {
      // PyTorch gives each group its own stream, so a rank with one such stream has only the world group.
      const bool is_the_only_group =
          tracks.size() == 1 && timeline_.ranks[rank].groups.empty() &&
          std::ranges::none_of(timeline_.ranks[rank].tracks[track].slices, [&](const Slice& slice) {
            return slice.kind == SliceKind::compute || !timeline_.details.value(slice.details, "hlo_op").empty();
          });
      if (balance > 0 || is_the_only_group) streams_of_all_.emplace(rank, track);
    }
  }
}

const std::vector<RankGroup>& GroupFinder::groups_of(const TracedCollective& call) {
  const SliceId first = call.members.front();
  std::string key = fmt::format("{} {} {} {} {} {}", first.rank, first.track, call.ranks, call.ranks_are_assumed,
                                call.group, call.members.size());
  for (const char* name : {"Global rank start", "Global rank stride", "Src Rank", "Dst Rank"})
    key.append(" ").append(timeline_.details.value(call.record, name));
  const auto [entry, is_new] = found_.try_emplace(key);
  if (is_new) entry->second = search(call);
  return entry->second;
}

RankGroup GroupFinder::recorded_group(const TracedCollective& call) const {
  const Details& details = timeline_.details;
  RankGroup ranks = ranks_in_list(details.value(call.record, "Process Group Ranks"), call.ranks);
  if (!ranks.empty()) return ranks;
  const auto& groups = timeline_.ranks[call.members.front().rank].groups;
  if (const auto named = groups.find(std::string(details.value(call.record, "Process Group Name")));
      named != groups.end())
    return named->second.empty() ? all_ : named->second;
  const int64_t start = details.number(call.record, "Global rank start", -1);
  const int64_t stride = details.number(call.record, "Global rank stride", 0);
  if (start < 0 || stride < 1 || std::max(start, stride) > last_possible_rank ||
      stride * call.ranks > last_possible_rank)
    return ranks;
  for (int index = 0; index < call.ranks; ++index) ranks.push_back(static_cast<int>(start + index * stride));
  return ranks;
}

std::vector<RankGroup> GroupFinder::search(const TracedCollective& call) const {
  const SliceId first = call.members.front();
  const RankTimeline& rank = timeline_.ranks[first.rank];
  const bool has_size = !call.ranks_are_assumed && call.ranks > 0;
  RankGroup ranks = recorded_group(call);
  if (ranks.empty() && has_size && call.ranks == std::ssize(all_)) ranks = all_;
  if (ranks.empty() && (has_size || timeline_.ranks.size() == all_.size())) ranks = traced_group(timeline_, call);
  if (ranks.empty() && has_size && call.ranks == 1) ranks = {rank.rank};
  // A peer is numbered within the group.
  const int64_t peer = std::max(timeline_.details.number(call.record, "Dst Rank", -1),
                                timeline_.details.number(call.record, "Src Rank", -1));
  if (call.op == "send-recv" && peer >= 0 && peer < std::ssize(ranks)) return {{rank.rank, ranks[peer]}};
  if (!ranks.empty()) return {ranks};
  if (!has_size && streams_of_all_.contains({first.rank, first.track})) return {all_};
  std::set<RankGroup> possible;
  for (const auto& [name, listed] : rank.groups) {
    // Older profilers list no ranks for the world group.
    const RankGroup& group = listed.empty() ? all_ : listed;
    if (has_size ? std::ssize(group) == call.ranks : group.size() > 1) possible.insert(group);
  }
  return {possible.begin(), possible.end()};
}

}  // namespace fusesim
