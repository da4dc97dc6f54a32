#include <algorithm>
#include <filesystem>

#include "fusesim/base/text.hpp"
#include "fusesim/sim/replay/chakra_matching.hpp"
#include "fusesim/sim/replay/kernel_bounds.hpp"
#include "fusesim/sim/replay/workload.hpp"
#include "fusesim/traces/analysis/groups.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim::replay {
namespace {

using Type = ChakraNode::Type;

/// The op for each value of CollectiveCommType. Gather, scatter and barrier have none.
constexpr std::array<std::string_view, 9> collective_ops{
    "all-reduce", "reduce", "all-gather", "", "", "broadcast", "all-to-all", "reduce-scatter", "reduce-scatter"};

/// The number in NAME.3.et; 0 if there is none.
int rank_named_in(const std::string& path) {
  constexpr const char* digits = "0123456789";
  const std::string name = std::filesystem::path(path).filename();
  const size_t last = name.find_last_of(digits);
  if (last == std::string::npos) return 0;
  const size_t first = name.find_last_not_of(digits, last) + 1;
  return at_place(path,
                  [&] { return static_cast<int>(parse_integer(name.substr(first, last + 1 - first), 0, most_ranks)); });
}

class ChakraConverter {
 public:
  ChakraConverter(const ChakraJob& job, const std::string& system, Costs& costs, const NamePatterns& patterns)
      : patterns_(patterns),
        job_(job),
        nodes_(job.nodes),
        costs_(costs),
        machine_{{"system", system}},
        system_(costs.system_of(machine_)) {
    workload_.system = system;
    workload_.keeps_its_contention = nodes_.size() > most_contending_items;
    if (workload_.keeps_its_contention)
      workload_.assumptions.insert(
          fmt::format("past {} nodes, a rank's collectives take turns, and nothing contends", most_contending_items));
  }

  Workload convert() && {
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (index == 0 || job_.rank_of[index] != job_.rank_of[index - 1]) begin_rank(job_.rank_of[index]);
      add_item(nodes_[index]);
    }
    for (size_t index = 0; index < nodes_.size(); ++index) {
      for (const size_t other : job_.dependencies[index])
        graph().edges.push_back({graph().items[other].end, graph().items[index].start});
    }
    if (job_.lacks_dependencies)
      workload_.assumptions.insert("dependencies on nodes that are not in their file are left out");
    for (const auto& [send, receive] : match_messages(job_))
      send&& receive ? deliver(*send, *receive) : keep_as_recorded(send.value_or(receive.value_or(0)));
    for (const ChakraCollective& collective : match_collectives(job_)) join(collective);
    const Timing timing = time_moments(graph());
    if (!timing.cycle.empty()) refuse_cycle(timing.cycle);
    take_turns(timing);
    return std::move(workload_);
  }

 private:
  Graph& graph() { return workload_.graph; }

  void begin_rank(int rank) {
    workload_.recorded.ranks.push_back({rank, fmt::format("rank {}", rank)});
    for (const auto& [name, ranks] : job_.groups.at(rank))
      workload_.recorded.world_size = std::max(workload_.recorded.world_size, std::ranges::max(ranks) + 1);
    tracks_.clear();
    bounds_ = KernelBounds();
  }

  std::string track_name_of(const ChakraNode& node) const {
    if (node.is_on_the_host()) return fmt::format("thread {}", node.number("tid", 0));
    if (node.type == Type::send || node.type == Type::receive) return node.type == Type::send ? "sends" : "receives";
    if (node.type == Type::collective)
      return node.group.empty() || workload_.keeps_its_contention ? "collectives"
                                                                  : "collectives of group " + node.group;
    return node.type == Type::compute ? fmt::format("stream {}", node.number("stream", 0)) : "memory";
  }

