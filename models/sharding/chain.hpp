#pragma once

#include "fusesim/models/graph/graph.hpp"
#include "fusesim/models/ops/op.hpp"

namespace fusesim::sharding {

/// A chain of matrix ops as users write it. Options are keyed by the names of the command's flags.
struct Chain {
  struct Input {
    std::string name;
    std::string shape;
    std::string placement;
    std::string dtype;  ///< Empty for the default dtype.
    bool is_weight = false;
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

/// Fails, naming the tensor and the dimension, if anything does not fit.
graphs::Graph graph_of(const Chain& chain);

}  // namespace fusesim::sharding
