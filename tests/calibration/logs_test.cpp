#include <fmt/core.h>

#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/fit/probe_fit.hpp"
#include "fusesim/calibration/logs/inputs.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

MeasurementFile read(const std::string& text, const std::string& name = "job.log", const LogHints& hints = {}) {
  return read_measurements(Scratch().write(name, text), hints);
}

/// Each row as "op flag=value ... time".
std::vector<std::string> rows_in(const std::string& text, const std::string& name = "job.log",
                                 const LogHints& hints = {}) {
  std::vector<std::string> lines;
  for (const Measurement& row : read(text, name, hints).rows) {
    std::string line = row.op;
    for (const auto& [flag, value] : row.flags) line += fmt::format(" {}={}", flag, value);
    lines.push_back(fmt::format("{} {:.6g}", line, in_microseconds(row.time)));
  }
  return lines;
}

std::string devices(int ranks, int on_node, int groups = 1) {
  std::string text;
  for (int rank = 0; rank < ranks; ++rank) {
    text += fmt::format("#  Rank {} Group {} Pid 7 on 10-0-0-{} device {} [0x{}] GPU\n", rank, rank % groups,
                        rank / on_node, rank % on_node, rank % on_node);
  }
  return text;
}

// 10 MB in 100 us are 100 GB/s, and on 4 ranks 150 of bus bandwidth.
constexpr const char* all_reduce_row = "10000000 2500000 float sum -1 100.00 100.00 150.00 0 99.00 101.01 151.52 0\n";

TEST(NcclLogs, ReadAlikeInEveryForm) {
  const std::vector<std::string> forms{
      all_reduce_row,
      "0:  10000000 2500000 float sum -1 100.00 100.00 150.00 0\r\n",
      "[1,0]<stdout>: 10000000 2500000 float sum -1[1,0]<stdout>: 100.00 100.00 150.00[1,0]<stdout>: 0\n",
      "10000000 2500000 float sum 100.00 100.00 150.00 2e-07 99.0 101.01 151.52 2e-07\n",
      "    10000000\t5000000\thalf\tsum\t-1\t1.0e+02\t100.00\t150.00\tN/A\n",
      "RCCL version : 2.27\n2031-01-01T10:00:00 10000000 1250000 DOUBLE SUM -1 100.00 100.00 150.00 0",
      "10000000 2500000 float sum -1gpu7:31:44 [0] NCCL INFO Launch mode Parallel\n 100.00 100.00 150.00 0\n",
      "0: 10000000 2500000 float sumg7:31:44 [0] NCCL INFO A\n3: g8:1:2 [3] NCCL INFO B\n0: 100.00 100.00 150.00 N/A",
      "9a:1:2 [0] NCCL INFO A\n10000000 2500000 float sum -19a:1:2 [0] NCCL INFO B\n 100.00 100.00 150.00 0\n",
      "10000000 2500000 float sum -1NCCL version 2.20.5+cuda12.4\n 100.00 100.00 150.00 0\n",
      "# (B) (elements) (ms) (GB/s) (GB/s)\n10000000 2500000 float sum -1 0.10000 100.00 150.00 0\n",
      R"({"args": ["/opt/all_reduce_perf"], "env": ["TOKEN=1"], "results": [{"size": 10000000, "count": 2500000,
          "type": "float", "redop": "sum", "root": "    -1",
          "out_of_place": {"time": 100.0, "alg_bw": 100.0, "bus_bw": 150.0, "nwrong": null}}]})"};
  for (const std::string& form : forms)
    EXPECT_THAT(rows_in(form), ElementsAre("all-reduce bytes=10000000 ranks=4 100")) << form;
}

TEST(NcclLogs, ReadAlikeUnderEveryLaunchersTags) {
  for (const char* tag : {"[0] ", "[12]", "[1,0]<stdout>:", "0: ", " 10: ", "[rank0]:", "[default0]:", "[node-3] ",
                          "[gpu] ", "node-3: ", "[mpi-a-7@1,0]<stdout>: ", "[a] [0] "}) {
    for (const char* form :
         {"{0} 10000000 2500000 float sum -1 100.00 100.00 150.00 0\n",
          "{0} 10000000 2500000 float sum -1{0} 100.00 100.00 150.00 0{0} 99.00 101.01 151.52 0\n",
          "{0} 10000000 2500000 float sum -1\n{0} 100.00 100.00 150.00 0\n{0} 99.00 101.01 151.52 0\n",
          "{0} 10000000 2500000 float sum -1{0}g7:31:44 [0] NCCL INFO A\n{0} 100.00 100.00 150.00 0\n"}) {
      const std::string text = fmt::format(fmt::runtime(form), tag);
      EXPECT_THAT(rows_in(text), ElementsAre("all-reduce bytes=10000000 ranks=4 100")) << text;
    }
  }
}

