#include <set>

#include "fusesim/models/graph/gradients.hpp"
#include "fusesim/models/graph/passes.hpp"

namespace fusesim::graphs {
namespace {

using Values = std::vector<int>;

class WeightTraffic {
 public:
  WeightTraffic(Graph& graph, const Layout& layout)
      : graph_(graph), layout_(layout), owned_(graph.sections.size()), read_(graph.sections.size()) {
    std::vector<bool> is_input(graph.values.size());
    for (const Node& node : graph.nodes) {
      if (node.kind == Node::Kind::input && graph.values[node.outputs[0]].is_weight()) {
        is_input[node.outputs[0]] = true;
        owned_[node.turn.section].push_back(node.outputs[0]);
        read_[node.turn.section].insert(node.outputs[0]);
      }
      for (const int input : node.inputs) {
        if (is_input[input]) read_[node.turn.section].insert(input);
      }
      for (const int output : node.outputs) made_in_[output] = node.turn.micro_batch;
    }
  }

  void run() {
    if (layout_.shards_weights) gather_weights();
    const auto last = static_cast<int>(graph_.repeats.micro_batches.size()) - 1;
    const auto pieces = std::exchange(graph_.gradients, {});
    for (int micro_batch = 0; micro_batch <= last; ++micro_batch) {
      for (const auto& [weight, piece] : pieces) {
        if (made_in_.at(piece) == micro_batch) accumulated_[weight].push_back(piece);
      }
      // Sharded gradients have no room to accumulate whole, so each micro-batch sums its own.
      for (int section = 0; (layout_.shards_weights || micro_batch == last) && section < std::ssize(owned_); ++section)
        sum_gradients({micro_batch, Phase::backward, section});
    }
    for (int section = static_cast<int>(owned_.size()); section-- > 0;) update({last, Phase::update, section});
  }

 private:
  /// The dense weights and the experts' lie on different meshes, and so never share a bucket.
  std::vector<Values> by_mesh(const auto& values) const {
    std::vector<Values> both(2);
    for (const int value : values) both[graph_.values[value].experts >= 0 ? 1 : 0].push_back(value);
    std::erase(both, Values{});
    return both;
  }

  int replicas_of(const Values& values) const { return graph_.mesh_of(graph_.values[values[0]]).sizes[data_axis]; }

  /// A bucket has a row for each rank along `axis`. Along the other axes every rank has columns of its own.
  int pack(const Values& members, size_t axis, int placement, const Node& here) {
    const Value& first = graph_.values[members[0]];
    const Mesh& mesh = graph_.mesh_of(first);
    double elements = 0;
    for (const int member : members) elements += graph_.local_elements(graph_.values[member]);
    const int rows = mesh.sizes[axis];
    Value bucket{.name = "bucket",
                 .shape = {rows, divide_up(static_cast<int64_t>(elements), rows) * (mesh.ranks() / rows)},
                 .dtype = graph_.dtype,
                 .role = Value::Role::weight,
                 .is_gradient = first.is_gradient,
                 .experts = first.experts,
                 .placements = Placements(mesh.dimensions(), 1),
                 .stage = first.stage};
    bucket.placements[axis] = placement;
    return graph_.add(
        {.kind = Node::Kind::pack, .name = "pack", .inputs = members, .turn = here.turn, .is_timed = false}, {bucket});
  }

  /// Returns the bucket's members, which are replicated along `axis`.
  Values unpack(int bucket, const Values& members, size_t axis, const Node& here) {
    std::vector<Value> written;
    for (const int member : members) written.emplace_back(graph_.values[member]).placements[axis] = replicate;
    graph_.add({.kind = Node::Kind::unpack, .name = "unpack", .inputs = {bucket}, .turn = here.turn, .is_timed = false},
               std::move(written));
    return graph_.nodes.back().outputs;
  }

  int moved(int bucket, size_t axis, int placement, const Node& here) {
    Placements target = graph_.values[bucket].placements;
    target[axis] = placement;
    return graph_.add_moves(bucket, target, here);
  }

  /// Such messages are large, so rings carry them.
  static Node among_replicas(const char* name, Turn turn, bool is_timed = true) {
    return {.name = name, .algorithm = Algorithm::ring, .turn = turn, .is_timed = is_timed};
  }

  /// Makes each section's shards before the step, and returns them with their members.
  std::vector<std::vector<std::pair<int, Values>>> shard_weights(std::vector<Node>& nodes) {
    const auto first_turn = [&](int section) {
      const auto first = std::ranges::find(graph_.sections, graph_.sections[section].stage, &GraphSection::stage);
      return Turn{.section = static_cast<int>(first - graph_.sections.begin())};
    };
    std::erase_if(nodes, [&](const Node& node) {
      if (node.kind != Node::Kind::input || !graph_.values[node.outputs[0]].is_weight()) return false;
      graph_.nodes.emplace_back(node).turn = first_turn(node.turn.section);
      return true;
    });
    std::vector<std::vector<std::pair<int, Values>>> shards(read_.size());
    for (int section = 0; section < std::ssize(read_); ++section) {
      const Node before = among_replicas("shard", first_turn(section), /*is_timed=*/false);
      for (const Values& members : by_mesh(read_[section])) {
        if (replicas_of(members) > 1)
          shards[section].emplace_back(moved(pack(members, data_axis, replicate, before), data_axis, 0, before),
                                       members);
      }
    }
    return shards;
  }

