#include "fusesim/models/routing/routing.hpp"

#include <numeric>
#include <span>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/random.hpp"
#include "fusesim/models/routing/expert_choices.hpp"

namespace fusesim {
namespace {

void require_layout(const RoutingRequest& request) {
  const int shared = request.shared_ranks;
  if (request.top_k > request.experts)
    fail("--top-k: a token cannot take {} of {} experts", request.top_k, request.experts);
  if (request.ranks % request.tp != 0) fail("--tp: {} does not divide the {} ranks", request.tp, request.ranks);
  const int routed = request.ranks - shared;
  const int copies = request.experts + request.redundant;
  if (shared > 0 && request.tp > 1) fail("--shared-ranks: each rank then holds whole experts; leave --tp out");
  if (shared > 0 && (routed == 0 || copies % routed != 0 || routed % shared != 0)) {
    fail(
        "--shared-ranks: the other {} ranks must divide the {} routed and redundant experts, and be a multiple of the "
        "{} "
        "shared ranks",
        routed, copies, shared);
  }
  const auto limit = request.group_limit;
  if (limit && (request.experts % limit->all != 0 || request.experts / limit->all * limit->some < request.top_k)) {
    fail("--group-limit: the {} experts must divide into {} groups, and {} of those must hold a token's {}",
         request.experts, limit->all, limit->some, request.top_k);
  }
}

/// Copies the busiest of some experts, and gives each copy, the busiest first, to the holder with the fewest rows.
void place_pool(const std::vector<double>& rows, Range experts, int redundant, Range ranks, int slots,
                std::vector<std::vector<int16_t>>& places_of) {
  std::vector<int> copies(experts.size());
  std::iota(copies.begin(), copies.end(), experts.begin);
  std::vector<double> rows_per_copy = rows;
  for (int extra = 0; extra < redundant; ++extra) {
    const auto expert =
        static_cast<int>(std::max_element(rows_per_copy.begin() + experts.begin, rows_per_copy.begin() + experts.end) -
                         rows_per_copy.begin());
    copies.push_back(expert);
    rows_per_copy[expert] = rows[expert] / static_cast<double>(std::ranges::count(copies, expert));
  }
  std::ranges::stable_sort(copies, std::greater<>(), [&](int expert) { return rows_per_copy[expert]; });

  std::vector<std::pair<double, int>> holders(ranks.size());  // Rows, and slots in use.
  for (const int expert : copies) {
    const auto holder =
        std::ranges::min_element(holders, {}, [&](const auto& each) { return std::pair(each.second == slots, each); });
    places_of[expert].push_back(
        static_cast<int16_t>((ranks.begin + (holder - holders.begin())) * slots + holder->second++));
    holder->first += rows_per_copy[expert];
  }
}

}  // namespace

int64_t Tally::rows_of(Slot slot) const {
  int64_t total = 0;
  for (int source = 0; source < ranks; ++source) total += rows_to(source, slot);
  return total;
}

Routing::Routing(RoutingRequest request) : request_(std::move(request)) {
  require_layout(request_);
  const int holders = (request_.ranks - request_.shared_ranks) / request_.tp;
  slots_ = static_cast<int>(divide_up(request_.experts + request_.redundant, holders));
  places_ = choose_experts(request_);
  for (const auto& rank_places : places_)
    tokens_.push_back(request_.kind == RoutingRequest::Kind::counts ? std::ssize(rank_places) / request_.top_k
                                                                    : request_.tokens);
  for (int place = 0; place < holders * slots_; ++place) {
    slot_at_.push_back({request_.shared_ranks + place / slots_ * request_.tp, place % slots_});
    expert_at_.push_back(place < request_.experts || request_.is_drawn_alike() ? place % request_.experts : -1);
  }
  if (request_.redundant > 0) place_by_load();
}

/// This follows DeepSeek's balancer: the expert with the most rows per copy gets another copy, and the copies go,
/// busiest first, to the least loaded rank that has room.
void Routing::place_by_load() {
  std::vector<double> rows(request_.experts);
  for (const auto& rank_places : places_) {
    for (const int16_t expert : rank_places) {
      if (expert >= 0) ++rows[expert];
    }
  }
  // Experts are not moved from step to step.
  if (!request_.overall.empty()) rows = request_.overall;
  loads_ = rows;
  const auto holders = static_cast<int>(slot_at_.size() / slots_);
  // Under a group limit, a group's experts stay on its ranks, so that a token still reaches few nodes.
  const int pools =
      std::gcd(std::gcd(request_.group_limit ? request_.group_limit->all : 1, holders), request_.redundant);
  std::vector<std::vector<int16_t>> places_of(rows.size());
  for (int pool = 0; pool < pools; ++pool) {
    place_pool(rows, Range{0, request_.experts}.part(pool, pools), request_.redundant / pools,
               Range{0, holders}.part(pool, pools), slots_, places_of);
  }
  std::ranges::fill(expert_at_, -1);
  for (int expert = 0; expert < request_.experts; ++expert) {
    for (const int16_t place : places_of[expert]) expert_at_[place] = expert;
  }
  std::vector<uint32_t> turn(rows.size());
  for (auto& rank_places : places_) {
    for (int16_t& place : rank_places) {
      if (place >= 0) place = places_of[place][turn[place]++ % places_of[place].size()];
    }
  }
}

Slot Routing::slot(int rank, int64_t token, int pick) const {
  const int shared = request_.shared_ranks;
  if (pick == request_.top_k * request_.tp)
    return {rank < shared ? rank : (rank - shared) / ((request_.ranks - shared) / shared), 0};
  const std::vector<int16_t>& places = places_[rank];
  const int place = places[(token * request_.top_k + pick / request_.tp) % std::ssize(places)];
  return place < 0 ? Slot{} : Slot{slot_at_[place].rank + pick % request_.tp, slot_at_[place].index};
}

int Routing::expert_in(Slot slot) const {
  if (slot.rank < request_.shared_ranks) return request_.experts;
  return expert_at_[(slot.rank - request_.shared_ranks) / request_.tp * slots_ + slot.index];
}

float Routing::gate(int rank, int64_t token, int pick) const {
  if (pick == request_.top_k * request_.tp) return 1;
  const int64_t choice = token * request_.top_k + pick / request_.tp;
  if (!request_.gates.empty()) return request_.gates[rank][choice];
  // The gates decrease from pick to pick, as a router's scores do.
  const double share = Random(request_.seed + scramble(choice * request_.ranks + rank)).share();
  const int place = pick / request_.tp;
  return static_cast<float>(1 - 0.9 * (place + share) / request_.top_k);
}

bool Routing::is_symmetric() const {
  if (request_.is_drawn_alike()) return true;
  return request_.kind == RoutingRequest::Kind::balanced && request_.experts % request_.ranks == 0 &&
         request_.tp == 1 && request_.shared_ranks == 0 && request_.redundant == 0;
}

const Tally& Routing::tally(Portion tokens, int ranks_per_node) const {
  return shared({tokens.first, tokens.parts, tokens.count, ranks_per_node},
                [&] { return count(tokens, ranks_per_node); });
}

Tally Routing::count(Portion portion, int ranks_per_node) const {
  const auto ranks = static_cast<size_t>(request_.ranks);
  const auto nodes = static_cast<size_t>(divide_up(request_.ranks, ranks_per_node));
  Tally tally{request_.ranks,
              slots_,
              static_cast<int>(nodes),
              std::vector<int32_t>(ranks * ranks * slots_),
              std::vector<int32_t>(ranks * ranks),
              std::vector<int32_t>(ranks * nodes)};
  std::vector<int> node_of(ranks);
  for (int rank = 0; rank < request_.ranks; ++rank) node_of[rank] = rank / ranks_per_node;
  // The last token that was counted for each rank and each node.
  std::vector<int64_t> at_rank(ranks, -1);
  std::vector<int64_t> at_node(nodes, -1);
  int64_t number = 0;
  for (int source = 0; source < request_.ranks; ++source) {
    const Range tokens = portion.of(tokens_[source]);
    const int64_t period = std::ssize(places_[source]) / request_.top_k;
    for (int64_t step = 0; step < std::min(tokens.size(), period); ++step, ++number) {
      const auto times = static_cast<int32_t>(divide_up(tokens.size() - step, period));
      const auto add = [&](Slot slot) {
        tally.rows[(source * ranks + slot.rank) * slots_ + slot.index] += times;
        tally.tokens_to_rank[source * ranks + slot.rank] +=
            std::exchange(at_rank[slot.rank], number) != number ? times : 0;
        tally.tokens_to_node[source * nodes + node_of[slot.rank]] +=
            std::exchange(at_node[node_of[slot.rank]], number) != number ? times : 0;
      };
      for (const int place :
           std::span(places_[source]).subspan((tokens.begin + step) % period * request_.top_k, request_.top_k)) {
        for (int slice = 0; place >= 0 && slice < request_.tp; ++slice)
          add({slot_at_[place].rank + slice, slot_at_[place].index});
      }
      if (request_.shared_ranks > 0) add(slot(source, 0, picks() - 1));
    }
  }
  return tally;
}

int busiest_holder(const Routing& routing) {
  const std::vector<double> loads = loads_of_holders(routing.tally({}, 1).rows, routing.request().holders);
  return static_cast<int>(std::ranges::max_element(loads) - loads.begin());
}

int64_t row_capacity(const Routing& routing) {
  const RoutingRequest& request = routing.request();
  return request.tokens * request.ranks * std::min(request.top_k, routing.slots_a_rank());
}

RoutingRequest balanced_form(const Routing& routing) {
  RoutingRequest request = routing.request();
  int64_t tokens = 0;
  for (int rank = 0; rank < request.ranks; ++rank) tokens += routing.tokens(rank);
  request.tokens = divide_up(tokens, request.ranks);
  request.kind = request.group_limit ? RoutingRequest::Kind::random : RoutingRequest::Kind::balanced;
  request.popularity.clear();
  request.steps.clear();
  request.overall.clear();
  // Shared ranks leave the others a fixed number of slots to fill.
  if (request.shared_ranks == 0) request.redundant = 0;
  return request;
}

Imbalance imbalance_of(const Routing& routing, int ranks_per_node) {
  const RoutingRequest& request = routing.request();
  const Tally& tally = routing.tally({}, ranks_per_node);
  Imbalance result;
  int64_t all = 0;
  int64_t routed = 0;
  int64_t busiest_expert = 0;
  for (int rank = 0; rank < tally.ranks; ++rank) {
    int64_t rows = 0;
    for (int index = 0; index < tally.slots; ++index) {
      const int64_t slot_rows = tally.rows_of({rank, index});
      rows += slot_rows;
      if (rank >= request.shared_ranks) busiest_expert = std::max(busiest_expert, slot_rows);
    }
    all += rows;
    if (rank >= request.shared_ranks) routed += rows;
    if (rows > result.busiest_rows) result = {.busiest_rank = rank, .busiest_rows = rows};
  }
  if (routed == 0) return result;
  result.among_experts = static_cast<double>(busiest_expert * (request.experts + request.redundant) * request.tp) /
                         static_cast<double>(routed);
  result.among_ranks = static_cast<double>(result.busiest_rows * tally.ranks) / static_cast<double>(all);
  return result;
}

}  // namespace fusesim
