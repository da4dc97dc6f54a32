#pragma once

#include "fusesim/traces/read/events.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

// The steps from files' threads to a timeline, in their order. Each is in a file of its own.

namespace fusesim {

/// Gives each slice its final kind.
void classify_slices(TraceFile& file, const Timeline& timeline, const NamePatterns& patterns,
                     std::vector<std::string>& warnings);

/// Moves the threads into ranks and tracks, and binds the files' flows to their slices.
void assemble_ranks(std::vector<TraceFile>& files, Timeline& timeline, std::vector<std::string>& warnings);

/// Ranks end a collective together. Where one's all end earlier or later by the same time, its clock is off by that.
void align_clocks(Timeline& timeline, std::vector<std::string>& warnings);

/// Adds the launches and the waits between streams that Kineto records.
void link_by_correlation(Timeline& timeline);

}  // namespace fusesim
