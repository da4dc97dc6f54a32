#include "fusesim/calibration/calibrate.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

double simulated_us(const std::string& line) {
  const Query query = query_of(line);
  return in_microseconds(
      predict_time(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front(), worker()));
}

Calibration calibrate_on(const std::vector<std::string>& tables, const std::string& base) {
  Catalog catalog;
  return calibrate({tables, base, "fitted"}, catalog, worker());
}

TEST(Calibrate, RecoversTheMechanismsThatMadeATable) {
  std::string table = "op,ranks,m,n,k,schedule,time_us,serial_us\n";
  for (const char* schedule : {"chunked", "ring", "tile-signal", "wave-group"}) {
    for (const int m : {1024, 4096, 16384}) {
      for (const int k : {8192, 65536}) {
        const std::string line = fmt::format(
            "gemm-rs --system a100-sxm --m {} --n 8192 --k {} --set overlap.fixed_tile_slowdown=1.15 --set "
            "overlap.barrier=5us --schedule ",
            m, k);
        table += fmt::format("gemm-rs,8,{},8192,{},{},{},{}\n", m, k, schedule, simulated_us(line + schedule),
                             simulated_us(line + "serial"));
      }
    }
  }
  const Scratch scratch;
  const Calibration result = calibrate_on({scratch.write("t.csv", table)}, "a100-sxm");
  EXPECT_NEAR(result.system.overlap.fixed_tile_slowdown, 1.15, 0.03);
  EXPECT_NEAR(in_microseconds(result.system.overlap.barrier), 5, 0.75);
  EXPECT_LT(result.models.at(0).left_out.at("shapes").all.time.p90, 0.03);
  EXPECT_EQ(result.system.link.bandwidth, result.base.link.bandwidth);
}

TEST(Calibrate, RecoversTheConstantsOfTraining) {
  std::string table = "op,config,engine,tp,dp,batch,seq,schedule,time_us\n";
  for (const int replicas : {2, 8, 32}) {
    for (const int seq : {128, 256, 4096, 8192}) {
      const double time =
          simulated_us(fmt::format("model --system h100-sxm --config llama-3.1-8b --engine megatron --tp 1 --dp {} "
                                   "--batch 1 --seq {} --schedule "
                                   "serial --set device.sustained_slowdown=1.3 --set host.operator=150us",
                                   replicas, seq));
      table += fmt::format("model,llama-3.1-8b,megatron,1,{},1,{},serial,{}\n", replicas, seq, time);
    }
  }
  const Scratch scratch;
  const Calibration result = calibrate_on({scratch.write("t.csv", table)}, "h100-sxm");
  EXPECT_NEAR(result.system.device.sustained_slowdown, 1.3, 0.05);
  EXPECT_NEAR(in_microseconds(result.system.host_operator), 150, 20);
  EXPECT_EQ(result.system.link.bandwidth, result.base.link.bandwidth);
}

TEST(Calibrate, LearnsASlowerMachineAndSetsImpossibleRowsAside) {
  std::string table = "op,ranks,bytes,m,n,k,time_us\ngemm,,,8192,8192,8192,1.5\nall-gather,1,1024,,,,3\n";
  const auto measured = [](int64_t bytes) {
    return simulated_us(fmt::format("all-gather --system a100-sxm --bytes {} --set link.bandwidth=0.6x", bytes));
  };
  for (int power = 10; power <= 30; ++power)
    table += fmt::format("all-gather,8,{},,,,{}\n", 1 << power, measured(1 << power));
  const Scratch scratch;
  const Calibration result = calibrate_on({scratch.write("t.csv", table)}, "a100-sxm");
  EXPECT_THAT(result.warnings,
              testing::UnorderedElementsAre(AllOf(HasSubstr("t.csv:2"), HasSubstr("faster than the device's peak")),
                                            HasSubstr("one rank")));

  Query query = query_of("all-gather --bytes 96MiB");
  query.system = std::make_shared<const System>(result.system);
  const ScheduleResult between_rows = predict(query, worker()).schedules.front();
  EXPECT_NEAR(in_microseconds(between_rows.time) / measured(96 << 20), 1, 0.03);
  EXPECT_EQ(between_rows.evidence, Evidence::validated);
}

