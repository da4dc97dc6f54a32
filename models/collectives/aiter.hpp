#pragma once

#include "fusesim/models/collectives/collective_cost.hpp"

// The choices that AITER, AMD's kernel library, makes between its own kernels and the collective library.

namespace fusesim {

struct AiterPath {
  int stages = 0;  ///< 0 means that AITER falls back to the library.
  bool write_mode = false;
  int scale_block = 0;  ///< The elements that share a scale, if the gather is quantised.
  std::string reason;

  Algorithm algorithm() const {
    return stages == 0 ? Algorithm::library : stages == 1 ? Algorithm::one_shot : Algorithm::two_shot;
  }
};

AiterPath aiter_path(const System& system, const CollectiveCall& call);

/// How AITER runs an all-reduce with a residual and an RMSNorm.
struct AiterNormPath {
  int stages = 0;  ///< 0 means that AITER does not fuse them.
  bool is_two_kernels = false;
  bool quantises = false;  ///< The norm's kernel also quantises.
  std::string reason;
};

AiterNormPath aiter_norm_path(const System& system, const CollectiveCall& call, int64_t hidden, bool with_quantisation);

}  // namespace fusesim
