#include "fusesim/kernels/bench/kernel_cases.hpp"
#include "fusesim/kernels/cuda/cuda_cases.hpp"

namespace fusesim::kernels::cuda {
namespace {

/// This GEMM has many waves, so that a partial last wave hardly shows.
constexpr GemmShape probe_gemm{8192, 8192, 4096};

/// Times a GEMM between events while a second stream does something else. The side work is queued first, and lasts
/// longer.
class BesideGemm {
 public:
  BesideGemm(CudaKernels& kernels, Arena& arena)
      : side(kernels.queue().gpu()),
        kernels_(kernels),
        arena_(arena),
        start_(kernels.queue().new_event(true)),
        end_(kernels.queue().new_event(true)) {
    time(0);
    alone = time(0);
  }

  Seconds time(int sms) {
    const Operand input{arena_.input(probe_gemm.m, probe_gemm.k, DType::bf16)};
    const Operand weight{arena_.input(probe_gemm.n, probe_gemm.k, DType::bf16)};
    const Matrix out = arena_.output(probe_gemm.m, probe_gemm.n, DType::bf16);
    kernels_.limit_sms(sms);
    // The first GEMM keeps the GPU busy while the host queues the one that is timed.
    kernels_.gemm(input, weight, out);
    kernels_.queue().record(start_);
    kernels_.gemm(input, weight, out);
    kernels_.queue().record(end_);
    kernels_.limit_sms(0);
    kernels_.queue().finish();
    side.queue().finish();
    return elapsed(start_, end_);
  }

  CudaKernels side;
  Seconds alone{};

 private:
  CudaKernels& kernels_;
  Arena& arena_;
  Event start_;
  Event end_;
};

Case gemm_on_sms(CudaKernels& kernels, Arena& arena, int held) {
  const int sms = kernels.sms() - held;
  const auto prepare = [&kernels, &arena, held, sms]() -> std::function<Seconds()> {
    return [rig = std::make_shared<BesideGemm>(kernels, arena), held, sms, all = kernels.sms()] {
      const Seconds long_enough = 3 * rig->alone * all / sms + Seconds(1e-3);
      if (held > 0) launch_occupier({rig->side.queue().use(), held}, std::llround(long_enough.count() * 1e9));
      return rig->time(sms);
    };
  };
  return {fmt::format("gemm-on-sms/sms:{}/{}", sms, gemm_flags(probe_gemm, DType::bf16)), probe_gemm.flops(), 0,
          prepare};
}

/// A copy that keeps a copy engine busy. It reads from a second GPU, or else from pinned host memory.
class SideCopy {
 public:
  static constexpr int64_t bytes = 64 << 20;

  SideCopy(CudaKernels& kernels, int gpus)
      : target_(kernels.tensor(1, bytes, DType::int8)), source_(gpus > 1 ? CudaKernels(1).allocate(bytes) : pinned()) {
    const Graph once(kernels.queue(), {}, [&] { enqueue(kernels); });
    once.replay();
    rate = bytes / once.replay().count();
  }

  void enqueue(const CudaKernels& kernels) const {
    kernels.copy(packed(source_.get(), 1, bytes, DType::int8), target_.view);
  }

  double rate = 0;

 private:
  static Memory pinned() {
    void* data = nullptr;
    require(cudaMallocHost(&data, bytes), "pin memory");
    return {static_cast<std::byte*>(data), cudaFreeHost};
  }

  Tensor target_;
  Memory source_;
};

Case gemm_beside_copy(CudaKernels& kernels, Arena& arena, const std::shared_ptr<SideCopy>& copy, bool copying) {
  const auto prepare = [&kernels, &arena, copy, copying]() -> std::function<Seconds()> {
    return [rig = std::make_shared<BesideGemm>(kernels, arena), copy, copying] {
      const int copies = copying ? static_cast<int>(3 * rig->alone.count() * copy->rate / SideCopy::bytes) + 2 : 0;
      for (int index = 0; index < copies; ++index) copy->enqueue(rig->side);
      return rig->time(0);
    };
  };
  return {fmt::format("gemm-beside-copy/copying:{:d}/copy_rate:{:.0f}/{}", copying, copy->rate,
                      gemm_flags(probe_gemm, DType::bf16)),
          probe_gemm.flops(), 0, prepare};
}

}  // namespace

std::vector<Case> single_gpu_cases(Backend& backend, CudaKernels& kernels, Arena& arena, int gpus) {
  const auto least_kernel = [&kernels, &arena] { kernels.sum({}, arena.output(1, 1, DType::fp32)); };
  const auto from_the_host = [&kernels, least_kernel]() -> Seconds {
    constexpr int launches = 100;
    const auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < launches; ++launch) least_kernel();
    const Seconds taken = std::chrono::steady_clock::now() - start;
    kernels.queue().finish();
    return taken / launches;
  };
  std::vector<Case> cases{{"launch", 0, 0, [&backend, least_kernel] { return backend.timer(least_kernel); }},
                          // Python's own time for a launch, which `host.launch` stands for, is several times this.
                          {"driver-launch", 0, 0, [from_the_host] { return from_the_host; }}};
  for (const int held : {0, 8, 16, 32}) {
    if (held < kernels.sms()) cases.push_back(gemm_on_sms(kernels, arena, held));
  }
  const auto copy = std::make_shared<SideCopy>(kernels, gpus);
  for (const bool copying : {false, true}) cases.push_back(gemm_beside_copy(kernels, arena, copy, copying));

  const int64_t rows = streamed_rows(backend);
  const auto device_copy = [&kernels, &arena, rows] {
    kernels.copy(arena.input(rows, streamed_columns, DType::fp32), arena.output(rows, streamed_columns, DType::fp32));
  };
  cases.push_back({"memcpy", 0, 2 * 4 * static_cast<double>(rows * streamed_columns),
                   [&backend, device_copy] { return backend.timer(device_copy); }});
  return cases;
}

}  // namespace fusesim::kernels::cuda
