#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"

// Ascend's profiler says little about a collective's group. This file gathers the evidence, and adds the result to each
// call's details.

namespace fusesim {
namespace {

/// One NPU's part in a group.
struct HcclMember {
  std::vector<Slice*> calls;
  RankGroup listed;      ///< The group's ranks in the job, where the profile's metadata has them.
  std::set<int> named;   ///< The ranks that its sub-tasks name: itself and its peers, numbered within the group.
  std::set<int> remote;  ///< The named ranks that are on other nodes.

  int on_its_node() const { return static_cast<int>(named.size() - remote.size()); }
};

using HcclGroup = std::vector<HcclMember>;

struct GroupSize {
  int ranks = 0;
  bool is_sure = false;
};

/// The "tp_3" of "Group tp_3 Communication".
std::string group_in_thread_name(const std::string& name) {
  const std::vector<std::string> words = split(name, " ");
  return words.size() > 2 ? words[1] : "";
}

/// The 214 of "hcom_allGather__214_0_1" is the end of a hash of the group's name, so two groups may share it. Older
/// versions number the threads' groups anew in each file.
std::string key_of_group(const std::string& call, const std::string& thread) {
  const std::vector<std::string> numbers = split(call.substr(call.find_last_not_of("_0123456789") + 1), "_");
  std::string group = group_in_thread_name(thread);
  if (numbers.size() < 2) return group;
  const bool is_an_index = group.size() < 4 && count_of_ranks_in(group);
  return numbers.front() + " " + (is_an_index ? "" : group);
}

/// Finds the groups that one NPU belongs to.
class MemberFinder {
 public:
  MemberFinder(const TraceFile& file, std::vector<TraceThread*> threads, const Timeline& timeline)
      : file_(file), threads_(std::move(threads)), timeline_(timeline) {
    std::ranges::sort(threads_, {}, [](const TraceThread* thread) { return std::pair(thread->id.size(), thread->id); });
  }

  std::map<std::string, HcclMember> find() && {
    for (TraceThread* thread : threads_) add_calls(*thread);
    // A group's "Plane" threads come after the group's own thread.
    std::string owner;
    for (const TraceThread* thread : threads_) {
      if (thread->name.ends_with("Communication")) owner = thread->name;
      for (const Slice& slice : thread->slices) {
        if (!is_work(slice.kind)) add_sub_task(slice, owner);
      }
    }
    return std::move(members_);
  }

 private:
  void add_calls(TraceThread& thread) {
    const auto listed = file_.groups.find(group_in_thread_name(thread.name));
    for (Slice& slice : thread.slices) {
      if (!is_work(slice.kind)) continue;
      HcclMember& member = members_[key_of_group(timeline_.names[slice.name], thread.name)];
      if (member.calls.empty() && listed != file_.groups.end()) member.listed = listed->second;
      member.calls.push_back(&slice);
      calls_[thread.name][slice.start_ns] = {slice.end_ns, &member};
    }
  }

  HcclMember* running_at(int64_t time, const std::string& owner) const {
    HcclMember* found = nullptr;
    for (const auto& [thread, calls] : calls_) {
      const auto after = calls.upper_bound(time);
      if (after == calls.begin() || std::prev(after)->second.first < time) continue;
      if (found == nullptr || thread == owner) found = std::prev(after)->second.second;
    }
    return found;
  }

  void add_sub_task(const Slice& task, const std::string& owner) {
    const auto text = [&](std::string_view key) { return timeline_.details.value(task.details, key); };
    const std::optional<int> own = count_of_ranks_in(text("src rank"));
    const std::optional<int> peer = count_of_ranks_in(text("dst rank"));
    HcclMember* member = own && peer ? running_at(task.start_ns + task.duration_ns() / 2, owner) : nullptr;
    if (member == nullptr) return;
    member->named.insert({*own, *peer});
    if (own != peer && (text("transport type") == "RDMA" || text("link type") == "ROCE")) member->remote.insert(*peer);
  }

  const TraceFile& file_;
  std::vector<TraceThread*> threads_;
  const Timeline& timeline_;
  std::map<std::string, HcclMember> members_;
  /// Each call's end and member, keyed by its thread's name and its start.
  std::map<std::string, std::map<int64_t, std::pair<int64_t, HcclMember*>>> calls_;
};

std::map<std::string, HcclGroup> find_hccl_groups(std::vector<TraceFile>& files, const Timeline& timeline) {
  std::map<std::string, HcclGroup> groups;
  for (TraceFile& file : files) {
    std::map<std::string, std::vector<TraceThread*>> by_process;
    for (TraceThread& thread : file.threads) {
      if (file.is_of_ascend() && file.processes.at(thread.process).lists_collectives())
        by_process[thread.process].push_back(&thread);
    }
    for (auto& [process, threads] : by_process) {
      for (auto& [key, member] : MemberFinder(file, std::move(threads), timeline).find())
        groups[key].push_back(std::move(member));
    }
  }
  return groups;
}

/// The peers that the sub-tasks of a group's members name.
struct Peers {
  std::set<int> named;
  int most_named = 0;  ///< This and the next two are the largest counts of any one member.
  int on_a_node = 0;
  int remote = 0;

