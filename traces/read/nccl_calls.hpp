#pragma once

#include "fusesim/traces/read/trace_file.hpp"

// NCCL wraps each of its calls in an NVTX range, whose payload gives the size and the communicator.

namespace fusesim {

inline constexpr std::string_view nccl_communicator_key = "NCCL communicator ID";

struct NcclCall {
  std::string op;            ///< The function's name, such as "ncclAllReduce".
  std::string communicator;  ///< The same on all of its ranks. Older versions of NCCL give none.
  int64_t bytes = 0;
  bool counts_a_block = false;  ///< Whether `bytes` are only one rank's share of the buffer.
  int64_t peer = -1;

  bool operator==(const NcclCall&) const = default;
};

struct NcclKernel {
  Slice* slice;
  std::string process;
  NcclCall call;
};

struct NcclKernels {
  std::vector<NcclKernel> with_calls;
  bool lacks_payloads = false;  ///< Whether the file has NCCL's ranges, but no payload on any.
};

/// Finds the call behind each of NCCL's kernels, where the ranges tell it. The slices must be classified.
NcclKernels find_nccl_calls(TraceFile& file, const Timeline& timeline);

}  // namespace fusesim
