#pragma once

#include <cstdint>
#include <vector>

#include "fusesim/traces/timeline.hpp"

// A recorded run as a dependency graph. Its nodes are moments, and each comes as early as its edges allow.

namespace fusesim::replay {

inline constexpr int none = -1;

/// Work whose time a what-if may change.
struct Piece {
  enum class Resource : uint8_t { flops, memory, wire };

  Resource resource = Resource::memory;
  double ns = 0;
  int shape = none;             ///< An index into the workload's shapes, if a cost model covers this work.
  int reach = none;             ///< An index into the workload's reaches, for communication.
  bool keeps_its_time = false;  ///< No rate of the system bounds this work, as with a barrier or a host copy.
  bool is_guessed = false;      ///< Whether `resource` is only a guess between FLOPs and memory.
  int kernel = none;            ///< Kernels of one name, grid and shape have one number, and take equal times alone.

  bool operator==(const Piece&) const = default;
};

/// A dependency: `to` comes at least the lag plus the piece's time after `from`.
struct Edge {
  /// `arrival` leads from a rank to its collective. `waiting` is a collective's wait for ranks that were not traced.
  enum class Cause : uint8_t { order, host, arrival, waiting };

  int from = 0;
  int to = 0;
  double lag_ns = 0;
  Cause cause = Cause::order;
  int piece = none;

  bool operator==(const Edge&) const = default;
};

/// A device slice with its two moments. An item without a piece only waits.
struct Item {
  SliceId slice;
  int start = 0;
  int end = 0;
  int piece = none;

  bool operator==(const Item&) const = default;
};

struct Graph {
  static constexpr int origin = 0;

  std::vector<double> recorded_ns{0};  ///< The recorded time of each moment. time_moments uses it only to cut cycles.
  std::vector<Edge> edges;
  std::vector<Piece> pieces;
  std::vector<Item> items;  ///< The items of each rank in turn, in order of their start.

  int add_moment(int64_t ns);
  int add_piece(const Piece& piece);
  void scale(Edge::Cause cause, double factor);
  bool communicates(const Item& item) const {
    return item.piece != none && pieces[item.piece].resource == Piece::Resource::wire;
  }

  bool operator==(const Graph&) const = default;
};

struct Timing {
  std::vector<double> ns;
  std::vector<int> order;  ///< The moments in topological order.
  std::vector<int> cycle;  ///< The moments of the first cycle that had to be cut, if any.
};

/// Times every moment by the longest path to it.
Timing time_moments(const Graph& graph);

}  // namespace fusesim::replay
