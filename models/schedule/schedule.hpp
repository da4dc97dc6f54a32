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
  enum class Role : uint8_t { compute, communication, barrier, host, handover };

  Seconds duration{};
  Role role = Role::compute;
};

/// In place of a rank: all of the task's group, its own rank too.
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

/// Peers raise even flags, and only the rank itself odd ones. So ranks may differ in how many of the latter they take.
constexpr bool is_shared(Flag flag) { return static_cast<int>(flag) % 2 == 0; }

/// Moves `source` on rank `from` to `target` on rank `to`. One of the two is the task's own rank, or both are
/// `everyone`. From everyone, it moves the sum of all ranks' sources.
struct Transfer {
  int from = 0;
  int to = 0;
  Region source;
  Region target;
  std::vector<Region> plus;    ///< Added on the way, from the task's own rank.
  bool accumulate = false;     ///< Adds to the target, atomically.
  std::optional<Flag> notify;  ///< Raised on `to` when the data is there.
  DType dtype = DType::bf16;   ///< On the wire.
  Group group{};
  /// If not 0, the 8-bit values that it sends have a scale for so many of a row. What stays on its rank stays exact.
  int scale_block = 0;

  // The rest changes only the timing.
  Mover mover = Mover::copy_engine;
  int sms = 0;
  Spread spread = Spread::none;
  bool pipelined = false;        ///< The stream goes on once the bytes have left, without waiting for them to land.
  double correction = 1;         ///< Learned factor on its latencies and on its time for a byte.
  bool continues = false;        ///< It is a further box of the message before it, and pays no latency of its own.
  double most_rate = unlimited;  ///< An edge of a pipeline moves no more bytes a second than its slowest edge.
  Seconds fill{};                ///< What it waits for its first chunk.
  double extra_bytes = 0;        ///< Scales or padding.
  /// It leaves together with the transfers that follow it in the program with this mark and the same `notify`, their
  /// bytes mixed. Receivers wait for all of that flag's signals.
  bool interleaved = false;
};

struct Signal {
  int to = 0;
  Flag flag{};
  Group group{};
};

/// Holds its stream until the rank's own `flag` has reached `count`.
struct Wait {
  Flag flag{};
  int count = 1;
  bool pacing = false;    ///< It is there for timing or for the next call: this call's result does not depend on it.
  bool streamed = false;  ///< The transfer after it forwards the awaited bytes as they arrive.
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
  bool launched = false;  ///< It begins a kernel or a copy, which the host must launch.
  /// The bytes that a kernel other than a GEMM moves through memory, if not those of its regions. With none it is a
  /// part of its neighbour, done in registers, and takes no time.
  std::optional<double> traffic;
  std::optional<Pointwise> timed_as{};  ///< The kind of kernel whose speed it has, if not that of a plain copy.
};

/// A task that is no kernel has none.
KernelOperands operands_of(const Task& task);

/// What a kernel moves through memory, unless the task says otherwise.
double traffic_of(const Task& task, std::span<const Buffer> buffers);

/// What a task that is a kernel takes when it runs alone.
KernelCost kernel_cost(const System& system, const Task& task, std::span<const Buffer> buffers);

/// The flag that a task raises when it ends, if any.
inline std::optional<Signal> signal_of(const Task& task) {
  if (const auto* signal = std::get_if<Signal>(&task.work)) return *signal;
  const auto* transfer = std::get_if<Transfer>(&task.work);
  if (transfer != nullptr && transfer->notify) return Signal{transfer->to, *transfer->notify, transfer->group};
  return std::nullopt;
}

/// Tasks that stand for several like runs of them, such as a model's layers. It ends with its main stream.
struct Section {
  std::string name;
  size_t end = 0;  ///< Among the tasks.
  double repeats = 1;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;  ///< In the order in which the host issues them.
  std::vector<Promise> promises;
  std::vector<Section> sections;  ///< If there are any, they cover the tasks.
  int streams = 1;
  int flags = 0;

  /// Shifting all ranks by a node (in a single node, by a rank) maps the programs onto each other, so that one node or
  /// rank can be simulated for all.
  bool symmetric = false;
  bool padded = false;  ///< To stay so, it took sizes that the ranks do not divide as the next that they do.

  /// The values that the schedule took for its knobs, such as {"chunks", "4"}.
  std::vector<std::pair<std::string, std::string>> knobs;
};

/// A rank whose kernels and transfers all take `factor` times as long.
struct SlowRank {
  int rank = 0;
  double factor = 1;
};

struct Schedule {
  Placement placement;
  /// Builds a rank's program. The simulator does without the promises.
  std::function<Program(int rank, bool with_promises)> program;
  std::optional<SlowRank> slow_rank{};
  Seconds skew{};  ///< Until the last rank has begun.
};

}  // namespace fusesim
