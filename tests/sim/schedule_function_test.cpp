#include "fusesim/models/own/schedule_function.hpp"

#include <atomic>

#include "fusesim/models/check/check.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/sim/study/point.hpp"
#include "fusesim/sim/study/sweep_files.hpp"
#include "fusesim/sim/study/tune.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

/// Each rank multiplies its own rows, and meanwhile fetches its peers' in `pieces` each. It multiplies each piece once
/// that has come, unless `waits` is "no".
void fetch_in_pieces(OwnSchedule& schedule, const Flags& knobs) {
  const int ranks = schedule.ranks();
  const int pieces = std::stoi(knobs.at("pieces"));
  if (schedule.size("m") % (int64_t{ranks} * pieces) != 0) throw Declined("its pieces are unequal");
  const own::Box fetched =
      schedule.scratch("fetched", schedule.size("m"), schedule.size("k"), schedule.buffers(0).front().dtype);
  for (int rank = 0; rank < ranks; ++rank) {
    const own::Box input = schedule.buffer("input", rank);
    const auto multiply = [&](const own::Box& from, Range rows) {
      own::Gemm gemm;
      gemm.products.push_back({from, schedule.buffer("weight", rank), schedule.buffer("out", rank).with_rows(rows)});
      schedule.add(rank, {gemm});
    };
    schedule.add(rank, {own::Barrier{}, 1});
    multiply(input, fetched.rows.part(rank, ranks));
    for (int piece = pieces; piece < ranks * pieces; ++piece) {
      const int owner = (rank + piece / pieces) % ranks;
      const Range rows = fetched.rows.part(owner, ranks).part(piece % pieces, pieces);
      schedule.add(rank, {own::Copy{owner, rank, input.with_rows(input.rows.part(piece % pieces, pieces)),
                                    fetched.with_rows(rows)},
                          1});
      if (!knobs.contains("waits") || knobs.at("waits") == "yes") schedule.add(rank, {own::Follow{1}});
      multiply(fetched.with_rows(rows), rows);
    }
  }
}

class ScheduleFunctions : public testing::Test {
 protected:
  static double time_us(const std::string& line) {
    const Query query = query_of(line);
    return in_microseconds(predict_time(query, *query.schedule, worker()));
  }

  /// A Llama of two layers, 1024 wide, on two ranks.
  std::string model(const std::string& flags) const {
    return fmt::format(
        "model --config {} --tp 2 --batch 1 --own fetch {}",
        scratch.write("config.json", R"({"model_type": "llama", "hidden_size": 1024, "num_hidden_layers": 2,
                         "intermediate_size": 2048, "num_attention_heads": 8, "vocab_size": 64})"),
        flags);
  }

  // A rank's half of the rows is 100 MB, which take 20,000 us at 5 GB/s. Each half's GEMM is 2 x 5000 x 5000 x 10,000
  // FLOP at 100 TFLOP/s: 5000 us. Only the last piece's GEMM is not hidden, so p pieces take 20,000 + 5000 / p us.
  const std::string slow_link = "ag-gemm --ranks 2 --m 10000 --n 10000 --k 10000 --set link.bandwidth=0.1x --own fetch";
  const Flags slow_link_flags{{"system", "ideal"}, {"ranks", "2"}, {"m", "10000"},
                              {"n", "10000"},      {"k", "10000"}, {"set", "link.bandwidth=0.1x"},
                              {"own", "fetch"}};

  std::atomic<int> calls = 0;
  const RegisteredFunction fetch{
      {"fetch", "ag-gemm", {{"pieces", {"1", "2", "3", "5"}}}, [this](OwnSchedule& schedule, const Flags& knobs) {
         ++calls;
         fetch_in_pieces(schedule, knobs);
       }}};
  Catalog catalog;
  Scratch scratch;
};

TEST_F(ScheduleFunctions, TakeTheirHandDerivedTimes) {
  EXPECT_NEAR(time_us(slow_link + " --schedule fetch"), 25000, 1e-3);
  EXPECT_NEAR(time_us(slow_link + " --schedule fetch --knob pieces=2"), 22500, 1e-3);
  // A knob of whole numbers takes one that is not listed too.
  EXPECT_NEAR(time_us(slow_link + " --schedule fetch --knob pieces=10"), 20500, 1e-3);
}

