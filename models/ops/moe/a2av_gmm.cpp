#include "fusesim/models/ops/moe/a2av_gmm.hpp"

#include <cmath>

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/fused/fused_kernel.hpp"
#include "fusesim/models/ops/fused/levels.hpp"
#include "fusesim/models/ops/library_terms.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/models/ops/moe/token_exchange.hpp"
#include "fusesim/models/ops/single/grouped_gemm.hpp"

// All-to-all-v + permute + grouped GEMM, as torch_npu's npu_alltoallv_quant_gmm. The input's rows are sorted by their
// expert already. They arrive ordered by source and expert, and are multiplied ordered by expert and source.

namespace fusesim {
namespace {
namespace a2av_gmm {

float scale_of(const Builder& b, const std::vector<float>& scales) { return scales.empty() ? 1 : scales[b.rank()]; }

void multiply_shared(Builder& b, const Query& query) {
  const auto& shape = a2av_gmm_options(query).shared_weight;
  if (!shape) return;
  const GemmShape whole{query.sizes.at("tokens"), shape->columns, shape->rows};
  const Product product{b.input("mm_x", whole.m, whole.k, query.dtype),
                        b.input("mm_weight", whole.n, whole.k, query.dtype),
                        b.output("mm_y", whole.m, whole.n, query.out_dtype)};
  const float scale = scale_of(b, a2av_gmm_options(query).shared_scales);
  b.launch(Stream::main, "shared expert", Gemm{.products = {product}, .whole = whole, .scale = scale});
  b.promise(product.out, {{b.rank(), product.input, b.rank(), product.weight, scale}});
}

/// Some of each rank's experts, or one part of what each source sends to one of them.
struct Chunk {
  Range slots;
  int part = 0;
  int parts = 1;

  Range cut(Range rows) const { return rows.part(part, parts); }
};

class Operands {
 public:
  Operands(Builder& b, const Query& query)
      : b_(b),
        query_(query),
        batch_(Batch::of(*query.routing, b.placement(), /*direct=*/true)),
        slots_(batch_.routing().slots_a_rank()),
        hidden_(query.sizes.at("hidden")),
        x_(b.input("gmm_x", sent(b.rank(), b.ranks(), 0), hidden_, query.dtype)),
        weights_(b.input("gmm_weight", slots_ * query.sizes.at("n"), hidden_, query.dtype)),
        arrived_(step("alltoallv_out")),
        permuted_(step("permute_out")),
        out_(b.output("gmm_y", arrived_.rows.end, query.sizes.at("n"), query.out_dtype)) {
    if (!batch_.routing().is_symmetric()) b.break_symmetry();
    if (b.wants_promises()) promise();
  }

  int slots() const { return slots_; }

  /// Sends a chunk's rows, and waits for those that come.
  void exchange(Stream stream, const Chunk& chunk) const {
    const Range some = chunk.slots;
    const int me = b_.rank();
    const Carrier carrier{.sms = exchange_sms(query_)};
    Transfer transfer =
        exchange_transfer(b_, carrier, Mover::send_recv, b_.bytes_of(x_) * real(some.size()) / slots_ / chunk.parts);
    transfer.from = me;
    transfer.dtype = query_.dtype;
    transfer.notify = b_.shared_flag();
    for (transfer.to = 0; transfer.to < b_.ranks(); ++transfer.to) {
      transfer.source = x_.with_rows(chunk.cut({sent(me, transfer.to, some.begin), sent(me, transfer.to, some.end)}));
      transfer.target =
          arrived_.with_rows(chunk.cut({received(me, transfer.to, some.begin), received(me, transfer.to, some.end)}));
      transfer.to == 0 ? b_.launch(stream, "all-to-all-v", transfer) : b_.then(stream, "all-to-all-v", transfer);
    }
    b_.then(stream, "wait for rows", Wait{*transfer.notify, b_.ranks()});
  }

