#pragma once

#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim {

/// Whether a file begins as a Chrome trace does, as rocprofv3's JSON or table of kernels, or as Nsight's export.
bool looks_like_trace(const std::string& path);

/// Whether fusesim wrote this trace.
bool looks_like_own_trace(const std::string& path);

/// Reads trace files and folders as the ranks of one run. Times are aligned, and begin at 0. Damage and assumptions are
/// reported in `warnings`.
Timeline read_trace(const std::vector<std::string>& paths, const NamePatterns& patterns,
                    std::vector<std::string>& warnings);

}  // namespace fusesim
