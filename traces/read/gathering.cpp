#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"
#include "fusesim/traces/read/nsight.hpp"
#include "fusesim/traces/read/profile_folders.hpp"
#include "fusesim/traces/read/read_trace.hpp"
#include "fusesim/traces/read/unread_formats.hpp"

namespace fusesim {
namespace {

/// A file's name without its digits, which is the same for all ranks of a run.
std::string name_pattern(const std::string& path) {
  std::string name = std::filesystem::path(path).filename();
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return name;
}

/// Whether a file that does not look like a trace is one that was cut off before its events.
bool is_truncated_trace(const std::string& path, const std::set<std::string>& name_patterns) {
  const std::string name = lower_case(std::filesystem::path(path).filename().string());
  if (!name.ends_with(".json") && !name.ends_with(".json.gz")) return false;
  constexpr size_t enough = size_t{1} << 16U;
  const std::string start = start_of_text(path, enough);
  const std::string_view text = trim(start);
  if (text.find("\"deviceProperties\"") != std::string_view::npos) return true;
  const bool has_a_trace_name =
      matches(name, "rank") || matches(name, "trace") || name_patterns.contains(name_pattern(path));
  const bool is_closed =
      text.find_first_of("}]", text.size() - std::min<size_t>(text.size(), 2)) != std::string_view::npos;
  return has_a_trace_name && start.size() < enough / 2 && !is_closed;
}

/// Fails, and names an unsupported format if the folder has one. Databases go first, since they give better advice.
[[noreturn]] void refuse_folder(const std::string& folder, std::vector<std::string> paths) {
  std::ranges::stable_partition(paths, [](const std::string& path) { return path.ends_with(".db"); });
  for (const std::string& path : paths) refuse_unread_format(path);
  fail("{}: the folder holds no Chrome trace that can be read", folder);
}

bool holds_nsight_export(const std::string& path) {
  constexpr size_t enough = size_t{1} << 16U;
  // A pipe cannot be opened again.
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && is_nsight_export(start_of_text(path, enough));
}

/// Fails if a rank's profile is only in a format that is not read, and so would be missed. Side files are not `others`.
void require_all_exported(const std::vector<std::string>& profiles, const std::vector<std::string>& others) {
  const bool are_of_nsight = holds_nsight_export(profiles.front());
  const bool are_of_xla =
      profiles.front().ends_with(".trace.json.gz") && profiles.front().find(".pt.trace.json") == std::string::npos;
  for (const std::string& path : others) {
    if (std::filesystem::path(path).filename().string().starts_with("ascend_pytorch_profiler") ||
        (are_of_nsight && (is_nsight_report(path) || path.ends_with(".sqlite"))) || (are_of_xla && is_xplane(path)))
      refuse_unread_format(path);
  }
}

class Gatherer {
 public:
  Gatherer(Timeline& timeline, std::vector<std::string>& warnings) : timeline_(timeline), warnings_(warnings) {}

  void add_file(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) == 0 && !seen_.emplace(status.st_dev, status.st_ino).second) {
      warnings_.push_back(printable(path) + ": this file is given twice, and is read once");
      return;
    }
    std::vector<TraceFile> read = read_events(path, timeline_, warnings_);
    if (read.empty()) leave_out_idle(path);
    std::ranges::move(read, std::back_inserter(files_));
  }

  void add_folder(const std::string& folder) {
    std::vector<std::string> profiles;
    std::vector<std::string> own;
    std::vector<std::string> paths = files_below(folder);
    const std::vector<std::string> all = paths;
    std::erase_if(paths, is_side_file);
    std::set<std::string> traces;
    std::set<std::string> name_patterns;
    for (const std::string& path : paths) {
      if (!looks_like_trace(path)) continue;
      traces.insert(path);
      name_patterns.insert(name_pattern(path));
    }
    for (const std::string& path : paths) {
      if (traces.contains(path) || is_truncated_trace(path, name_patterns))
        (looks_like_own_trace(path) ? own : profiles).push_back(path);
    }
    if (profiles.empty()) profiles.swap(own);
    if (profiles.empty()) refuse_folder(folder, all);
    leave_out_second_profiler(profiles);
    std::erase_if(paths, [&](const std::string& path) { return traces.contains(path); });
    require_all_exported(profiles, paths);
    for (const std::string& path : own)
      warnings_.push_back(printable(path) +
                          ": fusesim wrote it, so it is none of the profile's ranks, and is left out");
    for (const std::string& path : profiles) add_file(path);
  }

  std::vector<TraceFile> finish() && {
    if (files_.empty()) throw Error(no_kernels_);
    for (size_t index = 0; files_.size() > 1 && index < files_.size(); ++index) {
      const TraceFile& file = files_[index];
      // Without this rank's events, the time that others wait for it would count as transfer time.
      if (!file.loss.empty())
        fail("{}, so its rank cannot be set beside the others; get the whole file, or leave it out", file.loss);
      if (file.is_own)
        fail("{}: fusesim wrote it, and it is a whole run; give it alone, or compare it with view --against",
             file.path);
    }
    return std::move(files_);
  }

 private:
  /// Two profilers' files in one folder are of two runs, since only one at a time can trace CUDA.
  void leave_out_second_profiler(std::vector<std::string>& profiles) {
    const auto exports = std::ranges::stable_partition(profiles, std::not_fn(holds_nsight_export));
    if (exports.empty() || exports.size() == profiles.size()) return;
    warnings_.push_back(printable(exports.front()) +
                        ": the folder also holds another profiler's traces, so Nsight's exports are left out");
    profiles.erase(exports.begin(), exports.end());
  }

  /// Skips a file without kernels, as profilers write for a launcher. Fails if the file names a rank.
  void leave_out_idle(const std::string& path) {
    no_kernels_ = fmt::format(
        "{}: it records no kernels; run {}", printable(path),
        holds_nsight_export(path) ? "`nsys profile` with --trace=cuda,nvtx" : "rocprofv3 with --kernel-trace");
    if (rank_named_in(path)) throw Error(no_kernels_);
    warnings_.push_back(printable(path) + ": it records no kernels and names no rank, so it is left out");
  }

  std::string no_kernels_;
  Timeline& timeline_;
  std::vector<std::string>& warnings_;
  std::vector<TraceFile> files_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

bool looks_like_own_trace(const std::string& path) {
  constexpr size_t enough = 256;
  const std::string start = start_of_text(path, enough);
  return start.find("\"fusesim\":") != std::string::npos;
}

std::vector<TraceFile> gather_traces(const std::vector<std::string>& paths, Timeline& timeline,
                                     std::vector<std::string>& warnings) {
  Gatherer gatherer(timeline, warnings);
  for (const std::string& path : paths) {
    std::error_code ignored;
    std::filesystem::is_directory(path, ignored) ? gatherer.add_folder(path) : gatherer.add_file(path);
  }
  return std::move(gatherer).finish();
}

}  // namespace fusesim
