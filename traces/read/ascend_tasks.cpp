#include <algorithm>
#include <charconv>
#include <set>

#include "fusesim/traces/read/assembly.hpp"

// Ascend's events have no category. Each NPU has a process of tasks, one of collectives with their sub-tasks, and one
// with the profiler's own summary.

namespace fusesim {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

/// The union of some slices' time ranges.
class Cover {
 public:
  explicit Cover(std::vector<Range> times) {
    std::ranges::sort(times, {}, &Range::begin);
    for (const Range time : times) {
      if (parts_.empty() || time.begin > parts_.back().end + rounding_ns) parts_.push_back(time);
      parts_.back().end = std::max(parts_.back().end, time.end);
    }
  }

  bool empty() const { return parts_.empty(); }

  bool meets(Range time) const {
    const auto part = std::ranges::upper_bound(parts_, time.begin, {}, &Range::end);
    return part != parts_.end() && part->begin <= std::max(time.begin, time.end - 1);
  }

  bool holds(Range time) const {
    const auto part = std::ranges::lower_bound(parts_, time.end - rounding_ns, {}, &Range::end);
    return part != parts_.end() && part->begin <= time.begin + rounding_ns;
  }

 private:
  /// Older versions write times as doubles, which resolve 0.25 us.
  static constexpr int64_t rounding_ns = 500;
  std::vector<Range> parts_;
};

/// Parses a process id. Its bits from 10 up are the host's process id, and its low five bits are the NPU's number.
int64_t number_of_process(const std::string& id) {
  int64_t number = 0;
  std::from_chars(id.data(), id.data() + id.size(), number);
  return std::max<int64_t>(number, 0);
}

/// The NPU's number, from the label or else from the id. Older profilers leave it out of the label.
int npu_of(const std::string& id, const TraceProcess& process) {
  constexpr std::string_view word = "NPU ";
  const auto labelled =
      process.label.starts_with(word) ? count_of_ranks_in(process.label.substr(word.size())) : std::nullopt;
  return labelled.value_or(static_cast<int>(number_of_process(id) % 32));
}

void assign_npus(TraceFile& file) {
  std::map<int, std::map<int64_t, std::string>> hardware;
  for (const auto& [id, process] : file.processes) {
    if (process.runs_tasks()) hardware[npu_of(id, process)].try_emplace(number_of_process(id) / 1024, id);
  }
  for (auto& [id, process] : file.processes) {
    const bool is_of_an_npu =
        process.runs_tasks() || process.lists_collectives() || process.summarises() || process.label.starts_with("NPU");
    const auto npu = hardware.size() == 1 ? hardware.begin() : hardware.find(npu_of(id, process));
    if (!is_of_an_npu || npu == hardware.end()) continue;
    // In a file merged from several hosts, an NPU's number occurs once for each host.
    const auto same_host = npu->second.find(number_of_process(id) / 1024);
    const std::string& nearest = (same_host == npu->second.end() ? npu->second.begin() : same_host)->second;
    process.device = TraceDevice{npu->first, process.runs_tasks() ? id : nearest, "NPU"};
  }
}

class NpuClassifier {
 public:
  NpuClassifier(const TraceFile& file, std::vector<TraceThread*> threads, const Timeline& timeline)
      : file_(file), threads_(std::move(threads)), timeline_(timeline) {}

  void classify() {
    const Cover calls = cover_of([&](const TraceThread& thread, const Slice& slice) {
      return is_collective(thread, slice) && !is_on_the_aicpu(slice);
    });
    const Cover computing = cover_of([&](const TraceThread& thread, const Slice& slice) {
      return process_of(thread).summarises() && name_of(slice) == "Computing";
    });
    for_each([&](const TraceThread& thread, Slice& slice) {
      if (process_of(thread).summarises()) slice.kind = SliceKind::annotation;
      if (!process_of(thread).lists_collectives()) return;
      // A collective that the AI CPU drives is listed twice, but a fused kernel's is listed only under the AI CPU.
      const bool counts = is_collective(thread, slice) && !(is_on_the_aicpu(slice) && calls.meets(slice.time()));
      slice.kind = counts ? kind_of_collective(slice) : SliceKind::annotation;
      if (counts) collective_names_.insert(slice.name);
    });
    const Cover listed =
        cover_of([&](const TraceThread& thread, const Slice& slice) { return is_collective(thread, slice); });
    for_each([&](const TraceThread& thread, Slice& slice) {
      if (!process_of(thread).runs_tasks()) return;
      if (drives_a_collective(slice)) {
        slice.kind = listed.meets(slice.time()) ? SliceKind::annotation : kind_of_collective(slice);
      } else {
        slice.kind = kind_of_task(slice, computing);
      }
    });
  }