  void keep_rows() const { b_.fuse(Stream::main, "copy", Sum{{x_}, arrived_}); }

  void multiply(const Chunk& chunk) const {
    if (chunk.parts > 1) return multiply_part(chunk);
    const Range some = chunk.slots;
    const int me = b_.rank();
    Gemm gemm{.grouped = true, .scale = scale_of(b_, a2av_gmm_options(query_).scales)};
    Gather permute{arrived_, permuted_.with_rows({rows_of(some.begin).begin, rows_of(some.end - 1).end})};
    for (int64_t slot = some.begin; slot < some.end; ++slot) {
      gemm.products.push_back(product(slot));
      if (!b_.wants_promises()) continue;
      for_each_source(slot, [&](int source, Range rows) {
        const int64_t first = received(source, me, slot);
        for (int64_t row = first; row < first + rows.size(); ++row) permute.rows.push_back(static_cast<int32_t>(row));
      });
    }
    b_.launch(Stream::main, "permute", std::move(permute));
    b_.launch(Stream::main, "grouped gemm", std::move(gemm));
  }

 private:
  /// The sources' parts do not lie side by side, so each is a box of its own in the two kernels.
  void multiply_part(const Chunk& chunk) const {
    const int64_t slot = chunk.slots.begin;
    Gemm gemm{.grouped = true, .scale = scale_of(b_, a2av_gmm_options(query_).scales)};
    double bytes = 0;
    for_each_source(slot, [&](int source, Range rows) {
      Product own = product(slot);
      own.input.rows = own.out.rows = chunk.cut(rows);
      if (own.input.empty()) return;
      const Range landed = own.input.rows.shifted(received(source, b_.rank(), slot) - rows.begin);
      b_.fuse(Stream::main, "permute", Sum{{arrived_.with_rows(landed)}, own.input});
      bytes += 2 * b_.bytes_of(own.input);
      gemm.products.push_back(own);
    });
    b_.launch(Stream::main, "permute", Sum{{}, permuted_.with_rows({})}, bytes);
    b_.launch(Stream::main, "grouped gemm", std::move(gemm));
  }

  Region step(std::string_view name) const {
    const int64_t rows = batch_.rows_on(b_.rank());
    return expert_options(query_).keeps_steps ? b_.output(name, rows, hidden_, query_.dtype)
                                              : b_.scratch(name, rows, hidden_, query_.dtype);
  }

  Range rows_of(int64_t slot) const { return batch_.rows_of({b_.rank(), static_cast<int>(slot)}); }

  int64_t rows_before(int from, int to, int64_t slot) const {
    int64_t rows = 0;
    for (int index = 0; index < slot; ++index) rows += batch_.tally().rows_to(from, {to, index});
    return rows;
  }

  /// Where the rows from one rank to a slot of another begin in the sender's input; past the last rank, their number.
  int64_t sent(int from, int to, int64_t slot) const {
    if (to == b_.ranks()) return batch_.hops().empty() ? batch_.rows_on(0) : batch_.hops().front().sent(from);
    return (batch_.hops().empty() ? 0 : batch_.hops().front().at_sender(from, to).begin) + rows_before(from, to, slot);
  }

  /// The index at which the rows from `from` to a slot of `to` begin in the receiver's buffer.
  int64_t received(int from, int to, int64_t slot) const {
    return (batch_.hops().empty() ? 0 : batch_.hops().front().at_receiver(from, to).begin) +
           rows_before(from, to, slot);
  }

  /// An expert's rows are those that it receives, whatever its rank sends.
  Product product(int64_t slot) const {
    return {permuted_.with_rows(rows_of(slot)), weights_.with_rows(weights_.rows.part(slot, slots_)),
            out_.with_rows(rows_of(slot))};
  }

