#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/moe/exchange_time.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/models/ops/moe/token_exchange.hpp"

// The two halves of an MoE layer's communication, each as an op. A rank's `y` holds its experts' rows, ordered by
// expert, source rank, token and pick.

namespace fusesim {
namespace {
namespace moe_exchange {

void build_dispatch(Builder& b, const Query& query) {
  const Carrier carrier = carrier_of(query, /*is_in_a_layer=*/false);
  const Batch& batch = Batch::of(*query.routing, b.placement(), carrier.direct);
  const Region x = b.input("x", batch.tokens(b.rank()).end, query.sizes.at("hidden"), query.dtype);
  dispatch(b, carrier, batch, x, b.output("y", batch.rows_on(b.rank()), x.columns.end, query.dtype));
}

Region row_of(const Region& region, int64_t row) { return region.with_rows({row, row + 1}); }

/// Outputs PyPTO's intermediate results: the returned rows by token and pick, those rows times their gates, and the
/// shared expert's rows.
void keep_steps(Builder& b, const Batch& batch, const Region& y, const Returned& returned) {
  const Routing& routing = batch.routing();
  const int top_k = routing.request().top_k;
  const int64_t tokens = routing.tokens(b.rank());
  Gather plain{returned.rows, b.output("moe_y", tokens * top_k, y.columns.end, b.dtype_of(y))};
  Gather scaled{returned.rows, b.output("scaled_moe_y", tokens * top_k, y.columns.end, DType::fp32)};
  Gather shared{returned.rows, b.output("share_y", routing.picks() > top_k ? tokens : 0, y.columns.end, b.dtype_of(y))};
  if (!b.wants_promises()) return;
  for (Gather* gather : {&plain, &scaled, &shared}) gather->rows.assign(gather->out.rows.end, Gather::no_row);
  scaled.factors.resize(scaled.rows.size());
  for (int32_t row = 0; row < std::ssize(returned.contents); ++row) {
    const auto [source, token, pick] = returned.contents[row];
    (pick == top_k ? shared.rows[token] : plain.rows[token * top_k + pick]) = row;
  }
  scaled.rows = plain.rows;
  for (const auto& [own, slot, row] : batch.landings(b.rank())) {
    const int64_t at = own.token * top_k + own.pick;
    b.promise(own.pick == top_k ? row_of(shared.out, own.token) : row_of(plain.out, at), {{slot.rank, row_of(y, row)}});
    if (own.pick == top_k) continue;
    scaled.factors[at] = routing.gate(b.rank(), own.token, own.pick);
    b.promise(row_of(scaled.out, at), {{.rank = slot.rank, .input = row_of(y, row), .factor = scaled.factors[at]}});
  }
  for (Gather* gather : {&plain, &scaled, &shared}) b.fuse(Stream::main, "keep step", std::move(*gather));
}

void build_combine(Builder& b, const Query& query) {
  const Carrier carrier = carrier_of(query, /*is_in_a_layer=*/false);
  const Batch& batch = Batch::of(*query.routing, b.placement(), carrier.direct);
  const int64_t tokens = batch.tokens(b.rank()).end;
  const int64_t hidden = query.sizes.at("hidden");
  const bool has_shared = expert_options(query).shared > 0;
  const Region y = b.input("y", batch.rows_on(b.rank()), hidden, query.out_dtype);
  const Region shared = has_shared ? b.input("shared_y", tokens, hidden, query.out_dtype) : Region{};
  const Region out = b.output("out", tokens, hidden, query.out_dtype);
  const Region routed = has_shared ? b.scratch("routed", tokens, hidden, DType::fp32) : out;

  Combine combine(b, carrier, {&batch}, hidden, query.out_dtype);
  combine.send(y);
  const Returned returned = combine.finish(Stream::main, routed, 0);
  if (has_shared) b.fuse(Stream::main, "add shared experts", Sum{{routed, shared}, out}, b.bytes_of(shared));
  if (expert_options(query).keeps_steps && carrier.direct) keep_steps(b, batch, y, returned);

  if (!b.wants_promises()) return;
  std::vector<std::vector<Contribution>> terms(tokens);
  for (const auto& [own, slot, row] : batch.landings(b.rank())) {
    terms[own.token].push_back(
        {.rank = slot.rank, .input = row_of(y, row), .factor = batch.routing().gate(b.rank(), own.token, own.pick)});
  }
  for (int64_t token = 0; token < tokens; ++token) {
    if (has_shared) terms[token].push_back({b.rank(), row_of(shared, token)});
    b.promise(row_of(out, token), std::move(terms[token]));
  }
}

void read_combine_flags(const Flags& flags, Query& query) {
  if (is_integer(query.dtype)) fail("--dtype: a combine weighs results by their gates, so it takes floats");
  expert_options(query).sends_padding = parse_count(flags, "combine-version", 1, 2) == 1;
  if (!expert_options(query).sends_padding) return;
  if (!flags.contains("dispatch")) expert_options(query).dispatch = Dispatch::low_latency;
  expert_options(query).is_dispatch_open = false;
  if (expert_options(query).dispatch == Dispatch::normal)
    fail("--combine-version: version 1 sends each row straight to its rank; take --dispatch low-latency");
}

Mover mover_of(const Query& query, bool goes_back) {
  if (expert_options(query).dispatch == Dispatch::all_to_all) return Mover::simple;
  const Carrier carrier = carrier_of(query, /*is_in_a_layer=*/false);
  return goes_back ? carrier.back : carrier.outward;
}

Traits traits_of(const Query& query, bool goes_back) {
  Traits traits{.deciding_figure = fmt::format("transfer.{}.efficiency",
                                               mover_names.at(static_cast<size_t>(mover_of(query, goes_back))))};
  Query usual = query;
  usual.sms.reset();
  if (exchange_sms(usual) != exchange_sms(query)) traits.more_sizes["sms"] = *query.sms;
  return traits;
}

Locus locate(const Query& query) {
  return {
      fmt::format("{}, {}", query.op->name, dispatch_names().at(static_cast<size_t>(expert_options(query).dispatch))),
      fmt::format("{} ranks, {} experts{}", query.placement.ranks, query.sizes.at("experts"),
                  query.sms ? fmt::format(", {} SMs", *query.sms) : ""),
      real(query.sizes.at("tokens"))};
}

/// Only DeepEP's kernels and similar ones have figures to fit.
Fitting fitting(bool goes_back) {
  const auto mover = [=](const Query& query) -> std::optional<Mover> {
    const ExpertOptions& options = expert_options(query);
    if (query.placement.ranks == 1 || options.dispatch == Dispatch::all_to_all || options.sends_padding ||
        options.shared > 0)
      return std::nullopt;
    return mover_of(query, goes_back);
  };
  return {.mover = mover,
          .closed_form = [=](const Query& query) { return exchange_time(query, goes_back); },
          .locate = locate};
}

Op exchange_op(std::string name, std::string summary, bool goes_back) {
  const BuildProgram build = goes_back ? build_combine : build_dispatch;
  return {
      .name = std::move(name),
      .summary = std::move(summary),
      .example = "--tokens 128 --hidden 7168 --experts 256 --top-k 8 --dispatch low-latency",
      .sizes = {"tokens", "hidden", "experts", "top-k"},
      .options =
          {{"dispatch"}, {"routing"}, {"routing-seed"}, {"layer"}, {"group-limit"}, {"redundant"}, {"shared-ranks"}},
      .build_for_one_rank = build,
      .schedules = {{"serial", build, "the exchange alone", "DeepEP, NCCL's all-to-all, PyPTO", {"sms"}}},
      .traits = [=](const Query& query) { return traits_of(query, goes_back); },
      .fitting = fitting(goes_back)};
}

}  // namespace moe_exchange
}  // namespace

std::vector<Op> moe_exchange_ops() {
  using namespace moe_exchange;
  Op combine = exchange_op("moe-combine", "experts' results return to their tokens, and are summed by their gates",
                           /*goes_back=*/true);
  combine.options = {
      {"dispatch"},
      {"routing"},
      {"routing-seed"},
      {"layer"},
      {"group-limit"},
      {"redundant"},
      {"shared-experts"},
      {"shared-ranks"},
      {"combine-version", "1|2", "PyPTO's: 1 sends the whole buffer, 2 (default) only the rows that were received"}};
  combine.read_flags = read_combine_flags;
  return {with_routing(exchange_op("moe-dispatch", "each token goes to the ranks of its experts", /*goes_back=*/false)),
          with_routing(std::move(combine))};
}

}  // namespace fusesim
