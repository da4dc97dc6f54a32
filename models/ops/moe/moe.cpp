#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/fused/fused_kernel.hpp"
#include "fusesim/models/ops/moe/expert_kernel.hpp"
#include "fusesim/models/ops/moe/moe_layer.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/models/ops/moe/token_exchange.hpp"
#include "fusesim/models/ops/single/grouped_gemm.hpp"

// An MoE layer: dispatch; for each expert a GEMM to gate and up, SwiGLU, and a GEMM down; combine. With tensor
// parallelism a token goes to every slice of its experts, and the combine sums those too.

namespace fusesim {
namespace {
namespace moe {

// The main stream computes. Each direction has a stream, and one more that relays between nodes.
constexpr Stream dispatching{1};
constexpr Stream dispatch_relay{2};
constexpr Stream combining{3};
constexpr Stream combine_relay{4};

Carrier on_streams(Carrier carrier, Stream stream, Stream relay) {
  carrier.stream = stream;
  carrier.relay = relay;
  return carrier;
}

void serial(Builder& b, const Query& query) {
  const Carrier carrier = carrier_of(query, /*is_in_a_layer=*/true);
  MoeLayer layer(b, query, carrier.direct, {Cut{}});
  const Batch& batch = *layer.batches.front();
  layer.compute_shared();
  const Region results = layer.compute(batch, layer.dispatch(carrier, batch), Launches::each);
  Combine combine = layer.combine(carrier, {&batch});
  combine.send(results);
  layer.sum(combine, Stream::main, batch.tokens(b.rank()));
  layer.finish(Stream::main);
}

/// Dispatches all batches on the carrier's stream. The n-th count of the flag says that the n-th has arrived.
std::pair<Flag, std::vector<Region>> dispatch_all(Builder& b, MoeLayer& layer, const Carrier& carrier) {
  const Flag arrived = b.local_flag();
  std::vector<Region> rows;
  for (const Batch* batch : layer.batches) {
    rows.push_back(layer.dispatch(carrier, *batch));
    b.then(carrier.stream, "event", Signal{b.rank(), arrived});
  }
  return {arrived, rows};
}

/// Each part of the tokens is a layer of its own, which reads the weights again.
void in_parts(Builder& b, const Query& query, int parts, const Carrier& outward, const Carrier& back) {
  std::vector<Cut> cuts(parts);
  for (int part = 0; part < parts; ++part) cuts[part] = {{part, parts}};
  MoeLayer layer(b, query, outward.direct, cuts);
  const auto [arrived, rows] = dispatch_all(b, layer, outward);
  layer.compute_shared();
  for (int part = 0; part < parts; ++part) {
    const Batch& batch = *layer.batches[part];
    b.then(Stream::main, "wait for tokens", Wait{arrived, part + 1});
    const Region results = layer.compute(batch, rows[part], Launches::each);
    b.order(Stream::main, back.stream);
    Combine combine = layer.combine(back, {&batch});
    combine.send(results);
    layer.sum(combine, back.stream, batch.tokens(b.rank()));
  }
  layer.finish(back.stream);
}

void chunked(Builder& b, const Query& asked) {
  const Query query = dispatched_for(asked, "chunked");
  const Carrier carrier = carrier_of(query, /*is_in_a_layer=*/true);
  in_parts(b, query, chunk_count(b, query, 4, query.sizes.at("tokens")),
           on_streams(carrier, dispatching, dispatch_relay), on_streams(carrier, combining, combine_relay));
}

void two_batch(Builder& b, const Query& asked) {
  const Query query = dispatched_for(asked, "two-batch");
  const Carrier carrier = on_streams(carrier_of(query, /*is_in_a_layer=*/true), dispatching, dispatch_relay);
  in_parts(b, query, query.sizes.at("tokens") > 1 ? 2 : 1, carrier, carrier);
}

/// Cuts the layer into waves of experts. If a rank has too few experts, or a token travels once for all of them, the
/// tokens are cut into waves, as long as each wave still fills some tiles.
std::vector<Cut> waves_of(Builder& b, const Query& query, bool direct) {
  constexpr int usual_waves = 8;
  const Routing& routing = *query.routing;
  const int waves = query.chunks.value_or(usual_waves);
  const int slot_parts = direct ? std::min(waves, routing.slots_a_rank()) : 1;
  const int token_parts = query.chunks
                              ? static_cast<int>(std::min<int64_t>(query.sizes.at("tokens"), waves / slot_parts))
                              : parts_that_fill_tiles(query, waves / slot_parts);
  std::vector<Cut> cuts(static_cast<size_t>(slot_parts) * token_parts);
  for (int wave = 0; wave < std::ssize(cuts); ++wave)
    cuts[wave] = {{wave % token_parts, token_parts}, {wave / token_parts, slot_parts}};
  b.knob("chunks", std::to_string(cuts.size()));
  return cuts;
}

/// One kernel. Some of its warps, or with --sms some of its SMs, move each wave's rows while the others multiply.
void fused(Builder& b, const Query& query) {
  // Across nodes a token goes once to each node that needs it.
  const bool direct = b.placement().nodes() == 1;
  const Carrier carrier{.direct = direct, .sms = (query.sms.value_or(0) + 1) / 2, .is_launched = false};
  MoeLayer layer(b, query, direct, waves_of(b, query, direct));
  exchange_counts(b, on_streams(carrier, dispatching, dispatch_relay));
  const auto [arrived, rows] = dispatch_all(b, layer, on_streams(carrier, dispatching, dispatch_relay));
  layer.compute_shared();
  Combine combine = layer.combine(on_streams(carrier, combining, combine_relay), layer.batches);
  for (int wave = 0; wave < std::ssize(rows); ++wave) {
    b.then(Stream::main, "wait for tokens", Wait{arrived, wave + 1});
    const Region results =
        layer.compute(*layer.batches[wave], rows[wave], wave == 0 ? Launches::first : Launches::none);
    b.order(Stream::main, combining);
    combine.send(results);
  }
  layer.sum(combine, Stream::main, {0, query.routing->tokens(b.rank())});
  layer.finish(Stream::main);
}

void read_flags(const Flags& flags, Query& query) {
  if (const auto kernel = parse_choice(flags, "expert-kernel", {"tuned", "engine"}))
    expert_options(query).kernel = static_cast<ExpertKernel>(*kernel);
  if (const auto format = parse_weight_format(flags, query.dtype)) expert_options(query).formats = {*format, *format};
  const int tp = query.routing->request().tp;
  if (query.sizes.at("ffn") % tp != 0) fail("--tp: {} does not divide --ffn {}", tp, query.sizes.at("ffn"));
  if (!is_wide_float(query.out_dtype)) fail("--out-dtype: the experts' results are fp32, fp16 or bf16");
  const int64_t copies = std::max(query.routing->slots_a_rank(), expert_options(query).shared);
  if (copies * std::max(2 * query.sizes.at("ffn"), query.sizes.at("hidden")) > largest_dimension)
    fail("--ffn or --hidden is too large: a rank's weights may have 2^31 - 1 rows at most");
}

Traits traits_of(const Query& query) {
  const ExpertKernel kernel = expert_kernel(query, query.placement.ranks);
  Traits traits{.deciding_figure = grouped_efficiency_key(kernel, query.dtype)};
  if (kernel != ExpertKernel::tuned) traits.variant = kernel == ExpertKernel::engine ? "engine's kernel" : "widening";
  return traits;
}

std::string library_terms(const Query& query, const ScheduleKind& kind, const Program& program) {
  if (query.system->device.ascend || query.system->device.is_amd()) return "";
  const std::string sms = query.sms ? fmt::format(", and DeepEP's Buffer.set_num_sms({})", *query.sms) : "";
  if (kind.name == "serial") return "DeepEP and DeepGEMM, one after the other" + sms;
  if (kind.name == "two-batch") return "SGLang: --enable-two-batch-overlap" + sms;
  Flags knobs(program.knobs.begin(), program.knobs.end());
  return kind.name == "chunked" ? fmt::format("Tutel: a2a_ffn_overlap_degree={}{}", knobs["chunks"], sms) : "";
}

/// On one rank the layer is only its grouped GEMMs and the small kernels around them.
std::optional<FitGroup> fit_group(const Query& query) {
  if (query.placement.ranks > 1 || expert_options(query).shared > 0) return std::nullopt;
  return grouped_gemm_group(query.dtype, expert_kernel(query, 1));
}

Locus locate(const Query& query) {
  const auto& sizes = query.sizes;
  return {fmt::format("{} {}", query.op->name, name_of(gemm_family(query.dtype))),
          fmt::format("{} of {} experts, {} x {}", sizes.at("top-k"), sizes.at("experts"), sizes.at("hidden"),
                      sizes.at("ffn")),
          real(sizes.at("tokens"))};
}

/// All splits of one model's layer over ranks have the same key.
std::vector<int64_t> model_key(const Query& query) {
  return {query.sizes.at("hidden"), query.sizes.at("experts"), query.sizes.at("top-k")};
}

double flops_of(const Query& query) {
  const auto& sizes = query.sizes;
  return GemmShape{sizes.at("tokens") * sizes.at("top-k"), 3 * sizes.at("ffn"), sizes.at("hidden")}.flops();
}

Fitting fitting() {
  return {.group = fit_group,
          .closed_form = grouped_kernels_time,
          .locate = locate,
          .fold_key = model_key,
          .flops = flops_of};
}

}  // namespace moe
}  // namespace

Op moe_op() {
  using namespace moe;
  return with_routing(
      {.name = "moe",
       .summary = "an MoE layer: dispatch, the experts' gated feed-forward networks, and combine",
       .example = "--ranks 16 --tokens 512 --hidden 7168 --ffn 2048 --experts 256 --top-k 8 --dtype fp8-block",
       .sizes = {"tokens", "hidden", "ffn", "experts", "top-k"},
       .shape_flags = {{"tokens"},
                       {"hidden"},
                       {"ffn", "WIDTH", "of one expert"},
                       {"experts", "COUNT", "routed experts, over all ranks"},
                       {"top-k", "COUNT", "experts of each token"}},
       .options = {{"dispatch"},
                   {"routing"},
                   {"routing-seed"},
                   {"layer"},
                   {"group-limit"},
                   {"expert-kernel", "tuned|engine",
                    "a tuned library's grouped GEMM, or SGLang's own (default: tuned; without a dispatch, the faster)"},
                   {"weight-dtype", "int4|mxfp4|nvfp4|int8|fp8", "of weights that are widened to --dtype in the GEMM"},
                   {"redundant"},
                   {"tp"},
                   {"shared-experts"},
                   {"shared-ranks"}},
       .common_flags = {"out-dtype"},
       .build_for_one_rank = serial,
       .schedules = {{"serial", serial, "dispatch, grouped GEMMs, combine", "DeepEP and DeepGEMM", {"sms"}},
                     {"chunked",
                      chunked,
                      "each chunk of tokens computes beside the next one's dispatch and the last one's combine",
                      "Tutel, FasterMoE",
                      {"chunks", "sms"}},
                     {"two-batch",
                      two_batch,
                      "one half of the tokens communicates while the other computes",
                      "DeepSeek-V3, SGLang",
                      {"sms"}},
                     {"fused",
                      fused,
                      "one kernel, in which an expert's tiles start when its tokens have arrived",
                      "DeepGEMM's MegaMoE, Comet",
                      {"chunks", "sms"}}},
       .multiplies = true,
       .own_schedules_fix = std::vector<std::string>{},
       .read_flags = read_flags,
       .require_runnable = refuse_integer_experts,
       .traits = traits_of,
       .library_terms = library_terms,
       .fitting = fitting()});
}

}  // namespace fusesim
