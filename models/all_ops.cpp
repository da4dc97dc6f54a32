#include "fusesim/models/ops/op.hpp"

// The list of ops, in the order of `fusesim ops`. It lies above all folders of ops, since only it names them.

namespace fusesim {

// These declare the function that they call, so that an op needs no header.
#define ADD_OP(function) \
  extern Op function();  \
  ops.push_back(function())
#define ADD_OPS(function)            \
  extern std::vector<Op> function(); \
  std::ranges::move(function(), std::back_inserter(ops))

std::vector<Op> describe_all_ops() {
  std::vector<Op> ops;
  ADD_OP(ag_gemm_op);
  ADD_OP(gemm_rs_op);
  ADD_OP(gemm_ar_op);
  ADD_OP(gemm_op);
  ADD_OPS(collective_ops);
  ADD_OP(ar_norm_op);
  ADD_OP(ar_add_ar_op);
  ADD_OP(ag_attn_rs_op);
  ADD_OP(moe_op);
  ADD_OPS(moe_exchange_ops);
  ADD_OP(a2av_gmm_op);
  ADD_OP(grouped_gemm_op);
  ADD_OP(attention_op);
  ADD_OP(pointwise_op);
  ADD_OP(model_op);
  ADD_OP(serve_op);
  ADD_OP(linear_attention_op);
  ADD_OP(sparse_attention_op);
  return ops;
}

#undef ADD_OP
#undef ADD_OPS

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = describe_all_ops();
  return ops;
}

}  // namespace fusesim
