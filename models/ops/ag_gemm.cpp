#include "fusesim/models/ops/collectives.hpp"
#include "fusesim/models/ops/fused_kernel.hpp"

// AllGather + GEMM. Each rank holds M/W rows of the input and N/W rows of the weight, and multiplies all of the input
// by its weight.

namespace fusesim {
namespace {
namespace ag_gemm {

class Operands {
 public:
  Operands(Builder& b, const Query& query)
      : whole{query.shape().m, b.shard({0, query.shape().n}, b.rank()).size(), query.shape().k},
        wire(query.comm_dtype.value_or(query.dtype)),
        b_(b),
        input_(b.input("input", rows(b.rank()).size(), whole.k, query.dtype)),
        weight_(b.input("weight", whole.n, whole.k, query.dtype)),
        out_(b.output("out", whole.m, whole.n, query.out_dtype)),
        gathered_(b.scratch("gathered", whole.m, whole.k, query.dtype)) {
    for (int owner = 0; b.wants_promises() && owner < b.ranks(); ++owner) {
      b.promise(out_.with_rows(rows(owner)), {{owner, input(owner, rows(owner)), b.rank(), weight_}});
    }
  }

  /// The rows that `owner` holds. Rows are always counted over all ranks.
  Range rows(int owner) const { return b_.shard({0, whole.m}, owner); }
  /// Some of those rows, in their owner's input.
  Region input(int owner, Range some) const { return input_.with_rows(some.shifted(-rows(owner).begin)); }
  Region gathered(Range some) const { return gathered_.with_rows(some); }

  /// Multiplies rows that lie in `source`.
  Product product(Range some, const Region& source) const { return {source, weight_, out_.with_rows(some)}; }
  Product product(Range some) const { return product(some, gathered(some)); }

  GemmShape whole;
  DType wire;

 private:
  Builder& b_;
  Region input_;
  Region weight_;
  Region out_;
  Region gathered_;
};

void serial(Builder& b, const Query& query) {
  const Operands x(b, query);
  all_gather(b, {Stream::main, query.algorithm, x.wire}, x.input(b.rank(), x.rows(b.rank())),
             [&](int owner) { return x.gathered(x.rows(owner)); });
  b.launch(Stream::main, "gemm", Gemm{{x.product({0, x.whole.m})}, x.whole});
}

void chunked(Builder& b, const Query& query) {
  const Operands x(b, query);
  const int chunks = chunk_count(b, query, 4, x.rows(0).size());
  if (query.sms) communicating_sms(b, query);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const auto rows = [&](int owner) { return x.rows(owner).part(chunk, chunks); };
    all_gather(b, {Stream::side, query.algorithm, x.wire, query.sms}, x.input(b.rank(), rows(b.rank())),
               [&](int owner) { return x.gathered(rows(owner)); });
    b.order(Stream::side, Stream::main);
    Gemm gemm{.whole = x.whole};
    for (int owner = 0; owner < b.ranks(); ++owner) gemm.products.push_back(x.product(rows(owner)));
    b.launch(Stream::main, "gemm chunk", std::move(gemm));
  }
}

void ring(Builder& b, const Query& query) {
  const Operands x(b, query);
  const int me = b.rank();
  const Range own = x.rows(me);

  b.barrier(Stream::main, /*pacing=*/true);
  b.launch(Stream::main, "copy own shard", Sum{{x.input(me, own)}, x.gathered(own)});
  b.barrier(Stream::main);
  b.order(Stream::main, Stream::side);
  b.launch(Stream::main, "gemm shard", Gemm{{x.product(own)}, x.whole});

  // On two streams, one step's copy runs beside the other's GEMM, and a GEMM fills the last wave of the one before.
  for (int step = 1; step < b.ranks(); ++step) {
    const Stream stream = step % 2 == 1 ? Stream::side : Stream::main;
    const Range rows = x.rows(b.partner(step));
    const Region shard = x.gathered(rows);
    b.launch(stream, "pull shard",
             Transfer{.from = b.partner(step), .to = me, .source = shard, .target = shard, .dtype = x.wire});
    b.launch(stream, "gemm shard", Gemm{{x.product(rows)}, x.whole});
  }

  b.order(Stream::side, Stream::main, /*pacing=*/true);
  b.barrier(Stream::main, /*pacing=*/true);
}

/// One persistent GEMM that starts on the local rows, while `mover` pulls the others and raises a flag for each band.
void pull_beside_kernel(Builder& b, const Query& query, Mover mover, int moving_sms) {
  const Operands x(b, query);
  const int me = b.rank();
  const int chunks = chunk_count(b, query, 1, x.rows(0).size());
  const Flag arrived = b.local_flag();

  std::vector<Product> bands{x.product(x.rows(me), x.input(me, x.rows(me)))};
  b.barrier(Stream::side);
  for (int step = 1; step < b.ranks(); ++step) {
    const int owner = b.partner(step);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Range rows = x.rows(owner).part(chunk, chunks);
      const Transfer pull{.from = owner,
                          .to = me,
                          .source = x.input(owner, rows),
                          .target = x.gathered(rows),
                          .notify = arrived,
                          .dtype = x.wire,
                          .mover = mover,
                          .sms = moving_sms};
      if (mover == Mover::copy_engine) {
        b.launch(Stream::side, "pull shard", pull);
      } else {
        b.then(Stream::side, "pull shard", pull);
      }
      bands.push_back(x.product(rows));
    }
  }

