#include <cmath>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace grouped_gemm {

void build(Builder& b, const Query& query) {
  const auto [m, n, k] = query.shape();
  const int64_t experts = query.sizes.at("experts");
  const Region input = b.input("input", m, k, query.dtype);
  const Region weights = b.input("weights", experts * n, k, query.dtype);
  const Region out = b.output("out", m, n, query.out_dtype);
  Gemm gemm{.grouped = true, .alignment = query.experts.is_packed ? packed_alignment : masked_alignment};
  // The rows before an expert are the integral of a load that rises evenly.
  const auto first_row = [&, total = m](int64_t expert) {
    const double share = static_cast<double>(expert) / static_cast<double>(experts);
    return std::llround(static_cast<double>(total) * share * (1 - query.experts.unevenness * (1 - share)));
  };
  for (int64_t expert = 0; expert < experts; ++expert) {
    const Range rows{first_row(expert), first_row(expert + 1)};
    if (rows.empty()) continue;
    gemm.products.push_back(
        {input.with_rows(rows), weights.with_rows(weights.rows.part(expert, experts)), out.with_rows(rows)});
    b.promise(out.with_rows(rows), {{0, input.with_rows(rows), 0, gemm.products.back().weight}});
  }
  b.launch(Stream::main, "grouped gemm", std::move(gemm));
}

void read_flags(const Flags& flags, Query& query) {
  parse_count(flags, "experts", 1, most_experts);
  require_dimension(query, {"experts", "n"});
  query.experts.is_packed = parse_choice(flags, "layout", {"masked", "packed"}) == 1;
  query.experts.unevenness =
      parse_flag(flags, "uneven", [](const std::string& text) { return parse_number(text); }).value_or(0);
  if (query.experts.unevenness < 0 || query.experts.unevenness > 1) fail("--uneven: it must lie between 0 and 1");
}

}  // namespace grouped_gemm
}  // namespace

Op grouped_gemm_op() {
  using namespace grouped_gemm;
  return {
      .name = "grouped-gemm",
      .summary = "on one device: M rows, shared out among experts that each have an N x K weight",
      .example = "--experts 32 --m 4096 --n 4096 --k 7168 --dtype fp8-block",
      .sizes = {"m", "n", "k", "experts"},
      .flags = {"out-dtype", "uneven", "layout"},
      .build_for_one_rank = build,
      .schedules = {{"serial", build, "the grouped GEMM alone", "DeepGEMM, SGLang's Triton kernel"}},
      .multiplies = true,
      .read_flags = read_flags,
      .describe = [](const Query& query) {
        const auto [m, n, k] = query.shape();
        return Facts{{"shape", fmt::format("M {} x N {} x K {}, over {} experts", m, n, k, query.sizes.at("experts"))}};
      }};
}

}  // namespace fusesim