TEST(NcclLogs, KeepADevicesAddressThatLooksLikeTheirTag) {
  EXPECT_THAT(
      read(std::string("[10:00:01] # Rank 0 Pid 7 on a device 0 [0000:05:00] AMD Instinct MI300X\n") + all_reduce_row)
          .hardware,
      HasSubstr("mi300x"));
}

TEST(NcclLogs, KeepRunsApartOfWhichOneRowIsLeft) {
  // Bus over algorithm bandwidth is 2 (W - 1) / W: 1.5, 1.75 and 1.875.
  EXPECT_THAT(rows_in("8000000 2000000 float sum -1 100.00 80.00 120.00 0\n"
                      "8000000 2000000 float sum -1 100.00 80.00 140.00 0\n"
                      "16000000 4000000 float sum -1 200.00 80.00 150.00 0\n"),
              ElementsAre(HasSubstr("ranks=4 "), HasSubstr("ranks=8 "), HasSubstr("ranks=16 ")));
  // The size is 4 bytes times the count times the ranks.
  EXPECT_THAT(rows_in("8000000 500000 float sum -1 100.00 80.00 60.00 0\n"
                      "8000000 250000 float sum -1 100.00 80.00 70.00 0\n"
                      "8000000 2000000 float sum -1 100.00 80.00 140.00 0\n"),
              ElementsAre("reduce-scatter bytes=8000000 ranks=4 100", "reduce-scatter bytes=8000000 ranks=8 100",
                          "all-reduce bytes=8000000 ranks=8 100"));
}

TEST(NcclLogs, TakeACoarseTimeFromItsBandwidth) {
  EXPECT_THAT(rows_in("12340000000 3085000000 float sum -1 1.2e+06 10.00 15.00 0\n"),
              ElementsAre(HasSubstr("ranks=4 1.234e+06")));
}

TEST(NcclLogs, KnowTheCollectiveByItsRowsOrElseByAName) {
  EXPECT_THAT(rows_in("8000000 250000 float sum -1 80.00 100.00 87.50 0\n"),
              ElementsAre("reduce-scatter bytes=8000000 ranks=8 80"));
  EXPECT_THAT(rows_in(devices(4, 4) + "8000000 2000000 float 0 80.00 100.00 100.00 0\n"),
              ElementsAre(HasSubstr("broadcast")));
  EXPECT_THAT(rows_in(devices(4, 4) + "8000000 2000000 float sum 0 80.00 100.00 100.00 0\n"),
              ElementsAre(testing::StartsWith("reduce ")));
  EXPECT_THAT(rows_in(devices(2, 2) + "8000000 2000000 float sum -1 80.00 100.00 100.00 0 80.00 100.00 100.00 N/A\n"),
              ElementsAre(HasSubstr("send-recv")));

  const std::string blocks = "8000000 250000 float none -1 80.00 100.00 87.50 0\n";
  EXPECT_THAT(error_of([&] { read(blocks); }),
              AllOf(HasSubstr("job.log:1"), HasSubstr("--op all-gather or --op all-to-all")));
  EXPECT_THAT(rows_in(blocks, "AllToAll.txt"), ElementsAre(HasSubstr("all-to-all")));
  EXPECT_THAT(rows_in(blocks, "job.log", {Collective::all_gather}), ElementsAre(HasSubstr("all-gather")));
  EXPECT_THAT(
      rows_in("$ ./build/all_gather_perf -g 8\n" + blocks + "# Collective test starting: alltoall_perf\n" + blocks,
              "reduce.log"),
      ElementsAre(HasSubstr("all-gather"), HasSubstr("all-to-all")));
}

