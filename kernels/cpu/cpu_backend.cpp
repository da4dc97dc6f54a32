#include "fusesim/kernels/cpu/cpu_backend.hpp"

#include <benchmark/benchmark.h>

#include "fusesim/kernels/cpu/cpu_cases.hpp"
#include "fusesim/kernels/cpu/cpu_executor.hpp"

namespace fusesim::kernels {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Seconds timeout) : timeout_(timeout), cluster_(Cluster::join(timeout)) {}

  std::string name() const override { return "cpu"; }
  std::string describe() const override { return CpuKernels::describe(); }

  int processes() const override { return cluster_ ? cluster_->size() : 1; }
  int process() const override { return cluster_ ? cluster_->rank() : 0; }
  std::vector<std::string> exchange(const std::string& own) override {
    return cluster_ ? cluster_->exchange(own) : std::vector{own};
  }

  std::unique_ptr<Executor> executor(Programs programs) override {
    return make_cpu_executor(std::move(programs), cluster_.get(), timeout_);
  }

  Kernels& kernels() override { return kernels_; }

  size_t cache_bytes() const override {
    // The size is capped, since a server's last-level cache is shared by far more cores than one rank has.
    constexpr int least = 8 << 20;
    constexpr int most = 128 << 20;
    int largest = least;
    for (const auto& cache : benchmark::CPUInfo::Get().caches) largest = std::max(largest, cache.size);
    return std::min(largest, most);
  }

  std::function<Seconds()> timer(const std::function<void()>& work) override {
    return [work]() -> Seconds {
      const auto start = std::chrono::steady_clock::now();
      work();
      return std::chrono::steady_clock::now() - start;
    };
  }

  std::vector<Case> own_cases(Arena& arena) override { return cpu_cases(*this, arena); }
  std::vector<int64_t> usual_sizes() const override { return {256, 1024, 4096}; }
  std::vector<DType> usual_dtypes() const override { return {DType::fp32, DType::bf16}; }

 private:
  Seconds timeout_;
  std::unique_ptr<Cluster> cluster_;
  CpuKernels kernels_;
};

}  // namespace

std::unique_ptr<Backend> open_cpu(Seconds timeout) { return std::make_unique<CpuBackend>(timeout); }

}  // namespace fusesim::kernels
