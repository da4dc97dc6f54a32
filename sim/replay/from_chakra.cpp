#include <algorithm>
#include <deque>
#include <filesystem>

#include "fusesim/base/text.hpp"
#include "fusesim/sim/replay/chakra_file.hpp"
#include "fusesim/sim/replay/workload.hpp"

namespace fusesim::replay {
namespace {

using Type = ChakraNode::Type;

/// By CollectiveCommType. Gather, scatter and barrier have no op.
constexpr std::array<std::string_view, 9> collective_ops{
    "all-reduce", "reduce", "all-gather", "", "", "broadcast", "all-to-all", "reduce-scatter", "reduce-scatter"};

/// The number in NAME.3.et; 0 if there is none.
int rank_named_in(const std::string& path) {
  const std::vector<std::string> parts = split(lower_case(std::filesystem::path(path).filename().string()), "._-");
  const auto number = std::find_if(parts.rbegin(), parts.rend(), [](const std::string& part) {
    return part.find_first_not_of("0123456789") == std::string::npos;
  });
  return number == parts.rend()
             ? 0
             : at_place(path, [&] { return static_cast<int>(parse_integer(*number, 0, most_ranks)); });
}

class ChakraConverter {
 public:
  ChakraConverter(const std::string& system, Costs& costs)
      : costs_(costs), machine_{{"system", system}}, system_(costs.system_of(machine_)) {
    workload_.system = system;
  }

  void add_rank(int rank, const std::string& path) {
    workload_.recorded.ranks.push_back({rank, fmt::format("rank {}", rank)});
    tracks_.clear();
    const size_t first = nodes_.size();
    std::map<uint64_t, size_t> numbers;
    for (ChakraNode& node : read_chakra(path)) {
      if (!numbers.emplace(node.id, nodes_.size()).second) fail("{}: two nodes have the id {}", path, node.id);
      if (nodes_.size() == most_chakra_nodes)
        fail("{}: the files have more than the limit of {} nodes", path, most_chakra_nodes);
      nodes_.push_back(std::move(node));
      add_item(nodes_.back());
    }
    for (size_t index = first; index < nodes_.size(); ++index) {
      std::vector<uint64_t> ids = nodes_[index].data_dependencies;
      // In traces from PyTorch, a control edge leads from a caller to what it calls.
      if (!nodes_[index].numbers.contains("rf_id"))
        std::ranges::copy(nodes_[index].control_dependencies, std::back_inserter(ids));
      for (const uint64_t id : ids) {
        if (numbers.contains(id)) {
          graph().edges.push_back({graph().items[numbers.at(id)].end, graph().items[index].start});
        } else {
          workload_.assumptions.insert("dependencies on nodes that are not in their file are left out");
        }
      }
    }
  }

  Workload finish() && {
    match_messages();
    match_collectives();
    const Timing timing = time_moments(graph());
    if (!timing.cycle.empty()) refuse_cycle(timing.cycle);
    take_turns(timing);
    return std::move(workload_);
  }

 private:
  Graph& graph() { return workload_.graph; }
  int rank_of(size_t index) const { return workload_.recorded.ranks[workload_.graph.items[index].slice.rank].rank; }
  std::string describe(size_t index) const {
    return fmt::format("'{}' (node {} of rank {})", nodes_[index].name, nodes_[index].id, rank_of(index));
  }

  static std::string lane_of(const ChakraNode& node) {
    if (node.type == Type::send || node.type == Type::receive) return node.type == Type::send ? "sends" : "receives";
    if (node.number("is_cpu_op", 0) != 0) return fmt::format("thread {}", node.number("tid", 0));
    if (node.type == Type::collective) return "collectives";
    return node.type == Type::compute ? fmt::format("stream {}", node.number("stream", 0)) : "memory";
  }

  /// A call on the host that only launches a collective is none.
  static bool is_collective(const ChakraNode& node) {
    return node.type == Type::collective && node.number("is_cpu_op", 0) == 0;
  }

