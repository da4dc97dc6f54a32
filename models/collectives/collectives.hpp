#pragma once

#include <functional>

#include "fusesim/models/collectives/collective_cost.hpp"
#include "fusesim/models/schedule/builder.hpp"

// Collectives, lowered to transfers, signals and waits. Every rank calls the same function with the same blocks.
// A target may be written as soon as any rank has begun, so nothing else may still use it.

namespace fusesim {

/// Where and how a collective runs.
struct Channel {
  Stream stream = Stream::main;
  Algorithm algorithm = Algorithm::library;
  DType dtype = DType::bf16;
  std::optional<int> sms;
  bool inside_kernel = false;  ///< A running kernel does it, so nothing is launched.
  std::optional<Tile> tile{};  ///< If set, no message is larger than this tile.
  Along along = Along::first;
  AiterOptions aiter{};
  /// A ring with more steps sends this many messages, each timed as several. Its data is then wrong.
  int most_steps = INT32_MAX;
};

CollectiveCall call_on(const Channel& channel, Collective collective, Placement placement, double elements);

/// The region that belongs to a rank.
using Blocks = std::function<Region(int owner)>;

/// The rows of `whole`, shared out among the ranks.
Blocks row_blocks(Builder& b, const Region& whole);

void all_gather(Builder& b, const Channel& channel, const Region& own, const Blocks& out);
void reduce_scatter(Builder& b, const Channel& channel, const Blocks& in, const Region& out);
void all_reduce(Builder& b, const Channel& channel, const Region& input, const Region& out);

/// The contributions that sum the same region over every rank of a group.
std::vector<Contribution> sum_over(Group group, const Region& input, double factor = 1);

/// `in(r)` goes to rank r, and lands in what `landing(r)` names there.
void all_to_all(Builder& b, const Channel& channel, const Blocks& in, const Blocks& landing);

/// Every rank sends to the next.
void send_recv(Builder& b, const Channel& channel, const Region& in, const Region& out);

/// Broadcasts in place from rank 0.
void broadcast(Builder& b, const Channel& channel, const Region& data);

/// Reduces to rank 0. Only that rank uses `out`.
void reduce(Builder& b, const Channel& channel, const Region& in, const Region& out);

}  // namespace fusesim
