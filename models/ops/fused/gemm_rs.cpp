#include <cstdlib>

#include "fusesim/models/ops/fused/partial_gemm.hpp"

// GEMM + ReduceScatter. Each rank multiplies M x N x K/W, and ends with M/W rows of the sum. Across nodes a rank
// first collects its node's part of each twin's rows, and sends that on once.

namespace fusesim {
namespace {
namespace gemm_rs {

struct Operands : PartialGemm {
  Operands(Builder& builder, const Query& query)
      : PartialGemm(builder, query), b(builder), levels(builder), out(output(rows(b.rank()))) {}

  /// The rows of the sum that `owner` ends with.
  Range rows(int owner) const { return b.shard({0, whole.m}, owner); }

  /// Where a box of the sum lies in its owner's output.
  Region out_of(int owner, const Region& box) const {
    return {out.buffer, box.rows.shifted(-rows(owner).begin), box.columns};
  }

  /// One turn of a rank's GEMM: it multiplies the rows of `owner`, which lies `round` nodes and `step` places ahead.
  struct Turn {
    int round = 0;
    int step = 0;
    int owner = 0;
  };

  /// Other nodes come first, as their sums have further to go. In a node the next rank comes first and the rank's own
  /// index last, so that no two ranks send to the same one.
  Turn turn(int index) const {
    const auto [nodes_done, steps_done] = std::div(index, levels.node.size);
    const int round = (nodes_done + 1) % levels.twins.size;
    const int step = (steps_done + 1) % levels.node.size;
    return {round, step, levels.rank_at(round, step)};
  }

  /// On a mesh a kernel changes owner every few tiles, so that each wave has something for every link.
  int owners_a_band() const { return levels.links > 1 ? levels.node.size : 1; }

  /// Multiplies the owners' rows in turn. Its shards are padded alike, so that the ranks stay in step.
  FusedKernel kernel_by_owner(const Query& query) const {
    const int owners = owners_a_band();
    std::vector<Product> bands;
    for (int index = 0; index < b.ranks(); index += owners) {
      const int first = turn(index).owner / owners * owners;
      bands.push_back(product({rows(first).begin, rows(first + owners - 1).end}));
    }
    return {b, query, std::move(bands), b.system().device.sms, /*persistent=*/true, owners * rows(0).size()};
  }

  /// Calls `visit(turn, tiles)` for each owner's part of what `waves` compute of a band.
  template <typename Visit>
  void for_each_owner(const FusedKernel& kernel, int band, Range waves, const Visit& visit) const {
    for (int index = band * owners_a_band(); index < (band + 1) * owners_a_band(); ++index)
      visit(turn(index), kernel.output_of(band, waves).with_rows(rows(turn(index).owner)));
  }

  Builder& b;
  Levels levels;
  Region out;
};

/// Each rank's receive slots. They hold its neighbours' parts of its own and its twins' rows, and the sums that twins
/// send.
class Inbox {
 public:
  Inbox(Builder& b, const Operands& x, DType dtype)
      : x_(x),
        slots_(b.scratch("inbox", (b.ranks() - 1) * x.rows(0).size(), x.whole.n, dtype)),
        summed_(b.shared_flag()) {}

  /// The slot for `owner`'s rows from the neighbour `step` places before the collector. If `step` is 0, the slot for
  /// the sum from the twin `round` nodes before the owner.
  Region slot(int owner, int round, int step) const {
    const int64_t index = int64_t{round} * x_.levels.node.size + step - 1;
    return slots_.with_rows(Range{0, x_.rows(owner).size()}.shifted(index * x_.rows(0).size()));
  }

  void push(Stream stream, const Operands::Turn& turn, const Region& tiles, std::optional<Flag> arrived) const {
    x_.b.launch(stream, "push shard",
                Transfer{.from = x_.b.rank(),
                         .to = x_.levels.neighbour(turn.step),
                         .source = tiles,
                         .target = slot(turn.owner, turn.round, turn.step).with_columns(tiles.columns),
                         .notify = arrived,
                         .dtype = x_.wire});
  }

