#include <algorithm>
#include <set>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"
#include "fusesim/traces/read/nccl_calls.hpp"

namespace fusesim {
namespace {

/// A traced GPU, by its host and its process.
using TracedGpu = std::pair<std::string, std::string>;

struct Communicator {
  int size = 0;  ///< 0 unless its creation was traced.
  std::set<TracedGpu> users;
  std::map<const TraceFile*, int> ranks;
};

using Communicators = std::map<std::string, Communicator>;

/// Reads the ranges that give a communicator's size. That of ncclCommSplit gives only the parent's.
void read_creations(const TraceFile& file, const Timeline& timeline, Communicators& communicators) {
  for (const TraceThread& thread : file.threads) {
    for (const Slice& slice : thread.slices) {
      const std::string& name = timeline.names[slice.name];
      if (!name.starts_with("ncclCommInit") && name != "ncclCommDestroy") continue;
      const auto value = [&](std::string_view key) { return timeline.details.value(slice.details, key); };
      const auto size = count_of_ranks_in(value(value("No. of ranks").empty() ? "No. of devices" : "No. of ranks"));
      // A communicator that is created without blocking may have no id yet.
      if (!size || value(nccl_communicator_key).empty() || value(nccl_communicator_key) == "0") continue;
      Communicator& communicator = communicators[std::string(value(nccl_communicator_key))];
      communicator.size = *size;
      if (const auto rank = count_of_ranks_in(value("Rank")); rank && *rank < *size) communicator.ranks[&file] = *rank;
    }
  }
}

/// Takes the ranks from the largest communicator that holds every process, if each process has one GPU.
void number_by_world(std::vector<TraceFile>& files, const Communicators& communicators, size_t gpus) {
  const Communicator* world = nullptr;
  for (const auto& [id, each] : communicators) {
    if (each.ranks.size() == files.size() && (world == nullptr || each.size > world->size)) world = &each;
  }
  if (world == nullptr || gpus != files.size()) return;
  for (TraceFile& file : files) {
    if (!file.rank) file.rank = world->ranks.at(&file);
    file.world_size = std::max(file.world_size, world->size);
  }
}

/// Gives a kernel the details that PyTorch's profiler would.
void record_call(const NcclKernel& kernel, int64_t ranks, bool ranks_are_known, Details& details) {
  const NcclCall& call = kernel.call;
  std::vector<std::pair<std::string, std::string>> entry;
  for (const auto& [key, value] : details.all(kernel.slice->details)) entry.emplace_back(key, value);
  entry.insert(entry.end(), {{"Collective name", call.op}, {"Process Group Name", call.communicator}});
  const bool has_size = ranks_are_known || ranks > 1;
  if (has_size) entry.emplace_back(ranks_are_known ? "Group size" : "Assumed group size", std::to_string(ranks));
  if (has_size || !call.counts_a_block) {
    const std::string whole = std::to_string(call.bytes * (call.counts_a_block ? ranks : 1));
    entry.insert(entry.end(),
                 {{call.op == "ncclAllGather" ? "Out msg nelems" : "In msg nelems", whole}, {"dtype", "Byte"}});
  }
  if (call.peer >= 0) entry.emplace_back(call.op == "ncclSend" ? "Dst Rank" : "Src Rank", std::to_string(call.peer));
  details.drop_entry();
  for (const auto& [key, value] : entry) details.put(key, value);
  kernel.slice->details = details.finish_entry();
}

}  // namespace

void describe_nccl_groups(std::vector<TraceFile>& files, Timeline& timeline, std::vector<std::string>& warnings) {
  Communicators communicators;
  std::set<TracedGpu> gpus;
  std::vector<NcclKernel> kernels;
  const TraceFile* without_payloads = nullptr;
  for (TraceFile& file : files) {
    if (!file.is_of_nsight) continue;
    for (const auto& [id, process] : file.processes) {
      if (process.device) gpus.emplace(file.host, id);
    }
    read_creations(file, timeline, communicators);
    NcclKernels found = find_nccl_calls(file, timeline);
    if (found.lacks_payloads) without_payloads = &file;
    for (NcclKernel& kernel : found.with_calls) {
      communicators[kernel.call.communicator].users.emplace(file.host, kernel.process);
      kernels.push_back(std::move(kernel));
    }
  }
  if (without_payloads != nullptr)
    warnings.push_back(printable(without_payloads->path) +
                       ": NCCL's ranges carry no sizes; export with `nsys export --type=sqlite --include-json=true`");
  number_by_world(files, communicators, gpus.size());
  const bool traces_all_ranks =
      std::ranges::max_element(files, {}, &TraceFile::world_size)->world_size == std::ssize(gpus);
  for (const NcclKernel& kernel : kernels) {
    const Communicator& communicator = communicators.at(kernel.call.communicator);
    record_call(kernel, communicator.size > 0 ? communicator.size : std::ssize(communicator.users),
                communicator.size > 0 || (traces_all_ranks && !kernel.call.communicator.empty()), timeline.details);
  }
}

}  // namespace fusesim
