#pragma once

#include "fusesim/models/ops/op.hpp"
#include "fusesim/models/sharding/mesh.hpp"

// A chain of matrix ops, and its backward pass, as a few kinds of node on whole tensors.

namespace fusesim::sharding {

/// A chain as users write it. Options are keyed by the names of the command's flags.
struct Chain {
  struct Input {
    std::string name;
    std::string shape;
    std::string placement;
    std::string dtype;  ///< Empty for the default dtype.
  };

  struct Call {
    std::string op;
    std::vector<std::string> inputs;
    std::string output;
    Flags options;  ///< alpha, beta, causal, dims, offsets, out-dtype, to
  };

  std::vector<Input> inputs;
  std::vector<Call> calls;
  Flags options;  ///< mesh, dtype, backward, gradient
};

Chain read_chain(const std::string& path);
/// A chain of one op, from the command's flags.
Chain chain_of(const std::string& op, const Flags& options);

const std::vector<std::string>& sharded_op_names();

struct Value {
  std::string name;
  Shape shape;
  DType dtype = DType::bf16;
  bool is_transposed = false;  ///< The second-to-last dimension is the contiguous one.

  double bytes() const { return elements_of(shape) * size_of(dtype); }
};

/// The same elements under other dimensions. Each dimension of either side is some of the finest ones, merged.
struct View {
  Shape finest;
  std::vector<std::vector<int>> from;
  std::vector<std::vector<int>> to;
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
  };

  Kind kind = Kind::input;
  std::string name;  ///< The op's name in PyTorch.
  std::vector<int> inputs;
  std::vector<int> outputs;
  bool is_backward = false;
  int call = -1;  ///< The call whose main node this is, or -1.

  Placements placements;  ///< The placements of an input, or the target of a redistribution.
  int like = -1;          ///< If set, this value's placements are used instead, with R for P.
  View view;
  bool has_bias = false;
  bool has_scales = false;
  bool is_causal = false;
  double alpha = 1;
  double beta = 1;
  Shape offsets;
};

struct Graph {
  Mesh mesh;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<int> outputs;                    ///< The output of each call. The last is the chain's.
  std::vector<std::pair<int, int>> gradients;  ///< Pairs of an input and its gradient.

  /// The chain's output and the gradients.
  std::vector<int> results() const;

  /// Adds a node, and returns its first output.
  int add(Node node, const std::vector<Value>& written);
  int add_view(int value, View view, const std::string& name);
  int add_transpose(int value);
  /// Adds a product of two matrices, or of two batches.
  int add_product(int left, int right, const std::string& name);
};

/// Fails, naming the tensor and the dimension, if anything does not fit.
Graph graph_of(const Chain& chain);

using Dimensions = std::vector<int>;

Dimensions counting(size_t begin, size_t end);
/// Puts each of `count` dimensions in its own group.
std::vector<Dimensions> one_by_one(size_t count);

/// Adds the backward pass. `placement` places the output's gradient; if empty, the gradient is placed like the output.
void add_backward(Graph& graph, const std::string& placement);

/// The same graph on one rank.
Graph unsharded(Graph graph);

}  // namespace fusesim::sharding
