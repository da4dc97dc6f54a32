#pragma once

#include <map>
#include <set>
#include <string_view>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {

inline constexpr size_t most_tasks_a_rank = 1'000'000;

/// No op uses more streams, so work offset by this many streams shares none with an op.
inline constexpr int most_streams_an_op = 16;

/// Regions keyed by the names that an op gives its buffers.
using Regions = std::map<std::string, Region, std::less<>>;

/// Writes one rank's program. The same code runs for every rank, so every rank must declare the same buffers and shared
/// flags in the same order. Calls that take a stream append to it.
class Builder {
 public:
  /// With `pads`, which is only for timing, `shard` gives every rank the largest share.
  Builder(const System& system, Placement placement, int rank, bool with_promises, bool pads = false);

  const System& system() const { return *system_; }
  Placement placement() const { return placement_; }
  int rank() const { return rank_; }
  int ranks() const { return placement_.ranks; }

  /// The rank `distance` places up the ring; down it, if negative.
  int peer(int distance) const { return ((rank_ + distance) % ranks() + ranks()) % ranks(); }

  /// The peer for step `step` of visiting every rank once: those of the own node first, then node after node. All ranks
  /// then cross between nodes at the same steps, and no two meet at one peer. A negative step undoes a positive one.
  int partner(int step) const;

  /// Rank `owner`'s part of `whole`. An uneven split ends the program's symmetry.
  Range shard(Range whole, int owner);
  void break_symmetry() { program_.symmetric = false; }

  Region input(std::string_view name, int64_t rows, int64_t columns, DType dtype);
  /// An input that is the same on all ranks.
  Region common_input(std::string_view name, int64_t rows, int64_t columns, DType dtype);
  /// An input whose random values are scaled so that a product with it keeps the other operand's magnitude.
  Region weight(std::string_view name, int64_t rows, int64_t columns, DType dtype, bool is_common = false);
  void time_as(const Region& weight, WeightFormat format) { program_.buffers.at(weight.buffer).format = format; }
  void place_in_whole(const Region& region, std::shared_ptr<const Shard> shard) {
    program_.buffers.at(region.buffer).shard = std::move(shard);
  }
  Region output(std::string_view name, int64_t rows, int64_t columns, DType dtype);
  Region scratch(std::string_view name, int64_t rows, int64_t columns, DType dtype);
  /// A whole scratch buffer shaped like `copies` of `like`'s buffer, stacked by rows. Asking again with the same name
  /// returns the same buffer.
  Region scratch_like(std::string_view name, const Region& like, int copies = 1);

  Region declare(Buffer buffer);

  /// Prefixes buffer names within `build`, so that `scratch_like` returns other buffers there than outside.
  void with_own_scratch(std::string_view prefix, const std::function<void()>& build);

  bool is_input(const Region& region) const { return program_.buffers.at(region.buffer).role == Buffer::Role::input; }

  DType dtype_of(const Region& region) const { return program_.buffers.at(region.buffer).dtype; }
  double bytes_of(const Region& region) const { return region.elements() * size_of(dtype_of(region)); }

  /// A flag that peers may raise.
  Flag shared_flag();
  /// A flag that only this rank raises.
  Flag local_flag();

  /// Appends work that the host launches.
  template <typename Work>
  void launch(Stream stream, std::string_view label, Work work) {
    append({std::move(work), std::string(label), stream, true});
  }

  /// Appends work that continues inside the previously launched kernel.
  template <typename Work>
  void then(Stream stream, std::string_view label, Work work) {
    append({std::move(work), std::string(label), stream, false});
  }

  /// Appends a kernel that moves `traffic` bytes through memory, whatever its regions hold.
  template <typename Work>
  void launch(Stream stream, std::string_view label, Work work, double traffic) {
    append({std::move(work), std::string(label), stream, true, traffic});
  }

