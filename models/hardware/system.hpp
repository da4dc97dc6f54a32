#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "fusesim/base/by_type.hpp"
#include "fusesim/base/dtype.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/models/hardware/correction.hpp"

// models/system/figures.cpp says what each field means. Every default is the value that costs nothing.

namespace fusesim {

inline constexpr int most_ranks = 131072;

struct Device {
  double flops = 0;
  std::array<double, all_dtypes.size()> rate{};
  double memory_bandwidth = unlimited;
  double memory_efficiency = 1;
  double memory_size = unlimited;
  double cache_size = 0;
  double kept_bytes = 0;
  int sms = 1;
  int vector_cores = 0;
  double sm_bandwidth = unlimited;
  double row_bandwidth = 0;
  int copy_engines = 1;
  Seconds kernel_latency{};
  double power = unlimited;
  double peak_power = 0;
  double idle_power = 0;
  double power_burst = 1;
  Seconds power_window{};
  double sustained_slowdown = 1;
  double speed_spread = 0;
  bool tiles = false;
  bool ascend = false;
  bool gfx942 = false;
  bool gfx950 = false;

  double peak(DType dtype) const { return flops * rate.at(static_cast<size_t>(timed_as(dtype))); }
  double memory_rate() const { return memory_bandwidth * memory_efficiency; }
  double row_rate() const { return row_bandwidth > 0 ? row_bandwidth : sm_bandwidth; }
  bool is_amd() const { return gfx942 || gfx950; }

  /// The cores that a kernel's transfers may run on.
  int moving_cores() const { return vector_cores > 0 ? vector_cores : sms; }
  /// The SMs that a transfer on `cores` such cores takes from concurrent kernels.
  int sms_held_by(int cores) const { return vector_cores > 0 ? 0 : std::min(cores, sms); }
};

/// One tier of the interconnect, for one rank and direction.
struct Tier {
  double bandwidth = 0;
  double efficiency = 1;
  Seconds latency{};

  double rate() const { return bandwidth * efficiency; }
};

enum class Topology : uint8_t { switched, mesh, pcie };

struct ScaleUp : Tier {
  Topology topology = Topology::switched;
  int ranks = most_ranks;
  bool multimem = false;
  int lanes = 0;
  int socket_ranks = most_ranks;
  double socket_bandwidth = unlimited;
  double between_sockets = unlimited;
  double package_bandwidth = 0;
  Seconds package_latency{};
  Seconds spine_latency{};
};

enum class Wiring : uint8_t { rail, fat_tree };

struct ScaleOut : Tier {
  Wiring topology = Wiring::rail;
  double oversubscription = 1;
  int leaf_ports = 32;
};

/// The origin of a grouped GEMM: a tuned library, such as DeepGEMM, or a serving engine that runs without a dispatch,
/// such as SGLang with its Triton kernel. Weights that are narrower than the math have a `widening` kernel.
enum class ExpertKernel : uint8_t { tuned, engine, widening };

/// What moves the bytes of a transfer: `tma` is a fused kernel's own loads and stores, `sms` a one-shot or two-shot
/// kernel, and `multimem_duplex` reduces and multicasts at once. The next four movers dispatch and combine tokens, and
/// those from `ll` on belong to the collective library.
enum class Mover : uint8_t {
  copy_engine,
  tma,
  sms,
  multimem,
  multimem_duplex,
  dispatch,
  combine,
  direct_dispatch,
  direct_combine,
  ll,
  ll128,
  simple,
  nvls,
  send_recv
};

inline constexpr std::array mover_names{"copy_engine",
                                        "tma",
                                        "sms",
                                        "multimem",
                                        "multimem_duplex",
                                        "dispatch",
                                        "combine",
                                        "direct_dispatch",
                                        "direct_combine",
                                        "ll",
                                        "ll128",
                                        "simple",
                                        "nvls",
                                        "send_recv"};

constexpr bool moves_tokens(Mover mover) { return mover >= Mover::dispatch && mover <= Mover::direct_combine; }

/// How many wires one message may use at once, as a library's parallel rings and trees do. With `rails`, each of them
/// leaves the node from another rank, so the bytes need no link to reach the NICs.
enum class Striping : uint8_t { none, nics, nics_and_links, rails };

struct MoverModel {
  Seconds startup{};
  Seconds step{};
  double efficiency = 1;
  Seconds network_step{};
  double network_efficiency = 1;
  double sm_efficiency = 1;
  Seconds row_time{};
};

/// The algorithm that the library may use across nodes, besides a ring.
enum class AcrossNodes : uint8_t { ring, tree, hierarchical };

enum class LibraryKind : uint8_t { nccl, rccl, hccl };

struct Library {
  LibraryKind kind = LibraryKind::nccl;
  int sms = 0;
  int dispatch_sms = 20;  ///< DeepEP's own choice.
  double local_efficiency = 1;
  bool nvls = false;
  AcrossNodes across_nodes = AcrossNodes::ring;
  double ring_efficiency = 1;
  double tree_efficiency = 1;
  Seconds chunk_time{};
  ExpertKernel local_experts = ExpertKernel::tuned;
};

/// The costs of overlapping computation and communication.
struct OverlapModel {
  Seconds barrier{};
  Seconds signal{};
  Seconds skew{};
  int comm_sms = 0;
  double fixed_tile_slowdown = 1;
  double reread_efficiency = 1;
  double cache_share = 1;
  double sm_scaling = 1;
  double kernel_interference = 0;
  double transfer_interference = 0;
  double transfer_power = 0;
};

enum class Basis : uint8_t { datasheet, derived, measured };

/// The range of queries in which one schedule of one op was measured, and how well left-out rows were predicted.
struct Coverage {
  std::string op;
  std::string schedule;
  std::string algorithm;
  std::string system;  ///< The system on which it was measured.
  std::string dtype;   ///< Empty where the dtype makes no difference.
  /// The minimum and maximum of ranks, nodes and each size.
  std::map<std::string, std::pair<int64_t, int64_t>> ranges;
  std::set<int> rank_counts;
  std::set<std::string> sources;  ///< Who measured a fused op, where the rows say.
  int rows = 0;
  double spread = 0;          ///< |ln(predicted / measured time)| stays below this on 80% of left-out rows.
  double speedup_spread = 0;  ///< `spread` for speed-ups, divided by their stake; 0 if none was measured.
  double far_spread = 0;      ///< `spread` with whole rank counts or sources left out, if there were several.
  std::string figures;        ///< A digest of the system's relevant figures at the time of measurement.
};

/// The prediction error of a fused op on a source that the fit never saw. Both spreads assume a widening of 1, and the
/// speed-up's is divided by its stake.
struct SourceSpread {
  double time = 0;
  double speedup = 0;
};

/// A user's own kernel for one schedule of one op takes `fixed` + `factor` x the model's time.
struct KernelAnchor {
  std::string op;
  std::string schedule;
  Seconds fixed{};
  double factor = 1;
  int rows = 0;        ///< The number of rows in the fit.
  Seconds shortest{};  ///< The model's time for the shortest of those rows.

