#pragma once

#include <functional>

#include "fusesim/models/hardware/system.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// A row that travels: a token, or one of its picks.
struct TokenRow {
  static constexpr int whole_token = -1;

  int source = 0;
  int64_t token = 0;
  int pick = whole_token;
};

using TokenRows = std::vector<TokenRow>;

/// One exchange between ranks. A sender's buffer is ordered by receiver, and a receiver's by sender.
class Hop {
 public:
  /// `direct` sends a row for each pick to its rank. The others send a token once to each node that needs it, and from
  /// there once to each rank.
  enum class Kind : uint8_t { direct, to_nodes, within_node };

  /// `rows(from, to)` is negative for ranks that exchange nothing, not even a signal.
  Hop(Kind kind, int ranks, const std::function<int64_t(int from, int to)>& rows);

  Kind kind() const { return kind_; }
  bool links(int from, int to) const { return rows_[index(from, to)] >= 0; }
  Range at_sender(int from, int to) const { return place(sender_ends_, from, to); }
  Range at_receiver(int from, int to) const { return place(receiver_ends_, from, to); }
  int64_t sent(int from) const { return sender_ends_[index(from, ranks_ - 1)]; }
  int64_t received(int to) const { return receiver_ends_[index(ranks_ - 1, to)]; }

 private:
  size_t index(int from, int to) const { return static_cast<size_t>(from) * ranks_ + to; }
  Range place(const std::vector<int64_t>& ends, int from, int to) const {
    return Range{-std::max<int64_t>(rows_[index(from, to)], 0), 0}.shifted(ends[index(from, to)]);
  }

  Kind kind_;
  int ranks_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> sender_ends_;
  std::vector<int64_t> receiver_ends_;
};

/// Selects a portion of each rank's tokens, restricted to the picks that go to a portion of each rank's slots.
struct Cut {
  Portion tokens{};
  Portion slots{};

  auto operator<=>(const Cut&) const = default;
};

/// Rows that are dispatched and combined together. Its counts are cheap; its lists of rows are for checking and
/// running.
class Batch {
 public:
  /// Without `direct`, tokens are not repeated on a wire, and the slots must not be cut.
  static const Batch& of(const Routing& routing, Placement placement, bool direct, Cut cut = {});

  const Routing& routing() const { return *routing_; }
  const Tally& tally() const { return *tally_; }
  const std::vector<Hop>& hops() const { return hops_; }
  Range tokens(int rank) const { return cut_.tokens.of(routing_->tokens(rank)); }
  Range slots() const { return slots_; }

  /// Where a slot's rows lie among those of its rank, which are ordered by slot, source, token and pick.
  Range rows_of(Slot slot) const;
  int64_t rows_on(int rank) const { return rows_of({rank, static_cast<int>(slots_.end) - 1}).end; }

  TokenRows own_tokens(int rank) const;
  TokenRows sent(const Hop& hop, int from) const;
  TokenRows received(const Hop& hop, int to) const;
  TokenRows at_experts(int rank) const;

  /// A pick of one of a rank's tokens, and the row that it has on its slot's rank.
  struct Landing {
    TokenRow pick;
    Slot slot;
    int64_t row = 0;
  };
  std::vector<Landing> landings(int source) const;

 private:
  Batch(const Routing& routing, Placement placement, bool direct, Cut cut);

  /// The rank of a node through which a source's tokens reach it.
  int relay(int source, int node) const {
    return node * placement_.ranks_per_node + source % placement_.ranks_per_node % placement_.ranks_on(node);
  }
  int64_t count(Hop::Kind kind, int from, int to) const;
  void add_picks(int source, int rank, Range slots, TokenRows& rows) const;
  void sort_by_slot(std::span<TokenRow> rows) const;
  void add_tokens(int source, Range ranks, TokenRows& rows) const;
  void add_message(Hop::Kind kind, int from, int to, TokenRows& rows) const;

  const Routing* routing_;
  Placement placement_;
  Cut cut_;
  const Tally* tally_;
  Range slots_;
  std::vector<int64_t> slot_ends_;         ///< Indexed by rank and slot.
  std::vector<std::vector<int>> relayed_;  ///< The sources whose tokens each rank relays.
  std::vector<Hop> hops_;
};

}  // namespace fusesim
