#include <cmath>

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/single/aiter_flags.hpp"
#include "fusesim/models/ops/single/tensor_collectives.hpp"

// Each collective as an op of its own, on one row of elements.

namespace fusesim {
namespace {

struct Message {
  Channel channel;
  DType dtype;
  int64_t elements;
};

/// Bytes that are no whole number of elements are moved as bytes.
Message message_of(const Query& query) {
  const auto bytes = static_cast<double>(query.sizes.at("bytes"));
  const DType dtype = std::fmod(bytes, size_of(query.dtype)) == 0 ? query.dtype : DType::int8;
  return {{.algorithm = query.algorithm, .dtype = dtype, .sms = query.sms, .aiter = query.options.get<AiterOptions>()},
          dtype,
          std::llround(bytes / size_of(dtype))};
}

Blocks column_blocks(Builder& b, const Region& whole) {
  return [&b, whole](int owner) { return whole.with_columns(b.shard(whole.columns, owner)); };
}

void promise_sum(Builder& b, const Region& out, const Region& in) {
  if (b.wants_promises()) b.promise(out, sum_over({0, b.ranks()}, in));
}

void build_all_reduce(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Region in = b.input("in", 1, elements, dtype);
  const Region out = b.output("out", 1, elements, dtype);
  all_reduce(b, channel, in, out);
  promise_sum(b, out, in);
}

void build_all_gather(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Region in = b.input("in", 1, b.shard({0, elements}, b.rank()).size(), dtype);
  const Blocks out = column_blocks(b, b.output("out", 1, elements, dtype));
  all_gather(b, channel, in, out);
  for (int rank = 0; b.wants_promises() && rank < b.ranks(); ++rank) {
    b.promise(out(rank), {{rank, in.with_columns({0, out(rank).columns.size()})}});
  }
}

void build_reduce_scatter(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Blocks in = column_blocks(b, b.input("in", 1, elements, dtype));
  const Region out = b.output("out", 1, in(b.rank()).columns.size(), dtype);
  reduce_scatter(b, channel, in, out);
  promise_sum(b, out, in(b.rank()));
}

void build_all_to_all(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Blocks in = column_blocks(b, b.input("in", 1, elements, dtype));
  const Region out = b.output("out", b.ranks(), in(b.rank()).columns.size(), dtype);
  const auto slot = [&out, &in](int from, int to) {
    return Region{out.buffer, {from, from + 1}, {0, in(to).columns.size()}};
  };
  all_to_all(b, channel, in, [&](int to) { return slot(b.rank(), to); });
  for (int rank = 0; b.wants_promises() && rank < b.ranks(); ++rank) {
    b.promise(slot(rank, b.rank()), {{rank, in(b.rank())}});
  }
}

void build_send_recv(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Region in = b.input("in", 1, elements, dtype);
  const Region out = b.output("out", 1, elements, dtype);
  send_recv(b, channel, in, out);
  b.promise(out, {{b.peer(-1), in}});
}

void build_broadcast(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Region data = b.rank() == 0 ? b.input("data", 1, elements, dtype) : b.output("data", 1, elements, dtype);
  broadcast(b, channel, data);
  b.promise(data, {{0, data}});
}

void build_reduce(Builder& b, const Query& query) {
  const auto [channel, dtype, elements] = message_of(query);
  const Region in = b.input("in", 1, elements, dtype);
  const Region out = b.output("out", 1, b.rank() == 0 ? elements : 0, dtype);
  reduce(b, channel, in, out);
  if (b.rank() == 0) promise_sum(b, out, in);
}

void build_in_place(Builder& b, const Query& query) {
  const Message message = message_of(query);
  const Region data = b.input("data", 1, message.elements, message.dtype);
  promise_sum(b, data, data);
}

Op collective_op(Collective collective, BuildProgram build, std::string summary) {
  return {.name = name_of(collective),
          .summary = std::move(summary),
          .example = "--bytes 64MiB",
          .sizes = {"bytes"},
          .shape_flags = {{"bytes", "SIZE", "as in the size column of nccl-tests: 4096, 64MiB, 1GB"}},
          .common_flags = {"algorithm"},
          .parts =
              [collective](const Query& query) {
                if (!tensor_options(query).shape.empty()) return Parts{.collective = tensor_call(query, collective)};
                const Message message = message_of(query);
                return Parts{.collective = call_on(message.channel, collective, query.placement,
                                                   static_cast<double>(message.elements))};
              },
          .build_for_one_rank = build_in_place,
          .schedules = {{"serial", std::move(build), "the collective alone", "NCCL", {"sms"}}}};
}

void read_tensor_flags(const Flags& flags, Query& query, Collective collective) {
  const auto gather_dtype = read_aiter_flags(flags, query);
  query.options.get<AiterOptions>().gather_dtype = gather_dtype;
  if (gather_dtype && query.algorithm != Algorithm::aiter)
    fail("--quant: only AITER's all-reduce has an FP8 gather; add --algorithm aiter");
  read_tensor_flags(flags, query);
  if (tensor_options(query).shape.empty()) return;
  const int64_t bytes = std::llround(tensor_call(query, collective).bytes);
  if (query.sizes.try_emplace("bytes", bytes).first->second != bytes)
    fail("--bytes: --shape gives {} bytes; leave one of them out", bytes);
}

/// A collective that AITER has too, and that takes --shape in place of --bytes.
Op tensor_op(Collective collective, const BuildProgram& on_bytes, std::string summary,
             const std::vector<FlagInfo>& shape_flags, std::vector<FlagInfo> options) {
  const auto or_on_tensor = [collective](const BuildProgram& plain) -> BuildProgram {
    return [=](Builder& b, const Query& query) {
      tensor_options(query).shape.empty() ? plain(b, query) : collective_on_tensor(b, query, collective);
    };
  };
  Op op = collective_op(collective, or_on_tensor(on_bytes), std::move(summary));
  op.build_for_one_rank = or_on_tensor(build_in_place);
  op.shape_flags.push_back({"shape", "AxB...", "one rank's input, in place of --bytes"});
  op.shape_flags.insert(op.shape_flags.end(), shape_flags.begin(), shape_flags.end());
  op.shape_flags.push_back(
      {"groups", "COUNT", "rank r is in group r modulo this, and all groups run at once (default 1)"});
  op.options = std::move(options);
  op.schedules.front().knobs.emplace_back("tile");
  op.read_flags = [collective](const Flags& given, Query& query) { read_tensor_flags(given, query, collective); };
  op.describe = describe_tensor;
  op.traits = tensor_traits;
  return op;
}

}  // namespace

std::vector<Op> collective_ops() {
  Op send_recv = collective_op(Collective::send_recv, build_send_recv, "every rank sends --bytes to the next");
  send_recv.usual_ranks = 2;
  return {
      tensor_op(
          Collective::all_reduce, build_all_reduce, "every rank gets the sum; --bytes is one rank's buffer",
          {{"valid", "ROWSxCOLUMNS", "the corner of that input which holds data; the rest of the output is zero"}},
          aiter_flags()),
      tensor_op(Collective::all_gather, build_all_gather, "every rank gets all blocks; --bytes is the whole output",
                {{"valid"}, {"dim", "DIMENSION", "along which an all-gather joins; -1 is the last (default 0)"}},
                {{"buffers"}, {"buffer-size"}}),
      tensor_op(Collective::reduce_scatter, build_reduce_scatter,
                "each rank gets its block of the sum; --bytes is the whole input", {}, {{"buffers"}, {"buffer-size"}}),
      collective_op(Collective::all_to_all, build_all_to_all,
                    "each rank sends a block to every other; --bytes is all that a rank sends"),
      collective_op(Collective::broadcast, build_broadcast, "rank 0 sends --bytes to all"),
      collective_op(Collective::reduce, build_reduce, "rank 0 gets the sum of every rank's --bytes"),
      send_recv,
  };
}

}  // namespace fusesim