  bool operator==(const KernelAnchor&) const = default;
};

/// A machine: its devices, what connects them, and what was learned by measuring them.
struct System {
  std::string name;
  std::string description;
  std::string calibrated_from;  ///< The system whose hardware it has, if that has another name.

  Device device;
  Seconds host_launch{};
  Seconds host_operator{};
  Seconds host_fused_call{};
  Seconds host_handover{};
  int host_ranks = 0;
  ScaleUp link;
  ScaleOut network;
  ByType kernel_figures;  ///< Each kind of kernel keeps its own type of figures here.
  std::array<MoverModel, mover_names.size()> movers{};
  Library library;
  OverlapModel overlap;
  bool exact = false;

  std::map<std::string, Basis> basis;                                    ///< The origin of each given figure, by key.
  std::map<std::string, std::shared_ptr<const Correction>> corrections;  ///< Keys: "gemm.bf16", "all-reduce", ...
  std::vector<Coverage> coverage;
  std::map<std::string, SourceSpread> source_spreads;  ///< Keyed by op name.
  std::vector<KernelAnchor> kernel_anchors;

  const MoverModel& mover(Mover which) const { return movers.at(static_cast<size_t>(which)); }

  /// The correction `key` at `point`; 1 if there is none.
  double correction(const std::string& key, std::span<const double> point) const {
    const auto found = corrections.find(key);
    return found == corrections.end() ? 1 : found->second->factor_at(point);
  }
};

/// How ranks fill nodes. To the models, as to NCCL, a node is a scale-up domain, even one of several machines.
struct Placement {
  int ranks = 1;
  int ranks_per_node = 1;
  int stride = 1;       ///< The ranks are one of this many interleaved groups, which all run at once.
  int nodes_apart = 1;  ///< More than 1 where the stride is longer than a node.

  int node_of(int rank) const { return rank / ranks_per_node; }
  int nodes() const { return node_of(ranks - 1) + 1; }
  int ranks_on(int node) const { return std::min(ranks_per_node, ranks - node * ranks_per_node); }
  bool is_even() const { return nodes() == 1 || ranks % ranks_per_node == 0; }
};

}  // namespace fusesim
