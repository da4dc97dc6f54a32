#include "fusesim/models/check/check.hpp"

#include "fusesim/models/ops/fused/ar_norm.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using testing::IsEmpty;

/// The pieces from which the tests write a swap between two ranks, rightly and wrongly.
struct Swap {
  explicit Swap(Builder& builder)
      : b(builder),
        other(b.peer(1)),
        in(b.input("in", 4, 4, DType::fp32)),
        inbox(b.scratch("inbox", 4, 4, DType::fp32)),
        out(b.output("out", 4, 4, DType::fp32)),
        arrived(b.shared_flag()) {
    b.promise(out, {{other, in}});
  }

  void send(const Region& source, const Region& target) const {
    b.then(Stream::main, "send",
           Transfer{.from = b.rank(), .to = other, .source = source, .target = target, .notify = arrived});
  }
  void wait(int count = 1) const { b.then(Stream::main, "wait", Wait{arrived, count}); }
  void unpack(std::vector<Region> terms) const { b.launch(Stream::main, "unpack", Sum{std::move(terms), out}); }

  Builder& b;
  int other;
  Region in;
  Region inbox;
  Region out;
  Flag arrived;
};

std::string findings_of(const CheckResult& result) {
  std::string text;
  for (const Finding& finding : result.findings) text += name_of(finding.kind) + ": " + finding.message + "\n";
  return text;
}

std::string findings_of(int ranks, const std::function<void(const Swap&)>& write) {
  const System system = ideal_with("");
  return findings_of(check({{ranks, ranks}, [&](int rank, bool with_promises) {
                              Builder builder(system, {ranks, ranks}, rank, with_promises);
                              write(Swap(builder));
                              return std::move(builder).finish();
                            }}));
}

TEST(Check, PassesASoundSchedule) {
  EXPECT_THAT(findings_of(2,
                          [](const Swap& s) {
                            s.send(s.in, s.inbox);
                            s.wait();
                            s.unpack({s.inbox});
                          }),
              IsEmpty());
}

TEST(Check, FindsARaceAndAnEarlyRead) {
  EXPECT_THAT(
      findings_of(2,
                  [](const Swap& s) {
                    s.send(s.in, s.inbox);
                    s.unpack({s.inbox});
                  }),
      AllOf(
          HasSubstr("race: rank 1 task 0 (send) writes rank 0's inbox[0:4, 0:4], and rank 0 task 1 (unpack) reads it"),
          HasSubstr("unready read: rank 0 task 1 (unpack) reads rank 0's inbox[0:4, 0:4]")));
}

TEST(Check, FindsABufferThatIsReusedTooSoon) {
  const auto write = [](const Swap& s) {
    s.send(s.in, s.inbox);
    s.wait();
    s.send(s.in.with_rows({1, 2}), s.inbox.with_rows({1, 2}));
    s.unpack({s.inbox});
  };
  EXPECT_THAT(findings_of(2, write), AllOf(HasSubstr("race"), HasSubstr("inbox[1:2, 0:4]")));
}

TEST(Check, FindsAnOutputThatLandsAfterItsRankHasEnded) {
  EXPECT_THAT(findings_of(2, [](const Swap& s) { s.send(s.in, s.out); }),
              HasSubstr("rank 0 can end while rank 1 task 0 (send) still writes rank 0's out"));
}

TEST(Check, FindsDeadlocks) {
  EXPECT_THAT(findings_of(2,
                          [](const Swap& s) {
                            s.wait();
                            s.send(s.in, s.out);
                          }),
              HasSubstr("deadlock: rank 0 task 0 (wait) waits for 1 signals and has 0: rank 1 task 1 (send) is held up "
                        "behind rank 1 task 0 (wait)"));
  EXPECT_THAT(findings_of(2,
                          [](const Swap& s) {
                            s.send(s.in, s.out);
                            s.wait(2);
                          }),
              HasSubstr("only 1 are ever sent"));
}

TEST(Check, FindsAMissingOutput) {
  EXPECT_THAT(findings_of(2,
                          [](const Swap& s) {
                            s.send(s.in.with_rows({0, 3}), s.out.with_rows({0, 3}));
                            s.wait();
                          }),
              HasSubstr("missing output: no task writes rank 1's out[3:4, 0:4]"));
}

TEST(Check, FindsWrongContributors) {
  EXPECT_THAT(
      findings_of(2, [](const Swap& s) { s.unpack({s.in}); }),
      HasSubstr("rank 0's out[0:4, 0:4] lacks rank 1's in[0:4, 0:4], and should not add rank 0's in[0:4, 0:4]"));
  EXPECT_THAT(findings_of(2,
                          [](const Swap& s) {
                            s.send(s.in, s.inbox);
                            s.wait();
                            s.unpack({s.inbox, s.inbox});
                          }),
              HasSubstr("out[0:4, 0:4] lacks rank 1's in[0:4, 0:4], and should not add 2 x rank 1's in[0:4, 0:4]"));
}

TEST(Check, FindsRowsInTheWrongPlace) {
  const auto write = [](const Swap& s) {
    s.send(s.in.with_rows({0, 2}), s.out.with_rows({2, 4}));
    s.send(s.in.with_rows({2, 4}), s.out.with_rows({0, 2}));
    s.wait(2);
  };
  EXPECT_THAT(findings_of(2, write),
              HasSubstr("out[0:2, 0:4] lacks rank 1's in[0:2, 0:4], and should not add rank 1's in[2:4, 0:4]"));
}

