#include "fusesim/models/routing/batch.hpp"

namespace fusesim {

Hop::Hop(Kind kind, int ranks, const std::function<int64_t(int from, int to)>& rows)
    : kind_(kind),
      ranks_(ranks),
      rows_(static_cast<size_t>(ranks) * ranks),
      sender_ends_(rows_.size()),
      receiver_ends_(rows_.size()) {
  for (int from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      const int64_t count = std::max<int64_t>(rows_[index(from, to)] = rows(from, to), 0);
      sender_ends_[index(from, to)] = count + (to > 0 ? sender_ends_[index(from, to - 1)] : 0);
      receiver_ends_[index(from, to)] = count + (from > 0 ? receiver_ends_[index(from - 1, to)] : 0);
    }
  }
}

const Batch& Batch::of(const Routing& routing, Placement placement, bool direct, Cut cut) {
  return routing.shared({cut.tokens.first, cut.tokens.parts, cut.tokens.count, cut.slots.first, cut.slots.parts,
                         cut.slots.count, placement.ranks_per_node, direct ? 1 : 0},
                        [&] { return Batch(routing, placement, direct, cut); });
}

Batch::Batch(const Routing& routing, Placement placement, bool direct, Cut cut)
    : routing_(&routing),
      placement_(placement),
      cut_(cut),
      tally_(&routing.tally(cut.tokens, placement.ranks_per_node)),
      slots_(cut.slots.of(routing.slots_a_rank())),
      relayed_(placement.ranks) {
  for (int rank = 0; rank < placement.ranks; ++rank) {
    int64_t end = 0;
    for (auto index = static_cast<int>(slots_.begin); index < slots_.end; ++index)
      slot_ends_.push_back(end += tally_->rows_of({rank, index}));
    for (int node = 0; node < placement.nodes(); ++node) relayed_[relay(rank, node)].push_back(rank);
  }
  const auto add_hop = [&](Hop::Kind kind) {
    hops_.emplace_back(kind, placement.ranks, [&](int from, int to) { return count(kind, from, to); });
  };
  if (placement.ranks == 1) return;
  if (!direct && placement.nodes() > 1) add_hop(Hop::Kind::to_nodes);
  add_hop(direct ? Hop::Kind::direct : Hop::Kind::within_node);
}

int64_t Batch::count(Hop::Kind kind, int from, int to) const {
  const int node = placement_.node_of(to);
  int64_t rows = 0;
  if (kind == Hop::Kind::direct) {
    for (auto index = static_cast<int>(slots_.begin); index < slots_.end; ++index)
      rows += tally_->rows_to(from, {to, index});
    return rows;
  }
  if (kind == Hop::Kind::to_nodes)
    return relay(from, node) == to ? tally_->tokens_to_node[from * tally_->nodes + node] : -1;
  if (placement_.node_of(from) != node) return -1;
  for (const int source : relayed_[from]) rows += tally_->tokens_to_rank[source * tally_->ranks + to];
  return rows;
}

Range Batch::rows_of(Slot slot) const {
  const int64_t at = slot.rank * slots_.size() + slot.index - slots_.begin;
  return {slot.index > slots_.begin ? slot_ends_[at - 1] : 0, slot_ends_[at]};
}

void Batch::add_picks(int source, int rank, Range slots, TokenRows& rows) const {
  const size_t first = rows.size();
  for (int64_t token = tokens(source).begin; token < tokens(source).end; ++token) {
    for (int pick = 0; pick < routing_->picks(); ++pick) {
      if (const Slot slot = routing_->slot(source, token, pick); slot.rank == rank && slots.contains(slot.index))
        rows.push_back({source, token, pick});
    }
  }
  sort_by_slot(std::span(rows).subspan(first));
}

void Batch::sort_by_slot(std::span<TokenRow> rows) const {
  std::ranges::stable_sort(rows, {},
                           [&](const TokenRow& row) { return routing_->slot(row.source, row.token, row.pick).index; });
}

void Batch::add_tokens(int source, Range ranks, TokenRows& rows) const {
  for (int64_t token = tokens(source).begin; token < tokens(source).end; ++token) {
    bool is_needed = false;
    for (int pick = 0; pick < routing_->picks(); ++pick)
      is_needed |= ranks.contains(routing_->slot(source, token, pick).rank);
    if (is_needed) rows.push_back({source, token});
  }
}

void Batch::add_message(Hop::Kind kind, int from, int to, TokenRows& rows) const {
  const int node = placement_.node_of(to);
  if (kind == Hop::Kind::direct) return add_picks(from, to, slots_, rows);
  if (kind == Hop::Kind::to_nodes)
    return add_tokens(from, Range{0, placement_.ranks_on(node)}.shifted(int64_t{node} * placement_.ranks_per_node),
                      rows);
  for (const int source : relayed_[from]) add_tokens(source, {to, to + 1}, rows);
}

TokenRows Batch::own_tokens(int rank) const {
  TokenRows rows;
  for (int64_t token = tokens(rank).begin; token < tokens(rank).end; ++token) rows.push_back({rank, token});
  return rows;
}

TokenRows Batch::sent(const Hop& hop, int from) const {
  TokenRows rows;
  for (int to = 0; to < placement_.ranks; ++to) {
    if (!hop.at_sender(from, to).empty()) add_message(hop.kind(), from, to, rows);
  }
  return rows;
}

TokenRows Batch::received(const Hop& hop, int to) const {
  TokenRows rows;
  for (int from = 0; from < placement_.ranks; ++from) {
    if (!hop.at_sender(from, to).empty()) add_message(hop.kind(), from, to, rows);
  }
  return rows;
}

TokenRows Batch::at_experts(int rank) const {
  TokenRows rows;
  for (int source = 0; source < placement_.ranks; ++source) add_picks(source, rank, slots_, rows);
  sort_by_slot(rows);
  return rows;
}

std::vector<Batch::Landing> Batch::landings(int source) const {
  std::map<std::pair<int, int>, int64_t> next_row;
  std::vector<Landing> all;
  for (int64_t token = tokens(source).begin; token < tokens(source).end; ++token) {
    for (int pick = 0; pick < routing_->picks(); ++pick) {
      const Slot slot = routing_->slot(source, token, pick);
      if (slot.rank < 0 || !slots_.contains(slot.index)) continue;
      const auto [next, is_first] = next_row.try_emplace({slot.rank, slot.index}, rows_of(slot).begin);
      for (int before = 0; is_first && before < source; ++before) next->second += tally_->rows_to(before, slot);
      all.push_back({{source, token, pick}, slot, next->second++});
    }
  }
  return all;
}

}  // namespace fusesim