TEST(NcclLogs, PlaceRanksAsTheirDevicesSay) {
  EXPECT_THAT(rows_in(devices(4, 2) + all_reduce_row), ElementsAre(HasSubstr("ranks=4 ranks-per-node=2 ")));
  EXPECT_THAT(rows_in(devices(32, 8, 8) + all_reduce_row), ElementsAre(HasSubstr("ranks=4 ranks-per-node=8 stride=8")));
  EXPECT_THAT(rows_in(all_reduce_row, "job.log", {.ranks_per_node = 1}), ElementsAre(HasSubstr("ranks-per-node=1")));
  // 2 x 511 / 512 = 1.99609, which 510 to 514 ranks would also print.
  EXPECT_THAT(rows_in("10000000 2500000 float sum -1 20.00 500.00 998.05 0\n"), ElementsAre(HasSubstr("ranks=512")));
}

TEST(NcclLogs, KeepRunsApartThatHaveNoHeaders) {
  const std::string on_two =
      "1000 250 float sum -1 10.00 0.10 0.10 0 10.00 0.10 0.10 0\n1000000 250000 float sum -1 10.00 100.00 100.00 0 "
      "10.00 100.00 100.00 0\n";
  EXPECT_THAT(rows_in(all_reduce_row + on_two),
              ElementsAre(HasSubstr("ranks=4"), HasSubstr("ranks=2"), HasSubstr("ranks=2")));
  // The second run is ambiguous, and takes only its own rows with it.
  const MeasurementFile file =
      read(all_reduce_row + std::string("8000000 250000 float none -1 80.00 100.00 87.50 0\n"));
  EXPECT_EQ(file.rows.size(), 1);
  EXPECT_THAT(file.warnings(), testing::Contains(AllOf(HasSubstr("job.log:2"), HasSubstr("--op"))));
}

TEST(NcclLogs, SetAsideRowsThatCannotBeTrusted) {
  const MeasurementFile file =
      read(fmt::format("0 0 float sum -1 0.3 0.00 0.00 0\n{}"
                       "10000000 2500000 float sum -1 100.00 100.00 150.00 17\n"
                       "10000000 2500000 float sum -1 900.00 100.00 150.00 0\n"
                       "10000000 2500000 float sum -1 10",
                       all_reduce_row));
  EXPECT_EQ(file.size(), 5);
  EXPECT_EQ(file.rows.size(), 1);
  EXPECT_THAT(join(file.warnings()), AllOf(HasSubstr("job.log:1: the row is set aside: a message of no bytes"),
                                           HasSubstr("job.log:3: the row is set aside: the benchmark found wrong"),
                                           HasSubstr("job.log:4: this row and 1 more")));
}

TEST(HcclLogs, GiveTheirTimesAndNeedToBeToldWhatRan) {
  const std::string table =
      "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n8192 | 50.5 | 9 | success\n16384 | "
      "60 | 9 | failed\n";
  EXPECT_THAT(rows_in("mpirun -n 16 ./bin/all_gather_test -n 20 -p 8\n" + table),
              ElementsAre("all-gather bytes=8192 ranks=16 ranks-per-node=8 50.5"));
  EXPECT_THAT(rows_in(table, "all_reduce_4.log"), ElementsAre("all-reduce bytes=8192 ranks=4 50.5"));
  EXPECT_THAT(read(table, "all_reduce_4.log").notes, ElementsAre(HasSubstr("taken from its name")));
  EXPECT_THAT(error_of([&] { read(table); }), HasSubstr("add --op"));
  EXPECT_THAT(error_of([&] { read(table, "all_reduce.log"); }), HasSubstr("add --ranks"));
}

TEST(HcclLogs, ReadTaggedAndFilteredRowsOfEachRun) {
  // 2^30 bytes in 50 ms are 20 GiB/s, or 21.47 GB/s.
  EXPECT_THAT(rows_in("srun --ntasks=32 bin/alltoallv_test --npus=16\n[0] 1073741824 | 50000.00 | 20.00000 | NULL\n"
                      "mpirun -np 8 bin/reduce_scatter_test -p8\na.log:1073741824 | 50000.00 | 21.47484 | success\n"),
              ElementsAre("all-to-all bytes=1073741824 ranks=32 ranks-per-node=16 50000",
                          "reduce-scatter bytes=1073741824 ranks=8 ranks-per-node=8 50000"));
  EXPECT_THAT(error_of([] { read("8192 | 50.5 | 9 | success\n", "all_reduce_8.log"); }), HasSubstr("holds no rows"));
}

