#include "fusesim/models/ops/moe/token_exchange.hpp"

#include <unordered_map>
#include <utility>

#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim {
namespace {

/// The positions of rows, found by token and, if they have picks, by pick.
class RowIndex {
 public:
  explicit RowIndex(const TokenRows& rows) : has_picks_(!rows.empty() && rows.front().pick != TokenRow::whole_token) {
    for (size_t at = 0; at < rows.size(); ++at) positions_[key_of(rows[at])] = static_cast<int32_t>(at);
  }

  bool has_picks() const { return has_picks_; }
  int32_t operator[](const TokenRow& row) const { return positions_.at(key_of(row)); }

 private:
  int64_t key_of(const TokenRow& row) const {
    return ((int64_t{row.source} << 31) + row.token) * (1 << 20) + (has_picks_ ? row.pick : 0);
  }

  bool has_picks_;
  std::unordered_map<int64_t, int32_t> positions_;
};

/// Each row of `out` is the row of `source` that it comes from.
Gather spread(const Region& source, const TokenRows& held, const Region& out, const TokenRows& wanted) {
  Gather gather{source, out};
  const RowIndex index(held);
  for (const TokenRow& row : wanted) gather.rows.push_back(index[row]);
  return gather;
}

/// The inverse of `spread`: each row of `out` is the sum of the rows that came from it. The gates are applied where
/// picks are summed into their token, unless `gates` is null.
Gather collect(const Routing* gates, const Region& source, const TokenRows& held, const Region& out,
               const TokenRows& wanted) {
  Gather gather{source, out};
  const RowIndex index(wanted);
  std::vector<int> counts(wanted.size());
  for (const TokenRow& row : held) gather.width = std::max(gather.width, ++counts[index[row]]);
  gather.rows.assign(wanted.size() * gather.width, Gather::no_row);
  const bool weighs =
      gates != nullptr && !index.has_picks() && !held.empty() && held.front().pick != TokenRow::whole_token;
  if (weighs) gather.factors.resize(gather.rows.size());
  std::ranges::fill(counts, 0);
  for (size_t at = 0; at < held.size(); ++at) {
    const size_t place = static_cast<size_t>(index[held[at]]) * gather.width + counts[index[held[at]]]++;
    gather.rows[place] = static_cast<int32_t>(at);
    if (weighs) gather.factors[place] = gates->gate(held[at].source, held[at].token, held[at].pick);
  }
  return gather;
}

/// Rows are listed only when promises are wanted.
template <typename List>
TokenRows listed(const Builder& b, const List& list) {
  return b.wants_promises() ? list() : TokenRows{};
}

void reorder(Builder& b, Stream stream, std::string_view label, Gather gather, bool is_a_kernel) {
  // Repeated rows come from the cache.
  const double traffic = b.bytes_of(gather.source) + b.bytes_of(gather.out);
  is_a_kernel ? b.launch(stream, label, std::move(gather), traffic) : b.fuse(stream, label, std::move(gather));
}

/// One hop, in the dispatch or the combine direction.
struct Leg {
  const Hop& hop;
  bool goes_back = false;
  Stream stream = Stream::main;
  bool is_launched = false;
  std::function<int64_t(int rank)> landing_offset = [](int /*unused*/) { return 0; };
};

/// Returns the wait for what the rank receives.
Wait travel(Builder& b, const Leg& leg, Transfer transfer, const Region& source, const Region& landing) {
  const int me = b.rank();
  const Hop& hop = leg.hop;
  const char* label = hop.kind() == Hop::Kind::to_nodes ? (leg.goes_back ? "combine from nodes" : "dispatch to nodes")
                      : leg.goes_back                   ? "combine"
                                                        : "dispatch";
  Wait wait{b.shared_flag(), 0};
  transfer.from = me;
  transfer.notify = wait.flag;
  transfer.dtype = b.dtype_of(source);
  bool is_first = true;
  for (int peer = 0; peer < b.ranks(); ++peer) {
    if (leg.goes_back ? hop.links(me, peer) : hop.links(peer, me)) ++wait.count;
    if (!(leg.goes_back ? hop.links(peer, me) : hop.links(me, peer))) continue;
    transfer.to = peer;
    transfer.source = source.with_rows(leg.goes_back ? hop.at_receiver(peer, me) : hop.at_sender(me, peer));
    transfer.target = landing.with_rows(
        (leg.goes_back ? hop.at_sender(peer, me) : hop.at_receiver(me, peer)).shifted(leg.landing_offset(peer)));
    std::exchange(is_first, false) && leg.is_launched ? b.launch(leg.stream, label, transfer)
                                                      : b.then(leg.stream, label, transfer);
  }
  return wait;
}

Transfer hop_transfer(const Builder& b, const Carrier& carrier, const Batch& batch, Mover mover, const Region& source) {
  Transfer transfer = exchange_transfer(b, carrier, mover, b.bytes_of(source));
  transfer.sms = sms_of_a_hop(carrier, batch);
  return transfer;
}

/// Starts the relay stream after the carrier's stream, so that its earlier wait for peers does not count as
/// communication.
void wake_relay(Builder& b, const Carrier& carrier, const Batch& batch) {
  if (batch.hops().size() > 1) b.order(carrier.stream, carrier.relay, /*pacing=*/true);
}

}  // namespace

