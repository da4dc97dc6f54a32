#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/analysis/groups.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

/// One NPU's part of a timeline. Times are in microseconds.
class Npu {
 public:
  explicit Npu(int number = 0, bool has_number_in_label = true) : number_(number) {
    for (const auto& [layer, name] :
         {std::pair{tasks, "Ascend Hardware"}, {calls, "Communication"}, {summary, "Overlap Analysis"}}) {
      describe(layer, 0, "process_name", "name", name);
      describe(layer, 0, "process_labels", "labels", has_number_in_label ? fmt::format("NPU {}", number) : "NPU");
    }
  }

  Npu& task(const std::string& name, const std::string& type, int start, int end, int stream = 1) {
    return slice(tasks, stream, name, start, end, fmt::format(R"("Task Type":"{}")", type));
  }

  Npu& computing(int start, int end) { return slice(summary, 0, "Computing", start, end, ""); }

  /// Adds a collective of a million two-byte elements.
  Npu& call(const std::string& name, const std::string& group, int start, int end, const std::string& args = "",
            int thread = 0) {
    describe(calls, thread, "thread_name", "name", fmt::format("Group {} Communication", group));
    return slice(calls, thread, name, start, end, R"("count":1000000,"data_type":"FP16")" + args);
  }

  Npu& peers(int own, const std::vector<int64_t>& others, int start, const std::string& transport = "SDMA",
             int thread = 1) {
    for (const int64_t other : others) {
      slice(calls, thread, "Memcpy", start, start + 1,
            fmt::format(R"("src rank":{},"dst rank":{},"transport type":"{}")", own, other, transport));
    }
    return *this;
  }

  std::string events() const { return join(events_, ",\n"); }
  std::string file() const { return "[" + events() + "]"; }

 private:
  static constexpr int tasks = 13;
  static constexpr int calls = 15;
  static constexpr int summary = 23;

  int process(int layer) const { return 5000 * 1024 + 32 * layer + number_; }

  void describe(int layer, int thread, const char* what, const char* key, const std::string& text) {
    events_.push_back(fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"{}":"{}"}}}})", what,
                                  process(layer), thread, key, text));
  }

  Npu& slice(int layer, int thread, const std::string& name, int start, int end, const std::string& args) {
    events_.push_back(fmt::format(R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":"{}.000","dur":{},"args":{{{}}}}})",
                                  name, process(layer), thread, start, end - start, args));
    return *this;
  }

  int number_;
  std::vector<std::string> events_;
};

/// Each rank's compute, communication and exposed communication, in microseconds.
std::vector<std::array<int64_t, 3>> npu_times(const std::string& file) {
  const Trace trace = read_texts({file}).trace;
  std::vector<std::array<int64_t, 3>> times;
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    const Overlap overlap = figures_of(trace, rank, trace.time).overlap;
    times.push_back({overlap.compute_ns() / 1000, (overlap.exposed_ns() + overlap.in(State::overlapped)) / 1000,
                     overlap.exposed_ns() / 1000});
  }
  return times;
}

/// Formats each call as "op bytes ranks traced transfer", with a '?' after ranks that are assumed.
std::vector<std::string> hccl_calls(const Trace& trace) {
  std::vector<std::string> calls;
  calls.reserve(trace.collectives.size());
  for (const TracedCollective& call : trace.collectives) {
    calls.push_back(fmt::format("{} {} {}{} {} {}", call.op, call.bytes, call.ranks, call.ranks_are_assumed ? "?" : "",
                                call.members.size(), call.transfer_ns / 1000));
  }
  return calls;
}

TEST(AscendTasks, ComputeUnderEveryVersionsTypes) {
  // The kernels take 100 + 20 + 3. The wait, the copy and the marker do not compute.
  Npu npu;
  npu.task("MatMul", "KERNEL_AICORE", 0, 100).task("Add", "KERNEL_SIMT", 100, 120).task("GELU", "Other", 120, 123);
  npu.task("EVENT_WAIT", "Other", 123, 200)
      .task("MEMCPY_ASYNC", "Other", 200, 210)
      .task("x", "PLACE_HOLDER_SQE", 210, 220);
  EXPECT_THAT(npu_times(npu.file()), ElementsAre(ElementsAre(123, 0, 0)));
  // The profiler's summary leaves out a task of an unknown type.
  EXPECT_THAT(npu_times(npu.task("NEW", "NEW_TYPE", 300, 400).computing(0, 123).file()),
              ElementsAre(ElementsAre(123, 0, 0)));
}

