#pragma once

#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/ops/query.hpp"

// All-gather, all-reduce and reduce-scatter on a tensor: with a valid corner, along any dimension, and in several
// groups.

namespace fusesim {

/// One rank's input to a collective.
struct TensorOptions {
  std::vector<int64_t> shape;  ///< Empty where --bytes gives the size.
  std::optional<Tile> valid;   ///< The corner that holds data.
  int dimension = 0;           ///< The dimension that an all-gather joins.
  int groups = 1;              ///< Rank r is in group r modulo this.
};

inline const TensorOptions& tensor_options(const Query& query) { return query.options.get<TensorOptions>(); }

/// Reads --shape, --valid, --dim and --groups.
void read_tensor_flags(const Flags& flags, Query& query);

/// `matrix_of` views the tensor as a matrix whose columns are its last dimension. `valid_corner` is the part of that
/// matrix which holds data.
Tile matrix_of(const TensorOptions& tensor);
Region valid_corner(const Query& query, const Region& whole);

/// Writes and promises zeros in all of `whole` but a box at its first element.
void clear_around(Builder& b, const Region& whole, const Region& corner);

Channel tensor_channel(const Query& query, Stream stream = Stream::main);

/// The first group's call.
CollectiveCall tensor_call(const Query& query, Collective collective);
Facts describe_tensor(const Query& query);
Traits tensor_traits(const Query& query);

void collective_on_tensor(Builder& b, const Query& query, Collective collective);

}  // namespace fusesim