TEST(Calibrate, ReadsBenchmarksOfVersionOne) {
  const Calibration result = calibrate_on({source_path("tests/stored/bench-v1.json")}, "cpu");
  const System& system = result.system;
  EXPECT_NEAR(in_microseconds(system.device.kernel_latency), 2, 1e-9);
  EXPECT_NEAR(in_microseconds(system.link.latency), 50, 1e-9);
  EXPECT_NEAR(in_microseconds(system.overlap.barrier), 80 - 50, 1e-9);
  // Copies take 100 us + bytes / 100 MB/s, and the sum 2 us + bytes / 10 GB/s.
  EXPECT_NEAR(system.link.bandwidth, 100e6, 1e6);
  EXPECT_NEAR(in_microseconds(system.mover(Mover::copy_engine).startup), 50, 1);
  EXPECT_NEAR(system.device.memory_bandwidth, 10e9, 0.1e9);
  // A quarter of the cores takes twice the time; a copy of 1% of the memory's bandwidth costs 5%.
  EXPECT_NEAR(system.overlap.sm_scaling, 0.5, 1e-9);
  EXPECT_NEAR(system.overlap.kernel_interference, 5, 0.1);
  EXPECT_NEAR(in_microseconds(gemm_cost(system, GemmShape{1000, 1000, 1000}, {DType::fp32, DType::fp32}).total()), 5000,
              100);
  EXPECT_THAT(result.warnings, testing::ElementsAre(HasSubstr("swiglu")));

  const Scratch scratch;
  EXPECT_THAT(error_of([&] { calibrate_on({source_path("tests/stored/bench-v1.json")}, "h100-sxm"); }),
              HasSubstr("these times are a CPU's"));
  const std::string foreign =
      scratch.write("f.json", R"({"benchmarks": [{"name": "fib_10", "real_time": 1, "time_unit": "ns"}]})");
  EXPECT_THAT(error_of([&] { calibrate_on({foreign}, "cpu"); }),
              HasSubstr("no benchmark here is of a kernel that fusesim fits (it has fib_10)"));
}

/// A table of the times of `queries` on `system`, each multiplied by the next factor from `noise`.
std::string simulated_table(const std::vector<std::string>& queries, const std::string& system,
                            const std::vector<double>& noise = {1}) {
  std::string table = "op,ranks,ranks_per_node,bytes,m,n,k,time_us\n";
  for (size_t index = 0; index < queries.size(); ++index) {
    const Query query = query_of(queries[index] + " --system " + system);
    const auto size = [&](const char* name) {
      return query.sizes.contains(name) ? std::to_string(query.sizes.at(name)) : "";
    };
    table += fmt::format("{},{},{},{},{},{},{},{}\n", query.op->name, query.placement.ranks,
                         query.placement.ranks_per_node, size("bytes"), size("m"), size("n"), size("k"),
                         simulated_us(queries[index] + " --system " + system) * noise[index % noise.size()]);
  }
  return table;
}

TEST(Calibrate, AnchorsAKernelOnTwoRows) {
  // This kernel takes 30 us and a fifth more than the model, on a machine whose `serial` takes a tenth more.
  const auto line = [](int ranks, int m) {
    return fmt::format("gemm-rs --ranks {} --m {} --n 8192 --k 28672", ranks, m);
  };
  const auto own_us = [&](int ranks, int m) {
    return 30 + 1.2 * simulated_us(line(ranks, m) + " --system h100-sxm --schedule epilogue");
  };
  std::string table = "op,ranks,m,n,k,schedule,time_us,serial_us\n";
  for (const int m : {256, 16384})
    table += fmt::format("gemm-rs,8,{},8192,28672,epilogue,{},{}\n", m, own_us(8, m),
                         1.1 * simulated_us(line(8, m) + " --system h100-sxm"));
  const Scratch scratch;
  const Calibration result = calibrate_on({scratch.write("t.csv", table)}, "h100-sxm");
  EXPECT_EQ(result.system.overlap.barrier, result.base.overlap.barrier);
  const std::string mine = scratch.write("mine.json", to_json(result.system));

  const Prediction before = predict_line(line(4, 2048) + " --system h100-sxm");
  const Prediction after = predict_line(line(4, 2048) + " --system " + mine);
  for (size_t index = 0; index < after.schedules.size(); ++index) {
    const ScheduleResult& old = before.schedules[index];
    const ScheduleResult& anchored = after.schedules[index];
    if (anchored.kind->name != "epilogue") {
      EXPECT_NEAR(anchored.speedup / old.speedup, 1, 0.002) << anchored.kind->name;
      continue;
    }
    EXPECT_NEAR(in_microseconds(anchored.time) / own_us(4, 2048), 1, 0.002);
    EXPECT_LT(anchored.high / anchored.low, old.high / old.low);
    EXPECT_LT(anchored.speedup_spread, old.speedup_spread);
  }
}

TEST(Calibrate, TakesOneShortRowsExcessForMostlyAFixedCost) {
  const std::string line = "gemm-rs --n 1024 --k 1024 --schedule epilogue --m ";
  const Scratch scratch;
  const std::string table = fmt::format("op,m,n,k,schedule,time_us\ngemm-rs,64,1024,1024,epilogue,{}\n",
                                        2 * simulated_us(line + "64 --system h100-sxm"));
  const std::string mine =
      scratch.write("mine.json", to_json(calibrate_on({scratch.write("t.csv", table)}, "h100-sxm").system));
  const auto slowdown = [&](const std::string& m) {
    return simulated_us(line + m + " --system " + mine) / simulated_us(line + m + " --system h100-sxm");
  };
  EXPECT_NEAR(slowdown("64"), 2, 0.01);
  EXPECT_LT(slowdown("1000000"), 1.1);
}

