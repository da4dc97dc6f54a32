#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/calibrate.hpp"
#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

/// A run of all_reduce_perf on H100s, with eight ranks on each host.
struct MadeRun {
  std::vector<std::string> hosts;
  std::string defect{};  ///< A setting of the system whose times it has.
  std::string messages{};
  bool lists_devices = true;

  std::string log() const {
    System system = *Catalog().load("h100-sxm");
    if (!defect.empty()) apply_setting(system, defect);
    const int ranks = 8 * static_cast<int>(hosts.size());
    std::string text;
    for (int rank = 0; lists_devices && rank < ranks; ++rank) {
      text += fmt::format("# Rank {0} Group 0 Pid 7 on {1} device {2} [0x{2}] NVIDIA H100 80GB HBM3\n", rank,
                          hosts[rank / 8], rank % 8);
    }
    for (const std::string& message : split(messages, "\n")) text += fmt::format("h:7:9 [0] NCCL INFO {}\n", message);
    for (int64_t bytes = 1 << 26; bytes <= int64_t{1} << 32; bytes *= 4) {
      const CollectiveCall call{Collective::all_reduce, {ranks, 8}, static_cast<double>(bytes)};
      const double time = in_microseconds(collective_time(system, call, Algorithm::library));
      const double rate = call.bytes / time / 1e3;
      text += fmt::format("{} {} float sum -1 {:.2f} {:.4f} {:.4f} 0\n", bytes, bytes / 4, time, rate,
                          rate * 2 * (ranks - 1) / ranks);
    }
    return text;
  }
};

/// p2pBandwidthLatencyTest on four GPUs, with `rate` in GB/s for each pair.
std::string pair_matrix(const std::function<double(int, int)>& rate) {
  std::string text = "Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\nD\\D 0 1 2 3\n";
  for (int row = 0; row < 4; ++row) {
    text += std::to_string(row);
    for (int column = 0; column < 4; ++column) text += fmt::format(" {}", row == column ? 2500 : rate(row, column));
    text += '\n';
  }
  return text;
}

std::string even_matrix(double rate) {
  return pair_matrix([&](int /*row*/, int /*column*/) { return rate; });
}

class ClusterHealth : public testing::Test {
 protected:
  std::vector<std::string> findings_in(const std::vector<std::string>& logs,
                                       const std::vector<std::string>& settings = {}) {
    std::vector<std::string> paths;
    paths.reserve(logs.size());
    for (const std::string& log : logs)
      paths.push_back(scratch.write(fmt::format("run{:c}.log", 'A' + paths.size()), log));
    return findings_of({paths, "h100-sxm", "fitted", settings, {}, {.ranks_per_node = 8}});
  }

  std::vector<std::string> findings(const std::vector<MadeRun>& runs, const std::vector<std::string>& settings = {}) {
    std::vector<std::string> logs(runs.size());
    std::ranges::transform(runs, logs.begin(), &MadeRun::log);
    return findings_in(logs, settings);
  }

  std::vector<std::string> findings_of(const CalibrationRequest& request) {
    Catalog catalog;
    result = calibrate(request, catalog, worker());
    return sentences_of(result.health, NodeNames::shown);
  }

  Scratch scratch;
  Calibration result;
  const std::string half_link = "link.bandwidth=0.5x";
  const std::string half_network = "network.bandwidth=0.5x";
};

TEST_F(ClusterHealth, FindsNothingInLikeRuns) {
  EXPECT_THAT(findings({{{"a"}}, {{"b"}, "link.bandwidth=0.95x"}, {{"a", "b"}}}), IsEmpty());
  EXPECT_THAT(headline_of(result.health), StartsWith("Healthy: 3 runs"));
}

TEST_F(ClusterHealth, GivesNoVerdictWithoutCollectives) {
  EXPECT_THAT(findings_in({"op,m,n,k,time_us\ngemm,4096,4096,4096,200\n"}), IsEmpty());
  EXPECT_THAT(headline_of(result.health), StartsWith("No verdict"));
  EXPECT_THAT(fabrics_not_judged(result.health), ElementsAre(StartsWith("The link"), StartsWith("The network")));
}

