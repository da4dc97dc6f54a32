#include <cmath>
#include <filesystem>

#include "fusesim/models/system/figures.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

TEST(SystemFiles, OfVersionOneStillOpen) {
  const auto system = Catalog().load(source_path("tests/stored/system-v1.json"));
  EXPECT_DOUBLE_EQ(system->device.peak(DType::bf16), 200e12);
  EXPECT_EQ(system->device.peak(DType::fp4), 0);
  EXPECT_DOUBLE_EQ(system->device.memory_bandwidth, 4e12);
  EXPECT_DOUBLE_EQ(system->network.bandwidth, 50e9);
  EXPECT_EQ(system->link.topology, Topology::mesh);
  EXPECT_EQ(system->basis.at("device.memory_bandwidth"), Basis::measured);
  EXPECT_EQ(system->basis.at("link.latency"), Basis::derived);
  EXPECT_EQ(system->basis.at("network.bandwidth"), Basis::datasheet);
  EXPECT_EQ(system->coverage.at(0).ranges.at("m").second, 4096);
  // 64 lies halfway from 1 to 4096 on a log scale.
  EXPECT_NEAR(system->correction("gemm.bf16", std::array{64., 64., 64.}), std::exp(0.1), 1e-12);
}

TEST(SystemFiles, BuiltInAreSmallAndReadBackAsWritten) {
  const Scratch scratch;
  for (const std::string& name : Catalog::names()) {
    const std::string written = to_json(*Catalog().load(name));
    EXPECT_LT(written.size(), 300'000);
    EXPECT_EQ(to_json(*Catalog().load(scratch.write("copy.json", written))), written) << name;
  }
  EXPECT_THAT(Catalog::names(), testing::IsSupersetOf({"ideal", "h100-sxm", "h800-sxm", "a100-sxm", "a800-sxm"}));
}

TEST(SystemFiles, WithFaultsAreRefusedWithTheCause) {
  const Scratch scratch;
  const auto error_for = [&](const std::string& members) {
    return error_of(
        [&] { Catalog().load(scratch.write("s.json", R"({"format": "fusesim-system", )" + members + "}")); });
  };
  const std::string start = R"("version": 1, "base": "ideal", )";
  EXPECT_THAT(error_for(R"("version": 2)"), HasSubstr("s.json: version 2 is newer"));
  EXPECT_THAT(error_for(R"("version": 1)"), HasSubstr("device.flops is missing"));
  EXPECT_THAT(error_for(R"("version": 1, "base": "s.json")"), HasSubstr("loop"));
  EXPECT_THAT(error_for(start + R"("link": {"bandwith": "1GB/s"})"), HasSubstr("Did you mean link.bandwidth"));
  EXPECT_THAT(error_for(start + R"("link": {"bandwidth": 450})"), HasSubstr("link.bandwidth: '450' needs a unit"));
  EXPECT_THAT(error_for(start + "\n\"link\" 3"), HasSubstr("line 2"));
  EXPECT_THAT(error_for(start + R"("x": )" + std::string(100'000, '[')), HasSubstr("nested deeper"));
  EXPECT_THAT(error_for(start + R"("corrections": {"reduce": {"axes": [[2], [1, 2]], "per_mille": [0]}})"),
              HasSubstr("1 values for 2 knots"));
}

TEST(Corrections, FadeAwayFromTheirKnots) {
  const Correction correction{{{16, 64}}, {0, 300}};
  EXPECT_NEAR(correction.factor_at(std::array{64.}), std::exp(0.3), 1e-12);
  // Three doublings past the last knot, 1/e of the correction is left.
  EXPECT_NEAR(correction.factor_at(std::array{512.}), std::exp(0.3 / std::exp(1)), 1e-12);
  EXPECT_NEAR(correction.factor_at(std::array{1e9}), 1, 1e-12);
}

TEST(Settings, TakeUnitsFactorsAndChoices) {
  const System system = ideal_with("link.bandwidth=2x network.bandwidth=200Gb/s link.latency=2us link.topology=Mesh");
  EXPECT_DOUBLE_EQ(system.link.bandwidth, 100e9);
  EXPECT_DOUBLE_EQ(system.network.bandwidth, 25e9);
  EXPECT_DOUBLE_EQ(system.link.latency.count(), 2e-6);
  EXPECT_EQ(system.link.topology, Topology::mesh);
}

TEST(Queries, WithFaultsAreRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"ag-gem --m 1 --n 1 --k 1", "Did you mean ag-gemm"},
      {"gemm --m 1 --n 1 --k 1 --system h100", "Did you mean h100-sxm"},
      {"gemm --m 1 --n 1", "--k is missing"},
      {"gemm --m -1 --n 1 --k 1", "--m: -1 is negative"},
      {"gemm --m 1e19 --n 1 --k 1", "--m: 1e19 is too large"},
      {"gemm --m 2e9 --n 2e9 --k 1", "--m x --n is too large"},
      {"gemm --m 1 --n 1 --k 1 --bytes 1", "gemm does not take this flag"},
      {"gemm --m 1 --n 1 --k 1 --system a100-sxm --dtype fp8", "a100-sxm has no fp8 GEMM"},
      {"gemm-ar --m 1 --n 1 --k 1 --schedule chunk", "Did you mean chunked"},
      {"gemm-ar --m 1 --n 1 --k 1 --system h100-sxm --sms 132", "leaves none of the 132 SMs"},
      {"gemm-ar --m 1 --n 1 --k 1 --measured gemm=5", "--measured: '5' needs a unit"},
      {"reduce --bytes 1 --ranks 0", "--ranks: 0 is too small"},
      {"reduce --bytes 1 --system h100-sxm --ranks 9 --ranks-per-node 9", "holds 8 ranks"},
      {"reduce --bytes 1 --set link.bandwidth=0GB/s", "link.bandwidth cannot be zero"},
      {"reduce --bytes 1 --set link.bandwidth=0x", "link.bandwidth cannot be zero"},
      {"reduce --bytes 1 --set link.latency=-1us", "link.latency cannot be negative"},
      {"reduce --bytes 1 --set link.bandwith=2x", "Did you mean link.bandwidth"},
      {"reduce --bytes 1 --set link.bandwidth", "write KEY=VALUE"},
  };
  for (const auto& refusal : cases) EXPECT_THAT(error_of([&] { query_of(refusal.first); }), HasSubstr(refusal.second));
}

}  // namespace
}  // namespace fusesim::test