 private:
  const TraceProcess& process_of(const TraceThread& thread) const { return file_.processes.at(thread.process); }
  const std::string& name_of(const Slice& slice) const { return timeline_.names[slice.name]; }
  std::string_view type_of(const Slice& slice) const { return timeline_.details.value(slice.details, "Task Type"); }

  template <typename Visit>
  void for_each(const Visit& visit) {
    for (TraceThread* thread : threads_) {
      for (Slice& slice : thread->slices) visit(*thread, slice);
    }
  }

  template <typename Takes>
  Cover cover_of(const Takes& takes) {
    std::vector<Range> times;
    for_each([&](const TraceThread& thread, const Slice& slice) {
      if (takes(thread, slice)) times.push_back(slice.time());
    });
    return Cover(std::move(times));
  }

  bool is_collective(const TraceThread& thread, const Slice& slice) const {
    return process_of(thread).lists_collectives() &&
           (thread.name.ends_with("Communication") || name_of(slice).starts_with("hcom_")) &&
           timeline_.details.value(slice.details, "src rank").empty();
  }

  bool is_on_the_aicpu(const Slice& slice) const { return name_of(slice).find("AicpuKernel") != std::string::npos; }

  /// HCCL's own calls stay `compute` here. The table of kernel names classifies them later, so users can override it.
  SliceKind kind_of_collective(const Slice& slice) const {
    return name_of(slice).starts_with("hcom_") ? SliceKind::compute : SliceKind::communication;
  }

  bool drives_a_collective(const Slice& task) const {
    const std::string& name = name_of(task);
    return name.starts_with("hcom_") || name.ends_with("AicpuKernel") || name.ends_with("AivKernel") ||
           collective_names_.contains(task.name) || starts_with_any(type_of(task), {"COMMUNICATION", "HCCL"});
  }

  /// Task types change between versions, and "Other" may be anything, so the profiler's summary decides unknown types.
  SliceKind kind_of_task(const Slice& task, const Cover& computing) const {
    const std::string_view type = type_of(task);
    const auto is_one_of = [&](std::initializer_list<std::string_view> starts) {
      return starts_with_any(type, starts) || starts_with_any(name_of(task), starts);
    };
    if (starts_with_any(type, {"AI_", "AIC", "AIV", "MIX_", "DSA", "KERNEL_"})) return SliceKind::compute;
    if (is_one_of({"MEMCPY", "MEMSET", "PCIE_DMA", "SDMA_SQE"})) return SliceKind::memory;
    const bool is_of_the_runtime = type.empty() || type.ends_with("_SQE") ||
                                   is_one_of({"EVENT_", "NOTIFY_", "Notify", "WRITE_VALUE", "Write Value", "MEM_WAIT",
                                              "MEM_WRITE", "MODEL_", "STREAM_", "LABEL_", "PROFIL", "PLACE_HOLDER",
                                              "MAINTENANCE", "SDMA", "RDMA", "Reduce_Inline", "CMO", "CCU", "UB"});
    return !is_of_the_runtime && (computing.empty() || computing.holds(task.time())) ? SliceKind::compute
                                                                                     : SliceKind::annotation;
  }

  const TraceFile& file_;
  std::vector<TraceThread*> threads_;
  const Timeline& timeline_;
  std::set<uint32_t> collective_names_;
};

}  // namespace

void classify_ascend(TraceFile& file, const Timeline& timeline) {
  assign_npus(file);
  std::map<std::string, std::vector<TraceThread*>> by_npu;
  for (TraceThread& thread : file.threads) {
    const std::optional<TraceDevice>& device = file.processes.at(thread.process).device;
    by_npu[device ? device->process : ""].push_back(&thread);
  }
  for (auto& [process, threads] : by_npu) NpuClassifier(file, std::move(threads), timeline).classify();
}

}  // namespace fusesim
