#include "fusesim/models/ops/fused/fused_gemm_terms.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"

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

std::string ascend_terms(Flags& knobs) {
  std::vector<std::string> terms;
  if (!knobs["tile"].empty()) terms.push_back("a tile of " + knobs["tile"]);
  if (!knobs["chunks"].empty()) terms.push_back(knobs["chunks"] + " pieces");
  if (!knobs["sms"].empty()) terms.push_back(knobs["sms"] + " vector cores that move data");
  return terms.empty() ? "" : fmt::format("PTO's kernels, with {}", join(terms));
}

}  // namespace

std::string fused_gemm_terms(const Query& query, const ScheduleKind& kind, const Program& program) {
  const std::string& schedule = kind.name;
  const Collective collective = query.op->parts(query).collective->collective;
  Flags knobs(program.knobs.begin(), program.knobs.end());
  const bool gathers = collective == Collective::all_gather;
  std::vector<std::string> tile = split(knobs["tile"], "x");
  tile.resize(2, "any");
  const std::string blocks = fmt::format("BLOCK_SIZE_M={}, BLOCK_SIZE_N={}", tile[0], tile[1]);
  if (query.system->device.ascend) return schedule == "chunked" ? "" : ascend_terms(knobs);
  if (schedule == "ring") {
    return fmt::format("PyTorch async-TP: torch.ops.symm_mem.{}",
                       gathers ? "fused_all_gather_matmul" : "fused_matmul_reduce_scatter");
  }
  if (schedule == "chunked" && collective == Collective::reduce_scatter) {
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

}  // namespace fusesim
