#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/sim/replay/kernel_bounds.hpp"
#include "fusesim/sim/replay/workload.hpp"
#include "fusesim/traces/analysis/groups.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

// Describes a trace's kernels and collectives in the terms of the cost models.

namespace fusesim::replay {
namespace {

bool holds(const std::string& name, const char* part) { return matches(lower_case(name), part); }

Wire wire_of(const KernelClass& kernel) {
  return kernel.bound == "link" ? Wire::link : kernel.bound == "network" ? Wire::network : Wire::unknown;
}

bool is_modelled(const std::string& op) {
  return op == "all-reduce" || op == "all-gather" || op == "reduce-scatter" || op == "all-to-all" || op == "broadcast";
}

Shape collective_shape(const std::string& op, int ranks, int64_t bytes, const std::string& algorithm) {
  return {op, {{"ranks", std::to_string(ranks)}, {"bytes", std::to_string(bytes)}, {"algorithm", algorithm}}};
}

struct TracedGemm {
  GemmShape sizes;
  std::string dtype;

  Shape as(const std::string& op, int64_t n_ranks, int64_t k_ranks) const {
    return {op,
            {{"m", std::to_string(sizes.m)},
             {"n", std::to_string(sizes.n * n_ranks)},
             {"k", std::to_string(sizes.k * k_ranks)},
             {"dtype", dtype}}};
  }
};

class Describer {
 public:
  Describer(const Trace& trace, Workload& workload)
      : trace_(trace),
        timeline_(trace.timeline),
        workload_(workload),
        graph_(workload.graph),
        groups_(trace),
        classes_(timeline_.classes) {}

  void describe() {
    const Item* before = nullptr;
    for (const Item& item : graph_.items) {
      const SliceKind kind = timeline_[item.slice].kind;
      if (item.piece == none) continue;
      if (kind == SliceKind::memory) {
        describe_copy(item);
        continue;
      }
      if (before == nullptr || before->slice.rank != item.slice.rank) bounds_ = KernelBounds(begins_by_decoding(item));
      if (kind == SliceKind::compute) {
        describe_kernel(item);
      } else if (timeline_.is_own) {
        describe_transfer(item);
      } else {
        describe_collective(item);
      }
      if (before != nullptr && before->slice.rank == item.slice.rank) pair_up(*before, item);
      before = &item;
    }
  }

 private:
  const std::string& name_of(SliceId id) const { return timeline_.names[timeline_[id].name]; }

  const KernelClass& class_of(SliceId id) {
    const auto [entry, is_new] = classes_.try_emplace(timeline_[id].name);
    if (is_new) entry->second = classify_kernel(name_of(id), {});
    return entry->second;
  }

  /// Whether a rank's first attention kernel decodes. `first` is the rank's first item.
  bool begins_by_decoding(const Item& first) {
    for (const Item& item : std::span(graph_.items).subspan(&first - graph_.items.data())) {
      if (item.slice.rank != first.slice.rank) break;
      if (class_of(item.slice).computes == "attention")
        return is_decoding(class_of(item.slice)) && !may_prefill(name_of(item.slice));
    }
    return false;
  }

  /// ROCm and mapped memory report a copy to a peer as a local one, so its devices and its host call are checked too.
  void describe_copy(const Item& item) {
    const uint32_t details = timeline_[item.slice].details;
    const std::vector<SliceId> calls = ops_behind(timeline_, item.slice);
    const std::string& bound = class_of(item.slice).bound;
    Piece& piece = graph_.pieces[item.piece];
    piece.keeps_its_time = bound == "host";
    if (bound == "link" || (!calls.empty() && holds(name_of(calls.front()), "memcpy*peer")) ||
        timeline_.details.value(details, "fromDevice") != timeline_.details.value(details, "toDevice")) {
      piece = {Piece::Resource::wire, piece.ns, none,
               workload_.add_reach({.wire = Wire::link, .has_one_peer = true, .is_by_copy_engine = true})};
    }
  }

