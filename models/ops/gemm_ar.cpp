#include "fusesim/models/cost/transfer_cost.hpp"
#include "fusesim/models/ops/partial_gemm.hpp"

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

void comm_sms(Builder& b, const Query& query) {
  const PartialGemm x(b, query);
  const Region out = x.output({0, x.whole.m});
  const int sms = communicating_sms(b, query);
  const FusedKernel kernel(b, query, {x.product(out.rows)}, b.system().device.sms - sms, /*persistent=*/true);

  // A kernel cannot call the library.
  const Algorithm own_choice = has_multimem(b.system(), b.placement()) ? Algorithm::multimem
                               : b.placement().nodes() == 1            ? Algorithm::two_shot
                                                                       : Algorithm::ring;
  const Channel channel{Stream::side, query.algorithm == Algorithm::library ? own_choice : query.algorithm, x.wire, sms,
                        /*inside_kernel=*/true};
  for (const Range waves : kernel.even_spans(chunk_count(b, query, 16, kernel.waves()))) {
    kernel.run(b, waves);
    b.order(Stream::main, Stream::side);
    const Region tiles = kernel.output_of(0, waves);
    all_reduce(b, channel, tiles, tiles.in(out));
  }
}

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
       "Triton-distributed, ThunderKittens, FlagTree", {"algorithm", "chunks", "tile", "sms"}}};
  // clang-format on
  return op;
}

}  // namespace fusesim
