#pragma once

#include <string>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::sharding {

inline constexpr size_t most_tensor_dimensions = 8;  ///< Of an input. A result may have twice as many.

using Shape = std::vector<int64_t>;
using TensorRanges = std::vector<Range>;

/// For each mesh dimension: the tensor's dimension that it shards, or one of the next two.
using Placements = std::vector<int>;
inline constexpr int replicate = -1;
inline constexpr int partial = -2;

double elements_of(const Shape& shape);
std::string shape_text(const Shape& shape);
/// "12x8"; "scalar" has no dimension.
Shape parse_shape(const std::string& text);

/// "S0R"
std::string placements_text(const Placements& placements);

/// Ranks are row-major in it.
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
  /// As torch.chunk cuts, nested in the order of the mesh's dimensions.
  TensorRanges box_of(const Shape& shape, const Placements& placements, int rank) const;
  Shape local_shape(const Shape& shape, const Placements& placements, int rank) const;
  bool divides(const Shape& shape, const Placements& placements) const;

  /// Fails unless it fits the mesh and the shape.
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
  /// "1:S1>R"
  std::string text() const;
};

/// In DTensor's order.
std::vector<Move> moves_between(const Mesh& mesh, Placements from, const Placements& to);

/// DTensor's estimate in microseconds, from constants of its own; unlimited if there is no way.
double dtensor_cost(const Mesh& mesh, int ranks_per_node, double bytes, const Placements& from, const Placements& to);

}  // namespace fusesim::sharding
