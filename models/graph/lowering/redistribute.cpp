#include "fusesim/models/graph/lowering/local.hpp"

namespace fusesim::graphs {
namespace {

using BoxOf = std::function<TensorRanges(int member)>;

/// A buffer with a block for each member of a line, one below another. Each has the room of the first, which is the
/// largest.
struct Stack {
  Stack(Builder& b, int members, const TensorRanges& largest, DType dtype, bool is_filled_here)
      : room(matrix_size(largest)) {
    all = is_filled_here ? b.between("packed", members * room.rows, room.columns, dtype)
                         : b.scratch("stacked", members * room.rows, room.columns, dtype);
  }

  Local block(int member, const TensorRanges& box) const {
    const Tile size = matrix_size(box);
    return {{all.buffer, Range{0, size.rows}.shifted(member * room.rows), {0, size.columns}}, box};
  }

  Tile room;
  Region all;
};

TensorRanges overlap(const TensorRanges& a, const TensorRanges& b) {
  TensorRanges both(a.size());
  std::ranges::transform(a, b, both.begin(),
                         [](Range x, Range y) { return x.overlap(y).empty() ? Range{} : x.overlap(y); });
  return both;
}

class Redistribution {
 public:
  Redistribution(Builder& b, const Local& tensor, Group line, const Channel& channel, BoxOf before, BoxOf after)
      : b_(b),
        line_(line),
        me_(line.index_of(b.rank())),
        channel_(channel),
        before_(std::move(before)),
        after_(std::move(after)),
        source_{b.handed_on("source", tensor.region, channel.dtype), tensor.box},
        result_(new_local(b, after_(me_), channel.dtype)) {}

  Local all_gather(int dimension) const {
    const Stack stack(b_, line_.size, before_(0), channel_.dtype, false);
    const Blocks blocks = [&](int member) { return stack.block(member, before_(member)).region; };
    on_the_line("all-gather", [&] { fusesim::all_gather(b_, channel_, source_.region, blocks); });
    for (int member = 0; b_.wants_promises() && member < line_.size; ++member) {
      const Region block = blocks(member);
      promise(block, {{line_[member], {source_.region.buffer, {0, block.rows.size()}, block.columns}}});
      copy_overlap(b_, stack.block(member, before_(member)), result_);
    }
    repack(dimension, result_);
    return result_;
  }

  Local all_reduce() const {
    const Region sum = b_.scratch("sum", source_.region.rows.size(), source_.region.columns.size(), channel_.dtype);
    on_the_line("all-reduce", [&] { fusesim::all_reduce(b_, channel_, source_.region, sum); });
    return finish(sum, source_.region);
  }

  Local reduce_scatter(int dimension) const {
    const Stack stack = packed(after_, after_(0), dimension);
    const Blocks blocks = [&](int member) { return stack.block(member, after_(member)).region; };
    const Region sum = b_.scratch("sum", result_.region.rows.size(), result_.region.columns.size(), channel_.dtype);
    on_the_line("reduce-scatter", [&] { fusesim::reduce_scatter(b_, channel_, blocks, sum); });
    return finish(sum, blocks(me_));
  }

  Local all_to_all(const Move& move) const {
    const auto between = [&](int from, int to) { return overlap(before_(from), after_(to)); };
    const Stack sent = packed([&](int to) { return between(me_, to); }, between(0, 0), move.to);
    const Stack landed(b_, line_.size, between(0, 0), channel_.dtype, false);
    on_the_line("all-to-all", [&] {
      fusesim::all_to_all(
          b_, channel_, [&](int to) { return sent.block(to, between(me_, to)).region; },
          [&](int to) { return landed.block(me_, between(me_, to)).region; });
    });
    for (int from = 0; b_.wants_promises() && from < line_.size; ++from) {
      promise(landed.block(from, between(from, me_)).region,
              {{line_[from], sent.block(me_, between(from, me_)).region}});
      copy_overlap(b_, landed.block(from, between(from, me_)), result_);
    }
    repack(move.from, result_);
    return result_;
  }

  Local slice() const {
    copy_overlap(b_, source_, result_);
    return result_;
  }

 private:
  void on_the_line(const char* name, const std::function<void()>& build) const { b_.embed(name, line_, {}, build); }

  void promise(const Region& region, std::vector<Contribution> terms) const {
    if (!region.empty()) b_.promise(region, std::move(terms));
  }

  /// Blocks along any dimension but the first do not lie one after another, so a kernel copies them.
  void repack(int dimension, const Local& tensor) const {
    if (dimension > 0) b_.spend("repack", 2 * b_.bytes_of(tensor.region));
  }

  Stack packed(const BoxOf& box_of, const TensorRanges& largest, int dimension) const {
    const Stack stack(b_, line_.size, largest, channel_.dtype, true);
    for (int member = 0; b_.wants_promises() && member < line_.size; ++member)
      copy_overlap(b_, source_, stack.block(member, box_of(member)));
    repack(dimension, source_);
    return stack;
  }

  Local finish(const Region& sum, const Region& addend) const {
    if (b_.wants_promises()) promise(sum, sum_over(line_, addend));
    b_.hand_on({sum}, result_.region);
    return result_;
  }

  Builder& b_;
  Group line_;
  int me_;
  Channel channel_;
  BoxOf before_;
  BoxOf after_;
  Local source_;
  Local result_;
};

Local moved_plainly(Builder& b, const Local& tensor, const Move& move, Group line, const Channel& channel,
                    const std::function<TensorRanges(int rank, bool is_after)>& box_of) {
  const Redistribution mover(
      b, tensor, line, channel, [&](int member) { return box_of(line[member], false); },
      [&](int member) { return box_of(line[member], true); });
  if (move.from == replicate) return mover.slice();
  if (move.from == partial) return move.to == replicate ? mover.all_reduce() : mover.reduce_scatter(move.to);
  return move.to == replicate ? mover.all_gather(move.from) : mover.all_to_all(move);
}

}  // namespace

Local moved(Builder& b, const Local& tensor, const Move& move, Group line, const Channel& channel,
            const std::function<TensorRanges(int rank, bool is_after)>& box_of) {
  if (line.size == 1) return tensor;
  if (move.to == partial) return scaled(b, tensor, 1.0 / line.size);
  const Move plain{move.dimension, dimension_of(move.from), dimension_of(move.to)};
  // Along an inner dimension, the kernel that packs a collective's blocks reorders them too. A slice copies its two
  // chunks alone.
  if (is_zigzag(move.to) && (plain.to == 0 || move.from == replicate))
    b.spend("zigzag", 2 * b.bytes_of(tensor.region) / (move.from == replicate ? line.size : 1));
  Local result = moved_plainly(b, is_zigzag(move.to) ? zigzagged(b, tensor, plain.to, line.size, false) : tensor, plain,
                               line, channel, box_of);
  if (!is_zigzag(move.from)) return result;
  if (plain.from == 0) b.spend("zigzag", 2 * b.bytes_of(result.region));
  return zigzagged(b, result, plain.from, line.size, true);
}

}  // namespace fusesim::graphs
