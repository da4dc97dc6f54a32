#include "fusesim/models/ops/context/blocks.hpp"

#include <cmath>
#include <utility>

namespace fusesim {
namespace {

/// The shape of one chunk's queries on another's keys; none if all of those are masked.
std::optional<AttentionShape> block_shape(AttentionShape shape, Range queries, Range keys) {
  shape.queries = queries.size();
  shape.keys = keys.size();
  shape.lead = queries.end - keys.end;
  if (shape.causal && (queries.end <= keys.begin || shape.pairs() == 0)) return std::nullopt;
  if (!shape.causal || shape.pairs() == real(shape.queries) * real(shape.keys)) {
    shape.causal = false;
    shape.lead = shape.window = 0;
  }
  return shape;
}

/// Takes each block's output and log sums in turn, and gives those over all of their keys.
std::vector<Doubles> merge_blocks(const std::vector<Doubles>& blocks) {
  Doubles out(blocks[0].size());
  Doubles log_sums = blocks[1];
  for (size_t block = 3; block < blocks.size(); block += 2) {
    std::ranges::transform(log_sums, blocks[block], log_sums.begin(),
                           [](double a, double b) { return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))); });
  }
  const size_t width = out.size() / log_sums.size();
  for (size_t block = 0; block < blocks.size(); block += 2) {
    for (size_t at = 0; at < out.size(); ++at)
      out[at] += std::exp(blocks[block + 1][at / width] - log_sums[at / width]) * blocks[block][at];
  }
  return {out, log_sums};
}

}  // namespace

AttentionBlocks::AttentionBlocks(Builder& b, const ContextAttention& x, const Attended& attended,
                                 std::optional<Region> gradient)
    : b_(b), x_(x), attended_(attended), gradient_(gradient), blocks_(b.ranks()) {
  const Chunks& chunks = x.chunks;
  const DType dtype = b.dtype_of(x.keys);
  const int64_t split = x.keys.columns.size();
  const int64_t columns = split + x.values.columns.size();
  const int64_t stacked = b.ranks() * chunks.most_rows();
  own_keys_ = b.between("keys and values", x.keys.rows.size(), columns, dtype);
  b.hand_on({x.keys}, own_keys_.with_columns({0, split}));
  b.hand_on({x.values}, own_keys_.with_columns({split, columns}));
  landed_ = b.scratch("landed keys", stacked, columns, dtype);
  seen_ = b.between("seen keys", stacked, columns, dtype);
  if (gradient) addends_ = b.between("addends", stacked, columns, b.dtype_of(*gradient));
  const std::vector widths = gradient ? std::vector{x.queries.columns.size(), split, columns - split}
                                      : std::vector{attended[0].columns.size(), x.shape.heads};
  for (const int64_t width : widths)
    results_.push_back(b.scratch("blocks", stacked * chunks.count(), width, DType::fp32));

  for (int owner = 0; owner < b.ranks(); ++owner) {
    if (owner != b.rank() && b.wants_promises())
      b.promise(keys_of(owner), {{owner, own_keys_.with_rows({0, chunks.rows_on(owner)})}});
    for (int pair = 0; pair < chunks.count() * chunks.count(); ++pair)
      add_block(owner, pair / chunks.count(), pair % chunks.count());
  }
  // In a zigzag every rank has two whole blocks for each other rank, though not the same ones.
  if (!chunks.are_equal() || (x.shape.causal && (!chunks.is_zigzag || x.shape.window > 0))) b.break_symmetry();
}

Region AttentionBlocks::slot(const Region& stack, int owner) const {
  return stack.with_rows(Range{0, x_.chunks.rows_on(owner)}.shifted(owner * x_.chunks.most_rows()));
}

void AttentionBlocks::add_block(int owner, int query_chunk, int key_chunk) {
  const Chunks& chunks = x_.chunks;
  const auto shape =
      block_shape(x_.shape, chunks.positions(b_.rank(), query_chunk), chunks.positions(owner, key_chunk));
  if (!shape) return;
  const Range own = chunks.rows(b_.rank(), query_chunk);
  const Region both = seen_.with_rows(chunks.rows(owner, key_chunk).shifted(slot(seen_, owner).rows.begin));
  const int64_t split = x_.keys.columns.size();
  const int64_t first_row =
      ((owner * chunks.count() + query_chunk) * chunks.count() + key_chunk) * chunks.rows(0, 0).size();
  const auto written = [&](size_t result, Range like) {
    return results_[result].with_rows(Range{0, like.size()}.shifted(first_row));
  };
  Attention kernel{*shape, x_.queries.with_rows(own), both.with_columns({0, split}),
                   both.with_columns({split, both.columns.end}), written(0, own)};
  kernel.log_sums = gradient_ ? attended_[1].with_rows(own) : written(1, own);
  if (gradient_) {
    kernel.gradients = {kernel.out, written(1, both.rows), written(2, both.rows)};
    kernel.out = gradient_->with_rows(own);
    kernel.result = attended_[0].with_rows(own);
  }
  for (Promise& result : b_.wants_promises() ? results_of(kernel, b_.rank()) : std::vector<Promise>{})
    b_.promise(std::move(result));
  blocks_[owner].push_back({owner, query_chunk, key_chunk, std::move(kernel)});
}