Carrier carrier_of(const Query& query, bool is_in_a_layer) {
  Carrier carrier{.sms = exchange_sms(query), .sends_padding = expert_options(query).sends_padding};
  switch (expert_options(query).dispatch) {
    case Dispatch::all_to_all:
      carrier.outward = carrier.back = Mover::send_recv;
      carrier.exchanges_counts = carrier.sorts_at_source = carrier.sorts_at_experts = true;
      break;
    case Dispatch::normal:
      // Within a super-pod, Ascend's kernels send a row for each pick in both modes, and sort as they copy.
      carrier.direct = query.system->device.ascend && query.placement.nodes() == 1;
      carrier.outward = Mover::dispatch;
      carrier.back = Mover::combine;
      carrier.exchanges_counts = true;
      carrier.sorts_at_experts = is_in_a_layer && !carrier.direct;
      break;
    default:
      carrier.outward = Mover::direct_dispatch;
      carrier.back = Mover::direct_combine;
  }
  return carrier;
}

Transfer exchange_transfer(const Builder& b, const Carrier& carrier, Mover mover, double bytes) {
  Transfer transfer{.mover = mover, .sms = carrier.sms, .interleaved = true};
  if (mover != Mover::send_recv) return transfer;
  // The library pays a step for each peer, and uses the correction that was learned on its all-to-alls.
  const Placement placement = b.placement();
  const MoverModel& model = b.system().mover(mover);
  transfer.correction =
      choose_method(b.system(), {Collective::all_to_all, placement, std::max(bytes, 1.0)}, Algorithm::library)
          .correction;
  const int on_node = placement.ranks_on(0);
  transfer.fill = transfer.correction * std::max(std::max(on_node - 2, 0) * model.step,
                                                 (placement.ranks - on_node - 1) * (model.step + model.network_step));
  return transfer;
}

void exchange_counts(Builder& b, const Carrier& carrier) {
  const Flag counted = b.shared_flag();
  b.launch(carrier.stream, "exchange counts",
           Opaque{b.system().mover(carrier.outward).startup, Opaque::Role::communication});
  b.then(carrier.stream, "counts ready", Signal{everyone, counted});
  // The schedule knows the counts from its routing.
  b.then(carrier.stream, "wait for counts", Wait{.flag = counted, .count = b.ranks(), .pacing = true});
}

void dispatch(Builder& b, const Carrier& carrier, const Batch& batch, const Region& x, const Region& y) {
  const int me = b.rank();
  if (!batch.routing().is_symmetric()) b.break_symmetry();
  const bool has_counted = carrier.exchanges_counts && !batch.hops().empty();
  if (has_counted) exchange_counts(b, carrier);
  wake_relay(b, carrier, batch);
  Region held = x.with_rows(batch.tokens(me));
  TokenRows contents = listed(b, [&] { return batch.own_tokens(me); });
  for (const Hop& hop : batch.hops()) {
    const bool is_first = &hop == &batch.hops().front();
    const bool is_last = &hop == &batch.hops().back();
    const Stream stream = is_first ? carrier.stream : carrier.relay;
    const Region outgoing = b.scratch("outgoing tokens", hop.sent(me), x.columns.end, b.dtype_of(x));
    const Region incoming = b.scratch("incoming tokens", hop.received(me), x.columns.end, b.dtype_of(x));
    reorder(b, stream, "sort by rank", spread(held, contents, outgoing, listed(b, [&] { return batch.sent(hop, me); })),
            is_first && carrier.sorts_at_source);
    // DeepEP pays its start-up in the count exchange; the library's all-to-all is a second call.
    const bool is_launched = is_first && carrier.is_launched && (!has_counted || is_library(carrier.outward));
    Wait arrival = travel(b, {hop, false, stream, is_launched},
                          hop_transfer(b, carrier, batch, carrier.outward, outgoing), outgoing, incoming);
    arrival.streamed = !is_last;
    b.then(is_last ? carrier.stream : carrier.relay, "wait for tokens", arrival);
    held = incoming;
    contents = listed(b, [&] { return batch.received(hop, me); });
  }
  const TokenRows wanted = listed(b, [&] { return batch.at_experts(me); });
  reorder(b, carrier.stream, "sort by expert", spread(held, contents, y, wanted),
          carrier.sorts_at_experts && !batch.hops().empty());
  for (int64_t row = 0; row < std::ssize(wanted); ++row) {
    b.promise(y.with_rows({row, row + 1}), {{wanted[row].source, x.with_rows(Range{0, 1}.shifted(wanted[row].token))}});
  }
}