  void send_to_twin(int round) const {
    const int twin = x_.levels.twin(round);
    Transfer send = x_.levels.to_twin(round, x_.partial.with_rows(x_.rows(twin)), slot(twin, round, 0), x_.wire);
    for (int step = 1; step < x_.levels.node.size; ++step) send.plus.push_back(slot(twin, round, step));
    send.notify = summed_;
    x_.b.then(network_stream, "send sum to twin", std::move(send));
  }

  void add_up() const {
    Builder& b = x_.b;
    const Levels& levels = x_.levels;
    if (levels.twins.size > 1) b.then(Stream::main, "wait for twins", Wait{summed_, levels.twins.size - 1});
    Sum sum{{x_.partial.with_rows(x_.rows(b.rank()))}, x_.out};
    for (int step = 1; step < levels.node.size; ++step) sum.terms.push_back(slot(b.rank(), 0, step));
    for (int round = 1; round < levels.twins.size; ++round) sum.terms.push_back(slot(b.rank(), round, 0));
    b.launch(Stream::main, "add up", std::move(sum));
  }

 private:
  const Operands& x_;
  Region slots_;
  Flag summed_;
};

void serial(Builder& b, const Query& query) {
  const Operands x(b, query);
  b.launch(Stream::main, "gemm", Gemm{{x.product({0, x.whole.m})}, x.whole});
  reduce_scatter(b, x.channel(Stream::main), row_blocks(b, x.partial), x.out);
}

void chunked(Builder& b, const Query& query) {
  const Operands x(b, query);
  const int chunks = chunk_count(b, query, 4, x.rows(0).size());
  if (query.sms) communicating_sms(b, query);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const auto block = [&](int owner) { return x.partial.with_rows(x.rows(owner).part(chunk, chunks)); };
    Gemm gemm{.whole = x.whole};
    for (int owner = 0; owner < b.ranks(); ++owner) gemm.products.push_back(x.product(block(owner).rows));
    b.launch(Stream::main, "gemm chunk", std::move(gemm));
    b.order(Stream::main, Stream::side);
    reduce_scatter(b, x.channel(Stream::side), block, x.out_of(b.rank(), block(b.rank())));
  }
}

void ring(Builder& b, const Query& query) {
  const Operands x(b, query);
  const Levels& levels = x.levels;
  const Inbox inbox(b, x, query.out_dtype);
  const auto node_barrier = [&](Stream stream, bool pacing) {
    b.in_group(levels.node, [&] { b.barrier(stream, pacing); });
  };

  b.barrier(Stream::main, /*pacing=*/true);
  b.order(Stream::main, Stream::side, /*pacing=*/true);
  // The first step's GEMM must get the SMs first. PyTorch sees to that with a short sleep on the other stream.
  b.order(Stream::side, Stream::main, /*pacing=*/true);
  for (int index = 0; index + 1 < b.ranks(); ++index) {
    const Stream stream = index % 2 == 0 ? Stream::side : Stream::main;
    const auto [round, step, owner] = x.turn(index);
    b.launch(stream, "gemm shard", Gemm{{x.product(x.rows(owner))}, x.whole});
    if (step == 0) {
      b.order(stream, network_stream);
      if (levels.node.size > 1 && levels.links == 1)
        b.order(stream == Stream::main ? Stream::side : Stream::main, network_stream);
      levels.join_links(b, network_stream);
      inbox.send_to_twin(round);
      continue;
    }
    const Stream link = levels.stream_to(step, stream);
    const int twin = levels.twin(round);
    node_barrier(stream, /*pacing=*/false);
    if (link != stream) b.order(stream, link);
    b.launch(link, "pull shard",
             Transfer{.from = levels.neighbour(-step),
                      .to = b.rank(),
                      .source = x.partial.with_rows(x.rows(twin)),
                      .target = inbox.slot(twin, round, step),
                      .dtype = x.wire});
    if (link == stream) node_barrier(stream, /*pacing=*/true);
  }
  b.launch(Stream::main, "gemm shard", Gemm{{x.product(x.rows(b.rank()))}, x.whole});
  b.order(Stream::side, Stream::main, /*pacing=*/levels.node.size == 1 || levels.links > 1);
  levels.join_links(b, Stream::main);
  b.barrier(Stream::main, /*pacing=*/true);
  inbox.add_up();
}

void tile_signal(Builder& b, const Query& query) {
  const Operands x(b, query);
  const Levels& levels = x.levels;
  const Inbox inbox(b, x, query.out_dtype);
  const FusedKernel kernel = x.kernel_by_owner(query);
  enter_fused_kernel(b, /*pacing=*/true);

  int64_t done = 0;
  std::map<Stream, int64_t> waves_seen;
  const auto follow = [&](Stream stream) {
    if (std::exchange(waves_seen[stream], done) < done) b.order(Stream::main, stream);
  };
  Wait arrived{b.shared_flag(), levels.node.size - 1};
  for (int band = 0; band < kernel.bands(); ++band) {
    // A band of several owners leaves in pieces, or nothing would leave before its end.
    constexpr int64_t most_pieces = 8;
    const Range waves{done, std::max(done, kernel.end_wave(band))};
    const int64_t pieces = x.owners_a_band() > 1 ? std::clamp<int64_t>(waves.size(), 1, most_pieces) : 1;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Range some = waves.part(piece, pieces);
      kernel.run(b, some);
      done = some.end;
      x.for_each_owner(
          kernel, band, {piece == 0 ? 0 : some.begin, done}, [&](Operands::Turn turn, const Region& tiles) {
            if (turn.step == 0) return;
            const Stream link = levels.stream_to(turn.step, Stream::side);
            follow(link);
            inbox.push(link, turn, tiles, piece + 1 == pieces ? std::optional(arrived.flag) : std::nullopt);
          });
    }
    const Operands::Turn last = x.turn((band + 1) * x.owners_a_band() - 1);
    if (last.step > 0 || last.round == 0) continue;
    follow(network_stream);
    if (arrived.count > 0) b.then(network_stream, "wait for shards", arrived);
    inbox.send_to_twin(last.round);
    arrived.flag = b.shared_flag();
  }
  if (arrived.count > 0) b.then(Stream::main, "wait for shards", arrived);
  inbox.add_up();
  leave_fused_kernel(b, Stream::main);
}

/// Where the epilogues of a node add their tiles: the owner's output, or for another node's rows its twin's buffer.
class Collectors {
 public:
  explicit Collectors(const Operands& x)
      : x_(x),
        sums_(x.b.scratch("node sums", (x.levels.twins.size - 1) * x.rows(0).size(), x.whole.n, x.b.dtype_of(x.out))) {}

