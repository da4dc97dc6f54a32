#pragma once

#include "fusesim/traces/read/trace_file.hpp"

namespace fusesim {

/// Recognises Nsight Systems' SQLite export by the start of the file.
bool is_nsight_export(std::string_view start);

/// Returns a trace for each process that ran kernels.
std::vector<TraceFile> read_nsight_export(const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings);

}  // namespace fusesim
