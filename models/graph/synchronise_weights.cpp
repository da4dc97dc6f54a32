#include <numeric>
#include <set>

#include "fusesim/models/graph/gradients.hpp"
#include "fusesim/models/graph/passes.hpp"

namespace fusesim::graphs {
namespace {

using Values = std::vector<int>;

/// Experts have fewer replicas, so a group of the same ranks holds fewer of those.
Mesh bucket_mesh(const Graph& graph, const Mesh& mesh) {
  const int replicas = mesh.sizes[data_axis];
  const int ranks = graph.training.shard_group * graph.mesh.sizes[tensor_axis];
  const int shards = graph.training.zero == 0 ? 1 : std::gcd(replicas, std::max(ranks / mesh.stride(data_axis), 1));
  return {{replicas / shards, shards, mesh.stride(data_axis)}};
}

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
    graph_.bucket_meshes = {bucket_mesh(graph_, graph_.mesh), bucket_mesh(graph_, graph_.expert_mesh)};
    gather_weights();
    const Phase phase = graph_.pipeline.splits_backward() ? Phase::weights : Phase::backward;
    const auto last = static_cast<int>(graph_.repeats.micro_batches.size()) - 1;
    const auto pieces = std::exchange(graph_.gradients, {});
    for (int micro_batch = 0; micro_batch <= last; ++micro_batch) {
      for (const auto& [weight, piece] : pieces) {
        if (made_in_.at(piece) == micro_batch) accumulated_[weight].push_back(piece);
      }
      // Sharded gradients have no room to accumulate whole, so each micro-batch sums its own.
      for (int section = 0; (!graph_.sums_once() || micro_batch == last) && section < std::ssize(owned_); ++section)
        sum_gradients({micro_batch, phase, section});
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

  const Mesh& buckets_for(const Values& members) const { return graph_.bucket_mesh_of(graph_.values[members[0]]); }

  /// A bucket has a row for each rank along `axis`. Each replica has columns of its own, which its groups divide.
  int pack(const Values& members, Value bucket, size_t axis, const Node& here) {
    const Value& first = graph_.values[members[0]];
    bucket.name = "bucket";
    bucket.role = Value::Role::weight;
    bucket.is_gradient = first.is_gradient;
    bucket.experts = first.experts;
    bucket.stage = first.stage;
    const Mesh& mesh = graph_.mesh_of(bucket);
    double elements = 0;
    for (const int member : members) elements += graph_.local_elements(graph_.values[member]);
    const int rows = mesh.sizes[axis];
    const int sharers = bucket.is_bucket ? rows * mesh.sizes[data_axis] : rows;
    bucket.shape = {rows, divide_up(static_cast<int64_t>(elements), sharers) * (mesh.ranks() / rows)};
    return graph_.add(copy(Node::Kind::pack, members, here, bucket), {bucket});
  }

  /// Returns the bucket's members, which are replicated along `axis`.
  Values unpack(int bucket, const Values& members, size_t axis, const Node& here) {
    std::vector<Value> written;
    for (const int member : members) written.emplace_back(graph_.values[member]).placements[axis] = replicate;
    graph_.add(copy(Node::Kind::unpack, {bucket}, here, graph_.values[bucket]), std::move(written));
    return graph_.nodes.back().outputs;
  }

  Node copy(Node::Kind kind, Values inputs, const Node& here, const Value& bucket) const {
    return {.kind = kind,
            .name = kind == Node::Kind::pack ? "copy to bucket" : "copy from bucket",
            .inputs = std::move(inputs),
            .is_once_a_step = here.is_once_a_step,
            .turn = here.turn,
            .is_timed = here.is_timed && bucket.is_bucket && graph_.training.copies_buckets};
  }

  int moved(int bucket, size_t axis, int placement, const Node& here) {
    Placements target = graph_.values[bucket].placements;
    if (graph_.mesh_of(graph_.values[bucket]).sizes[axis] > 1) target[axis] = placement;
    if (target == graph_.values[bucket].placements) return bucket;
    Value after = graph_.values[bucket];
    Node move = here;
    move.kind = Node::Kind::move;
    move.inputs = {bucket};
    move.move = {axis, std::exchange(after.placements[axis], placement), placement};
    return graph_.add(std::move(move), {after});
  }

  /// Such messages are large, so rings carry them.
  static Node among_replicas(const char* name, Turn turn, bool is_once_a_step, bool is_timed = true) {
    return {.name = name,
            .is_once_a_step = is_once_a_step,
            .algorithm = Algorithm::ring,
            .turn = turn,
            .is_timed = is_timed};
  }

  /// Matrices that are multiplied in 8 bits are gathered so.
  Value bucket_of_weights(const Values& members) const {
    Value bucket{.dtype = graph_.dtype, .is_bucket = true, .placements = {replicate, replicate, 1}};
    for (const int member : members) {
      if (size_of(graph_.values[member].dtype) == 1) bucket.format = WeightFormat::plain(graph_.values[member].dtype);
    }
    return bucket;
  }

  /// Makes each section's shards before the step, and returns them with their members.
  std::vector<std::vector<std::pair<int, Values>>> shard_weights(std::vector<Node>& nodes) {
    const auto before_stage_of = [&](int section) {
      const auto first = std::ranges::find(graph_.sections, graph_.sections[section].stage, &GraphSection::stage);
      return Turn{0, Phase::gather, static_cast<int>(first - graph_.sections.begin())};
    };
    std::erase_if(nodes, [&](const Node& node) {
      if (node.kind != Node::Kind::input || !graph_.values[node.outputs[0]].is_weight()) return false;
      graph_.nodes.emplace_back(node).turn = before_stage_of(node.turn.section);
      return true;
    });
    std::vector<std::vector<std::pair<int, Values>>> shards(read_.size());
    for (int section = 0; section < std::ssize(read_); ++section) {
      const Node before = among_replicas("shard", before_stage_of(section), false, /*is_timed=*/false);
      for (const Values& members : graph_.keeps_weights_whole() ? by_mesh(owned_[section]) : by_mesh(read_[section])) {
        if (buckets_for(members).sizes[shard_axis] == 1) continue;
        const int bucket = pack(members, bucket_of_weights(members), shard_axis, before);
        shards[section].emplace_back(moved(bucket, shard_axis, 0, before), members);
      }
    }
    return shards;
  }

  void gather_weights() {
    if (graph_.training.zero == 0) return;
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    const auto shards = shard_weights(nodes);
    const Training& training = graph_.training;
    const bool are_kept = graph_.keeps_weights_whole();
    // FSDP frees the weights after each backward pass, even if it has kept them since the forward one.
    const bool is_once = are_kept && (training.zero < 2 || !training.copies_buckets || graph_.pipeline.ranks > 1);
    std::set<Turn> begun;
    std::map<std::pair<Turn, int>, int> gathered;
    for (Node& node : nodes) {
      const Turn serves = are_kept ? Turn{is_once ? 0 : node.turn.micro_batch} : node.turn;
      const bool gathers = begun.insert({serves.micro_batch, serves.phase, node.turn.section}).second;
      for (size_t index = 0; gathers && index < shards[node.turn.section].size(); ++index) {
        const auto& [shard, members] = shards[node.turn.section][index];
        const Node here = among_replicas("weights", node.turn, is_once);
        const Values whole = unpack(moved(shard, shard_axis, replicate, here), members, data_axis, here);
        for (size_t member = 0; member < members.size(); ++member) gathered[{serves, members[member]}] = whole[member];
      }
      for (int& input : node.inputs) {
        if (const auto copy = gathered.find({serves, input}); copy != gathered.end()) input = copy->second;
      }
      graph_.nodes.push_back(std::move(node));
    }
  }

  /// The products add into one buffer as they go.
  int added(const Values& pieces, Turn turn) {
    if (pieces.size() == 1) return pieces[0];
    const Value sum = graph_.values[pieces.back()];
    return graph_.add({.kind = Node::Kind::add,
                       .name = "accumulate",
                       .inputs = pieces,
                       .is_once_a_step = graph_.sums_once(),
                       .turn = turn,
                       .is_timed = false},
                      {sum});
  }

  /// Tensor-parallel ranks hold addends for copied heads, and for replicated weights that met different tokens or
  /// heads.
  void sum_among_shards(Values& gradients, Turn turn) {
    const Node here{.name = "gradients of shards",
                    .is_once_a_step = graph_.sums_once(),
                    .algorithm = layout_.algorithm,
                    .turn = turn};
    Values addends;
    for (int& gradient : gradients) {
      const Value value = graph_.values[gradient];
      if (value.experts >= 0) continue;
      const auto has_copies = [&](const Part& part) { return part.copies_among(graph_.mesh.sizes[tensor_axis]) > 1; };
      if (std::ranges::any_of(value.parts, has_copies))
        gradient = graph_.add({.kind = Node::Kind::sum_copies,
                               .name = here.name,
                               .inputs = {gradient},
                               .is_once_a_step = here.is_once_a_step,
                               .turn = turn},
                              {value});
      if (value.placements[tensor_axis] == partial) addends.push_back(gradient);
    }
    if (addends.empty()) return;
    const Value addends_together{.dtype = graph_.dtype, .placements = {1, partial}};
    const int bucket = moved(pack(addends, addends_together, tensor_axis, here), tensor_axis, replicate, here);
    const Values sums = unpack(bucket, addends, tensor_axis, here);
    for (size_t index = 0; index < sums.size(); ++index) std::ranges::replace(gradients, addends[index], sums[index]);
  }

  /// A group scatters the sum, and the groups then sum their shards. Only the comparison of `run` needs it whole.
  Values sum_among_replicas(const Values& gradients, Turn turn) {
    const Node here = among_replicas("gradients", turn, graph_.sums_once());
    const Turn last{static_cast<int>(graph_.repeats.micro_batches.size()) - 1, Phase::update, turn.section};
    const Node after = among_replicas("results", last, false, /*is_timed=*/false);
    const Value addends{
        .dtype = graph_.training.gradient_dtype, .is_bucket = true, .placements = {partial, partial, 1}};
    const int shard = moved(pack(gradients, addends, shard_axis, here), shard_axis, 0, here);
    return unpack(moved(moved(shard, data_axis, replicate, here), shard_axis, replicate, after), gradients, data_axis,
                  after);
  }

  void sum_gradients(Turn turn) {
    Values weights = owned_[turn.section];
    std::erase_if(weights, [&](int weight) { return !accumulated_.contains(weight); });
    for (const Values& members : by_mesh(weights)) {
      Values gradients;
      for (const int weight : members) gradients.push_back(added(accumulated_.extract(weight).mapped(), turn));
      sum_among_shards(gradients, turn);
      if (const Mesh& mesh = buckets_for(members); mesh.sizes.back() < mesh.ranks())
        gradients = sum_among_replicas(gradients, turn);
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
      graph_.add({.kind = Node::Kind::update, .name = "optimiser", .inputs = weights, .turn = turn},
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

bool is_among_replicas(const Graph& graph, const Node& node) {
  return node.kind == Node::Kind::move && node.is_timed && graph.values[node.inputs[0]].is_bucket;
}

Graph synchronise_weights(Graph graph, const Layout& layout) {
  WeightTraffic(graph, layout).run();
  return graph;
}

}  // namespace fusesim::graphs
