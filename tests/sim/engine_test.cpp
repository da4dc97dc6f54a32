#include <cmath>
#include <filesystem>

#include "fusesim/sim/engine/simulation.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

// Each test isolates one kind of contention, on `ideal` (50 GB/s, 100 TFLOP/s) with one more cost.

namespace fusesim::test {
namespace {

constexpr Stream third{2};

Transfer megabytes(Builder& b, int64_t count, int to, Mover mover = Mover::tma, int sms = 0) {
  const Region data = b.input("data", count, 1'000'000, DType::int8);
  return {.from = b.rank(), .to = to, .source = data, .target = data, .dtype = DType::int8, .mover = mover, .sms = sms};
}

Opaque kernel(double microseconds) { return {Microseconds(microseconds)}; }

Simulation simulate(const std::string& settings, Placement placement, const std::function<void(Builder&)>& write,
                    SimulationOptions options = {.fold = false}, engine::Worker& engine = worker()) {
  const System system = ideal_with(settings);
  const Schedule schedule{placement, [&](int rank, bool with_promises) {
                            Builder builder(system, placement, rank, with_promises);
                            write(builder);
                            return std::move(builder).finish();
                          }};
  return {system, schedule, options, engine};
}

testing::Matcher<double> is_about(double microseconds) { return testing::DoubleNear(microseconds, 1e-6); }

double simulated_us(const std::string& settings, Placement placement, const std::function<void(Builder&)>& write) {
  return in_microseconds(simulate(settings, placement, write).time());
}

TEST(Engine, ChargesLatencyOnceAMessage) {
  // 1 MB at 450 GB/s takes 2.2222 us.
  const auto write = [](Builder& b) { b.then(Stream::main, "send", megabytes(b, 1, b.peer(1))); };
  EXPECT_THAT(simulated_us("link.bandwidth=450GB/s link.latency=1us", {2, 2}, write), is_about(1 + 1 / 0.45));
}

TEST(Engine, SharesALinkAmongItsFlows) {
  // Seven times 10 MB enter one port.
  const auto write = [](Builder& b) {
    if (b.rank() > 0) b.then(Stream::main, "send", megabytes(b, 10, 0));
  };
  EXPECT_THAT(simulated_us("", {8, 8}, write), is_about(1400));
  // On a mesh each flow has a link of its own, with a seventh of the bandwidth.
  EXPECT_THAT(simulated_us("link.topology=mesh", {8, 8}, write), is_about(1400));
}

TEST(Engine, LeavesAMeshIdleThatTalksToOnePeer) {
  const auto write = [](Builder& b) { b.then(Stream::main, "send", megabytes(b, 10, b.peer(1))); };
  EXPECT_THAT(simulated_us("", {8, 8}, write), is_about(200));
  EXPECT_THAT(simulated_us("link.topology=mesh", {8, 8}, write), is_about(1400));
}

TEST(Engine, SendsBetweenNodesOverTheNetwork) {
  const auto write = [](Builder& b) { b.then(Stream::main, "send", megabytes(b, 10, b.peer(1))); };
  const Simulation result = simulate("network.bandwidth=10GB/s network.latency=5us", {4, 2}, write);
  EXPECT_THAT(in_microseconds(result.time()), is_about(1005));
  EXPECT_EQ(result.bound(), Bound::network);
  EXPECT_EQ(result.timeline(0).tracks[0].slices[0].end_ns, 200'000);
}

TEST(Engine, SharesMemoryBetweenKernelsAndTransfers) {
  // The kernel alone moves 300 MB in 100 us. The copy takes 450 of the 3000 GB/s throughout, so it needs 300 / 2.55.
  const auto write = [](Builder& b) {
    if (b.rank() > 0) return;
    b.launch(Stream::main, "clear", Sum{{}, b.output("out", 300, 1'000'000, DType::int8)});
    b.then(Stream::side, "send", megabytes(b, 100, 1));
  };
  const Simulation result = simulate("device.memory_bandwidth=3TB/s link.bandwidth=450GB/s", {2, 2}, write);
  EXPECT_EQ(result.timeline(0).tracks[0].slices[0].end_ns, 117'647);
}

TEST(Engine, SlowsAKernelByTheSmsThatATransferHolds) {
  // For 200 us the kernel has 3 of 4 SMs, and so loses 50 us.
  const auto write = [](Builder& b) {
    b.launch(Stream::main, "kernel", kernel(1000));
    b.then(Stream::side, "send", megabytes(b, 10, b.peer(1), Mover::tma, 1));
  };
  EXPECT_THAT(simulated_us("device.sms=4", {2, 2}, write), is_about(1050));
  // If the other SMs gain from the power that is freed, the kernel runs at sqrt(3/4) of its speed.
  EXPECT_THAT(simulated_us("device.sms=4 overlap.sm_scaling=0.5", {2, 2}, write),
              is_about(1200 - 200 * std::sqrt(0.75)));
}

TEST(Engine, MakesATransferWaitForAPersistentKernelsSms) {
  // 2 x 1000 x 1000 x 50,000 FLOP take 1000 us.
  const auto write = [](Builder& b) {
    const Region operand = b.input("operand", 1000, 50'000, DType::bf16);
    const Product product{operand, operand, b.output("out", 1000, 1000, DType::bf16)};
    b.launch(Stream::main, "gemm", Gemm{{product}, {1000, 1000, 50'000}, Waves{{128, 256}, 8, 4, 1000, true}});
    b.then(Stream::side, "send", megabytes(b, 10, b.peer(1), Mover::tma, 1));
  };
  EXPECT_THAT(simulated_us("device.sms=4", {2, 2}, write), is_about(1200));
}

TEST(Engine, RunsKernelsThatFillTheDeviceInTurn) {
  const auto write = [](Builder& b) {
    b.launch(Stream::main, "first", kernel(100));
    b.launch(Stream::side, "second", kernel(30));
  };
  const Slice second = simulate("", {1, 1}, write).timeline(0).tracks[1].slices[0];
  EXPECT_EQ(second.start_ns, 100'000);
  EXPECT_EQ(second.end_ns, 130'000);
}

TEST(Engine, QueuesCopiesForTheirEngine) {
  // On a mesh of 3 each link has 25 GB/s, so 10 MB take 400 us.
  const auto write = [](Builder& b) {
    b.launch(Stream::main, "copy", megabytes(b, 10, b.peer(1), Mover::copy_engine));
    b.launch(Stream::side, "copy", megabytes(b, 10, b.peer(2), Mover::copy_engine));
  };
  EXPECT_THAT(simulated_us("link.topology=mesh", {3, 3}, write), is_about(800));
  EXPECT_THAT(simulated_us("link.topology=mesh device.copy_engines=2", {3, 3}, write), is_about(400));
}

TEST(Engine, LetsKernelsAndTransfersInterfere) {
  // The transfer draws a tenth of the memory's bandwidth, so the kernel runs at 1 / (1 + 2.5 / 10) beside it. The
  // transfer takes 1.5 x 200 us, in which the kernel loses a fifth.
  const auto write = [](Builder& b) {
    b.launch(Stream::main, "kernel", kernel(1000));
    b.then(Stream::side, "send", megabytes(b, 10, b.peer(1), Mover::sms));
  };
  const std::string settings =
      "device.memory_bandwidth=500GB/s overlap.kernel_interference=2.5 overlap.transfer_interference=0.5";
  EXPECT_THAT(simulated_us(settings, {2, 2}, write), is_about(1060));
}

TEST(Engine, LaunchesOneKernelAtATime) {
  const auto write = [](Builder& b) {
    for (const Stream stream : {Stream::main, Stream::side, third}) b.launch(stream, "kernel", kernel(1));
  };
  EXPECT_THAT(simulated_us("host.launch=10us", {1, 1}, write), is_about(3));
  const Simulation eager = simulate("host.launch=10us", {1, 1}, write, {.eager = true});
  EXPECT_THAT(in_microseconds(eager.time()), is_about(31));
  EXPECT_EQ(eager.bound(), Bound::launch);
}

TEST(Engine, ReportsADeadlock) {
  const auto write = [](Builder& b) { b.then(Stream::main, "wait", Wait{b.shared_flag()}); };
  EXPECT_THAT(error_of([&] { simulated_us("", {2, 2}, write); }), HasSubstr("deadlocks on rank 0"));
}

TEST(Worker, KeepsItsPrecisionOverManyRunsAndGrowsWithThePlans) {
  // Two flows share each link, so that they need SimGrid.
  const auto write = [](Builder& b) {
    for (const Stream stream : {Stream::main, Stream::side}) b.then(stream, "send", megabytes(b, 1, b.peer(1)));
  };
  for (int run = 0; run < 1200; ++run) ASSERT_NEAR(simulated_us("link.latency=1ns", {2, 2}, write), 40.001, 1e-9);
  EXPECT_THAT(simulated_us("", {500, 500}, write), is_about(40));
}

TEST(Worker, ThatAbortsIsAnOrdinaryError) {
  const Scratch scratch;
  const std::string program = scratch.write("engine", "#!/bin/sh\necho 'no route' >&2\nulimit -c 0\nkill -ABRT $$\n");
  std::filesystem::permissions(program, std::filesystem::perms::owner_all);
  engine::Worker broken(program);
  const auto run = [&] { broken.run({.header = {.ranks = 1, .solves_every_flow = true}}); };
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_THAT(run, testing::ThrowsMessage<engine::EngineFailed>(HasSubstr("stopped with signal 6: no route")));
  EXPECT_THAT([&] { engine::Worker{scratch.path("absent")}; },
              testing::ThrowsMessage<engine::EngineFailed>(HasSubstr("cannot start the engine")));
}

}  // namespace
}  // namespace fusesim::test
