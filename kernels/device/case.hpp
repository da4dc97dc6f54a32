#pragma once

#include <map>
#include <string>

#include "fusesim/base/units.hpp"
#include "fusesim/kernels/device/kernels.hpp"

namespace fusesim::kernels {

/// One benchmark.
struct Case {
  /// The op or probe and its flags, as in "gemm/dtype:bf16/m:64/n:1024/k:1024". docs/formats.md lists them.
  std::string name;
  double flops = 0;
  double bytes = 0;  ///< The bytes read and written, or sent.
  /// Returns a function that takes one sample per call. All processes call both functions together.
  std::function<std::function<Seconds()>()> prepare;

  std::string family() const { return name.substr(0, name.find('/')); }
};

/// Hands out operands from memory larger than the cache, each time further on, so that no sample finds them cached.
class Arena {
 public:
  Arena(Kernels& kernels, size_t cache_bytes) : kernels_(kernels), cache_bytes_(cache_bytes) {}

  /// An operand filled with random numbers.
  Matrix input(int64_t rows, int64_t columns, DType dtype);
  Matrix output(int64_t rows, int64_t columns, DType dtype);

 private:
  struct Pool {
    Memory memory;
    size_t size = 0;
    size_t used = 0;
  };

  Matrix take(Pool& pool, Matrix shape);

  Kernels& kernels_;
  size_t cache_bytes_;
  std::map<DType, Pool> inputs_;
  Pool outputs_;
  std::vector<Memory> outgrown_;  ///< The memory of replaced pools, which queued work may still use.
};

}  // namespace fusesim::kernels
