#pragma once

#include "fusesim/models/llm/functions.hpp"
#include "fusesim/models/llm/trace.hpp"

// The words that a family's function is written in. A module's name is that of Hugging Face checkpoints, within its
// layer; quantisation is looked up by it.

namespace fusesim::llm {

/// A row for each token.
struct Tensor {
  Net* net = nullptr;
  int value = -1;
};

/// Ranks sum their shares of a product's result before they add a whole tensor to it. So `x + (a + b)` takes one
/// all-reduce for two products, and `x + a + b` two.
Tensor operator+(Tensor a, Tensor b);
/// The factor costs no time, as if it were part of a neighbouring kernel.
Tensor operator*(Tensor x, double factor);

/// A module's share of a projection's result.
struct Heads {
  std::string module;
  int64_t count = 1;
  int64_t width = 1;
};

struct AttentionStyle {
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t width = 1;
  std::optional<int64_t> value_width{};  ///< If it is not `width`.
  bool has_bias = false;
  bool has_keys_as_values = false;
  std::string block = "self_attn.";
  std::string fused = "qkv_proj";
  bool is_stored_fused = false;  ///< Checkpoints have that one module, in place of q_proj, k_proj and v_proj.
};

/// Multi-head latent attention. A head's keys are `width` wide, of which the last `rope` are shared by all heads.
struct LatentStyle {
  int64_t heads = 1;
  int64_t query_rank = 0;  ///< 0: queries are projected directly.
  int64_t key_rank = 1;
  int64_t width = 1;
  int64_t rope = 1;
  int64_t value_width = 1;
  NormStyle norm{};
  RopeStyle rotation{};
  std::optional<Sparsity> sparse{};
  bool is_gated = false;  ///< A further projection of the tokens gates the result.
};

/// Linear attention: the gated delta rule, or Mamba-2.
struct RecurrentStyle {
  bool is_mamba = false;
  std::string block;
  int64_t taps = 4;  ///< Of the convolution.
  bool has_bias = false;
};

/// Each consists of heads. The last two have a column for each head of the values, or the decay one for each of the
/// keys' columns.
struct RecurrentInputs {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor decay;
  Tensor strength;
};

struct MlpStyle {
  Activation activation = silu;
  bool has_bias = false;
  std::string block = "mlp.";
  std::string gate = "gate_proj";  ///< Empty if there is none.
  std::string up = "up_proj";
  std::string down = "down_proj";
};

struct ExpertsStyle {
  Architecture::Experts sizes;
  RouterStyle router{};
  MlpStyle mlp{};  ///< Its block holds "experts.", the router and the shared expert.
  std::string shared = "shared_expert.";
  bool gates_shared = false;  ///< The shared expert has a gate of its own.
};

class Net {
 public:
  Net(graphs::Graph& graph, const Trace& trace, Survey* survey) : graph_(graph), trace_(trace), survey_(survey) {}

  // net.cpp
  Tensor embed(const std::string& module, int64_t vocabulary, int64_t hidden);
  Tensor embed_positions(const std::string& module, int64_t positions, int64_t hidden);
  /// Passes `x` through `count` layers. The body runs only for those that the graph needs, so it must keep no state.
  Tensor layers(const std::string& prefix, int64_t count, Tensor x,
                const std::function<Tensor(Tensor, int layer)>& body);
  /// The logits. Inference wants only those after each sequence's last token.
  Tensor head(const std::string& module, Tensor x, bool is_tied, bool has_bias = false);
  /// Normalises each token. If `x` consists of heads, the style says how.
  Tensor norm(const std::string& module, Tensor x, const NormStyle& style);
  /// A kernel that applies `function` to each element.
  Tensor map(const std::string& name, Tensor x, Activation function);
  /// x times `function` of `gate`.
  Tensor gate(Tensor x, Tensor gate, Activation function, bool is_a_kernel = true);
  /// A kernel that changes no number, and takes as long as so many copies of `x`.
  Tensor spend(const std::string& name, Tensor x, double passes);
  /// Parameters that count, but take no part in the numbers.
  void unused_weights(const std::string& name, int64_t count);

  // net_products.cpp. `place` names a product in timelines and in --fusions.
  /// One product that gives several modules' heads. Tensor parallelism shares those out.
  std::vector<Tensor> project(const std::string& place, const std::string& module, Tensor x,
                              const std::vector<Heads>& parts, bool has_bias = false);
  /// A product whose result every rank needs whole. If `x` consists of heads, it sums over all ranks'.
  Tensor linear(const std::string& place, const std::string& module, Tensor x, int64_t width, bool has_bias = false);
  /// Each of `groups` runs of heads times a matrix of its own, which gives it `width` columns.
  Tensor project_by_groups(const std::string& module, Tensor x, int64_t groups, int64_t width);
  Tensor mlp(Tensor x, int64_t width, const MlpStyle& style);
  Tensor experts(Tensor x, const ExpertsStyle& style);

