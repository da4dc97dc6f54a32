#include <fmt/core.h>
#include <sqlite3.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/files.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/traces/gpu_times.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t session_start = 1'760'000'000'000'000'000;

/// Writes an export in Nsight Systems' layout. Times are in microseconds.
class MadeExport {
 public:
  explicit MadeExport(const std::string& host = "node", int64_t start_ns = session_start) {
    run("CREATE TABLE StringIds (id INTEGER NOT NULL PRIMARY KEY, value TEXT NOT NULL)");
    row("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", std::to_string(start_ns));
    row("TARGET_INFO_SYSTEM_ENV", "name, value", fmt::format("'Hostname', '{}'", host));
    for (const int id : {0, 1})
      row("TARGET_INFO_GPU", "id, name, totalMemory, cuDevice",
          fmt::format("{0}, 'NVIDIA H100 80GB HBM3', 85e9, {0}", id));
  }

  /// The following records are of this process, CUDA device and thread.
  MadeExport& on(int64_t pid, int device, int thread = 1) {
    process_ = (int64_t{1} << 48) + (pid << 24);
    device_ = device;
    thread_ = thread;
    return *this;
  }

  MadeExport& run(const std::string& sql) {
    sql_ += sql + ";";
    return *this;
  }

  /// Nsight creates a table with its first row.
  MadeExport& row(const std::string& table, const std::string& columns, const std::string& values) {
    std::string typed;
    for (const char letter : columns + ",") typed += letter == ',' ? " NUMERIC," : std::string(1, letter);
    typed.pop_back();
    return run(fmt::format("CREATE TABLE IF NOT EXISTS {0} ({1}); INSERT INTO {0} VALUES ({2})", table, typed, values));
  }

  MadeExport& on_stream(const std::string& kind, int stream, int start, int end, const std::string& columns,
                        const std::string& values) {
    return row("CUPTI_ACTIVITY_KIND_" + kind, "start, end, deviceId, streamId, correlationId, globalPid, " + columns,
               fmt::format("{}000, {}000, {}, {}, {}, {}, {}", start, end, device_, stream, calls_[process_], process_,
                           values));
  }

  MadeExport& call(const std::string& name, int start, int end) {
    return row(
        "CUPTI_ACTIVITY_KIND_RUNTIME", "start, end, globalTid, correlationId, nameId",
        fmt::format("{}000, {}000, {}, {}, {}", start, end, process_ + thread_, ++calls_[process_], id_of(name)));
  }

  MadeExport& kernel(const std::string& name, int stream, int launched, int start, int end) {
    call("cudaLaunchKernel_v7000", launched, launched + 1);
    return on_stream("KERNEL", stream, start, end, "demangledName", id_of(name));
  }

  MadeExport& range(const std::string& name, int64_t start, int64_t end, const std::string& payload = "",
                    int type = 59) {
    return row("NVTX_EVENTS", "start, end, eventType, text, globalTid, textId, jsonText",
               fmt::format("{}000, {}000, {}, NULL, {}, {}, nullif('{}', '')", start, end, type, process_ + thread_,
                           id_of(name), payload));
  }

  MadeExport& nccl(const std::string& name, int start, int end, uint64_t communicator, int64_t bytes, int peer = -1) {
    return range(name, start, end,
                 fmt::format(R"({{"NCCL communicator ID":{},"Message size [bytes]":{}{}}})", communicator, bytes,
                             peer < 0 ? "" : fmt::format(R"(,"Peer rank":{})", peer)));
  }

  MadeExport& joins(uint64_t communicator, int ranks, int rank, const std::string& name = "ncclCommInitRankConfig") {
    return range(
        name, 0, 1,
        fmt::format(R"({{"NCCL communicator ID":{},"No. of ranks":{},"Rank":{}}})", communicator, ranks, rank));
  }

  std::string write(const Scratch& scratch, const std::string& name = "report.sqlite") const {
    sqlite3* database = nullptr;
    sqlite3_open(scratch.path(name).c_str(), &database);
    const std::string sql = "PRAGMA page_size = 512; PRAGMA synchronous = OFF; BEGIN;" + sql_ + "COMMIT";
    EXPECT_EQ(sqlite3_exec(database, sql.c_str(), nullptr, nullptr, nullptr), SQLITE_OK) << sqlite3_errmsg(database);
    sqlite3_close(database);
    return scratch.path(name);
  }

