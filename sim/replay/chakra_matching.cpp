#include "fusesim/sim/replay/chakra_matching.hpp"

#include <algorithm>
#include <deque>
#include <queue>

#include "fusesim/sim/replay/workload.hpp"

namespace fusesim::replay {
namespace {

/// Sorts the nodes topologically, with ties broken by id, since file order means nothing. Nodes in a cycle come last.
std::vector<size_t> in_running_order(const std::vector<ChakraNode>& nodes,
                                     const std::vector<std::vector<size_t>>& needs) {
  std::vector<std::vector<size_t>> needed_by(nodes.size());
  std::vector<size_t> open(nodes.size());
  using Entry = std::pair<uint64_t, size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (const size_t other : needs[node]) needed_by[other].push_back(node);
    open[node] = needs[node].size();
    if (open[node] == 0) ready.emplace(nodes[node].id, node);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top().second);
    ready.pop();
    for (const size_t next : needed_by[order.back()]) {
      if (--open[next] == 0) ready.emplace(nodes[next].id, next);
    }
  }
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (open[node] > 0) order.push_back(node);
  }
  return order;
}

class MessageMatcher {
 public:
  explicit MessageMatcher(const ChakraJob& job) : job_(job) {
    for (size_t node = 0; node < job.nodes.size(); ++node) {
      if (job.nodes[node].communicates()) users_[job.nodes[node].group].insert(job.rank_of[node]);
    }
  }

  std::vector<ChakraMessage> match() {
    std::vector<size_t> without_peer;
    for (size_t node = 0; node < job_.nodes.size(); ++node) {
      if (is(node, ChakraNode::Type::send))
        sends_[{peer_of(node, "comm_dst"), tag_of(node), job_.rank_of[node]}].push_back(node);
    }
    for (size_t node = 0; node < job_.nodes.size(); ++node) {
      if (!is(node, ChakraNode::Type::receive)) continue;
      const int64_t source = peer_of(node, "comm_src");
      source == none ? without_peer.push_back(node) : receive_from(source, node);
    }
    for (const size_t node : without_peer) receive_from(any_sender_to(node), node);
    for (const auto& [channel, open] : sends_) {
      for (const size_t send : open) {
        if (!may_stand_alone(send, std::get<0>(channel)))
          fail_stuck(fmt::format("no receive matches the send {}", job_.describe(send)));
        messages_.push_back({send, std::nullopt});
      }
    }
    return std::move(messages_);
  }

 private:
  bool is(size_t node, ChakraNode::Type type) const {
    return job_.nodes[node].type == type && job_.nodes[node].communicates();
  }

  /// NCCL has no tags, and keeps each group's messages apart.
  std::string tag_of(size_t node) const {
    const ChakraNode& each = job_.nodes[node];
    return each.is_from_pytorch() ? each.group : std::to_string(each.number("comm_tag", 0));
  }

  int64_t peer_of(size_t node, const char* key) const {
    const ChakraNode& each = job_.nodes[node];
    if (each.numbers.contains(key)) return each.numbers.at(key);
    const int64_t place = each.number(peer_in_group, none);
    const ChakraGroups& groups = job_.groups.at(job_.rank_of[node]);
    if (const auto listed = groups.find(each.group); listed != groups.end()) {
      const RankGroup& ranks = listed->second;
      if (place == none && ranks.size() == 2) return ranks[ranks[0] == job_.rank_of[node] ? 1 : 0];
      return place >= 0 && place < std::ssize(ranks) ? ranks[place] : none;
    }
    if (place < 0 || each.group.empty()) return place;
    const std::set<int>& users = users_.at(each.group);
    const int peer = place < std::ssize(users) ? *std::next(users.begin(), place) : none;
    // If the peer comes out as this rank, some ranks of the group have no file, and the peer is unknown.
    return peer == job_.rank_of[node] ? none : peer;
  }

  int64_t any_sender_to(size_t receive) const {
    const int rank = job_.rank_of[receive];
    for (auto channel = sends_.lower_bound({rank, tag_of(receive), 0});
         channel != sends_.end() && std::get<0>(channel->first) == rank &&
         std::get<1>(channel->first) == tag_of(receive);
         ++channel) {
      if (!channel->second.empty()) return std::get<2>(channel->first);
    }
    return none;
  }

  /// Whether a message may lack its other end. A lone pipeline stage is replayed with its messages' recorded times.
  bool may_stand_alone(size_t node, int64_t peer) const {
    const bool peer_has_a_file = peer >= 0 && peer <= most_ranks && job_.groups.contains(static_cast<int>(peer));
    return !peer_has_a_file && (job_.nodes[node].microseconds > 0 || job_.nodes[node].is_from_pytorch());
  }

  void receive_from(int64_t source, size_t receive) {
    for (const int64_t target : {job_.rank_of[receive], none}) {
      const auto open = sends_.find({target, tag_of(receive), source});
      if (open == sends_.end() || open->second.empty()) continue;
      messages_.push_back({open->second.front(), receive});
      open->second.pop_front();
      return;
    }
    if (!may_stand_alone(receive, source))
      fail_stuck(fmt::format("no send matches the receive {}", job_.describe(receive)));
    messages_.push_back({std::nullopt, receive});
  }

  const ChakraJob& job_;
  std::map<std::string, std::set<int>> users_;  ///< The ranks that name each group.
  /// The unmatched sends, by target, tag and source.
  std::map<std::tuple<int64_t, std::string, int64_t>, std::deque<size_t>> sends_;
  std::vector<ChakraMessage> messages_;
};

using CallsByRank = std::map<int, std::vector<size_t>>;