TEST(AiconfiguratorTables, AreNotAscendsTablesOfOps) {
  EXPECT_THAT(error_of([] { read("Stream Id,Task Id,Hit Rate,Op Name\n2,7,0.5,MatMul\n", "l2_cache.csv"); }),
              HasSubstr("holds no rows"));
}

TEST(AiconfiguratorTables, AreInElementsAndMilliseconds) {
  EXPECT_THAT(
      rows_in("op_name,kernel_source,nccl_dtype,num_gpus,message_size,latency\nalltoall,NCCL,half,4,512,0.0125\n"),
      ElementsAre("all-to-all bytes=1024 ranks=4 12.5"));
  EXPECT_THAT(rows_in("Op_Name;gemm_dtype;m;n;k;latency\ngemm;fp8_block;1;2;3;0,5\ngemm;int4_wo;1;2;3;0,5\n"),
              ElementsAre("gemm dtype=fp8-block k=3 m=1 n=2 500"));
  EXPECT_THAT(
      rows_in(
          "op_name,kernel_source,allreduce_dtype,num_gpus,message_size,latency\n"
          "all_reduce,vLLM_custom_graph,bfloat16,4,131072,0.007\nall_reduce,vLLM_custom_graph,bfloat16,4,262144,0.011\n"
          "all_reduce,vLLM_custom_eager,bfloat16,4,128,0.02\nall_reduce,vLLM_custom_graph,bfloat16,4,8388608,0.1\n"),
      ElementsAre(HasSubstr("algorithm=one-shot bytes=262144"), HasSubstr("algorithm=two-shot bytes=524288")));
}

/// The H100 system after reading a matrix of four GPUs whose cells are all `cell`.
System h100_after(const std::string& header, const std::string& label, const std::string& cell) {
  std::string text = header + fmt::format("{0}0 {0}1 {0}2 {0}3\n", label);
  for (int row = 0; row < 4; ++row) {
    text += label + std::to_string(row);
    for (int column = 0; column < 4; ++column) text += "\t" + (column != row ? cell : label.empty() ? "2500" : "X");
    text += "\n";
  }
  System system = *Catalog().load("h100-sxm");
  fit_probes(system, read(text).probes);
  return system;
}

TEST(NodeLogs, GiveTheLinksRateAndWiring) {
  const std::string bandwidth = "Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\n D\\D ";
  EXPECT_NEAR(h100_after(bandwidth, "", "360.0").link.efficiency, 0.8, 1e-9);
  EXPECT_NEAR(h100_after(bandwidth, "", "25.0").link.rate(), 25e9, 1);
  EXPECT_NEAR(h100_after("", "GPU", "NV8").link.bandwidth, 200e9, 1);
  const System mesh = h100_after("\x1b[4m", "GPU", "NV6");
  EXPECT_EQ(mesh.link.topology, Topology::mesh);
  EXPECT_EQ(mesh.link.ranks, 4);
  EXPECT_NEAR(mesh.link.bandwidth, 450e9, 1);
  EXPECT_EQ(h100_after("", "GPU", "PHB").link.ranks, 8);
  EXPECT_THAT(error_of([&] { read(bandwidth + "0 1\n0 2500 360\n"); }),
              HasSubstr("job.log:1: the matrix of 2 GPUs is cut off in row 1"));
}

TEST(Folders, NameTheFilesThatCannotBeReadAndGoOn) {
  const Scratch scratch;
  scratch.write("good.log", all_reduce_row);
  const std::string bad = scratch.write("notes.txt", "to do");
  int rows = 0;
  const auto count = [&](const MeasurementFile& file) { rows += file.size(); };
  EXPECT_THAT(read_inputs({scratch.path(""), scratch.path("good.log")}, {}, count),
              ElementsAre(HasSubstr("notes.txt: it holds no rows"), HasSubstr("good.log: it is given twice")));
  EXPECT_EQ(rows, 1);
  EXPECT_THAT(error_of([&] { read_inputs({bad}, {}, count); }), HasSubstr("notes.txt"));
}

