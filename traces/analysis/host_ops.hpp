#pragma once

#include <optional>
#include <span>

#include "fusesim/traces/timeline.hpp"

// Finds the host ops that launched a kernel, and their shapes.

namespace fusesim {

/// The links that lead to a slice. The timeline's links must be sorted by `to`.
std::span<const Link> links_to(const Timeline& timeline, SliceId id);

/// The call that launched a kernel and the ops that enclose it, the innermost first.
std::vector<SliceId> ops_behind(const Timeline& timeline, SliceId kernel);

struct OpInput {
  std::vector<int64_t> shape;  ///< The dimensions; empty for a scalar.
  std::string type;

  /// The number of elements, capped at 2^50.
  int64_t elements() const;
};

/// An op's inputs; empty unless the profiler recorded shapes.
std::vector<OpInput> inputs_of(const Timeline& timeline, const Slice& op);

/// The aten::mm or aten::addmm behind a kernel.
std::optional<SliceId> product_behind(const Timeline& timeline, SliceId kernel);
/// The two input matrices of such an op, if the profiler recorded them.
std::optional<std::pair<OpInput, OpInput>> factors_of(const Timeline& timeline, SliceId product);

/// The size of an element type as PyTorch or HCCL names it; 0 for an unknown type.
int element_bytes(std::string_view type);

}  // namespace fusesim
