#pragma once

#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/routing/batch.hpp"

// Dispatch and combine, lowered to gathers of rows and interleaved transfers.

namespace fusesim {

/// How tokens travel.
struct Carrier {
  Stream stream = Stream::main;
  Stream relay = Stream::side;  ///< The stream that forwards rows to or from other nodes as they arrive.
  bool direct = true;           ///< A row for each pick goes straight to its rank.
  Mover outward = Mover::tma;
  Mover back = Mover::tma;
  int sms = 0;
  bool exchanges_counts = false;
  bool is_launched = true;        ///< If false, a running kernel does the exchange.
  bool sorts_at_source = false;   ///< A separate kernel sorts the rows on the source rank.
  bool sorts_at_experts = false;  ///< A separate kernel sorts the rows on the experts' rank.
  bool sends_padding = false;
  bool applies_gates = true;  ///< A combine weighs the results as it sums them.
};

/// The carrier for the query's --dispatch. DeepEP's normal mode leaves the sorting by experts to its caller, so only a
/// whole layer pays for it.
Carrier carrier_of(const Query& query, bool is_in_a_layer);

/// The transfer of an exchange, as the carrier sends it. Its ranks and regions are left open.
Transfer exchange_transfer(const Builder& b, const Carrier& carrier, Mover mover, double bytes);

/// Across nodes, half of the SMs serve the NIC and half the links.
inline int sms_of_a_hop(const Carrier& carrier, const Batch& batch) {
  return batch.hops().size() > 1 ? (carrier.sms + 1) / 2 : carrier.sms;
}

/// Starts the carrier's kernel, and waits until all ranks have said how much they send.
void exchange_counts(Builder& b, const Carrier& carrier);

/// Brings the batch's tokens of `x` to their experts: `y` gets `batch.rows_on(rank)` rows.
void dispatch(Builder& b, const Carrier& carrier, const Batch& batch, const Region& x, const Region& y);

/// The results that have come back to their tokens' rank, and what each row is.
struct Returned {
  Region rows;
  TokenRows contents;  ///< This list is filled only when promises are wanted.
};

/// Sends the experts' results back, batch after batch, to one buffer.
class Combine {
 public:
  Combine(Builder& b, const Carrier& carrier, std::vector<const Batch*> batches, int64_t hidden, DType dtype);

  /// Sends the next batch's results. Call it once per batch, in order.
  void send(const Region& results);
  /// Waits on `stream` for all batches, and sums each token's results times their gates into `out`, the rows of the
  /// batches' tokens.
  Returned finish(Stream stream, const Region& out, int64_t first_token);

 private:
  int64_t rows_before(int rank) const;
  const Routing* gates() const { return carrier_.applies_gates ? &batches_.front()->routing() : nullptr; }

  Builder& b_;
  Carrier carrier_;
  std::vector<const Batch*> batches_;
  size_t sent_ = 0;
  Returned returned_;
  std::vector<Wait> waits_;
};

}  // namespace fusesim
