#include <cstdlib>

#include "fusesim/models/ops/fused/fused_gemm_terms.hpp"
#include "fusesim/models/ops/fused/fused_kernel.hpp"
#include "fusesim/models/ops/fused/levels.hpp"
#include "fusesim/models/ops/single/gemm.hpp"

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
  /// The region of `owner`'s input that holds the rows `some`.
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

/// Sends the rank's shard to each of its twins. Flag r counts the chunks that have come from the twin r nodes ahead.
std::vector<Flag> send_to_twins(Builder& b, const Operands& x, const Levels& levels, int chunks) {
  std::vector<Flag> crossed(levels.twins.size);
  if (levels.twins.size > 1) b.order(Stream::main, network_stream, /*pacing=*/true);
  for (int round = 1; round < levels.twins.size; ++round) {
    crossed[round] = b.shared_flag();
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Range rows = x.rows(b.rank()).part(chunk, chunks);
      Transfer send = levels.to_twin(-round, x.input(b.rank(), rows), x.gathered(rows), x.wire);
      send.notify = crossed[round];
      b.then(network_stream, "send to twin", std::move(send));
    }
  }
  return crossed;
}

/// Tells the node that the rank's twin's shard may be pulled, and returns the wait for all of the node to say so.
Wait announce_shard(Builder& b, const Levels& levels, Stream stream) {
  const Flag relayed = b.shared_flag();
  b.then(stream, "twin's shard ready", Signal{everyone, relayed, levels.node});
  return {relayed, levels.node.size};
}

void ring(Builder& b, const Query& query) {
  const Operands x(b, query);
  const Levels levels(b);
  const int me = b.rank();
  const Range own = x.rows(me);
  const bool pulls = levels.node.size > 1;

  b.barrier(Stream::main, /*pacing=*/true);
  b.launch(Stream::main, "copy own shard", Sum{{x.input(me, own)}, x.gathered(own)});
  b.barrier(Stream::main, /*pacing=*/!pulls);
  b.order(Stream::main, Stream::side, /*pacing=*/!pulls || levels.links > 1);
  levels.fork_links(b, Stream::main);
  const std::vector<Flag> crossed = send_to_twins(b, x, levels, 1);
  b.launch(Stream::main, "gemm shard", Gemm{{x.product(own)}, x.whole});

  // On two streams, one step's copy runs beside the other's GEMM, and a GEMM fills the last wave of the one before.
  Wait relayed;
  for (int turn = 1; turn < b.ranks(); ++turn) {
    const Stream stream = turn % 2 == 1 ? Stream::side : Stream::main;
    const auto [round, step] = std::div(turn, levels.node.size);
    const Range rows = x.rows(levels.rank_at(round, step));
    const Region shard = x.gathered(rows);
    if (step == 0) {
      b.then(stream, "wait for twin", Wait{crossed[round]});
      if (pulls) relayed = announce_shard(b, levels, stream);
    } else {
      const Stream link = levels.stream_to(step, stream);
      if (round > 0 && step <= std::max(levels.links, 2)) b.then(link, "wait for node", relayed);
      b.launch(link, "pull shard",
               Transfer{.from = levels.neighbour(step), .to = me, .source = shard, .target = shard, .dtype = x.wire});
      if (link != stream) b.order(link, stream);
    }
    b.launch(stream, "gemm shard", Gemm{{x.product(rows)}, x.whole});
  }

  b.order(Stream::side, Stream::main, /*pacing=*/true);
  b.barrier(Stream::main, /*pacing=*/true);
}

/// The rows of one persistent GEMM, in the order in which they arrive. It starts on the rank's own.
class Arrivals {
 public:
  Arrivals(Builder& b, const Operands& x)
      : b_(b), x_(x), bands_{x.product(x.rows(b.rank()), x.input(b.rank(), x.rows(b.rank())))}, waits_(1) {}

  /// Once `wait` has passed, these rows and all before them are there.
  void add(Range rows, const Wait& wait) {
    bands_.push_back(x_.product(rows));
    waits_.push_back(wait);
  }