TEST_F(ScheduleFunctions, TakeTheirHandDerivedTimesInAModel) {
  // qkv multiplies 1000 tokens by 3072 x 1024 on two ranks. A rank's half of the tokens is 1,024,000 bytes, which take
  // 20.48 us, and each half's GEMM is 2 x 500 x 1536 x 1024 FLOP: 15.72864 us. In turn they take 20.48 + 2 x 15.72864.
  // In one piece the first GEMM hides. In two, the pieces come at 10.24 and 20.48 us, before the GEMMs need them at
  // 15.73 and 23.59 us, so the whole transfer hides. There are two layers.
  const std::string step = model("--sequence-parallel yes --seq 1000");
  const double serial = time_us(step + " --schedule serial");
  const std::string only_there = step + " --schedule overlapped --fusions serial+qkv=fetch";
  EXPECT_NEAR(serial - time_us(only_there), 2 * 15.72864, 1e-3);
  EXPECT_NEAR(serial - time_us(only_there + " --knob pieces=2"), 2 * 20.48, 1e-3);

  const Query query = query_of(model("--sequence-parallel yes --seq 8 --fusions serial+fetch"));
  EXPECT_THAT(check(make_schedule(query, query.op->schedules.back())).findings, testing::IsEmpty());
}

TEST_F(ScheduleFunctions, AreWrittenOnceForEachShapeAndKnob) {
  predict(query_of(slow_link), worker());
  predict(query_of(slow_link + " --schedule fetch"), worker());
  EXPECT_EQ(calls, 1);
  predict(query_of(slow_link + " --knob pieces=2"), worker());
  EXPECT_EQ(calls, 2);
}

TEST_F(ScheduleFunctions, KeepTheirWideIntervalsInAModel) {
  for (const std::string phase : {"prefill", "train", "prefill --engine vllm"}) {
    const std::string step = model("--system h100-sxm --sequence-parallel yes --seq 64 --phase " + phase);
    const ScheduleResult own = predict(query_of(step + " --fusions serial+fetch"), worker()).schedules.back();
    EXPECT_EQ(own.evidence, Evidence::unvalidated) << phase;
    EXPECT_GE(own.high / own.time, std::exp(0.25) - 1e-9) << phase;
  }
}

TEST_F(ScheduleFunctions, MayDeclineAShapeOrAPlace) {
  const Prediction alone = predict(query_of(slow_link + " --knob pieces=3"), worker());
  EXPECT_THAT(alone.warnings,
              testing::Contains(AllOf(HasSubstr("fetch is left out"), HasSubstr("pieces are unequal"))));
  EXPECT_THAT(error_of([&] { predict(query_of(slow_link + " --knob pieces=3 --schedule fetch"), worker()); }),
              HasSubstr("declines ag-gemm --m 10000 --n 10000 --k 10000 --ranks 2 --knob pieces=3"));

  const std::string step = model("--sequence-parallel yes --seq 1000 --knob pieces=3");
  EXPECT_THAT(predict(query_of(step), worker()).warnings, testing::Contains(HasSubstr("fetch is left out at qkv")));
  EXPECT_THAT(error_of([&] { predict(query_of(step + " --fusions qkv=fetch"), worker()); }),
              HasSubstr("qkv=fetch: it declines"));
  EXPECT_THAT(query_of(model("--seq 1000")).warnings,
              testing::Contains(HasSubstr("has no ag-gemm; add --sequence-parallel")));
}

TEST_F(ScheduleFunctions, AFaultStopsAnySearchAndNamesItsShape) {
  const RegisteredFunction racy({"racy", "ag-gemm", {{"pieces", {"1"}}, {"waits", {"yes", "no"}}}, fetch_in_pieces});
  Flags flags = slow_link_flags;
  flags["own"] = flags["schedule"] = "racy";
  EXPECT_THAT([&] { tune("ag-gemm", flags, false, catalog, worker()); },
              testing::ThrowsMessage<FaultySchedule>(
                  AllOf(HasSubstr("--m 10000"), HasSubstr("pieces=1,waits=no"), HasSubstr("unready read"))));
}

