#include "fusesim/traces/read/nsight.hpp"

#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/nsight_tables.hpp"

namespace fusesim {

bool is_nsight_export(std::string_view start) {
  // The table of strings is the first that Nsight defines.
  return is_sqlite(start) && start.find("StringIds") != std::string_view::npos;
}

std::vector<TraceFile> read_nsight_export(const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings) {
  for (const char* ending : {"-journal", "-wal"}) {
    std::error_code error;
    if (std::filesystem::file_size(path + ending, error) > 0 && !error)
      warnings.push_back(fmt::format("{0}: a program is still writing it, and its changes in {0}{1} are not read",
                                     printable(path), ending));
  }
  NsightTables tables(path, timeline);
  timeline.details.drop_entry();
  read_cuda_tables(tables, warnings);
  if (tables.processes.empty() && tables.timeless > 0)
    fail("{}: none of its kernels has a possible start and end; export it again", path);
  read_nvtx_ranges(tables);
  read_nsight_target(tables);
  if (tables.timeless > 0)
    warnings.push_back(
        fmt::format("{}: {} records have no possible time, and were passed over", printable(path), tables.timeless));

  std::vector<TraceFile> files;
  files.reserve(tables.processes.size());
  for (auto& [id, process] : tables.processes) {
    TraceFile& file = files.emplace_back(std::move(process.file));
    file.path = path;
    file.is_of_nsight = file.has_known_categories = file.has_exact_times = true;
  }
  return files;
}

}  // namespace fusesim
