#include "fusesim/kernels/cuda/cuda_backend.hpp"

#include "fusesim/base/launcher.hpp"
#include "fusesim/kernels/cuda/cuda_cases.hpp"
#include "fusesim/kernels/cuda/cuda_executor.hpp"

namespace fusesim::kernels {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend() : gpus_(cuda::count_gpus()), kernels_(0) {
    // Ranks can share one GPU, so GPUs that cannot reach each other are no obstacle.
    if (!cuda::connect_gpus(gpus_)) gpus_ = 1;
  }

  std::string name() const override { return "cuda"; }

  std::string describe() const override {
    cudaDeviceProp properties{};
    cuda::require(cudaGetDeviceProperties(&properties, 0), "describe a GPU");
    return fmt::format("{} x {} with {} SMs, CUDA {}.{}", gpus_, static_cast<const char*>(properties.name),
                       kernels_.sms(), CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  }

  std::unique_ptr<Executor> executor(Programs programs) override {
    return cuda::make_cuda_executor(std::move(programs), gpus_);
  }

  Kernels& kernels() override { return kernels_; }
  size_t cache_bytes() const override { return cuda::attribute(cudaDevAttrL2CacheSize, 0); }

  std::function<Seconds()> timer(const std::function<void()>& work) override {
    // The work runs once outside a graph, where it can allocate memory.
    work();
    kernels_.queue().finish();
    const cuda::Graph once(kernels_.queue(), {}, work);
    once.replay();
    // A graph of a millisecond hides its own launch, and takes its operands from all over the arena.
    const int calls = std::clamp(static_cast<int>(Seconds(1e-3) / std::max(once.replay(), Seconds(1e-6))), 4, 200);
    const auto graph = std::make_shared<cuda::Graph>(kernels_.queue(), std::vector<const cuda::Queue*>{}, [&] {
      for (int call = 0; call < calls; ++call) work();
    });
    return [graph, calls] { return graph->replay() / calls; };
  }

  std::vector<Case> own_cases(Arena& arena) override {
    std::vector<Case> cases = cuda::single_gpu_cases(*this, kernels_, arena, gpus_);
    if (gpus_ > 1) std::ranges::move(cuda::peer_cases(gpus_), std::back_inserter(cases));
    return cases;
  }

  std::vector<int64_t> usual_sizes() const override { return {1024, 4096, 8192, 16384}; }

  std::vector<DType> usual_dtypes() const override {
    const int capability = 10 * cuda::attribute(cudaDevAttrComputeCapabilityMajor, 0) +
                           cuda::attribute(cudaDevAttrComputeCapabilityMinor, 0);
    constexpr int first_with_fp8 = 89;
    return capability >= first_with_fp8 ? std::vector{DType::bf16, DType::fp8} : std::vector{DType::bf16};
  }

 private:
  int gpus_;
  cuda::CudaKernels kernels_;
};

}  // namespace

std::unique_ptr<Backend> open_cuda(Seconds /*timeout*/) {
  if (launched_as()) fail("with cuda one process drives all GPUs; run it without mpirun");
  return std::make_unique<CudaBackend>();
}

}  // namespace fusesim::kernels
