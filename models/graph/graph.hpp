#pragma once

#include "fusesim/models/collectives/collective_cost.hpp"
#include "fusesim/models/graph/mesh.hpp"
#include "fusesim/models/graph/training.hpp"
#include "fusesim/models/hardware/engine_host.hpp"
#include "fusesim/models/schedule/outline.hpp"

// A model's step, or a chain of matrix ops, as nodes on whole tensors. passes.hpp lists what turns it into a schedule.

namespace fusesim::graphs {

struct ExpertLayer;
struct Function;

/// A run of heads, or of single columns, in a dimension that tensor parallelism cuts. Each rank takes its share of
/// every part. If the ranks outnumber a part's units, neighbours hold copies of one, and their gradients are addends.
struct Part {
  int64_t units = 1;
  int64_t width = 1;

  int64_t size_among(int ranks) const { return divide_up(units, ranks) * width; }
  int copies_among(int ranks) const { return static_cast<int>(std::max<int64_t>(ranks / units, 1)); }
};

struct Value {
  enum class Role : uint8_t {
    activation,
    weight,  ///< No collective moves it for the sake of a product. Its gradient has this role too.
    cache,
    state,  ///< What linear attention keeps of each sequence, in place of a cache.
    index,  ///< Token numbers, which have no gradient.
    rider   ///< A few numbers a token, such as gates. They travel with the tokens, at no cost.
  };

  std::string name;
  Shape shape;
  DType dtype = DType::bf16;
  bool is_transposed = false;  ///< The second-to-last dimension is the contiguous one.
  Role role = Role::activation;
  bool is_gradient = false;
  int parted = -1;  ///< The dimension that consists of `parts`, if any.
  std::vector<Part> parts{};
  /// An index into the graph's expert layers, for routed rows and experts' weights. These lie on the expert mesh.
  int experts = -1;
  bool is_bucket = false;  ///< It holds a section's weights or their gradients, and lies on a mesh of buckets.
  std::optional<WeightFormat> format{};  ///< A matrix's own, or that of the product for which this was gathered.
  double magnitude = 1;                  ///< That of an input's random values; an index stays below it.

  // The pass `shard` sets these.
  Placements placements{};
  int stage = 0;

  double bytes() const { return elements_of(shape) * size_of(dtype); }
  bool is_weight() const { return role == Role::weight; }
  bool has_routed_rows() const { return experts >= 0 && !is_weight(); }
  /// Every rank's shard is then all of it.
  bool is_one_unit() const { return parts.size() == 1 && parts.front().units == 1; }
};

/// The same elements under other dimensions. Each dimension of either side is some of the finest ones, merged.
struct View {
  Shape finest;
  std::vector<std::vector<int>> from;
  std::vector<std::vector<int>> to;
};

/// `weights` is the part of a backward pass that a pipeline may put off, and `paired` a forward pass together with
/// another micro-batch's backward pass. `gather` and `sums` hold the replicas' traffic that no layer of its stage
/// hides.
enum class Phase : uint8_t { gather, forward, backward, weights, paired, sums, update };

// Nodes on different queues wait only for the values that they read.
inline constexpr int replica_queue = 1;
inline constexpr int token_queue = 2;
inline constexpr int send_queue = 3;
inline constexpr int between_passes_queue = 4;
inline constexpr int host_queue = 5;
inline constexpr int shared_expert_queue = 6;

/// When a node runs.
struct Turn {
  int micro_batch = 0;
  Phase phase = Phase::forward;
  int section = 0;

  auto operator<=>(const Turn&) const = default;
};

struct Node {
  enum class Kind : uint8_t {
    input,
    redistribute,
    view,
    product,          ///< Two matrices or batches, multiplied. A bias comes before them, and two scales after.
    grouped,          ///< Runs of rows, each times its matrix.
    grouped_weights,  ///< The gradient of those matrices.
    attention,
    attention_gradients,
    sum_to_shape,
    add,

    // Only models have these.
    function,
    function_gradients,
    split,  ///< Cuts each of `groups` equal runs along `dimension` into a piece for every output.
    join,   ///< The reverse. Zeros fill what is left of a run.
    cache,  ///< Each sequence's cached rows, if it has any, and then its new ones.
    /// Each head times its own columns of a weight: the first ones, transposed, or with `dimension` 1 the last ones.
    product_by_heads,
    dispatch,
    combine,