  /// The GEMM that a kernel runs. In a profile only 16-bit GEMMs count, because a trace does not say whether fp32 ran
  /// on tensor cores.
  std::optional<TracedGemm> gemm_of(SliceId kernel) const {
    const uint32_t details = timeline_[kernel].details;
    const auto size = [&](const char* key) { return timeline_.details.number(details, key, 0); };
    if (timeline_.is_own && size("m") > 0)
      return TracedGemm{{size("m"), size("n"), size("k")}, std::string(timeline_.details.value(details, "dtype"))};
    const std::optional<SliceId> product = product_behind(timeline_, kernel);
    const auto factors = product ? factors_of(timeline_, *product) : std::nullopt;
    if (!factors || element_bytes(factors->first.type) != 2) return std::nullopt;
    const auto& [left, right] = *factors;
    return TracedGemm{{left.shape[0], right.shape[1], left.shape[1]}, holds(left.type, "bfloat") ? "bf16" : "fp16"};
  }

  void describe_kernel(const Item& item) {
    Piece& piece = graph_.pieces[item.piece];
    const std::optional<TracedGemm> gemm = gemm_of(item.slice);
    bounds_.describe(name_of(item.slice), class_of(item.slice), piece);
    if (gemm) piece = {Piece::Resource::flops, piece.ns, workload_.add_shape(gemm->as("gemm", 1, 1))};
    const Slice& slice = timeline_[item.slice];
    const std::tuple kernel{item.slice.rank, slice.name, timeline_.details.value(slice.details, "grid"), piece.shape};
    piece.kernel = kernels_.try_emplace(kernel, static_cast<int>(kernels_.size())).first->second;
  }

  void describe_collective(const Item& item) {
    const TracedCollective& call = trace_.collectives[trace_.collective_of.at(item.slice)];
    Piece& piece = graph_.pieces[item.piece];
    if (piece.reach != none) return;
    const std::vector<RankGroup>& groups = groups_.groups_of(call);
    const Wire wire = wire_of(class_of(item.slice));
    // The wire that a kernel's name implies outranks a group that was only inferred.
    const bool trusts_groups = wire == Wire::unknown || call.record != 0;
    const auto [reach, is_new] = reaches_.try_emplace({&groups, wire});
    if (is_new)
      reach->second = workload_.add_reach(
          {trusts_groups ? groups : std::vector<RankGroup>{}, call.ranks_are_assumed ? 0 : call.ranks, wire});
    piece.reach = reach->second;
    piece.keeps_its_time = call.op == "barrier";
    if (is_modelled(call.op) && call.bytes > 0 && call.ranks > 1 && !call.algorithm.empty())
      piece.shape = workload_.add_shape(collective_shape(call.op, call.ranks, call.bytes, call.algorithm));
  }

  /// The reach of a transfer in one of fusesim's own traces: to a peer, to several, or through the switch.
  Reach reach_of_transfer(SliceId id) const {
    const uint32_t details = timeline_[id].details;
    const auto rank_in = [&](const char* key) {
      return static_cast<int>(std::clamp<int64_t>(timeline_.details.number(details, key, -1), -1, most_ranks));
    };
    const int own = timeline_.ranks[id.rank].rank;
    if (const std::string_view each = timeline_.details.value(details, "bytes to each"); !each.empty()) {
      RankGroup ranks{own};
      for (const std::string& target : split(each, " "))
        std::ranges::copy(ranks_in_list(target.substr(0, target.find(':')), 1), std::back_inserter(ranks));
      return {.groups = {ranks}};
    }
    const int from = rank_in("from");
    const int to = rank_in("to");
    if (from < 0 || to < 0 || from == to) return {.wire = Wire::link};
    return {.groups = {{from, to}}, .has_one_peer = true};
  }

  /// In fusesim's own traces, a library collective is a start-up slice with the op's name, followed by its transfers.
  void describe_transfer(const Item& item) {
    const auto detail = [&](const Slice& slice, const char* key) {
      return timeline_.details.number(slice.details, key, 0);
    };
    Piece& piece = graph_.pieces[item.piece];
    Reach reach = reach_of_transfer(item.slice);
    reach.is_by_copy_engine = timeline_.details.value(timeline_[item.slice].details, "mover") == "copy engine";
    piece = {Piece::Resource::wire, piece.ns, none, workload_.add_reach(reach)};
    piece.keeps_its_time = name_of(item.slice) == "barrier";
    auto& [shape, end] = running_[{item.slice.rank, item.slice.track}];
    const std::string& op = name_of(item.slice);
    const int ranks = timeline_.world_size;
    if (is_modelled(op) && ranks > 1 && detail(timeline_[item.slice], "bytes") == 0) {
      piece.keeps_its_time = true;
      const std::vector<Slice>& slices = timeline_.track_of(item.slice).slices;
      // The bytes that a rank sends to its peers for each byte of the tensor.
      const double to_peers = (op == "all-reduce" ? 2.0 : 1.0) * (ranks - 1) / ranks;
      double bytes = 0;
      for (end = item.slice.slice + 1; end < std::ssize(slices); ++end) {
        if (slices[end].kind == SliceKind::compute || timeline_.names[slices[end].name] == op) break;
        const auto [least, most] = std::minmax({detail(slices[end], "from"), detail(slices[end], "to")});
        if (least < 0 || least != most)
          bytes += static_cast<double>(detail(slices[end], "bytes")) / (least < 0 ? 1.0 / ranks : to_peers);
      }
      shape = bytes < 4 || bytes > 1e15
                  ? none
                  : workload_.add_shape(collective_shape(op, ranks, std::llround(bytes / 4) * 4, "library"));
    }
    if (item.slice.slice < end) piece.shape = shape;
  }