TEST(NcclLogs, SetAsideRunsThatTimeSomethingElse) {
  const std::string plain = "# nThread 1 nGpus 1 warmup iters: 5 iters: 20 agg iters: 1 validation: 1\n";
  EXPECT_THAT(rows_in("# nThread 1 nGpus 1 iters: 20 agg iters: 8 validation: 1\n" + devices(4, 4) + all_reduce_row +
                      plain + "# Blocking Enabled: wait for completion\n" + devices(4, 4) + all_reduce_row + plain +
                      devices(4, 2) + all_reduce_row),
              ElementsAre("all-reduce bytes=10000000 ranks=4 ranks-per-node=2 100"));
  for (const char* config : {R"("aggregated_iterations": 4)", R"("blocking_collectives": true)"}) {
    EXPECT_THAT(
        rows_in(fmt::format(R"({{"config": {{{}}}, "results": [{{"size": 10000000, "count": 2500000, "type": "float",
        "redop": "sum", "out_of_place": {{"time": 100.0, "alg_bw": 100.0, "bus_bw": 150.0}}}}]}})",
                            config)),
        ElementsAre());
  }
}

TEST(NcclLogs, CountRanksThatAllSeeDeviceZero) {
  std::string text;
  for (int rank = 0; rank < 4; ++rank)
    text += fmt::format("# Rank {0} Pid {0} on h{1} device 0 [0x01] GPU\n", rank, rank / 2);
  EXPECT_THAT(rows_in(text + all_reduce_row), ElementsAre("all-reduce bytes=10000000 ranks=4 ranks-per-node=2 100"));
}

TEST(NcclLogs, TakeFromTheirNameOnlyWhatTheirRowsAllow) {
  // Bus over algorithm bandwidth is 2 (n - 1) / n, as rounded, for some 200 to 330 ranks.
  const std::string row = "10000000 2500000 float sum -1 1000.0 10.00 19.92 0\n";
  for (const char* name : {"job-n256-N32.log", "ar_32x8.txt", "32nodes_256ranks.log"})
    EXPECT_THAT(rows_in(row, name), ElementsAre("all-reduce bytes=10000000 ranks=256 ranks-per-node=8 1000")) << name;
  EXPECT_THAT(error_of([&] { read(row, "all_reduce_32.log"); }), HasSubstr("add --ranks"));
}

TEST(RcclReports, GiveTheirRowsOutOfPlace) {
  const auto record = [](int in_place) {
    return fmt::format(
        R"({{"name": "AllGather", "nodes": 2, "ranks": 4, "ranksPerNode": 2, "gpusPerRank": 2, "size": 4096,)"
        R"( "inPlace": {}, "time": 2{}.5, "wrong": "N/A"}})",
        in_place, in_place);
  };
  for (const std::string& text :
       {"[" + record(0) + "," + record(1) + "]", record(0) + "\n" + record(1),
        std::string(
            "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong\n"
            "0,\"AllGather\",2,4,2,2,4096,\"float\",\"none\",0,20.5,1,1,\"0\"\n")})
    EXPECT_THAT(rows_in(text), ElementsAre("all-gather bytes=4096 ranks=8 ranks-per-node=4 20.5")) << text;
}

TEST(DeepEpLogs, GiveDispatchAndCombine) {
  const std::string sizes = "experts=256 hidden=4096 ranks=16 ranks-per-node=8 sms=24 tokens=1024 top-k=6";
  EXPECT_THAT(
      rows_in("[config] num_tokens=1024, hidden=4096, num_topk_groups=2, num_topk=6\n"
              "[tuning] SMs 24, NVL chunk 4, RDMA chunk 4: 50 + 900 us, 9.00 GB/s (RDMA), 30.00 GB/s (NVL)\n"
              "[tuning] Best dispatch (FP8): SMs 24, NVL chunk 8, RDMA chunk 16: 40 + 300 us, 28.00 GB/s (RDMA)\n"
              "[tuning] Best combine: SMs 24, NVL chunk 2, RDMA chunk 20, transmit: 500.00 us, notify: 90.00 us, "
              "BW: 33.00 GB/s (RDMA)\n"),
      ElementsAre("moe-dispatch dispatch=normal dtype=fp8-block " + sizes + " 340",
                  "moe-combine dispatch=normal dtype=bf16 " + sizes + " 590"));
  // 128 tokens x 8 choices x 7168 x 2 bytes in 146.8 us are 100 GB/s.
  const std::string line =
      "[rank 0] Dispatch bandwidth: 95.00 GB/s, avg_t=80.00 us | Combine bandwidth: 100.00 GB/s, avg_t=";
  EXPECT_THAT(rows_in(line + "146.80 us", "ll.log", {.ranks = 8}),
              ElementsAre(testing::EndsWith(" 80"), testing::EndsWith(" 146.8")));
  EXPECT_THAT(error_of([&] { read(line + "146.80 us"); }), HasSubstr("add --ranks"));
  EXPECT_THAT(error_of([&] { read(line + "70.00 us", "ll.log", {.ranks = 8}); }), HasSubstr("default sizes"));
}

