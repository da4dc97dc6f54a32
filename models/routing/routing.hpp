#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/base/range.hpp"
#include "fusesim/models/routing/portion.hpp"

namespace fusesim {

/// Rows from each rank (the outer list) to each expert.
using CountMatrix = std::vector<std::vector<int64_t>>;

/// One step of one layer in a log of routing.
struct LoggedStep {
  int64_t number = 0;
  std::vector<double> popularity;  ///< The tokens of each expert.
  double weight = 1;               ///< The share of the layer's tokens that this step stands for.

  bool operator==(const LoggedStep&) const = default;
};

/// Which experts the tokens choose, and where the experts lie.
struct RoutingRequest {
  /// `typical` is random with less noise: ranks draw alike, or one rank takes the median of several draws.
  enum class Kind : uint8_t { balanced, random, typical, counts, listed };

  /// A token's experts lie in at most `some` of `all` equal groups.
  struct GroupLimit {
    int some = 0;
    int all = 0;

    bool operator==(const GroupLimit&) const = default;
  };

  int ranks = 1;
  int64_t tokens = 0;  ///< Tokens per rank; with `counts`, the maximum over the ranks.
  int experts = 1;
  int top_k = 1;
  int tp = 1;            ///< Neighbouring ranks that each hold a slice of the same experts.
  int shared_ranks = 0;  ///< The first `shared_ranks` ranks hold a shared expert, which also takes every token.
  int redundant = 0;
  int holders = 1;  ///< With one rank's tokens, so many ranks have them all, and each an equal share of the experts.
  int64_t idle_tokens = 0;  ///< A rank's last so many tokens are padding, and choose no expert.

  Kind kind = Kind::random;
  std::string name = "uniform";
  uint64_t seed = 0;
  std::vector<double> popularity;  ///< Each expert's popularity, for `random`; empty if all are equal.
  std::vector<LoggedStep> steps;   ///< If a log has several, each is timed, and `popularity` is a typical one's.
  std::vector<double> overall;     ///< The popularity over all steps, by which copies of experts are placed.
  std::optional<GroupLimit> group_limit;
  CountMatrix counts;
  /// The experts and gates of a `listed` routing, by rank, with `top_k` entries per token.
  std::vector<std::vector<int32_t>> choices;
  std::vector<std::vector<float>> gates;

  /// Whether each rank draws as the first does. Copies of the first experts then fill the slots that are left.
  bool is_drawn_alike() const {
    return kind == Kind::typical && ranks > 1 && tp == 1 && shared_ranks == 0 && redundant == 0;
  }
  bool operator==(const RoutingRequest&) const = default;
};

/// An expert, a slice of one or a copy, as its place on a rank.
struct Slot {
  int rank = -1;  ///< Negative if the token has fewer picks.
  int index = 0;
};

/// Counts of what a part of every rank's tokens sends.
struct Tally {
  int ranks = 0;
  int slots = 0;  ///< Slots per rank.
  int nodes = 0;
  // These arrays are indexed by source rank first.
  std::vector<int32_t> rows;
  std::vector<int32_t> tokens_to_rank;  ///< A token counts once, however many of its experts are there.
  std::vector<int32_t> tokens_to_node;

  int64_t rows_to(int source, Slot slot) const {
    return rows[(static_cast<size_t>(source) * ranks + slot.rank) * slots + slot.index];
  }
  /// The rows that a slot receives from all ranks.
  int64_t rows_of(Slot slot) const;
};

/// Every token's slots. Past a few thousand tokens a rank, the random choices repeat.
class Routing {
 public:
  /// Fails if the experts cannot be laid out as requested.
  explicit Routing(RoutingRequest request);

  const RoutingRequest& request() const { return request_; }
  int slots_a_rank() const { return slots_; }
  /// The slots of a token: each slice of each of its experts, and last the shared expert.
  int picks() const { return request_.top_k * request_.tp + (request_.shared_ranks > 0 ? 1 : 0); }
  int64_t tokens(int rank) const { return tokens_[rank]; }
  Slot slot(int rank, int64_t token, int pick) const;
  /// The rows of each expert by which copies were placed; empty if there are none.
  const std::vector<double>& loads() const { return loads_; }
  /// The expert in a slot: `experts` for the shared one, and -1 if the slot is empty.
  int expert_in(Slot slot) const;
  /// The weight of that slot's result.
  float gate(int rank, int64_t token, int pick) const;

  /// Whether each rank's tokens go where the first rank's do, counted from itself.
  bool is_symmetric() const;

  /// The tally for a portion of each rank's tokens.
  const Tally& tally(Portion tokens, int ranks_per_node) const;

  /// Keeps what `make` returns under `key`, so that the programs of all ranks share it.
  template <typename Make>
  const auto& shared(const std::vector<int>& key, const Make& make) const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const void>& kept = shared_[key];
    if (!kept) kept = std::make_shared<const decltype(make())>(make());
    return *static_cast<const decltype(make())*>(kept.get());
  }

 private:
  void place_by_load();
  Tally count(Portion portion, int ranks_per_node) const;

  RoutingRequest request_;
  int slots_ = 1;
  std::vector<int64_t> tokens_;
  /// Each rank's `top_k` entries per token, up to where the pattern repeats. An entry is the expert's place among all
  /// first slices, or -1.
  std::vector<std::vector<int16_t>> places_;
  std::vector<Slot> slot_at_;  ///< Indexed by place.
  std::vector<int> expert_at_;
  std::vector<double> loads_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<std::vector<int>, std::shared_ptr<const void>> shared_;
};

/// The holder whose experts take longest.
int busiest_holder(const Routing& routing);

/// The most rows that a rank can get. It is more than tokens x min(top-k x ranks, experts) where ranks do not divide
/// the experts.
int64_t row_capacity(const Routing& routing);

/// A request with the same total of rows, spread evenly. Under a group limit, the spread is uniformly random instead.
RoutingRequest balanced_form(const Routing& routing);

/// The busiest expert's and the busiest rank's rows, divided by the mean.
struct Imbalance {
  double among_experts = 1;
  double among_ranks = 1;
  int busiest_rank = 0;
  int64_t busiest_rows = 0;
};

Imbalance imbalance_of(const Routing& routing, int ranks_per_node);

}  // namespace fusesim
