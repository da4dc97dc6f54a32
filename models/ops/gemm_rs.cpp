#include "fusesim/models/ops/partial_gemm.hpp"

// GEMM + ReduceScatter. Each rank multiplies M x N x K/W, and ends with M/W rows of the sum.

namespace fusesim {
namespace {
namespace gemm_rs {

struct Operands : PartialGemm {
  Operands(Builder& builder, const Query& query)
      : PartialGemm(builder, query), b(builder), out(output(rows(b.rank()))) {}

  /// The rows of the sum that `owner` ends with.
  Range rows(int owner) const { return b.shard({0, whole.m}, owner); }

  /// Where a box of the sum lies in its owner's output.
  Region out_of(int owner, const Region& box) const {
    return {out.buffer, box.rows.shifted(-rows(owner).begin), box.columns};
  }

  /// The products for the next rank's rows first and the own ones last, so that no two ranks send to the same one.
  std::vector<Product> bands_by_owner() const {
    std::vector<Product> bands;
    for (int step = 1; step <= b.ranks(); ++step) bands.push_back(product(rows(b.partner(step))));
    return bands;
  }

  Builder& b;
  Region out;
};

/// A slot on each rank for every peer's part of its rows.
class Inbox {
 public:
  Inbox(Builder& b, const Operands& x, DType dtype)
      : x_(x), slots_(b.scratch("inbox", (b.ranks() - 1) * x.out.rows.size(), x.whole.n, dtype)) {}

  /// On `owner`, for the rank that lies `step` places before it.
  Region slot(int owner, int step) const {
    const int64_t rows = x_.rows(owner).size();
    return slots_.with_rows({(step - 1) * rows, step * rows});
  }

  void add_up(Builder& b) const {
    Sum sum{{x_.partial.with_rows(x_.rows(b.rank()))}, x_.out};
    for (int step = 1; step < b.ranks(); ++step) sum.terms.push_back(slot(b.rank(), step));
    b.launch(Stream::main, "add up", std::move(sum));
  }

 private:
  const Operands& x_;
  Region slots_;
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
  const Inbox inbox(b, x, query.out_dtype);
  const int me = b.rank();

  b.barrier(Stream::main, /*pacing=*/true);
  b.order(Stream::main, Stream::side, /*pacing=*/true);
  // The first step's GEMM must get the SMs first. PyTorch sees to that with a short sleep on the other stream.
  b.order(Stream::side, Stream::main, /*pacing=*/true);
  for (int step = 1; step < b.ranks(); ++step) {
    const Stream stream = step % 2 == 1 ? Stream::side : Stream::main;
    b.launch(stream, "gemm shard", Gemm{{x.product(x.rows(b.partner(step)))}, x.whole});
    b.barrier(stream);
    b.launch(stream, "pull shard",
             Transfer{.from = b.partner(-step),
                      .to = me,
                      .source = x.partial.with_rows(x.rows(me)),
                      .target = inbox.slot(me, step),
                      .dtype = x.wire});
    b.barrier(stream, /*pacing=*/true);
  }
  b.launch(Stream::main, "gemm shard", Gemm{{x.product(x.rows(me))}, x.whole});
  b.order(Stream::side, Stream::main);
  b.barrier(Stream::main, /*pacing=*/true);
  inbox.add_up(b);
}

void tile_signal(Builder& b, const Query& query) {
  const Operands x(b, query);
  const Inbox inbox(b, x, query.out_dtype);
  const FusedKernel kernel(b, query, x.bands_by_owner(), b.system().device.sms, /*persistent=*/true);
  const Flag arrived = b.shared_flag();

  b.barrier(Stream::side, /*pacing=*/true);
  int64_t done = 0;
  for (int step = 1; step < b.ranks(); ++step) {
    if (const int64_t ready = kernel.end_wave(step - 1); ready > done) {
      kernel.run(b, {done, ready});
      b.order(Stream::main, Stream::side);
      done = ready;
    }
    const int owner = b.partner(step);
    b.launch(Stream::side, "push shard",
             Transfer{.from = b.rank(),
                      .to = owner,
                      .source = x.partial.with_rows(x.rows(owner)),
                      .target = inbox.slot(owner, step),
                      .notify = arrived,
                      .dtype = x.wire});
  }
  kernel.run(b, {done, kernel.waves()});
  b.then(Stream::main, "wait for shards", Wait{arrived, b.ranks() - 1});
  inbox.add_up(b);
}

void epilogue(Builder& b, const Query& query) {
  const Operands x(b, query);
  const FusedKernel kernel(b, query, x.bands_by_owner(), b.system().device.sms, /*persistent=*/true);
  const Flag stored = b.local_flag();

  b.launch(Stream::side, "clear output", Sum{{}, x.out});
  b.order(Stream::side, Stream::main, /*pacing=*/true);
  b.barrier(Stream::side);
  int spans = 0;
  for (const Range waves : kernel.even_spans(std::max(64, 2 * b.ranks()))) {
    // A tile's stores drain while the next is multiplied; the one after that must wait for them.
    if (spans >= 2) b.then(Stream::main, "wait for stores", Wait{.flag = stored, .count = spans - 1, .pacing = true});
    kernel.run(b, waves);
    b.order(Stream::main, Stream::side);
    const Range bands = kernel.bands_in(waves);
    for (auto band = static_cast<int>(bands.begin); band < bands.end; ++band) {
      const int owner = b.partner(band + 1);
      const Region tiles = kernel.output_of(band, waves);
      b.then(Stream::side, "add tiles",
             Transfer{.from = b.rank(),
                      .to = owner,
                      .source = tiles,
                      .target = x.out_of(owner, tiles),
                      .accumulate = true,
                      .dtype = x.wire,
                      .mover = Mover::tma,
                      .pipelined = true});
    }
    b.then(Stream::side, "stored", Signal{b.rank(), stored});
    ++spans;
  }
  b.barrier(Stream::side);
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
      {"epilogue", epilogue, "the GEMM's own warps add tiles into their owners", "Flux, ThunderKittens", {"tile"}},
      {"wave-group", wave_group, "one GEMM, and a reduce-scatter after each group of its waves", "FlashOverlap",
       {"algorithm", "chunks", "wave-groups", "tile", "sms"}}};
  // clang-format on
  return op;
}

}  // namespace fusesim
