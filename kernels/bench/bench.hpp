#pragma once

#include <atomic>

#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels {

struct BenchRequest {
  std::string output;
  Seconds budget{60};
  std::vector<std::pair<GemmShape, DType>> gemms;  ///< If not empty, only these GEMMs are timed.
  std::vector<DType> dtypes;                       ///< The dtypes of the default GEMMs; if empty, the backend's.
  std::vector<std::string> only;                   ///< If not empty, only cases with one of these name prefixes run.
  const std::atomic<bool>* interrupted = nullptr;
  std::function<void(size_t done, size_t total, const std::string& name)> progress;
};

struct CaseResult {
  std::string name;
  Seconds time{};  ///< The median.
  double flops = 0;
  double bytes = 0;
};

struct BenchResult {
  std::vector<CaseResult> cases;
  std::vector<std::string> skipped;  ///< The cases that did not fit the budget or the memory.
  bool interrupted = false;
  std::string file;  ///< The file that the results were written to.
};

/// A memory-bound kernel's bandwidth over memcpy's, or a GEMM's rate over that of the BLAS's sgemm on the same shape.
std::optional<double> share_of_yardstick(const CaseResult& each, const BenchResult& all);

/// Times the cases, and writes Google Benchmark's JSON. Until all are done, a partial file beside the output holds what
/// had been timed a few seconds before. All processes call it together; the first one writes.
BenchResult bench(const BenchRequest& request, Backend& backend);

}  // namespace fusesim::kernels
