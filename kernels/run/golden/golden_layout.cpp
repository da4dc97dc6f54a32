#include "fusesim/kernels/run/golden/golden_layout.hpp"

#include <fmt/core.h>

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/fused/ar_norm.hpp"
#include "fusesim/models/ops/single/tensor_collectives.hpp"
#include "fusesim/models/routing/batch.hpp"

namespace fusesim::kernels {
namespace {

std::string rank_file_name(std::string_view name, int rank) { return fmt::format("{}_rank_{}.bin", name, rank); }

GoldenTable params(const std::vector<int64_t>& values, const std::string& folder = "") {
  return {folder + "params.bin", {std::ssize(values)}, DType::int64, {values.begin(), values.end()}};
}

int64_t code_of(const Query& query) { return pypto_code(query.dtype).value_or(0); }

/// The parameters are the case's, whatever tile and algorithm this run takes.
GoldenLayout collective_layout(const TestCase& test, const Query& query) {
  const auto& shape = tensor_options(query).shape;
  const Tile valid = tensor_options(query).valid.value_or(Tile{shape[0], shape[1]});
  const Tile tile = test.choices.contains("tile") ? parse_sides(test.choices.at("tile"), largest_dimension) : Tile{};
  std::vector<int64_t> values{shape[0], shape[1], valid.rows, valid.columns, code_of(query)};
  if (test.op == "ar-add-ar")
    return {{{"input", "input"}, {"all_reduce_out", "all_reduce_out"}, {"add_out", "add_out"}, {"out", "out"}},
            {params(values)}};
  values.insert(values.end(), {tile.rows, tile.columns});
  if (test.op == "reduce-scatter") values.erase(values.begin() + 2, values.begin() + 4);
  if (test.op == "all-reduce") values.push_back(test.choices.at("algorithm") == "two-shot" ? 1 : 0);
  if (tensor_options(query).groups == 1)
    return {{{"input", "input"}, {test.op == "all-gather" ? "allgather_out" : "output", "out"}}, {params(values)}};
  const int ranks = query.placement.ranks;
  const Group even{0, (ranks + 1) / 2, 2};
  const Group odd{1, ranks / 2, 2};
  return {{{.name = "input_even", .buffer = "input", .ranks = even},
           {.name = "output_even", .buffer = "out", .ranks = even},
           {.name = "input_odd", .buffer = "input", .ranks = odd},
           {.name = "output_odd", .buffer = "out", .ranks = odd}},
          {params(values)}};
}

std::vector<int64_t> moe_params(const Query& query) {
  return {query.sizes.at("tokens"), query.sizes.at("hidden"), query.sizes.at("experts"), query.sizes.at("top-k"),
          code_of(query)};
}

/// The rows of PyPTO's receive buffer. Where the ranks do not divide the experts, that is too small for some routings,
/// which get the true bound instead.
int64_t padded_rows(const Query& query) {
  const RoutingRequest& request = query.routing->request();
  const int64_t usual =
      request.tokens *
      (request.shared_ranks > 0 ? request.ranks : std::min(request.top_k * request.ranks, request.experts));
  return imbalance_of(*query.routing, query.placement.ranks_per_node).busiest_rows <= usual
             ? usual
             : row_capacity(*query.routing);
}

void add_routing_tables(const Query& query, int rank, const std::string& folder, std::vector<GoldenTable>& tables) {
  const Routing& routing = *query.routing;
  const RoutingRequest& request = routing.request();
  const Batch& batch = Batch::of(routing, query.placement, /*direct=*/true);
  GoldenTable ids{rank_file_name(folder + "expert_ids", rank), {request.tokens, request.top_k}};
  GoldenTable gates{rank_file_name(folder + "scale", rank), ids.shape, DType::fp32};
  for (int64_t at = 0; at < request.tokens * request.top_k; ++at) {
    const auto pick = static_cast<int>(at % request.top_k);
    const Slot slot = routing.slot(rank, at / request.top_k, pick);
    ids.values.push_back(slot.rank * routing.slots_a_rank() + slot.index);
    gates.values.push_back(routing.gate(rank, at / request.top_k, pick));
  }
  GoldenTable origins{rank_file_name(folder + "combine_info", rank), {padded_rows(query), 3}};
  for (const TokenRow& row : batch.at_experts(rank))
    origins.values.insert(origins.values.end(), {static_cast<double>(row.source), static_cast<double>(row.token),
                                                 static_cast<double>(row.pick)});
  origins.values.resize(origins.shape[0] * origins.shape[1]);
  GoldenTable counts{rank_file_name(folder + "valid_count", rank), {routing.slots_a_rank()}};
  for (int index = 0; index < routing.slots_a_rank(); ++index)
    counts.values.push_back(static_cast<double>(batch.rows_of({rank, index}).size()));
  tables.insert(
      tables.end(),
      {ids,
       gates,
       origins,
       counts,
       {rank_file_name(folder + "recv_counts", rank), {}, DType::int32, {static_cast<double>(batch.rows_on(rank))}}});
}

GoldenLayout dispatch_layout(const Query& query, const std::string& folder) {
  GoldenLayout layout{{{folder + "x", "x"}, {.name = folder + "y", .buffer = "y", .least_rows = padded_rows(query)}},
                      {params(moe_params(query), folder)}};
  for (int rank = 0; rank < query.placement.ranks; ++rank) add_routing_tables(query, rank, folder, layout.tables);
  return layout;
}

GoldenLayout combine_layout(const TestCase& test, const Query& query) {
  std::vector<int64_t> values = moe_params(query);
  const std::vector shape{query.sizes.at("tokens"), query.sizes.at("top-k"), query.sizes.at("hidden")};
  values.push_back(test.choices.at("combine-version") == "2" ? 1 : 0);
  GoldenLayout layout{{{.name = "dispatch/y", .buffer = "y", .least_rows = padded_rows(query)},
                       {"out", "out"},
                       {"moe_y", "moe_y", shape},
                       {"scaled_moe_y", "scaled_moe_y", shape}},
                      {params(values)}};
  if (query.routing->request().shared_ranks > 0) layout.files.push_back({"share_y", "share_y"});
  return layout;
}

GoldenLayout attention_layout(const Query& query) {
  std::vector<int64_t> values(query.op->sizes.size());
  std::ranges::transform(query.op->sizes, values.begin(),
                         [&](const std::string& name) { return query.sizes.at(name); });
  values.push_back(code_of(query));
  const int64_t heads = query.sizes.at("heads");
  const int64_t value = query.sizes.at("value-dim");
  return {{{"ag_in", "input"},
           {"w_lora", "w_lora", {heads, query.sizes.at("lora-rank"), value}, heads},
           {"w_out", "w_out", {heads * value, query.sizes.at("hidden")}, 1},
           {"rs_out", "out"}},
          {params(values)}};
}

/// AITER's one-stage and two-stage kernels round at different places, and both lie within the tolerance.
GoldenLayout norm_layout(const Query& query) {
  std::vector<GoldenFile> files{{"residual", "residual"}, {"weight", "weight"}, {"allreduce", "summed"}};
  const std::string format = norm_options(query).quantised == DType::fp8_fnuz ? "e4m3fnuz" : "e4m3fn";
  for (const std::string stages : {"1stage", "2stage"}) {
    files.push_back({"residual_out_" + stages, "residual_out"});
    if (norm_options(query).quantised) {
      files.insert(files.end(), {{fmt::format("q_{}_{}", format, stages), "out"},
                                 {fmt::format("scale_{}_{}", format, stages), "scales"}});
    } else {
      files.insert(files.end(),
                   {{"out_" + stages, "out"}, {.name = "ref_" + stages, .buffer = "out", .is_unrounded = true}});
    }
  }
  for (GoldenFile& file : files) file.is_common = true;
  files.push_back({"input", "input"});
  return {files};
}

GoldenLayout a2av_gmm_layout(const Query& query) {
  GoldenLayout layout{
      {{"gmm_weight", "gmm_weight", {}, query.routing->slots_a_rank()}, {"mm_weight", "mm_weight", {}, 1}}};
  for (const char* name : {"gmm_x", "alltoallv_out", "permute_out", "gmm_y", "mm_x", "mm_y"})
    layout.files.push_back({name, name});
  for (const std::string name : {"gmm_y", "mm_y"})
    layout.files.push_back({.name = name + "_ref", .buffer = name, .is_unrounded = true});
  return layout;
}

}  // namespace

std::optional<std::string> GoldenFile::name_for(int rank) const {
  if (!ranks.empty() && !ranks.contains(rank)) return std::nullopt;
  return is_common ? name + ".bin" : rank_file_name(name, ranks.index_of(rank));
}

GoldenLayout golden_layout(const TestCase& test, const Query& query) {
  if (query.op->name == "moe-dispatch") return dispatch_layout(query, test.op == "moe-combine" ? "dispatch/" : "");
  if (test.op == "moe-combine") return combine_layout(test, query);
  if (test.op == "ag-attn-rs") return attention_layout(query);
  if (test.op == "ar-norm") return norm_layout(query);
  if (test.op == "a2av-gmm") return a2av_gmm_layout(query);
  if (test.op == "ag-gemm")
    return {
        {{"x", "input"}, {"weight", "weight"}, {"out", "out"}, {.name = "ref", .buffer = "out", .is_unrounded = true}}};
  if (test.operation == "AllGatherDim")
    return {{{"input", "input"}, {.name = "output", .buffer = "out", .is_common = true}}};
  return collective_layout(test, query);
}

}  // namespace fusesim::kernels
