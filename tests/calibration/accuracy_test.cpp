#include <fmt/core.h>

#include <iostream>

#include "fusesim/base/csv.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/calibrate.hpp"
#include "fusesim/calibration/logs/measurement_table.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

/// These tests hold the models to the figures of docs/accuracy.md.
class Accuracy : public testing::Test {
 protected:
  void SetUp() override {
    if (measurement_path("").empty()) GTEST_SKIP() << "the public measurements are not here";
  }

  static std::string datasheet(const std::string& system) {
    return source_path("systems/datasheets/" + system + ".json");
  }

  Calibration calibrated(const std::vector<std::string>& inputs, const std::string& base,
                         const std::vector<std::string>& settings = {}) {
    Calibration result = calibrate({inputs, base, "fitted", settings}, catalog, worker());
    catalog.define("fitted", result.system);
    return result;
  }

  Validation validated(const std::string& path, const std::optional<std::string>& system = std::nullopt) {
    return validate(read_measurements(path), system, catalog, worker());
  }

  static Score left_out(const Calibration& result, const std::string& model, const std::string& what) {
    return std::ranges::find(result.models, model, &ModelReport::name)->left_out.at(what).all;
  }

  /// The figures are in percent, as published. A twentieth more allows for their rounding and for another compiler.
  static void expect_within(const Errors& errors, double median, double p90) {
    std::cout << fmt::format("{:.1f} / {:.1f}%, published as {} / {}%\n", 100 * errors.median, 100 * errors.p90, median,
                             p90);
    EXPECT_LE(100 * errors.median, 1.05 * median);
    EXPECT_LE(100 * errors.p90, 1.05 * p90);
  }

  /// Copies the rows of a table for which `keeps`, given the row's cells, returns true.
  std::string part_of(const std::string& table, const std::string& name,
                      const std::function<bool(const std::vector<std::string>&)>& keeps) const {
    std::vector<std::string> lines = split(read_text_file(measurement_path(table), largest_measurement_file), "\n");
    std::erase_if(lines, [&](const std::string& line) { return !line.starts_with("op,") && !keeps(split(line, ",")); });
    return scratch.write(name, join(lines, "\n"));
  }

  /// The errors of the system "fitted" on the rings and trees of 20 and 80 ranks.
  Errors errors_on_ten_nodes() {
    std::vector<Comparison> pooled;
    for (const std::string log : {"n10_g2.log", "n10_g8.log"}) {
      const Validation result = validated(measurement_path("collectives/h100-sxm/cluster/" + log), "fitted");
      for (size_t row = 0; row < result.measurements.size(); ++row) {
        const std::string& op = result.measurements[row].op;
        if (op != "all-to-all" && op != "send-recv") pooled.push_back(result.comparisons[row]);
      }
    }
    EXPECT_EQ(pooled.size(), 60);
    return score(pooled).time;
  }

  static std::vector<std::string> two_small_runs() {
    return {measurement_path("collectives/h100-sxm/cluster/n1_g4_a.log"),
            measurement_path("collectives/h100-sxm/cluster/n10_g1.log")};
  }

  Catalog catalog;
  Scratch scratch;
};

TEST_F(Accuracy, OnTheTextbook) { EXPECT_LE(validated(measurement_path("textbook.csv")).scores.all.time.worst, 0.001); }

TEST_F(Accuracy, OnFusedOpsOfSourcesLeftOut) {
  std::vector<std::string> tables;
  for (const std::string name : {"tensor_parallel", "tensor_parallel_more", "moe", "moe_more"})
    tables.push_back(measurement_path("overlap/" + name + ".csv"));
  const Calibration result = calibrated(tables, datasheet("gpu"));
  const Score gemms = left_out(result, "overlap", "sources");
  expect_within(gemms.speedup.value(), 7.6, 23.4);
  expect_within(gemms.time, 11.0, 27.0);
  EXPECT_GE(gemms.right_verdicts, gemms.verdicts - 3);
  const Score layers = left_out(result, "composite ops", "sources");
  expect_within(layers.speedup.value(), 5.2, 16.9);
  expect_within(layers.time, 13.7, 26.8);
  for (const Score& score : {gemms, layers}) {
    EXPECT_NEAR(score.speedups_held.value(), 0.82, 0.10);
    EXPECT_NEAR(score.times_held.value(), 0.82, 0.10);
    EXPECT_LE(score.speedup_width.value(), 1.45);
  }
}

