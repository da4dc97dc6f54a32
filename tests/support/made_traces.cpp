#include "fusesim/tests/support/made_traces.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {

std::string kernel_event(const std::string& name, int stream, double start, double end, int correlation,
                         const std::string& more_args) {
  return fmt::format(
      R"({{"ph":"X","cat":"kernel","name":"{}","pid":0,"tid":{},"ts":{},"dur":{},"args":{{"stream":{},"correlation":{}{}}}}})",
      name, stream, start, end - start, stream, correlation, more_args);
}

std::string host_event(const std::string& name, double start, double end, const std::string& args) {
  return fmt::format(R"({{"ph":"X","cat":"cpu_op","name":"{}","pid":99,"tid":99,"ts":{},"dur":{},"args":{{{}}}}})",
                     name, start, end - start, args);
}

std::string launch_event(double start, int correlation) {
  return host_event("cudaLaunchKernel", start, start + 1, fmt::format(R"("correlation":{})", correlation));
}

std::string all_reduce_event(double start, double end, int size, const std::string& ranks) {
  return kernel_event(
      "ncclDevKernel_AllReduce", 20, start, end, 0,
      fmt::format(R"(,"Collective name":"allreduce","In msg nelems":33554432,"dtype":"BFloat16","Group size":{},)"
                  R"("Process Group Name":"1","Process Group Ranks":"{}")",
                  size, ranks));
}

std::string trace_of_rank(int rank, const std::vector<std::string>& events, int world_size, const std::string& header) {
  return fmt::format("{{{}\"distributedInfo\":{{\"rank\":{},\"world_size\":{}}},\"traceEvents\":[\n{}\n]}}", header,
                     rank, world_size, join(events, ",\n"));
}

std::string devices_header(const std::string& name, int count, double bytes) {
  const std::vector<std::string> devices(count, fmt::format(R"({{"name":"{}","totalGlobalMem":{:.0f}}})", name, bytes));
  return fmt::format(R"("deviceProperties":[{}],)", join(devices));
}

ReadTrace read_texts(const std::vector<std::string>& texts, const NamePatterns& patterns) {
  const Scratch scratch;
  std::vector<std::string> paths;
  paths.reserve(texts.size());
  for (const std::string& text : texts) paths.push_back(scratch.write(fmt::format("{}.json", paths.size()), text));
  ReadTrace result;
  result.trace = analyse(read_trace(paths, patterns, result.warnings));
  return result;
}

std::vector<std::string> late_rank_files() {
  const auto rank_trace = [](int rank, double arrival, double end) {
    return trace_of_rank(
        rank,
        {host_event("ProfilerStep#3", 0, 9),
         host_event("aten::mm", 0, 2,
                    R"("Input Dims":[[512,1024],[1024,2048]],"Input type":["c10::BFloat16","c10::BFloat16"])"),
         launch_event(0.5, 1), host_event("nccl:all_reduce", 3, 5, R"("Input Dims":[[250000]],"Input type":["float"])"),
         launch_event(3.5, 2), host_event("ProfilerStep#4", 9, 20), launch_event(10, 3),
         kernel_event("first_gemm", 7, 10, arrival, 1), kernel_event("ncclKernel_SendRecv_RING", 20, arrival, 260, 2),
         kernel_event("second_gemm", 7, 260, end, 3)});
  };
  return {rank_trace(0, 110, 300), rank_trace(1, 210, 310)};
}

}  // namespace fusesim::test
