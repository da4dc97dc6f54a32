#include "fusesim/models/ops/single/gemm.hpp"

namespace fusesim {

void whole_gemm(Builder& b, const Query& query) {
  const GemmShape shape = query.shape();
  const Region input = b.input("input", shape.m, shape.k, query.dtype);
  const Region weight = b.input("weight", shape.n, shape.k, query.dtype);
  const Region out = b.output("out", shape.m, shape.n, query.out_dtype);
  b.launch(Stream::main, "gemm", Gemm{{{input, weight, out}}, shape, std::nullopt, query.gemm_types().quantises});
  b.promise(out, {{0, input, 0, weight}});
}

Op gemm_op() {
  return {.name = "gemm",
          .summary = "one M x N x K product on one device",
          .example = "--m 4096 --n 4096 --k 4096",
          .sizes = {"m", "n", "k"},
          .shape_flags = {{"m", "ROWS", "rows of the input and the output (tokens), over all ranks"},
                          {"n", "COLUMNS", "columns of the output, over all ranks"},
                          {"k", "DEPTH", "the dimension that is summed, over all ranks"}},
          .common_flags = {"out-dtype"},
          .parts = [](const Query& query) { return Parts{.gemm = query.shape()}; },
          .build_for_one_rank = whole_gemm,
          .schedules = {{"serial", whole_gemm, "the GEMM alone", "cuBLAS"}},
          .is_on_one_device = true};
}

}  // namespace fusesim