  /// Chunks are padded alike, so that one row fewer moves no tile.
  void multiply(const Query& query, int moving_sms, int chunks) && {
    const FusedKernel kernel(b_, query, std::move(bands_), sms_beside(b_, moving_sms), /*persistent=*/true,
                             divide_up(x_.rows(0).size(), chunks));
    int64_t done = 0;
    size_t awaited = 0;
    for (int band = 1; band < kernel.bands(); ++band) {
      const int64_t needed_from = kernel.first_wave(band);
      const Wait& wait = waits_[band];
      if (band + 1 < kernel.bands() && kernel.first_wave(band + 1) == needed_from) continue;
      if (awaited > 0 && wait.flag == waits_[awaited].flag && wait.count == waits_[awaited].count) continue;
      kernel.run(b_, {done, needed_from});
      b_.then(Stream::main, "wait for shard", wait);
      done = needed_from;
      awaited = band;
    }
    kernel.run(b_, {done, kernel.waves()});
    leave_fused_kernel(b_, Stream::main);
  }

 private:
  Builder& b_;
  const Operands& x_;
  std::vector<Product> bands_;
  std::vector<Wait> waits_;
};

/// `mover` pulls the shards of the rank's node, and then those that its neighbours got from their twins.
void pull_beside_kernel(Builder& b, const Query& query, Mover mover, int moving_sms) {
  const Operands x(b, query);
  const Levels levels(b);
  const int chunks = chunk_count(b, query, 1, x.rows(0).size());
  const bool pulls = levels.node.size > 1;
  enter_fused_kernel(b, /*pacing=*/!pulls);
  b.order(Stream::main, Stream::side, /*pacing=*/!pulls);
  const std::vector<Flag> crossed = send_to_twins(b, x, levels, chunks);

  Arrivals arrivals(b, x);
  Wait arrived{b.local_flag(), 0};
  for (int turn = 1; turn < b.ranks(); ++turn) {
    const auto [round, step] = std::div(turn, levels.node.size);
    const int owner = levels.rank_at(round, step);
    if (round > 0 && step == 1) b.then(Stream::side, "wait for node", announce_shard(b, levels, Stream::side));
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Range rows = x.rows(owner).part(chunk, chunks);
      ++arrived.count;
      arrivals.add(rows, arrived);
      if (step == 0) {
        b.then(Stream::side, "wait for twin", Wait{crossed[round], chunk + 1});
        b.then(Stream::side, "event", Signal{b.rank(), arrived.flag});
        continue;
      }
      const Transfer pull{.from = levels.neighbour(step),
                          .to = b.rank(),
                          .source = round == 0 ? x.input(owner, rows) : x.gathered(rows),
                          .target = x.gathered(rows),
                          .notify = arrived.flag,
                          .dtype = x.wire,
                          .mover = mover,
                          .sms = moving_sms};
      mover == Mover::copy_engine ? b.launch(Stream::side, "pull shard", pull)
                                  : b.then(Stream::side, "pull shard", pull);
    }
  }
  std::move(arrivals).multiply(query, moving_sms, chunks);
}

/// Each rank writes its shard to all of its node at once, chunk by chunk, and then its twins'. Through a switch that
/// multicasts, a shard leaves its rank once. On a mesh it fills all links.
void push_beside_kernel(Builder& b, const Query& query, Mover mover, int moving_sms) {
  constexpr int64_t least_rows = 128;
  const bool multicasts = mover == Mover::multimem;
  const int64_t usual_chunks = multicasts ? 8 : 1;
  const Operands x(b, query);
  const Levels levels(b);
  const int64_t shard_rows = x.rows(0).size();
  const int chunks = chunk_count(
      b, query, static_cast<int>(std::clamp<int64_t>(divide_up(shard_rows, least_rows), 1, usual_chunks)), shard_rows);
  enter_fused_kernel(b, /*pacing=*/true);
  b.order(Stream::main, Stream::side, /*pacing=*/true);
  const std::vector<Flag> crossed = send_to_twins(b, x, levels, chunks);

  Arrivals arrivals(b, x);
  const std::string verb = multicasts ? "multicast" : "push";
  for (int round = 0; round < levels.twins.size; ++round) {
    const std::string label = verb + (round == 0 ? " shard" : " twin's shard");
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const auto rows = [&](int step) { return x.rows(levels.rank_at(round, step)).part(chunk, chunks); };
      const Wait landed{b.shared_flag(), levels.node.size};
      if (round > 0) b.then(Stream::side, "wait for twin", Wait{crossed[round], chunk + 1});
      const Transfer push{.from = b.rank(),
                          .to = everyone,
                          .source = round == 0 ? x.input(b.rank(), rows(0)) : x.gathered(rows(0)),
                          .target = x.gathered(rows(0)),
                          .notify = landed.flag,
                          .dtype = x.wire,
                          .group = levels.node,
                          .mover = mover,
                          .sms = moving_sms,
                          .pipelined = true};
      mover == Mover::copy_engine ? b.launch(Stream::side, label, push) : b.then(Stream::side, label, push);
      for (int step = round == 0 ? 1 : 0; step < levels.node.size; ++step) arrivals.add(rows(step), landed);
    }
  }
  std::move(arrivals).multiply(query, moving_sms, chunks);
}