std::vector<std::string> collective_queries(const std::vector<int>& rank_counts) {
  std::vector<std::string> queries;
  for (const char* op : {"all-reduce", "all-gather", "all-to-all"}) {
    for (const int ranks : rank_counts) {
      for (int power = 10; power <= 32; ++power)
        queries.push_back(fmt::format("{} --ranks {} --bytes {}", op, ranks, int64_t{1} << power));
    }
  }
  return queries;
}

std::vector<std::string> gemm_queries() {
  std::vector<std::string> queries;
  for (const int m : {1, 16, 64, 256, 1024, 4096, 16384}) {
    for (const int n : {512, 2048, 7168, 28672}) {
      for (const int k : {256, 1024, 8192}) queries.push_back(fmt::format("gemm --m {} --n {} --k {}", m, n, k));
    }
  }
  return queries;
}

void expect_recovered(const std::vector<std::string>& queries, const std::string& base, const std::string& settings,
                      const std::vector<double>& noise) {
  std::string system = base;
  for (const std::string& setting : split(settings, " ")) system += " --set " + setting;
  const Scratch scratch;
  const System fitted = calibrate_on({scratch.write("t.csv", simulated_table(queries, system, noise))}, base).system;
  const Query truth = query_of("gemm --m 1 --n 1 --k 1 --system " + system);
  for (const std::string& setting : split(settings, " ")) {
    const Figure& figure = find_figure(setting.substr(0, setting.find('=')));
    EXPECT_NEAR(figure.get(fitted) / figure.get(*truth.system), 1, 0.02) << base << ": " << setting;
  }
}

TEST(Calibrate, RecoversTheFiguresOfAKnownSystem) {
  const std::vector<double> noise{1.005, 0.99, 1, 1.01, 0.995};
  const std::string wires = "link.bandwidth=0.85x link.latency=1.5us network.bandwidth=17GB/s network.latency=21us";
  expect_recovered(collective_queries({4, 8, 32}), "h100-sxm", wires, noise);
  expect_recovered(collective_queries({4, 8}), "ideal", "link.bandwidth=31GB/s link.latency=3us", noise);
  expect_recovered(gemm_queries(), "h100-sxm", "device.flops=0.8x device.memory_bandwidth=0.7x", noise);
  expect_recovered(collective_queries({2, 4, 8}), "a100-sxm",
                   "transfer.simple.efficiency=0.7 transfer.ll.startup=12us transfer.send_recv.efficiency=0.5", {1});
  expect_recovered(collective_queries({2, 4, 8}), "h100-sxm", "link.bandwidth=360GB/s transfer.ll.startup=10us", {1});
  expect_recovered(gemm_queries(), "a100-sxm",
                   "gemm.bf16.efficiency=0.6 gemm.bf16.startup=6us gemm.bf16.memory_efficiency=0.7", {1});
}

TEST(Calibrate, KeepsWhatTheFilesDoNotCover) {
  std::vector<std::string> large;
  for (int power = 26; power <= 32; ++power)
    large.push_back(fmt::format("all-gather --ranks 8 --bytes {}", int64_t{1} << power));
  const Scratch scratch;
  const Calibration result =
      calibrate_on({scratch.write("t.csv", simulated_table(large, "h100-sxm", {1.1, 1.06}))}, "h100-sxm");
  for (const std::string line :
       {"all-gather --bytes 4KiB", "all-to-all --bytes 1GiB", "gemm --m 512 --n 512 --k 512"}) {
    Query query = query_of(line + " --system h100-sxm");
    const Seconds before = predict_time(query, query.op->schedules.front(), worker());
    query.system = std::make_shared<const System>(result.system);
    EXPECT_NEAR(predict_time(query, query.op->schedules.front(), worker()) / before, 1, 0.01) << line;
  }
  for (const char* key : {"link.bandwidth", "network.latency", "gemm.fp32.efficiency", "transfer.tma.efficiency"}) {
    EXPECT_EQ(result.system.basis.at(key), result.base.basis.at(key)) << key;
  }
  EXPECT_EQ(result.next.at(0).subject, "GEMMs");
}

TEST(Calibrate, SetsAnIsolatedOutlierAside) {
  std::vector<double> noise(23, 1.05);
  noise[10] = 7;
  const Scratch scratch;
  auto queries = collective_queries({8});
  queries.resize(noise.size());
  const Calibration result =
      calibrate_on({scratch.write("t.csv", simulated_table(queries, "h100-sxm", noise))}, "h100-sxm");
  EXPECT_THAT(result.warnings, testing::ElementsAre(HasSubstr("t.csv:12: the row is set aside: an outlier")));
  EXPECT_EQ(result.files.at(0).used, 22);
  EXPECT_NEAR(result.models.at(0).rows.at(10).after.time_error(), 1 - 1.05 / 7, 0.005);
}

}  // namespace
}  // namespace fusesim::test
