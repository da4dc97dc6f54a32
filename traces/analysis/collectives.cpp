#include "fusesim/traces/analysis/collectives.hpp"

#include <algorithm>
#include <map>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim {
namespace {

/// The clocks of two hosts may differ by this much.
constexpr int64_t clock_skew_ns = 2'000'000;
constexpr int64_t most_elements = int64_t{1} << 40;
constexpr int most_ranks = 1 << 18;

class Describer {
 public:
  Describer(const Timeline& timeline, SliceId id)
      : timeline_(timeline), kernel_(timeline[id]), ops_(ops_behind(timeline, id)) {
    call_.members = {id};
    call_.last_to_arrive = id;
    call_.transfer_ns = kernel_.duration_ns();
  }

  TracedCollective describe() {
    if (const auto known = timeline_.classes.find(kernel_.name); known != timeline_.classes.end())
      class_ = known->second;
    call_.algorithm = class_.algorithm;
    call_.library = class_.library;
    if (!from_record(kernel_) && std::ranges::none_of(ops_, [&](SliceId op) { return from_record(timeline_[op]); })) {
      call_.ranks =
          std::max<int>(timeline_.world_size, std::ssize(timeline_.ranks) > 1 ? std::ssize(timeline_.ranks) : 0);
      call_.ranks_are_assumed = true;
      if (!timeline_.details.value(kernel_.details, "HCCL group").empty()) {
        from_hccl();
      } else if (class_.collective == "barrier") {
        call_.op = class_.collective;
      } else {
        from_shapes();
        from_block_sizes();
      }
    }
    if (call_.op.empty()) call_.op = "unknown";
    return std::move(call_);
  }

 private:
  int64_t count(const Slice& slice, std::string_view key) const {
    return std::clamp<int64_t>(timeline_.details.number(slice.details, key, 0), 0, most_elements);
  }

  /// Reads the metadata that newer profilers put on the kernel and on record_param_comms. False if there is none.
  bool from_record(const Slice& slice) {
    const auto text = [&](std::string_view key) { return std::string(timeline_.details.value(slice.details, key)); };
    if (text("Collective name").empty()) return false;
    call_.op = collective_of_op(text("Collective name"));
    call_.record = slice.details;
    call_.bytes =
        count(slice, call_.op == "all-gather" ? "Out msg nelems" : "In msg nelems") * element_bytes(text("dtype"));
    call_.ranks_are_assumed = !text("Assumed group size").empty();
    call_.ranks = static_cast<int>(
        std::min<int64_t>(count(slice, call_.ranks_are_assumed ? "Assumed group size" : "Group size"), most_ranks));
    call_.group = text("Process Group Name") + " " + text("Process Group Ranks");
    return true;
  }

  /// Reads an HCCL call, to whose details describe_hccl_groups has added its group.
  void from_hccl() {
    const auto text = [&](std::string_view key) { return std::string(timeline_.details.value(kernel_.details, key)); };
    const std::string& name = timeline_.names[kernel_.name];
    call_.op = class_.collective.empty() ? collective_of_op(name) : class_.collective;
    call_.record = kernel_.details;
    call_.group = "HCCL " + text("HCCL group");
    call_.ranks_are_assumed = text("Group size").empty();
    call_.ranks = static_cast<int>(
        std::min<int64_t>(count(kernel_, call_.ranks_are_assumed ? "Assumed group size" : "Group size"), most_ranks));
    // The count of an all-to-all-v is the total that the rank sends, not one block.
    const bool counts_a_block = call_.op == "all-gather" || call_.op == "reduce-scatter" ||
                                (call_.op == "all-to-all" && !matches(lower_case(name), "alltoallv"));
    call_.bytes = count(kernel_, "count") * element_bytes(text("data_type")) * (counts_a_block ? call_.ranks : 1);
  }

  /// Reads the op and size from the host op around the launch, since NCCL runs many collectives under one kernel name.
  void from_shapes() {
    for (const SliceId id : ops_) {
      const std::string& op = timeline_.names[timeline_[id].name];
      if (op.find(':') == std::string::npos || op.find(".py") != std::string::npos) continue;
      call_.op = collective_of_op(op);
      if (call_.op.empty()) continue;
      const std::vector<OpInput> inputs = inputs_of(timeline_, timeline_[id]);
      const auto tensor = std::ranges::find_if(inputs, &OpInput::elements);
      if (tensor == inputs.end()) return;
      call_.bytes = std::min(tensor->elements(), most_elements) * element_bytes(tensor->type) *
                    (call_.op == "all-gather" ? std::min(call_.ranks, most_ranks) : 1);
      return;
    }
    call_.op = collective_of_op(timeline_.details.value(kernel_.details, "hlo_op"));
    if (call_.op.empty() && (class_.library != "NCCL" || class_.collective != "send-recv"))
      call_.op = class_.collective;
  }

