#pragma once

#include <string>
#include <vector>

#include "fusesim/traces/analysis/trace.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

// Small traces in the layout of PyTorch's profiler. Times are in microseconds.

namespace fusesim::test {

std::string kernel_event(const std::string& name, int stream, double start, double end, int correlation = 0,
                         const std::string& more_args = "");
std::string host_event(const std::string& name, double start, double end, const std::string& args = "");
std::string launch_event(double start, int correlation);

/// An all-reduce of 64 MiB on stream 20, in a group of `size` ranks whose list is the text `ranks`.
std::string all_reduce_event(double start, double end, int size, const std::string& ranks);

/// `header` holds further JSON members, each followed by a comma.
std::string trace_of_rank(int rank, const std::vector<std::string>& events, int world_size = 2,
                          const std::string& header = "");
/// A `header` for `trace_of_rank` that lists `count` visible devices.
std::string devices_header(const std::string& name, int count = 1, double bytes = 85e9);

struct ReadTrace {
  Trace trace;
  std::vector<std::string> warnings;
};

/// Reads each text as one trace file.
ReadTrace read_texts(const std::vector<std::string>& texts, const NamePatterns& patterns = {});

/// Two ranks multiply, all-reduce 1 MB and multiply again. Rank 1's first GEMM takes 100 us longer.
///   rank 0   gemm 10-110   all-reduce 110-260   gemm 260-300
///   rank 1   gemm 10-210   all-reduce 210-260   gemm 260-310
std::vector<std::string> late_rank_files();

}  // namespace fusesim::test
