#include "fusesim/models/ops/context/context_attention.hpp"

#include <numeric>

#include "fusesim/models/collectives/collective_call.hpp"
#include "fusesim/models/ops/context/blocks.hpp"
#include "fusesim/models/ops/context/head_exchange.hpp"
#include "fusesim/models/ops/query.hpp"

namespace fusesim {
namespace {
namespace context {

constexpr Stream between_nodes{2};
constexpr Stream gradient_stream{3};

/// Keys go round the ranks of a node, while each rank sends its first ones on to the next node. So all NICs work, and
/// have a whole round to do it.
class KeyRing {
 public:
  explicit KeyRing(Builder& b) : b_(b), on_node_(b.placement().is_even() ? b.placement().ranks_on(0) : b.ranks()) {}

  /// The rank whose keys are here at a step.
  int owner_at(int step) const { return ahead(-(step / on_node_), -(step % on_node_)); }
  bool begins_round(int step) const { return step % on_node_ == 0; }
  bool has_further_round(int step) const { return step + on_node_ < b_.ranks(); }

  /// Sends to the rank so many nodes and places ahead. Returns the flag that the rank as far behind raises.
  Flag send(Stream stream, int nodes, int places, Transfer transfer) const {
    const Flag arrived = b_.shared_flag();
    const int to = ahead(nodes, places);
    const bool stays = to / on_node_ == b_.rank() / on_node_;
    const Group group = stays ? Group{to / on_node_ * on_node_, on_node_} : Group{0, b_.ranks()};
    b_.in_group(group, [&] {
      Call call(b_, {.stream = stream, .dtype = b_.dtype_of(transfer.source)}, Collective::send_recv,
                transfer.source.elements());
      transfer.from = b_.rank();
      transfer.to = group.index_of(to);
      transfer.notify = arrived;
      call.move(stream == gradient_stream ? "pass gradients on" : "pass keys on", std::move(transfer));
    });
    return arrived;
  }

 private:
  int ahead(int nodes, int places) const {
    return b_.peer(nodes * on_node_) / on_node_ * on_node_ + (b_.rank() + places + on_node_) % on_node_;
  }

