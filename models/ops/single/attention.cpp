#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace attention_kernel {

void build(Builder& b, const Query& query) {
  const AttentionShape& shape = query.attention;
  const int64_t tokens = shape.batch * shape.queries;
  const Attention attention{shape, b.input("queries", tokens, shape.heads * shape.width, query.dtype),
                            b.input("keys", shape.batch * shape.keys, shape.key_heads * shape.width, query.key_dtype),
                            b.input("values", shape.batch * shape.keys, shape.key_heads * shape.width, query.key_dtype),
                            b.output("out", tokens, shape.heads * shape.width, query.out_dtype)};
  b.launch(Stream::main, "attention", attention);
  b.promise(results_of(attention, b.rank()).front());
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  auto& sizes = query.sizes;
  constexpr int most = 1 << 30;
  sizes["kv-heads"] = parse_count(flags, "kv-heads", 1, most).value_or(sizes.at("heads"));
  sizes["kv-seq"] = parse_count(flags, "kv-seq", 1, most).value_or(sizes.at("seq"));
  require_dimension(query, {"batch", "kv-seq"});
  require_dimension(query, {"batch", "seq"});
  require_dimension(query, {"heads", "head-dim"});
  query.attention = {sizes.at("batch"),
                     sizes.at("seq"),
                     sizes.at("kv-seq"),
                     sizes.at("heads"),
                     sizes.at("kv-heads"),
                     sizes.at("head-dim"),
                     sizes.at("head-dim"),
                     parse_count(flags, "sliding-window", 0, most).value_or(0),
                     parse_yes_or_no(flags, "causal").value_or(true)};
  query.key_dtype = parse_flag(flags, "kv-dtype", parse_dtype).value_or(query.dtype);
  const AttentionShape& shape = query.attention;
  if (is_integer(query.dtype)) fail("--dtype: attention takes floats");
  if (const System& system = *query.system; system.device.peak(query.dtype) == 0) {
    fail("--dtype: {} cannot multiply {}; for a cache of it, give --dtype bf16 --kv-dtype {}", system.name,
         name_of(query.dtype), name_of(query.dtype));
  }
  if (shape.heads % shape.key_heads != 0)
    fail("--kv-heads: {} does not divide the {} heads", shape.key_heads, shape.heads);
  if (shape.causal && shape.queries > shape.keys) fail("--kv-seq: {} causal queries need as many keys", shape.queries);
}

}  // namespace attention_kernel
}  // namespace

Op attention_op() {
  using namespace attention_kernel;
  return {.name = "attention",
          .summary = "on one device: each of --seq queries of a sequence attends to its keys",
          .example = "--batch 4 --seq 2048 --heads 8 --kv-heads 1 --head-dim 128",
          .sizes = {"batch", "seq", "heads", "head-dim"},
          .flags = {"kv-seq", "kv-heads", "causal", "sliding-window", "kv-dtype"},
          .build_for_one_rank = build,
          .schedules = {{"serial", build, "attention alone", "FlashAttention, TensorRT-LLM"}},
          .read_flags = read_flags,
          .describe = [](const Query& query) {
            const AttentionShape& shape = query.attention;
            return Facts{{"shape", fmt::format("{} x {} queries on {} keys, {} heads of {} on {}", shape.batch,
                                               shape.queries, shape.keys, shape.heads, shape.width, shape.key_heads)}};
          }};
}

}  // namespace fusesim
