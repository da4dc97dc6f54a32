#pragma once

#include <map>
#include <string>

#include "fusesim/kernels/device/case.hpp"
#include "fusesim/kernels/device/executor.hpp"
#include "fusesim/kernels/device/kernels.hpp"

namespace fusesim::kernels {

/// A kind of device, as `run` and `bench` see it.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// "cpu" or "cuda", which is also what --device takes.
  virtual std::string name() const = 0;
  /// The hardware and its libraries.
  virtual std::string describe() const = 0;

  /// Under `mpirun` there is a process for each rank, and otherwise one for all.
  virtual int processes() const { return 1; }
  virtual int process() const { return 0; }
  /// All-gathers each process's text.
  virtual std::vector<std::string> exchange(const std::string& own) { return {own}; }

  virtual std::unique_ptr<Executor> executor(Programs programs) = 0;

  virtual Kernels& kernels() = 0;
  virtual size_t cache_bytes() const = 0;

  /// Prepares `work`, which calls `kernels()`, for timing. Each call of the result runs it and returns its time.
  virtual std::function<Seconds()> timer(const std::function<void()>& work) = 0;

  /// The benchmarks that cannot be written with `kernels()` alone: transfers, signals, launches, fewer cores.
  virtual std::vector<Case> own_cases(Arena& arena) = 0;

  /// The sizes of N and K, and the dtypes, at which GEMMs are timed unless the user says otherwise.
  virtual std::vector<int64_t> usual_sizes() const = 0;
  virtual std::vector<DType> usual_dtypes() const = 0;
};

}  // namespace fusesim::kernels
