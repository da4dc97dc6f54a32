#pragma once

#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/graph/graph.hpp"

// Operations on a rank's own part of a tensor. Only launched kernels take time: the rest are views, or a GEMM's
// epilogue.

namespace fusesim::graphs {

/// A part of a tensor, as a matrix whose columns are its last dimension.
struct Local {
  Region region;
  TensorRanges box;

  Shape shape() const;
  /// Matrix `index` of its last two dimensions.
  Region matrix(int64_t index) const;
  int64_t matrices() const;
};

/// The rows and columns of a box as such a matrix.
Tile matrix_size(const TensorRanges& box);

/// An empty buffer, for `hand_on` to fill.
Local new_local(Builder& b, const TensorRanges& box, DType dtype);
/// Copies the elements that both have.
void copy_overlap(Builder& b, const Local& from, const Local& to);
/// A copy that the next op can take as its input. All of `source` must be promised.
Region passed_on(Builder& b, const Region& source, DType dtype);
/// The terms' sum, in a buffer that is handed on.
Local sum_of(Builder& b, const std::vector<Region>& terms, const TensorRanges& box, DType dtype);

Region transposed(Builder& b, const Region& matrix);
Local scaled(Builder& b, const Local& tensor, double factor);
Local viewed(Builder& b, const Local& tensor, const View& view, const TensorRanges& box);
/// Transposes each matrix of the tensor, as a GEMM takes its weight.
Local as_weights(Builder& b, const Local& tensor);
/// Puts the chunks of a whole dimension in zigzag order for `ranks` ranks, or with `undoes` back again.
Local zigzagged(Builder& b, const Local& tensor, int dimension, int ranks, bool undoes);
/// Repeats the dimensions of size 1, and any missing ones in front.
Local broadcast(Builder& b, const Local& tensor, const TensorRanges& box);
/// The reverse of `broadcast`: it sums over those dimensions.
Local summed(Builder& b, const Local& tensor, const TensorRanges& box);

/// One collective or slice. `box_of(rank, is_after)` is any rank's part.
Local moved(Builder& b, const Local& tensor, const Move& move, Group line, const Channel& channel,
            const std::function<TensorRanges(int rank, bool is_after)>& box_of);

}  // namespace fusesim::graphs