Combine::Combine(Builder& b, const Carrier& carrier, std::vector<const Batch*> batches, int64_t hidden, DType dtype)
    : b_(b), carrier_(carrier), batches_(std::move(batches)) {
  int64_t rows = 0;
  for (const Batch* batch : batches_) rows += batch->hops().empty() ? 0 : batch->hops().front().sent(b.rank());
  returned_.rows = b.scratch("returned", rows, hidden, dtype);
  if (!batches_.front()->routing().is_symmetric()) b.break_symmetry();
}

int64_t Combine::rows_before(int rank) const {
  int64_t rows = 0;
  for (const Batch* batch : std::span(batches_).first(sent_)) rows += batch->hops().front().sent(rank);
  return rows;
}

void Combine::send(const Region& results) {
  const int me = b_.rank();
  const Batch& batch = *batches_[sent_];
  Region held = results;
  TokenRows contents = listed(b_, [&] { return batch.at_experts(me); });
  if (batch.hops().empty()) returned_.rows = results;
  wake_relay(b_, carrier_, batch);
  for (auto hop = batch.hops().rbegin(); hop != batch.hops().rend(); ++hop) {
    const bool is_first = hop == batch.hops().rbegin();
    const bool is_last = hop + 1 == batch.hops().rend();
    const Region outgoing =
        b_.scratch("outgoing results", hop->received(me), results.columns.end, b_.dtype_of(results));
    const Region incoming =
        is_last ? returned_.rows
                : b_.scratch("relayed results", hop->sent(me), results.columns.end, b_.dtype_of(results));
    Leg leg{*hop, true, is_first ? carrier_.stream : carrier_.relay, is_first && carrier_.is_launched};
    if (is_last) leg.landing_offset = [this](int rank) { return rows_before(rank); };
    reorder(b_, leg.stream, "sort by source",
            collect(gates(), held, contents, outgoing, listed(b_, [&] { return batch.received(*hop, me); })),
            is_first && carrier_.sorts_at_experts);
    Transfer transfer = hop_transfer(b_, carrier_, batch, carrier_.back, outgoing);
    if (carrier_.sends_padding)
      transfer.extra_bytes = b_.bytes_of(outgoing.with_rows(
                                 {0, std::max<int64_t>(row_capacity(batch.routing()) - outgoing.rows.end, 0)})) /
                             b_.ranks();
    Wait arrival = travel(b_, leg, transfer, outgoing, incoming);
    arrival.streamed = !is_last;
    is_last ? waits_.push_back(arrival) : b_.then(carrier_.relay, "wait for results", arrival);
    held = incoming;
    contents = listed(b_, [&] { return batch.sent(*hop, me); });
  }
  returned_.contents.insert(returned_.contents.end(), contents.begin(), contents.end());
  ++sent_;
}

Returned Combine::finish(Stream stream, const Region& out, int64_t first_token) {
  // Each rank sends in order, so its last batch is the last to land.
  for (Wait wait : waits_) {
    wait.pacing = wait.flag != waits_.back().flag;
    b_.then(stream, "wait for results", wait);
  }
  TokenRows tokens;
  for (int64_t row = 0; b_.wants_promises() && row < out.rows.size(); ++row)
    tokens.push_back({b_.rank(), first_token + row});
  Gather sum = collect(gates(), returned_.rows, returned_.contents, out, tokens);
  // DeepEP's kernels sum as the rows arrive. A fused kernel does so at its end.
  if (carrier_.is_launched) {
    reorder(b_, stream, "sum by token", std::move(sum), carrier_.sorts_at_source || b_.ranks() == 1);
  } else {
    b_.fuse(stream, "sum by token", std::move(sum), b_.bytes_of(returned_.rows) + b_.bytes_of(out));
  }
  return std::move(returned_);
}

}  // namespace fusesim
