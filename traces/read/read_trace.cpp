#include "fusesim/traces/read/read_trace.hpp"

#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"
#include "fusesim/traces/read/nsight.hpp"
#include "fusesim/traces/read/rocprof.hpp"

namespace fusesim {
namespace {

/// Drops files without device work, such as the profile of a serving engine's front end, which is not a rank.
void drop_files_of_the_host(std::vector<TraceFile>& files, std::vector<std::string>& warnings) {
  if (std::ranges::none_of(files, &TraceFile::has_work)) return;
  std::erase_if(files, [&](const TraceFile& file) {
    if (file.has_work()) return false;
    if (file.rank || file.rank_in_its_name())
      fail(
          "{}: it records no work of a device, unlike the other ranks; profile it with the CUDA activity, or leave it "
          "out",
          file.path);
    warnings.push_back(printable(file.path) + ": it records no work of a device and names no rank, so it is left out");
    return true;
  });
}

void add_bases(std::vector<TraceFile>& files) {
  // The time base comes last in a file, so a file that was cut off has lost it.
  const int64_t base = std::ranges::max_element(files, {}, &TraceFile::base_ns)->base_ns;
  for (TraceFile& file : files) file.shift(file.base_ns == 0 && file.time().begin < base / 2 ? base : file.base_ns);
}

void start_at_zero(std::vector<TraceFile>& files, std::vector<std::string>& warnings) {
  std::vector<int64_t> starts;
  starts.reserve(files.size());
  for (const TraceFile& file : files) starts.push_back(file.is_own ? 0 : file.time().begin);
  constexpr int64_t an_hour = 3'600'000'000'000;
  const auto [earliest, latest] = std::ranges::minmax(starts);
  const bool are_of_one_run = latest - earliest < an_hour;
  if (!are_of_one_run)
    warnings.emplace_back("the files begin more than an hour apart, so each is shown from its own start");
  for (size_t index = 0; index < files.size(); ++index) files[index].shift(are_of_one_run ? -earliest : -starts[index]);
}

}  // namespace

bool looks_like_trace(const std::string& path) {
  constexpr size_t enough = size_t{1} << 20U;
  std::string start;
  try {
    start = start_of_text(path, enough);
  } catch (const Error&) {
    return false;
  }
  if (is_rocprof_json(start) || is_rocprof_table(start) || is_nsight_export(start)) return true;
  const size_t first = start.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || (start[first] != '[' && start[first] != '{')) return false;
  return start.find(start[first] == '[' ? "\"ph\"" : "\"traceEvents\"") != std::string::npos;
}

Timeline read_trace(const std::vector<std::string>& paths, const NamePatterns& patterns,
                    std::vector<std::string>& warnings) {
  Timeline timeline;
  std::vector<TraceFile> files = gather_traces(paths, timeline, warnings);
  for (TraceFile& file : files) {
    classify_slices(file, timeline, patterns, warnings);
    repair_times(file, timeline, warnings);
  }
  drop_files_of_the_host(files, warnings);
  describe_nccl_groups(files, timeline, warnings);
  for (TraceFile& file : files) share_out_host_threads(file, timeline);
  add_bases(files);
  join_cycles(files, warnings);
  start_at_zero(files, warnings);
  describe_job(files, timeline);
  describe_hccl_groups(files, timeline);
  if (timeline.title.empty()) {
    const std::filesystem::path first = std::filesystem::path(paths.front()).lexically_normal();
    timeline.title = printable((first.has_filename() ? first : first.parent_path()).filename().string());
    timeline.title_may_name_a_host =
        std::ranges::any_of(files, [&](const TraceFile& file) { return file.may_name_its_host(timeline.title); });
    if (paths.size() > 1) timeline.title += fmt::format(" and {} more", paths.size() - 1);
  }
  assemble_ranks(files, timeline, warnings);
  align_clocks(timeline, warnings);
  link_by_correlation(timeline);
  return timeline;
}

}  // namespace fusesim
