#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/nsight_tables.hpp"

namespace fusesim {
namespace {

struct NsightGpu {
  std::string name;
  double bytes = 0;
};

void read_gpus(NsightTables& tables) {
  std::map<int64_t, NsightGpu> gpus;
  std::map<int64_t, int64_t> usual_numbering;
  tables.database.scan("TARGET_INFO_GPU", {"id", "name", "totalMemory", "cuDevice"}, [&](const SqliteFile::Row& row) {
    const int64_t id = row.integer(0).value_or(0);
    constexpr size_t longest_gpu_name = 200;
    gpus[id] = {std::string(trim(printable(row.text(1).substr(0, longest_gpu_name)))),
                static_cast<double>(std::max<int64_t>(row.integer(2).value_or(0), 0))};
    usual_numbering[row.integer(3).value_or(id)] = id;
  });
  // Each process numbers the GPUs that CUDA_VISIBLE_DEVICES leaves it.
  std::map<int64_t, std::map<int64_t, int64_t>> numberings;
  tables.database.scan("TARGET_INFO_CUDA_DEVICE", {"pid", "cudaId", "gpuId"}, [&](const SqliteFile::Row& row) {
    if (const auto gpu = row.integer(2)) numberings[row.integer(0).value_or(0)][row.integer(1).value_or(0)] = *gpu;
  });
  for (auto& [key, process] : tables.processes) {
    const bool has_numbering = numberings.contains(process.pid);
    const std::map<int64_t, int64_t>& numbering = has_numbering ? numberings.at(process.pid) : usual_numbering;
    process.file.visible_devices = static_cast<int>(numbering.size());
    for (const auto& [device, id] : process.devices) {
      const int64_t gpu = numbering.contains(device) ? numbering.at(device) : device;
      // Ranks follow CUDA's numbers, unless each sees only its own GPU.
      const int64_t number = has_numbering && numbering.size() == 1 && device == 0 ? gpu : device;
      process.file.processes[id].device = {count_of_ranks_in(std::to_string(number)).value_or(0), id, "GPU"};
      if (const auto known = gpus.find(gpu); known != gpus.end()) {
        process.file.device = known->second.name;
        process.file.device_bytes = known->second.bytes;
      }
    }
  }
}

/// Reads the rank that a launcher gave to nsys, from its environment as "NAME=value;NAME=value".
void read_launchers_rank(std::string_view environment, TraceFile& file) {
  const std::string text = fmt::format(";{}", environment);
  const auto variable = [&](std::string_view name) {
    const size_t at = text.find(fmt::format(";{}=", name));
    return at == std::string::npos ? std::nullopt : count_of_ranks_in(text.substr(at + name.size() + 2));
  };
  // A batch script has SLURM_PROCID and SLURM_NTASKS too, although it is no rank.
  constexpr std::array launchers{std::pair{"RANK", "WORLD_SIZE"},
                                 std::pair{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                 std::pair{"PMI_RANK", "PMI_SIZE"}, std::pair{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (const auto& [rank_variable, size_variable] : launchers) {
    const std::optional<int> rank = variable(rank_variable);
    const int size = variable(size_variable).value_or(0);
    if (!rank || size < 2 || *rank >= size) continue;
    file.rank = rank;
    file.world_size = size;
    return;
  }
}

void read_host(NsightTables& tables) {
  std::string host;
  std::string environment;
  tables.database.scan("TARGET_INFO_SYSTEM_ENV", {"name", "value"}, [&](const SqliteFile::Row& row) {
    constexpr size_t longest_host_name = 255;
    const std::string_view name = row.text(0);
    if (name == "Hostname") host = row.text(1).substr(0, longest_host_name);
    if (name == "DeviceEnvironment") environment = row.text(1);
  });
  for (auto& [key, process] : tables.processes) {
    process.file.host = host;
    // With several GPUs in an export, the launcher's rank is that of a node.
    if (tables.processes.size() == 1 && process.devices.size() == 1) read_launchers_rank(environment, process.file);
  }
}

}  // namespace

void read_nsight_target(NsightTables& tables) {
  read_gpus(tables);
  read_host(tables);
  tables.database.scan("MPI_RANKS", {"globalTid", "rank"}, [&](const SqliteFile::Row& row) {
    NsightProcess* process = tables.find_process(row.integer(0));
    if (process != nullptr && process->devices.size() == 1 && !process->file.rank)
      process->file.rank = count_of_ranks_in(std::to_string(row.integer(1).value_or(-1)));
  });
  tables.database.scan("ThreadNames", {"globalTid", "nameId"}, [&](const SqliteFile::Row& row) {
    constexpr size_t longest_thread_name = 100;
    const int64_t id = row.integer(0).value_or(0);
    NsightProcess* process = tables.find_process(id);
    const std::string name = printable(tables.string(row.integer(1)).substr(0, longest_thread_name));
    if (process == nullptr || name.empty() || !process->host_threads.contains(id)) return;
    TraceThread& thread = process->file.threads[process->host_threads.at(id)];
    thread.name = fmt::format("thread {} ({})", thread.id, name);
  });
}

}  // namespace fusesim
