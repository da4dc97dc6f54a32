#include <numeric>

#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/run.hpp"
#include "fusesim/models/cases/case_file.hpp"
#include "fusesim/models/routing/routing.hpp"
#include "fusesim/tests/support/support.hpp"

// These tests cover bugs that the ops' original libraries have had. Expected values are derived here, independently of
// the promises.

namespace fusesim::test {
namespace {

using namespace kernels;
using testing::Each;
using testing::ElementsAre;

using ValueOf = std::function<double(int rank, const std::string& buffer, int64_t row)>;

/// The first column of one rank's output, after each of the op's schedules.
std::vector<std::vector<double>> columns_of(const std::string& line, const ValueOf& value_of, int rank,
                                            const std::string& name) {
  std::vector<std::vector<double>> columns;
  RunRequest request{.query = query_of(line), .repeats = 1, .check_all = true};
  for (const ScheduleKind& kind : request.query.op->schedules) request.schedules.push_back(&kind);
  request.fill_input = [&](int owner, const Buffer& buffer, const Matrix& into) {
    for (int64_t at = 0; at < into.rows * into.columns; ++at)
      set_value(into, 0, at, value_of(owner, buffer.name, at / into.columns));
  };
  request.check_output = [&](const Output& output) {
    if (output.rank != rank || output.buffer.name != name) return Verdict{};
    columns.emplace_back();
    for (int64_t row = 0; row < output.values.rows; ++row) columns.back().push_back(value_at(output.values, row, 0));
    return Verdict{};
  };
  for (const ScheduleRun& run : run_schedules(request, *open_backend("cpu", Seconds(20))))
    EXPECT_EQ(run.verdict.first_wrong, "") << line;
  EXPECT_EQ(columns.size(), request.schedules.size());
  return columns;
}

double ones(int /*unused*/, const std::string& /*unused*/, int64_t /*unused*/) { return 1; }

TEST(OriginalFaults, ARanksRowsFollowThoseOfTheRankBeforeItPastTheFirstTile) {
  const auto numbered = [](int rank, const std::string& buffer, int64_t row) {
    return buffer == "input" ? 24.0 * rank + static_cast<double>(row) : 1;
  };
  std::vector<double> in_order(48);
  std::iota(in_order.begin(), in_order.end(), 0);
  EXPECT_THAT(columns_of("ag-gemm --ranks 2 --m 48 --n 2 --k 1", numbered, 0, "out"), Each(in_order));
}

TEST(OriginalFaults, EpsilonIsKeptAndZerosGetAScaleOfOne) {
  // Row 1 sums to 0.001, whose square is epsilon: its norm is 1 / sqrt(2).
  const auto small = [](int /*unused*/, const std::string& buffer, int64_t row) {
    return buffer == "weight" ? 1 : buffer == "input" ? 0.0005 * static_cast<double>(row) : 0;
  };
  const std::string line = "ar-norm --ranks 2 --tokens 2 --hidden 8 --dtype fp32 --algorithm aiter";
  EXPECT_THAT(columns_of(line, small, 1, "out"), Each(ElementsAre(0, testing::DoubleNear(std::sqrt(0.5), 1e-5))));
  EXPECT_THAT(columns_of(line + " --quant fp8", small, 1, "scales"),
              Each(ElementsAre(1, testing::DoubleNear(std::sqrt(0.5) / 448, 1e-7))));
  const auto zeros = [](int /*unused*/, const std::string& /*unused*/, int64_t /*unused*/) { return 0.0; };
  EXPECT_THAT(
      columns_of("all-reduce --ranks 2 --shape 4x65536 --dtype fp16 --algorithm aiter --quant fp8", zeros, 1, "out"),
      Each(Each(0)));
}

TEST(OriginalFaults, SixRanksAndOversizedInputsFallBackToTheLibrary) {
  const auto by_rank = [](int rank, const std::string& /*unused*/, int64_t /*unused*/) { return rank + 1.0; };
  for (const std::string line : {"all-gather --ranks 6 --shape 1x8 --algorithm aiter",
                                 "all-gather --ranks 4 --shape 1x1024 --algorithm aiter --buffer-size 1KiB"}) {
    const Query query = query_of(line);
    EXPECT_THAT(describe_choice(*query.system, query.op->parts(query).collective.value(), query.algorithm),
                HasSubstr("falls back"));
    std::vector<double> ranks(query.placement.ranks);
    std::iota(ranks.begin(), ranks.end(), 1);
    EXPECT_THAT(columns_of(line, by_rank, 3, "out"), Each(ranks));
  }
}

TEST(OriginalFaults, GroupsHaveTheRowsThatArriveNotThoseThatLeave) {
  // Rank 0 sends 1 and 0 rows to its own experts, and they get 1 + 2 and 0 + 1.
  const Scratch scratch;
  const auto by_expert = [](int /*unused*/, const std::string& buffer, int64_t row) {
    return buffer == "gmm_weight" ? static_cast<double>(row) + 1 : 1;
  };
  EXPECT_THAT(columns_of("a2av-gmm --hidden 1 --n 1 --routing " + scratch.write("m.csv", "1,0,3,0\n2,1,0,0\n"),
                         by_expert, 0, "gmm_y"),
              Each(ElementsAre(1, 1, 1, 2)));
}

TEST(OriginalFaults, ARankHasRoomForAllRowsWhereRanksDoNotDivideTheExperts) {
  // With 5 experts on 4 ranks, rank 0 has two. All tokens take both: 8 rows, where min(top-k x ranks, experts) is 5.
  const Scratch scratch;
  const std::string line = "moe-dispatch --hidden 1 --top-k 2 --routing " +
                           scratch.write("m.csv", "1,1,0,0,0\n1,1,0,0,0\n1,1,0,0,0\n1,1,0,0,0\n");
  EXPECT_EQ(row_capacity(*query_of(line).routing), 8);
  EXPECT_THAT(columns_of(line, ones, 0, "y"), Each(std::vector(8, 1.0)));
}

TEST(OriginalFaults, SharedRanksThatDoNotFitAreRefused) {
  for (const std::string layout :
       {"--ranks 8 --shared-ranks 2 --experts 4", "--ranks 7 --shared-ranks 2 --experts 5"}) {
    EXPECT_THAT(error_of([&] { query_of("moe-dispatch --tokens 1 --hidden 1 --top-k 1 " + layout); }),
                HasSubstr("--shared-ranks"));
  }
}

TEST(OriginalFaults, PaddingIsNotTakenForRankZerosFirstToken) {
  // Rank 1's buffer is all padding, and rank 0's token has one result.
  const Scratch scratch;
  const std::string line =
      "moe-combine --hidden 1 --dtype fp32 --combine-version 1 --routing " + scratch.write("m.csv", "1,0\n1,0\n");
  EXPECT_THAT(columns_of(line, ones, 0, "out"), Each(ElementsAre(query_of(line).routing->gate(0, 0, 0))));
}

TEST(OriginalFaults, NoTokenIsDroppedWhereRanksDoNotDivideThem) {
  // 5 tokens on 2 ranks. Each output sums 2 ranks x 2 heads of ones.
  const std::string line = "ag-attn-rs --ranks 2 --batch 5 --seq 1 --heads 2 --lora-rank 1 --value-dim 1 --hidden 1";
  EXPECT_THAT(columns_of(line, ones, 0, "out"), Each(ElementsAre(4, 4, 4)));
  EXPECT_THAT(columns_of(line, ones, 1, "out"), Each(ElementsAre(4, 4)));
  const Scratch scratch;
  const std::string file = scratch.write(
      "case.json",
      R"({"operation": "AllGatherAttnPostReduceScatter", "input_tensors": [{"dtype": "bfloat16"}], "params":
      {"world_size": 2, "batch_size": 5, "seq_len": 1, "num_heads": 2, "kv_lora_rank": 1, "value_head_dim": 1, "output_hidden_size": 1}})");
  EXPECT_THAT(error_of([&] { read_cases(file); }), HasSubstr("must divide"));
}

}  // namespace
}  // namespace fusesim::test