  void add_item(const ChakraNode& node) {
    const bool communicates = node.type == Type::send || node.type == Type::receive || is_collective(node);
    const bool is_host = !communicates && node.number("is_cpu_op", 0) != 0;
    const SliceKind kind = communicates                 ? SliceKind::communication
                           : is_host                    ? SliceKind::host
                           : node.type == Type::compute ? SliceKind::compute
                                                        : SliceKind::memory;
    std::vector<Track>& tracks = workload_.recorded.ranks.back().tracks;
    const auto [known, is_new] = tracks_.emplace(lane_of(node), std::ssize(tracks));
    if (is_new) tracks.push_back({known->first});
    const auto track = tracks.begin() + known->second;
    track->slices.push_back({.kind = kind, .name = workload_.recorded.names.add(node.name)});
    Item item{{static_cast<int>(workload_.recorded.ranks.size()) - 1, static_cast<int>(track - tracks.begin()),
               static_cast<int>(track->slices.size()) - 1},
              graph().add_moment(0),
              graph().add_moment(0)};
    double ns = communicates ? 0 : 1e3 * static_cast<double>(node.microseconds);
    if (ns == 0 && !communicates && !is_host && node.type > Type::metadata) {
      ns = 1e9 * std::max({static_cast<double>(node.number("num_ops", 0)) / system_.device.flops,
                           static_cast<double>(node.number("tensor_size", 0)) / system_.device.memory_rate(), 0.0});
    }
    if (!communicates && !is_host)
      item.piece =
          graph().add_piece({node.type == Type::compute ? Piece::Resource::flops : Piece::Resource::memory, ns});
    graph().edges.push_back({item.start, item.end, is_host ? ns : 0, Edge::Cause::host, item.piece});
    graph().items.push_back(item);
  }

  /// With the model's time where it has one, and else with the recorded one.
  int add_transfer(const std::optional<Shape>& shape, uint64_t microseconds, int near_rank, int far_rank) {
    const std::optional<double> ns = shape ? costs_.ns_of(*shape, machine_) : std::nullopt;
    if (!ns)
      workload_.assumptions.insert(
          "communication without a size, a second rank's file or an op of fusesim's keeps its recorded time");
    return graph().add_piece({Piece::Resource::wire, ns.value_or(1e3 * static_cast<double>(microseconds)),
                              ns ? workload_.add_shape(*shape) : none, near_rank, far_rank});
  }

  void match_messages() {
    using Channel = std::tuple<int64_t, int64_t, int64_t>;
    std::map<Channel, std::deque<size_t>> sends;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (nodes_[index].type == Type::send)
        sends[{rank_of(index), nodes_[index].number("comm_dst", none), nodes_[index].number("comm_tag", 0)}].push_back(
            index);
    }
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const ChakraNode& node = nodes_[index];
      if (node.type != Type::receive) continue;
      std::deque<size_t>& open = sends[{node.number("comm_src", none), rank_of(index), node.number("comm_tag", 0)}];
      if (open.empty()) fail_stuck(fmt::format("no send matches the receive {}", describe(index)));
      deliver(open.front(), index);
      open.pop_front();
    }
    for (const auto& [channel, open] : sends) {
      if (!open.empty()) fail_stuck(fmt::format("no receive matches the send {}", describe(open.front())));
    }
  }

  void require_same_size(size_t first, size_t second) const {
    const int64_t size = nodes_[first].number("comm_size", 0);
    if (size < 0 || size > int64_t{1} << 40) fail("{}: its comm_size must lie between 0 and 1 TiB", describe(first));
    if (size > 0 && nodes_[second].number("comm_size", size) != size)
      fail("{} and {} belong together, and differ in comm_size", describe(first), describe(second));
  }

  void deliver(size_t send, size_t receive) {
    const ChakraNode& node = nodes_[send];
    require_same_size(send, receive);
    Shape shape{"send-recv",
                {{"ranks", "2"}, {"bytes", std::to_string(node.number("comm_size", node.number("tensor_size", 0)))}}};
    if (rank_of(send) / system_.link.ranks != rank_of(receive) / system_.link.ranks)
      shape.second.emplace("ranks-per-node", "1");
    Item& item = graph().items[send];
    item.piece = add_transfer(shape, node.microseconds, rank_of(send), rank_of(receive));
    graph().edges.push_back({item.start, item.end, 0, Edge::Cause::order, item.piece});
    graph().edges.push_back({item.end, graph().items[receive].end});
  }