TEST(AscendTasks, ThatDriveACollectiveDoNotHideIt) {
  Npu npu;
  npu.task("MatMul", "AI_CORE", 0, 100).task("allreduceAicpuKernel", "AI_CPU", 75, 150, 2);
  npu.call("hcom_allReduce__5_0_1", "a", 80, 150).call("hcom_allReduce_AicpuKernel_5_0_1", "a", 80, 150, "", 9);
  npu.task("AivKernel", "AI_VECTOR_CORE", 200, 230, 2).call("hcom_allGather__5_1_1", "a", 200, 230);
  // Communication takes 70 + 30, of which the GEMM hides 20.
  EXPECT_THAT(npu_times(npu.file()), ElementsAre(ElementsAre(100, 100, 80)));
  EXPECT_EQ(read_texts({npu.file()}).trace.collectives.size(), 2);
  // Where no collective is listed, the task stands for it.
  EXPECT_THAT(npu_times(Npu().task("allreduceAicpuKernel", "AI_CPU", 0, 40).file()),
              ElementsAre(ElementsAre(0, 40, 40)));
}

TEST(AscendTasks, OfAFusedKernelOverlapItsCommunication) {
  Npu npu;
  npu.task("MatmulAllReduce", "MIX_AIC", 0, 100).task("MatmulAllReduceMc2AicpuKernel", "AI_CPU", 0, 110, 2);
  npu.call("MatmulAllReduceMc2AicpuKernel_5_0_1", "a", 30, 110).task("MoeDistributeCombineV2", "MIX_AIV", 110, 115);
  EXPECT_THAT(npu_times(npu.file()), ElementsAre(ElementsAre(100, 85, 15)));
}

TEST(AscendRanks, AreTheNpusOfOneProcess) {
  for (const bool has_number : {true, false}) {
    const std::string first =
        Npu(2, has_number).task("MatMul", "AI_CORE", 0, 100).call("hcom_allReduce__5_0_1", "a", 100, 200).events();
    const std::string second =
        Npu(3, has_number).task("MatMul", "AI_CORE", 0, 170).call("hcom_allReduce__5_0_1", "a", 170, 200).events();
    EXPECT_THAT(npu_times(fmt::format("[{},{}]", second, first)),
                ElementsAre(ElementsAre(100, 100, 100), ElementsAre(170, 30, 30)));
  }
}

TEST(HcclGroups, AreKeptApartByTheirHashOrTheirName) {
  using Names = std::array<std::pair<const char*, const char*>, 2>;
  for (const Names& names : {Names{{{"11", "0"}, {"22", "0"}}}, Names{{{"11", "tp_1"}, {"11", "tp_2"}}}}) {
    // Ranks 0 and 2 take 300 us, and ranks 1 and 3 take 100.
    std::vector<std::string> files;
    for (int rank = 0; rank < 4; ++rank) {
      const auto [hash, group] = names.at(rank % 2);
      files.push_back(
          Npu(rank)
              .call(fmt::format("hcom_allGather__{}_0_1", hash), group, 10 * (rank % 2), rank % 2 == 0 ? 300 : 110)
              .file());
    }
    const Trace trace = read_texts(files).trace;
    EXPECT_THAT(hccl_calls(trace), ElementsAre("all-gather 4000000 2? 2 300", "all-gather 4000000 2? 2 100"));
    EXPECT_THAT(GroupFinder(trace).groups_of(trace.collectives.at(1)), ElementsAre(ElementsAre(1, 3)));
  }
}

TEST(HcclGroups, HaveTheSizeThatTheirSubTasksName) {
  const auto size_with = [](const char* algorithm, int own, const std::vector<int64_t>& near,
                            const std::vector<int64_t>& far = {}) {
    Npu npu;
    npu.call("hcom_allReduce__5_0_1", "a", 0, 50, fmt::format(R"(,"alg_type":"{}")", algorithm));
    return hccl_calls(read_texts({npu.peers(own, near, 10).peers(own, far, 20, "RDMA").file()}).trace).at(0);
  };
  EXPECT_THAT(size_with("MESH-RING", 1, {0, 2, 3, 4294967295}), HasSubstr(" 4 1 "));
  EXPECT_THAT(size_with("RING-RING", 0, {1, 7}), HasSubstr(" 8 1 "));
  EXPECT_THAT(size_with("RING-RING", 1, {0, 2}), HasSubstr(" 4? 1 "));
  // Nodes of four: one twin means two nodes, and two twins at least three.
  EXPECT_THAT(size_with("MESH-RING", 0, {1, 2, 3}, {4}), HasSubstr(" 8 1 "));
  EXPECT_THAT(size_with("MESH-HD", 0, {1, 2, 3}, {4, 8}), HasSubstr(" 12? 1 "));
}

