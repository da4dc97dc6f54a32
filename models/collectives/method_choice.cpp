#include "fusesim/models/collectives/method_choice.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/collectives/aiter.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"

namespace fusesim {
namespace {

/// Keeps the fastest of the methods that it is offered. Ties go to the first, whatever the rounding.
class Contest {
 public:
  Contest(const System& system, const CollectiveCall& call, int sms) : system_(system), call_(call), sms_(sms) {}

  void offer(Algorithm algorithm, Mover mover, Striping striping) {
    const Method candidate{algorithm, mover, sms_of(mover), striping};
    if (const Seconds time = collective_time(system_, call_, candidate); time < best_time_ * (1 - 1e-9)) {
      best_ = candidate;
      best_time_ = time;
    }
  }

  /// HCCL has two movers: `simple` stands for its SDMA engines, and `ll` for its vector cores. The vector cores run no
  /// rings.
  void offer_each_protocol(Algorithm algorithm, Striping striping) {
    const bool is_hccl = system_.library.kind == LibraryKind::hccl;
    offer(algorithm, Mover::simple, striping);
    if (!is_hccl) offer(algorithm, Mover::ll128, striping);
    if (!is_hccl || (algorithm != Algorithm::ring && algorithm != Algorithm::hierarchical))
      offer(algorithm, Mover::ll, striping);
  }

  const Method& best() const { return best_; }

 private:
  /// HCCL allots its vector cores as if there were eight peers, so fewer peers keep fewer cores busy.
  int sms_of(Mover mover) const {
    constexpr int most_peers = 8;
    const int cores = system_.device.vector_cores;
    if (system_.library.kind != LibraryKind::hccl || mover != Mover::ll || cores == 0 || sms_ > 0) return sms_;
    return static_cast<int>(divide_up(int64_t{cores} * std::min(call_.placement.ranks - 1, most_peers), most_peers));
  }