  /// Appends work that is fused into the neighbouring kernel, at the cost of `traffic` bytes.
  template <typename Work>
  void fuse(Stream stream, std::string_view label, Work work, double traffic = 0) {
    append({std::move(work), std::string(label), stream, false, traffic});
  }

  /// Appends a kernel of a kind whose speed is fitted.
  template <typename Work>
  void launch(std::string_view label, Work work, Pointwise kind, double traffic) {
    append({std::move(work), std::string(label), Stream::main, true, traffic, kind});
  }

  /// Launches a kernel on the main stream that changes no number, and moves `bytes` through memory.
  void spend(const char* label, double bytes) {
    launch(Stream::main, label, Sum{{}, scratch(label, 0, 0, DType::fp32)}, bytes);
  }

  /// The kernels and copies that the host has launched so far.
  int64_t launches() const { return launches_; }

  // The following functions compose ops. composition.cpp defines them.

  /// Runs another op's `build` among the ranks of `group`. The op begins after the work that is queued on the current
  /// main stream, and that stream goes on when all of the op's streams have ended. No other stream waits for it.
  /// `inputs` are whole buffers that replace the op's own. Returns the op's outputs. `build` may embed further ops.
  Regions embed(std::string_view name, Group group, const Regions& inputs, const std::function<void()>& build);

  /// Runs `build` with other streams, its main one too. Queues do not wait for each other, except through `record`, so
  /// the ops on two of them interleave. Queue 0 is the usual one.
  void on_queue(int queue, const std::function<void()>& build);

  /// Returns a flag that is raised once the work queued on `stream` so far has ended.
  Flag record(Stream stream);

  /// All ranks go on together, at no cost.
  void keep_in_step();

  /// Ends a section, which holds the tasks since the last one ended.
  void end_section(std::string name, double repeats = 1);

  /// A buffer through which results go on to the next op, or with `is_output` to the user.
  Region between(std::string_view name, int64_t rows, int64_t columns, DType dtype, bool is_output = false);
  /// Fills a box of such a buffer with the sum of boxes of stages, at no cost. The copy exists only when promises are
  /// wanted.
  void hand_on(const std::vector<Region>& sources, const Region& target);
  /// Calls `between`, then `hand_on` for the promised rows of `source`.
  Region handed_on(std::string_view name, const Region& source, DType dtype, bool is_output = false);

  /// Runs `build` as if `group`, which contains this rank, were all the ranks. The tasks and promises still name the
  /// global ranks. All other ranks must do the same in their groups, or call `break_symmetry`.
  void in_group(Group group, const std::function<void()>& build);

  /// Makes future work on `later` wait for the work queued on `earlier` so far.
  void order(Stream earlier, Stream later, bool pacing = false);

  /// No rank passes until all have arrived.
  void barrier(Stream stream, bool pacing = false);

  /// Promises cost time for every rank, so they are only written when they will be read.
  bool wants_promises() const { return with_promises_; }
  void promise(const Region& region, std::vector<Contribution> contributions);
  void promise(Promise result) { promise(result.region, std::move(result.contributions)); }

  void knob(std::string name, std::string value);

  Program finish() &&;

 private:
  struct Embedding {
    std::string name;
    const Regions* inputs = nullptr;
    Regions outputs;
    size_t first_task = 0;
    Flag begun{};
    Stream main{};
    int rank = 0;
    std::set<Stream> streams;  ///< The streams that the op uses besides its main one.
  };

  void enter_stream(Stream stream);
  Flag new_flag(int number);
  void append(Task&& task);

  const System* system_;
  Placement placement_;
  int rank_;
  Group group_;
  std::string scratch_prefix_;
  std::optional<Embedding> embedding_;  ///< The innermost.
  int first_stream_ = 0;
  bool with_promises_;
  bool pads_;
  int shared_flags_ = 0;
  int local_flags_ = 0;
  int64_t launches_ = 0;
  Program program_;
};

/// How the ranks of a group fill the nodes.
Placement placement_of(Group group, Placement all);

}  // namespace fusesim