TEST_F(ClusterHealth, SaysWhichFabricNoRunTests) {
  findings({{{"a"}}});
  EXPECT_THAT(fabrics_not_judged(result.health), ElementsAre(StartsWith("The network")));
  findings({{{"a", "b"}}});
  EXPECT_THAT(fabrics_not_judged(result.health), ElementsAre(StartsWith("The link")));
  findings({{{"a"}}, {{"a", "b"}}});
  EXPECT_THAT(fabrics_not_judged(result.health), IsEmpty());
}

TEST_F(ClusterHealth, NamesASlowNodeOnceAndFitsTheOthers) {
  const std::string slower = "link.bandwidth=0.75x";
  EXPECT_THAT(
      findings({{{"a"}}, {{"b"}, slower}, {{"c"}}, {{"a", "c"}}, {{"a", "b"}, half_network}}),
      ElementsAre(AllOf(StartsWith("Node b (#2) is slow on NVLink"), HasSubstr("runB.log"), HasSubstr("left out"))));
  EXPECT_EQ(result.files.at(1).used, 0);
  EXPECT_EQ(result.files.at(4).used, 0);
  EXPECT_LT(result.models.at(0).after.all.time.worst, 0.01);
  EXPECT_THAT(result.health.notes, ElementsAre(HasSubstr("also slows runs on the network")));
}

TEST_F(ClusterHealth, NamesARunWithWrongNumbers) {
  std::string log = MadeRun{{"a"}}.log();
  log.replace(log.size() - 2, 1, "17");
  // The last of four rows follows eight lines of devices.
  EXPECT_THAT(findings_in({log}), ElementsAre(HasSubstr("runA.log:12 delivered wrong numbers in 1 of")));
}

TEST_F(ClusterHealth, NamesWrongNumbersThatLeaveNoRowToFit) {
  std::string nccl;
  for (const std::string& line : split(MadeRun{{"a"}}.log(), "\n"))
    nccl += line + (line.starts_with('#') ? "\n" : "7\n");
  const std::string rccl =
      R"([{"name": "AllReduce", "ranks": 8, "ranksPerNode": 8, "size": 4096, "inPlace": 0, "time": 20, "wrong": "3"}])";
  for (const auto& [log, rows] : {std::pair{nccl, "in 4 of"}, {rccl, "in 1 of"}}) {
    EXPECT_THAT(findings_in({log}), ElementsAre(AllOf(HasSubstr("delivered wrong numbers"), HasSubstr(rows))));
    EXPECT_THAT(result.health.notes, ElementsAre(HasSubstr("has the figures of h100-sxm")));
    EXPECT_THAT(result.changes, IsEmpty());
  }
}

TEST_F(ClusterHealth, NamesTheNodeThatSlowPairsShare) {
  // Node c is sound alone, and that does not clear its NICs.
  EXPECT_THAT(findings({{{"c"}}, {{"a", "b"}}, {{"b", "c"}, half_network}, {{"c", "d"}, half_network}}),
              ElementsAre(AllOf(StartsWith("Node c (#3) is slow on the network"), HasSubstr("2 of its runs"))));
}

TEST_F(ClusterHealth, NamesAllNodesThatTheRunsCannotTellApart) {
  EXPECT_THAT(findings({{{"a", "b"}}, {{"a", "b", "c", "d"}, half_network}}),
              ElementsAre(StartsWith("At least one of the nodes c (#3), d (#4) is slow on the network")));
}

TEST_F(ClusterHealth, BlamesTheRunIfItsNodesRanWellElsewhere) {
  EXPECT_THAT(findings({{{"a"}}, {{"a"}, half_link}}),
              ElementsAre(AllOf(StartsWith("A run is slow on NVLink"), HasSubstr("runB.log the all-reduce"))));
}