  void for_each_source(int64_t slot, const std::function<void(int source, Range permuted_rows)>& visit) const {
    Range rows{rows_of(slot).begin, rows_of(slot).begin};
    for (int source = 0; source < b_.ranks(); ++source) {
      rows = {rows.end, rows.end + batch_.tally().rows_to(source, {b_.rank(), static_cast<int>(slot)})};
      if (!rows.empty()) visit(source, rows);
    }
  }

  void promise() const {
    const int me = b_.rank();
    for (int slot = 0; slot < slots_; ++slot) {
      for_each_source(slot, [&](int source, Range rows) {
        const Contribution origin{source, x_.with_rows(Range{0, rows.size()}.shifted(sent(source, me, slot)))};
        b_.promise(arrived_.with_rows(Range{0, rows.size()}.shifted(received(source, me, slot))), {origin});
        b_.promise(permuted_.with_rows(rows), {origin});
      });
      const Product own = product(slot);
      b_.promise(own.out, {{me, own.input, me, own.weight, scale_of(b_, a2av_gmm_options(query_).scales)}});
    }
  }

  Builder& b_;
  const Query& query_;
  const Batch& batch_;
  int slots_;
  int64_t hidden_;
  Region x_;
  Region weights_;
  Region arrived_;
  Region permuted_;
  Region out_;
};

void serial(Builder& b, const Query& query) {
  const Operands x(b, query);
  b.ranks() == 1 ? x.keep_rows() : x.exchange(Stream::main, {{0, x.slots()}});
  x.multiply({{0, x.slots()}});
  multiply_shared(b, query);
}

/// If `chunks` exceeds the experts per rank, it must be a multiple of that number.
void by_experts(Builder& b, const Query& query, int chunks) {
  const Operands x(b, query);
  const int parts = std::max(chunks / x.slots(), 1);
  const auto chunk_at = [&](int index) {
    return Chunk{Range{0, x.slots()}.part(index / parts, chunks / parts), index % parts, parts};
  };
  const Flag arrived = b.local_flag();
  for (int chunk = 0; chunk < chunks; ++chunk) {
    x.exchange(Stream::side, chunk_at(chunk));
    b.then(Stream::side, "event", Signal{b.rank(), arrived});
  }
  multiply_shared(b, query);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    b.then(Stream::main, "wait for event", Wait{arrived, chunk + 1});
    x.multiply(chunk_at(chunk));
  }
}

/// With one expert a token, each row crosses once anyway. The steps' outputs need a row for each pick on the wire.
bool sends_tokens_once(const Builder& b, const Query& query) {
  return b.placement().nodes() > 1 && query.routing->picks() > 1 && !expert_options(query).keeps_steps;
}

/// Each row of the output is its own token's product, wherever that token has landed.
void promise_rows(Builder& b, const Batch& whole, const std::vector<const Batch*>& parts,
                  const std::vector<Region>& landed, const std::function<Product(int slot)>& product_of, float scale) {
  std::map<std::tuple<int, int64_t, int>, Region> places;
  for (size_t part = 0; part < parts.size(); ++part) {
    int64_t row = 0;
    for (const auto& [source, token, pick] : parts[part]->at_experts(b.rank()))
      places[{source, token, pick}] = landed[part].with_rows(Range{0, 1}.shifted(row++));
  }
  int64_t row = 0;
  for (const auto& [source, token, pick] : whole.at_experts(b.rank())) {
    const Product own = product_of(whole.routing().slot(source, token, pick).index);
    b.promise(own.out.with_rows(Range{0, 1}.shifted(row++)),
              {{b.rank(), places.at({source, token, pick}), b.rank(), own.weight, scale}});
  }
}

/// Across nodes the input is the tokens, before they are repeated for their experts. Each goes once to each node.
void by_tokens(Builder& b, const Query& query, int chunks) {
  const Routing& routing = *query.routing;
  const int me = b.rank();
  const int slots = routing.slots_a_rank();
  const int64_t hidden = query.sizes.at("hidden");
  const Batch& whole = Batch::of(routing, b.placement(), /*direct=*/false);
  const Region tokens = b.input("x", routing.tokens(me), hidden, query.dtype);
  const Region weights = b.input("gmm_weight", slots * query.sizes.at("n"), hidden, query.dtype);
  const Region out = b.output("gmm_y", whole.rows_on(me), query.sizes.at("n"), query.out_dtype);
  const auto product_of = [&](int slot) { return Product{{}, weights.with_rows(weights.rows.part(slot, slots)), out}; };
  const float scale = scale_of(b, a2av_gmm_options(query).scales);

  const Carrier carrier{.stream = Stream::side,
                        .relay = network_stream,
                        .direct = false,
                        .sms = query.sms.value_or(0),
                        .is_launched = false};
  const Flag arrived = b.local_flag();
  std::vector<const Batch*> parts;
  std::vector<Region> landed;
  exchange_counts(b, carrier);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    parts.push_back(&Batch::of(routing, b.placement(), /*direct=*/false, {.tokens = {chunk, chunks}}));
    landed.push_back(b.scratch("y", parts.back()->rows_on(me), hidden, query.dtype));
    dispatch(b, carrier, *parts.back(), tokens, landed.back());
    b.then(Stream::side, "event", Signal{me, arrived});
  }
  multiply_shared(b, query);