  void clear() const {
    x_.b.launch(Stream::main, "clear output", Sum{{}, x_.out});
    if (!sums_.empty()) x_.b.then(Stream::main, "clear node sums", Sum{{}, sums_});
  }

  void add(const Operands::Turn& turn, const Region& tiles) const {
    const int64_t padding = (x_.rows(0).size() - tiles.rows.size()) * tiles.columns.size();
    x_.b.then(
        x_.levels.stream_to(turn.step, Stream::side), "add tiles",
        Transfer{.from = x_.b.rank(),
                 .to = x_.levels.neighbour(turn.step),
                 .source = tiles,
                 .target = place_of(turn.owner, turn.round, tiles),
                 .accumulate = true,
                 .dtype = x_.wire,
                 .mover = Mover::tma,
                 .pipelined = true,
                 .extra_bytes = x_.b.system().device.tiles ? static_cast<double>(padding) * size_of(x_.wire) : 0});
  }

  /// The rank has added all of its tiles for that node. When its neighbours have too, the sum goes to the twin.
  void send_to_twin(int round) const {
    const Levels& levels = x_.levels;
    const Flag added = x_.b.shared_flag();
    x_.b.then(Stream::side, "tiles added", Signal{everyone, added, levels.node});
    x_.b.then(network_stream, "wait for node", Wait{added, levels.node.size});
    const int twin = levels.twin(round);
    const Region rows = x_.partial.with_rows(x_.rows(twin));
    Transfer send = levels.to_twin(round, place_of(twin, round, rows), x_.out_of(twin, rows), x_.wire);
    send.accumulate = true;
    x_.b.then(network_stream, "send sum to twin", std::move(send));
  }

 private:
  Region place_of(int owner, int round, const Region& box) const {
    const Region in_shard = x_.out_of(owner, box);
    return round == 0 ? in_shard : in_shard.in(sums_).with_rows(in_shard.rows.shifted((round - 1) * x_.rows(0).size()));
  }

