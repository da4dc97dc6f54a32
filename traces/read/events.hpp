#pragma once

#include "fusesim/traces/read/trace_file.hpp"

namespace fusesim {

/// Reads the traces that a file holds, and warns of the parts that cannot be read. Names and details go to `timeline`.
/// Fails if there is no slice, unless the file is rocprofv3's or Nsight's, and no process in it ran a kernel.
std::vector<TraceFile> read_events(const std::string& path, Timeline& timeline, std::vector<std::string>& warnings);

}  // namespace fusesim
