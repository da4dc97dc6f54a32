#include "fusesim/traces/read/nccl_calls.hpp"

#include <algorithm>
#include <set>

#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim {
namespace {

constexpr int64_t most_nccl_bytes = int64_t{1} << 40;

/// The calls that NCCL launches together, within the range of a lone call or of a group's outermost ncclGroupEnd.
struct NcclBatch {
  Range launching;
  std::vector<NcclCall> calls;
  std::vector<NcclKernel> kernels;
};

/// Sends to every rank of a communicator, with receives from each, are how an all-to-all is written.
std::optional<NcclCall> as_all_to_all(const std::vector<NcclCall>& calls) {
  std::set<int64_t> sent_to;
  std::set<int64_t> received_from;
  NcclCall whole{"ncclAlltoAll", calls.front().communicator};
  for (const NcclCall& call : calls) {
    if (call.peer < 0) return std::nullopt;
    (call.op == "ncclSend" ? sent_to : received_from).insert(call.peer);
    if (call.op == "ncclSend") whole.bytes = std::min(whole.bytes + call.bytes, most_nccl_bytes);
  }
  const bool joins_all = sent_to.size() > 1 && sent_to == received_from && *sent_to.rbegin() < std::ssize(sent_to);
  return joins_all ? std::optional(whole) : std::nullopt;
}

/// What each kernel of a batch does; nothing if that cannot be told.
std::optional<NcclCall> call_of_each_kernel(const NcclBatch& batch) {
  const std::vector<NcclCall>& calls = batch.calls;
  NcclCall whole = calls.front();
  if (std::ranges::count(calls, 0, &NcclCall::bytes) == std::ssize(calls)) return std::nullopt;
  // One thread may make the same call for each of its GPUs.
  if (batch.kernels.size() == calls.size() && std::ranges::count(calls, whole) == std::ssize(calls)) return whole;
  const auto all_share = [&](auto member) {
    return std::ranges::count(calls, whole.*member, member) == std::ssize(calls);
  };
  if (batch.kernels.size() != 1 || !all_share(&NcclCall::communicator)) return std::nullopt;
  if (auto exchange = as_all_to_all(calls)) return exchange;
  if (!all_share(&NcclCall::op)) return std::nullopt;
  whole.bytes = 0;
  for (const NcclCall& call : calls) whole.bytes = std::min(whole.bytes + call.bytes, most_nccl_bytes);
  if (!all_share(&NcclCall::peer)) whole.peer = -1;
  return whole;
}

class NcclCallFinder {
 public:
  NcclCallFinder(TraceFile& file, const Timeline& timeline) : file_(file), timeline_(timeline) {
    for (TraceThread& thread : file.threads) {
      for (Slice& slice : thread.slices) {
        if (slice.kind == SliceKind::communication && timeline.classes.at(slice.name).library == "NCCL")
          launched_.emplace(correlation_of(slice, timeline.details), NcclKernel{&slice, thread.process});
      }
    }
    launched_.erase(-1);
  }

  NcclKernels find() {
    NcclKernels found;
    if (launched_.empty()) return found;
    for (const TraceThread& thread : file_.threads) {
      std::vector<NcclBatch> batches = batches_of(thread);
      if (!batches.empty()) add_kernels(thread, batches);
      for (NcclBatch& batch : batches) {
        const std::optional<NcclCall> call = call_of_each_kernel(batch);
        if (!call) continue;
        for (NcclKernel& kernel : batch.kernels)
          found.with_calls.push_back({kernel.slice, std::move(kernel.process), *call});
      }
    }
    found.lacks_payloads = has_calls_ && !has_payloads_;
    return found;
  }

 private:
  /// Nothing for a function that moves no data.
  std::optional<NcclCall> call_of(const Slice& range) {
    const std::string& name = timeline_.names[range.name];
    const auto [collective, is_new] = collectives_.try_emplace(range.name);
    if (is_new) collective->second = collective_of_op(name);
    const std::string& op = collective->second;
    if (op.empty()) return std::nullopt;
    const Details& details = timeline_.details;
    const int64_t bytes =
        details.number(range.details, "Message size [bytes]", details.number(range.details, "Bytes", -1));
    has_calls_ = true;
    has_payloads_ |= bytes >= 0;
    return NcclCall{name, std::string(details.value(range.details, nccl_communicator_key)),
                    std::clamp<int64_t>(bytes, 0, most_nccl_bytes),
                    op == "all-gather" || op == "reduce-scatter" || op == "all-to-all",
                    details.number(range.details, "Peer rank", -1)};
  }

  std::vector<NcclBatch> batches_of(const TraceThread& thread) {
    std::vector<const Slice*> ranges;
    for (const Slice& slice : thread.slices) {
      // PyTorch's own ranges are named as "nccl:all_reduce".
      const std::string& name = timeline_.names[slice.name];
      if (slice.kind == SliceKind::host && name.starts_with("nccl") && !name.starts_with("nccl:"))
        ranges.push_back(&slice);
    }
    std::ranges::stable_sort(ranges, {}, &Slice::start_ns);
    std::vector<NcclBatch> batches;
    std::vector<NcclCall> pending;
    int depth = 0;
    for (const Slice* range : ranges) {
      const std::string& name = timeline_.names[range->name];
      depth = std::max(depth + (name == "ncclGroupStart" ? 1 : name == "ncclGroupEnd" ? -1 : 0), 0);
      if (auto call = call_of(*range)) pending.push_back(std::move(*call));
      if (depth == 0 && !pending.empty()) batches.push_back({range->time(), std::exchange(pending, {})});
    }
    return batches;
  }

  void add_kernels(const TraceThread& thread, std::vector<NcclBatch>& batches) {
    const auto start_of = [](const NcclBatch& batch) { return batch.launching.begin; };
    for (const Slice& launch : thread.slices) {
      const auto kernel = launched_.find(correlation_of(launch, timeline_.details));
      if (kernel == launched_.end()) continue;
      const auto after = std::ranges::upper_bound(batches, launch.start_ns, {}, start_of);
      if (after == batches.begin() || !std::prev(after)->launching.contains(launch.start_ns)) continue;
      std::prev(after)->kernels.push_back(std::move(launched_.extract(kernel).mapped()));
    }
  }

  TraceFile& file_;
  const Timeline& timeline_;
  std::unordered_map<int64_t, NcclKernel> launched_;  ///< NCCL's kernels, by their correlation ids.
  std::unordered_map<uint32_t, std::string> collectives_;
  bool has_calls_ = false;
  bool has_payloads_ = false;
};

}  // namespace

NcclKernels find_nccl_calls(TraceFile& file, const Timeline& timeline) { return NcclCallFinder(file, timeline).find(); }

}  // namespace fusesim
