#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/models/kernel_kinds/all_kinds.hpp"

// A schedule is the one description of an op that the checker, the simulator and an executor all read.

namespace fusesim {

/// A kernel, or other work, that has only a duration.
struct Opaque {
  /// `host` is the host's own work. It takes time only with eager launches, and holds up only what is launched later.
  /// A `handover` between streams too takes time only then, and holds up its stream.
  /// `launching` is the host's work too, but stands on a stream of its own, for which others may wait.
  enum class Role : uint8_t { compute, communication, barrier, host, handover, launching };

  Seconds duration{};
  Role role = Role::compute;
};

/// A special rank value that means every rank of the task's group, including the task's own.
inline constexpr int everyone = -1;

/// Ranks that lie `stride` apart.
struct Group {
  int first = 0;
  int size = 0;
  int stride = 1;

  struct Iterator {
    int rank;
    int stride;

    int operator*() const { return rank; }
    void operator++() { rank += stride; }
    bool operator==(const Iterator&) const = default;
  };

  Iterator begin() const { return {first, stride}; }
  Iterator end() const { return {(*this)[size], stride}; }
  int operator[](int index) const { return first + index * stride; }
  bool empty() const { return size == 0; }
  int last() const { return (*this)[size - 1]; }
  int index_of(int rank) const { return (rank - first) / stride; }
  bool contains(int rank) const { return rank >= first && rank <= last() && (rank - first) % stride == 0; }
  bool operator==(const Group&) const = default;
};

/// The ranks that `rank` stands for. An empty group is all ranks.
inline Group ranks_in(int rank, Group group, int ranks) {
  if (rank != everyone) return {rank, 1};
  return group.empty() ? Group{0, ranks} : group;
}

/// A counter that every rank has, at first 0. Signals raise it, and waits watch it.
enum class Flag : int {};

/// Peers raise even flags, and only the rank itself odd ones. So ranks may use different numbers of odd flags.
constexpr bool is_shared(Flag flag) { return static_cast<int>(flag) % 2 == 0; }

/// Moves `source` on rank `from` to `target` on rank `to`. One of the two is the task's own rank, or both are
/// `everyone`. If `from` is `everyone`, it moves the sum of all ranks' sources.
struct Transfer {
  int from = 0;
  int to = 0;
  Region source;
  Region target;
  std::vector<Region> plus;    ///< Regions of the task's own rank that are added on the way.
  bool accumulate = false;     ///< The transfer adds to the target, atomically.
  std::optional<Flag> notify;  ///< The flag that is raised on `to` when the data has arrived.
  DType dtype = DType::bf16;   ///< The dtype on the wire.
  Group group{};
  /// If not 0, the 8-bit values sent have one scale per this many elements of a row. Data that stays on its rank stays
  /// exact.
  int scale_block = 0;

