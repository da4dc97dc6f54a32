#include "fusesim/traces/read/unread_formats.hpp"

#include <algorithm>
#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/profile_folders.hpp"
#include "fusesim/traces/read/sqlite_file.hpp"

namespace fusesim {
namespace {

constexpr std::string_view ascend_export =
    "export its timeline with `msprof --export=on --type=text --output=PROF_FOLDER`, or profile with torch_npu's "
    "export_type=ExportType.Text, which writes trace_view.json";
constexpr std::string_view rocpd_export =
    "export it with `rocpd convert -i FILE --output-format csv`, and give the kernel_trace.csv; or run rocprofv3 with "
    "--output-format json";
constexpr std::string_view nsight_export =
    "export the report with `nsys export --type=sqlite --include-json=true REPORT`, and give the .sqlite; if nsys does "
    "not know --include-json, leave that out";
constexpr std::string_view xplane_export =
    "give the .trace.json.gz beside it, or write one with `pip install xprof` and `python -c \"from xprof.convert "
    "import "
    "raw_to_tool_data as r; open('xla.json', 'w').write(r.xspace_to_tool_data(['FILE'], 'trace_viewer', {})[0])\"`";

bool holds_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

/// Identifies an SQLite database by the table definitions at its start, or else by its name.
std::string describe_database(const std::string& name, std::string_view start) {
  std::string ascend_database =
      fmt::format("a database of Ascend's profiler, as MindStudio Insight (msinsight) opens; {}", ascend_export);
  std::string rocprof_database = fmt::format("rocprofv3's rocpd database; {}", rocpd_export);
  std::string nsight_database = fmt::format("no whole export of Nsight Systems; {}", nsight_export);
  if (holds_any(start, {"rocpd_"})) return rocprof_database;
  if (holds_any(start, {"StringTable"}) || name.ends_with(".nvvp") || name.ends_with(".nvprof"))
    return "a profile of nvprof, which has no converter; profile with `nsys profile --trace=cuda,nvtx`";
  if (holds_any(start, {"CUPTI_ACTIVITY"})) return nsight_database;
  if (holds_any(start, {"STRING_IDS", "COMMUNICATION_OP", "NPU_INFO"}) ||
      holds_any(name, {"ascend", "msprof", "insight", "analysis.db"}))
    return ascend_database;
  if (name.ends_with("results.db")) return rocprof_database;
  if (name.ends_with(".sqlite")) return nsight_database;
  return fmt::format("an SQLite database. If it is msprof's or msinsight's, {}. If it is rocprofv3's, {}",
                     ascend_export, rocpd_export);
}

/// Identifies a profiler's side table; "" for any other table.
std::string describe_table(std::string_view start) {
  const std::string header = letters_of(start.substr(0, std::min<size_t>(start.find('\n'), 4096)));
  if (!holds_any(header, {",", ";", "\t"}) || holds_any(header, {"timeus"})) return "";
  if (holds_any(header, {"victimrate", "acceleratorcore", "taskduration(us)", "tasktime(us)", "totaltime(us)",
                         "deviceselfduration", "communication(notoverlapped)"}))
    return "a side table of Ascend's profiler, and no table of kernel times by their shapes; give the profile's "
           "folder, "
           "or its trace_view.json or msprof_*.json";
  if (holds_any(header, {"totaldurationns", "countervalue", "sourceagentid", "logicalnodeid", "beginns"}))
    return "a table of AMD's profiler that holds no timeline of kernels; give the results.json or kernel_trace.csv of "
           "`rocprofv3 --kernel-trace`";
  return "";
}

std::string describe_format(const std::string& path, std::string_view start) {
  const std::filesystem::path file(path);
  const std::string name = lower_case(file.filename().string());
  const std::string ending = lower_case(file.extension().string());
  if (is_sqlite(start)) return describe_database(name, start);
  // Some users give a Chrome trace the extension of the tool that is to open it.
  if (holds_any(start, {"\"ph\"", "\"traceEvents\""}) || start.starts_with('{')) return "";
  if (ending == ".db" || ending == ".sqlite") return describe_database(name, start);
  if (is_nsight_report(name) || start.starts_with("NVIDIA Tegra Profiler Report"))
    return fmt::format("a report of Nsight Systems; {}", nsight_export);
  if (ending == ".qdstrm")
    return fmt::format("a raw stream of Nsight Systems; make a report of it with `QdstrmImporter -i FILE`, then {}",
                       nsight_export);
  if (ending == ".ncu-rep")
    return "a report of Nsight Compute, which holds no timeline; profile with `nsys profile --trace=cuda,nvtx`";
  if (ending == ".pftrace" || ending == ".perfetto-trace")
    return "a binary trace of Perfetto's. If it is rocprofv3's, run that with --output-format json or csv; convert any "
           "other with `traceconv json FILE trace.json`";
  if (ending == ".otf2") return fmt::format("a trace in OTF2. If rocprofv3's database is beside it, {}", rocpd_export);
  if (is_xplane(name)) return fmt::format("XLA's own profile; {}", xplane_export);
  if (name.find(".slice_") != std::string::npos && file.parent_path().filename() == "data")
    return fmt::format("raw data of Ascend's profiler; {}", ascend_export);
  return describe_table(start);
}

}  // namespace

void refuse_unread_format(const std::string& path, std::string_view start) {
  if (const std::string what = describe_format(path, start); !what.empty())
    fail("{}: fusesim does not read this format: it is {}", path, what);
}

void refuse_unread_format(const std::string& path) {
  constexpr size_t enough = size_t{1} << 16U;
  refuse_unread_format(path, FileStream(path).read(enough));
}

}  // namespace fusesim
