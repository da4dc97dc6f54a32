#pragma once

#include <string>

// Ascend's profilers write a tree of folders for each rank, and others may write one run in several formats.

namespace fusesim {

struct TraceHeader;

/// These two recognise Nsight's and XLA's own formats by the file's name.
bool is_nsight_report(const std::string& path);
bool is_xplane(const std::string& path);

/// Whether a profiler wrote this file beside a trace that already holds its information.
bool is_side_file(const std::string& path);

/// The folder that holds all ranks of this trace's run.
std::string folder_of_run(const std::string& path);

/// Adds the rank and the groups from the files that torch_npu's profiler writes beside this trace, if they exist.
void read_ascend_metadata(const std::string& path, TraceHeader& header);

/// Finds a table beside rocprofv3's kernel table, as "12_agent_info.csv" for "12_kernel_trace.csv" and the name
/// "agent_info.csv". Returns "" if there is no such file.
std::string beside_kernel_table(const std::string& path, const std::string& name);

}  // namespace fusesim
