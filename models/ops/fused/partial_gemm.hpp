#pragma once

#include "fusesim/models/ops/fused/fused_kernel.hpp"
#include "fusesim/models/ops/fused/levels.hpp"

// The common part of GEMM + ReduceScatter and GEMM + AllReduce: each rank multiplies M x N x K/W, and the results are
// summed.

namespace fusesim {

class PartialGemm {
 public:
  PartialGemm(Builder& b, const Query& query);

  /// The rank's own part of the sum for some rows, which lands in `partial`.
  Product product(Range rows) const { return {input_.with_rows(rows), weight_, partial.with_rows(rows)}; }

  /// Declares the output, which must come to hold the sum for `rows`.
  Region output(Range rows) const;

  /// One GEMM on all SMs but two counts its finished tiles. After each group of waves, `reduce` runs on their output.
  void in_wave_groups(const std::function<void(const Channel&, const Region&)>& reduce) const;

  /// One persistent GEMM stores its tiles locally. `sms` dedicated SMs, or some warps of each SM if `sms` is 0, run
  /// `reduce` on the finished tiles.
  void reduce_in_kernel(Collective collective, int sms,
                        const std::function<void(const Channel&, const Region&)>& reduce) const;

  Channel channel(Stream stream) const;

  GemmShape whole;
  DType wire;
  Region partial;

 private:
  Builder& b_;
  const Query& query_;
  Region input_;
  Region weight_;
};

/// The description that both ops start from.
Op partial_gemm_op(Collective collective);

}  // namespace fusesim
