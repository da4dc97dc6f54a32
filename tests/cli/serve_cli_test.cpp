#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/json.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

constexpr const char* served = "serve --config llama-3.1-8b --input 1000 --output 200";

TEST(SweepOfServe, GivesPredictsFiguresAndTheirFrontier) {
  const Scratch scratch;
  const Json sweep = Json::parse(
      scratch.run(fmt::format("fusesim sweep {} --tp 1,2 --concurrency 1,16 --json --report a.html", served)).out);
  const Json one =
      Json::parse(scratch.run(fmt::format("fusesim predict {} --tp 1 --concurrency 1 --json", served)).out);
  for (const char* key : {"tpot_us", "ttft_us", "tokens_per_s_per_device"})
    EXPECT_NEAR(sweep["rows"][0][key].get<double>() / one[key].get<double>(), 1, 1e-4) << key;
  EXPECT_FALSE(sweep["frontier"].empty());
  EXPECT_THAT(scratch.read("a.html"), HasSubstr("tokens a second a user"));
}

TEST(ExplanationOfServe, NamesTheKeyThatBindsAToken) {
  const Scratch scratch;
  const std::string predict = fmt::format("fusesim predict {} --tp 1 --concurrency 1 --json ", served);
  // One sequence's step reads all weights, and does little else.
  const Json key = Json::parse(scratch.run(predict + "--explain").out)["explanation"]["keys"][0];
  EXPECT_EQ(key["key"], "device.memory_bandwidth");
  const Json better = Json::parse(scratch.run(predict + "--set device.memory_bandwidth=1.1x").out);
  EXPECT_NEAR(key["time_us"].get<double>() / better["tpot_us"].get<double>(), 1, 1e-4);
  EXPECT_EQ(Json::parse(scratch.run(predict + "--least link.bandwidth --goal time=1us").out)["least"]["binding_key"],
            "device.memory_bandwidth");
}

TEST(CalibrationOfServe, FindsTheHostTimesThatMadeItsRows) {
  const Scratch scratch;
  std::string table = "op,config,tp,input,output,concurrency,TPOT (ms),TTFT (ms)\n";
  for (const int clients : {1, 2, 8, 32}) {
    const Json row = Json::parse(scratch
                                     .run(fmt::format("fusesim predict {} --tp 1 --concurrency {} --json --set "
                                                      "engine.vllm.step=3ms --set engine.request=20ms",
                                                      served, clients))
                                     .out);
    table += fmt::format("serve,llama-3.1-8b,1,1000,200,{},{},{}\n", clients, row["tpot_us"].get<double>() / 1e3,
                         row["ttft_us"].get<double>() / 1e3);
  }
  scratch.write("runs.csv", table);
  const auto run = scratch.run(
      "fusesim calibrate runs.csv --base h100-sxm -o mine.json >&2 && "
      "fusesim validate runs.csv --system mine.json --json");
  ASSERT_EQ(run.status, 0) << run.err;
  const Json scores = Json::parse(run.out)["tables"][0]["serving"];
  const Json figures = Json::parse(scratch.read("mine.json"))["engine"];
  EXPECT_NEAR(std::stod(figures["vllm.step"]["value"].get<std::string>()), 3000, 150);
  EXPECT_LT(scores["aggregated"]["time_error"]["worst_percent"], 3);
  EXPECT_LT(scores["first token"]["time_error"]["worst_percent"], 10);
}

TEST(TablesOfServe, MixWithKernelsWhoseOwnColumnsShareItsWords) {
  const Scratch scratch;
  scratch.write("rows.csv",
                "op;m;n;k;config;input;output;concurrency;rounds;draft_tokens;accepted;time_us;tpot_us;ttft_us\n"
                "gemm;64;64;64;;a.npy;b.npy;;20;;;4,5;;\n"
                "serve;;;;llama-3.1-8b;100;100;1;;2;2,5;;2500,5;#DIV/0!\n");
  const auto run = scratch.run("fusesim validate rows.csv --system h100-sxm --rows --json");
  ASSERT_EQ(run.status, 0) << run.err;
  const Json rows = Json::parse(run.out)["tables"][0]["each_row"];
  EXPECT_EQ(rows[0]["measured_us"], 4.5);
  EXPECT_EQ(rows[1]["measured_us"], 2500.5);
  EXPECT_THAT(rows[1]["query"], HasSubstr("--accepted 2.5"));
}

}  // namespace
}  // namespace fusesim::test