    // Passes add these.
    move,           ///< One collective, or a slice.
    send,           ///< To another stage.
    sum_copies,     ///< Sums a gradient among the ranks that hold copies of a part.
    pack,           ///< Lays tensors one after another in a bucket.
    unpack,         ///< The reverse.
    residual_norm,  ///< Adds its first `groups` inputs, and gives their norm and their sum.
    update,         ///< The optimiser's step on its weights.
  };

  Kind kind = Kind::input;
  std::string name;  ///< In a chain, the op's name in PyTorch.
  std::vector<int> inputs;
  std::vector<int> outputs;
  int call = -1;  ///< The call of a chain whose main node this is, or -1.

  /// The placements of an input, or the target of a redistribution. If empty, a model's layout decides.
  Placements placements;
  int like = -1;  ///< If set, this value's placements are used instead, with R for P.
  View view;
  bool has_bias = false;
  bool has_scales = false;
  bool is_causal = false;
  double alpha = 1;
  double beta = 1;
  Shape offsets;
  std::shared_ptr<const Function> function;
  std::optional<AttentionShape> attention;  ///< A model's, over all replicas and heads.
  int dimension = 0;
  int64_t groups = 1;
  int context = 1;           ///< So many neighbours along the data axis share this attention's sequences.
  bool is_selected = false;  ///< Megatron's selective recomputation runs it again.
  double kept_share = 0;     ///< A product that runs again skips this share of its columns, which were kept.
  bool is_of_shared_expert = false;
  bool is_once_a_step = false;  ///< It gathers weights or sums gradients for all micro-batches.

  std::optional<Move> move;  ///< A move's own, or the one that is fused into this node.
  Algorithm algorithm = Algorithm::library;
  std::string schedule;          ///< If not empty, the node runs as this schedule of a fused op.
  std::pair<int, int> origin{};  ///< In a chain, the node and the input that this stems from.

  Turn turn;
  int half = 0;  ///< Which half of its micro-batch it works on, if that is cut in two.
  int queue = 0;
  /// It waits for the main queue to reach it. A prefetch reads only weights, so it would otherwise begin at once.
  bool is_paced = false;
  /// It begins with the grouped product before it, and sends each row when that has finished it.
  bool is_streamed = false;
  /// If false, it only makes the numbers right. Real engines do it within a neighbour, or before or after the step.
  bool is_timed = true;

  bool is_backward() const { return turn.phase == Phase::backward || turn.phase == Phase::weights; }
  /// Whether it reads other tokens of a sequence.
  bool attends() const;
  /// The input at which the operands of a product begin.
  size_t first_operand() const { return has_bias ? 1 : 0; }
};

/// A part of a model that is timed as a whole, such as a layer.
struct GraphSection {
  std::string name;
  int stage = 0;
  bool is_layer = false;
  double share = 1;  ///< Sections that stand for one layer in several logged steps share its count.
  int draft = 0;     ///< If not 0, the pass of the drafting head, from 1. Later passes have the first one's memory.
};

/// How an engine runs a step of inference.
struct Serving {
  std::optional<ServingEngine> engine{};
  bool is_captured = true;         ///< The step is replayed as a graph. Otherwise the host launches each operator.
  bool has_shared_stream = false;  ///< The shared expert runs beside the routed ones.
};

/// A run of the ordered nodes, which ends before node `end`.
struct Segment {
  Turn turn;
  size_t end = 0;
  int pipeline_rank = 0;
  bool ends_pass = false;
};

/// How a short graph stands for a whole step.
struct Repeats {
  struct MicroBatch {
    int64_t count = 1;  ///< With 0, it is there only to carry the traffic that comes once a step.
  };

