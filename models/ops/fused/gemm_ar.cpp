#include "fusesim/models/ops/fused/partial_gemm.hpp"

// GEMM + AllReduce. Each rank multiplies M x N x K/W, and ends with all of the sum.

namespace fusesim {
namespace {
namespace gemm_ar {

void serial(Builder& b, const Query& query) {
  const PartialGemm x(b, query);
  const Region out = x.output({0, x.whole.m});
  b.launch(Stream::main, "gemm", Gemm{{x.product(out.rows)}, x.whole});
  all_reduce(b, x.channel(Stream::main), x.partial, out);
}

void chunked(Builder& b, const Query& query) {
  const PartialGemm x(b, query);
  const Region out = x.output({0, x.whole.m});
  const int chunks = chunk_count(b, query, 4, x.whole.m);
  if (query.sms) communicating_sms(b, query);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Range rows = out.rows.part(chunk, chunks);
    b.launch(Stream::main, "gemm chunk", Gemm{{x.product(rows)}, x.whole});
    b.order(Stream::main, Stream::side);
    all_reduce(b, x.channel(Stream::side), x.partial.with_rows(rows), out.with_rows(rows));
  }
}

void wave_group(Builder& b, const Query& query) {
  const PartialGemm x(b, query);
  const Region out = x.output({0, x.whole.m});
  x.in_wave_groups([&](const Channel& channel, const Region& tiles) { all_reduce(b, channel, tiles, tiles.in(out)); });
}

void in_one_kernel(Builder& b, const Query& query, int sms) {
  const PartialGemm x(b, query);
  const Region out = x.output({0, x.whole.m});
  x.reduce_in_kernel(Collective::all_reduce, sms, [&](const Channel& channel, const Region& tiles) {
    all_reduce_in_kernel(b, channel, tiles, tiles.in(out));
  });
}

void comm_sms(Builder& b, const Query& query) { in_one_kernel(b, query, communicating_sms(b, query)); }

void comm_warps(Builder& b, const Query& query) { in_one_kernel(b, query, 0); }

}  // namespace gemm_ar
}  // namespace

Op gemm_ar_op() {
  using namespace gemm_ar;
  Op op = partial_gemm_op(Collective::all_reduce);
  op.name = "gemm-ar";
  op.summary = "GEMM + AllReduce: a rank multiplies M x N x K/W and ends with all of the sum";
  // clang-format off
  op.schedules = {
      {"serial", serial, "one GEMM, then all-reduce", "cuBLAS and NCCL", {"algorithm"}},
      {"chunked", chunked, "each chunk's all-reduce runs beside the next chunk's GEMM",
       "cuBLAS and NCCL on two streams", {"algorithm", "chunks", "sms"}},
      {"wave-group", wave_group, "one GEMM, and an all-reduce after each group of its waves", "FlashOverlap",
       {"algorithm", "chunks", "wave-groups", "tile", "sms"}},
      {"comm-sms", comm_sms, "some SMs all-reduce finished tiles while the rest multiply",
       "Triton-distributed, ThunderKittens, FlagTree", {"algorithm", "chunks", "tile", "sms"}},
      {"comm-warps", comm_warps, "warps in every block of the GEMM do that, with no SM set aside", "vLLM, FlashInfer",
       {"algorithm", "chunks", "tile"}}};
  // clang-format on
  op.preferred_schedules = {"serial", "chunked", "wave-group"};
  return op;
}

}  // namespace fusesim