TEST(Check, KnowsThatACountDoesNotSayWhoSignalled) {
  // Each of 3 ranks needs the data of the next, but goes on after any one signal.
  const auto write = [](const Swap& s) {
    s.b.then(Stream::main, "send",
             Transfer{.from = s.b.rank(), .to = s.b.peer(-1), .source = s.in, .target = s.out, .notify = s.arrived});
    s.b.then(Stream::main, "signal", Signal{s.b.peer(1), s.arrived});
    s.wait(1);
  };
  EXPECT_THAT(findings_of(3, write), HasSubstr("can end while"));
}

TEST(Check, FindsRegionsOutsideTheirBuffer) {
  EXPECT_THAT(findings_of(2,
                          [](const Swap& s) {
                            s.send(s.in, s.out.with_rows({1, 5}));
                          }),
              HasSubstr("malformed: rank 0 task 0 (send) uses rank 1's out[1:5, 0:4], but that buffer is 4 x 4"));
}

TEST(Check, ProvesRowTileOnItsOwnCase) {
  const Query query = query_of("ag-gemm --schedule row-tile --ranks 2 --m 16 --k 1536 --n 10240");
  const Schedule schedule = make_schedule(query, *query.schedule);
  EXPECT_THAT(findings_of(check(schedule)), IsEmpty());
  // Without the barrier a peer's rows can be cleared away, and without the wait they are read too soon.
  EXPECT_THAT(findings_of(check(without_wait(schedule, 0, 0))), AllOf(HasSubstr("race"), HasSubstr("clear window")));
  EXPECT_THAT(findings_of(check(without_wait(schedule, 0, 1))), AllOf(HasSubstr("race"), HasSubstr("gemm rows")));
}

TEST(CheckProperty, EveryBuiltInSchedulePasses) {
  for_all([&] {
    const std::string line = draw_query();
    const Query query = query_of(line);
    const std::string findings = findings_of(check(make_schedule(query, *query.schedule)));
    expect(findings.empty(), line + "\n" + findings);
  });
}

Schedule without_pacing(const Schedule& schedule) {
  return {schedule.placement, [schedule](int rank, bool with_promises) {
            Program program = schedule.program(rank, with_promises);
            std::erase_if(program.tasks, [](const Task& task) {
              const auto* wait = std::get_if<Wait>(&task.work);
              return wait != nullptr && wait->pacing;
            });
            return program;
          }};
}

/// If nothing reads the data that a collective's last waits guard, the waits of the next collective on the stream can
/// stand in for them. The transfer of a quantised norm's scales counts as such a collective.
bool is_followed_by_a_collective(const Query& query, std::span<const Task> from_wait) {
  const auto next = std::ranges::find_if(from_wait, [&](const Task& later) {
    return later.stream == from_wait.front().stream && !std::holds_alternative<Wait>(later.work);
  });
  if (next == from_wait.end() || from_wait.front().label != "wait for peer") return false;
  if (const auto* start = std::get_if<Opaque>(&next->work)) return start->role == Opaque::Role::communication;
  if (norm_options(query).quantised) {
    const auto* transfer = std::get_if<Transfer>(&next->work);
    return transfer != nullptr && transfer->dtype == DType::fp32;
  }
  // Inside a kernel, an all-reduce has no start of its own.
  return query.op->name == "gemm-ar" && std::ranges::any_of(from_wait.begin(), next, [](const Task& task) {
           return std::holds_alternative<Gemm>(task.work);
         });
}

/// Kernels that read from all peers synchronise for each part, though an input is ready from the first barrier on.
bool meets_again(const Query& query) {
  return query.op->name == "ar-add-ar" || (query.schedule->name == "comm-warps" && query.placement.nodes() > 1);
}

TEST(CheckProperty, EveryBuiltInScheduleFailsWithoutANeededWait) {
  int removed = 0;
  for_all([&] {
    const std::string line = draw_query({.ample = true});
    const Query query = query_of(line);
    // A pacing wait can stand in for a needed one by chance, so those are removed first. The check must still pass.
    const Schedule schedule = without_pacing(make_schedule(query, *query.schedule));
    expect(check(schedule).findings.empty(), line + " needs a wait that claims only to pace");
    const auto rank = static_cast<int>(draw(0, query.placement.ranks - 1));
    const std::vector<Task> tasks = schedule.program(rank, false).tasks;
    int waits = 0;
    for (auto task = tasks.begin(); task != tasks.end(); ++task) {
      if (!std::holds_alternative<Wait>(task->work)) continue;
      const int position = waits++;
      // An MoE layer has many waits and takes long to check, so a sample will do.
      if (query.routing && draw(0, 7) > 0) continue;
      if (is_followed_by_a_collective(query, {task, tasks.end()})) continue;
      if (meets_again(query) && task != tasks.begin() && (task - 1)->label == "input ready") continue;
      // A GEMM that needs several of a twin's chunks at once waits only for the last.
      if (task->label == "wait for twin" && query.chunks > 1 && (task + 1)->label == "event") continue;
      // Where a rank forwards the sum down a tree, the forwarding streams also wait for it to arrive.
      if (task->stream <= Stream::side && std::ranges::count(tasks, "down the tree", &Task::label) > 0) continue;
      expect(!check(without_wait(schedule, rank, position)).findings.empty(),
             line + ": rank " + std::to_string(rank) + " does without wait " + std::to_string(position));
      ++removed;
    }
  });
  EXPECT_GT(removed, 300);
}

}  // namespace
}  // namespace fusesim::test