TEST_F(ClusterHealth, NamesALinkAtHalfItsRateAndNotTheNetworkThatItSlows) {
  EXPECT_THAT(findings({{{"a"}, half_link}, {{"b"}, half_link}, {{"a", "b", "c", "d"}, half_link}}),
              ElementsAre(HasSubstr("(NVLink) runs at 50% of its rate, 225 GB/s a GPU where the base has 450 GB/s")));
  EXPECT_NEAR(result.system.link.bandwidth, 225e9, 10e9);
  const std::string across = MadeRun{{"a", "b", "c", "d"}, "link.bandwidth=0.25x"}.log();
  EXPECT_THAT(findings_in({even_matrix(94), across}), ElementsAre(HasSubstr("(NVLink) runs at 25%")));
  EXPECT_THAT(findings_in({across}), ElementsAre(HasSubstr("Slow NVLink could do the same")));
}

TEST_F(ClusterHealth, TellsASlowerClassOfNicFromAFault) {
  const MadeRun half{{"a", "b", "c", "d"}, half_network};
  EXPECT_THAT(findings({{{"a"}}, half}),
              ElementsAre(AllOf(StartsWith("The network runs at 50%"), HasSubstr("network.bandwidth=25GB/s"))));
  EXPECT_THAT(findings({half}, {"network.bandwidth=25GB/s"}), IsEmpty());
  EXPECT_THAT(findings({{half.hosts, "network.bandwidth=16GB/s"}}), ElementsAre(HasSubstr("No standard NIC")));

  const MadeRun unnamed{.hosts = half.hosts, .defect = half_network, .lists_devices = false};
  EXPECT_THAT(findings({unnamed}), IsEmpty());
  EXPECT_THAT(result.health.notes, ElementsAre(HasSubstr("200 Gb/s")));
  EXPECT_THAT(findings({unnamed}, {"network.bandwidth=50GB/s"}), ElementsAre(HasSubstr("came up slower")));
}

TEST_F(ClusterHealth, ReadsTheTransportInNcclsMessages) {
  for (const auto& [message, words] : {std::pair{"Channel 00/0 : 8[0] -> 0[0] [send] via NET/Socket/0", "TCP sockets"},
                                       {"Using network Socket", "TCP sockets"},
                                       {"Channel 00 : 0[0] -> 1[1] via SHM/direct/direct", "shared memory"},
                                       {"Channel 00/0 : 8[0] -> 0[0] [receive] via NET/IB/0", "GPUDirect"}}) {
    // The message follows the 16 lines of devices.
    EXPECT_THAT(findings({{{"a", "b"}}, {{"a", "b"}, half_network, message}}),
                ElementsAre(AllOf(HasSubstr("runB.log:17 used the wrong transport"), HasSubstr(words))));
    EXPECT_EQ(result.files.at(1).used, 0);
  }
  EXPECT_THAT(
      findings({{{"a"}, "", "Using network Socket"},
                {{"a", "b"},
                 "",
                 "NET/Socket : Using [0]eth0\nChannel 00/0 : 8[0] -> 0[0] [receive] via NET/IB/0/GDRDMA\n"
                 "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0\nChannel 00/0 : 0[0] -> 1[1] via P2P/CUMEM"}}),
      IsEmpty());
}

TEST_F(ClusterHealth, KeepsAMessageWithItsOwnRun) {
  const MadeRun sockets{{"a", "b"}, "network.bandwidth=0.3GB/s", "Using network Socket"};
  EXPECT_THAT(findings_in({sockets.log() + MadeRun{{"a", "b"}}.log()}), ElementsAre(HasSubstr("left out")));
  EXPECT_EQ(result.files.at(0).used, 4);
  EXPECT_THAT(findings({sockets}), ElementsAre(HasSubstr("the system file has this fault too")));
  EXPECT_EQ(result.files.at(0).used, 4);
}

TEST_F(ClusterHealth, KnowsATransportByItsRate) {
  // Eight NICs of 0.3 GB/s carry 2.4.
  EXPECT_THAT(findings({{{"a", "b"}, "network.bandwidth=0.3GB/s"}}),
              ElementsAre(AllOf(HasSubstr("runA.log"), HasSubstr("2.4 GB/s a node"), HasSubstr("TCP sockets"))));
  EXPECT_THAT(findings({{{"a"}, "link.bandwidth=20GB/s"}}), ElementsAre(HasSubstr("PCIe or shared memory")));
}