 private:
  std::string id_of(const std::string& text) {
    run(fmt::format("INSERT INTO StringIds VALUES ({}, '{}')", ++strings_, text));
    return std::to_string(strings_);
  }

  std::string sql_;
  std::map<int64_t, int> calls_;
  int64_t process_ = (int64_t{1} << 48) + (int64_t{100} << 24);
  int device_ = 0;
  int thread_ = 1;
  int strings_ = 0;
};

ReadTrace read_path(const std::string& path) {
  ReadTrace read;
  read.trace = analyse(read_trace({path}, {}, read.warnings));
  return read;
}

ReadTrace read_export(const MadeExport& made) { return read_path(made.write(Scratch())); }

std::vector<std::string> links_of_kind(const Timeline& timeline, Link::Kind kind) {
  std::vector<std::string> links;
  for (const Link& link : timeline.links) {
    if (link.kind == kind)
      links.push_back(timeline.names[timeline[link.from].name] + " > " + timeline.names[timeline[link.to].name]);
  }
  return links;
}

/// A GEMM from 10 to `arrives`, and then an all-reduce of 1 MB until 260. The records are `early` microseconds early.
MadeExport& gemm_and_all_reduce(MadeExport& made, int arrives, int early = 0) {
  return made.kernel("gemm", 7, 2 - early, 10 - early, arrives - early)
      .nccl("ncclAllReduce", 4 - early, 9 - early, 0xfedcba9876543210, 1'000'000)
      .kernel("ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)", 20, 5 - early,
              arrives - early, 260 - early);
}

MadeExport two_ranks() {
  MadeExport made;
  gemm_and_all_reduce(made.on(101, 0).joins(0xfedcba9876543210, 2, 0), 110);
  return gemm_and_all_reduce(made.on(100, 1).joins(0xfedcba9876543210, 2, 1), 210);
}