  const System& system_;
  const CollectiveCall& call_;
  int sms_;
  Method best_;
  Seconds best_time_{unlimited};
};

Striping striping_of(Algorithm algorithm) {
  if (algorithm == Algorithm::tree) return Striping::rails;
  return algorithm == Algorithm::hierarchical ? Striping::nics_and_links : Striping::none;
}

/// RCCL sends a small all-reduce to all peers of a node at once, and HCCL any collective. Between the hosts of a
/// super-pod HCCL halves and doubles.
void offer_vendors_algorithms(Contest& contest, const System& system, const CollectiveCall& call) {
  if (system.library.kind == LibraryKind::nccl || is_rooted(call.collective) || call.placement.nodes() > 1) return;
  const bool is_hccl = system.library.kind == LibraryKind::hccl;
  if (is_hccl && system.host_ranks > 0 && call.placement.ranks * call.placement.stride > system.host_ranks)
    return contest.offer_each_protocol(Algorithm::halving_doubling, Striping::none);
  if (!is_hccl && call.collective != Collective::all_reduce) return;
  for (const Algorithm direct : {Algorithm::one_shot, Algorithm::two_shot})
    is_hccl ? contest.offer_each_protocol(direct, Striping::none) : contest.offer(direct, Mover::ll, Striping::none);
}

void offer_all_but_rings(Contest& contest, const System& system, const CollectiveCall& call) {
  offer_vendors_algorithms(contest, system, call);
  const Placement placement = call.placement;
  const bool may_use_switch = call.collective == Collective::all_reduce && system.library.nvls &&
                              has_multimem(system, {placement.ranks_per_node, placement.ranks_per_node});
  if (placement.nodes() == 1) {
    if (may_use_switch) contest.offer(Algorithm::multimem, Mover::nvls, Striping::none);
    return;
  }
  if (system.library.across_nodes == AcrossNodes::ring) return;
  // NCCL has PAT only with the Simple protocol.
  if (system.library.across_nodes == AcrossNodes::tree && !obstacle(system, call, Algorithm::pat))
    contest.offer(Algorithm::pat, Mover::simple, Striping::none);
  const Algorithm other = system.library.across_nodes == AcrossNodes::tree ? Algorithm::tree : Algorithm::hierarchical;
  if (obstacle(system, call, other)) return;
  contest.offer_each_protocol(other, striping_of(other));
  if (other == Algorithm::tree && may_use_switch && placement.is_even() && placement.ranks_per_node > 2) {
    contest.offer(Algorithm::tree, Mover::nvls, Striping::none);
  }
}

/// `algorithm` is `library`, or `ring` to force the library to use a ring.
Method library_method(const System& system, const CollectiveCall& call, Algorithm algorithm, int sms) {
  Method method{Algorithm::one_shot, Mover::send_recv, sms};
  if (!is_exchange(call.collective)) {
    Contest contest(system, call, sms);
    const bool has_two_levels = algorithm == Algorithm::library && !is_rooted(call.collective) &&
                                hierarchy_of(system, call.placement).nodes() > call.placement.nodes();
    contest.offer_each_protocol(has_two_levels ? Algorithm::hierarchical : Algorithm::ring,
                                algorithm == Algorithm::library ? Striping::nics_and_links : Striping::nics);
    const Method ring = contest.best();
    offer_all_but_rings(contest, system, call);
    method = contest.best();
    // The correction was learned on the library's own choice, and says nothing of a ring that it would not take.
    if (algorithm == Algorithm::ring && method.algorithm != Algorithm::ring) return ring;
  }
  method.correction = system.correction(correction_key(call), correction_point(call));
  return method;
}

}  // namespace

std::optional<std::string> obstacle(const System& system, const CollectiveCall& call, Algorithm algorithm) {
  const bool in_blocks = !is_exchange(call.collective) && !is_rooted(call.collective);
  switch (algorithm) {
    case Algorithm::multimem:
      if (is_exchange(call.collective)) return name_of(call.collective) + " has nothing to multicast or reduce";
      if (call.placement.nodes() > 1) return "multimem does not reach across nodes";
      if (!has_multimem(system, call.placement)) return system.name + " has no switch that multicasts and reduces";
      break;
    case Algorithm::tree:
      if (call.collective != Collective::all_reduce) return "as in NCCL, only all-reduce takes a tree";
      break;
    case Algorithm::pat:
      if (call.collective != Collective::all_gather && call.collective != Collective::reduce_scatter)
        return "as in NCCL, PAT serves only all-gather and reduce-scatter";
      if (call.placement.ranks_on(0) > 1) return "as in NCCL, PAT needs one rank a node";
      break;
    case Algorithm::hierarchical:
      if (!call.placement.is_even()) return "it needs the same number of ranks on every node";
      [[fallthrough]];
    case Algorithm::halving_doubling:
      if (!in_blocks) return "it serves only all-reduce, all-gather and reduce-scatter";
      break;
    default:
      break;
  }
  return std::nullopt;
}

Method choose_method(const System& system, const CollectiveCall& call, Algorithm algorithm, std::optional<int> sms) {
  if (algorithm == Algorithm::aiter) algorithm = aiter_path(system, call).algorithm();
  if (const auto cause = obstacle(system, call, algorithm)) {
    fail("--algorithm {}: {}; use library, ring, one-shot or two-shot", name_of(algorithm), *cause);
  }
  const bool own_kernel =
      algorithm == Algorithm::one_shot || algorithm == Algorithm::two_shot || algorithm == Algorithm::multimem;
  const int all_sms = sms.value_or(default_sms(system, own_kernel ? system.overlap.comm_sms : system.library.sms));
  const int lanes = call.collective == Collective::all_to_all ? all_to_all_lanes(system, call.placement) : 1;
  const auto sms_a_lane = static_cast<int>(divide_up(all_sms, lanes));
  if (algorithm == Algorithm::library || algorithm == Algorithm::ring)
    return library_method(system, call, algorithm, sms_a_lane);
  if (!own_kernel) {
    Contest contest(system, call, sms_a_lane);
    algorithm == Algorithm::pat ? contest.offer(algorithm, Mover::simple, Striping::none)
                                : contest.offer_each_protocol(algorithm, striping_of(algorithm));
    return contest.best();
  }
  Method method{algorithm, Mover::sms, sms_a_lane};
  if (algorithm == Algorithm::multimem) {
    method.mover = call.collective == Collective::all_reduce ? Mover::multimem_duplex : Mover::multimem;
  }
  return method;
}

Seconds collective_time(const System& system, const CollectiveCall& call, Algorithm algorithm, std::optional<int> sms) {
  return collective_time(system, call, choose_method(system, call, algorithm, sms));
}

std::string describe(const Method& method) {
  const std::string& algorithm = name_of(method.algorithm);
  switch (method.mover) {
    case Mover::ll:
      return algorithm + ", LL";
    case Mover::ll128:
      return algorithm + ", LL128";
    case Mover::simple:
      return algorithm + ", Simple";
    case Mover::nvls:
      return method.algorithm == Algorithm::tree ? "NVLS and tree" : "NVLS";
    case Mover::send_recv:
      return "send and receive";
    default:
      return algorithm;
  }
}

std::string describe_choice(const System& system, const CollectiveCall& call, Algorithm algorithm) {
  const Method chosen = choose_method(system, call, algorithm);
  const bool is_hccls =
      system.library.kind == LibraryKind::hccl && (chosen.mover == Mover::ll || chosen.mover == Mover::simple);
  const std::string method =
      is_hccls ? name_of(chosen.algorithm) +
                     (chosen.mover == Mover::ll ? ", vector cores as with HCCL_OP_EXPANSION_MODE=AIV" : ", SDMA")
               : describe(chosen);
  if (algorithm != Algorithm::aiter) return algorithm == Algorithm::library ? "library: " + method : method;
  const AiterPath path = aiter_path(system, call);
  return fmt::format("aiter: {}{}", path.reason, path.stages == 0 ? ": " + method : "");
}

std::string correction_key(const CollectiveCall& call) {
  return (call.placement.nodes() > 1 ? "network." : "") + name_of(call.collective);
}

std::vector<double> correction_point(const CollectiveCall& call) {
  const auto on_node = static_cast<double>(call.placement.ranks_on(0));
  if (call.placement.nodes() == 1) return {on_node, call.bytes};
  return {static_cast<double>(call.placement.nodes()), on_node, call.bytes};
}

}  // namespace fusesim