  // net_attention.cpp
  std::array<Tensor, 3> queries_keys_values(Tensor x, const AttentionStyle& style);
  std::pair<Tensor, Tensor> rotate(Tensor queries, Tensor keys, const RopeStyle& style);
  /// Causal attention, with the cache. If `window` is not 0, a query sees only so many keys.
  Tensor attend(Tensor queries, Tensor keys, Tensor values, int64_t window = 0);
  /// All of latent attention but its output projection.
  Tensor attend_latently(Tensor x, const LatentStyle& style, int64_t window = 0);
  /// Attention to one head that is both key and value: to a window of those, and maybe to a compressed cache.
  Tensor attend_to_one_head(Tensor queries, Tensor keys, int64_t window, std::optional<Sparsity> sparse);
  /// A convolution and a scan, with a state for each sequence.
  Tensor recur(const RecurrentInputs& inputs, const RecurrentStyle& style);

  /// Runs the model's function on one batch, and ends with the loss or with sampling.
  void run(const Trace::Batch& batch);

 private:
  friend Tensor operator+(Tensor a, Tensor b);
  friend Tensor operator*(Tensor x, double factor);

  using Values = std::vector<int>;

  // net.cpp
  const graphs::Value& value_of(int value) const { return graph_.values[value]; }
  /// A new activation of the same shape.
  graphs::Value like(int value, const std::string& name) const;
  int add(graphs::Node node, std::vector<graphs::Value> written);
  int apply(const std::string& name, graphs::Function function, Values inputs, std::vector<graphs::Value> written);
  /// The value is placed as the layout places tokens between products, or with `is_whole` on all of those ranks.
  int settled(int value, bool is_whole = false);
  void enter(int section);
  int weight(graphs::Value value);
  int vector(const std::string& name, int64_t size, double magnitude = 1);
  int token_numbers(const std::string& name, int64_t limit);
  /// Tells a batch's inputs and results from those of the other batches.
  std::string of_this_batch(const std::string& name) const;
  int64_t tokens() const { return std::max(tokens_in(batch_->requests, trace_.ranks), batch_->padded_tokens); }
  void sample(int logits);
  void draft(Tensor x, int number, const std::function<Tensor(Tensor, int layer)>& body);
  int norm_again_in(int section);
  int loss_of(int logits);

  // net_products.cpp
  WeightFormat next_format(Survey::Matrix matrix);
  int matrix(const std::string& module, int64_t depth, const std::vector<graphs::Part>& parts, WeightFormat format);
  /// A product that every rank runs whole, and that no checkpoint quantises.
  int multiply_plainly(const std::string& place, const std::string& module, int x, int64_t width,
                       bool has_bias = false);
  int multiply(const std::string& place, int x, int weight, std::optional<int> bias = std::nullopt);
  std::optional<int> bias_for(int weight, bool has_bias);
  int activate(int x, const MlpStyle& style, DType dtype, std::optional<int> gates = std::nullopt);
  int feed_forward(const std::string& place, int x, int64_t width, const MlpStyle& style, bool is_sharded);
  int expert_product(const std::string& name, int rows, graphs::Value weights, bool has_bias);
  /// Returns each token's gates.
  int route(int x, const ExpertsStyle& style, int layer);
  int shared_expert(int x, const ExpertsStyle& style);
  int dispatch(const std::string& name, int x, int layer, int64_t picks, DType dtype);
  int add_expert_layer();

  // net_attention.cpp
  Values split(int x, int dimension, int64_t groups, const std::vector<int64_t>& sizes);
  int join(const Values& pieces, int dimension, int64_t groups, int64_t padded_size = 0);
  Values by_requests(int x);
  int join_requests(const Values& pieces);
  /// The last token of each sequence, and with `keeps_drafts` those that are being checked.
  int last_tokens(int x, bool keeps_drafts);
  std::function<int64_t(int64_t token)> positions_of_tokens() const;
  int with_cache(const std::string& name, int fresh, const Requests& some, int64_t window);
  int attention(const Requests& some, int queries, int keys, int values, int64_t window, int64_t latent_width = 0,
                std::optional<Sparsity> sparse = std::nullopt);
  std::string name_in_cache(const std::string& name, const Requests& some) const;
  int by_heads(const std::string& name, int x, int weight, int dimension, int64_t width);

  graphs::Graph& graph_;
  const Trace& trace_;
  Survey* survey_;
  const Trace::Batch* batch_ = nullptr;
  int section_ = 0;
  /// In inference, the norm that begins a section is one kernel with the addition that ends the last, and so belongs
  /// there. This is the section that begins after it.
  std::optional<int> next_section_;
  bool layers_begin_with_a_norm_ = true;
  std::string prefix_;
  int layer_ = -1;
  size_t matrices_ = 0;  ///< Those of the layer so far.
  bool is_in_shared_expert_ = false;
  int embedding_ = -1;
  int64_t vocabulary_ = 0;
  int tokens_ = -1;  ///< The batch's token numbers.
  std::map<std::pair<std::string, int>, int> weights_;
};

}  // namespace fusesim::llm
