#pragma once

#include "fusesim/models/graph/plan.hpp"
#include "fusesim/models/ops/query.hpp"

// A model takes the passes in the order of this file. A chain is differentiated first, since DTensor places each node
// of its backward pass anew.

namespace fusesim::graphs {

/// What a model's layout says besides its meshes and stages.
struct Layout {
  bool splits_sequences = false;  ///< Between products, tensor-parallel ranks each hold their own tokens.
  Algorithm algorithm = Algorithm::library;

  /// The algorithm of a tensor-parallel collective.
  Algorithm algorithm_of(const Move& move) const;
};

/// Places every value, and adds a move or a send wherever a node needs one elsewhere. The layout pins the weights, and
/// each node takes the rule that then moves the fewest bytes.
Graph shard(Graph graph, const Layout& layout);
/// The same for a chain, with the strategies of a plan.
Graph shard(const ShardedPlan& plan);

/// Adds the backward pass of a placed model. Each placement is the dual of one in the forward pass. It lists every
/// contribution to a weight's gradient, and sums none. The graph's `training` says what is recomputed.
Graph differentiate(Graph graph, const Layout& layout);
/// Adds the backward pass of a chain. `placement` places the output's gradient; if empty, it lies like the output.
Graph differentiate(Graph graph, const std::string& placement);

/// Sums the weights' gradients over micro-batches and ranks, in a bucket for each section, gathers the weights that
/// are sharded, and adds the optimiser.
Graph synchronise_weights(Graph graph, const Layout& layout);

/// Whether the node is one of that pass's collectives among replicas.
bool is_among_replicas(const Graph& graph, const Node& node);

/// The schedule of a backward sum that runs beside the product for the weight's gradient.
inline constexpr const char* bulk_schedule = "bulk";

/// A collective that can run inside a product of two matrices: the gather of its rows or columns, or its sum.
struct Fusion {
  size_t product = 0;
  size_t move = 0;
  Choice choice;
};

std::vector<Fusion> fusions_in(const Graph& graph);
/// The places where a placed graph may overlap, each with its schedules. Those among `own` come last.
std::vector<Choice> choices_in(const Graph& graph, const OwnSchedules& own = {});

/// Leaves only the work of a placed model that the choice at a place of its products can change.
Graph narrowed_to(const std::string& place, Graph graph);

/// Replaces patterns of nodes with fused ops. `schedules` names a schedule for a place; the others are serial.
Graph fuse(Graph graph, const Flags& schedules, const OwnSchedules& own = {});

/// How inference hides one op's communication behind other ops. All but `single_batch` need a graph of two halves.
enum class Overlap : uint8_t {
  none,
  dual_batch,   ///< Each half runs until its tokens leave for their experts, or come back, and then the other does.
  staggered,    ///< One half is two of a layer's five stages ahead, as in SGLang's two-batch decoding.
  split_batch,  ///< Each half runs until its all-reduce begins.
  single_batch  ///< The shared expert runs beside the dispatch, and the experts' last product beside the combine.
};

struct Ordering {
  /// Replicas gather a section's weights during the section before, and sum its gradients during the next.
  bool prefetches = false;
  bool is_pipelined = false;  ///< Each stage runs on ranks of its own. Otherwise the stages follow each other on one.
  Overlap overlap = Overlap::none;
};

/// Sorts a model's nodes into the order in which they are issued, and gives them queues. Two halves of a micro-batch,
/// or the two passes of a pair, take turns, so that one's tokens travel while the other computes.
Graph order(Graph graph, const Ordering& ordering);

/// Whether all lines along an axis meet the nodes alike; in a chain, along every axis. If not, the library could choose
/// another method on each, and ranks that later meet along another axis would number their flags differently.
bool lines_lie_alike(const Graph& graph, const Mesh& mesh, size_t axis, Placement placement);

/// Writes a rank's program. A graph with several stages takes as many times its mesh's ranks, or else is a sample.
void lower(Builder& b, const Query& query, const Graph& graph);

/// The outline of a model whose graph says what repeats.
Outline outline_of(const Query& query, Graph graph, const Ordering& ordering);

/// The buffer that holds a rank's part of a chain's result number `index`.
inline std::string result_name(size_t index) { return "result " + std::to_string(index); }

}  // namespace fusesim::graphs
