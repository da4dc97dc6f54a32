#pragma once

#include "fusesim/traces/read/events.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

// The steps that turn the files' threads into a timeline, in the order in which they run. Each has its own file.

namespace fusesim {

/// Reads the traces in these files and folders, each once. Fails if a rank's trace is cut off or cannot be read.
std::vector<TraceFile> gather_traces(const std::vector<std::string>& paths, Timeline& timeline,
                                     std::vector<std::string>& warnings);

/// Separates an Ascend profile's work from its annotations, and assigns each process its NPU.
void classify_ascend(TraceFile& file, const Timeline& timeline);

/// XLA's events have no category, so their threads and names tell work from annotations, and their arguments the steps.
void classify_xla(TraceFile& file, Timeline& timeline, std::vector<std::string>& warnings);

/// Sets each slice's final kind, and records the class of each name in the timeline.
void classify_slices(TraceFile& file, Timeline& timeline, const NamePatterns& patterns,
                     std::vector<std::string>& warnings);

/// Drops or shortens the slices whose times cannot be true.
void repair_times(TraceFile& file, const Timeline& timeline, std::vector<std::string>& warnings);

/// Gives the NCCL kernels of Nsight's exports their collectives, sizes and groups, and the processes their ranks.
void describe_nccl_groups(std::vector<TraceFile>& files, Timeline& timeline, std::vector<std::string>& warnings);

/// Where one process drives several GPUs, gives each the threads that launch its work, and a copy of the steps.
void share_out_host_threads(TraceFile& file, const Timeline& timeline);

/// Joins each rank's profiler cycles into one file, without the time between them. The files must share a time base.
void join_cycles(std::vector<TraceFile>& files, std::vector<std::string>& warnings);

/// Copies what the files say about the whole job and its machine into the timeline.
void describe_job(const std::vector<TraceFile>& files, Timeline& timeline);

/// Finds the group of each HCCL collective, and infers the job's size and nodes from the groups.
void describe_hccl_groups(std::vector<TraceFile>& files, Timeline& timeline);

/// Moves the threads into ranks and tracks, and binds the files' flows to their slices.
void assemble_ranks(std::vector<TraceFile>& files, Timeline& timeline, std::vector<std::string>& warnings);

/// Corrects clock offsets. Ranks end a collective together, so a constant difference between their ends is an offset.
void align_clocks(Timeline& timeline, std::vector<std::string>& warnings);

/// Adds the launches and the waits between streams that the profiler recorded.
void link_by_correlation(Timeline& timeline);

}  // namespace fusesim
