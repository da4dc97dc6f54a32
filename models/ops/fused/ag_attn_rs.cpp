#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/fused/fused_kernel.hpp"
#include "fusesim/models/ops/single/grouped_gemm.hpp"

// The output projections after latent attention. The gathered input is [batch, head, position, lora-rank]. Each head is
// projected up, the heads of a token are joined and projected to the hidden size, and each rank ends with the sum for
// its tokens.

namespace fusesim {
namespace {
namespace ag_attn_rs {

class Operands {
 public:
  Operands(Builder& b, const Query& query)
      : b_(b),
        seq_(query.sizes.at("seq")),
        heads_(query.sizes.at("heads")),
        value_(query.sizes.at("value-dim")),
        tokens_{0, query.sizes.at("batch") * seq_},
        whole_{tokens_.end, query.sizes.at("hidden"), heads_ * value_},
        input_(b.input("input", rows(b.rank()).size(), query.sizes.at("lora-rank"), query.dtype)),
        up_(b.weight("w_lora", whole_.k, input_.columns.end, query.dtype)),
        weight_(b.weight("w_out", whole_.n, whole_.k, query.dtype)),
        out_(b.output("out", b.shard(tokens_, b.rank()).size(), whole_.n, query.dtype)),
        gathered_(b.scratch("gathered", tokens_.end * heads_, input_.columns.end, query.dtype)),
        values_(b.scratch("values", tokens_.end, whole_.k, query.dtype)),
        partial_(b.scratch("partial", tokens_.end, whole_.n, query.dtype)) {
    if (b.wants_promises()) promise();
  }

  /// All-gathers part `chunk` of `chunks` of each rank's input.
  void gather(const Channel& channel, int chunk, int chunks) const {
    const auto part = [&](int owner) { return rows(owner).part(chunk, chunks); };
    all_gather(b_, channel, input_.with_rows(part(b_.rank()).shifted(-rows(b_.rank()).begin)),
               [&](int owner) { return gathered_.with_rows(part(owner)); });
  }

  /// Runs one batched GEMM for the sequences in part `chunk` of `chunks` of each rank's input.
  void project_heads(int chunk, int chunks) const {
    const Range batch{0, tokens_.end / seq_};
    Gemm gemm{.grouped = true};
    for (int64_t head = 0; head < heads_; ++head) {
      for (int owner = 0; owner < b_.ranks(); ++owner) {
        const Range some = batch.part(owner, b_.ranks()).part(chunk, chunks);
        for (int64_t sequence = some.begin; sequence < some.end; ++sequence)
          gemm.products.push_back(head_product(sequence, head));
      }
    }
    b_.launch(Stream::main, "project heads", std::move(gemm));
  }

  void project_out(int chunk, int chunks) const {
    Gemm gemm{.whole = whole_};
    for (int owner = 0; owner < b_.ranks(); ++owner) {
      const Range some = b_.shard(tokens_, owner).part(chunk, chunks);
      gemm.products.push_back({values_.with_rows(some), weight_, partial_.with_rows(some)});
    }
    if (chunks == 1) gemm.products = {{values_, weight_, partial_}};
    b_.launch(Stream::main, "project out", std::move(gemm));
  }

  void reduce(const Channel& channel, int chunk, int chunks) const {
    reduce_scatter(
        b_, channel, [&](int owner) { return partial_.with_rows(b_.shard(tokens_, owner).part(chunk, chunks)); },
        out_.with_rows(out_.rows.part(chunk, chunks)));
  }

  void alone() const {
    b_.fuse(Stream::main, "copy", Sum{{input_}, gathered_});
    project_heads(0, 1);
    project_out(0, 1);
    b_.fuse(Stream::main, "copy", Sum{{partial_}, out_});
  }

 private:
  Range rows(int owner) const { return b_.shard({0, tokens_.end * heads_}, owner); }

  Product head_product(int64_t sequence, int64_t head) const {
    const Range columns = Range{0, value_}.shifted(head * value_);
    return {gathered_.with_rows(Range{0, seq_}.shifted((sequence * heads_ + head) * seq_)),
            up_.with_rows(columns),
            {values_.buffer, Range{0, seq_}.shifted(sequence * seq_), columns}};
  }

  void promise() const {
    std::vector<Contribution> all;
    for (int owner = 0; owner < b_.ranks(); ++owner) {
      b_.promise(gathered_.with_rows(rows(owner)), {{owner, input_.with_rows({0, rows(owner).size()})}});
      all.push_back({owner, values_.with_rows(b_.shard(tokens_, b_.rank())), owner, weight_});
    }
    b_.promise(out_, std::move(all));
    for (int64_t index = 0; index < tokens_.end / seq_ * heads_; ++index) {
      const Product product = head_product(index / heads_, index % heads_);
      b_.promise(product.out, {{b_.rank(), product.input, b_.rank(), product.weight}});
    }
  }