TEST(Nsight, HasARankForEachGpuHoweverItsProcessesAreFiled) {
  const Scratch scratch;
  for (const char* folder : {"together", "threads", "apart", "masked"})
    std::filesystem::create_directory(scratch.path(folder));
  // The launcher runs no kernel, so it is no rank.
  two_ranks().on(99, 0).call("cuInit", 0, 1).write(scratch, "together/a.sqlite");
  MadeExport threads;
  gemm_and_all_reduce(gemm_and_all_reduce(threads.on(5, 1, 1), 210).on(5, 0, 2), 110)
      .write(scratch, "threads/a.sqlite");
  // The second session starts 1 us later, and the third's times were normalised to count from 1970.
  MadeExport later("node", session_start + 1000);
  gemm_and_all_reduce(later.on(5, 1), 210, 1).write(scratch, "apart/a.sqlite");
  MadeExport normalised;
  gemm_and_all_reduce(normalised.on(6, 0), 110);
  for (const char* table : {"CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"})
    normalised.run(fmt::format("UPDATE {0} SET start = start + {1}, end = end + {1}", table, session_start));
  normalised.write(scratch, "apart/b.sqlite");
  // Each process sees only its own GPU, as device 0.
  MadeExport masked;
  gemm_and_all_reduce(gemm_and_all_reduce(masked.on(5, 0), 210).on(6, 0), 110)
      .row("TARGET_INFO_CUDA_DEVICE", "pid, cudaId, gpuId", "5, 0, 1), (6, 0, 0")
      .write(scratch, "masked/a.sqlite");

  for (const char* folder : {"together", "threads", "apart", "masked"}) {
    SCOPED_TRACE(folder);
    const Trace trace = read_path(scratch.path(folder)).trace;
    EXPECT_THAT(gpu_times(trace), ElementsAre(ElementsAre(100, 150, 0), ElementsAre(200, 50, 0)));
    ASSERT_EQ(trace.collectives.size(), 1);
    const TracedCollective& call = trace.collectives.front();
    EXPECT_EQ(std::tuple(call.op, call.bytes, call.transfer_ns), std::tuple("all-reduce", 1'000'000, 50'000));
    EXPECT_EQ(trace.timeline[call.members.at(0)].end_ns, trace.timeline[call.members.at(1)].end_ns);
    EXPECT_EQ(links_of_kind(trace.timeline, Link::Kind::launch).size(), 4);
    EXPECT_EQ(std::pair(trace.timeline.device, trace.timeline.device_bytes),
              std::pair(std::string("NVIDIA H100 80GB HBM3"), 85e9));
  }
}

TEST(Nsight, NumbersRanksByTheirLauncherOrElseHostByHost) {
  const auto ranks_of = [](const std::string& path) {
    const Timeline timeline = read_path(path).trace.timeline;
    std::vector<int> numbers;
    numbers.reserve(timeline.ranks.size());
    for (const RankTimeline& rank : timeline.ranks) numbers.push_back(rank.rank);
    return std::tuple(numbers, timeline.world_size, timeline.ranks_per_node);
  };
  const auto launched_with = [](const std::string& environment, const std::string& host = "node") {
    return MadeExport(host)
        .kernel("gemm", 7, 0, 5, 9)
        .row("TARGET_INFO_SYSTEM_ENV", "name, value", "'DeviceEnvironment', '" + environment + "'");
  };
  EXPECT_EQ(ranks_of(launched_with("LOCAL_RANK=1;RANK=9;WORLD_SIZE=16").write(Scratch())),
            std::tuple(std::vector{9}, 16, 0));
  EXPECT_EQ(ranks_of(launched_with("SLURM_PROCID=3;SLURM_NTASKS=8").write(Scratch())),
            std::tuple(std::vector{0}, 0, 0));
  // Rank 6 has the first of two GPUs, as it would on nodes of two.
  EXPECT_EQ(ranks_of(MadeExport().kernel("gemm", 7, 0, 5, 9).joins(1, 2, 0).joins(2, 8, 6).write(Scratch())),
            std::tuple(std::vector{6}, 8, 2));
  // Here the launcher numbers the nodes, which run two ranks each.
  const Scratch scratch;
  for (const std::string node : {"0", "1"})
    launched_with("SLURM_STEP_NUM_TASKS=2;SLURM_PROCID=" + node, "node" + node)
        .on(101, 1)
        .kernel("gemm", 7, 0, 5, 9)
        .write(scratch, node + ".sqlite");
  EXPECT_EQ(ranks_of(scratch.path("")), std::tuple(std::vector{0, 1, 2, 3}, 0, 2));
}

TEST(Nsight, SizesACollectiveByTheCallsThatLaunchedIt) {
  MadeExport made;
  made.joins(1, 4, 0).joins(2, 4, 0, "ncclCommSplit");
  int now = 0;
  const auto group = [&](const std::vector<std::tuple<std::string, uint64_t, int64_t, int>>& calls) {
    now += 100;
    made.range("ncclGroupStart", now, now + 1);
    for (const auto& [name, communicator, bytes, peer] : calls)
      made.nccl(name, now + 2, now + 3, communicator, bytes, peer);
    made.range("ncclGroupEnd", now + 10, now + 20).kernel("ncclDevKernel_Generic", 20, now + 12, now + 30, now + 40);
  };
  // This call launches nothing, as when a graph is captured, and must not be added to the next.
  made.nccl("ncclAllReduce", 50, 51, 1, 77);
  group({{"ncclAllReduce", 1, 100, -1}, {"ncclAllReduce", 1, 20, -1}});
  group({{"ncclAllGather", 1, 100, -1}});
  group({{"ncclReduceScatter", 1, 30, -1}});
  group({{"ncclAlltoAll", 1, 5, -1}});
  group({{"ncclSend", 1, 8, 0}, {"ncclRecv", 1, 1, 0}, {"ncclSend", 1, 9, 1}, {"ncclRecv", 1, 1, 1}});
  group({{"ncclSend", 1, 64, 3}});
  group({{"ncclAllGather", 2, 100, -1}});
  group({{"ncclAllReduce", 1, 100, -1}, {"ncclBroadcast", 1, 20, -1}});
  std::vector<std::string> found;
  for (const TracedCollective& call : read_export(made).trace.collectives)
    found.push_back(fmt::format("{} {} {}", call.op, call.bytes, call.ranks_are_assumed ? 0 : call.ranks));
  // A gather, a scatter and an all-to-all give one of 4 blocks. A split does not give its new group's size.
  EXPECT_THAT(found, ElementsAre("all-reduce 120 4", "all-gather 400 4", "reduce-scatter 120 4", "all-to-all 20 4",
                                 "all-to-all 17 4", "send-recv 64 4", "all-gather 0 0", "unknown 0 0"));
}

TEST(Nsight, NamesTheFlagsThatWouldHaveRecordedMore) {
  MadeExport made;
  made.range("ncclAllReduce", 0, 5).kernel("ncclDevKernel_AllReduce", 20, 1, 10, 30);
  made.call("cudaGraphLaunch_v10000", 6, 8).on_stream("GRAPH_TRACE", 7, 30, 130, "graphId", "2");
  const ReadTrace read = read_export(made);
  EXPECT_THAT(gpu_times(read.trace), ElementsAre(ElementsAre(100, 20, 0)));
  EXPECT_THAT(read.warnings, ElementsAre(HasSubstr("--cuda-graph-trace=node"), HasSubstr("--include-json=true")));
  EXPECT_THAT(error_of([] { read_export(MadeExport().range("step 1", 0, 5)); }), HasSubstr("--trace=cuda"));
}

TEST(Nsight, LinksLaunchesCopiesAndWaits) {
  MadeExport made;
  const auto record = [&](int at) {
    made.call("cudaEventRecord_v3020", at, at + 1).on_stream("CUDA_EVENT", 7, 0, 0, "eventId", "5");
  };
  made.kernel("first", 7, 0, 10, 20);
  record(1);
  made.kernel("second", 7, 2, 20, 30);
  record(3);
  made.kernel("third", 7, 4, 30, 40).call("cudaStreamWaitEvent_v3020", 5, 6);
  made.on_stream("SYNCHRONIZATION", 9, 5, 6, "syncType, eventId", "2, 5");
  record(6);
  // The copy is filed under the peer.
  made.call("cuMemcpyPeerAsync_ptsz", 7, 8).on(100, 1).on_stream("MEMCPY", 9, 30, 55, "bytes, copyKind", "4096, 10");
  const Trace trace = read_export(made).trace;
  EXPECT_THAT(gpu_times(trace), ElementsAre(ElementsAre(30, 0, 15)));
  EXPECT_THAT(links_of_kind(trace.timeline, Link::Kind::wait), ElementsAre("second > Memcpy PtoP"));
  EXPECT_THAT(links_of_kind(trace.timeline, Link::Kind::launch),
              ElementsAre("cudaLaunchKernel > first", "cudaLaunchKernel > second", "cudaLaunchKernel > third",
                          "cuMemcpyPeerAsync > Memcpy PtoP"));
}

TEST(Nsight, TakesStepsAndOpsFromItsRanges) {
  MadeExport made;
  made.range("iteration_7", 0, 10)
      .range("aten::mm, seq = 3, op_id = 9, sizes = [[8, 4], [4, 2]], input_op_ids = [(0,0)]", 1, 5);
  made.range("request", 0, 4, "", 60).kernel("gemm", 7, 2, 20, 50).range("layer 3", 11, 19).range("step", 12, 18);
  // Of the ranges that never end, one has no end and one has the times of another clock.
  made.kernel("gemm", 7, 13, 50, 90)
      .range("Step #8", 10, 11)
      .run("UPDATE NVTX_EVENTS SET end = NULL WHERE start = 1e4");
  made.range("left open", 43'987'833'218, 43'987'833'218);
  const Trace trace = read_export(made).trace;
  EXPECT_THAT(steps_of(trace), ElementsAre(7, 8));
  EXPECT_THAT(step_windows(trace, 8), ElementsAre(Range{50'000, 90'000}));
  EXPECT_EQ(trace.time.end, 90'000);
  const auto product = product_behind(trace.timeline, {0, 0, 0});
  EXPECT_THAT(inputs_of(trace.timeline, trace.timeline[product.value_or(SliceId{})]).at(1).shape, ElementsAre(4, 2));
  // The launch, the op and the step enclose the kernel, and the range that does not nest is left aside.
  EXPECT_EQ(ops_behind(trace.timeline, {0, 0, 0}).size(), 3);
}

TEST(Nsight, PassesOverValuesOfTheWrongType) {
  MadeExport made;
  for (int index = 0; index < 6; ++index) made.kernel("gemm", 7, index, 10 * index, 10 * index + 10);
  int row = 0;
  for (const char* change : {"start = NULL", "end = 'soon'", "end = start - 1", "end = 9223372036854775807",
                             "demangledName = x'00', streamId = 0.5, correlationId = NULL"})
    made.run(fmt::format("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET {} WHERE rowid = {}", change, ++row));
  const ReadTrace read = read_export(made.range("x", 0, 1, "{not JSON"));
  EXPECT_THAT(gpu_times(read.trace), ElementsAre(ElementsAre(20, 0, 0)));
  EXPECT_THAT(read.warnings,
              ElementsAre(HasSubstr("1 kernel(s) have no name"), HasSubstr("4 records have no possible time")));
}

TEST(Nsight, RunsNoSqlOfTheFile) {
  MadeExport made;
  made.kernel("gemm", 7, 0, 10, 20)
      .run(
          "CREATE VIEW NVTX_EVENTS AS WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) "
          "SELECT * FROM n WHERE start < 0")
      .on_stream("MEMSET", 7, 20, 25, "value", "0")
      .run("ALTER TABLE CUPTI_ACTIVITY_KIND_MEMSET ADD COLUMN bytes AS (abs(-9223372036854775807 - 1 + value))")
      .run("CREATE TRIGGER t AFTER UPDATE ON StringIds BEGIN DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL; END");
  // The view never ends, and the column overflows.
  EXPECT_THAT(gpu_times(read_export(made).trace), ElementsAre(ElementsAre(10, 0, 5)));
}

TEST(Nsight, RefusesAFileThatIsCutOffOrDamaged) {
  const Scratch scratch;
  const std::string whole = read_file(two_ranks().write(scratch), 1'000'000);
  for (size_t length = 16; length < whole.size(); length += 101)
    EXPECT_THAT(error_of([&] { read_path(scratch.write("cut.sqlite", whole.substr(0, length))); }),
                testing::AnyOf(HasSubstr("cut off"), HasSubstr("no whole export")))
        << length;
  std::string damaged = whole;
  damaged.replace(512, 8, 8, '\xff');
  EXPECT_THAT(error_of([&] { read_path(scratch.write("bad.sqlite", damaged)); }), HasSubstr("database is damaged"));
}

TEST(Nsight, LeavesTheFileAsItIsAndNeedsNoLock) {
  const Scratch scratch;
  const std::string path = two_ranks().write(scratch, "a?b#c %20.sqlite");
  sqlite3* writer = nullptr;
  sqlite3_open(path.c_str(), &writer);
  sqlite3_exec(writer, "PRAGMA journal_mode = WAL", nullptr, nullptr, nullptr);
  sqlite3_close(writer);
  const std::string before = read_file(path, 1'000'000);
  EXPECT_THAT(read_path(path).warnings, IsEmpty());
  EXPECT_THAT(files_below(scratch.path("")), ElementsAre(path));
  EXPECT_EQ(read_file(path, 1'000'000), before);

  sqlite3_open(path.c_str(), &writer);
  sqlite3_exec(writer, "PRAGMA locking_mode = EXCLUSIVE; DELETE FROM NVTX_EVENTS", nullptr, nullptr, nullptr);
  EXPECT_THAT(read_path(path).warnings, ElementsAre(HasSubstr("still writing")));
  sqlite3_close(writer);
}

TEST(Nsight, AFolderMustHoldTheExportOfEachReport) {
  const Scratch scratch;
  two_ranks().write(scratch, "a.sqlite");
  scratch.write("a.nsys-rep", "NVIDIA Tegra Profiler Report");
  EXPECT_EQ(read_path(scratch.path("")).trace.timeline.ranks.size(), 2);
  scratch.write("b.nsys-rep", "NVIDIA Tegra Profiler Report");
  const auto refusal = [&] { return error_of([&] { read_path(scratch.path("")); }); };
  EXPECT_THAT(refusal(), AllOf(HasSubstr("b.nsys-rep"), HasSubstr("nsys export")));
  scratch.write("b.sqlite", "");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("b.sqlite"), HasSubstr("nsys export")));
  scratch.write("torch.json", late_rank_files().front());
  EXPECT_THAT(read_path(scratch.path("")).warnings, ElementsAre(HasSubstr("exports are left out")));
}

TEST(Nsight, IsTakenByEachCommand) {
  const Scratch scratch;
  two_ranks().write(scratch);
  scratch.write("report.nsys-rep", "NVIDIA Tegra Profiler Report");
  const auto result = [&](const std::string& command) { return nlohmann::json::parse(scratch.run(command).out); };
  const auto row = result("fusesim validate . --rows --json")["tables"].at(0)["each_row"].at(0);
  EXPECT_THAT(row["query"].get<std::string>(), AllOf(HasSubstr("all-reduce"), HasSubstr("--ranks 2")));
  EXPECT_THAT(scratch.run("fusesim replay report.sqlite").out, HasSubstr("h100-sxm"));
  EXPECT_EQ(result("gzip report.sqlite && fusesim trace report.sqlite.gz --json")["verdict"]["late_rank"], 1);
}

}  // namespace
}  // namespace fusesim::test