void AttentionBlocks::attend_to(const std::vector<int>& owners) {
  const char* label = gradient_ ? "attention backward" : "attention";
  std::array<int64_t, 2> rows{};
  for (const int owner : owners) {
    b_.hand_on({owner == b_.rank() ? own_keys_ : keys_of(owner)}, slot(seen_, owner));
    for (const Block& block : blocks_[owner]) {
      rows[0] + rows[1] == 0 ? b_.launch(Stream::main, label, block.kernel)
                             : b_.then(Stream::main, label, block.kernel);
      rows.at(block.query_chunk) = block.kernel.queries.rows.size();
    }
    if (gradient_) give_gradient_to(owner);
  }
  if (rows[0] + rows[1] == 0 || !std::exchange(has_results_, true)) return;
  // The running result is read and written in fp32. A zigzag's ranks touch one chunk or both, which counts as both, so
  // that they stay alike.
  const double elements = real(x_.queries.rows.size()) * real(results_[0].columns.size());
  b_.launch(Stream::main, "merge blocks", Sum{{}, results_[0].with_rows({})},
            elements * (2 * size_of(DType::fp32) + size_of(b_.dtype_of(x_.queries))));
}

void AttentionBlocks::give_gradient_to(int owner) {
  const int64_t split = x_.keys.columns.size();
  for (int chunk = 0; b_.wants_promises() && chunk < x_.chunks.count(); ++chunk) {
    std::array<std::vector<Region>, 2> terms;
    for (const Block& block : blocks_[owner]) {
      if (block.key_chunk != chunk) continue;
      terms[0].push_back(block.kernel.gradients[1]);
      terms[1].push_back(block.kernel.gradients[2]);
    }
    const Region both = addends_.with_rows(x_.chunks.rows(owner, chunk).shifted(gradient_for(owner).rows.begin));
    b_.hand_on(terms[0], both.with_columns({0, split}));
    b_.hand_on(terms[1], both.with_columns({split, both.columns.end}));
  }
}

void AttentionBlocks::write_output() {
  const auto like = [&](const Region& model) {
    return b_.between("block results", model.rows.size(), model.columns.size(), DType::fp32);
  };
  const Region blocks_out = like(results_[0]);
  const Region blocks_log_sums = like(results_[1]);
  for (int chunk = 0; chunk < x_.chunks.count(); ++chunk) write_output_of(chunk, blocks_out, blocks_log_sums);
}

/// The merges have been timed block by block. Their numbers are those of one merge of all blocks.
void AttentionBlocks::write_output_of(int chunk, const Region& blocks_out, const Region& blocks_log_sums) {
  const Range own = x_.chunks.rows(b_.rank(), chunk);
  HostFunction merge{.evaluate = merge_blocks};
  for (const Region& result : attended_)
    merge.outputs.push_back(b_.scratch("merged", own.size(), result.columns.size(), DType::fp32));
  if (!b_.wants_promises()) return;
  for (const std::vector<Block>& of_owner : blocks_) {
    for (const Block& block : of_owner) {
      if (block.query_chunk != chunk) continue;
      b_.hand_on({block.kernel.out}, merge.inputs.emplace_back(block.kernel.out.in(blocks_out)));
      b_.hand_on({block.kernel.log_sums}, merge.inputs.emplace_back(block.kernel.log_sums.in(blocks_log_sums)));
    }
  }
  for (Promise& result : results_of(merge, b_.rank())) b_.promise(std::move(result));
  b_.fuse(Stream::main, "merge blocks", merge);
  for (size_t index = 0; index < attended_.size(); ++index)
    b_.hand_on({merge.outputs[index]}, attended_[index].with_rows(own));
}

std::vector<Region> AttentionBlocks::gradients(const Region& summed) {
  std::vector<Region> all;
  for (const Region& like : {x_.queries, x_.keys, x_.values})
    all.push_back(b_.between("gradient", like.rows.size(), like.columns.size(), b_.dtype_of(addends_)));
  for (int chunk = 0; b_.wants_promises() && chunk < x_.chunks.count(); ++chunk) {
    std::vector<Region> terms;
    for (const std::vector<Block>& of_owner : blocks_) {
      for (const Block& block : of_owner) {
        if (block.query_chunk == chunk) terms.push_back(block.kernel.gradients[0]);
      }
    }
    b_.hand_on(terms, all[0].with_rows(x_.chunks.rows(b_.rank(), chunk)));
  }
  std::vector<Contribution> addends;
  for (int rank = 0; b_.wants_promises() && rank < b_.ranks(); ++rank)
    addends.push_back({rank, gradient_for(b_.rank())});
  b_.promise(summed, std::move(addends));
  b_.hand_on({summed.with_columns(all[1].columns)}, all[1]);
  b_.hand_on({summed.with_columns(all[2].columns.shifted(all[1].columns.end))}, all[2]);
  return all;
}

}  // namespace fusesim