  // An expert's rows of the output are ordered by source, so each source's rows continue where its last chunk ended.
  std::map<std::pair<int, int>, int64_t> rows_done;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    Gemm gemm{.grouped = true, .scale = scale};
    for (int slot = 0; slot < slots; ++slot) {
      int64_t from = parts[chunk]->rows_of({me, slot}).begin;
      int64_t to = whole.rows_of({me, slot}).begin;
      for (int source = 0; source < b.ranks(); ++source) {
        const Range rows{0, parts[chunk]->tally().rows_to(source, {me, slot})};
        int64_t& done = rows_done[{slot, source}];
        Product product = product_of(slot);
        product.input = landed[chunk].with_rows(rows.shifted(from));
        product.out.rows = rows.shifted(to + done);
        if (!rows.empty()) gemm.products.push_back(product);
        from += rows.size();
        done += rows.size();
        to += whole.tally().rows_to(source, {me, slot});
      }
    }
    b.then(Stream::main, "wait for event", Wait{arrived, chunk + 1});
    b.launch(Stream::main, "grouped gemm", std::move(gemm));
  }
  if (b.wants_promises()) promise_rows(b, whole, parts, landed, product_of, scale);
}

void overlapped(Builder& b, const Query& query) {
  sends_tokens_once(b, query) ? by_tokens(b, query, 1) : by_experts(b, query, 1);
}

void chunked(Builder& b, const Query& query) {
  constexpr int usual_chunks = 4;
  const Routing& routing = *query.routing;
  const int64_t tokens = query.sizes.at("tokens");
  if (!sends_tokens_once(b, query)) {
    // torch_npu cuts only between experts, so their rows are cut only on request.
    const int slots = routing.slots_a_rank();
    const int64_t parts = std::clamp<int64_t>(query.chunks.value_or(1) / slots, 1, tokens);
    return by_experts(b, query, chunk_count(b, query, usual_chunks, slots * parts));
  }
  by_tokens(b, query, chunk_count(b, query, parts_that_fill_tiles(query, usual_chunks), tokens));
}

/// Few devices multiply HiFloat8. The others move it as it is, and widen it to multiply.
void widen_hif8(Query& query) {
  const Device& device = query.system->device;
  if (query.dtype != DType::hif8 || device.peak(DType::hif8) > 0 || device.peak(DType::bf16) == 0) return;
  auto system = std::make_shared<System>(*query.plain_system);
  system->device.rate.at(static_cast<size_t>(DType::hif8)) = device.rate.at(static_cast<size_t>(DType::bf16));
  query.warnings.push_back(
      fmt::format("{} has no HiFloat8 GEMM, so it is widened and multiplied in bf16", system->name));
  query.plain_system = std::move(system);
  query = with_settings(query, query.settings);
}

