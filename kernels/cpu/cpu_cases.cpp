#include "fusesim/kernels/cpu/cpu_cases.hpp"

#include <cblas.h>

#include "fusesim/base/cores.hpp"
#include "fusesim/kernels/bench/kernel_cases.hpp"
#include "fusesim/kernels/cpu/cpu_kernels.hpp"
#include "fusesim/models/ops/query.hpp"

namespace fusesim::kernels {
namespace {

constexpr std::array<int64_t, 6> message_sizes{4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20};
constexpr GemmShape probe_gemm{1024, 1024, 1024};

int ranks_of(const Backend& backend) { return std::max(backend.processes(), 2); }

Programs programs_from(int ranks, const std::function<void(Builder&)>& write) {
  const System system;
  return programs_of({{ranks, ranks}, [&](int rank, bool with_promises) {
                        Builder builder(system, {ranks, ranks}, rank, with_promises);
                        write(builder);
                        return std::move(builder).finish();
                      }});
}

/// Runs programs on random inputs, and reads a time off each execution.
std::function<Seconds()> sampler(Backend& backend, const Programs& programs,
                                 const std::function<Seconds(const Execution&)>& read) {
  const std::shared_ptr executor = backend.executor(programs);
  const Tensor row = host_tensor(1, 1024, DType::fp32);
  fill_random(row.view, 1);
  for (auto rank = static_cast<int>(executor->own_ranks().begin); rank < executor->own_ranks().end; ++rank) {
    for (int number = 0; number < std::ssize(programs[rank].buffers); ++number) {
      const Buffer& buffer = programs[rank].buffers[number];
      if (buffer.role != Buffer::Role::input) continue;
      const Tensor values = host_tensor(buffer.rows, buffer.columns, buffer.dtype);
      for (size_t at = 0; at < values.view.bytes(); at += row.view.bytes()) {
        std::memcpy(values.view.data + at, row.view.data, std::min(row.view.bytes(), values.view.bytes() - at));
      }
      executor->write(rank, number, values.view);
    }
  }
  return [executor, read] { return read(executor->run(true)); };
}

/// A case whose schedule does one thing `times` times. A sample is the time of one repetition.
Case repeated(Backend& backend, const std::string& name, double bytes, int times,
              const std::function<void(Builder&)>& write) {
  return {name, 0, bytes, [&backend, times, write] {
            return sampler(backend, programs_from(ranks_of(backend), write),
                           [times](const Execution& run) { return run.time / times; });
          }};
}

Transfer pull_from_next(Builder& b, int64_t bytes) {
  const Region in = b.input("in", 1, bytes / 4, DType::fp32);
  return {.from = b.peer(1),
          .to = b.rank(),
          .source = in,
          .target = b.output("out", 1, bytes / 4, DType::fp32),
          .dtype = DType::fp32};
}

void add_latencies(std::vector<Case>& cases, Backend& backend) {
  constexpr int times = 32;
  const std::string ranks = fmt::format("/ranks:{}", ranks_of(backend));
  cases.push_back(repeated(backend, "launch", 0, times, [](Builder& b) {
    const Region one = b.output("out", 1, 1, DType::fp32);
    for (int time = 0; time < times; ++time) b.launch(Stream::main, "clear", Sum{{}, one});
  }));
  cases.push_back(repeated(backend, "event", 0, times, [](Builder& b) {
    for (int time = 0; time < times; ++time) b.order(Stream{time % 2}, Stream{1 - time % 2});
  }));
  // One signal goes round the ring, hop by hop.
  cases.push_back(repeated(backend, "signal" + ranks, 0, times * ranks_of(backend), [](Builder& b) {
    const Flag token = b.shared_flag();
    for (int lap = 1; lap <= times; ++lap) {
      if (b.rank() > 0) b.then(Stream::main, "wait", Wait{token, lap});
      b.then(Stream::main, "signal", Signal{b.peer(1), token});
      if (b.rank() == 0) b.then(Stream::main, "wait", Wait{token, lap});
    }
  }));
  cases.push_back(repeated(backend, "barrier" + ranks, 0, times, [](Builder& b) {
    for (int time = 0; time < times; ++time) b.barrier(Stream::main);
  }));
}

void add_transfers(std::vector<Case>& cases, Backend& backend) {
  const int ranks = ranks_of(backend);
  for (const int64_t bytes : message_sizes) {
    cases.push_back(repeated(backend, fmt::format("peer-copy/ranks:{}/bytes:{}", ranks, bytes),
                             static_cast<double>(bytes), 1,
                             [bytes](Builder& b) { b.launch(Stream::main, "pull", pull_from_next(b, bytes)); }));
    for (const std::string op : {"all-gather", "reduce-scatter", "all-reduce"}) {
      const auto prepare = [=, &backend] {
        Catalog catalog;
        const Query query = parse_query(
            op,
            {{"system", "cpu"}, {"ranks", std::to_string(ranks)}, {"dtype", "fp32"}, {"bytes", std::to_string(bytes)}},
            catalog);
        return sampler(backend, programs_of(make_schedule(query, query.op->schedules.front())),
                       [](const Execution& run) { return run.time; });
      };
      cases.push_back(
          {fmt::format("{}/ranks:{}/dtype:fp32/bytes:{}", op, ranks, bytes), 0, static_cast<double>(bytes), prepare});
    }
  }
}

/// Every rank runs a GEMM, either alone or beside copies from its neighbour that outlast the GEMM.
Case gemm_beside_copy(Backend& backend, bool copying) {
  const auto write = [](Builder& b, int copies) {
    const Region operand = b.input("operand", probe_gemm.m, probe_gemm.k, DType::fp32);
    const Region out = b.output("product", probe_gemm.m, probe_gemm.n, DType::fp32);
    b.launch(Stream::main, "gemm", Gemm{{{operand, operand, out}}, probe_gemm});
    const Transfer pull = pull_from_next(b, message_sizes[4]);
    for (int copy = 0; copy < copies; ++copy) b.launch(Stream::side, "pull", pull);
  };
  const auto gemm_time = [](const Execution& run) {
    Seconds total{};
    for (const auto& spans : run.spans) total += std::chrono::nanoseconds(spans[0].end_ns - spans[0].start_ns);
    return total / std::ssize(run.spans);
  };
  const auto prepare = [=, &backend] {
    const auto with = [&](int copies, const std::function<Seconds(const Execution&)>& read) {
      return sampler(backend, programs_from(ranks_of(backend), [&](Builder& b) { write(b, copies); }), read);
    };
    if (!copying) return with(0, gemm_time);
    // All ranks see the same spans, and so agree on how many copies outlast the GEMM.
    const Seconds copies = with(1, [&](const Execution& run) {
      return Seconds(2 * gemm_time(run) / std::chrono::nanoseconds(run.spans[0][1].end_ns - run.spans[0][1].start_ns));
    })();
    return with(std::clamp(static_cast<int>(copies.count()) + 1, 1, 1000), gemm_time);
  };
  return {fmt::format("gemm-beside-copy/copying:{:d}/{}", copying, gemm_flags(probe_gemm, DType::fp32)),
          probe_gemm.flops(), 0, prepare};
}

Case gemm_on_cores(Backend& backend, Arena& arena, int cores) {
  const auto work = [&backend, &arena, cores] {
    CpuKernels::set_gemm_threads(cores);
    backend.kernels().gemm({arena.input(probe_gemm.m, probe_gemm.k, DType::fp32)},
                           {arena.input(probe_gemm.n, probe_gemm.k, DType::fp32)},
                           arena.output(probe_gemm.m, probe_gemm.n, DType::fp32));
    CpuKernels::set_gemm_threads(1);
  };
  return {fmt::format("gemm-on-sms/sms:{}/{}", cores, gemm_flags(probe_gemm, DType::fp32)), probe_gemm.flops(), 0,
          [&backend, work] { return backend.timer(work); }};
}

void add_yardsticks(std::vector<Case>& cases, Backend& backend, Arena& arena) {
  const int64_t rows = streamed_rows(backend);
  const auto copy = [&arena, rows] {
    const Matrix from = arena.input(rows, streamed_columns, DType::fp32);
    std::memcpy(arena.output(rows, streamed_columns, DType::fp32).data, from.data, from.bytes());
  };
  cases.push_back({"memcpy", 0, 2 * 4 * static_cast<double>(rows * streamed_columns),
                   [&backend, copy] { return backend.timer(copy); }});
  for (const int size : {1024, 2048}) {
    const auto multiply = [&arena, size] {
      const auto operand = [&] { return reinterpret_cast<const float*>(arena.input(size, size, DType::fp32).data); };
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, size, size, size, 1, operand(), size, operand(), size, 0,
                  reinterpret_cast<float*>(arena.output(size, size, DType::fp32).data), size);
    };
    const GemmShape cube{size, size, size};
    cases.push_back({"sgemm/" + gemm_flags(cube, DType::fp32), cube.flops(), 0,
                     [&backend, multiply] { return backend.timer(multiply); }});
    // Our GEMM of the same shape is timed next, and so meets the machine in the same state.
    cases.push_back(gemm_case(backend, arena, cube, DType::bf16));
  }
}

}  // namespace

std::vector<Case> cpu_cases(Backend& backend, Arena& arena) {
  std::vector<Case> cases;
  add_latencies(cases, backend);
  add_transfers(cases, backend);
  for (const bool copying : {false, true}) cases.push_back(gemm_beside_copy(backend, copying));
  // Under mpirun the other ranks have the other cores.
  const int all_cores = backend.processes() == 1 ? usable_cores() : 1;
  for (int cores = 1; all_cores > 1 && cores < 2 * all_cores; cores *= 2) {
    cases.push_back(gemm_on_cores(backend, arena, std::min(cores, all_cores)));
  }
  add_yardsticks(cases, backend, arena);
  return cases;
}

}  // namespace fusesim::kernels