  void gather_weights() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    const auto shards = shard_weights(nodes);
    std::map<Turn, std::map<int, int>> gathered;
    for (Node& node : nodes) {
      const auto [copies, is_new] = gathered.try_emplace(node.turn);
      for (size_t index = 0; is_new && index < shards[node.turn.section].size(); ++index) {
        const auto& [shard, members] = shards[node.turn.section][index];
        const Node here = among_replicas("weights", node.turn);
        const Values whole = unpack(moved(shard, data_axis, replicate, here), members, data_axis, here);
        for (size_t member = 0; member < members.size(); ++member) copies->second[members[member]] = whole[member];
      }
      for (int& input : node.inputs) input = copies->second.contains(input) ? copies->second.at(input) : input;
      graph_.nodes.push_back(std::move(node));
    }
  }

  /// The products add into one buffer as they go.
  int added(const Values& pieces, Turn turn) {
    if (pieces.size() == 1) return pieces[0];
    const Value sum = graph_.values[pieces.back()];
    return graph_.add(
        {.kind = Node::Kind::add, .name = "accumulate", .inputs = pieces, .turn = turn, .is_timed = false}, {sum});
  }

  /// Tensor-parallel ranks hold addends for copied heads, and for replicated weights that met different tokens or
  /// heads.
  void sum_among_shards(Values& gradients, Turn turn) {
    const Node here{.name = "gradients", .algorithm = layout_.algorithm, .turn = turn};
    Values addends;
    for (int& gradient : gradients) {
      const Value value = graph_.values[gradient];
      if (value.experts >= 0) continue;
      const auto has_copies = [&](const Part& part) { return part.copies_among(graph_.mesh.sizes[tensor_axis]) > 1; };
      if (std::ranges::any_of(value.parts, has_copies))
        gradient = graph_.add({.kind = Node::Kind::sum_copies, .name = here.name, .inputs = {gradient}, .turn = turn},
                              {value});
      if (value.placements[tensor_axis] == partial) addends.push_back(gradient);
    }
    if (addends.empty()) return;
    const int bucket = moved(pack(addends, tensor_axis, partial, here), tensor_axis, replicate, here);
    const Values sums = unpack(bucket, addends, tensor_axis, here);
    for (size_t index = 0; index < sums.size(); ++index) std::ranges::replace(gradients, addends[index], sums[index]);
  }

  void sum_gradients(Turn turn) {
    Values weights = owned_[turn.section];
    std::erase_if(weights, [&](int weight) { return !accumulated_.contains(weight); });
    for (const Values& members : by_mesh(weights)) {
      Values gradients;
      for (const int weight : members) gradients.push_back(added(accumulated_.extract(weight).mapped(), turn));
      sum_among_shards(gradients, turn);
      if (replicas_of(members) > 1) {
        const Node here = among_replicas("gradients", turn);
        const Turn last{static_cast<int>(graph_.repeats.micro_batches.size()) - 1, Phase::update, turn.section};
        const Node after = among_replicas("results", last, /*is_timed=*/false);
        const int bucket =
            moved(pack(gradients, data_axis, partial, here), data_axis, layout_.shards_weights ? 0 : replicate, here);
        gradients = unpack(moved(bucket, data_axis, replicate, after), gradients, data_axis, after);
      }
      for (size_t index = 0; index < members.size(); ++index) summed_[members[index]].push_back(gradients[index]);
    }
  }

  /// The last stage has its own copy of a tied embedding, whose gradient joins that of the first stage.
  void list_gradient(int weight, Turn turn) {
    const auto first_copy = std::ranges::find(owned_.front(), graph_.values[weight].name,
                                              [&](int other) { return graph_.values[other].name; });
    const int gradient = added(summed_.at(weight), turn);
    if (first_copy == owned_.front().end() || *first_copy == weight) {
      graph_.gradients.emplace_back(weight, gradient);
      return;
    }
    Value landed = graph_.values[gradient];
    landed.stage = 0;
    summed_[*first_copy].push_back(
        graph_.stages() == 1
            ? gradient
            : graph_.add(
                  {.kind = Node::Kind::send, .name = "tied", .inputs = {gradient}, .turn = turn, .is_timed = false},
                  {landed}));
  }

  void update(Turn turn) {
    for (const Values& weights : by_mesh(owned_[turn.section])) {
      graph_.add({.kind = Node::Kind::update,
                  .name = "optimiser",
                  .inputs = weights,
                  .groups = layout_.shards_weights ? replicas_of(weights) : 1,
                  .turn = turn},
                 {{.name = "step", .shape = {0}, .placements = Placements(graph_.mesh.dimensions(), replicate)}});
    }
    for (const int weight : owned_[turn.section]) {
      if (summed_.contains(weight)) list_gradient(weight, turn);
    }
  }

  Graph& graph_;
  const Layout& layout_;
  std::vector<Values> owned_;        ///< The weights that each section is the first of its stage to read.
  std::vector<std::set<int>> read_;  ///< All weights that each section reads.
  std::map<int, int> made_in_;       ///< The micro-batch of each value.
  std::map<int, Values> accumulated_;
  std::map<int, Values> summed_;
};

}  // namespace

bool sums_gradients(const Graph& graph, const Node& node) {
  using enum Node::Kind;
  const Value& out = graph.values[node.outputs[0]];
  return out.is_weight() && out.is_gradient &&
         std::ranges::count(std::array{add, pack, move, unpack, sum_copies}, node.kind) > 0;
}

bool is_among_replicas(const Graph& graph, const Node& node) {
  return node.kind == Node::Kind::move && node.is_timed && node.move.value().dimension == data_axis &&
         graph.values[node.inputs[0]].is_weight();
}

Graph synchronise_weights(Graph graph, const Layout& layout) {
  WeightTraffic(graph, layout).run();
  return graph;
}

}  // namespace fusesim::graphs