std::string sample_log(const std::string& name) {
  return read_text_file(source_path("tests/fuzz/seeds/measurements/" + name), largest_measurement_file);
}

std::string with_replaced(std::string text, const std::string& old, const std::string& with) {
  return text.replace(text.find(old), old.size(), with);
}

TEST(MoriLogs, GiveTheMedianRoundInANode) {
  // The ranks' means are 92, 31 and 30 us in dispatch, and 45, 42 and 41 in combine.
  const std::string log = sample_log("mori-node.log");
  const std::string sizes = "experts=64 hidden=4096 ranks=2 ranks-per-node=2 tokens=128 top-k=6";
  EXPECT_THAT(rows_in(log), ElementsAre("moe-dispatch dispatch=normal dtype=fp8 " + sizes + " 31",
                                        "moe-combine dispatch=normal dtype=bf16 " + sizes + " 42"));
  const std::string tuned =
      "Dispatch result:\nRound 0 duration(us) [20, 22] bandwidth(GB/s) [52, 47]\n"
      "End-to-end result:\nRound 0 e2e(us) [5, 5]\n";
  EXPECT_THAT(rows_in(log + tuned), ElementsAre(testing::EndsWith(" 21"), testing::EndsWith(" 42")));
  EXPECT_EQ(rows_in(log + log).size(), 4);
  EXPECT_THAT(rows_in(with_replaced(log, "quant_type: none", "quant_type: fp8_direct_cast")),
              ElementsAre(HasSubstr("moe-dispatch")));
  EXPECT_THAT(error_of([&] { read(tuned); }), HasSubstr("max_tokens_per_rank"));
  EXPECT_THAT(error_of([&] { read(with_replaced(log, "hidden_dim: 4096,", "")); }), HasSubstr("hidden_dim"));
  EXPECT_THAT(error_of([&] { read(with_replaced(log, "(EP): 2", "(EP): 4")); }), HasSubstr("2 ranks, and 4 ran"));
}

TEST(MoriLogs, GiveTheAverageAcrossNodes) {
  // 2,000 RDMA tokens on 16 ranks are 1,000 a rank. Of 7,168 bytes each, they take 286.72 us at 50 GB/s.
  const std::string log = sample_log("mori-nodes.log");
  const std::string sizes = "experts=256 hidden=7168 ranks=16 ranks-per-node=8 tokens=1000 top-k=8";
  EXPECT_THAT(rows_in(log), ElementsAre("moe-dispatch dispatch=normal dtype=fp8 " + sizes + " 310",
                                        "moe-combine dispatch=normal dtype=bf16 " + sizes + " 540"));
  EXPECT_THAT(read(log.substr(0, log.rfind("| Average"))).warnings(), testing::Contains(HasSubstr("cut off")));
  const std::string without_rounds = with_replaced(log, "dispatch duration", "");
  EXPECT_EQ(rows_in(without_rounds, "job.log", {.ranks = 16}), rows_in(log));
  EXPECT_THAT(error_of([&] { read(without_rounds); }), HasSubstr("add --ranks"));
  EXPECT_THAT(error_of([&] { read(with_replaced(log, "2000 rdma", "4000 rdma")); }), HasSubstr("default sizes"));
  EXPECT_THAT(error_of([&] { read(log.substr(log.find('\n'))); }), HasSubstr("rdma tokens"));
}

TEST(NcclJson, GivesEveryGpuOfAProcessAndItsHost) {
  const MeasurementFile file = read(sample_log("nccl-tests.json"));
  EXPECT_THAT(rows_in(sample_log("nccl-tests.json")),
              ElementsAre("all-reduce bytes=10000000 ranks=2 ranks-per-node=2 100"));
  EXPECT_THAT(file.rows.at(0).run->hosts, ElementsAre("a"));
}

