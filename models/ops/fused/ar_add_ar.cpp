#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/fused/fused_kernel.hpp"
#include "fusesim/models/ops/single/aiter_flags.hpp"
#include "fusesim/models/ops/single/tensor_collectives.hpp"

// AllReduce + Add + AllReduce: a = the sum of the inputs, then a + a, then the sum of that over all ranks.

namespace fusesim {
namespace {
namespace ar_add_ar {

struct Operands {
  Operands(Builder& b, const Query& query)
      : in(valid_corner(query, b.input("input", query.sizes.at("tokens"), query.sizes.at("hidden"), query.dtype))),
        summed(output(b, query, "all_reduce_out", 1)),
        doubled(output(b, query, "add_out", 2)),
        out(output(b, query, "out", 2 * b.ranks())) {}

  Region output(Builder& b, const Query& query, std::string_view name, double factor) const {
    const Region whole = b.output(name, query.sizes.at("tokens"), query.sizes.at("hidden"), query.dtype);
    clear_around(b, whole, in);
    if (b.wants_promises()) b.promise(in.in(whole), sum_over({0, b.ranks()}, in, factor));
    return in.in(whole);
  }

  Sum add(Range rows) const { return {{summed.with_rows(rows), summed.with_rows(rows)}, doubled.with_rows(rows)}; }

  Region in;
  Region summed;
  Region doubled;
  Region out;
};

void one_rank(Builder& b, const Query& query) {
  const Operands x(b, query);
  b.launch(Stream::main, "copy", Sum{{x.in}, x.summed});
  b.launch(Stream::main, "add", x.add(x.in.rows));
  b.launch(Stream::main, "copy", Sum{{x.doubled}, x.out});
}

/// The second all-reduce has buffers of its own, since a peer may still be in the first.
void serial(Builder& b, const Query& query) {
  const Operands x(b, query);
  all_reduce(b, tensor_channel(query), x.in, x.summed);
  b.launch(Stream::main, "add", x.add(x.in.rows));
  b.with_own_scratch("second", [&] { all_reduce(b, tensor_channel(query), x.doubled, x.out); });
}

void chunked(Builder& b, const Query& query) {
  const Operands x(b, query);
  const int chunks = chunk_count(b, query, 2, x.in.rows.size());
  std::vector<Flag> added;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Range rows = x.in.rows.part(chunk, chunks);
    all_reduce(b, tensor_channel(query, Stream::side), x.in.with_rows(rows), x.summed.with_rows(rows));
    b.order(Stream::side, Stream::main);
    b.launch(Stream::main, "add chunk", x.add(rows));
    b.then(Stream::main, "event", Signal{b.rank(), added.emplace_back(b.local_flag())});
  }
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Range rows = x.in.rows.part(chunk, chunks);
    b.then(Stream::side, "wait for event", Wait{added[chunk]});
    b.with_own_scratch("second", [&] {
      all_reduce(b, tensor_channel(query, Stream::side), x.doubled.with_rows(rows), x.out.with_rows(rows));
    });
  }
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  read_aiter_flags(flags, query);
  query.options.get<TensorOptions>().shape = {query.sizes.at("tokens"), query.sizes.at("hidden")};
  read_tensor_flags(flags, query);
}

}  // namespace ar_add_ar
}  // namespace

Op ar_add_ar_op() {
  using namespace ar_add_ar;
  return {.name = "ar-add-ar",
          .summary = "AllReduce + Add + AllReduce: the sum is added to itself, and summed again",
          .example = "--tokens 4096 --hidden 8192",
          .sizes = {"tokens", "hidden"},
          .shape_flags = {{"valid"}, {"tokens"}, {"hidden"}},
          .common_flags = {"algorithm"},
          .build_for_one_rank = one_rank,
          .schedules = {{"serial", serial, "one step after another", "PyPTO", {"algorithm", "tile", "sms"}},
                        {"chunked",
                         chunked,
                         "each chunk's addition runs beside another's all-reduce",
                         "NCCL on a second stream",
                         {"algorithm", "chunks", "tile", "sms"}}},
          .own_schedules_fix = std::vector<std::string>{},
          .read_flags = read_flags,
          .describe = describe_tensor,
          .traits = tensor_traits};
}

}  // namespace fusesim