  Piece work_of(const ChakraNode& node) {
    const double computing = 1e9 * static_cast<double>(node.number("num_ops", 0)) / system_.device.flops;
    const double moving = 1e9 * static_cast<double>(node.number("tensor_size", 0)) / system_.device.memory_rate();
    Piece piece{node.type == Type::compute && computing >= moving ? Piece::Resource::flops : Piece::Resource::memory,
                1e3 * static_cast<double>(node.microseconds)};
    if (piece.ns == 0 && node.type > Type::metadata) piece.ns = std::max({computing, moving, 0.0});
    if (node.is_from_pytorch() && node.type == Type::compute) {
      const auto [kernel, is_new] = workload_.recorded.classes.try_emplace(workload_.recorded.names.add(node.name));
      if (is_new) kernel->second = classify_kernel(node.name, patterns_);
      // Chakra's converter marks only NCCL's kernels as communication. Other libraries' kernels are taken to stay
      // within a node, unless the table of kernel names says "network".
      if (kernel->second.kind == SliceKind::communication) {
        const Wire wire = kernel->second.bound == "network" ? Wire::network : Wire::link;
        return {Piece::Resource::wire, piece.ns, none, workload_.add_reach({.wire = wire})};
      }
      bounds_.describe(node.name, kernel->second, piece);
    }
    return piece;
  }

  void add_item(const ChakraNode& node) {
    const bool communicates = node.communicates();
    const bool is_host = node.is_on_the_host();
    const SliceKind kind = communicates                 ? SliceKind::communication
                           : is_host                    ? SliceKind::host
                           : node.type == Type::compute ? SliceKind::compute
                                                        : SliceKind::memory;
    std::vector<Track>& tracks = workload_.recorded.ranks.back().tracks;
    const auto [known, is_new] = tracks_.emplace(track_name_of(node), std::ssize(tracks));
    if (is_new) tracks.push_back({known->first});
    const auto track = tracks.begin() + known->second;
    track->slices.push_back({.kind = kind, .name = workload_.recorded.names.add(node.name)});
    Item item{{static_cast<int>(workload_.recorded.ranks.size()) - 1, static_cast<int>(track - tracks.begin()),
               static_cast<int>(track->slices.size()) - 1},
              graph().add_moment(0),
              graph().add_moment(0)};
    if (!communicates && !is_host) item.piece = graph().add_piece(work_of(node));
    graph().edges.push_back({item.start, item.end, is_host ? 1e3 * static_cast<double>(node.microseconds) : 0,
                             Edge::Cause::host, item.piece});
    graph().items.push_back(item);
  }

  /// Adds a transfer with the cost model's time, or with the recorded time if the model has none.
  int add_transfer(const std::optional<Shape>& shape, uint64_t microseconds, const RankGroup& group) {
    const int domain = domain_of(system_, ranks_of_job(workload_.recorded));
    // A group that lies unevenly on its nodes is as slow as one with a rank on each.
    std::optional<Shape> placed = shape ? placed_on(*shape, group, domain) : std::nullopt;
    if (shape && !placed) (placed = shape)->second["ranks-per-node"] = std::to_string(1);
    const std::optional<double> ns = placed ? costs_.ns_of(*placed, machine_) : std::nullopt;
    if (!ns)
      workload_.assumptions.insert(
          "communication without a size, a second rank or an op of fusesim's keeps its recorded time");
    const bool is_message = shape && shape->first == "send-recv";
    return graph().add_piece({Piece::Resource::wire, ns.value_or(1e3 * static_cast<double>(microseconds)),
                              ns ? workload_.add_shape(*shape) : none,
                              workload_.add_reach({.groups = {group}, .has_one_peer = is_message})});
  }

  /// Fixes a message at its recorded time. An unknown part of that is waiting, so a faster wire does not shorten it.
  void keep_as_recorded(size_t index) {
    workload_.assumptions.insert("sends and receives whose other end is in no file keep their recorded time");
    Item& item = graph().items[index];
    item.piece = graph().add_piece({.resource = Piece::Resource::wire,
                                    .ns = 1e3 * static_cast<double>(nodes_[index].microseconds),
                                    .keeps_its_time = true});
    graph().edges.push_back({item.start, item.end, 0, Edge::Cause::order, item.piece});
  }

