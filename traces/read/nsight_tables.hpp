#pragma once

#include <unordered_map>

#include "fusesim/traces/read/sqlite_file.hpp"
#include "fusesim/traces/read/trace_file.hpp"

// What the readers of an Nsight Systems export's tables share. Each function at the end has its own file.

namespace fusesim {

/// A global id packs the machine, the process and the thread, with 24 bits for each of the last two.
inline constexpr int64_t nsight_ids = int64_t{1} << 24;

struct NsightProcess {
  int64_t pid = 0;
  TraceFile file;
  std::map<int64_t, std::string> devices;                 ///< For each CUDA device with kernels, its process in `file`.
  std::map<std::pair<int64_t, int64_t>, size_t> streams;  ///< The threads of `file`, by stream and device.
  std::map<int64_t, size_t> host_threads;                 ///< Likewise, by global id.
  int64_t last_ns = 0;                                    ///< The end of its last CUDA call or work.
};

class NsightTables {
 public:
  NsightTables(const std::string& source, Timeline& target);

  /// An entry of the table of strings; "" if there is none.
  std::string_view string(std::optional<int64_t> id) const;

  /// The time in a row's first two columns, since 1970. Counts the row as `timeless` if it has no possible time.
  std::optional<Range> time_of(const SqliteFile::Row& row);
  std::optional<int64_t> since_1970(std::optional<int64_t> time_ns) const;

  /// The process of a global process or thread id; null if it ran no kernel.
  NsightProcess* find_process(std::optional<int64_t> global_id);
  NsightProcess& add_process(std::optional<int64_t> global_id);

  size_t add_thread(NsightProcess& process, TraceThread thread);
  std::vector<Slice>& host_slices(NsightProcess& process, int64_t global_thread);

  std::string path;
  SqliteFile database;
  Timeline& timeline;
  std::map<int64_t, NsightProcess> processes;
  int64_t timeless = 0;

 private:
  std::unordered_map<int64_t, std::string> strings_;
  int64_t session_start_ns_ = 0;
  size_t threads_ = 0;
};

/// Adds the kernels, copies and CUDA calls, and the waits between streams.
void read_cuda_tables(NsightTables& tables, std::vector<std::string>& warnings);

/// Adds the NVTX ranges to the host's threads.
void read_nvtx_ranges(NsightTables& tables);

/// Adds the names of the host, the GPUs and the threads, and the ranks.
void read_nsight_target(NsightTables& tables);

}  // namespace fusesim
