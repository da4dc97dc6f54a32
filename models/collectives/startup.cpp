#include "fusesim/models/collectives/startup.hpp"

#include <algorithm>

namespace fusesim {
namespace {

/// NVLS scatters a chunk to each of up to 32 heads, which reduce and share it. So the more heads a domain has, the
/// longer that pipeline takes to fill. This counts the heads' further chunks, in units of the largest, by NCCL's rules.
double further_nvls_chunks(const CollectiveCall& call) {
  constexpr int heads_in_startup = 8;  // The start-up was measured on nodes of eight, and holds their chunks.
  constexpr int most_heads = 32;
  constexpr int channels = 32;
  constexpr double largest = 128 << 10;
  const int heads = std::min(call.placement.ranks_on(0), most_heads);
  const double each = call.bytes / (channels * heads);
  const double chunk = each >= 64 * largest  ? largest
                       : each >= 4 * largest ? largest / 2
                       : each >= largest / 2 ? largest / 4
                                             : std::min(each, largest / 8);
  return std::max(heads - heads_in_startup, 0) * chunk / largest;
}

}  // namespace

Seconds startup_time(const System& system, const CollectiveCall& call, const Method& method) {
  const Seconds fill = method.mover == Mover::nvls ? further_nvls_chunks(call) * system.library.chunk_time : Seconds{};
  return (system.mover(method.mover).startup + fill) * method.correction;
}

}  // namespace fusesim