  void require_same_size(size_t first, size_t second) const {
    const int64_t size = nodes_[first].number("comm_size", 0);
    if (size < 0 || size > int64_t{1} << 40)
      fail("{}: its comm_size must lie between 0 and 1 TiB", job_.describe(first));
    if (size > 0 && nodes_[second].number("comm_size", size) != size)
      fail("{} and {} belong together, and differ in comm_size", job_.describe(first), job_.describe(second));
  }

  void deliver(size_t send, size_t receive) {
    const ChakraNode& node = nodes_[send];
    require_same_size(send, receive);
    const Shape shape{
        "send-recv",
        {{"ranks", "2"}, {"bytes", std::to_string(node.number("comm_size", node.number("tensor_size", 0)))}}};
    Item& item = graph().items[send];
    item.piece = add_transfer(shape, node.microseconds, {job_.rank_of[send], job_.rank_of[receive]});
    graph().edges.push_back({item.start, item.end, 0, Edge::Cause::order, item.piece});
    graph().edges.push_back({item.end, graph().items[receive].end});
  }

  void join(const ChakraCollective& collective) {
    const std::vector<size_t>& members = collective.members;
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
    const auto ranks = std::ssize(collective.group);
    std::optional<Shape> shape;
    if (type < collective_ops.size() && !collective_ops.at(type).empty() && ranks > 1 && bytes > 0) {
      const std::string op(collective_ops.at(type));
      shape = {
          op,
          {{"ranks", std::to_string(ranks)}, {"bytes", std::to_string(op == "all-gather" ? bytes * ranks : bytes)}}};
    }
    const int piece = add_transfer(shape, shortest, collective.group);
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
      if (moments.contains(item.start) || moments.contains(item.end)) names.push_back(job_.describe(index));
    }
    fail_stuck(fmt::format("these nodes wait for each other in a cycle: {}", fusesim::join(names)));
  }

  /// Serialises the nodes of each track, in the order in which they would start if they could all run at once.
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
      if (nodes_[index].type == Type::receive && !nodes_[index].is_on_the_host()) continue;
      int& last_end = last_ends[{item.slice.rank, item.slice.track}];
      graph().edges.push_back({last_end, item.start});
      last_end = item.end;
    }
    graph().items = std::move(items);
  }

  const NamePatterns& patterns_;
  const ChakraJob& job_;
  const std::vector<ChakraNode>& nodes_;  ///< Node i becomes the graph's item i.
  Costs& costs_;
  Flags machine_;
  System system_;
  Workload workload_;
  KernelBounds bounds_;
  std::map<std::string, std::ptrdiff_t> tracks_;  ///< The current rank's track numbers, by name.
  std::map<size_t, int> meetings_;
};

}  // namespace

Workload chakra_workload(const std::vector<std::string>& paths, const std::string& system, Costs& costs,
                         const NamePatterns& patterns, const std::string& group_file) {
  std::map<int, std::string> ranks;
  std::set<std::string> warnings;
  for (const std::string& path : paths) {
    const auto [entry, is_new] = ranks.emplace(rank_named_in(path), path);
    if (is_new) continue;
    std::error_code ignored;
    if (!std::filesystem::equivalent(entry->second, path, ignored))
      fail("{} and {} are both of rank {}; name the files of one run", entry->second, path, entry->first);
    warnings.insert(printable(path) + ": this file is given twice, and is read once");
  }
  const ChakraGroups listed = groups_beside(paths.front(), group_file);
  ChakraJob job;
  for (const auto& file : ranks) {
    std::vector<ChakraNode> nodes = read_chakra(file.second);
    at_place(file.second, [&] { job.add_rank(file.first, std::move(nodes), listed); });
  }
  Workload workload = ChakraConverter(job, system, costs, patterns).convert();
  workload.assumptions.merge(warnings);
  workload.recorded.title = printable(std::filesystem::path(paths.front()).filename().string());
  workload.recorded.is_own = true;
  return workload;
}

}  // namespace fusesim::replay