TEST(HcclGroups, ThatRunAtOnceKeepTheirOwnSubTasks) {
  Npu npu;
  npu.call("hcom_alltoall__5_0_1", "a", 0, 100).peers(0, {1, 2, 3}, 50);
  npu.call("hcom_alltoallv__6_0_1", "b", 40, 60, "", 10).peers(0, {1}, 50, "SDMA", 11);
  // An all-to-all's count is what goes to one rank, and an all-to-all-v's is the total.
  EXPECT_THAT(hccl_calls(read_texts({npu.file()}).trace),
              ElementsAre("all-to-all 8000000 4 1 100", "all-to-all 2000000 2 1 20"));
}

TEST(AscendFolders, AreOneRunWithoutTheirSideFiles) {
  const Scratch scratch;
  for (const auto& [folder, rank] : {std::pair{"a_7_ascend_pt", 3}, {"b_8_ascend_pt", 1}}) {
    scratch.run(fmt::format("mkdir -p {0}/ASCEND_PROFILER_OUTPUT {0}/PROF_1/mindstudio_profiler_output", folder));
    const auto write = [&, start = std::string(folder)](const std::string& name, const std::string& text) {
      scratch.write(fmt::format("{}/{}", start, name), text);
    };
    // 2 MB on two ranks take 40 us at 50 GB/s.
    const std::string trace = Npu(rank).call("hcom_allReduce__5_0_1", "dp_1", 0, 40).file();
    write("ASCEND_PROFILER_OUTPUT/trace_view.json", trace);
    write("ASCEND_PROFILER_OUTPUT/l2_cache.csv", "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name\n2,7,0.5,0,MatMul\n");
    write("PROF_1/mindstudio_profiler_output/msprof_1.json", trace);
    write(fmt::format("profiler_info_{}.json", rank), "{}");
    write("profiler_metadata.json",
          R"({"parallel_group_info": {"dp_1": {"group_name": "dp", "global_ranks": [1, 3]}}})");
  }
  std::vector<std::string> warnings;
  const Trace trace = analyse(read_trace({scratch.path("")}, {}, warnings));
  EXPECT_THAT(warnings, ElementsAre());
  EXPECT_EQ(trace.timeline.ranks.at(0).name, "rank 1: NPU 1");
  EXPECT_THAT(hccl_calls(trace), ElementsAre("all-reduce 2000000 2 2 40"));
  const auto result = nlohmann::json::parse(scratch.run("fusesim validate . --system ideal --rows --json").out);
  EXPECT_THAT(result["warnings"].dump(), "[]");
  EXPECT_THAT(result["tables"].at(0)["each_row"].at(0)["query"].get<std::string>(), HasSubstr("--ranks 2 --stride 2"));
  EXPECT_THAT(scratch.run("fusesim validate a*/A*/l2_cache.csv").err, HasSubstr("side table of Ascend's profiler"));
}

TEST(UnreadFormats, AreNamedWithTheWayOut) {
  const std::string database("SQLite format 3\0", 16);
  for (const auto& [name, content, advice] : std::vector<std::array<std::string, 3>>{
           {"ascend_pytorch_profiler_0.db", database, "msprof --export=on"},
           {"x.db", database + "CREATE TABLE COMMUNICATION_OP", "msprof --export=on"},
           {"x.db", database + "CREATE TABLE rocpd_string", "rocpd convert"},
           {"7_results.pftrace", "\n\x05", "--output-format json"},
           {"report.sqlite", database, "Nsight Systems"},
           {"report.nsys-rep", "x", "nsys export --type=sqlite"},
           {"report.qdrep", "x", "nsys export --type=sqlite"},
           {"report.qdstrm", "x", "QdstrmImporter"},
           {"report.ncu-rep", "x", "nsys profile"},
           {"x.nvvp", database + "CREATE TABLE StringTable", "nvprof"},
           {"x.perfetto-trace", "\n\x05", "traceconv json"},
           {"host.xplane.pb", "\n\x05", "xprof"}}) {
    const Scratch scratch;
    scratch.write(name, content);
    for (const std::string& command : {"trace " + name, std::string("trace ."), "validate " + name}) {
      const Scratch::Run run = scratch.run("fusesim " + command);
      EXPECT_EQ(run.status, 2);
      EXPECT_THAT(run.err, AllOf(HasSubstr(name), HasSubstr(advice))) << command;
    }
  }
}

}  // namespace
}  // namespace fusesim::test
