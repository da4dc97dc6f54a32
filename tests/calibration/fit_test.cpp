#include <cmath>

#include "fusesim/calibration/fit/correction_fit.hpp"
#include "fusesim/calibration/fit/least_squares.hpp"
#include "fusesim/calibration/fit/score.hpp"
#include "fusesim/calibration/logs/inputs.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

TEST(Fitting, RecoversALineDespiteOutliersAndLeavesTheRestAlone) {
  // The times are 5 us + bytes / 80 GB/s, and every tenth is an outlier at three times that.
  const Residuals residuals = [](const System& system) {
    std::vector<double> errors;
    for (int row = 0; row < 40; ++row) {
      const double bytes = std::pow(1.5, row) * 100;
      const double measured = (5e-6 + bytes / 80e9) * (row % 10 == 3 ? 3 : 1);
      errors.push_back(std::log((system.link.latency.count() + bytes / system.link.bandwidth) / measured));
    }
    return errors;
  };
  System system = ideal_with("link.latency=1us");
  fit_figures(system, {{"link.latency", 1e-9, 1}, {"link.bandwidth", 1e6, 1e13}, {"network.bandwidth", 1e6, 1e10}},
              residuals, std::vector<double>(40, 1));
  EXPECT_NEAR(system.link.latency.count(), 5e-6, 0.1e-6);
  EXPECT_NEAR(system.link.bandwidth, 80e9, 1.6e9);
  EXPECT_EQ(system.basis.at("link.bandwidth"), Basis::measured);
  EXPECT_EQ(system.network.bandwidth, 50e9);
  EXPECT_EQ(system.basis.at("network.bandwidth"), Basis::datasheet);
}

TEST(Fitting, ACorrectionFollowsATrendAndNotAnOutlier) {
  std::vector<Miss> misses;
  for (int step = 0; step <= 4000; ++step)
    misses.push_back({{100 * std::exp2(step / 400.0)}, step == 2000 ? 2 : step * 1e-4});
  const Correction correction = fit_correction(misses, std::array{0.3});
  EXPECT_LE(correction.knots(), 24);
  EXPECT_NEAR(std::log(correction.factor_at(std::array{3200.})), 0.2, 0.005);
  EXPECT_NEAR(std::log(correction.factor_at(std::array{102400.})), 0.4, 0.005);
}

TEST(Scores, WeighSourcesAlikeAndCountOnlyClearVerdicts) {
  const auto row = [](const char* source, double time, double predicted, double measured) {
    return Comparison{source, Seconds(time), Seconds(1), predicted, measured};
  };
  const Score result = score(std::vector{row("a", 1.01, 1.2, 1.2), row("a", 0.98, 0.9, 1.02), row("a", 1.03, 1.1, 1.1),
                                         row("b", 1.5, 1.2, 0.8)});
  EXPECT_NEAR(result.time.median, 0.03, 1e-12);
  EXPECT_NEAR(result.time.p90, 0.5, 1e-12);
  EXPECT_EQ(result.right_verdicts, 2);
  EXPECT_EQ(result.verdicts, 3);
}

TEST(MeasurementTables, ReadNumbersAsSpreadsheetsWriteThem) {
  const Scratch scratch;
  for (const char* text :
       {"op,bytes,time_us,note\nreduce,1048576,1234.5,x\n", "op,bytes,Time (ms)\nreduce,1048576,1.2345\n",
        "Op;Bytes;Time_us\nreduce;1.048.576;1.234,5\n", "op,bytes,time_us\nreduce,\"1,048,576\",\"1,234.50\"\n",
        "op\tbytes\ttime_us\nreduce\t1 048 576\t1234,5\n"}) {
    const Measurement row = read_measurements(scratch.write("t.csv", text)).rows.at(0);
    EXPECT_EQ(row.flags, (Flags{{"bytes", "1048576"}})) << text;
    EXPECT_NEAR(in_microseconds(row.time), 1234.5, 1e-9) << text;
  }
}

TEST(MeasurementTables, SetRowsWithoutAPossibleTimeOrAModelAside) {
  const MeasurementFile file =
      read_measurements(Scratch().write("t.csv",
                                        "op,bytes,heads,time_us\nreduce,1,,5\nreduce,2,,-1\nreduce,3,,NaN\nreduce,4,,"
                                        "\nreduce,5,,#DIV/0!\nconvolution,,8,5\n"));
  EXPECT_EQ(file.rows.size(), 1);
  EXPECT_THAT(file.warnings(),
              testing::ElementsAre(HasSubstr("t.csv:3: this row and 3 more"), HasSubstr("no model reads convolution")));
}

TEST(MeasurementTables, WithFaultsAreRefusedWithTheLine) {
  const Scratch scratch;
  const auto error_for = [&](const char* text) {
    return error_of([&] { read_measurements(scratch.write("t.csv", text)); });
  };
  EXPECT_THAT(error_for("op;time_us\nreduce;1,234\n"),
              HasSubstr("t.csv:2: time_us: '1,234' could have decimals or thousands"));
  EXPECT_THAT(error_for("op,time_us\nreduce,5\nreduce,fast\n"), HasSubstr("t.csv:3: time_us: 'fast' is not a number"));
  EXPECT_THAT(error_for("op,byte,time_us\nreduce,1,1\n"), HasSubstr("Did you mean bytes"));
  EXPECT_THAT(error_for("op,time\nreduce,1\n"), HasSubstr("no column is named time_us"));
  EXPECT_THAT(error_for("op,time_us\n"), HasSubstr("no rows"));
}

}  // namespace
}  // namespace fusesim::test
