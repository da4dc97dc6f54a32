#include "fusesim/models/collectives/collective_call.hpp"

#include "fusesim/models/collectives/startup.hpp"

namespace fusesim {
namespace {

bool extend(Region& box, const Region& next) {
  if (box.columns == next.columns && box.rows.end == next.rows.begin) {
    box.rows.end = next.rows.end;
  } else if (box.rows == next.rows && box.columns.end == next.columns.begin) {
    box.columns.end = next.columns.end;
  } else {
    return false;
  }
  return true;
}

/// A kernel that is already running pays no start-up, so it ignores start-up when it picks a protocol.
Method with_protocol_of_a_running_kernel(const System& system, const CollectiveCall& call, Method method) {
  constexpr std::array protocols{Mover::simple, Mover::ll128, Mover::ll};
  if (std::ranges::count(protocols, method.mover) == 0 || method.algorithm == Algorithm::pat) return method;
  const auto time_with = [&](Mover protocol) {
    Method other = method;
    other.mover = protocol;
    return collective_time(system, call, other) - system.mover(protocol).startup * method.correction;
  };
  method.mover = std::ranges::min(protocols, {}, time_with);
  return method;
}

}  // namespace

Boxes boxes_of(const Blocks& blocks, int first, int count, int stride) {
  Boxes boxes{blocks(first)};
  for (int index = 1; index < count; ++index) {
    const Region next = blocks(first + index * stride);
    if (!extend(boxes.back(), next)) boxes.push_back(next);
  }
  return boxes;
}

std::vector<Region> box_in(const Region& box, const std::vector<Region>& buffers) {
  std::vector<Region> boxes;
  boxes.reserve(buffers.size());
  for (const Region& buffer : buffers) boxes.push_back(box.in(buffer));
  return boxes;
}

CollectiveCall call_on(const Channel& channel, Collective collective, Placement placement, double elements) {
  return {collective, placement, elements * size_of(channel.dtype), channel.dtype, channel.along, channel.aiter};
}

void await_inputs(Call& call) {
  Builder& b = call.builder();
  const Flag ready = b.shared_flag();
  b.then(call.lane(0), "input ready", Signal{everyone, ready});
  call.wait({ready, b.ranks()});
}

Call::Call(Builder& builder, const Channel& channel, Collective collective, double elements)
    : b_(builder),
      channel_(channel),
      subject_(call_on(channel, collective, builder.placement(), elements)),
      method_(choose_method(builder.system(), subject_, channel.algorithm, channel.sms)) {
  if (channel.algorithm == Algorithm::aiter) aiter_ = aiter_path(builder.system(), subject_);
  if (channel.inside_kernel) {
    method_ = with_protocol_of_a_running_kernel(builder.system(), subject_, method_);
    return;
  }
  const Seconds startup = startup_time(builder.system(), subject_, method_);
  builder.launch(channel.stream, name_of(collective), Opaque{startup, Opaque::Role::communication});
  if (const Seconds handover = builder.system().host_handover; handover > Seconds{} && channel.stream != Stream::main)
    builder.then(channel.stream, "hand over", Opaque{handover, Opaque::Role::handover});
}

Region Call::reachable(const Region& in) {
  if (aiter_.stages == 0 || !channel_.aiter.staged) return in;
  const Region staged = in.in(b_.scratch_like("staged", in));
  b_.launch(lane(0), "stage input", Sum{{in}, staged});
  return staged;
}

Blocks Call::reachable(const Blocks& in) {
  if (aiter_.stages == 0 || !channel_.aiter.staged) return in;
  Region staged;
  for (const Region& box : boxes_of(in, 0, b_.ranks())) staged = reachable(box);
  return [in, staged](int owner) { return in(owner).in(staged); };
}

void Call::in_tiles(std::string_view label, Transfer transfer) {
  if (!channel_.tile || transfer.source.empty() || (transfer.from == b_.rank() && transfer.to == b_.rank()))
    return b_.then(lane(0), label, std::move(transfer));
  const Tile tile = *channel_.tile;
  const Tile size{transfer.source.rows.size(), transfer.source.columns.size()};
  for (int64_t top = 0; top < size.rows; top += tile.rows) {
    for (int64_t left = 0; left < size.columns; left += tile.columns) {
      const auto cut = [&](Region& box) {
        box.rows = box.rows.overlap(Range{0, tile.rows}.shifted(box.rows.begin + top));
        box.columns = box.columns.overlap(Range{0, tile.columns}.shifted(box.columns.begin + left));
      };
      Transfer piece = transfer;
      cut(piece.source);
      cut(piece.target);
      std::ranges::for_each(piece.plus, cut);
      piece.extra_bytes *= piece.source.elements() / transfer.source.elements();
      if (top + tile.rows < size.rows || left + tile.columns < size.columns) piece.notify.reset();
      b_.then(lane(0), label, std::move(piece));
    }
  }
}

Transfer Call::by_method(Transfer transfer) const {
  transfer.dtype = channel_.dtype;
  transfer.mover = method_.mover;
  transfer.sms = method_.sms;
  transfer.striping = method_.striping;
  transfer.correction = method_.correction;
  return transfer;
}

void Call::send(std::string_view label, const Message& message) {
  const Placement placement = b_.placement();
  for (const Region& box : message.boxes) {
    Transfer piece =
        by_method({b_.rank(), message.to, box, box.in(message.landing.value_or(box)), box_in(box, message.addends)});
    piece.striping = message.striping;
    piece.times = message.times;
    piece.continues = &box != &message.boxes.front();
    if (&box == &message.boxes.back()) piece.notify = message.arrived;
    // The NIC takes the next message while this one is still on its way.
    piece.pipelined =
        method_.algorithm == Algorithm::ring && placement.node_of(message.to) != placement.node_of(b_.rank());
    in_tiles(label, std::move(piece));
  }
}

}  // namespace fusesim
