#pragma once

#include "fusesim/models/graph/expert_layer.hpp"
#include "fusesim/models/graph/graph.hpp"
#include "fusesim/models/llm/architecture.hpp"
#include "fusesim/models/llm/module_rules.hpp"

// Running a family's function writes a graph. A trace says which layers and micro-batches that graph gets.

namespace fusesim {

/// The degrees of a layout. Ranks of a tensor-parallel group are neighbours, then come those that share sequences, then
/// the replicas, and last the stages.
struct Parallelism {
  int tp = 1;
  int cp = 1;
  int dp = 1;
  int ep = 1;
  int pp = 1;
  int expert_tp = 1;     ///< The ranks that share one expert's width.
  int shared_ranks = 0;  ///< The expert-parallel ranks that hold only the shared expert.
  bool is_sequence_parallel = false;
  bool dispatches_tokens = false;  ///< As in Graph.

  /// The groups that have tokens of their own and the same weights.
  int data_ranks() const { return cp * dp; }
  int devices() const { return tp * data_ranks() * pp; }
  /// The ranks that hold one copy of all experts.
  int expert_ranks() const { return ep * expert_tp; }
  /// The tokens that a rank routes, if each tensor-parallel group has so many.
  int64_t routed_tokens(int64_t tokens) const {
    return dispatches_tokens ? tokens / tp : tokens * (expert_ranks() / tp);
  }
};

/// Sequences that each bring `queries` new tokens, and then have `keys`.
struct Requests {
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;

  bool checks_drafts = false;  ///< All but the first of a sequence's new tokens were drafted.

  int64_t tokens() const { return batch * queries; }
  bool decodes() const { return checks_drafts || (queries == 1 && keys > 1); }
};

/// The tokens of one tensor-parallel group. Under sequence parallelism they are padded, so that the ranks divide them.
int64_t tokens_in(const std::vector<Requests>& requests, const Parallelism& ranks);

/// Which kernels do the work around the products.
struct KernelStyle {
  AttentionKernel attention = AttentionKernel::flash;
  bool has_eager_pointwise = false;
  bool has_eager_loss = false;
};

namespace llm {

struct Trace {
  struct Section : graphs::GraphSection {
    int layer = -1;
    graphs::ExpertLayer experts{};  ///< With the routing of the largest micro-batch.
  };

  /// A micro-batch of one replica, or half of one.
  struct Batch {
    std::vector<Requests> requests;
    int micro_batch = 0;
    int half = 0;
    int64_t padded_tokens = 0;  ///< Those of the graph that an engine replays for it.
  };

  const Architecture& model;
  Parallelism ranks{};
  Pipeline pipeline{};
  DType kv_dtype = DType::bf16;
  KernelStyle kernels{};
  graphs::Training training{};
  graphs::Serving serving{};
  /// The embedding, layers and the two sides of each cut between stages, and the head. If empty, the trace is a survey,
  /// which gives every layer a section.
  std::vector<Section> sections{};
  std::vector<Batch> batches{};
  graphs::Repeats repeats{};
};

/// What a survey finds besides its graph.
struct Survey {
  /// A matrix that runs as one GEMM, by its modules in a checkpoint, each with its columns.
  struct Matrix {
    std::vector<std::pair<ModuleName, int64_t>> modules;
    bool is_of_experts = false;  ///< Its modules' names have "{}" for the expert's number.
  };

  std::vector<std::vector<Matrix>> layers;
  std::optional<std::string> head;  ///< Its module, unless it is tied to the embedding.
  Architecture::Experts experts;
  std::set<std::pair<int64_t, int64_t>> heads;  ///< As in Architecture, for what is no attention node.
  int64_t positions = 0;
};

graphs::Graph graph_of(const Trace& trace, Survey* survey = nullptr);

}  // namespace llm
}  // namespace fusesim