  /// The ranks of a group are those that name it, and they call its collectives in the order of their files.
  void match_collectives() {
    std::map<std::string, std::map<int, std::vector<size_t>>> groups;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (is_collective(nodes_[index])) groups[nodes_[index].group][rank_of(index)].push_back(index);
    }
    for (const RankTimeline& rank : workload_.recorded.ranks) groups[""][rank.rank];
    for (const auto& [name, calls] : groups) {
      const std::vector<size_t>& most =
          std::ranges::max_element(calls, {}, [](const auto& each) { return each.second.size(); })->second;
      for (size_t turn = 0; turn < most.size(); ++turn) {
        std::vector<size_t> members;
        for (const auto& [rank, own] : calls) {
          if (turn >= own.size() ||
              nodes_[own[turn]].number("comm_type", none) != nodes_[most[turn]].number("comm_type", none))
            fail_stuck(fmt::format("rank {} does not join the collective {}", rank, describe(most[turn])));
          members.push_back(own[turn]);
        }
        join(members);
      }
    }
  }

  void join(const std::vector<size_t>& members) {
    const ChakraNode& node = nodes_[members.front()];
    const auto type = static_cast<size_t>(node.number("comm_type", none));
    const bool is_all_to_all = type < collective_ops.size() && collective_ops.at(type) == "all-to-all";
    int64_t bytes = 0;
    uint64_t shortest = node.microseconds;
    for (const size_t member : members) {
      require_same_size(member, is_all_to_all ? member : members.front());
      bytes = std::max(bytes, nodes_[member].number("comm_size", 0));
      shortest = std::min(shortest, nodes_[member].microseconds);
    }
    const auto ranks = std::ssize(members);
    std::optional<Shape> shape;
    if (type < collective_ops.size() && !collective_ops.at(type).empty() && ranks > 1 && bytes > 0) {
      const std::string op(collective_ops.at(type));
      const auto on_first_node = std::ranges::count(members, rank_of(members.front()) / system_.link.ranks,
                                                    [&](size_t each) { return rank_of(each) / system_.link.ranks; });
      shape = {
          op,
          {{"ranks", std::to_string(ranks)}, {"bytes", std::to_string(op == "all-gather" ? bytes * ranks : bytes)}}};
      if (on_first_node < std::min<int64_t>(ranks, system_.link.ranks))
        shape->second["ranks-per-node"] = std::to_string(on_first_node);
    }
    const int piece = add_transfer(shape, shortest, rank_of(members.front()), rank_of(members.back()));
    const int meeting = graph().add_moment(0);
    for (const size_t member : members) {
      Item& item = graph().items[member];
      item.piece = piece;
      meetings_[member] = meeting;
      graph().edges.push_back({item.start, meeting, 0, Edge::Cause::arrival});
      graph().edges.push_back({meeting, item.end, 0, Edge::Cause::order, piece});
    }
  }

  [[noreturn]] void refuse_cycle(const std::vector<int>& cycle) {
    constexpr size_t most_named = 12;
    const std::set<int> moments(cycle.begin(), cycle.end());
    std::vector<std::string> names;
    for (size_t index = 0; index < nodes_.size() && names.size() < most_named; ++index) {
      const Item& item = graph().items[index];
      if (moments.contains(item.start) || moments.contains(item.end)) names.push_back(describe(index));
    }
    fail_stuck(fmt::format("these nodes wait for each other in a cycle: {}", fusesim::join(names)));
  }

  /// Each lane runs one node at a time, in the order in which they would begin if it could run them all at once.
  void take_turns(const Timing& timing) {
    std::vector<size_t> place(timing.order.size());
    for (size_t index = 0; index < place.size(); ++index) place[timing.order[index]] = index;
    std::map<std::tuple<int, double, size_t>, size_t> turns;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const int begins = meetings_.contains(index) ? meetings_.at(index) : graph().items[index].start;
      turns[{graph().items[index].slice.rank, timing.ns[begins], place[begins]}] = index;
    }
    std::vector<Item> items;
    std::map<std::pair<int, int>, int> last_ends;
    for (const auto& [turn, index] : turns) {
      const Item& item = items.emplace_back(graph().items[index]);
      if (nodes_[index].type == Type::receive) continue;
      int& last_end = last_ends[{item.slice.rank, item.slice.track}];
      graph().edges.push_back({last_end, item.start});
      last_end = item.end;
    }
    graph().items = std::move(items);
  }

  Costs& costs_;
  Flags machine_;
  System system_;
  Workload workload_;
  std::vector<ChakraNode> nodes_;                 ///< In step with the items.
  std::map<std::string, std::ptrdiff_t> tracks_;  ///< Of the last rank.
  std::map<size_t, int> meetings_;
};

}  // namespace

Workload chakra_workload(const std::vector<std::string>& paths, const std::string& system, Costs& costs) {
  std::map<int, std::string> ranks;
  for (const std::string& path : paths) {
    const auto [entry, is_new] = ranks.emplace(rank_named_in(path), path);
    if (!is_new) fail("{} and {} are both of rank {}; name the files of one run", entry->second, path, entry->first);
  }
  ChakraConverter converter(system, costs);
  for (const auto& [rank, path] : ranks) converter.add_rank(rank, path);
  Workload workload = std::move(converter).finish();
  workload.recorded.title = printable(std::filesystem::path(paths.front()).filename().string());
  workload.recorded.is_own = true;
  return workload;
}

}  // namespace fusesim::replay
