#pragma once

#include <optional>
#include <span>

#include "fusesim/traces/timeline.hpp"

// From a kernel to the ops that launched it, and to their shapes.

namespace fusesim {

/// The links must be sorted by `to`.
std::span<const Link> links_to(const Timeline& timeline, SliceId id);

/// The call that launched a kernel and the ops around that, from the innermost.
std::vector<SliceId> ops_behind(const Timeline& timeline, SliceId kernel);

struct OpInput {
  std::vector<int64_t> shape;  ///< Empty for a scalar.
  std::string type;

  /// At most 2^50.
  int64_t elements() const;
};

/// Empty unless the profiler recorded shapes.
std::vector<OpInput> inputs_of(const Timeline& timeline, const Slice& op);

/// The aten::mm or aten::addmm behind a kernel.
std::optional<SliceId> product_behind(const Timeline& timeline, SliceId kernel);
/// Its two matrices, if the profiler recorded them.
std::optional<std::pair<OpInput, OpInput>> factors_of(const Timeline& timeline, SliceId product);

/// Of a type as PyTorch or HCCL names it; 0 for an unknown one.
int element_bytes(std::string_view type);

}  // namespace fusesim
