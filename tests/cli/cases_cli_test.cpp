#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest = size_t{1} << 20U;

std::vector<fs::path> golden_folders() {
  std::vector<fs::path> folders;
  for (const auto& entry : fs::directory_iterator(measurement_path("golden"))) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  return folders;
}

Json all_reduce_case(const Json& dtype, const Json& least = "", const Json& most = "") {
  return {{"operation", "AllReduce"},
          {"input_tensors", {{{"shape", {2, 4}}, {"dtype", dtype}, {"data_range", {{"min", least}, {"max", most}}}}}},
          {"params", {{"world_size", 3}}}};
}

TEST(GoldenFolders, AllPassUnderEverySchedule) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public measurements are not here";
  const Scratch scratch;
  EXPECT_GT(golden_folders().size(), 30);
  for (const fs::path& folder : golden_folders()) {
    const auto run = scratch.run(fmt::format("fusesim run --json --repeats 1 --golden '{}'", folder.string()));
    ASSERT_EQ(run.status, 0) << folder << run.out << run.err;
    const Json result = Json::parse(run.out);
    EXPECT_EQ(result["schedules"].size(), find_op(result["op"].get<std::string>()).schedules.size());
  }
}

TEST(GoldenFolders, FailWithThePlaceOfAChangeInAnyOutput) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public measurements are not here";
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases{
      {"ar_norm_bf16_w4",
       {"allreduce", "ref_2stage", "q_e4m3fnuz_1stage", "scale_e4m3fn_2stage", "residual_out_1stage"}},
      {"moe_combine_bf16_w6_shared2",
       {"out_rank_1", "scaled_moe_y_rank_1", "share_y_rank_5", "dispatch/combine_info_rank_1", "dispatch/y_rank_2"}},
      {"a2av_gmm_w4_unbalanced", {"permute_out_rank_1", "gmm_y_ref_rank_2", "mm_y_rank_3"}},
      {"two_groups_bf16_w5", {"output_odd_rank_1"}},
      {"attention_output_f16_w2", {"rs_out_rank_1"}}};
  for (const auto& [folder, files] : cases) {
    for (const std::string& file : files) {
      const Scratch scratch;
      scratch.run(fmt::format("cp -r --no-preserve=mode '{}/{}' case", measurement_path("golden"), folder));
      std::string bytes = scratch.read(fmt::format("case/{}.bin", file));
      bytes.back() = 0x5a;
      scratch.write(fmt::format("case/{}.bin", file), bytes);
      const auto run = scratch.run("fusesim run --repeats 1 --golden case");
      EXPECT_EQ(run.status, 1) << file;
      EXPECT_THAT(run.out, HasSubstr(file + ".bin"));
    }
  }
}

TEST(GoldenFolders, AreWrittenWithTheFilesShapesAndParametersOfPyPtos) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public measurements are not here";
  for (const fs::path& folder : golden_folders()) {
    if (!fs::exists(folder / "params.bin")) continue;
    const Scratch scratch;
    const auto run =
        scratch.run(fmt::format("fusesim run '{}/case.json' --write-golden out --json{}", folder.string(),
                                folder.filename().string().starts_with("moe") ? " --routing balanced" : ""));
    ASSERT_EQ(run.status, 0) << folder << run.err;
    const std::string written = Json::parse(run.out)["written"][0];
    EXPECT_EQ(nlohmann::json::parse(scratch.read(written + "/files.json")),
              nlohmann::json::parse(read_file(folder / "files.json", largest)))
        << folder;
    EXPECT_EQ(scratch.read(written + "/params.bin"), read_file(folder / "params.bin", largest)) << folder;
    EXPECT_EQ(scratch.run("fusesim run --repeats 1 --golden " + written).status, 0) << folder;
  }
}