TEST_F(Accuracy, OnTrainingAsShipped) {
  const Validation runs = validated(measurement_path("training/runs.csv"));
  EXPECT_EQ(runs.comparisons.size(), 75);
  expect_within(runs.scores.all.time, 5.2, 19.9);
  expect_within(validated(measurement_path("training/pairs.csv")).scores.all.speedup.value(), 0.15, 5.4);
  expect_within(validated(measurement_path("overlap/context_parallel.csv")).scores.all.time, 5.0, 8.9);
}

TEST_F(Accuracy, OnTheMemoryOfTraining) {
  const std::string path = measurement_path("training/runs.csv");
  const CsvTable table = parse_csv(read_text_file(path, largest_measurement_file), path, "op");
  const auto column = std::ranges::find(table.columns, canonical_name("memory_gib")) - table.columns.begin();
  std::vector<Comparison> pooled;
  int too_large = 0;
  size_t line = 0;
  for (const Measurement& row : read_measurements(path).rows) {
    const Query query = row.query(catalog);
    const double bytes = graphs_in(query).memory(query).total();
    too_large += bytes > query.system->device.memory_size ? 1 : 0;
    // A score has no unit, so it takes GiB for seconds.
    if (const std::string& measured = table.rows.at(line++).cells.at(column); !measured.empty())
      pooled.push_back({row.source, Seconds(bytes / 0x1p30), Seconds(std::stod(measured))});
  }
  std::cout << fmt::format("{} runs give their memory, and {} are said not to fit\n", pooled.size(), too_large);
  expect_within(score(pooled).time, 5.7, 9.6);
  EXPECT_LE(too_large, 2);
}

TEST_F(Accuracy, OnServingAsShipped) {
  const Validation runs = validated(measurement_path("serving/runs.csv"));
  EXPECT_EQ(runs.comparisons.size(), 94);
  expect_within(runs.scores.of_serving.at("aggregated").time, 6.1, 22.6);
  expect_within(runs.scores.of_serving.at("disaggregated").time, 13.5, 24.2);
  expect_within(runs.scores.of_serving.at("first token").time, 25.6, 75.2);
}

/// Some of these rows give only a ratio, so `validate` would pass over them.
TEST_F(Accuracy, OnOverlapInServing) {
  const std::string path = measurement_path("serving/pairs.csv");
  const CsvTable table = parse_csv(read_text_file(path, largest_measurement_file), path, "op");
  const auto column = std::ranges::find(table.columns, "speedup") - table.columns.begin();
  std::vector<Comparison> pooled;
  for (const Measurement& row : read_queries(path)) {
    const Seconds time = row.serial ? row.time : Seconds(1);
    const Seconds serial = row.serial ? *row.serial : Seconds(std::stod(table.rows.at(pooled.size()).cells.at(column)));
    pooled.push_back(compare({row.query(catalog), time, serial, row.source}, worker()));
    std::cout << fmt::format("{}: measured {:.3f}, predicted {:.3f}\n", row.source, serial / time,
                             pooled.back().predicted_speedup.value());
  }
  const Score all = score(pooled);
  expect_within(all.speedup.value(), 5.0, 10.6);
  EXPECT_EQ(all.right_verdicts, all.verdicts);
}