  const Operands& x_;
  Region sums_;
};

void epilogue(Builder& b, const Query& query) {
  const Operands x(b, query);
  const FusedKernel kernel = x.kernel_by_owner(query);
  const Collectors collectors(x);
  const Flag stored = b.local_flag();
  const int nodes = x.levels.twins.size;
  const int bands_a_node = kernel.bands() / nodes;

  collectors.clear();
  b.barrier(Stream::main);
  int spans = 0;
  int round = 1;
  for (const Range waves : kernel.even_spans(std::max(64, 2 * b.ranks()))) {
    // A tile's stores drain while the next is multiplied; the one after that must wait for them.
    if (spans >= 2) b.then(Stream::main, "wait for stores", Wait{.flag = stored, .count = spans - 1, .pacing = true});
    kernel.run(b, waves);
    b.order(Stream::main, Stream::side);
    x.levels.fork_links(b, Stream::main);
    const Range bands = kernel.bands_in(waves);
    for (auto band = static_cast<int>(bands.begin); band < bands.end; ++band) {
      x.for_each_owner(kernel, band, waves,
                       [&](Operands::Turn turn, const Region& tiles) { collectors.add(turn, tiles); });
      x.levels.join_links(b, Stream::side, /*pacing=*/kernel.end_wave(band) > waves.end);
      for (;
           round < nodes && round * bands_a_node - 1 <= band && kernel.end_wave(round * bands_a_node - 1) <= waves.end;
           ++round)
        collectors.send_to_twin(round);
    }
    b.then(Stream::side, "stored", Signal{b.rank(), stored});
    ++spans;
  }
  for (; round < nodes; ++round) collectors.send_to_twin(round);
  if (nodes > 1) b.order(network_stream, Stream::side);
  leave_fused_kernel(b, Stream::side, /*pacing=*/false);
}

void comm_warps(Builder& b, const Query& query) {
  const Operands x(b, query);
  std::vector<Range> rows(b.ranks());
  for (int owner = 0; owner < b.ranks(); ++owner) rows[owner] = x.rows(owner);
  x.reduce_in_kernel(Collective::reduce_scatter, /*sms=*/0, [&](const Channel& channel, const Region& tiles) {
    reduce_scatter_in_kernel(b, channel, tiles, rows, x.out.with_columns(tiles.columns));
  });
}

void wave_group(Builder& b, const Query& query) {
  const Operands x(b, query);
  x.in_wave_groups([&](const Channel& channel, const Region& tiles) {
    reduce_scatter(b, channel, row_blocks(b, tiles), x.out.with_columns(tiles.columns));
  });
}

}  // namespace gemm_rs
}  // namespace

Op gemm_rs_op() {
  using namespace gemm_rs;
  Op op = partial_gemm_op(Collective::reduce_scatter);
  op.name = "gemm-rs";
  op.summary = "GEMM + ReduceScatter: a rank multiplies M x N x K/W and ends with M/W rows";
  // clang-format off
  op.schedules = {
      {"serial", serial, "one GEMM, then reduce-scatter", "cuBLAS and NCCL", {"algorithm"}},
      {"chunked", chunked, "each chunk's reduce-scatter runs beside the next chunk's GEMM",
       "TransformerEngine; cuBLAS and NCCL on two streams", {"algorithm", "chunks", "sms"}},
      {"ring", ring, "a GEMM and a copy-engine pull for each peer, then a reduction", "PyTorch async-TP"},
      {"tile-signal", tile_signal, "one persistent GEMM signals the copy engine for each peer, then a reduction",
       "Triton-distributed, Kraken", {"tile"}},
      {"epilogue", epilogue, "the GEMM's own warps add tiles into their owners", "Flux, ThunderKittens, Triton-distributed on AMD", {"tile"}},
      {"comm-warps", comm_warps, "warps in every block read the sums of their rank's tiles through the switch", "vLLM",
       {"algorithm", "chunks", "tile"}},
      {"wave-group", wave_group, "one GEMM, and a reduce-scatter after each group of its waves", "FlashOverlap",
       {"algorithm", "chunks", "wave-groups", "tile", "sms"}}};
  // clang-format on
  op.preferred_schedules = {"serial", "ring", "epilogue", "tile-signal", "wave-group"};
  return op;
}

}  // namespace fusesim