/// The topology decides how the shards travel. One copy engine has one link at a time, so it serves the peers in turn.
void gather_beside_kernel(Builder& b, const Query& query, Mover mover, int moving_sms) {
  const Levels levels(b);
  const bool by_engines = mover == Mover::copy_engine;
  if (!by_engines && uses_multimem(b, levels)) return push_beside_kernel(b, query, Mover::multimem, moving_sms);
  const bool fills_a_mesh = levels.links > 1 && (!by_engines || b.system().device.copy_engines > 1);
  (fills_a_mesh ? push_beside_kernel : pull_beside_kernel)(b, query, mover, moving_sms);
}

void tile_signal(Builder& b, const Query& query) { gather_beside_kernel(b, query, Mover::copy_engine, 0); }

void comm_sms(Builder& b, const Query& query) {
  gather_beside_kernel(b, query, Mover::tma,
                       communicating_sms(b, query, /*only_multicasts=*/uses_multimem(b, Levels(b))));
}

void comm_warps(Builder& b, const Query& query) { gather_beside_kernel(b, query, Mover::tma, 0); }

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

/// The tile of row-tile is the rows that a rank sends at a time.
std::optional<std::vector<Tile>> row_tiles(const Query& query, const ScheduleKind& kind) {
  if (kind.name != "row-tile") return std::nullopt;
  constexpr int64_t most_rows = 65536;
  const int64_t shard_rows = divide_up(query.shape().m, query.placement.ranks);
  std::vector<Tile> tiles;
  for (int64_t rows = 16; rows < 2 * shard_rows && rows <= most_rows; rows *= 2) tiles.push_back({rows, 256});
  return tiles;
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
      .common_flags = {"out-dtype", "comm-dtype", "algorithm", "measured"},
      .parts = parts,
      .build_for_one_rank = whole_gemm,
      // clang-format off
          .schedules = {
              {"serial", serial, "all-gather, then one GEMM", "cuBLAS and NCCL", {"algorithm"}},
              {"chunked", chunked, "each chunk's GEMM runs beside the next chunk's all-gather",
               "cuBLAS and NCCL on two streams", {"algorithm", "chunks", "sms"}},
              {"ring", ring, "a copy-engine pull and a GEMM for each peer, on two streams", "PyTorch async-TP"},
              {"tile-signal", tile_signal, "one persistent GEMM whose tiles wait for the copy engine's flags",
               "Flux, Triton-distributed, Kraken", {"chunks", "tile"}},
              {"comm-sms", comm_sms, "some SMs multicast or fetch the shards while the rest multiply",
               "ThunderKittens, mKernel, Iris, PTO", {"chunks", "tile", "sms"}},
              {"comm-warps", comm_warps, "warps in every block of the GEMM do that, with no SM set aside",
               "JAX's Pallas kernel", {"chunks", "tile"}},
              {"row-tile", row_tile, "for each 8 rows: clear, barrier, put to every peer, wait, multiply",
               "PyPTO on Ascend", {"tile"}, /*only_on_ascend=*/true}},
      // clang-format on
      .own_schedules_fix = std::vector<std::string>{},
      .describe = describe_levels,
      .preferred_schedules = {"serial", "ring", "tile-signal", "comm-sms"},
      .own_tiles = row_tiles,
      .library_terms = fused_gemm_terms};
}

}  // namespace fusesim
