#pragma once

#include "fusesim/models/ops/context/context_attention.hpp"

// Trading a share of the sequences for a share of the heads, as DeepSpeed-Ulysses does. If the ranks outnumber the
// heads, neighbours hold copies of one.

namespace fusesim {

/// The shape of a rank's attention after the trade.
AttentionShape with_own_heads(AttentionShape shape, int ranks);

/// Fills `whole` with the rank's heads of all tokens, in the order of their positions.
void trade_for_heads(Builder& b, const Chunks& chunks, int64_t heads, const Region& own, const Region& whole);

/// The reverse. Copies of a head are summed.
void trade_for_tokens(Builder& b, const Chunks& chunks, int64_t heads, const Region& whole, const Region& own);

}  // namespace fusesim