void read_flags(const Flags& flags, Query& query) {
  auto& options = query.options.get<A2avGmmOptions>();
  require_dimension(query, {"experts", "n"});
  if (!is_wide_float(query.out_dtype)) fail("--out-dtype: a2av-gmm writes fp16, bf16 or fp32");
  expert_options(query).dispatch = Dispatch::all_to_all;
  expert_options(query).keeps_steps = parse_yes_or_no(flags, "permute-out").value_or(false);
  options.shared_weight = parse_flag(flags, "shared-weight", [](const std::string& text) {
                            const bool has_none = lower_case(text) == "none" || text == "0" || text == "0x0";
                            return has_none ? std::nullopt : std::optional(parse_sides(text, 1 << 20));
                          }).value_or(std::nullopt);
  if (const auto scale =
          parse_flag(flags, "product-scale", [](const std::string& text) { return parse_number(text); })) {
    options.scales = options.shared_scales = std::vector(query.placement.ranks, static_cast<float>(*scale));
    if (!std::isnormal(options.scales.front())) fail("--product-scale: it must be a float other than 0");
  }
  widen_hif8(query);
}

Facts facts_of(const Query& query) {
  const auto& shared = a2av_gmm_options(query).shared_weight;
  return {{"weights", fmt::format("K {} x N {}{}", query.sizes.at("hidden"), query.sizes.at("n"),
                                  shared ? fmt::format("; shared, K {} x N {}", shared->rows, shared->columns) : "")}};
}

std::string library_terms(const Query& query, const ScheduleKind& /*unused*/, const Program& program) {
  const bool cuts_rows = query.placement.nodes() == 1 && query.chunks >= 2 * query.routing->slots_a_rank();
  return cuts_rows ? "a kernel of your own that cuts each expert's rows, with " + join(knob_terms(query, program)) : "";
}

}  // namespace a2av_gmm
}  // namespace

Op a2av_gmm_op() {
  using namespace a2av_gmm;
  return with_routing(
      {.name = "a2av-gmm",
       .summary = "all-to-all-v + permute + a quantised grouped GEMM, with a shared expert's matmul",
       .example = "--tokens 4096 --hidden 7168 --n 4096 --experts 32 --top-k 8 --dtype fp8 --shared-weight 7168x4096",
       .sizes = {"tokens", "hidden", "n", "experts", "top-k"},
       .shape_flags = {{"n"}, {"tokens"}, {"hidden"}, {"experts"}, {"top-k"}},
       .options = {{"routing"},
                   {"routing-seed"},
                   {"layer"},
                   {"group-limit"},
                   {"redundant"},
                   {"shared-weight", "KxN", "of the shared expert's matmul on the rank's tokens (default: none)"},
                   {"product-scale", "NUMBER", "the input's scale times the weights' (default 1)"},
                   {"permute-out", "yes|no", "the permuted input is an output too (default no)"}},
       .common_flags = {"out-dtype"},
       .build_for_one_rank = serial,
       .schedules =
           {{"serial", serial, "one step after another", "separate calls of PyTorch", {"sms"}},
            {"overlapped", overlapped, "the shared expert runs beside the exchange", "PyTorch on two streams", {"sms"}},
            {"chunked",
             chunked,
             "also, some experts multiply while the next ones' rows arrive",
             "torch_npu, Comet, mKernel",
             {"chunks", "sms"}}},
       .multiplies = true,
       .read_flags = read_flags,
       .describe = facts_of,
       .traits =
           [](const Query& query) {
             return Traits{.deciding_figure = grouped_efficiency_key(ExpertKernel::tuned, query.dtype)};
           },
       .library_terms = library_terms});
}

}  // namespace fusesim