  Builder& b_;
  int on_node_;
};

// In the backward pass, these functions return the sum of the gradients of the rank's own keys and values.

Region scatter_gradients(Builder& b, const AttentionBlocks& blocks) {
  if (!blocks.is_backward()) return {};
  const Region own = blocks.gradient_for(b.rank());
  const Region sum = b.scratch("gradient sum", own.rows.size(), own.columns.size(), b.dtype_of(own));
  reduce_scatter(
      b, {.dtype = b.dtype_of(own)}, [&](int owner) { return blocks.gradient_for(owner); }, sum);
  return sum;
}

Region ring(Builder& b, AttentionBlocks& blocks) {
  const KeyRing ring(b);
  const Region sums = blocks.is_backward() ? b.scratch_like("gradient sums", blocks.gradient_for(0)) : Region{};
  Flag crossed{};
  Flag summed{};
  for (int step = 0; step < b.ranks(); ++step) {
    const int owner = ring.owner_at(step);
    const bool ends_round = ring.begins_round(step + 1);
    const auto pass_keys_on = [&](Stream stream, int nodes, int places) {
      b.order(Stream::main, stream);
      return ring.send(
          stream, nodes, places,
          {.source = step == 0 ? blocks.own_keys() : blocks.keys_of(owner), .target = blocks.keys_of(owner)});
    };
    if (ring.begins_round(step) && ring.has_further_round(step)) crossed = pass_keys_on(between_nodes, 1, 0);
    const Flag arrived = ends_round ? crossed : pass_keys_on(Stream::side, 0, 1);
    blocks.attend_to({owner});

    // The gradients follow their keys one step behind, and end at their owner.
    if (blocks.is_backward()) {
      Transfer sum{.source = blocks.gradient_for(owner), .target = blocks.slot(sums, owner)};
      b.order(Stream::main, gradient_stream);
      if (step > 0) {
        b.then(gradient_stream, "wait for gradients", Wait{summed});
        sum.plus = {sum.target};
      }
      summed = ring.send(gradient_stream, ends_round ? 1 : 0, 1, std::move(sum));
    }
    if (step + 1 < b.ranks()) b.then(Stream::main, "wait for keys", Wait{arrived});
  }
  if (blocks.is_backward()) b.then(Stream::main, "wait for gradients", Wait{summed});
  return blocks.slot(sums, b.rank());
}

/// With `overlaps`, the rank attends to its own keys while the others come.
Region gather(Builder& b, AttentionBlocks& blocks, bool overlaps) {
  const DType dtype = b.dtype_of(blocks.own_keys());
  std::vector<int> owners(b.ranks());
  std::iota(owners.begin(), owners.end(), 0);
  if (overlaps) b.order(Stream::main, Stream::side);
  all_gather(b, {.stream = overlaps ? Stream::side : Stream::main, .dtype = dtype}, blocks.own_keys(),
             [&](int owner) { return blocks.keys_of(owner); });
  if (overlaps) {
    blocks.attend_to({b.rank()});
    std::erase(owners, b.rank());
    b.order(Stream::side, Stream::main);
  }
  blocks.attend_to(owners);
  return scatter_gradients(b, blocks);
}

Region visit_all_keys(Builder& b, const ContextAttention& x, AttentionBlocks& blocks) {
  if (x.own_steps.write) {
    x.own_steps.write(b, x, blocks);
    return scatter_gradients(b, blocks);
  }
  return x.schedule == ContextSchedule::ring ? ring(b, blocks)
                                             : gather(b, blocks, x.schedule == ContextSchedule::all_gather);
}

Region like(Builder& b, const char* name, const Region& model, DType dtype) {
  return b.between(name, model.rows.size(), model.columns.size(), dtype);
}

/// Runs one kernel on whole sequences. Returns its output, or with a `gradient` those of its operands.
std::vector<Region> attend_whole(Builder& b, const AttentionShape& shape, std::span<const Region> operands,
                                 std::optional<Region> gradient, DType dtype) {
  Attention kernel{shape, operands[0], operands[1], operands[2], gradient.value_or(Region{})};
  if (!gradient) kernel.out = b.scratch("attended", operands[0].rows.size(), shape.heads * shape.value_width, dtype);
  for (const Region& operand : operands.first(gradient ? 3 : 0))
    kernel.gradients.push_back(b.scratch("gradient", operand.rows.size(), operand.columns.size(), dtype));
  b.launch(Stream::main, gradient ? "attention backward" : "attention", kernel);
  for (Promise& result : b.wants_promises() ? results_of(kernel, b.rank()) : std::vector<Promise>{})
    b.promise(std::move(result));
  return operands_of(kernel).written;
}

void all_to_all_forward(Builder& b, const ContextAttention& x, const Attended& attended) {
  const AttentionShape& shape = x.shape;
  trade_for_heads(b, x.chunks, shape.heads, x.queries, attended[1]);
  trade_for_heads(b, x.chunks, shape.key_heads, x.keys, attended[2]);
  trade_for_heads(b, x.chunks, shape.key_heads, x.values, attended[3]);
  const Region out = attend_whole(b, with_own_heads(shape, b.ranks()), std::span(attended).subspan(1), std::nullopt,
                                  b.dtype_of(attended[0]))[0];
  trade_for_tokens(b, x.chunks, shape.heads, out, attended[0]);
}

std::vector<Region> all_to_all_backward(Builder& b, const ContextAttention& x, const Attended& attended,
                                        const Region& gradient) {
  const AttentionShape own = with_own_heads(x.shape, b.ranks());
  const DType dtype = b.dtype_of(gradient);
  const Region whole = b.between("gradient by heads", attended[1].rows.size(), own.heads * own.value_width, dtype);
  trade_for_heads(b, x.chunks, x.shape.heads, gradient, whole);
  const std::vector<Region> by_heads = attend_whole(b, own, std::span(attended).subspan(1), whole, dtype);
  std::vector<Region> gradients;
  for (const Region& operand : {x.queries, x.keys, x.values}) {
    const size_t index = gradients.size();
    gradients.push_back(like(b, "gradient", operand, dtype));
    trade_for_tokens(b, x.chunks, index == 0 ? x.shape.heads : x.shape.key_heads, by_heads[index], gradients.back());
  }
  return gradients;
}

/// Copies the rows of all ranks into the order of their positions, or with `undoes` back.
Region reordered(Builder& b, const Chunks& chunks, const Region& source, bool undoes) {
  const Region target = like(b, "reordered", source, b.dtype_of(source));
  for (int64_t first = 0; first < source.rows.size(); first += chunks.batch * chunks.seq) {
    for (int rank = 0; rank < chunks.ranks; ++rank) {
      chunks.for_each_run(rank, [&](Range rows, Range in_order) {
        rows = rows.shifted(first + rank * chunks.most_rows());
        in_order = in_order.shifted(first);
        b.hand_on({source.with_rows(undoes ? in_order : rows)}, target.with_rows(undoes ? rows : in_order));
      });
    }
  }
  return target;
}

}  // namespace context
}  // namespace

KeySteps key_steps_of(BuildProgram build, const Query& whole) {
  return {[build = std::move(build), system = whole.system, own = whole.own](Builder& b, const ContextAttention& x,
                                                                             AttentionBlocks& blocks) {
    const AttentionShape& shape = x.shape;
    Query part{.op = &find_op("attention"),
               .system = system,
               .placement = b.placement(),
               .sizes = {{"batch", shape.batch},
                         {"seq", shape.queries},
                         {"heads", shape.heads},
                         {"kv-heads", shape.key_heads},
                         {"head-dim", shape.width}},
               .dtype = b.dtype_of(x.queries),
               .own = own};
    part.options.get<AttentionCall>() = {shape, part.dtype, b.dtype_of(x.keys)};
    part.options.get<GivenBlocks>().blocks = &blocks;
    build(b, part);
  }};
}

Attended room_for_attended(Builder& b, const ContextAttention& x) {
  const DType dtype = b.dtype_of(x.queries);
  const int64_t rows = x.queries.rows.size();
  const Region out =
      b.between("attended", rows, x.shape.heads * x.shape.value_width, is_wide_float(dtype) ? dtype : DType::bf16);
  if (x.schedule != ContextSchedule::all_to_all) return {out, b.between("log sums", rows, x.shape.heads, DType::fp32)};
  const AttentionShape own = with_own_heads(x.shape, b.ranks());
  const int64_t tokens = own.batch * own.queries;
  return {out, b.between("queries by heads", tokens, own.heads * own.width, dtype),
          b.between("keys by heads", tokens, own.key_heads * own.width, b.dtype_of(x.keys)),
          b.between("values by heads", tokens, own.key_heads * own.value_width, b.dtype_of(x.values))};
}

Attended attend_over_ranks(Builder& b, const ContextAttention& x) {
  Attended attended = room_for_attended(b, x);
  if (x.schedule == ContextSchedule::all_to_all) {
    context::all_to_all_forward(b, x, attended);
  } else {
    AttentionBlocks blocks(b, x, attended);
    context::visit_all_keys(b, x, blocks);
    blocks.write_output();
  }
  return attended;
}

std::vector<Region> attention_gradients_over_ranks(Builder& b, const ContextAttention& x, const Attended& attended,
                                                   const Region& gradient) {
  if (x.schedule == ContextSchedule::all_to_all) return context::all_to_all_backward(b, x, attended, gradient);
  AttentionBlocks blocks(b, x, attended, gradient);
  return blocks.gradients(context::visit_all_keys(b, x, blocks));
}

std::vector<Region> attend_in_order(Builder& b, const ContextAttention& x, std::optional<Region> gradient) {
  const auto in_order = [&](const Region& rows) { return context::reordered(b, x.chunks, rows, /*undoes=*/false); };
  const std::array operands{in_order(x.queries), in_order(x.keys), in_order(x.values)};
  if (gradient) gradient = in_order(*gradient);
  std::vector<Region> results = context::attend_whole(b, x.shape, operands, gradient, b.dtype_of(x.queries));
  for (Region& result : results) result = context::reordered(b, x.chunks, result, /*undoes=*/true);
  return results;
}

}  // namespace fusesim