  std::vector<std::vector<Block>> stages;       ///< Each real stage's sections.
  std::vector<std::vector<StagePart>> parts{};  ///< As in Outline.
  std::vector<MicroBatch> micro_batches{{}};
  Placement devices{};  ///< How the ranks of all stages fill the nodes.
  int data_ranks = 1;   ///< Those along the data axis, also if the graph is then put on one rank.
  int copies = 0;       ///< `copies` and `loops` are as in Outline.
  bool loops = false;
};

/// The axes of a model's mesh. Its expert mesh has the same ranks: replicas of the experts, the experts, and the slices
/// of each. So has a mesh of buckets: groups of replicas, the replicas of a group, and the ranks of a replica.
inline constexpr size_t data_axis = 0;
inline constexpr size_t tensor_axis = 1;
inline constexpr size_t expert_axis = 1;
inline constexpr size_t slice_axis = 2;
inline constexpr size_t shard_axis = 1;

struct Graph {
  Mesh mesh;  ///< That of one stage.
  std::vector<Value> values;
  std::vector<Node> nodes;
  /// A chain lists the output of each call, and the last is its result. A model lists each micro-batch's.
  std::vector<int> outputs;
  std::vector<std::pair<int, int>> gradients;  ///< Pairs of an input and its gradient.

  // The rest is for models.
  std::vector<GraphSection> sections;
  Repeats repeats;
  Mesh expert_mesh;
  /// Tokens travel to their experts. Otherwise the ranks that hold one copy of the experts all have the same tokens.
  bool dispatches_tokens = false;
  std::vector<std::shared_ptr<const ExpertLayer>> expert_layers;
  DType dtype = DType::bf16;  ///< That of activations and gradients.
  DType cache_dtype = DType::bf16;
  Pipeline pipeline;
  Training training;
  Serving serving;
  std::array<Mesh, 2> bucket_meshes;  ///< That of the dense weights, and that of the experts'.
  std::vector<Segment> segments;      ///< The pass `order` lists them, and sorts the nodes alike.

  bool is_model() const { return !sections.empty(); }
  bool trains() const { return !gradients.empty(); }
  int stages() const { return is_model() ? sections.back().stage + 1 : 1; }
  int stage_of(const Turn& turn) const { return is_model() ? sections[turn.section].stage : 0; }
  /// Under a pipeline the weights stay gathered, and the gradients whole, for all micro-batches.
  bool keeps_weights_whole() const { return training.zero < 3 || pipeline.ranks > 1; }
  bool sums_once() const { return training.zero < 2 || pipeline.ranks > 1; }
  /// A model's replicas talk to each other only in training, or to gather tokens.
  bool has_crossing_lines() const { return !is_model() || trains() || gathers_replicas(); }
  /// Whether the experts' ranks gather the tokens of all replicas.
  bool gathers_replicas() const {
    return is_model() && !dispatches_tokens && expert_mesh.sizes.front() < mesh.sizes[data_axis];
  }
  const Mesh& bucket_mesh_of(const Value& value) const { return bucket_meshes.at(value.experts >= 0 ? 1 : 0); }
  const Mesh& mesh_of(const Value& value) const {
    return value.is_bucket ? bucket_mesh_of(value) : value.experts >= 0 ? expert_mesh : mesh;
  }

  /// The outputs that count, and the gradients.
  std::vector<int> results() const;

  /// Adds a node, and returns its first output.
  int add(Node node, std::vector<Value> written);
  int add_view(int value, View view, const std::string& name);
  int add_transpose(int value);
  /// Adds a product of two matrices, or of two batches.
  int add_product(int left, int right, const std::string& name);
  /// Adds the moves that bring a placed value to `target`, each otherwise like `model`. Returns the moved value.
  int add_moves(int value, const Placements& target, const Node& model);

  // A placed value's shards. Routed rows count as spread evenly.

  TensorRanges box_of(const Value& value, int rank) const;
  bool divides_evenly(const Value& value) const;
  double local_elements(const Value& value) const;
  double local_bytes(const Value& value) const { return local_elements(value) * size_of(value.dtype); }
  /// Maps the elements of a rank's shard to those of the whole tensor.
  std::shared_ptr<const Shard> shard_of(const Value& value, int rank) const;
};

using Dimensions = std::vector<int>;

Dimensions counting(size_t begin, size_t end);
/// Puts each of `count` dimensions in its own group.
std::vector<Dimensions> one_by_one(size_t count);

/// The same graph on one rank. It must not be placed yet.
Graph unsharded(Graph graph);

}  // namespace fusesim::graphs