  /// Infers the group's size from ops whose inputs are both the whole tensor and one rank's block.
  void from_block_sizes() {
    for (const SliceId id : ops_) {
      const std::string& op = timeline_.names[timeline_[id].name];
      if (op != "c10d::_allgather_base_" && op != "c10d::_reduce_scatter_base_") continue;
      const std::vector<OpInput> inputs = inputs_of(timeline_, timeline_[id]);
      if (inputs.size() < 2) continue;
      const auto [block, whole] = std::minmax({inputs[0].elements(), inputs[1].elements()});
      if (block <= 0 || whole > most_elements || whole % block != 0 || whole / block > most_ranks) continue;
      call_.bytes = whole * element_bytes(inputs[0].type);
      call_.ranks = static_cast<int>(whole / block);
      call_.ranks_are_assumed = false;
    }
  }

  const Timeline& timeline_;
  const Slice& kernel_;
  KernelClass class_;
  std::vector<SliceId> ops_;
  TracedCollective call_;
};

/// Whether two ranks' slices can be one call. Ranks end a call together, except that a broadcast's root leaves early.
bool can_meet(const Timeline& timeline, const TracedCollective& a, const TracedCollective& b) {
  const Range first = timeline[a.last_to_arrive].time();
  const Range second = timeline[b.last_to_arrive].time();
  const bool sizes_agree = a.bytes == b.bytes || a.op == "all-to-all" || a.bytes == 0 || b.bytes == 0;
  return sizes_agree && first.overlap(second).size() > -(a.op == "broadcast" ? 10 : 1) * clock_skew_ns;
}

void join_call(TracedCollective& call, const TracedCollective& member) {
  call.members.push_back(member.last_to_arrive);
  call.bytes = std::max(call.bytes, member.bytes);
  if (member.transfer_ns >= call.transfer_ns) return;
  call.transfer_ns = member.transfer_ns;
  call.last_to_arrive = member.last_to_arrive;
}

/// Merges one rank's calls into the group's. They match in order, or by the nearest end where some are missing.
void merge_rank(const Timeline& timeline, std::vector<TracedCollective>& calls,
                std::vector<TracedCollective> rank_calls) {
  const auto meet = [&](const TracedCollective& a, const TracedCollective& b) { return can_meet(timeline, a, b); };
  if (std::ranges::equal(calls, rank_calls, meet)) {
    for (size_t index = 0; index < calls.size(); ++index) join_call(calls[index], rank_calls[index]);
    return;
  }
  const auto end_of = [&](const TracedCollective& call) { return timeline[call.last_to_arrive].end_ns; };
  const size_t known = calls.size();
  size_t next = 0;
  for (TracedCollective& member : rank_calls) {
    const auto apart = [&](size_t index) { return std::abs(end_of(calls[index]) - end_of(member)); };
    size_t nearest = next;
    while (nearest + 1 < known && apart(nearest + 1) < apart(nearest)) ++nearest;
    if (nearest < known && meet(calls[nearest], member) && apart(nearest) < clock_skew_ns) {
      join_call(calls[nearest], member);
      next = nearest + 1;
    } else {
      calls.push_back(std::move(member));
    }
  }
  std::ranges::stable_sort(calls, {}, end_of);
}

}  // namespace

double TracedCollective::bus_bandwidth() const {
  if (ranks < 2 || transfer_ns <= 0) return 0;
  const double others = (ranks - 1.0) / ranks;
  const double factor = op == "all-reduce" ? 2 * others : op.starts_with("all-") || op == "reduce-scatter" ? others : 1;
  return factor * static_cast<double>(bytes) / (1e-9 * static_cast<double>(transfer_ns));
}

std::vector<TracedCollective> find_collectives(const Timeline& timeline) {
  using ByKind = std::map<std::pair<std::string, std::string>, std::vector<TracedCollective>>;
  const auto start_of = [&](const TracedCollective& call) { return timeline[call.last_to_arrive].start_ns; };
  std::vector<TracedCollective> all;
  ByKind calls;
  for (int rank = 0; !timeline.is_own && rank < std::ssize(timeline.ranks); ++rank) {
    ByKind rank_calls;
    timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      if (slice.kind != SliceKind::communication) return;
      TracedCollective call = Describer(timeline, id).describe();
      // A send does not name its receive, so neither is matched across ranks.
      (call.op == "send-recv" ? all : rank_calls[{call.group, call.op}]).push_back(std::move(call));
    });
    for (auto& [kind, in_order] : rank_calls) {
      std::ranges::stable_sort(in_order, {}, start_of);
      merge_rank(timeline, calls[kind], std::move(in_order));
    }
  }
  for (auto& [kind, merged] : calls) std::ranges::move(merged, std::back_inserter(all));
  std::ranges::stable_sort(all, {}, start_of);
  return all;
}

}  // namespace fusesim
