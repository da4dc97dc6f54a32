#pragma once

#include "fusesim/traces/read/trace_file.hpp"

// The records of one process, common to rocprofv3's JSON and its tables. Times are in nanoseconds.

namespace fusesim {

struct RocprofAgent {
  bool is_gpu = true;
  int number = 0;
  std::string product;
};

struct RocprofRecord {
  Range time;
  uint32_t name = 0;  ///< An index into the timeline's names. A copy is named after its agents.
  int64_t correlation = -1;
  int64_t agent = -1;  ///< The agent that runs a kernel, or a copy's source.
  int64_t target = -1;
  int64_t stream = 0;  ///< The stream, or 0 if the profiler does not know it.
  int64_t queue = 0;   ///< A kernel's queue, or a host call's thread.
  int64_t bytes = 0;
};

struct RocprofProcess {
  std::string id;
  std::string host;
  std::map<int64_t, RocprofAgent> agents;
  std::vector<RocprofRecord> kernels;
  std::vector<RocprofRecord> copies;
  std::vector<RocprofRecord> calls;
};

/// Converts a process to a trace. Returns nothing if it ran no kernel, as with a launcher.
std::optional<TraceFile> trace_of_rocprof(const RocprofProcess& process, const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings);

/// These two recognise a format by the start of the file.
bool is_rocprof_json(std::string_view start);
bool is_rocprof_table(std::string_view start);

/// Both readers return a trace for each process that ran kernels.
std::vector<TraceFile> read_rocprof_json(JsonScanner& json, const std::string& path, Timeline& timeline,
                                         std::vector<std::string>& warnings);
std::vector<TraceFile> read_rocprof_table(const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings);

}  // namespace fusesim
