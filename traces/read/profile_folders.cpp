#include "fusesim/traces/read/profile_folders.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/header.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view output_of_torch = "ASCEND_PROFILER_OUTPUT";
constexpr std::string_view output_of_msprof = "mindstudio_profiler_output";

fs::path whole_path(const std::string& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored).lexically_normal();
}

/// The path of the file or of its gzipped form; "" if neither exists.
std::string existing(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) ? path : fs::exists(path + ".gz", ignored) ? path + ".gz" : "";
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

bool is_whole_timeline(const std::string& name) {
  return name.starts_with("msprof") && !name.starts_with("msprof_tx") &&
         (name.ends_with(".json") || name.ends_with(".json.gz"));
}

/// Whether `path` is a side file of a trace_view.json. `entry` is `path` itself or a folder above it.
bool is_beside_trace_view(const fs::path& path, const fs::path& entry) {
  const std::string name = entry.filename();
  const bool is_of_the_profiler = name == output_of_torch || name == "FRAMEWORK" || name.starts_with("PROF_") ||
                                  name.starts_with("profiler_") || entry.parent_path().string().ends_with("_ascend_pt");
  if (!is_of_the_profiler) return false;
  const std::string trace = existing(entry.parent_path() / output_of_torch / "trace_view.json");
  return !trace.empty() && path != trace;
}

bool is_beside_msprof_timeline(const fs::path& path, const fs::path& entry) {
  const std::string name = entry.filename();
  // Older versions write a timeline for each kind of event beside the whole one.
  const bool is_output = name == output_of_msprof || name == "timeline";
  if (is_whole_timeline(path.filename()) || (!is_output && !name.starts_with("PROF_"))) return false;
  return std::ranges::any_of(names_in(is_output ? entry : entry / output_of_msprof), is_whole_timeline);
}

bool is_folder_of_a_rank(const std::string& name) {
  const std::string lower = lower_case(name);
  const std::string word = lower.substr(0, lower.find_last_not_of("-_0123456789") + 1);
  const bool is_numbered = word.size() < lower.size() &&
                           (word.ends_with("rank") || word.ends_with("worker") || word == "device" || word == "npu");
  return is_numbered || name == "timeline" || name.starts_with("PROF_") || name.ends_with("_ascend_pt") ||
         name.ends_with("_ascend_ms");
}

void read_parallel_groups(const Json& metadata, TraceHeader& header) {
  if (!metadata.contains("parallel_group_info")) return;
  for (const auto& [name, group] : metadata["parallel_group_info"].items()) {
    RankGroup ranks;
    for (const Json& rank : group.at("global_ranks")) {
      const std::optional<int> number = count_of_ranks_in(flag_text(rank));
      if (!number) fail("the group '{}' has an impossible rank", printable(name));
      ranks.push_back(*number);
      header.world_size = std::max(header.world_size, *number + 1);
    }
    header.groups[name] = std::move(ranks);
  }
}

}  // namespace

bool is_nsight_report(const std::string& path) { return path.ends_with(".nsys-rep") || path.ends_with(".qdrep"); }

bool is_xplane(const std::string& path) { return path.ends_with(".xplane.pb"); }

bool is_side_file(const std::string& path) {
  const fs::path file = whole_path(path);
  for (fs::path entry = file; entry.has_relative_path(); entry = entry.parent_path()) {
    if (is_beside_trace_view(file, entry) || is_beside_msprof_timeline(file, entry)) return true;
  }
  if (is_nsight_report(path)) return !existing(fs::path(path).replace_extension(".sqlite")).empty();
  if (file.filename() == "perfetto_trace.json.gz")
    return std::ranges::any_of(names_in(file.parent_path()),
                               [](const std::string& name) { return name.ends_with(".trace.json.gz"); });
  if (is_xplane(path)) return !existing(path.substr(0, path.rfind("xplane.pb")) + "trace.json").empty();
  // Among rocprofv3's formats, the JSON is preferred, and then the table of kernels.
  for (const std::string_view ending :
       {"kernel_trace.csv", "agent_info.csv", "memory_copy_trace.csv", "results.db", "results.pftrace"}) {
    if (!path.ends_with(ending)) continue;
    const std::string start = path.substr(0, path.size() - ending.size());
    return !existing(start + "results.json").empty() ||
           (ending != "kernel_trace.csv" && !existing(start + "kernel_trace.csv").empty());
  }
  return false;
}

std::string folder_of_run(const std::string& path) {
  fs::path folder = whole_path(path).parent_path();
  const std::string name = folder.filename();
  if (name == output_of_torch || name == output_of_msprof) folder = folder.parent_path().parent_path();
  while (is_folder_of_a_rank(folder.filename())) folder = folder.parent_path();
  return folder;
}

void read_ascend_metadata(const std::string& path, TraceHeader& header) {
  const fs::path output = whole_path(path).parent_path();
  if (output.filename() != output_of_torch) return;
  constexpr std::string_view before_rank = "profiler_info_";
  for (const std::string& name : names_in(output.parent_path())) {
    if (name.starts_with(before_rank)) header.rank = count_of_ranks_in(name.substr(before_rank.size()));
  }
  const std::string metadata = existing(output.parent_path() / "profiler_metadata.json");
  if (metadata.empty()) return;
  constexpr size_t largest_metadata = size_t{16} << 20U;
  const std::string text = read_text_file(metadata, largest_metadata);
  if (text.find("parallel_group_info") == std::string::npos) return;
  at_place(metadata, [&] { read_json(text, [&](const Json& document) { read_parallel_groups(document, header); }); });
}

std::string beside_kernel_table(const std::string& path, const std::string& name) {
  const size_t at = path.rfind("kernel_trace.csv");
  return at == std::string::npos ? "" : existing(path.substr(0, at) + name);
}

}  // namespace fusesim
