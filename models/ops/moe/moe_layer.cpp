#include "fusesim/models/ops/moe/moe_layer.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/ops/moe/expert_kernel.hpp"

namespace fusesim {

MoeLayer::MoeLayer(Builder& b, const Query& query, bool direct, const std::vector<Cut>& cuts)
    : b_(b),
      query_(query),
      routing_(*query.routing),
      work_(query.options.get<ExpertWork>()),
      hidden_(query.sizes.at("hidden")),
      x_(b.input("x", routing_.tokens(b.rank()), hidden_, query.dtype)),
      out_(b.output("out", x_.rows.end, hidden_, query.out_dtype)),
      routed_(expert_options(query).shared > 0 ? b.scratch("routed", x_.rows.end, hidden_, DType::fp32) : out_),
      terms_(b.wants_promises() ? x_.rows.end : 0) {
  if (!work_.compute) experts_ = weights("", routing_.slots_a_rank(), query.sizes.at("ffn") / routing_.request().tp);
  if (expert_options(query).shared > 0)
    shared_ = weights("shared_", 1, expert_options(query).shared * query.sizes.at("ffn"));
  // Each batch keeps a count for every pair of ranks.
  constexpr size_t most_pairs = size_t{1} << 24U;
  if (cuts.size() * b.ranks() * b.ranks() > most_pairs)
    throw TooLarge(fmt::format("{} chunks on {} ranks are too many; use fewer --chunks", cuts.size(), b.ranks()));
  for (const Cut& cut : cuts) batches.push_back(&Batch::of(routing_, b.placement(), direct, cut));
}

Region MoeLayer::dispatch(const Carrier& carrier, const Batch& batch) {
  const Region y = b_.scratch("y", batch.rows_on(b_.rank()), hidden_, query_.dtype);
  fusesim::dispatch(b_, carrier, batch, x_, y);
  return y;
}

Region MoeLayer::compute(const Batch& batch, const Region& y, Launches launches) {
  if (work_.compute) return compute_elsewhere(batch, y, launches);
  std::vector<Range> rows(routing_.slots_a_rank());
  for (auto index = static_cast<int>(batch.slots().begin); index < batch.slots().end; ++index)
    rows[index] = batch.rows_of({b_.rank(), index});
  const auto [activated, results] = feed_forward(experts_, y, rows, launches);
  if (!b_.wants_promises()) return results;
  for (const auto& [own, slot, row] : batch.landings(b_.rank())) {
    terms_[own.token].push_back({slot.rank, activated.with_rows({row, row + 1}), slot.rank,
                                 experts_.down_of(slot.index), routing_.gate(b_.rank(), own.token, own.pick)});
  }
  return results;
}

void MoeLayer::compute_shared() {
  if (work_.meanwhile) work_.meanwhile();
  if (!shared_) return;
  Region activated;
  std::tie(activated, shared_results_) = feed_forward(*shared_, x_, {x_.rows}, Launches::each);
  for (int64_t token = 0; token < std::ssize(terms_); ++token)
    terms_[token].push_back({b_.rank(), activated.with_rows({token, token + 1}), b_.rank(), shared_->down});
}

Combine MoeLayer::combine(Carrier carrier, std::vector<const Batch*> some) const {
  carrier.applies_gates = !work_.compute;
  return {b_, carrier, std::move(some), hidden_, query_.out_dtype};
}

void MoeLayer::sum(Combine& combine, Stream stream, Range tokens) const {
  combine.finish(stream, routed_.with_rows(tokens), tokens.begin);
}

void MoeLayer::finish(Stream last) {
  if (shared_ && last != Stream::main) b_.order(last, Stream::main);
  if (shared_)
    b_.launch(Stream::main, "add shared experts", Sum{{routed_, shared_results_}, out_}, 3 * b_.bytes_of(out_));
  for (int64_t token = 0; token < std::ssize(terms_); ++token)
    b_.promise(out_.with_rows({token, token + 1}), std::move(terms_[token]));
}

MoeLayer::Weights MoeLayer::weights(const std::string& prefix, int count, int64_t width) {
  const Weights all{b_.weight(prefix + "w_gate_up", 2 * width * count, hidden_, query_.dtype),
                    b_.weight(prefix + "w_down", count * hidden_, width, query_.dtype), count};
  if (const auto& formats = expert_options(query_).formats) {
    b_.time_as(all.up, formats->up);
    b_.time_as(all.down, formats->down);
  }
  return all;
}

Region MoeLayer::compute_elsewhere(const Batch& batch, const Region& y, Launches launches) {
  const Region results = work_.compute(batch, y, launches);
  if (!b_.wants_promises()) return results;
  for (const auto& [own, slot, row] : batch.landings(b_.rank()))
    terms_[own.token].push_back({slot.rank, results.with_rows({row, row + 1})});
  return results;
}

std::pair<Region, Region> MoeLayer::feed_forward(const Weights& weights, const Region& input,
                                                 const std::vector<Range>& rows_of, Launches launches) {
  const int64_t rows = input.rows.end;
  const int64_t width = weights.down.columns.end;
  const bool is_routed = &weights == &experts_;
  const Region widened = b_.scratch("gate and up", rows, 2 * width, query_.out_dtype);
  const Region activated = b_.scratch("activated", rows, width, query_.dtype);
  const Region results = b_.scratch("results", rows, hidden_, query_.out_dtype);
  Gemm up = is_routed ? expert_gemm(query_, launches) : Gemm{.whole = {rows, 2 * width, hidden_}};
  Gemm down = is_routed ? up : Gemm{.whole = {rows, hidden_, width}};
  for (int expert = 0; expert < weights.count; ++expert) {
    const Range some = rows_of[expert];
    if (some.empty()) continue;
    up.products.push_back({input.with_rows(some), weights.up_of(expert), widened.with_rows(some)});
    down.products.push_back({activated.with_rows(some), weights.down_of(expert), results.with_rows(some)});
    if (b_.wants_promises())
      b_.promise(widened.with_rows(some), {{b_.rank(), input.with_rows(some), b_.rank(), weights.up_of(expert)}});
  }
  b_.promise(result_of(SwiGlu{widened, activated}, b_.rank()));

  const char* up_label = is_routed ? "experts up" : "shared expert up";
  const char* down_label = is_routed ? "experts down" : "shared expert down";
  launches == Launches::none ? b_.then(Stream::main, up_label, std::move(up))
                             : b_.launch(Stream::main, up_label, std::move(up));
  launches == Launches::each ? b_.launch(Stream::main, "swiglu", SwiGlu{widened, activated})
                             : b_.fuse(Stream::main, "swiglu", SwiGlu{widened, activated});
  launches == Launches::each ? b_.launch(Stream::main, down_label, std::move(down))
                             : b_.then(Stream::main, down_label, std::move(down));
  return {activated, results};
}

}  // namespace fusesim