  const FusedKernel kernel(b, query, std::move(bands), b.system().device.sms - moving_sms, /*persistent=*/true);
  int64_t done = 0;
  for (int band = 1; band < kernel.bands(); ++band) {
    const int64_t needed_from = kernel.first_wave(band);
    if (band + 1 < kernel.bands() && kernel.first_wave(band + 1) == needed_from) continue;
    kernel.run(b, {done, needed_from});
    b.then(Stream::main, "wait for shard", Wait{arrived, band});
    done = needed_from;
  }
  kernel.run(b, {done, kernel.waves()});
}

void tile_signal(Builder& b, const Query& query) { pull_beside_kernel(b, query, Mover::copy_engine, 0); }

void comm_sms(Builder& b, const Query& query) { pull_beside_kernel(b, query, Mover::tma, communicating_sms(b, query)); }

void row_tile(Builder& b, const Query& query) {
  const Operands x(b, query);
  const int me = b.rank();
  const int64_t tile_rows = query.tile ? query.tile->rows : 8;
  b.knob("tile", std::to_string(tile_rows) + " rows");
  const Region window = b.scratch("window", b.ranks() * tile_rows, x.whole.k, query.dtype);

  for (int64_t first = 0; first < x.rows(0).size(); first += tile_rows) {
    const auto rows = [&](int owner) {
      const Range all = x.rows(owner);
      return Range{std::min(all.begin + first, all.end), std::min(all.begin + first + tile_rows, all.end)};
    };
    const auto slot = [&](int owner) {
      return window.with_rows(Range{0, rows(owner).size()}.shifted(owner * tile_rows));
    };

    b.launch(Stream::main, "clear window", Sum{{}, window});
    b.barrier(Stream::main);
    const Flag arrived = b.shared_flag();
    b.launch(Stream::main, "put rows",
             Transfer{.from = me,
                      .to = everyone,
                      .source = x.input(me, rows(me)),
                      .target = slot(me),
                      .notify = arrived,
                      .dtype = x.wire,
                      .mover = Mover::tma});
    b.then(Stream::main, "wait for rows", Wait{arrived, b.ranks()});
    Gemm gemm{.whole = x.whole};
    for (int owner = 0; owner < b.ranks(); ++owner) gemm.products.push_back(x.product(rows(owner), slot(owner)));
    b.launch(Stream::main, "gemm rows", std::move(gemm));
  }
}

Parts parts(const Query& query) {
  const auto [m, n, k] = query.shape();
  const double bytes = static_cast<double>(m * k) * size_of(query.comm_dtype.value_or(query.dtype));
  return {GemmShape{m, divide_up(n, query.placement.ranks), k},
          CollectiveCall{Collective::all_gather, query.placement, bytes}};
}

}  // namespace ag_gemm
}  // namespace

Op ag_gemm_op() {
  using namespace ag_gemm;
  return {
      .name = "ag-gemm",
      .summary = "AllGather + GEMM: a rank holds M/W rows and multiplies M x N/W x K",
      .example = "--ranks 8 --m 8192 --n 57344 --k 8192",
      .sizes = {"m", "n", "k"},
      .flags = {"out-dtype", "comm-dtype", "algorithm", "measured"},
      .parts = parts,
      .build_for_one_rank = gemm_op().build_for_one_rank,
      // clang-format off
          .schedules = {
              {"serial", serial, "all-gather, then one GEMM", "cuBLAS and NCCL", {"algorithm"}},
              {"chunked", chunked, "each chunk's GEMM runs beside the next chunk's all-gather",
               "cuBLAS and NCCL on two streams", {"algorithm", "chunks", "sms"}},
              {"ring", ring, "a copy-engine pull and a GEMM for each peer, on two streams", "PyTorch async-TP"},
              {"tile-signal", tile_signal, "one persistent GEMM whose tiles wait for the copy engine's flags",
               "Flux, Triton-distributed, Kraken", {"chunks", "tile"}},
              {"comm-sms", comm_sms, "some SMs fetch the shards while the rest multiply",
               "ThunderKittens, Triton-distributed", {"chunks", "tile", "sms"}},
              {"row-tile", row_tile, "for each 8 rows: clear, barrier, put to every peer, wait, multiply",
               "PyPTO on Ascend", {"tile"}, /*only_on_ascend=*/true}}};
  // clang-format on
}

}  // namespace fusesim
