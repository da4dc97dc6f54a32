#include "fusesim/sim/study/library_terms.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {
namespace {

/// The tiles of each span of the fused kernel's waves.
std::vector<std::string> tiles_by_group(const Program& program) {
  std::vector<std::string> groups;
  int64_t done = 0;
  for (const Task& task : program.tasks) {
    const auto* gemm = std::get_if<Gemm>(&task.work);
    if (gemm == nullptr || !gemm->waves) continue;
    const Waves& waves = *gemm->waves;
    const int64_t all = divide_up(gemm->whole.m, waves.tile.rows) * divide_up(gemm->whole.n, waves.tile.columns);
    const int64_t tiles = std::min(waves.count * waves.sms, all - done);
    groups.push_back(std::to_string(tiles));
    done += tiles;
  }
  return groups;
}

std::string of_ascend_kernel(Flags& knobs) {
  std::vector<std::string> terms;
  if (!knobs["tile"].empty()) terms.push_back("a tile of " + knobs["tile"]);
  if (!knobs["chunks"].empty()) terms.push_back(knobs["chunks"] + " pieces");
  if (!knobs["sms"].empty()) terms.push_back(knobs["sms"] + " vector cores that move data");
  return terms.empty() ? "" : fmt::format("PTO's kernels, with {}", join(terms));
}

/// "" for a schedule that no library names its knobs for.
std::string of_fused_gemm(const Query& query, const std::string& schedule, const Program& program, Flags& knobs) {
  const bool gathers = query.op->name == "ag-gemm";
  std::vector<std::string> tile = split(knobs["tile"], "x");
  tile.resize(2, "any");
  const std::string blocks = fmt::format("BLOCK_SIZE_M={}, BLOCK_SIZE_N={}", tile[0], tile[1]);
  if (query.system->device.ascend) return schedule == "chunked" ? "" : of_ascend_kernel(knobs);
  if (schedule == "ring") {
    return fmt::format("PyTorch async-TP: torch.ops.symm_mem.{}",
                       gathers ? "fused_all_gather_matmul" : "fused_matmul_reduce_scatter");
  }
  if (schedule == "chunked" && query.op->name == "gemm-rs") {
    return fmt::format(R"(TransformerEngine: a ub_cfgs entry {{"method": "pipeline", "num_splits": {}{}}})",
                       knobs["chunks"], query.sms ? fmt::format(R"(, "num_sm": {})", *query.sms) : "");
  }
  if (schedule == "tile-signal") {
    return fmt::format("Triton-distributed or Kraken: a persistent GEMM with {}{}", blocks,
                       gathers ? fmt::format(", and {} copies a peer", knobs["chunks"]) : "");
  }
  if (query.system->device.is_amd() && (schedule == "epilogue" || schedule == "comm-sms"))
    return fmt::format("Triton-distributed or Iris: {}{}", blocks,
                       knobs["sms"].empty() ? "" : fmt::format(", and {} CUs that communicate", knobs["sms"]));
  if (schedule == "epilogue") return fmt::format("Flux: GemmRS, with a tile of {} x {}", tile[0], tile[1]);
  if (schedule == "comm-sms") {
    return fmt::format("Triton-distributed or ThunderKittens: num_comm_sms={}, {}, in {} pieces", knobs["sms"], blocks,
                       knobs["chunks"]);
  }
  if (schedule == "comm-warps")
    return fmt::format("a persistent GEMM whose blocks have warps that communicate, with {}, in {} pieces", blocks,
                       knobs["chunks"]);
  if (schedule != "wave-group") return "";
  return fmt::format("FlashOverlap: BM={}, BN={}, cSeg=[{}]{}", tile[0], tile[1], join(tiles_by_group(program)),
                     query.sms ? fmt::format(", and NCCL_MAX_CTAS={}", *query.sms) : "");
}

std::string of_moe(const Query& query, const std::string& schedule, Flags& knobs) {
  const std::string sms = query.sms ? fmt::format(", and DeepEP's Buffer.set_num_sms({})", *query.sms) : "";
  if (schedule == "serial") return "DeepEP and DeepGEMM, one after the other" + sms;
  if (schedule == "two-batch") return "SGLang: --enable-two-batch-overlap" + sms;
  return schedule == "chunked" ? fmt::format("Tutel: a2a_ffn_overlap_degree={}{}", knobs["chunks"], sms) : "";
}

}  // namespace

std::string in_library_terms(const Query& query, const ScheduleKind& kind) {
  const Program program = make_schedule(query, kind).program(0, false);
  const Device& device = query.system->device;
  Flags knobs(program.knobs.begin(), program.knobs.end());
  std::string text = query.op->name == "moe" && !device.ascend && !device.is_amd() ? of_moe(query, kind.name, knobs)
                     : query.op->parts(query).gemm ? of_fused_gemm(query, kind.name, program, knobs)
                                                   : "";
  if (!text.empty()) return text;
  std::vector<std::string> terms;
  if (query.algorithm != Algorithm::library) terms.push_back(fmt::format("--algorithm {}", name_of(query.algorithm)));
  if (!knobs["chunks"].empty()) terms.push_back(knobs["chunks"] + " chunks");
  if (query.sms) {
    const bool is_nccl = query.algorithm == Algorithm::library && !query.experts.routing;
    terms.push_back(is_nccl ? fmt::format("NCCL_MAX_CTAS={}", *query.sms)
                            : fmt::format("{} SMs to communicate", *query.sms));
  }
  const bool cuts_rows = query.op->name == "a2av-gmm" && query.placement.nodes() == 1 &&
                         query.chunks >= 2 * query.experts.routing->slots_a_rank();
  if (cuts_rows) return fmt::format("a kernel of your own that cuts each expert's rows, with {}", join(terms));
  return shipped_by(kind, device) + (terms.empty() ? ", as it comes" : ", with " + join(terms));
}

}  // namespace fusesim
