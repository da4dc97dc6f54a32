#pragma once

#include <string>
#include <vector>

#include "fusesim/base/range.hpp"
#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

enum class Collective : uint8_t { all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce, send_recv };
enum class Algorithm : uint8_t {
  library,
  ring,
  one_shot,
  two_shot,
  multimem,
  tree,
  halving_doubling,
  hierarchical,
  aiter,
  pat
};

const std::string& name_of(Collective collective);
const std::string& name_of(Algorithm algorithm);
const std::vector<std::string>& algorithm_names();

/// What a caller of AITER may choose.
struct AiterOptions {
  std::optional<int> stages;
  std::optional<bool> write_mode;
  bool staged = false;  ///< The input is first copied to a buffer that peers can reach.
  std::optional<int64_t> buffer_size;
  std::optional<DType> gather_dtype;  ///< The dtype of an all-reduce's second stage.
};

/// The dimension along which an all-gather joins tensors.
enum class Along : uint8_t { first, middle, last, last_unaligned };

/// One call of a collective.
struct CollectiveCall {
  Collective collective = Collective::all_reduce;
  Placement placement;
  double bytes = 0;  ///< The size, as in the size column of nccl-tests.

  // Only AITER uses the fields below.
  DType dtype = DType::bf16;
  Along along = Along::first;
  AiterOptions aiter{};
};

/// How a call moves its data.
struct Method {
  Algorithm algorithm = Algorithm::ring;  ///< Never `library` or `aiter`, which choose among the others.
  Mover mover = Mover::simple;
  int sms = 0;
  Striping striping = Striping::none;
  double correction = 1;
};

constexpr bool is_exchange(Collective collective) {
  return collective == Collective::all_to_all || collective == Collective::send_recv;
}

constexpr bool is_rooted(Collective collective) {
  return collective == Collective::broadcast || collective == Collective::reduce;
}

/// The closed form: what the simulation gives when nothing else runs and the blocks are equal. It is approximate for
/// one-shot, two-shot and all-to-all across nodes, for halving among other than 2^k ranks, for single messages among
/// packages, and where memory or the spine limits. It leaves out AITER's staging copy, write mode and FP8 gather.
Seconds collective_time(const System& system, const CollectiveCall& call, const Method& method);

/// The most payload bytes per second in a step of PAT. Like a tree, PAT does not fill its NIC.
inline double pat_rate(const System& system) { return system.network.rate() * system.library.tree_efficiency; }

/// The nodes as `hierarchical` sees them. HCCL takes the hosts of a super-pod for nodes, where NCCL sees one domain.
Placement hierarchy_of(const System& system, Placement placement);

/// The streams over which an all-to-all spreads its peers in the node: one on a switch, one for each link on a mesh.
int all_to_all_lanes(const System& system, Placement placement);

}  // namespace fusesim