TEST(CaseFiles, KeepWhatWasPrintedWhenALaterCaseFails) {
  const Scratch scratch;
  Json file = Json::parse(read_file(source_path("examples/cases.json"), largest));
  Json& second = file["test_cases"][1] = file["test_cases"][0];
  // A million messages a rank are past the limit on tasks.
  second.update({{"case_index", 1}, {"view_shape", {""}}, {"tile_shape", {1, 16}}});
  second["input_tensors"][0]["shape"] = {65536, 4096};
  const auto predicted = scratch.run("fusesim predict " + scratch.write("two.json", file.dump()));
  EXPECT_EQ(predicted.status, 2);
  EXPECT_THAT(predicted.out, AllOf(HasSubstr("case 0"), HasSubstr("serial")));
  EXPECT_THAT(predicted.err, AllOf(HasSubstr("case 1"), HasSubstr("tasks a rank")));

  const auto ran =
      scratch.run(fmt::format("fusesim run {} --write-golden two.json", source_path("examples/cases.json")));
  EXPECT_EQ(ran.status, 2);
  EXPECT_THAT(ran.out, AllOf(HasSubstr("all-reduce (case 0"), HasSubstr("moe-combine (case 1")));
}

TEST(CaseFiles, AreTakenWholeByIndexOrAsAFolder) {
  const Scratch scratch;
  const std::string file = source_path("examples/cases.json");
  EXPECT_EQ(Json::parse(scratch.run("fusesim predict --json " + file).out)["cases"].size(), 2);
  EXPECT_EQ(Json::parse(scratch.run("fusesim predict --json --case-index 1 " + file).out)["op"], "moe-combine");
  const auto run = scratch.run(fmt::format(
      "mkdir all; cp {} all/a.json; cp all/a.json all/b.json; fusesim run all --json --write-golden out", file));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(scratch.run("fusesim run --golden out/MoeDistributedCombine/b/1_combine_with_shared_ranks").status, 0);
  EXPECT_THAT(scratch.run("fusesim run all --case-index 7").err, HasSubstr("no test case with the case_index 7"));
  EXPECT_THAT(scratch.run("fusesim predict all --ranks 2").err, HasSubstr("--ranks: the case gives this"));
}

TEST(CaseFiles, TakeAllNineDtypesAndFillsThatAreNoNumbers) {
  const Scratch scratch;
  Json cases = Json::array();
  for (const int code : {1, 2, 3, 4, 6, 7, 8, 11, 15}) cases.push_back(all_reduce_case(code, 0, 200));
  for (const char* fill : {"nan", "inf", "-inf"}) cases.push_back(all_reduce_case("float32", fill));
  cases.push_back(all_reduce_case("int64", (int64_t{1} << 60) + 1, (int64_t{1} << 60) + 2));
  cases.push_back(all_reduce_case("uint8", 100, 101));
  scratch.write("c.json", Json{{"test_cases", cases}}.dump());
  ASSERT_EQ(scratch.run("fusesim predict c.json && fusesim run c.json --write-golden out").status, 0);
  const auto first = [&](int index, auto value) {
    std::memcpy(&value, scratch.read(fmt::format("out/AllReduce/c/{}_AllReduce/output_rank_2.bin", index)).data(),
                sizeof value);
    return value;
  };
  EXPECT_TRUE(std::isnan(first(9, 0.0F)));
  EXPECT_EQ(first(11, 0.0F), -unlimited);
  EXPECT_EQ(first(12, int64_t{}), (int64_t{3} << 60) + 3);
  EXPECT_EQ(first(13, uint8_t{}), 300 % 256);
}

TEST(CaseFiles, CannotNameAFolderOutsideTheGoldenOne) {
  const Scratch scratch;
  Json entry = all_reduce_case("bfloat16");
  entry["case_name"] = "/../../../../up";
  scratch.write("c.json", entry.dump());
  EXPECT_EQ(Json::parse(scratch.run("fusesim run c.json --write-golden out --json").out)["written"][0],
            "out/AllReduce/c/0__.._.._.._.._up");
}

TEST(RunCommand, AddsRowsToATableThatHasFewerColumns) {
  const Scratch scratch;
  scratch.write("t.csv", "op,m,n,k,bytes,system,ranks,time_us,serial_us\ngemm,8,8,8,,cpu,1,5.0,\n");
  const auto run =
      scratch.run("fusesim run ar-norm --tokens 4 --hidden 8 --csv t.csv > /dev/null && fusesim validate t.csv --json");
  EXPECT_EQ(Json::parse(run.out)["tables"][0]["rows"], 4) << run.err;
}

}  // namespace
}  // namespace fusesim::test