  std::optional<Shape> fused_norm(const TracedCollective& call, SliceId collective, SliceId norm) const {
    for (const SliceId kernel : {norm, collective}) {
      for (const SliceId op : ops_behind(timeline_, kernel)) {
        for (const OpInput& input : inputs_of(timeline_, timeline_[op])) {
          if (input.shape.size() < 2 || call.bytes == 0 || 2 * input.elements() != call.bytes) continue;
          return Shape{"ar-norm",
                       {{"tokens", std::to_string(input.elements() / input.shape.back())},
                        {"hidden", std::to_string(input.shape.back())},
                        {"algorithm", "library"}}};
        }
      }
    }
    return std::nullopt;
  }

  /// The fused op's shape; nothing if the collective's size matches neither the GEMM's input nor its output.
  static std::optional<Shape> fused_gemm(const TracedCollective& call, const TracedGemm& gemm) {
    const bool gathers = call.op == "all-gather";
    if (static_cast<double>(call.bytes) !=
        2 * static_cast<double>(gemm.sizes.m) * static_cast<double>(gathers ? gemm.sizes.k : gemm.sizes.n))
      return std::nullopt;
    return gathers ? gemm.as("ag-gemm", call.ranks, 1)
                   : gemm.as(call.op == "all-reduce" ? "gemm-ar" : "gemm-rs", 1, call.ranks);
  }

  void pair_up(const Item& first, const Item& second) {
    const bool leads = graph_.communicates(first);
    if (timeline_.is_own || leads == graph_.communicates(second)) return;
    const Item& collective = leads ? first : second;
    const Item& kernel = leads ? second : first;
    const TracedCollective& call = trace_.collectives[trace_.collective_of.at(collective.slice)];
    constexpr int64_t launch_overlap_ns = 5'000;
    if (call.last_to_arrive != collective.slice ||
        timeline_[first.slice].end_ns > timeline_[second.slice].start_ns + launch_overlap_ns)
      return;
    const std::optional<TracedGemm> gemm = gemm_of(kernel.slice);
    std::optional<Shape> shape;
    if (leads && call.op == "all-reduce" && holds(name_of(kernel.slice), "norm")) {
      shape = fused_norm(call, collective.slice, kernel.slice);
    } else if ((gemm || class_of(kernel.slice).computes == "gemm") &&
               (leads ? call.op == "all-gather" : call.op == "all-reduce" || call.op == "reduce-scatter")) {
      if (gemm) shape = fused_gemm(call, *gemm);
      if (gemm && call.bytes > 0 && !shape) return;
    } else {
      return;
    }
    if (shape) shape->second["ranks"] = std::to_string(call.ranks);
    workload_.neighbours.push_back(
        {collective.piece, kernel.piece, shape && call.ranks > 1 ? workload_.add_shape(*shape) : none});
  }

  const Trace& trace_;
  const Timeline& timeline_;
  Workload& workload_;
  Graph& graph_;
  GroupFinder groups_;
  std::unordered_map<uint32_t, KernelClass> classes_;
  KernelBounds bounds_;
  std::map<std::tuple<int, uint32_t, std::string_view, int>, int> kernels_;
  std::map<std::pair<const std::vector<RankGroup>*, Wire>, int> reaches_;
  /// For each track, the shape of the running collective and the index at which its slices end.
  std::map<std::pair<int, int>, std::pair<int, int>> running_;
};

}  // namespace

void describe_pieces(const Trace& trace, Workload& workload) { Describer(trace, workload).describe(); }

}  // namespace fusesim::replay
