#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "fusesim/base/dtype.hpp"
#include "fusesim/base/range.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/models/hardware/system.hpp"

// A schedule is the one description of an op that the checker, the simulator and an executor all read.

namespace fusesim {

/// How a checkpoint keeps a matrix. Elements that are narrower than `math` are widened on their way from memory.
struct WeightFormat {
  DType math = DType::bf16;
  double bytes = 2;        ///< Of an element.
  double scale_bytes = 0;  ///< An element's share of the scales and zero points.

  static WeightFormat plain(DType dtype) { return {dtype, size_of(dtype)}; }
  double stored_bytes() const { return bytes + scale_bytes; }
  bool is_widened() const { return bytes < size_of(math); }
  bool operator==(const WeightFormat&) const = default;
};

struct MlpFormats {
  WeightFormat up;  ///< With the gate.
  WeightFormat down;

  bool operator==(const MlpFormats&) const = default;
};

/// A matrix in one rank's memory. A buffer has the same number on every rank, though maybe not the same shape.
struct Buffer {
  enum class Role : uint8_t { input, output, scratch };

  std::string name;
  int64_t rows = 0;
  int64_t columns = 0;
  DType dtype = DType::bf16;
  Role role = Role::scratch;
  bool replicated = false;  ///< An input that is the same on all ranks.
  double magnitude = 1;     ///< Of an input's usual values.
  /// Between two ops. It is copied to from stages, and then counts as an input that holds what its promises say.
  bool is_handed_on = false;
  std::optional<WeightFormat> format{};  ///< Of a weight. It changes only the timing of its GEMMs.
};

/// A box of a buffer.
struct Region {
  int buffer = 0;
  Range rows;
  Range columns;

  bool empty() const { return rows.empty() || columns.empty(); }
  double elements() const { return static_cast<double>(rows.size()) * static_cast<double>(columns.size()); }
  Region with_rows(Range range) const { return {buffer, range, columns}; }
  Region with_columns(Range range) const { return {buffer, rows, range}; }
  /// The same box of another buffer.
  Region in(const Region& other) const { return {other.buffer, rows, columns}; }
  bool operator==(const Region&) const = default;
};

struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;

  double flops() const { return 2 * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k); }
  bool operator==(const GemmShape&) const = default;
};

struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
};

/// out = scale x input x weight^T
struct Product {
  Region input;
  Region weight;
  Region out;
  float scale = 1;
};

/// Some waves of a fused kernel, which has one tile shape and pays for whole waves.
struct Waves {
  Tile tile;
  int64_t count = 0;
  int sms = 0;
  int64_t band_rows = 0;    ///< Tiles share weights through the cache only within a band of this many rows.
  bool persistent = false;  ///< It keeps its SMs, where other kernels yield theirs to transfers.
};

/// A grouped GEMM multiplies at least a tensor core's rows. Where its groups lie packed in one matrix, as DeepGEMM has
/// them after DeepEP's normal dispatch, each begins a whole tile.
inline constexpr int64_t masked_alignment = 64;
inline constexpr int64_t packed_alignment = 128;

struct Gemm {
  std::vector<Product> products;  ///< They run as one kernel.
  GemmShape whole;                ///< The rank's whole GEMM, of which this is a piece.
  std::optional<Waves> waves;     ///< Without them, the library picks the tiles.
  bool quantises = false;         ///< Its time holds making an 8-bit input.
  bool grouped = false;  ///< The products have weights of their own, as experts do. `whole` and `waves` are not used.
  int64_t alignment = masked_alignment;  ///< Each group's rows are filled up to a multiple of this.
  ExpertKernel kernel = ExpertKernel::tuned;
  bool may_widen = false;  ///< A grouped GEMM on 8 bits or fewer gives way to the 16-bit kernel where that is faster.
};

/// out = the sum of the terms. With one term that is a copy, and with none it clears.
struct Sum {
  std::vector<Region> terms;
  Region out;
};

/// Row r of `out` is the sum of `width` rows of `source`, each times its factor. They are listed from r x `width` on,
/// counted from the source's first; `no_row` adds nothing. The lists are written only with the promises.
struct Gather {
  static constexpr int32_t no_row = -1;

  Region source;
  Region out;
  int width = 1;
  std::vector<int32_t> rows;
  std::vector<float> factors;  ///< None: all are 1.
};

