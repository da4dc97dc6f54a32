// The program fusesim, with one more schedule of GEMM + ReduceScatter:
//   my-fusesim tune gemm-rs --own push --m 8192 --n 8192 --k 28672

#include "fusesim/cli/program.hpp"
#include "fusesim/models/own/schedule_function.hpp"

using namespace fusesim;

namespace {

/// Each rank multiplies its peers' blocks first, and pushes each to its owner while it multiplies the next.
void push(OwnSchedule& schedule, const Flags& knobs) {
  const int ranks = schedule.ranks();
  if (schedule.size("m") % ranks != 0) throw Declined("it needs equal blocks");
  const own::Box partial = schedule.scratch("partial", schedule.size("m"), schedule.size("n"));
  const own::Box inbox = schedule.scratch("inbox", schedule.size("m"), schedule.size("n"));
  const auto block = [&](const own::Box& box, int rank) { return box.with_rows(box.rows.part(rank, ranks)); };

  for (int me = 0; me < ranks; ++me) {
    own::Sum sum{.out = schedule.buffer("out", me)};
    for (int step = 1; step <= ranks; ++step) {
      const int owner = (me + step) % ranks;
      own::Gemm gemm;
      gemm.products.push_back(
          {block(schedule.buffer("input", me), owner), schedule.buffer("weight", me), block(partial, owner)});
      schedule.add(me, {gemm});
      sum.terms.push_back(block(owner == me ? partial : inbox, owner));
      if (owner == me) continue;
      own::Copy copy{.from = me, .to = owner, .source = block(partial, owner), .target = block(inbox, me)};
      copy.notify = "arrived";
      copy.sms = std::stoi(knobs.at("sms"));
      schedule.add(me, {.work = own::Follow{.other = 0}, .stream = 1});
      schedule.add(me, {.work = copy, .stream = 1});
    }
    schedule.add(me, {own::Wait{"arrived", ranks - 1}});
    schedule.add(me, {sum});
  }
}

}  // namespace

int main(int count, char** words) {
  const RegisteredFunction registered({"push", "gemm-rs", {{"sms", {"0", "8", "16"}}}, push});
  return run_fusesim(count, words);
}
