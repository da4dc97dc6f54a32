#include "fusesim/models/ops/context/head_exchange.hpp"

#include "fusesim/models/collectives/collectives.hpp"

namespace fusesim {
namespace {

/// The buffers of one all-to-all. Each has a block for every peer, with the rows of one rank and the heads of another.
class HeadTrade {
 public:
  HeadTrade(Builder& b, const Chunks& chunks, const Region& source, int64_t width, bool gives_tokens)
      : b_(b),
        chunks_(chunks),
        gives_tokens_(gives_tokens),
        sent_(b.between("packed", b.ranks() * chunks.most_rows(), width, b.dtype_of(source))),
        landed_(b.scratch("traded", b.ranks() * chunks.most_rows(), width, b.dtype_of(source))) {}

  Region sent(int to) const { return block(sent_, to, b_.rank(), to); }
  Region landed(int from) const { return block(landed_, from, from, b_.rank()); }

  void run() const {
    const int me = b_.rank();
    if (!chunks_.are_equal()) b_.break_symmetry();
    b_.spend("pack heads", 2 * b_.bytes_of(sent_));
    all_to_all(
        b_, {.dtype = b_.dtype_of(sent_)}, [&](int to) { return sent(to); },
        [&](int to) { return block(landed_, me, me, to); });
    for (int from = 0; b_.wants_promises() && from < b_.ranks(); ++from)
      b_.promise(landed(from), {{from, block(sent_, me, from, me)}});
  }

 private:
  Region block(const Region& stack, int place, int from, int to) const {
    return stack.with_rows(Range{0, chunks_.rows_on(gives_tokens_ ? from : to)}.shifted(place * chunks_.most_rows()));
  }

  Builder& b_;
  const Chunks& chunks_;
  bool gives_tokens_;
  Region sent_;
  Region landed_;
};

/// The columns of the heads that `rank` gets.
Region heads_for(int rank, int ranks, int64_t heads, const Region& all) {
  const int64_t shares = std::min<int64_t>(ranks, heads);
  return all.with_columns(all.columns.part(rank * shares / ranks, shares));
}

}  // namespace

AttentionShape with_own_heads(AttentionShape shape, int ranks) {
  shape.heads /= ranks;
  shape.key_heads = divide_up(shape.key_heads, ranks);
  return shape;
}

void trade_for_heads(Builder& b, const Chunks& chunks, int64_t heads, const Region& own, const Region& whole) {
  const HeadTrade trade(b, chunks, own, whole.columns.size(), /*gives_tokens=*/true);
  for (int to = 0; b.wants_promises() && to < b.ranks(); ++to)
    b.hand_on({heads_for(to, b.ranks(), heads, own)}, trade.sent(to));
  trade.run();
  for (int from = 0; b.wants_promises() && from < b.ranks(); ++from) {
    const Region landed = trade.landed(from);
    chunks.for_each_run(from, [&](Range rows, Range in_order) {
      b.hand_on({landed.with_rows(rows.shifted(landed.rows.begin))}, whole.with_rows(in_order));
    });
  }
}

void trade_for_tokens(Builder& b, const Chunks& chunks, int64_t heads, const Region& whole, const Region& own) {
  const HeadTrade trade(b, chunks, whole, whole.columns.size(), /*gives_tokens=*/false);
  for (int to = 0; b.wants_promises() && to < b.ranks(); ++to) {
    const Region sent = trade.sent(to);
    chunks.for_each_run(to, [&](Range rows, Range in_order) {
      b.hand_on({whole.with_rows(in_order)}, sent.with_rows(rows.shifted(sent.rows.begin)));
    });
  }
  trade.run();
  const auto copies = static_cast<int>(divide_up(b.ranks(), heads));
  for (int first = 0; b.wants_promises() && first < b.ranks(); first += copies) {
    std::vector<Region> terms;
    for (const int from : Group{first, copies}) terms.push_back(trade.landed(from));
    b.hand_on(terms, heads_for(first, b.ranks(), heads, own));
  }
}

}  // namespace fusesim