TEST_F(ClusterHealth, JudgesCopiesBetweenGpus) {
  const std::string slow_gpu = pair_matrix([](int row, int column) { return row == 2 || column == 2 ? 190 : 375; });
  const std::string slow_pair = pair_matrix([](int row, int column) { return row == 1 && column == 3 ? 250 : 375; });
  EXPECT_THAT(findings_in({even_matrix(375), even_matrix(360)}), IsEmpty());
  EXPECT_THAT(findings_in({slow_gpu}), ElementsAre(HasSubstr("GPU 2 copies with 3 peers at as little as 190 GB/s")));
  EXPECT_THAT(findings_in({slow_pair}), ElementsAre(HasSubstr("a slow pair: GPU 1 and GPU 3")));
  // 188 GB/s are half of 450 x 0.836.
  EXPECT_THAT(findings_in({even_matrix(188)}), ElementsAre(HasSubstr("(NVLink) runs at 50%")));
  EXPECT_THAT(findings_in({even_matrix(375), even_matrix(188)}), ElementsAre(HasSubstr("runB.log is slow")));
  EXPECT_DOUBLE_EQ(result.system.link.rate(), 375e9);
  EXPECT_THAT(
      findings_in({"Running device_to_device_memcpy_read_ce.\nmemcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)\n"
                   "0 1 2\n0 N/A 375 375\n1 375 N/A 90\n2 375 375 N/A\n"}),
      ElementsAre(HasSubstr("GPU 1 and GPU 2")));
  EXPECT_THAT(findings_in({"GPU0 GPU1 GPU2\nGPU0 X NV12 NV12\nGPU1 NV12 X NV12\nGPU2 NV12 NV12 X\n"}),
              ElementsAre(HasSubstr("have 12, and h100-sxm has 18")));
}

TEST_F(ClusterHealth, NamesHostsOnlyToTheUser) {
  scratch.write("1.log", MadeRun{{"secret-a"}}.log());
  scratch.write("2.log", MadeRun{{"secret-b"}, half_link}.log());
  const std::string command = "fusesim calibrate 1.log 2.log -o mine.json --report mine.html";
  EXPECT_THAT(scratch.run(command).out, StartsWith("Not healthy: 1 finding.\n- Node secret-b (#2)"));
  const Json answer = Json::parse(scratch.run(command + " --json").out);
  EXPECT_EQ(answer["healthy"], false);
  EXPECT_THAT(answer["findings"].get<std::vector<std::string>>(), ElementsAre(HasSubstr("secret-b")));
  EXPECT_THAT(scratch.read("mine.html"), AllOf(HasSubstr("Node #2 is slow"), Not(HasSubstr("secret"))));
  EXPECT_THAT(scratch.read("mine.json"), Not(HasSubstr("secret")));
  scratch.run(
      "mv 1.log secret-a.log; mv 2.log secret-b.log; fusesim calibrate secret-*.log -o mine.json --report mine.html");
  EXPECT_THAT(scratch.read("mine.html"), AllOf(HasSubstr("#2.log"), Not(HasSubstr("secret"))));
}

TEST_F(ClusterHealth, FindsNothingInThePublicLogs) {
  const std::string folder = measurement_path("collectives");
  if (folder.empty()) GTEST_SKIP() << "the public measurements are not here";
  for (const auto& [name, base] : {std::pair{"h100-sxm", "h100-sxm"},
                                   {"h200-sxm", "h200-sxm"},
                                   {"a100-sxm", "a100-sxm"},
                                   {"gb300", "gb300-nvl72"},
                                   {"ascend", "ascend-910b"}}) {
    std::vector<std::string> logs = files_below(fmt::format("{}/{}", folder, name));
    std::erase_if(logs, [](const std::string& path) { return path.ends_with(".csv"); });
    const LogHints hints{.ranks_per_node = 8};
    EXPECT_THAT(findings_of({logs, base, "fitted", {}, {}, hints}), IsEmpty()) << name;
    for (const std::string& log : logs)
      EXPECT_THAT(findings_of({{log}, base, "fitted", {}, {}, hints}), IsEmpty()) << log;
  }
}

}  // namespace
}  // namespace fusesim::test
