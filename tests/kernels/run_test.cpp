#include "fusesim/kernels/run/run.hpp"

#include "fusesim/kernels/cpu/cpu_executor.hpp"
#include "fusesim/kernels/device/queue_order.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/tests/kernels/devices.hpp"
#include "fusesim/tests/support/random_queries.hpp"

namespace fusesim::test {
namespace {

using namespace kernels;

/// A description of the wrong numbers in any of the op's schedules; empty if all are right.
std::string faults_of(const std::string& line, Backend& backend) {
  RunRequest request{.query = query_of(line), .fill_input = random_inputs(7), .repeats = 1, .check_all = true};
  for (const ScheduleKind& kind : request.query.op->schedules) request.schedules.push_back(&kind);
  std::string faults;
  for (const ScheduleRun& run : run_schedules(request, backend)) {
    const Verdict& verdict = run.verdict;
    if (verdict.wrong > 0 || verdict.compared == 0 || verdict.compared != verdict.elements) {
      faults += fmt::format("{}, {}: {} compared; {}\n", line, run.kind->name, verdict.compared, verdict.first_wrong);
    }
  }
  return faults;
}

using Running = OnDevice;
ON_EACH_DEVICE(Running);

TEST_P(Running, EveryScheduleGivesTheReferencesNumbersOnOneToEightRanks) {
  for (int ranks = 1; ranks <= 8; ++ranks) {
    for (const char* op : {"ag-gemm", "gemm-rs", "gemm-ar"}) {
      // The shapes are even, ragged, and so small that some ranks get nothing. Small tiles on few SMs make many waves.
      for (const std::string& shape : {fmt::format("--m {} --n {} --k {}", 16 * ranks, 8 * ranks, 4 * ranks),
                                       std::string("--m 61 --n 47 --k 29"), std::string("--m 3 --n 2 --k 5")}) {
        EXPECT_EQ(faults_of(fmt::format("{} --ranks {} {} --tile 8x8 --set device.sms=5", op, ranks, shape), *backend),
                  "");
      }
    }
  }
}

TEST_P(Running, EveryCollectiveAndAlgorithmDoes) {
  for (const Op& op : all_ops()) {
    for (int index = 0; op.sizes.front() == "bytes" && index < 8 * std::ssize(algorithm_names()); ++index) {
      const std::string& algorithm = algorithm_names()[index / 8];
      const Query query = query_of(op.name + " --bytes 1 --algorithm " + algorithm);
      if (obstacle(*query.system, op.parts(query).collective.value(), query.algorithm)) continue;
      EXPECT_EQ(
          faults_of(fmt::format("{} --ranks {} --bytes 1012 --algorithm {} --dtype {} --set link.topology={}", op.name,
                                index % 8 + 1, algorithm, std::array{"bf16", "int32", "fp32"}.at(index % 3),
                                algorithm == "one-shot" ? "mesh" : "switch"),
                    *backend),
          "");
    }
  }
}

TEST_P(Running, EveryOpOnTensorsAndExpertsDoes) {
  for_all([&] {
    const std::string line =
        draw_query({.op = draw_one({"all-gather", "all-reduce", "reduce-scatter", "ar-norm", "ar-add-ar", "ag-attn-rs",
                                    "moe", "moe-dispatch", "moe-combine", "a2av-gmm", "grouped-gemm"})});
    const std::string faults = faults_of(line, *backend);
    expect(faults.empty(), faults);
  });
}

TEST_P(Running, TheQuantisedAndInSwitchPathsDo) {
  for (const char* line : {"moe --tokens 9 --hidden 64 --ffn 32 --experts 6 --top-k 2 --ranks 4 --dtype fp8",
                           "a2av-gmm --tokens 9 --hidden 64 --n 32 --experts 8 --top-k 2 --ranks 4 --dtype hif8 "
                           "--out-dtype fp16 --permute-out yes",
                           "ar-norm --tokens 7 --hidden 64 --ranks 4 --algorithm multimem --quant e4m3fnuz",
                           "ar-norm --tokens 7 --hidden 64 --ranks 4 --algorithm multimem",
                           "all-reduce --shape 512x512 --dtype fp16 --ranks 4 --algorithm aiter --quant fp8"}) {
    EXPECT_EQ(faults_of(line, *backend), "");
  }
}

TEST_P(Running, AttentionOverRanksDoes) {
  const std::string line = "attention --ranks 2 --batch 1 --seq 8 --heads 2 --head-dim 4";
  EXPECT_EQ(faults_of(line + " --pass both", *backend), "");

  // The blocks are worked out on the host, so a GPU cannot replay them as a graph, even with no merge after them.
  const Query query = query_of(line + " --schedule ring");
  Programs programs = programs_of(make_schedule(query, *query.schedule));
  for (Program& program : programs)
    std::erase_if(program.tasks, [](const Task& task) { return std::holds_alternative<HostFunction>(task.work); });
  const auto executor = backend->executor(programs);
  for (int run = 0; run < 2; ++run) EXPECT_EQ(error_of([&] { executor->run(false); }), "no error");
}

TEST_P(Running, EveryAlgorithmAcrossNodesDoes) {
  for (const char* flags :
       {"--ranks 6 --ranks-per-node 2 --algorithm hierarchical", "--ranks 7 --ranks-per-node 2 --algorithm tree",
        "--ranks 7 --ranks-per-node 3 --algorithm halving-doubling",
        // The library takes NVLS and a tree here.
        "--ranks 6 --ranks-per-node 3 --set library.nvls=yes --set library.across_nodes=tree"}) {
    EXPECT_EQ(faults_of(fmt::format("gemm-ar --m 61 --n 47 --k 29 --tile 8x8 --set device.sms=5 {}", flags), *backend),
              "");
  }
  EXPECT_EQ(faults_of("ag-gemm --m 61 --n 47 --k 29 --ranks 6 --ranks-per-node 3 --algorithm hierarchical", *backend),
            "");
}

TEST_P(Running, EveryScheduleInTwoLevelsDoes) {
  for (const char* nodes :
       {"--ranks 6 --ranks-per-node 3", "--ranks 6 --ranks-per-node 2", "--ranks 3 --ranks-per-node 1"}) {
    for (const char* line :
         {"ag-gemm --m 61 --n 47 --k 29 --tile 8x8", "gemm-rs --m 61 --n 47 --k 29 --tile 8x8",
          "gemm-ar --m 61 --n 47 --k 29 --tile 8x8", "a2av-gmm --tokens 9 --hidden 16 --n 8 --experts 12 --top-k 3",
          "moe --tokens 9 --hidden 16 --ffn 8 --experts 12 --top-k 3"}) {
      EXPECT_EQ(faults_of(fmt::format("{} {} --chunks 2 --set device.sms=5", line, nodes), *backend), "");
    }
  }
  for (const char* op : {"all-gather", "reduce-scatter"})
    EXPECT_EQ(faults_of(fmt::format("{} --bytes 1012 --ranks 7 --ranks-per-node 1 --algorithm pat", op), *backend), "");
}

TEST_P(Running, EveryDtypeDoes) {
  for (const char* dtypes : {"fp32", "fp16", "fp8", "e4m3fnuz", "e5m2", "hif8", "int8", "int32",
                             "int8 --out-dtype int32", "fp32 --comm-dtype bf16", "bf16 --comm-dtype fp8"}) {
    for (const char* op : {"ag-gemm", "gemm-rs", "gemm-ar --algorithm two-shot"}) {
      EXPECT_EQ(faults_of(fmt::format("{} --ranks 3 --m 20 --n 17 --k 31 --dtype {}", op, dtypes), *backend), "");
    }
  }
  // These cases have sums in 8 bits, and products that saturate.
  for (const char* line :
       {"all-reduce --bytes 4096 --dtype e5m2", "all-reduce --bytes 4096 --dtype hif8",
        "gemm-rs --m 64 --n 64 --k 512 --comm-dtype fp8", "gemm --m 64 --n 64 --k 256 --dtype int8 --out-dtype fp8"}) {
    EXPECT_EQ(faults_of(line, *backend), "");
  }
}

TEST_P(Running, RowTileDoesOnItsOwnCase) {
  const Query query = query_of("ag-gemm --schedule row-tile --ranks 2 --m 16 --k 1536 --n 10240");
  const ScheduleRun run =
      run_schedules({.query = query, .schedules = {query.schedule}, .fill_input = random_inputs(1), .repeats = 1},
                    *backend)
          .at(0);
  EXPECT_EQ(run.verdict.compared, 2 * 16 * 5120);
  EXPECT_EQ(run.verdict.wrong, 0);
  EXPECT_EQ(run.timeline.names[run.timeline.ranks.at(1).tracks.at(0).slices.back().name], "gemm rows");
}

/// The verdict after the last of some runs, each on new inputs.
Verdict verdict_of(const Programs& programs, Executor& executor, int runs) {
  std::map<std::pair<int, int>, Tensor> inputs;
  for (int run = 0; run < runs; ++run) {
    for (int index = 0; index < 2 * std::ssize(programs); ++index) {
      const Buffer& buffer = programs[index / 2].buffers[index % 2];
      const Tensor& values = inputs[{index / 2, index % 2}] = host_tensor(buffer.rows, buffer.columns, buffer.dtype);
      random_inputs(run)(index / 2, buffer, values.view);
      executor.write(index / 2, index % 2, values.view);
    }
    executor.run(false);
  }
  const InputOf input_of = [&](int rank, int number) { return inputs.at({rank, number}).view; };
  Expectations expectations(programs, input_of);
  return compare_with_reference(programs, executor, input_of, expectations, unlimited);
}

TEST_P(Running, LaterRunsGiveTheNumbersOfTheirOwnInputs) {
  // On a GPU the later runs replay a graph. The shape suits the GPU's FP8 kernels.
  for (const char* line :
       {"ag-gemm --schedule ring --dtype fp8", "gemm-rs --schedule epilogue", "gemm-ar --schedule chunked"}) {
    const Query query = query_of(line + std::string(" --ranks 2 --m 64 --n 96 --k 64"));
    const Programs programs = programs_of(make_schedule(query, *query.schedule));
    EXPECT_EQ(verdict_of(programs, *backend->executor(programs), 3).first_wrong, "") << line;
  }
}

Verdict verdict_after(const std::string& line, const std::function<void(Program&)>& spoil) {
  const Query query = query_of(line);
  Programs programs = programs_of(make_schedule(query, *query.schedule));
  spoil(programs[0]);
  return verdict_of(programs, *make_cpu_executor(programs, nullptr, Seconds(60)), 1);
}

TEST(Reference, NoticesALostContributionAndAnUnwrittenRow) {
  const Verdict lost = verdict_after("gemm-rs --ranks 8 --m 64 --n 64 --k 4096 --schedule ring", [](Program& program) {
    std::get<Sum>(program.tasks.back().work).terms.pop_back();
  });
  // Only rank 0 has lost a contribution.
  EXPECT_GT(lost.wrong, lost.compared / 8 / 2);
  const Verdict coarse =
      verdict_after("gemm-rs --ranks 8 --m 64 --n 64 --k 512 --comm-dtype fp8 --schedule ring",
                    [](Program& program) { std::get<Sum>(program.tasks.back().work).terms.pop_back(); });
  EXPECT_THAT(coarse.first_wrong, HasSubstr("further off than rounding explains"));
  const Verdict unwritten =
      verdict_after("ag-gemm --ranks 2 --m 8 --n 8 --k 8 --schedule serial", [](Program& program) {
        Product& product = std::get<Gemm>(program.tasks.back().work).products[0];
        product.input.rows.end = product.out.rows.end = 7;
      });
  EXPECT_EQ(unwritten.wrong, 4);
  EXPECT_THAT(unwritten.first_wrong, HasSubstr("rank 0's out[7, 0] is -nan"));
}

TEST(CpuExecutor, NamesARankThatIsStuck) {
  const Query query = query_of("all-reduce --ranks 3 --bytes 600");
  const Programs sound = programs_of(make_schedule(query, query.op->schedules.front()));
  const auto error_for = [](const Programs& programs) {
    return error_of([&] { make_cpu_executor(programs, nullptr, Seconds(0.3))->run(false); });
  };

  Programs programs = sound;
  programs[1].tasks.insert(programs[1].tasks.begin(), {Opaque{Seconds(1000)}, "endless kernel"});
  EXPECT_THAT(error_for(programs), AllOf(HasSubstr("rank 1 is stuck in task 0 (endless kernel)"),
                                         HasSubstr("rank 2 waits in task 2 (wait for peer) for rank 1")));

  programs = sound;
  programs[2].tasks.clear();
  EXPECT_THAT(error_for(programs), HasSubstr("rank 0 waits in task 2 (wait for peer) for a signal that no rank sends"));
  EXPECT_THAT(error_of([&] { queue_order(programs); }), HasSubstr("rank 0 would wait for ever"));
}

/// The schedule that in-order streams carry out: the same work, with the steps' edges in place of its flags.
Schedule as_queued(const Schedule& schedule) {
  const Programs original = programs_of(schedule);
  const std::vector<kernels::QueuedTask> steps = queue_order(original);
  Programs queued = original;
  for (Program& program : queued) {
    program.tasks.clear();
    program.flags = 2 * static_cast<int>(steps.size());
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    Task task = original[steps[index].rank].tasks[steps[index].task];
    std::vector<Task>& tasks = queued[steps[index].rank].tasks;
    for (const size_t earlier : steps[index].after) {
      expect(earlier < index && steps[earlier].is_awaited, "an edge leads to no earlier event");
      tasks.push_back({Wait{Flag{2 * static_cast<int>(earlier)}}, "edge", task.stream});
    }
    if (auto* transfer = std::get_if<Transfer>(&task.work)) transfer->notify.reset();
    if (!std::holds_alternative<Wait>(task.work) && !std::holds_alternative<Signal>(task.work)) tasks.push_back(task);
    if (steps[index].is_awaited)
      tasks.push_back({Signal{everyone, Flag{2 * static_cast<int>(index)}}, "event", task.stream});
  }
  return {schedule.placement, [queued](int rank, bool /*with_promises*/) { return queued[rank]; }};
}

TEST(QueueOrderProperty, KeepsEveryOrderThatAScheduleNeeds) {
  for_all([] {
    const std::string line = draw_query();
    const Query query = query_of(line);
    const auto findings = check(as_queued(make_schedule(query, *query.schedule))).findings;
    expect(findings.empty(), line + ": " + (findings.empty() ? "" : findings[0].message));
  });
}

/// Spoils one element of what another executor has computed.
class Spoiling : public Executor {
 public:
  Spoiling(Executor& real, int64_t column) : real_(real), column_(column) {}

