#pragma once

#include "fusesim/models/graph/lowering/host.hpp"
#include "fusesim/models/graph/lowering/local.hpp"
#include "fusesim/models/graph/passes.hpp"
#include "fusesim/models/ops/context/context_attention.hpp"
#include "fusesim/models/ops/moe/expert_work.hpp"
#include "fusesim/models/ops/moe/token_exchange.hpp"

namespace fusesim::graphs {

/// Writes a placed graph's nodes into the program of one rank. Each group of members has a file of its own.
class Lowering {
 public:
  /// The builder's ranks are those of one stage whenever nodes are run.
  Lowering(Builder& b, const Query& query, const Graph& graph);

  // lowering.cpp
  void run(std::span<const Node> nodes);
  /// Makes the main queue wait for those that carry tokens and the layers' weights.
  void join_queues();
  /// Writes the results that lie on a pipeline rank.
  void write_results(int pipeline_rank);
  const Local& local(int value) const { return locals_[value]; }
  /// Takes a value that another stage has sent.
  void receive(int value, Local landed);

 private:
  /// What the rank knows of a layer's experts.
  struct Experts {
    Query query;
    Carrier carrier;
    Group ranks;
    int own = 0;                   ///< The rank's place among those.
    Range slots{};                 ///< Those that its weights hold.
    const Batch* batch = nullptr;  ///< The rows that are being worked on.
    Launches launches = Launches::each;
  };

  // lowering.cpp
  const Value& value_of(int number) const { return graph_.values[number]; }
  const Local& input(const Node& node, size_t index) const { return locals_[node.inputs[index]]; }
  Algorithm algorithm_along(size_t axis, Algorithm asked) const;
  TensorRanges box_of(int value);
  Local fresh(int value) { return new_local(b_, box_of(value), value_of(value).dtype); }
  void run(const Node& node);
  /// The event that the node waits for in place of its inputs, if any.
  std::optional<Flag> event_that_starts(const Node& node);
  void run_on_queue(const Node& node);
  Local result_of(const Node& node);
  Local read_input(const Node& node);
  Local move(const Node& node);
  Local sum_copies(const Node& node);
  Local add(const Node& node);
  void update(const Node& node);
  void send_beside(const Node& node);

  // products.cpp
  Region operand(const Local& tensor, DType dtype);
  Local product(const Node& node);
  Local multiply(const Node& node, const Local& left, const Local& weights, const TensorRanges& box, DType dtype);
  Local multiply_fused(const Node& node, const Local& left, const Local& weights, TensorRanges box, DType dtype);
  Local product_by_heads(const Node& node);

  // kernels.cpp
  Local attention(const Node& node);
  Local context_attention(const Node& node, AttentionShape shape);
  Local function(const Node& node, bool is_timed);
  Local residual_norm(const Node& node);
  Local arrange(const Node& node);
  Local pack(const Node& node);
  /// Gives the node's outputs to a kernel that the host evaluates.
  void add_host_function(const Node& node, HostFunction kernel, std::optional<double> traffic);

  // experts.cpp
  Experts& experts_of(const Value& value);
  Shape offsets_of(const Node& node);
  void add_hooks(const Node& node);
  Local dispatch(const Node& node);
  Local combine(const Node& node);
  /// Runs the nodes from a dispatch to its combine inside a schedule of the op `moe`.
  void run_fused_experts(std::span<const Node> nodes);

  Builder& b_;
  const Query& query_;
  const Graph& graph_;
  int rank_;  ///< Within its stage.
  std::vector<Local> locals_;
  std::vector<int> queue_of_;  ///< The queue that writes each value.
  /// For each value that another queue reads, the flag that says when it is there.
  std::map<int, Flag> events_;
  std::set<int> queues_to_join_;
  std::optional<Flag> product_begun_;  ///< That of the last grouped product, if a combine streams from it.
  bool streams_ = false;
  StepHost host_;
  std::map<int, Attended> attended_;  ///< By the output of attention over several ranks.
  int scopes_ = 0;
  std::map<int, Experts> experts_;
};

}  // namespace fusesim::graphs
