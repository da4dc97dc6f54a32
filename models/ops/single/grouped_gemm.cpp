#include "fusesim/models/ops/single/grouped_gemm.hpp"

#include <cmath>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace grouped_gemm {

struct Options {
  bool is_packed = false;
  double unevenness = 0;
};

void build(Builder& b, const Query& query) {
  const auto [m, n, k] = query.shape();
  const int64_t experts = query.sizes.at("experts");
  const auto& options = query.options.get<Options>();
  const Region input = b.input("input", m, k, query.dtype);
  const Region weights = b.input("weights", experts * n, k, query.dtype);
  const Region out = b.output("out", m, n, query.out_dtype);
  Gemm gemm{.grouped = true, .alignment = options.is_packed ? packed_alignment : masked_alignment};
  // The rows before an expert are the integral of a load that rises evenly.
  const auto first_row = [&, total = m](int64_t expert) {
    const double share = static_cast<double>(expert) / static_cast<double>(experts);
    return std::llround(static_cast<double>(total) * share * (1 - options.unevenness * (1 - share)));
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
  auto& options = query.options.get<Options>();
  options.is_packed = parse_choice(flags, "layout", {"masked", "packed"}) == 1;
  options.unevenness =
      parse_flag(flags, "uneven", [](const std::string& text) { return parse_number(text); }).value_or(0);
  if (options.unevenness < 0 || options.unevenness > 1) fail("--uneven: it must lie between 0 and 1");
}

Facts facts_of(const Query& query) {
  const auto [m, n, k] = query.shape();
  return {{"shape", fmt::format("M {} x N {} x K {}, over {} experts", m, n, k, query.sizes.at("experts"))}};
}

Locus locate(const Query& query) {
  const auto [m, n, k] = query.shape();
  return {fmt::format("{} {}", query.op->name, name_of(gemm_family(query.dtype))),
          fmt::format("{} experts, N {} x K {}", query.sizes.at("experts"), n, k), real(m)};
}

Fitting fitting() {
  return {.group = [](const Query& query) { return grouped_gemm_group(query.dtype, ExpertKernel::tuned); },
          .closed_form = grouped_kernels_time,
          .locate = locate,
          // The longer side is mostly the hidden size, which both GEMMs of one model share.
          .fold_key = [](const Query& query) { return std::vector{std::max(query.shape().n, query.shape().k)}; },
          .flops = [](const Query& query) { return query.shape().flops(); }};
}

}  // namespace grouped_gemm
}  // namespace

FitGroup grouped_gemm_group(DType input, ExpertKernel kernel) {
  const DType family = gemm_family(input);
  constexpr std::array names{"experts ", "engine's experts ", "experts widened to "};
  return {.name = names.at(static_cast<size_t>(kernel)) + name_of(family),
          .figures = grouped_figures_to_fit(kernel, family),
          .held_back = "model shapes",
          .size_name = "tokens",
          .dtype = family,
          .most_rows = 1200};
}

ClosedForm grouped_kernels_time(const Query& query) {
  const Program program = make_schedule(query, query.op->schedules.front()).program(0, false);
  std::vector<std::pair<GroupedShape, GemmTypes>> grouped;
  std::vector<double> other_traffic;
  for (const Task& task : program.tasks) {
    if (const auto* gemm = std::get_if<Gemm>(&task.work)) {
      if (!gemm->products.empty()) grouped.emplace_back(grouped_shape(*gemm), types_of(*gemm, program.buffers));
    } else if (task.launched) {
      other_traffic.push_back(traffic_of(task, program.buffers));
    }
  }
  return [=](const System& system) {
    Seconds total{};
    for (const auto& [shape, types] : grouped) total += grouped_gemm_cost(system, shape, types).total();
    for (const double bytes : other_traffic) total += streaming_cost(system, bytes).total();
    return total;
  };
}

Op grouped_gemm_op() {
  using namespace grouped_gemm;
  return {.name = "grouped-gemm",
          .summary = "on one device: M rows, shared out among experts that each have an N x K weight",
          .example = "--experts 32 --m 4096 --n 4096 --k 7168 --dtype fp8-block",
          .sizes = {"m", "n", "k", "experts"},
          .options = {{"uneven", "SHARE",
                       "the experts' rows range from this share below the mean to as much above (default 0)"},
                      {"layout", "masked|packed",
                       "each expert's rows are filled up to 64 (masked, the default) or to 128"}},
          .common_flags = {"out-dtype"},
          .build_for_one_rank = build,
          .schedules = {{"serial", build, "the grouped GEMM alone", "DeepGEMM, SGLang's Triton kernel"}},
          .multiplies = true,
          .is_on_one_device = true,
          .read_flags = read_flags,
          .describe = facts_of,
          .traits =
              [](const Query& query) {
                return Traits{.deciding_figure = grouped_efficiency_key(ExpertKernel::tuned, query.dtype)};
              },
          .fitting = fitting()};
}

}  // namespace fusesim
