#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/traces/gpu_times.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

/// Times are in microseconds. Agent 10 is the CPU, and 11 and 12 are GPUs.
std::string rocprof_record(int start, int end, int correlation, const std::string& more) {
  return fmt::format(R"({{"correlation_id":{{"internal":{}}},"start_timestamp":{}000,"end_timestamp":{}000,{}}})",
                     correlation, 7'000'000 + start, 7'000'000 + end, more);
}

/// Kernel 1 is a GEMM, and 2 is RCCL's. All share one queue.
std::string dispatch_record(int kernel, int agent, int start, int end) {
  return rocprof_record(
      start, end, kernel,
      fmt::format(R"("dispatch_info":{{"agent_id":{{"handle":{}}},"queue_id":{{"handle":1}},"kernel_id":{}}})", agent,
                  kernel));
}

/// The tables of names come last, as in a file whose keys were sorted.
std::string rocprof_process(int id, const std::vector<std::string>& kernels, const std::string& more_records = "") {
  return fmt::format(R"json({{"metadata":{{"pid":{},"command":["a", "b"]}},
    "agents":[{{"id":{{"handle":10}},"type":1}},
              {{"id":{{"handle":11}},"type":2,"logical_node_type_id":0,"product_name":"AMD Instinct MI300X"}},
              {{"id":{{"handle":12}},"type":2,"logical_node_type_id":1,"product_name":"AMD Instinct MI300X"}}],
    "buffer_records":{{{}"kernel_dispatch":[{}]}},
    "strings":{{"comments":["a", "b", [1, 2]],
                "buffer_records":[{{"operations":["hipFree","hipLaunchKernel"]}},{{"operations":["ncclAllGather"]}}]}},
    "kernel_symbols":[{{"kernel_id":0,"kernel_name":""}},{{"kernel_id":1,"kernel_name":"Cijk_Ailk.kd"}},
                      {{"kernel_id":2,"formatted_kernel_name":"ncclDevKernel_Generic(ncclDevComm*)"}}]}})json",
                     id, more_records, join(kernels));
}

std::string rocprof_file(const std::vector<std::string>& processes) {
  return fmt::format(R"({{"rocprofiler-sdk-tool":[{}]}})", join(processes));
}

TEST(Rocprof, HasARankForEachGpuHoweverItsProcessesAreFiled) {
  const std::vector first{dispatch_record(1, 11, 10, 100), dispatch_record(2, 11, 0, 300)};
  const std::vector second{dispatch_record(1, 12, 0, 250), dispatch_record(2, 12, 250, 300)};
  const std::string launcher = rocprof_process(5, {});
  for (const std::vector<std::string>& files : std::vector<std::vector<std::string>>{
           {rocprof_file({rocprof_process(6, {second[0], first[0], first[1], second[1]})})},
           {rocprof_file({launcher, rocprof_process(6, second), rocprof_process(7, first)})},
           {rocprof_file({rocprof_process(6, second)}), rocprof_file({rocprof_process(7, first)})}}) {
    const Trace trace = read_texts(files).trace;
    // GPU 0 hides 90 of its 300 us of communication. The transfer is the 50 of GPU 1, which comes last.
    EXPECT_THAT(gpu_times(trace), ElementsAre(ElementsAre(90, 210, 0), ElementsAre(250, 50, 0)));
    EXPECT_EQ(trace.collectives.at(0).transfer_ns, 50'000);
    EXPECT_EQ(trace.timeline.device, "AMD Instinct MI300X");
  }
}

TEST(Rocprof, ReadsCopiesAndTheCallsThatNameACollective) {
  const std::string more =
      fmt::format(R"("memory_copy":[{}],"rccl_api":[{}],"hip_api":[{}],)",
                  rocprof_record(100, 130, 9, R"("src_agent_id":{"handle":12},"dst_agent_id":{"handle":11})"),
                  rocprof_record(0, 9, 1, R"("kind":1,"operation":0,"thread_id":6)"),
                  rocprof_record(2, 8, 2, R"("kind":0,"operation":1,"thread_id":6)"));
  const Trace trace = read_texts({rocprof_file({rocprof_process(6, {dispatch_record(2, 11, 10, 50)}, more)})}).trace;
  EXPECT_THAT(gpu_times(trace), ElementsAre(ElementsAre(0, 40, 30)));
  EXPECT_EQ(trace.collectives.at(0).op, "all-gather");
}

TEST(Rocprof, RefusesAFileWithoutKernelsOrTheirNames) {
  EXPECT_THAT(error_of([] { read_texts({rocprof_file({rocprof_process(5, {})})}); }), HasSubstr("--kernel-trace"));
  const std::string whole = rocprof_file({rocprof_process(6, {dispatch_record(2, 11, 10, 50)})});
  for (size_t length = 30; length < whole.find("ncclDev"); length += 7)
    EXPECT_THAT(error_of([&] { read_texts({whole.substr(0, length)}); }), HasSubstr("get the whole file")) << length;
}

TEST(Rocprof, ReadsItsTablesUnlessTheJsonIsBesideThem) {
  const Scratch scratch;
  const std::string header = R"("Kind","Agent_Id","Queue_Id","Kernel_Name","Start_Timestamp","End_Timestamp")";
  scratch.write("6_kernel_trace.csv", header + R"table(
"KERNEL_DISPATCH","Agent 2",1,"void gemm<1, 2>(half*, half*)",5000000,5100000
"KERNEL_DISPATCH","Agent 2",2,"ncclDevKernel_Generic(ncclDevComm*)",5080000,5150000
)table");
  scratch.write(
      "6_memory_copy_trace.csv",
      "Source_Agent_Id,Destination_Agent_Id,Start_Timestamp,End_Timestamp\nAgent 0,Agent 2,5150000,5160000\n");
  scratch.write("6_agent_info.csv", "Logical_Node_Id,Agent_Type,Product_Name\n0,CPU,EPYC\n2,GPU,AMD Instinct MI300X\n");
  std::vector<std::string> warnings;
  const auto read = [&](const std::string& name) { return analyse(read_trace({scratch.path(name)}, {}, warnings)); };
  EXPECT_THAT(gpu_times(read("")), ElementsAre(ElementsAre(100, 50, 10)));
  EXPECT_EQ(read("").timeline.device, "AMD Instinct MI300X");
  scratch.write("6_results.json", rocprof_file({rocprof_process(6, {dispatch_record(1, 11, 0, 7)})}));
  scratch.write("5_results.json", rocprof_file({rocprof_process(5, {})}));
  EXPECT_THAT(gpu_times(read("")), ElementsAre(ElementsAre(7, 0, 0)));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("5_results.json: it records no kernels")));
  scratch.write("rounded.csv", header + "\nKERNEL_DISPATCH,2,1,gemm,1.7E+14,1.7E+14\n");
  EXPECT_THAT(error_of([&] { read("rounded.csv"); }), HasSubstr("rounded.csv:2: start-timestamp"));
}

}  // namespace
}  // namespace fusesim::test
