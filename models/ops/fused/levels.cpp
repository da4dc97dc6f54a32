#include "fusesim/models/ops/fused/levels.hpp"

#include <fmt/core.h>

#include "fusesim/models/hardware/transfer_cost.hpp"

namespace fusesim {
namespace {

constexpr Stream fan_out_stream{3};
/// A schedule uses either `fan_out_stream` or the link streams, so they share a number.
constexpr int first_link_stream = 3;

int wrapped(int index, int count) { return (index % count + count) % count; }

bool takes_two_levels(const Levels& levels, const Channel& channel) {
  return channel.algorithm == Algorithm::library && levels.twins.size > 1 && levels.node.size > 1;
}

/// A kernel cannot call the library, so it has an algorithm of its own.
Channel inside_node(const Builder& b, const Levels& levels, Channel channel) {
  channel.inside_kernel = true;
  if (channel.algorithm != Algorithm::library) return channel;
  channel.algorithm = !b.placement().is_even()   ? Algorithm::ring
                      : uses_multimem(b, levels) ? Algorithm::multimem
                                                 : Algorithm::two_shot;
  return channel;
}

Channel between_twins(const Channel& channel) {
  return {network_stream, Algorithm::two_shot, channel.dtype, /*sms=*/0, /*inside_kernel=*/true};
}

}  // namespace

Levels::Levels(const Builder& b) : rank(b.rank()) {
  const int width = b.placement().is_even() ? b.placement().ranks_on(0) : b.ranks();
  node = {rank / width * width, width};
  twins = {rank % width, b.ranks() / width, width};
  links = std::min(all_to_all_lanes(b.system(), b.placement()), most_streams_an_op - first_link_stream);
}

Stream Levels::stream_to(int step, Stream shared) const {
  return links > 1 && step > 0 ? Stream{first_link_stream + (step - 1) % links} : shared;
}

void Levels::fork_links(Builder& b, Stream earlier) const {
  for (int step = 1; links > 1 && step <= links; ++step) b.order(earlier, stream_to(step, earlier));
}

void Levels::join_links(Builder& b, Stream later, bool pacing) const {
  for (int step = 1; links > 1 && step <= links; ++step) b.order(stream_to(step, later), later, pacing);
}

int Levels::rank_at(int round, int step) const {
  return wrapped(twins.index_of(rank) + round, twins.size) * node.size + wrapped(node.index_of(rank) + step, node.size);
}

Transfer Levels::to_twin(int round, const Region& source, const Region& target, DType wire) const {
  return {.from = rank,
          .to = twin(round),
          .source = source,
          .target = target,
          .dtype = wire,
          .mover = Mover::tma,
          .pipelined = true};
}

bool uses_multimem(const Builder& b, const Levels& levels) {
  return levels.node.size > 2 && has_multimem(b.system(), placement_of(levels.node, b.placement()));
}

Facts describe_levels(const Query& query) {
  const Placement placement = query.placement;
  const CollectiveCall call = query.op->parts(query).collective.value();
  if (const int links = all_to_all_lanes(*query.system, placement); links > 1 && placement.nodes() == 1) {
    return {{"mesh", fmt::format("a rank has {} links, one to each peer{}", links,
                                 call.collective == Collective::all_gather && !query.chunks
                                     ? "; whole shards arrive together, so `tune` may gain much from more --chunks"
                                     : "")}};
  }
  if (placement.nodes() == 1 || placement.ranks_per_node == 1) return {};
  if (!placement.is_even()) return {{"one level", "the nodes are unequal, so fused kernels reach every peer directly"}};
  const double once =
      call.bytes / placement.ranks * (placement.nodes() - 1) * (call.collective == Collective::all_reduce ? 2 : 1);
  return {{"two levels",
           fmt::format("fused kernels cross the network once, to the rank of the same index: {} a NIC, not {}",
                       format_bytes(once), format_bytes(once * placement.ranks_per_node))}};
}

Channel kernel_channel(const Builder& b, Channel channel) {
  if (channel.algorithm == Algorithm::library && b.placement().nodes() > 1) channel.algorithm = Algorithm::two_shot;
  return inside_node(b, Levels(b), channel);
}

void reduce_scatter_in_kernel(Builder& b, Channel channel, const Region& tiles, const std::vector<Range>& rows,
                              const Region& out) {
  const Levels levels(b);
  const Channel near = inside_node(b, levels, channel);
  if (!takes_two_levels(levels, channel))
    return reduce_scatter(
        b, near, [&](int owner) { return tiles.with_rows(rows[owner]); }, out);

  const Region node_sums = tiles.in(b.scratch_like("node sums", tiles));
  for (int round = 0; round < levels.twins.size; ++round) {
    const int twin = levels.twin(round);
    const auto twin_node_block = [&](int index) { return tiles.with_rows(rows[twin - levels.twins.first + index]); };
    b.in_group(levels.node, [&] { reduce_scatter(b, near, twin_node_block, node_sums.with_rows(rows[twin])); });
  }
  b.order(near.stream, network_stream);
  const auto twin_block = [&](int node) { return node_sums.with_rows(rows[levels.twins[node]]); };
  b.in_group(levels.twins, [&] { reduce_scatter(b, between_twins(channel), twin_block, out); });
}

void all_reduce_in_kernel(Builder& b, Channel channel, const Region& tiles, const Region& out) {
  const Levels levels(b);
  Channel near = inside_node(b, levels, channel);
  if (!takes_two_levels(levels, channel)) return all_reduce(b, near, tiles, out);

  // Half of the SMs reduce, while the others fan earlier tiles out.
  if (near.sms > 1) near.sms = *near.sms / 2;
  const Region node_sums = tiles.in(b.scratch_like("node sums", tiles));
  Region own;
  b.in_group(levels.node, [&] {
    own = row_blocks(b, node_sums)(b.rank());
    reduce_scatter(b, near, row_blocks(b, tiles), own);
  });
  b.order(near.stream, network_stream);
  b.in_group(levels.twins, [&] { all_reduce(b, between_twins(channel), own, own.in(out)); });
  near.stream = fan_out_stream;
  b.order(network_stream, near.stream);
  b.in_group(levels.node, [&] { all_gather(b, near, own.in(out), row_blocks(b, out)); });
}

Stream last_stream(const Builder& b, const Channel& channel, Collective collective) {
  if (!takes_two_levels(Levels(b), channel)) return channel.stream;
  return collective == Collective::all_reduce ? fan_out_stream : network_stream;
}

}  // namespace fusesim