/// Collectives that do not depend on each other may stand in any order. So they are told apart by their type, size and
/// name, or by as many of those as all ranks agree on, and only then by their order.
void sort_alike(const ChakraJob& job, CallsByRank& calls) {
  for (const int traits : {3, 2, 1}) {
    const auto key = [&](size_t index) {
      const ChakraNode& node = job.nodes[index];
      return std::tuple(node.number("comm_type", none), traits > 1 ? node.number("comm_size", 0) : 0,
                        traits > 2 ? std::string_view(node.name) : "");
    };
    CallsByRank sorted = calls;
    for (auto& [rank, own] : sorted) std::ranges::stable_sort(own, {}, key);
    const auto agrees = [&](const auto& each) {
      return std::ranges::equal(each.second, sorted.begin()->second, {}, key, key);
    };
    if (!std::ranges::all_of(sorted, agrees)) continue;
    calls = std::move(sorted);
    return;
  }
}

/// The collective calls of each group, keyed by the group's name and, where they are listed, its ranks.
std::map<std::pair<std::string, RankGroup>, CallsByRank> calls_by_group(const ChakraJob& job) {
  std::map<std::pair<std::string, RankGroup>, CallsByRank> groups;
  for (size_t index = 0; index < job.nodes.size(); ++index) {
    const ChakraNode& node = job.nodes[index];
    if (node.type != ChakraNode::Type::collective || !node.communicates()) continue;
    const ChakraGroups& listed = job.groups.at(job.rank_of[index]);
    const RankGroup ranks = listed.contains(node.group) ? listed.at(node.group) : RankGroup{};
    if (!ranks.empty() && std::ranges::count(ranks, job.rank_of[index]) == 0)
      fail("{}: its group {} is listed without its rank", job.describe(index), node.group.empty() ? "0" : node.group);
    groups[{node.group, ranks}][job.rank_of[index]].push_back(index);
  }
  return groups;
}

}  // namespace

void ChakraJob::add_rank(int rank, std::vector<ChakraNode> rank_nodes, const ChakraGroups& listed_beside) {
  std::map<uint64_t, const ChakraNode*> by_id;
  for (const ChakraNode& node : rank_nodes) {
    if (!by_id.emplace(node.id, &node).second) fail("two nodes have the id {}", node.id);
  }
  if (nodes.size() + rank_nodes.size() > most_chakra_nodes)
    fail("the files have more than the limit of {} nodes", most_chakra_nodes);
  ChakraGroups& own = groups[rank] = groups_listed_in(rank_nodes);
  std::vector<std::vector<size_t>> needs;
  for (ChakraNode& node : rank_nodes) {
    if (const auto listed = listed_beside.find(node.group); listed != listed_beside.end() && node.communicates())
      own.insert(*listed);
    if (const auto peer = node.communicates() ? peer_in_call(node, by_id) : std::nullopt)
      node.numbers[peer_in_group] = *peer;
    std::vector<uint64_t> ids = node.data_dependencies;
    // In traces from PyTorch, a control edge leads from a caller to what it calls.
    if (!node.is_from_pytorch()) std::ranges::copy(node.control_dependencies, std::back_inserter(ids));
    lacks_dependencies |= std::erase_if(ids, [&](uint64_t id) { return !by_id.contains(id); }) > 0;
    needs.emplace_back();
    for (const uint64_t id : ids) needs.back().push_back(by_id.at(id) - rank_nodes.data());
  }
  const std::vector<size_t> order = in_running_order(rank_nodes, needs);
  std::vector<size_t> place(order.size());
  for (size_t index = 0; index < order.size(); ++index) place[order[index]] = nodes.size() + index;
  for (const size_t node : order) {
    nodes.push_back(std::move(rank_nodes[node]));
    rank_of.push_back(rank);
    for (size_t& other : needs[node]) other = place[other];
    dependencies.push_back(std::move(needs[node]));
  }
}

std::string ChakraJob::describe(size_t node) const {
  return fmt::format("'{}' (node {} of rank {})", nodes[node].name, nodes[node].id, rank_of[node]);
}

std::vector<ChakraMessage> match_messages(const ChakraJob& job) { return MessageMatcher(job).match(); }

std::vector<ChakraCollective> match_collectives(const ChakraJob& job) {
  std::vector<ChakraCollective> collectives;
  for (auto& [group, calls] : calls_by_group(job)) {
    // An unlisted group consists of the ranks that name it, or of all ranks if it has no name.
    RankGroup ranks = group.second;
    for (const auto& [rank, listed] : job.groups) {
      if (ranks.empty() ? group.first.empty() : std::ranges::count(ranks, rank) > 0) calls[rank];
    }
    if (ranks.empty()) std::ranges::transform(calls, std::back_inserter(ranks), &CallsByRank::value_type::first);
    sort_alike(job, calls);
    const auto type_of = [&](size_t node) { return job.nodes[node].number("comm_type", none); };
    const std::vector<size_t>& most =
        std::ranges::max_element(calls, {}, [](const auto& each) { return each.second.size(); })->second;
    for (size_t turn = 0; turn < most.size(); ++turn) {
      ChakraCollective& collective = collectives.emplace_back(ChakraCollective{.group = ranks});
      for (const auto& [rank, own] : calls) {
        if (turn >= own.size() || type_of(own[turn]) != type_of(most[turn]))
          fail_stuck(fmt::format("rank {} does not join the collective {}", rank, job.describe(most[turn])));
        collective.members.push_back(own[turn]);
      }
    }
  }
  return collectives;
}

}  // namespace fusesim::replay
