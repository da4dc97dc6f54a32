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
  EXPECT_LT(scores["aggregated"]["time_error"]["worst_percent"], 3);
  EXPECT_LT(scores["first token"]["time_error"]["worst_percent"], 10);
}

}  // namespace
}  // namespace fusesim::test