  Range own_ranks() const override { return real_.own_ranks(); }
  void write(int rank, int buffer, const Matrix& values) override { real_.write(rank, buffer, values); }
  Execution run(bool with_spans) override { return real_.run(with_spans); }
  Tensor read(int rank, int buffer) override {
    Tensor values = real_.read(rank, buffer);
    if (rank == 1 && column_ >= 0) set_value(values.view, 5, column_, value_at(values.view, 5, column_) + 4);
    return values;
  }

 private:
  Executor& real_;
  int64_t column_;
};

TEST(Checking, FindsAnyOneWrongElementWithoutWorkingAllOut) {
  for (const char* line :
       {"gemm-ar --m 32 --n 100 --k 64", "ag-gemm --m 32 --n 200 --k 64", "all-reduce --shape 32x100"}) {
    const Query query = query_of(line + std::string(" --ranks 2"));
    const Programs programs = programs_of(make_schedule(query, query.op->schedules.front()));
    const auto executor = make_cpu_executor(programs, nullptr, Seconds(20));
    std::map<std::pair<int, int>, Tensor> inputs;
    for (int rank = 0; rank < 2; ++rank) {
      for (int number = 0; number < std::ssize(programs[rank].buffers); ++number) {
        const Buffer& buffer = programs[rank].buffers[number];
        if (buffer.role != Buffer::Role::input) continue;
        const Tensor& values = inputs[{rank, number}] = host_tensor(buffer.rows, buffer.columns, buffer.dtype);
        random_inputs(1)(rank, buffer, values.view);
        // An outlier channel must hide no error beside it.
        for (int64_t step = 0; buffer.name == "weight" && step < buffer.columns; ++step)
          set_value(values.view, 20, step, 4096 * value_at(values.view, 20, step));
        executor->write(rank, number, values.view);
      }
    }
    executor->run(false);
    const InputOf input_of = [&](int rank, int number) { return inputs.at({rank, number}).view; };
    Expectations expectations(programs, input_of);
    for (int64_t column = -1; column < 100; ++column) {
      if (column == 20) continue;
      Spoiling spoiling(*executor, column);
      const Verdict verdict = compare_with_reference(programs, spoiling, input_of, expectations, 4000);
      EXPECT_EQ(verdict.wrong, column < 0 ? 0 : 1) << line << " " << column;
      EXPECT_EQ(verdict.compared, verdict.elements);
    }
  }
}

}  // namespace
}  // namespace fusesim::test