  explicit Peers(const HcclGroup& group) {
    for (const HcclMember& member : group) {
      named.insert(member.named.begin(), member.named.end());
      most_named = std::max(most_named, static_cast<int>(member.named.size()));
      on_a_node = std::max(on_a_node, member.on_its_node());
      remote = std::max(remote, static_cast<int>(member.remote.size()));
    }
  }

  bool lie_evenly() const {
    const int step = *std::next(named.begin()) - *named.begin();
    return std::ranges::adjacent_find(named, [&](int first, int next) { return next - first != step; }) == named.end();
  }
};

/// Infers a group's size. In a mesh, a rank names its whole node and its counterparts on some other nodes. In a ring,
/// it names two neighbours.
GroupSize size_by_peers(const Peers& peers, int members, bool is_mesh) {
  const auto count = static_cast<int>(peers.named.size());
  if (count < 2) return {};
  const int highest = *peers.named.rbegin() + 1;
  const bool has_two_levels = peers.remote > 0 && peers.on_a_node > 1;
  const bool one_names_all = peers.most_named == count && peers.lie_evenly() && (is_mesh || count != 3) &&
                             (!has_two_levels || count % peers.on_a_node == 0);
  if (count == members || one_names_all) return {count, true};
  if (has_two_levels)
    return {static_cast<int>(divide_up(highest, peers.on_a_node)) * peers.on_a_node, is_mesh && peers.remote == 1};
  return {1 << log2_up(highest), is_power_of_two(highest) && peers.named.contains(0) && count < highest};
}

GroupSize size_of_group(const HcclGroup& group, const Details& details) {
  const uint32_t first = group.front().calls.front()->details;
  const auto members = static_cast<int>(group.size());
  if (const auto said = count_of_ranks_in(details.value(first, "rank_size")); said > 0) return {*said, true};
  if (!group.front().listed.empty()) return {static_cast<int>(group.front().listed.size()), true};
  const std::string_view algorithm = details.value(first, "alg_type");
  const GroupSize size =
      size_by_peers(Peers(group), members, algorithm.empty() || algorithm.find("MESH") != std::string_view::npos);
  return size.ranks >= members ? size : GroupSize{members > 1 ? members : 0};
}

void write_group(const HcclMember& member, int number, GroupSize size, Details& details) {
  const std::string ranks = fmt::format("{}", member.listed);
  for (Slice* call : member.calls) {
    // Writing the next entry invalidates these views, so they are copied.
    const auto views = details.all(call->details);
    const std::vector<std::pair<std::string, std::string>> known(views.begin(), views.end());
    details.drop_entry();
    for (const auto& [key, value] : known) details.put(key, value);
    details.put("HCCL group", std::to_string(number));
    details.put(size.is_sure ? "Group size" : "Assumed group size", std::to_string(size.ranks));
    if (!member.listed.empty()) details.put("Process Group Ranks", ranks);
    call->details = details.finish_entry();
  }
}

/// Sub-tasks that leave a node reveal the node's size, and that the job has at least two nodes.
void describe_nodes(int on_a_node, int remote, Timeline& timeline) {
  if (remote == 0 || on_a_node == 0) return;
  if (timeline.ranks_per_node == 0) timeline.ranks_per_node = on_a_node;
  timeline.world_size = std::max(timeline.world_size, 2 * on_a_node);
}

}  // namespace

void describe_hccl_groups(std::vector<TraceFile>& files, Timeline& timeline) {
  int number = 0;
  int on_a_node = 0;
  int remote = 0;
  for (auto& [key, group] : find_hccl_groups(files, timeline)) {
    const GroupSize size = size_of_group(group, timeline.details);
    // Groups that share their name are told apart by when they end.
    const int each = size.is_sure ? size.ranks : static_cast<int>(group.size());
    std::ranges::stable_sort(group, {}, [](const HcclMember& member) { return member.calls.front()->end_ns; });
    for (int index = 0; index < std::ssize(group); ++index) {
      if (index % each == 0) ++number;
      write_group(group[index], number, size, timeline.details);
    }
    if (size.is_sure) timeline.world_size = std::max(timeline.world_size, size.ranks);
    const Peers peers(group);
    remote = std::max(remote, peers.remote);
    // Three named ranks may be a rank and its ring neighbours, which says nothing about the node's size.
    if (size.is_sure && peers.on_a_node != 3) on_a_node = std::max(on_a_node, peers.on_a_node);
  }
  describe_nodes(on_a_node, remote, timeline);
}

}  // namespace fusesim