TEST_F(Accuracy, OnTheParametersOfServedModels) {
  // These counts hold a prediction layer, scales or a vision tower, or have only two digits.
  const std::set<std::string> explained{"DeepSeek-V3.2.json", "DeepSeek-V4-Pro.json", "Nemotron-3-Super-120B-A12B.json",
                                        "Qwen3.5-27B.json"};
  const auto lines = split(read_text_file(measurement_path("serving/parameters.tsv"), 100'000), "\n");
  for (const std::string& line : std::span(lines).subspan(1)) {
    const auto cells = split(line, "\t");
    EXPECT_NEAR(
        real(load_architecture(measurement_path("serving/configs/" + cells[0])).parameters) / std::stod(cells[1]), 1,
        explained.contains(cells[0]) ? 0.035 : 0.01)
        << cells[0];
  }
  for (const std::string& file : files_below(measurement_path("serving/configs")))
    EXPECT_GT(
        time_of("model --system b200-sxm --tp 8 --phase decode --batch 16 --seq 4096 --schedule serial --config " +
                file),
        0);
}

/// A kernel is one source's rows of one op and schedule.
TEST_F(Accuracy, OnAKernelsOtherRowsFromItsShortestAndLongest) {
  std::vector<Comparison> pooled;
  for (const std::string name : {"tensor_parallel", "tensor_parallel_more", "moe", "moe_more"}) {
    const std::string path = measurement_path("overlap/" + name + ".csv");
    const std::vector<std::string> lines = split(read_text_file(path, largest_measurement_file), "\n");
    const std::vector<Measurement> rows = read_measurements(path).rows;
    std::map<std::vector<std::string>, std::multimap<Seconds, std::string>> kernels;
    for (size_t index = 0; index < rows.size(); ++index) {
      const Measurement& row = rows[index];
      kernels[{row.flags.at("system"), row.source, row.op, row.flags.at("schedule")}].emplace(row.time,
                                                                                              lines[index + 1]);
    }
    for (const auto& [kernel, by_time] : kernels) {
      if (by_time.size() < 3) continue;
      std::array<std::string, 2> tables{lines[0], lines[0]};
      size_t position = 0;
      for (const auto& [time, line] : by_time) {
        tables.at(position == 0 || position + 1 == by_time.size() ? 0 : 1) += "\n" + line;
        ++position;
      }
      calibrated({scratch.write("ends.csv", tables[0])}, kernel[0]);
      std::ranges::copy(validated(scratch.write("others.csv", tables[1]), "fitted").comparisons,
                        std::back_inserter(pooled));
    }
  }
  const Score others = score(pooled);
  std::cout << fmt::format("{} rows: time {:.1f} / {:.1f}%, speed-up {:.1f} / {:.1f}%, {:.0f}% and {:.0f}% held\n",
                           others.rows, 100 * others.time.median, 100 * others.time.p90, 100 * others.speedup->median,
                           100 * others.speedup->p90, 100 * *others.times_held, 100 * *others.speedups_held);
  expect_within(others.time, 4.8, 14.9);
  expect_within(others.speedup.value(), 2.8, 15.5);
}

/// A device's rows are predicted by a fit that leaves out their source or, if the device has only one source, their
/// rank count or shape.
class MeshAccuracy : public Accuracy {
 protected:
  using Cells = std::vector<std::string>;

  /// Fits `base` on a system's rows of a table.
  void fit_on(const std::string& table, const std::string& system, const std::string& base,
              const std::function<bool(const Cells&)>& keeps) {
    calibrated({part_of(table, "kept.csv", [&](const Cells& cells) { return cells[1] == system && keeps(cells); })},
               base);
  }

  void predict(const std::string& table, const std::optional<std::string>& on,
               const std::function<bool(const Cells&)>& keeps) {
    const Validation result = validated(part_of(table, "left.csv", keeps), on);
    pooled.insert(pooled.end(), result.comparisons.begin(), result.comparisons.end());
  }

  /// Cross-validates, leaving out each of `folds` in turn. `has` says whether a row belongs to a fold.
  void leave_out(const std::string& table, const std::string& system, const std::string& base, const Cells& folds,
                 bool (*has)(const Cells&, const std::string&)) {
    for (const std::string& fold : folds) {
      fit_on(table, system, base, [&](const Cells& cells) { return !has(cells, fold); });
      predict(table, "fitted", [&](const Cells& cells) { return cells[1] == system && has(cells, fold); });
    }
  }

  static bool has_ranks(const Cells& cells, const std::string& ranks) { return cells[2] == ranks; }
  static bool has_cell(const Cells& cells, const std::string& cell) { return std::ranges::count(cells, cell) > 0; }

  Score summary(size_t rows) {
    EXPECT_EQ(pooled.size(), rows);
    std::map<std::string, std::vector<Comparison>> by_source;
    for (const Comparison& row : pooled) by_source[row.source].push_back(row);
    by_source["all"] = pooled;
    for (const auto& [source, own] : by_source) {
      const Score each = score(own);
      std::cout << fmt::format("{}: {} rows, {:.1f} / {:.1f}%, {:.0f}% held\n", source, own.size(),
                               100 * each.time.median, 100 * each.time.p90, 100 * each.times_held.value_or(0));
    }
    return score(pooled);
  }

  std::vector<Comparison> pooled;
};

TEST_F(MeshAccuracy, OnCollectives) {
  const std::string table = "meshes/collectives.csv";
  leave_out(table, "mi300x", datasheet("mi300x"),
            {"ROCm/rocm-blogs", "hisohara/ai-scripts", "clarkechong/scale-your-amd"}, has_cell);
  leave_out(table, "ascend-910-93", datasheet("ascend-910-93"), {"2", "8", "16", "32"}, has_ranks);
  expect_within(summary(60).time, 4.5, 18.2);
}

TEST_F(MeshAccuracy, OnDispatchAndCombine) {
  const std::string table = "meshes/dispatch.csv";
  // The MI300X and MI308X have the same mesh and library, so each is predicted from the other's rows.
  const auto with_device_of = [&](System system, const std::string& name) {
    system.device = catalog.load(name)->device;
    return system;
  };
  for (const auto& [fitted, other] : {std::pair{"mi300x", "mi308x"}, {"mi308x", "mi300x"}}) {
    const std::string base = scratch.write(fmt::format("{}.json", fitted),
                                           to_json(with_device_of(*catalog.load(datasheet("mi300x")), fitted)));
    fit_on(table, fitted, base, [](const Cells& /*unused*/) { return true; });
    catalog.define("other", with_device_of(*catalog.load("fitted"), other));
    predict(table, "other", [name = other](const Cells& cells) { return cells[1] == name; });
  }
  leave_out(table, "ascend-910-93", datasheet("ascend-910-93"), {"8", "16", "32", "128"}, has_ranks);
  expect_within(summary(40).time, 5.0, 15.7);
}

/// Only the rows of eager chunks are used for fitting, and each of their shapes is left out in turn.
TEST_F(MeshAccuracy, OnFusedOps) {
  const std::string table = "meshes/fused.csv";
  predict(table, std::nullopt, [](const Cells& cells) { return !has_cell(cells, "chunked"); });
  for (const std::string rows : {"308", "970", "1596"}) {
    fit_on(table, "ascend-910-93", "ascend-910-93",
           [&](const Cells& cells) { return has_cell(cells, "chunked") && !has_cell(cells, rows); });
    predict(table, "fitted", [&](const Cells& cells) { return has_cell(cells, "chunked") && has_cell(cells, rows); });
  }
  const Score fused = summary(18);
  expect_within(fused.time, 9.7, 23.5);
  EXPECT_EQ(fused.right_verdicts, fused.verdicts);
}

/// Nothing is fitted on these rows.
TEST_F(Accuracy, OnFusedNorms) {
  const Score norms = validated(measurement_path("overlap/ar_norm.csv")).scores.all;
  expect_within(norms.speedup.value(), 4.4, 13.9);
  expect_within(norms.time, 1.1, 9.4);
}

TEST_F(Accuracy, OnDeepEp) {
  const std::string table = measurement_path("collectives/h100-sxm/deepep.csv");
  expect_within(validated(table).scores.all.time, 6.8, 18.7);
  expect_within(left_out(calibrated({table}, datasheet("h100-sxm")), "dispatch and combine", "token counts").time, 4.9,
                12.9);
}

TEST_F(Accuracy, OnExpertsOfLeftOutModels) {
  const Calibration h100 = calibrated({measurement_path("kernels/h100-sxm/moe.csv.gz")}, datasheet("h100-sxm"));
  expect_within(left_out(h100, "engine's experts fp8-block", "model shapes").time, 2.6, 15.8);
  expect_within(left_out(h100, "engine's experts bf16", "model shapes").time, 8.2, 32.0);
  const Calibration h20 = calibrated({measurement_path("kernels/h20/grouped_gemm_decode.csv"),
                                      measurement_path("kernels/h20/grouped_gemm_prefill.csv")},
                                     datasheet("h20"));
  expect_within(left_out(h20, "experts fp8-block", "model shapes").time, 9.3, 27.5);
}

TEST_F(Accuracy, OnAttentionOfLeftOutHeadConfigurations) {
  const Calibration result = calibrated({measurement_path("kernels/h100-sxm/attention_prefill.csv.gz"),
                                         measurement_path("kernels/h100-sxm/attention_decode.csv.gz")},
                                        datasheet("h100-sxm"));
  const std::array published{std::pair{5.4, 16.7}, std::pair{2.9, 13.1}, std::pair{4.5, 16.6}, std::pair{3.0, 13.3}};
  for (size_t index = 0; index < published.size(); ++index) {
    const Score score = left_out(result, fmt::format("attention {}", attention_names.at(index)), "head configurations");
    expect_within(score.time, published.at(index).first, published.at(index).second);
  }
}

TEST_F(Accuracy, OnWholeSteps) {
  expect_within(validated(measurement_path("models/steps.csv")).scores.all.time, 2.4, 5.9);
}

TEST_F(Accuracy, OnTenNodesFromTwoSmallRunsWhateverTheBasesNetwork) {
  const double bandwidth = calibrated(two_small_runs(), "h100-sxm").system.network.bandwidth;
  expect_within(errors_on_ten_nodes(), 1.3, 10.8);
  for (const char* setting : {"network.bandwidth=4x", "network.bandwidth=0.25x"}) {
    EXPECT_NEAR(calibrated(two_small_runs(), "h100-sxm", {setting}).system.network.bandwidth / bandwidth, 1, 1e-3);
    expect_within(errors_on_ten_nodes(), 1.3, 10.8);
  }
}

/// The built-in H100 was fitted on the ten-node cluster, so only a base that never saw it is a true test.
TEST_F(Accuracy, OnTenNodesFromABaseThatNeverSawThem) {
  catalog.define("one node",
                 calibrated({measurement_path("collectives/h100-sxm/nccl.csv")}, datasheet("h100-sxm")).system);
  calibrated(two_small_runs(), "one node");
  expect_within(errors_on_ten_nodes(), 3.5, 31);
}

/// The H200's log is faster than the H100's steps allow, which must not be blamed on the wire.
TEST_F(Accuracy, ANetworkKeepsALatency) {
  const Calibration result =
      calibrated({measurement_path("collectives/h200-sxm/all_gather_16.log")}, "h100-sxm", {"link.ranks=8"});
  EXPECT_GT(in_microseconds(result.system.network.latency), 1);
}

TEST_F(Accuracy, EveryLogIsReadWithAllItsRows) {
  int files = 0;
  const auto errors = read_inputs({measurement_path("collectives")}, {}, [&](const MeasurementFile& file) {
    ++files;
    if (file.path.ends_with(".txt")) return;
    // Rows are counted independently of the readers: a table's lines except the header, and a log's lines that have a
    // type or a check.
    const auto lines = split(read_text_file(file.path, largest_measurement_file), "\n");
    const auto is_row = [](const std::string& line) {
      return std::ranges::any_of(std::array{" float ", " double ", "| success"},
                                 [&](const char* word) { return line.find(word) != std::string::npos; });
    };
    const int rows_a_line = file.path.find("wideep") == std::string::npos ? 1 : 2;
    EXPECT_EQ(file.size(), file.path.ends_with(".csv") ? rows_a_line * (std::ssize(lines) - 1)
                                                       : std::ranges::count_if(lines, is_row))
        << file.path;
  });
  EXPECT_GT(files, 40);
  EXPECT_THAT(errors, testing::Each(HasSubstr("tokenweave")));
  const Calibration racks = calibrated({measurement_path("collectives/gb300")}, "gb200-nvl72");
  for (const FileReport& file : racks.files) EXPECT_EQ(file.used, 2) << file.path;
  EXPECT_LT(racks.models.at(0).after.all.time.median, 0.05);
}

struct GemmTarget {
  std::string system;
  std::string dtype;
  double median;
  double p90;
};

std::ostream& operator<<(std::ostream& out, const GemmTarget& target) {
  return out << target.system << "." << target.dtype;
}

class GemmAccuracy : public Accuracy, public testing::WithParamInterface<GemmTarget> {};

TEST_P(GemmAccuracy, OnFamiliesLeftOut) {
  const GemmTarget& target = GetParam();
  const std::string table = "kernels/" + target.system + "/gemm.csv.gz";
  const auto all = part_of(table, "all.csv", [&](const auto& cells) { return cells[2] == target.dtype; });
  expect_within(left_out(calibrated({all}, datasheet(target.system)), "gemm " + target.dtype, "(N, K) families").time,
                target.median, target.p90);
}

TEST_F(Accuracy, IntervalsHoldFourInFiveGemmsThatWereLeftOut) {
  const auto fold = [](const std::vector<std::string>& cells) {
    return (std::stoll(cells[4]) * 31 + std::stoll(cells[5]) * 17) % 1009 % 5;
  };
  const std::string table = "kernels/h200-sxm/gemm.csv.gz";
  calibrated({part_of(table, "kept.csv", [&](const auto& cells) { return cells[2] == "bf16" && fold(cells) != 0; })},
             datasheet("h200-sxm"));
  const auto left =
      part_of(table, "left.csv", [&](const auto& cells) { return cells[2] == "bf16" && fold(cells) == 0; });
  EXPECT_NEAR(validated(left, "fitted").scores.all.times_held.value(), 0.8, 0.1);
}

INSTANTIATE_TEST_SUITE_P(
    Measured, GemmAccuracy,
    testing::Values(GemmTarget{"h100-sxm", "bf16", 3.6, 12.1}, GemmTarget{"a100-sxm", "bf16", 4.4, 13.7},
                    GemmTarget{"h200-sxm", "bf16", 4.7, 14.8}, GemmTarget{"b200-sxm", "bf16", 4.9, 18.2},
                    GemmTarget{"h100-sxm", "fp8", 5.2, 16.3}, GemmTarget{"h100-sxm", "fp8-block", 5.6, 18.9},
                    GemmTarget{"mi300x", "fp8-block", 2.6, 8.9}, GemmTarget{"b300-sxm", "bf16", 3.7, 11.8},
                    GemmTarget{"b300-sxm", "fp4", 2.9, 10.1}, GemmTarget{"l40s", "bf16", 6.8, 22.1}));

class CollectiveAccuracy : public Accuracy, public testing::WithParamInterface<std::string> {
 protected:
  static std::string table() { return "collectives/" + GetParam() + "/nccl.csv"; }
};

TEST_P(CollectiveAccuracy, OnSizesAndRankCountsLeftOut) {
  const Calibration result = calibrated({measurement_path(table())}, datasheet(GetParam()));
  const std::map<std::string, std::array<double, 4>> published{{"h100-sxm", {3.1, 11.2, 4.2, 13.5}},
                                                               {"h200-sxm", {3.4, 12.6, 4.7, 14.3}},
                                                               {"b200-sxm", {3.0, 11.3, 4.3, 15.9}},
                                                               {"a100-sxm", {3.3, 11.8, 3.7, 14.2}}};
  const auto [by_size, by_size_p90, by_ranks, by_ranks_p90] = published.at(GetParam());
  expect_within(left_out(result, "collectives", "sizes").time, by_size, by_size_p90);
  expect_within(left_out(result, "collectives", "rank counts").time, by_ranks, by_ranks_p90);
  expect_within(validated(measurement_path(table())).scores.all.time, by_ranks, by_ranks_p90);
}

TEST_P(CollectiveAccuracy, IntervalsHoldFourInFiveRowsThatWereLeftOut) {
  std::vector<Comparison> pooled;
  constexpr int folds = 7;
  for (int fold = 0; fold < folds; ++fold) {
    const auto is_left = [fold](const auto& cells) { return log2_up(std::stoi(cells[3])) % folds == fold; };
    calibrated({part_of(table(), "kept.csv", std::not_fn(is_left))}, datasheet(GetParam()));
    std::ranges::copy(validated(part_of(table(), "left.csv", is_left), "fitted").comparisons,
                      std::back_inserter(pooled));
  }
  EXPECT_NEAR(score(pooled).times_held.value(), 0.8, 0.1);
}

INSTANTIATE_TEST_SUITE_P(Measured, CollectiveAccuracy, testing::Values("h100-sxm", "a100-sxm", "h200-sxm", "b200-sxm"));

}  // namespace
}  // namespace fusesim::test