/// residual_out = z = input + residual; out = z / sqrt(mean(z^2) + epsilon) x weight, row by row.
struct ResidualNorm {
  Region input;
  Region residual;
  Region weight;
  Region residual_out;
  Region out;
  float epsilon = 0;
};

/// out = gate x sigmoid(gate) x up, where the input's left half is the gate and its right half the up.
struct SwiGlu {
  Region input;
  Region out;
};

/// A row's scale is its largest magnitude over that of the output's dtype, or 1 if it is all zeros; out = input /
/// scale.
struct Quantise {
  Region input;
  Region out;
  Region scales;  ///< Rows of a buffer with one fp32 column.
};

struct AttentionShape {
  int64_t batch = 1;
  int64_t queries = 1;  ///< Of a sequence, as are the keys.
  int64_t keys = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;  ///< Each serves heads / key_heads heads in a row.
  int64_t width = 1;
  int64_t value_width = 1;
  int64_t window = 0;   ///< If not 0, a causal query sees only its last so many keys.
  bool causal = true;   ///< The last query sees all keys, and each before it one fewer.
  bool latent = false;  ///< The values are the keys' first columns, and are not read again.

  Range keys_seen_by(int64_t query) const;
  /// Of one head and sequence.
  double pairs() const;
  double flops() const;
  bool operator==(const AttentionShape&) const = default;
};

/// out = softmax(Q K^T / sqrt(width)) V. Rows are sequence after sequence, and columns head after head.
struct Attention {
  AttentionShape shape;
  Region queries;
  Region keys;
  Region values;
  Region out;
  /// If there are any, `out` is read as the output's gradient, and these get those of the queries, keys and values.
  std::vector<Region> gradients;

  bool operator==(const Attention&) const = default;
};

struct Transpose {
  Region input;
  Region out;
};

/// out = input times the scale of its block. `scales` is all of an fp32 buffer, and `out` is fp32.
struct Rescale {
  Region input;
  Region scales;
  Region out;
};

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
  std::variant<Gemm, Sum, Gather, ResidualNorm, SwiGlu, Quantise, Attention, Transpose, Rescale, Opaque, Transfer,
               Signal, Wait>
      work;
  std::string label;
  Stream stream = Stream::main;
  bool launched = false;  ///< It begins a kernel or a copy, which the host must launch.
  /// The bytes that a kernel other than a GEMM moves through memory, if not those of its regions. With none it is a
  /// part of its neighbour, done in registers, and takes no time.
  std::optional<double> traffic;
  std::optional<Pointwise> timed_as{};  ///< The kind of kernel whose speed it has, if not that of a plain copy.
};

/// The regions of a task that is a kernel on its own rank; none for any other.
struct KernelRegions {
  std::vector<Region> read;
  std::vector<Region> written;
};

KernelRegions regions_of(const Task& task);

/// The flag that a task raises when it ends, if any.
inline std::optional<Signal> signal_of(const Task& task) {
  if (const auto* signal = std::get_if<Signal>(&task.work)) return *signal;
  const auto* transfer = std::get_if<Transfer>(&task.work);
  if (transfer != nullptr && transfer->notify) return Signal{transfer->to, *transfer->notify, transfer->group};
  return std::nullopt;
}

/// What is made of each row of a box, or from `transposed` on, of the whole. `scale` is the one column of scales that
/// `quantised` is divided by.
enum class RowFunction : uint8_t { none, norm, swiglu, quantised, scale, transposed, rescaled, attention };

/// `factor` times a box of one rank, a function of its rows, or its product with a weight. The box is of an input. For
/// a function or product it may also be of a stage: a buffer whose own promises say what it holds when it is read.
struct Contribution {
  int rank = 0;
  Region input;
  int weight_rank = 0;
  std::optional<Region> weight;  ///< Of a product or a norm, or the scales.
  double factor = 1;
  RowFunction function = RowFunction::none;
  float epsilon = 0;                             ///< Of a norm.
  DType codes = DType::fp8;                      ///< That rows are quantised to.
  std::shared_ptr<const Attention> attention{};  ///< Whose result `input` is.
};

/// What a box of an output or a stage must hold at the end: the sum of the contributions.
struct Promise {
  Region region;
  std::vector<Contribution> contributions;
};

/// What a kernel that is not linear promises for each region that it writes, on rank `rank`.
std::vector<Promise> results_of(const Attention& attention, int rank);
Promise result_of(const Transpose& transpose, int rank);
Promise result_of(const Rescale& rescale, int rank);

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
