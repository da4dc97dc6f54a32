#pragma once

#include <map>
#include <optional>

#include "fusesim/traces/read/header.hpp"

// One profiler's file as it was written: processes and threads, not yet ranks and streams.

namespace fusesim {

struct TraceThread {
  std::string process;
  std::string id;
  std::string name;
  std::vector<Slice> slices;  ///< Until they are classified, every kernel has the kind `compute`.

  bool has_work() const;
};

struct TraceDevice {
  int number = 0;       ///< The device's number on its host.
  std::string process;  ///< The process that runs its kernels.
  std::string kind;     ///< "GPU" or "NPU".
};

struct TraceProcess {
  std::string name;
  std::optional<int> rank;  ///< The rank, if the process's events name one.
  std::string label;
  std::optional<TraceDevice> device;  ///< The device that it describes, in files that number their devices.
  std::map<std::string, Counter> counters;

  /// These recognise the three processes that Ascend's profiler has for each NPU.
  bool runs_tasks() const { return name == "Ascend Hardware"; }
  bool lists_collectives() const { return name == "HCCL" || name == "Communication"; }
  bool summarises() const { return name == "Overlap Analysis"; }
};

/// One end of a flow, which viewers draw as an arrow.
struct FlowEnd {
  std::string id;
  size_t thread = 0;
  int64_t time_ns = 0;
  Link::Kind kind = Link::Kind::wait;
  bool is_start = false;
};

/// The rank in a path such as "rank3.json" or "run/rank_3/trace_view.json".
std::optional<int> rank_named_in(const std::string& path);

/// Other profilers' steps are renamed to be as PyTorch's, which the analysis knows.
inline constexpr std::string_view step_prefix = "ProfilerStep#";
std::string step_name(int64_t step);

/// The id that a launch shares with its kernels; -1 if the slice has none.
int64_t correlation_of(const Slice& slice, const Details& details);

struct TraceFile : TraceHeader {
  std::string path;
  std::vector<TraceThread> threads;
  std::map<std::string, TraceProcess> processes;
  std::vector<FlowEnd> flows;
  std::string loss;  ///< Where and why its events end early; "" if they do not.
  bool has_known_categories = false;
  bool is_of_nsight = false;
  bool has_exact_times = false;  ///< If set, kernels that overlap on a queue are not repaired.

  /// Whether the name of one of its processes holds this text.
  bool has_process(std::string_view part) const;
  bool is_of_ascend() const { return has_process("Ascend Hardware"); }
  bool is_of_xla() const { return !has_known_categories && (has_process("/device:") || has_process("/host:CPU")); }
  /// Whether this is a framework's own trace, with ops in place of kernels.
  bool is_plain() const { return !has_known_categories && !is_of_ascend() && !is_of_xla(); }

  bool has_work() const;
  std::optional<int> rank_in_its_name() const { return rank_named_in(path); }
  /// Whether the name of a file or folder may contain the host's name, as profilers' file names do.
  bool may_name_its_host(std::string_view name) const;

  /// The range from the start of the first slice to the end of the last.
  Range time() const;
  void shift(int64_t by_ns);
};

}  // namespace fusesim
