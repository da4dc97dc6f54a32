#pragma once

#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/ops/query.hpp"

// Fused kernels move data in two levels. The data crosses the network once, between twins: ranks that have the same
// index in their nodes. The links inside a node fan it out or reduce it.

namespace fusesim {

/// The stream for transfers across the network. It runs beside the side stream's work inside the node.
inline constexpr Stream network_stream{2};

/// A rank's place in both levels. Where the nodes are unequal some ranks have no twin, and all count as one node.
struct Levels {
  explicit Levels(const Builder& b);

  /// The rank that lies `round` nodes and, within its node, `step` places ahead.
  int rank_at(int round, int step) const;
  int twin(int round) const { return rank_at(round, 0); }
  int neighbour(int step) const { return rank_at(0, step); }

  /// A kernel's write to a twin. The NIC moves it, so it holds no SM.
  Transfer to_twin(int round, const Region& source, const Region& target, DType wire) const;

  /// On a mesh each neighbour's link has a stream of its own, so that all work at once. Elsewhere they take turns on
  /// `shared`.
  Stream stream_to(int step, Stream shared) const;
  /// `fork_links` makes the link streams wait for the work queued on `earlier`; `join_links` makes `later` wait for the
  /// link streams.
  void fork_links(Builder& b, Stream earlier) const;
  void join_links(Builder& b, Stream later, bool pacing = false) const;

  int rank;
  Group node;
  Group twins;
  int links = 1;  ///< The links that the rank can use at once in its node.
};

/// Whether the ranks of a node gain from its switch's multicast and reduction. Two ranks send each other less without
/// them.
bool uses_multimem(const Builder& b, const Levels& levels);

/// Describes how the fused kernels of a GEMM and a collective use a mesh or the network.
Facts describe_levels(const Query& query);

// Collectives that a running kernel does on `channel`, whose stream is the side stream. Unless the channel names an
// algorithm, they take two levels, and the switch where there is one.

/// The channel of such a collective in one level, among the builder's ranks.
Channel kernel_channel(const Builder& b, Channel channel);

/// `rows` are each rank's rows of `tiles`. The sum of the rank's own lands in `out`.
void reduce_scatter_in_kernel(Builder& b, Channel channel, const Region& tiles, const std::vector<Range>& rows,
                              const Region& out);
void all_reduce_in_kernel(Builder& b, Channel channel, const Region& tiles, const Region& out);

/// The stream on which those in-kernel collectives end.
Stream last_stream(const Builder& b, const Channel& channel, Collective collective);

}  // namespace fusesim