TEST_F(ScheduleFunctions, AreTunedOverAllTheirKnobs) {
  Flags flags = slow_link_flags;
  flags["schedule"] = "fetch";
  const Tuning tuning = tune("ag-gemm", flags, false, catalog, worker());
  // Three pieces are declined.
  EXPECT_EQ(tuning.trials.size(), 3);
  EXPECT_EQ(tuning.trials.front().knobs, (Flags{{"knob", "pieces=5"}}));
  EXPECT_NEAR(in_microseconds(tuning.prediction.schedules.back().time), 21000, 1e-3);
  EXPECT_NEAR(in_microseconds(tuning.untuned), 25000, 1e-3);
}

TEST_F(ScheduleFunctions, AreSweptAndNeverResumed) {
  Study study("ag-gemm");
  study.replace(slow_link_flags);
  study.replace({{"knob", "pieces=1:3"}, {"schedule", "fetch"}});
  ASSERT_EQ(study.points(), 3);
  const Point first = evaluate(study, 0, catalog, worker());
  EXPECT_EQ(first.rows.at(0).time, 25000);
  EXPECT_EQ(evaluate(study, 1, catalog, worker()).rows.at(0).time, 22500);
  EXPECT_THAT(evaluate(study, 2, catalog, worker()).rows.at(0).fault, HasSubstr("pieces are unequal"));

  const auto resumed_after_a_kill = [&](const Study& swept, const std::string& name) {
    const SweepPaths paths{scratch.path(name)};
    {
      SweepFiles files(swept, {0, 1, 3}, paths, false);
      files.add(first);
      files.flush();
    }
    return SweepFiles(swept, {0, 1, 3}, paths, false).take_resumed().size();
  };
  EXPECT_EQ(resumed_after_a_kill(study, "own.csv"), 0);
  Study built_in("ag-gemm");
  built_in.replace({{"m", "1:3"}, {"n", "8"}, {"k", "8"}});
  EXPECT_EQ(resumed_after_a_kill(built_in, "built-in.csv"), 1);
}

TEST_F(ScheduleFunctions, AFileServesThePlacesThatHaveItsShape) {
  OwnSchedule schedule("saved", "ag-gemm", {{"ranks", "2"}, {"m", "1000"}, {"n", "3072"}, {"k", "1024"}});
  fetch_in_pieces(schedule, {{"pieces", "2"}});
  write_schedule(scratch.path("saved.json"), schedule);
  std::string step = model("--sequence-parallel yes --seq 1000");
  step.replace(step.find("--own fetch"), 11, "--own " + scratch.path("saved.json"));
  // This is the case of two pieces above.
  EXPECT_NEAR(
      time_us(step + " --schedule serial") - time_us(step + " --schedule overlapped --fusions serial+qkv=saved"),
      2 * 20.48, 1e-3);
  EXPECT_THAT(predict(query_of(step), worker()).warnings,
              testing::Contains(AllOf(HasSubstr("mlp"), HasSubstr("another shape"))));
}

TEST_F(ScheduleFunctions, BadNamesAndKnobsAreRefused) {
  const auto of_query = [](const std::string& line) { return error_of([&] { query_of(line); }); };
  EXPECT_THAT(of_query("ag-gemm --m 8 --n 8 --k 8 --own other"), HasSubstr("--own: 'other' is no schedule file"));
  EXPECT_THAT(of_query("gemm-rs --m 8 --n 8 --k 8 --own fetch"), HasSubstr("of ag-gemm, and not of gemm-rs"));
  EXPECT_THAT(of_query("ag-gemm --m 8 --n 8 --k 8 --knob pieces=2"), HasSubstr("--own names none"));
  EXPECT_THAT(of_query(slow_link + " --knob piece=2"), HasSubstr("pieces"));
  EXPECT_THAT(of_query(slow_link + " --knob pieces=few"), HasSubstr("one of 1, 2, 3, 5"));
  const auto of_function = [](const std::string& name, const std::string& op, const std::vector<OwnKnob>& knobs) {
    return error_of([&] { const RegisteredFunction function({name, op, knobs, fetch_in_pieces}); });
  };
  EXPECT_THAT(of_function("fetch", "ag-gemm", {}), HasSubstr("two schedule functions"));
  EXPECT_THAT(of_function("ring", "ag-gemm", {}), HasSubstr("already"));
  EXPECT_THAT(of_function("mine", "gemm", {}), HasSubstr("not gemm"));
  EXPECT_THAT(of_function("mine", "ag-gemm", {{"pieces", {}}}), HasSubstr("no values"));
}

}  // namespace
}  // namespace fusesim::test