  // The rest changes only the timing.
  Mover mover = Mover::copy_engine;
  int sms = 0;
  Striping striping = Striping::none;
  bool pipelined = false;        ///< The stream goes on once the bytes have left, without waiting for them to land.
  double correction = 1;         ///< A learned factor on the latencies and the time per byte.
  bool continues = false;        ///< This box extends the previous message, and pays no latency.
  double most_rate = unlimited;  ///< Bytes per second: no edge of a pipeline is faster than its slowest edge.
  Seconds fill{};                ///< The wait for the first chunk.
  int times = 1;                 ///< It stands for so many like it, one after another.
  double extra_bytes = 0;        ///< Scales or padding.
  /// The transfer leaves together with the following transfers that have this mark and the same `notify`, with their
  /// bytes interleaved. Receivers wait for all of that flag's signals.
  bool interleaved = false;
};

struct Signal {
  int to = 0;
  Flag flag{};
  Group group{};
  bool is_instant = false;  ///< It takes no time to arrive, since it only states when something may begin.
};

/// Holds its stream until the rank's own `flag` has reached `count`.
struct Wait {
  Flag flag{};
  int count = 1;
  bool pacing = false;    ///< The wait serves timing or the next call: this call's result does not depend on it.
  bool streamed = false;  ///< The next transfer forwards the awaited bytes as they arrive.
};

/// Tasks of a stream run in order. Streams run side by side, and share the rank's SMs, memory, copy engines and links.
enum class Stream : int { main, side };

inline std::string name_of(Stream stream) {
  if (stream <= Stream::side) return stream == Stream::main ? "main stream" : "side stream";
  return "stream " + std::to_string(static_cast<int>(stream));
}

struct Task {
  KernelOr<Opaque, Transfer, Signal, Wait> work;
  std::string label;
  Stream stream = Stream::main;
  bool launched = false;  ///< The task begins a kernel or a copy, which the host must launch.
  /// The bytes that a non-GEMM kernel moves through memory, if they differ from the size of its regions. With 0, the
  /// kernel is fused into its neighbour, runs in registers, and takes no time.
  std::optional<double> traffic;
  std::optional<Pointwise> timed_as{};  ///< The kind of kernel whose speed it has, if not that of a plain copy.
};

/// A task that is not a kernel has no operands.
KernelOperands operands_of(const Task& task);

/// The bytes that a kernel moves through memory; `task.traffic` overrides them.
double traffic_of(const Task& task, std::span<const Buffer> buffers);

/// The cost of a kernel task when it runs alone.
KernelCost kernel_cost(const System& system, const Task& task, std::span<const Buffer> buffers);

/// The flag that a task raises when it ends, if any.
inline std::optional<Signal> signal_of(const Task& task) {
  if (const auto* signal = std::get_if<Signal>(&task.work)) return *signal;
  const auto* transfer = std::get_if<Transfer>(&task.work);
  if (transfer != nullptr && transfer->notify) return Signal{transfer->to, *transfer->notify, transfer->group};
  return std::nullopt;
}

/// A named run of tasks, such as a model's layer. It ends when its main stream does.
struct Section {
  std::string name;
  size_t end = 0;      ///< One past the index of the section's last task.
  double repeats = 1;  ///< How often it counts. Sections that stand for one thing together share a count of 1.
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;  ///< The tasks, in the order in which the host issues them.
  std::vector<Promise> promises;
  std::vector<Section> sections;  ///< If not empty, the sections cover all tasks.
  int streams = 1;
  int flags = 0;

  /// Shifting all ranks by a node (in a single node, by a rank) maps the programs onto each other, so that one node or
  /// rank can be simulated for all.
  bool symmetric = false;
  bool padded = false;  ///< To stay symmetric, the program rounded sizes up to a multiple of the rank count.

  /// The values that the schedule took for its knobs, such as {"chunks", "4"}.
  std::vector<std::pair<std::string, std::string>> knobs;
};

/// A rank whose kernels and transfers all take `factor` times as long.
struct SlowRank {
  int rank = 0;
  double factor = 1;
  int period = most_ranks;  ///< In a pipeline, that rank of every stage is slow.
};

struct Outline;

struct Schedule {
  Placement placement;
  /// Builds a rank's program. The simulator does without the promises.
  std::function<Program(int rank, bool with_promises)> program;
  std::optional<SlowRank> slow_rank{};
  Seconds skew{};              ///< The time until the last rank has started.
  double kernel_slowdown = 1;  ///< Kernels take so many times as long as in a benchmark.
  double startup_share = 1;    ///< Kernels pay this share of their start-up.
  /// Ranks that keep meeting go at the pace of the slowest device, whose kernels take so many times as long again.
  double slowest_device = 1;
  bool has_its_host = false;  ///< Its programs hold the host's launches as tasks, so the simulator adds none.
  /// If set, the schedule repeats its work, and the simulator runs a short sample with up to `copies` of each block.
  /// See outline.hpp.
  std::function<Outline(int copies)> outline{};
  /// If set, it builds the same problem on one rank, whose results `run` compares these with.
  std::function<Program()> unsharded{};
};

}  // namespace fusesim
