#pragma once

#include <string>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::sharding {

inline constexpr size_t most_tensor_dimensions = 8;  ///< The limit for an input. A result may have twice as many.

using Shape = std::vector<int64_t>;
using TensorRanges = std::vector<Range>;

/// One entry per mesh dimension: the tensor dimension that it shards, or `replicate` or `partial`.
using Placements = std::vector<int>;
inline constexpr int replicate = -1;
inline constexpr int partial = -2;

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

}  // namespace fusesim::sharding
