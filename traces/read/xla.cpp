#include <algorithm>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// Only a device's streams run kernels: its other threads repeat them as ops, modules and steps. A stream may have
/// another name, as "CUPTI overhead", but only its events have correlation ids.
SliceKind kind_on_xla_device(const TraceThread& thread, const Slice& slice, const Timeline& timeline) {
  const std::string& name = timeline.names[slice.name];
  const bool is_on_stream = thread.name.starts_with("Stream #") || correlation_of(slice, timeline.details) >= 0;
  const bool is_bookkeeping = name == "MemoryAlloc" || name == "MemoryFree" || name == "MemoryResidency";
  if (!is_on_stream || is_bookkeeping) return SliceKind::annotation;
  return name.starts_with("Memcpy") || name.starts_with("Memset") ? SliceKind::memory : SliceKind::compute;
}

}  // namespace

void classify_xla(TraceFile& file, Timeline& timeline, std::vector<std::string>& warnings) {
  size_t events = 0;
  for (TraceThread& thread : file.threads) {
    TraceProcess& process = file.processes[thread.process];
    // A "rank" among an event's arguments is one within a clique, and a host has several.
    process.rank.reset();
    const bool is_device = process.name.find("/device:") != std::string::npos;
    events += thread.slices.size();
    for (Slice& slice : thread.slices) {
      if (is_device) {
        slice.kind = kind_on_xla_device(thread, slice, timeline);
      } else if (const int64_t step = timeline.details.number(slice.details, "step_num", -1); step >= 0) {
        slice.name = timeline.names.add(step_name(step));
      }
    }
  }
  if (!file.has_process("/device:GPU") && !file.has_work())
    warnings.push_back(printable(file.path) + ": XLA ran on a CPU or a TPU, and only its work on GPUs is analysed");
  // Older and newer versions of XLA stop at these counts, and leave no mark.
  if (events == 1'000'000 || events == 5'000'000)
    warnings.push_back(fmt::format(
        "{}: XLA kept only the first {} events; profile fewer steps, or raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS",
        printable(file.path), events));
}

}  // namespace fusesim
