#include "fusesim/models/collectives/aiter.hpp"

#include <fmt/core.h>

#include <cmath>

namespace fusesim {
namespace {

constexpr double kib = 1024;
constexpr double mib = kib * kib;
constexpr double alignment = 16;

double input_bytes(const CollectiveCall& call) {
  return call.collective == Collective::all_gather ? call.bytes / call.placement.ranks : call.bytes;
}

/// The largest input of AITER's own kernels. A gather's result must fit half of the buffer.
double size_limit(const CollectiveCall& call) {
  const std::optional<int64_t> buffer = call.aiter.buffer_size;
  if (call.collective != Collective::all_gather) return buffer ? real(*buffer) / 2 : 64 * mib;
  return (buffer ? real(*buffer) : kib * mib) / 2 / call.placement.ranks;
}

/// Why AITER's own kernels cannot take the call; "" if they can.
std::string obstacle(const CollectiveCall& call) {
  const int ranks = call.placement.ranks;
  const bool gathers = call.collective == Collective::all_gather;
  if (is_exchange(call.collective) || is_rooted(call.collective))
    return fmt::format("it has no {}", name_of(call.collective));
  if (call.placement.nodes() > 1) return "the ranks span nodes";
  if (ranks % 2 != 0 || ranks > 8 || (call.collective != Collective::all_reduce && ranks == 6))
    return fmt::format("it has no such kernel for {} ranks", ranks);
  if (!is_wide_float(call.dtype)) return fmt::format("it has no kernel for {}", name_of(call.dtype));
  if (gathers && call.along == Along::middle) return "it gathers only along the first or last dimension";
  if (gathers && call.along == Along::last_unaligned) return "a row is no multiple of 16 bytes";
  if (std::fmod(input_bytes(call), alignment) != 0) return "the input is no multiple of 16 bytes";
  if (call.collective == Collective::reduce_scatter && std::fmod(call.bytes, alignment * ranks) != 0)
    return "a rank's part is no multiple of 16 bytes";
  if (input_bytes(call) > size_limit(call))
    return fmt::format("the input is over its limit of {}", format_bytes(size_limit(call)));
  return "";
}

AiterPath all_reduce_path(const System& system, const CollectiveCall& call) {
  const int ranks = call.placement.ranks;
  const AiterOptions& options = call.aiter;
  const double one_stage_limit = ranks <= 4 ? 160 * kib : 80 * kib;
  const bool is_small = ranks == 2 || call.bytes < one_stage_limit;
  AiterPath path{.stages = options.stages.value_or(is_small && options.write_mode != true ? 1 : 2)};
  path.reason = options.stages || (is_small && path.stages == 2) ? "as asked"
                : ranks == 2
                    ? "as always for 2 ranks"
                    : fmt::format("as for {} {}", is_small ? "less than" : "at least", format_bytes(one_stage_limit));
  const bool is_naive = path.stages == 2 && (ranks == 6 || std::fmod(call.bytes, alignment * ranks) != 0);
  path.write_mode = path.stages == 2 && options.write_mode.value_or(system.device.gfx942 && ranks == 8 &&
                                                                    call.bytes > 4 * mib && !is_naive);
  if (path.write_mode)
    path.reason += options.write_mode ? "; write mode, as asked" : "; write mode, as on gfx942 for 8 ranks above 4 MiB";
  if (is_naive) path.reason += "; its naive kernel, timed as the usual one";
  return path;
}

/// The second stage alone is quantised, in the largest blocks that divide a rank's part.
void quantise_gather(const CollectiveCall& call, AiterPath& path) {
  constexpr int64_t least_elements = 262'144;
  const int64_t elements = std::llround(call.bytes / size_of(call.dtype));
  for (int block = 8; block <= 128; block *= 2) {
    if (elements % (int64_t{block} * call.placement.ranks) == 0) path.scale_block = block;
  }
  if (call.dtype == DType::fp16 && elements >= least_elements && path.scale_block > 0 && call.aiter.stages != 1) {
    path = {2, false, path.scale_block,
            fmt::format("the second in {} with a scale for {} elements", name_of(*call.aiter.gather_dtype),
                        path.scale_block)};
    return;
  }
  path.scale_block = 0;
  path.reason += "; no FP8, which needs two stages, fp16, and 262,144 elements that divide into blocks of 8";
}

}  // namespace

AiterPath aiter_path(const System& system, const CollectiveCall& call) {
  if (const std::string cause = obstacle(call); !cause.empty())
    return {.reason =
                fmt::format("falls back to {}, since {}", system.device.is_amd() ? "RCCL" : "the library", cause)};
  AiterPath path{.stages = 1, .reason = "its own kernel"};
  if (call.collective == Collective::all_reduce) {
    path = all_reduce_path(system, call);
    if (call.aiter.gather_dtype) quantise_gather(call, path);
    path.reason = fmt::format("{}, {}", path.stages == 1 ? "1 stage" : "2 stages", path.reason);
  }
  path.reason += call.aiter.staged ? "; the input is copied to its buffer first" : "; registered buffers";
  return path;
}

AiterNormPath aiter_norm_path(const System& system, const CollectiveCall& call, int64_t hidden,
                              bool with_quantisation) {
  constexpr int64_t widest = 16'384;
  const auto unfused = [](std::string_view cause) {
    return AiterNormPath{.reason = fmt::format("not fused, since {}", cause)};
  };
  if (aiter_path(system, call).stages == 0) return unfused(obstacle(call));
  if (hidden > widest) return unfused("hidden is over 16,384");
  if (call.placement.ranks == 6) return unfused("it has no such kernel for 6 ranks");
  if (call.bytes >= size_limit(call))
    return unfused(fmt::format("the input is not below {}", format_bytes(size_limit(call))));

  const double row_bytes = real(hidden) * size_of(call.dtype);
  const bool is_usual_width = hidden == 512 || hidden == 1024 || hidden == 2048 || hidden == 4096 ||
                              ((hidden == 6144 || hidden == 7168) && size_of(call.dtype) == 2);
  AiterNormPath path{.quantises = with_quantisation && is_usual_width && call.bytes <= 4 * mib};
  // Without quantisation, the ranks may read as much in one stage as 128 tokens of DeepSeek-V3 take.
  const double one_stage_limit = path.quantises ? 128 * kib : 128.0 * 7168 * 2 / call.placement.ranks;
  const bool fits_a_block = row_bytes <= 16 * kib;
  path.stages = call.aiter.stages.value_or(fits_a_block && call.bytes <= one_stage_limit ? 1 : 2);
  path.is_two_kernels = path.stages == 2 && (!path.quantises || call.bytes > 512 * kib);
  path.reason = call.aiter.stages  ? fmt::format("fused in {} stage(s), as asked", path.stages)
                : !fits_a_block    ? "fused in 2 stages, since a token is over 16 KiB"
                : path.stages == 1 ? fmt::format("fused in 1 stage, as up to {}", format_bytes(one_stage_limit))
                                   : fmt::format("fused in 2 stages, as above {}", format_bytes(one_stage_limit));
  if (path.is_two_kernels) path.reason += "; the norm is a second kernel, and reads an uncached buffer";
  if (with_quantisation && !path.quantises)
    path.reason += "; a further kernel quantises, as for such a hidden or above 4 MiB";
  return path;
}

}  // namespace fusesim