  Builder& b_;
  int64_t seq_;
  int64_t heads_;
  int64_t value_;
  Range tokens_;
  GemmShape whole_;
  Region input_;
  Region up_;
  Region weight_;
  Region out_;
  Region gathered_;
  Region values_;
  Region partial_;
};

Channel channel_of(const Query& query, Stream stream) {
  return {.stream = stream, .algorithm = query.algorithm, .dtype = query.dtype, .sms = query.sms, .tile = query.tile};
}

void serial(Builder& b, const Query& query) {
  const Operands x(b, query);
  x.gather(channel_of(query, Stream::main), 0, 1);
  x.project_heads(0, 1);
  x.project_out(0, 1);
  x.reduce(channel_of(query, Stream::main), 0, 1);
}

/// The all-gather is chunked too, if each chunk of each rank holds whole sequences.
void chunked(Builder& b, const Query& query) {
  const Operands x(b, query);
  const int64_t batch = query.sizes.at("batch");
  const int chunks = chunk_count(b, query, 2, divide_up(batch * query.sizes.at("seq"), b.ranks()));
  const int gathers = batch % (int64_t{b.ranks()} * chunks) == 0 ? chunks : 1;
  const Channel channel = channel_of(query, Stream::side);
  const Flag gathered = b.local_flag();
  for (int chunk = 0; chunk < gathers; ++chunk) {
    x.gather(channel, chunk, gathers);
    b.then(Stream::side, "event", Signal{b.rank(), gathered});
  }
  for (int chunk = 0; chunk < chunks; ++chunk) {
    if (chunk < gathers) {
      b.then(Stream::main, "wait for event", Wait{gathered, chunk + 1});
      x.project_heads(chunk, gathers);
    }
    x.project_out(chunk, chunks);
    b.order(Stream::main, Stream::side);
    x.reduce(channel, chunk, chunks);
  }
}

void read_flags(const Flags& /*unused*/, Query& query) {
  constexpr int64_t most_products = 1 << 18;
  require_dimension(query, {"batch", "seq", "heads"});
  require_dimension(query, {"heads", "value-dim"});
  if (query.sizes.at("batch") * query.sizes.at("heads") > most_products)
    fail("--batch x --heads is too large; the limit is {}", most_products);
  if (!is_wide_float(query.dtype)) fail("--dtype: ag-attn-rs takes fp32, fp16 or bf16");
}

Facts facts_of(const Query& query) {
  const auto size = [&](const char* name) { return query.sizes.at(name); };
  const int64_t tokens = size("batch") * size("seq");
  const auto bytes = [&](int64_t rows, int64_t columns) {
    return format_bytes(static_cast<double>(rows) * static_cast<double>(columns) * size_of(query.dtype));
  };
  return {{"all-gather", bytes(tokens * size("heads"), size("lora-rank"))},
          {"per rank",
           fmt::format("{} of M {} x N {} x K {}, then M {} x N {} x K {}", size("heads"), tokens, size("value-dim"),
                       size("lora-rank"), tokens, size("hidden"), size("heads") * size("value-dim"))},
          {"reduce-scatter", bytes(tokens, size("hidden"))}};
}

}  // namespace ag_attn_rs
}  // namespace

Op ag_attn_rs_op() {
  using namespace ag_attn_rs;
  return {.name = "ag-attn-rs",
          .summary = "AllGather + latent attention's two output projections + ReduceScatter",
          .example = "--batch 16 --seq 256 --heads 16 --lora-rank 512 --value-dim 128 --hidden 7168",
          .sizes = {"batch", "seq", "heads", "lora-rank", "value-dim", "hidden"},
          .shape_flags = {{"batch"},
                          {"seq"},
                          {"heads"},
                          {"lora-rank", "WIDTH", "of a head before its up-projection"},
                          {"value-dim", "WIDTH", "of a head's values"},
                          {"hidden"}},
          .common_flags = {"algorithm"},
          .build_for_one_rank = [](Builder& b, const Query& query) { Operands(b, query).alone(); },
          .schedules = {{"serial", serial, "one step after another", "PyPTO", {"algorithm", "tile", "sms"}},
                        {"chunked",
                         chunked,
                         "each chunk's GEMMs run beside the other chunks' collectives",
                         "cuBLAS and NCCL on two streams",
                         {"algorithm", "chunks", "tile", "sms"}}},
          .multiplies = true,
          .serial_collective = Collective::all_gather,
          .read_flags = read_flags,
          .describe = facts_of,
          .traits =
              [](const Query& query) {
                return Traits{.deciding_figure = grouped_efficiency_key(ExpertKernel::tuned, query.dtype)};
              }};
}

}  // namespace fusesim