TEST(Nvbandwidth, GivesTheLinkAndTheMemory) {
  for (const char* text :
       {"Device 0: NVIDIA H200 (00000000:19:00)\nRunning host_to_device_memcpy_ce.\nmemcpy CE CPU(row) -> GPU(column) "
        "bandwidth "
        "(GB/s)\n 0 1\n0 55.0 55.0\n\nRunning device_to_device_memcpy_read_ce.\nmemcpy CE GPU(row) -> GPU(column) "
        "bandwidth "
        "(GB/s)\n 0 1\n0 N/A 40.00\n1 40.00 N/A\nSUM x 80\nRunning device_local_copy.\nmemcpy local GPU(column) "
        "bandwidth (GB/s)\n"
        " 0 1\n0 450.00 450.00\n",
        R"json({"nvbandwidth": {"GPU Device list": ["0: NVIDIA H200 (00000000:19:00)"], "testcases": [
            {"name": "device_to_device_memcpy_write_ce", "bandwidth_matrix": [["N/A", "40"], ["40", "N/A"]]},
            {"name": "device_local_copy", "bandwidth_matrix": [["450", "450"]]}]}})json"}) {
    System system = ideal_with("device.memory_bandwidth=1TB/s");
    const MeasurementFile file = read(text);
    fit_probes(system, file.probes);
    EXPECT_EQ(lower_case(file.hardware), "nvidia h200");
    EXPECT_DOUBLE_EQ(system.link.rate(), 40e9);
    EXPECT_DOUBLE_EQ(system.device.memory_rate(), 900e9);
  }
}

TEST(Aiconfigurator, SetsAsideExpertsWithoutAGate) {
  const std::string start = "moe,k,bfloat16,8,4096,";
  EXPECT_THAT(rows_in("op_name,kernel_source,moe_dtype,num_tokens,hidden_size,inter_size,topk,num_experts,moe_tp_size,"
                      "moe_ep_size,distribution,latency\n" +
                      start + "2688,2,8,2,1,balanced,1\n" + start + "2048,2,8,2,1,balanced,1\n"),
              ElementsAre(HasSubstr("ffn=1024")));
}

TEST(Tables, ReadAsPeopleKeepThem) {
  for (const char* text :
       {"Unnamed: 0,op,ranks,bytes,time_us,host,busbw\n0,AllReduce,2.0,4096,7,a,1\n",
        "\"\",\"op\",\"m\",\"Ranks\",\"bytes\",\"time_us\",\"serial_us\"\n1,ncclAllReduce,NA,2.0,4096,7,NA\n",
        "op;ranks;bytes;time_us;k\nall_reduce_perf;2,0;4.096;7,0;#N/A\n"})
    EXPECT_THAT(rows_in(text), ElementsAre("all-reduce bytes=4096 ranks=2.0 7")) << text;
  EXPECT_THAT(rows_in("op,ranks,nodes,bytes,time_us\nreduce,8,2,1,7\n"), ElementsAre(HasSubstr("ranks-per-node=4")));
  // A column that may hold what would otherwise be a default is not passed over.
  for (const char* column : {"world_size", "rank", "gpu_count", "#procs", "algoritm"})
    EXPECT_THAT(error_of([&] { read(fmt::format("op,{},bytes,time_us\nreduce,2,1,7\n", column)); }),
                HasSubstr("Did you mean"));
  EXPECT_THAT(error_of([&] { read("op,m,n,k,in_dtype,time_us\ngemm,1,1,1,fp8,7\n"); }),
              HasSubstr("Did you mean dtype"));
  EXPECT_THAT(rows_in("op,m,batch,rank,nodes,time_us\ngemm,1,4,0,n[1-2],7\n"), ElementsAre("gemm m=1 7"));
  EXPECT_THAT(error_of([&] { read("op,m,gpu_name,time_us\ngemm,1,V100,7\ngemm,1,H100,7\n"); }),
              HasSubstr("both V100 and H100"));
  EXPECT_THAT(rows_in("op,bytes,time_us\nreduce,2.125,7\n"), ElementsAre("reduce bytes=2.125 7"));
}

TEST(Inputs, ThatComeTwiceCountOnce) {
  const Scratch scratch;
  int files = 0;
  const auto warnings =
      read_inputs({scratch.write("a.log", all_reduce_row), scratch.write("b.log", all_reduce_row), scratch.path("")},
                  {}, [&](const MeasurementFile& /*unused*/) { ++files; });
  EXPECT_EQ(files, 1);
  EXPECT_EQ(warnings.size(), 3);
}

}  // namespace
}  // namespace fusesim::test
