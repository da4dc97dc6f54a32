#pragma once

#include <string>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::graphs {

inline constexpr size_t most_tensor_dimensions = 8;  ///< The limit for an input. A result may have twice as many.

using Shape = std::vector<int64_t>;
using TensorRanges = std::vector<Range>;

/// One entry per mesh dimension: the tensor dimension that it shards, or one of the following.
using Placements = std::vector<int>;
inline constexpr int replicate = -1;
inline constexpr int partial = -2;
/// Each rank has the experts that a routing gives it, or the rows of the tokens that chose them.
inline constexpr int routed = -3;

inline constexpr int first_zigzag = 64;
/// Among n ranks, rank i has chunks i and 2n - 1 - i of the dimension, which evens out causal attention. That is a
/// plain shard of the tensor with its chunks in that order, and boxes count in that order.
constexpr int zigzag(int dimension) { return first_zigzag + dimension; }
constexpr bool is_zigzag(int placement) { return placement >= first_zigzag; }
/// The tensor dimension that a placement cuts; negative if none.
constexpr int dimension_of(int placement) { return is_zigzag(placement) ? placement - first_zigzag : placement; }
/// The chunk that lies at `place` in zigzag order.
constexpr int64_t zigzag_chunk(int64_t place, int ranks) {
  return place % 2 == 0 ? place / 2 : 2 * ranks - 1 - place / 2;
}

double elements_of(const Shape& shape);
std::string shape_text(const Shape& shape);
/// Parses a shape such as "12x8"; "scalar" has no dimension.
Shape parse_shape(const std::string& text);

/// The placements as text, such as "S0R".
std::string placements_text(const Placements& placements);

/// A device mesh, with its ranks in row-major order.
struct Mesh {
  std::vector<int> sizes;

  static Mesh parse(const std::string& text);
  size_t dimensions() const { return sizes.size(); }
  int ranks() const { return stride(0) * sizes.front(); }
  int stride(size_t dimension) const;
  int coordinate(int rank, size_t dimension) const { return rank / stride(dimension) % sizes[dimension]; }
  /// The ranks that differ from this one only along the dimension.
  Group line(int rank, size_t dimension) const;

  /// The pieces that a tensor's dimension is cut into, or with `partial` its addends.
  int pieces(const Placements& placements, int dimension) const;
  int shards(const Placements& placements) const;
  /// A rank's part of a tensor, cut as torch.chunk does and nested in the order of the mesh's dimensions.
  TensorRanges box_of(const Shape& shape, const Placements& placements, int rank) const;
  Shape local_shape(const Shape& shape, const Placements& placements, int rank) const;
  bool divides(const Shape& shape, const Placements& placements) const;

  /// A zigzag needs equal chunks, and the tensor's dimension to itself.
  bool has_room_for_zigzags(const Shape& shape, const Placements& placements) const;

  /// Fails unless the placements fit the mesh and the shape.
  Placements parse_placements(const std::string& text, const Shape& shape) const;
};

/// A change of placement along one mesh dimension.
struct Move {
  size_t dimension = 0;
  int from = replicate;
  int to = replicate;

  bool is_possible() const { return from < 0 || to != partial; }
  /// "ag", "ar", "rs" or "aa"; "" if nothing travels.
  std::string kind() const;
  /// The move as text, such as "1:S1>R".
  std::string text() const;
};

/// The moves from one placement to another, in DTensor's order.
std::vector<Move> moves_between(const Mesh& mesh, Placements from, const Placements& to);

/// DTensor's estimate in microseconds, from constants of its own; unlimited if there is no way.
double dtensor_cost(const Mesh& mesh, int ranks_per_node, double bytes, const Placements& from, const Placements& to);

}  // namespace fusesim::graphs
