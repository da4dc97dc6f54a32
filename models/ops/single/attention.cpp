#include "fusesim/models/operands/shard.hpp"
#include "fusesim/models/ops/context/context_attention.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace attention_kernel {

struct Passes {
  bool has_backward = false;
};

const AttentionCall& call_of(const Query& query) { return query.options.get<AttentionCall>(); }
bool has_backward(const Query& query) { return query.options.get<Passes>().has_backward; }

constexpr std::array gradient_names{"d queries", "d keys", "d values"};

/// Declares a rank's rows of the op's tensors. If the query has several ranks, `run` compares these with one rank's.
class Tensors {
 public:
  Tensors(Builder& b, const Query& query, const Chunks& chunks) : b_(b), query_(query), chunks_(chunks) {
    const AttentionCall& call = call_of(query);
    const AttentionShape& shape = call.shape;
    queries = input("queries", shape.queries, shape.heads * shape.width, query.dtype);
    keys = input("keys", shape.keys, shape.key_heads * shape.width, call.key_dtype);
    values = shape.latent ? keys.with_columns({0, shape.value_width})
                          : input("values", shape.keys, shape.key_heads * shape.value_width, call.key_dtype);
    if (has_backward(query)) gradient = input("d out", shape.queries, shape.heads * shape.value_width, query.out_dtype);
  }

  Region output(const char* name, const Region& like) const {
    return placed(name, b_.output(name, like.rows.size(), like.columns.size(), query_.out_dtype));
  }

  void hand_out(const char* name, const Region& result) const {
    placed(name, b_.handed_on(name, result, query_.out_dtype, /*is_output=*/true));
  }

  Region queries;
  Region keys;
  Region values;
  Region gradient;

 private:
  Region input(const char* name, int64_t positions, int64_t columns, DType dtype) const {
    const int64_t rows = b_.ranks() > 1 ? chunks_.rows_on(b_.rank()) : chunks_.batch * positions;
    return placed(name, b_.input(name, rows, columns, dtype));
  }

  Region placed(const char* name, const Region& region) const {
    if (query_.placement.ranks == 1 || !b_.wants_promises()) return region;
    const int64_t columns = region.columns.size();
    const auto whole_index = [chunks = chunks_, rank = b_.rank(), columns](int64_t at) {
      return chunks.whole_row(rank, at / columns) * columns + at % columns;
    };
    b_.place_in_whole(region,
                      std::make_shared<const Shard>(Shard{name, chunks_.batch * chunks_.seq * columns, whole_index}));
    return region;
  }

  Builder& b_;
  const Query& query_;
  Chunks chunks_;
};

void on_one_rank(Builder& b, const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  const Tensors x(b, query, {1, shape.batch, shape.queries});
  const auto run = [&](const char* label, const Attention& kernel) {
    b.launch(Stream::main, label, kernel);
    for (Promise& result : results_of(kernel, b.rank())) b.promise(std::move(result));
  };
  run("attention", {shape, x.queries, x.keys, x.values,
                    x.output("out", x.queries.with_columns({0, shape.heads * shape.value_width}))});
  if (!has_backward(query)) return;
  const std::vector gradients{x.output(gradient_names[0], x.queries), x.output(gradient_names[1], x.keys),
                              x.output(gradient_names[2], x.values)};
  run("attention backward", {shape, x.queries, x.keys, x.values, x.gradient, gradients});
}

BuildProgram over_ranks(ContextSchedule schedule, bool is_zigzag) {
  return [=](Builder& b, const Query& query) {
    const AttentionShape& shape = call_of(query).shape;
    if (schedule == ContextSchedule::all_to_all && !can_share_heads(shape, b.ranks()))
      throw TooLarge(
          fmt::format("{} ranks cannot share {} heads on {} key heads alike", b.ranks(), shape.heads, shape.key_heads));
    const Chunks chunks{b.ranks(), shape.batch, shape.queries, is_zigzag};
    const Tensors x(b, query, chunks);
    const ContextAttention operands{
        shape, chunks, schedule, x.queries, x.keys, x.values, query.options.get<KeySteps>()};
    const Attended attended = attend_over_ranks(b, operands);
    x.hand_out("out", attended.front());
    if (!has_backward(query)) return;
    b.with_own_scratch("backward", [&] {
      const std::vector<Region> gradients = attention_gradients_over_ranks(b, operands, attended, x.gradient);
      for (size_t index = 0; index < gradients.size(); ++index) x.hand_out(gradient_names.at(index), gradients[index]);
    });
  };
}

Schedule schedule_for(const Query& query, const ScheduleKind& kind) {
  if (query.placement.ranks == 1) return schedule_of(query, query.placement, on_one_rank);
  Schedule schedule = schedule_of(query, query.placement, kind.build);
  schedule.unsharded = [query] { return schedule_of(query, {}, on_one_rank).program(0, /*with_promises=*/true); };
  return schedule;
}

void require_shared_sequences(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  const int ranks = query.placement.ranks;
  if (ranks == 1) return;
  if (shape.keys != shape.queries) fail("--kv-seq: ranks share whole sequences, so it must be --seq");
  if (shape.queries < int64_t{2} * ranks)
    fail("--seq: {} ranks need {} tokens or more, for two chunks each", ranks, 2 * ranks);
  if (shape.kernel == AttentionKernel::unfused) fail("--attention: over several ranks it must be flash or flash2");
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  auto& sizes = query.sizes;
  constexpr int most = 1 << 30;
  const bool is_latent = parse_yes_or_no(flags, "latent").value_or(false);
  sizes["kv-heads"] = parse_count(flags, "kv-heads", 1, most).value_or(is_latent ? 1 : sizes.at("heads"));
  sizes["kv-seq"] = parse_count(flags, "kv-seq", 1, most).value_or(sizes.at("seq"));
  require_dimension(query, {"batch", "kv-seq"});
  require_dimension(query, {"batch", "seq"});
  require_dimension(query, {"heads", "head-dim"});
  auto& call = query.options.get<AttentionCall>();
  call.shape = {
      sizes.at("batch"),
      sizes.at("seq"),
      sizes.at("kv-seq"),
      sizes.at("heads"),
      sizes.at("kv-heads"),
      sizes.at("head-dim"),
      parse_count(flags, "value-dim", 1, static_cast<int>(sizes.at("head-dim"))).value_or(sizes.at("head-dim")),
      parse_count(flags, "sliding-window", 0, most).value_or(0),
      parse_yes_or_no(flags, "causal").value_or(true)};
  call.shape.latent = is_latent;
  call.shape.kernel =
      parse_name<AttentionKernel>(flags, "attention", attention_kernel_names).value_or(AttentionKernel::flash);
  query.options.get<Passes>().has_backward = parse_choice(flags, "pass", {"forward", "both"}) == 1;
  call.dtype = query.dtype;
  call.key_dtype = parse_flag(flags, "kv-dtype", parse_dtype).value_or(query.dtype);
  const AttentionShape& shape = call_of(query).shape;
  if (is_integer(query.dtype)) fail("--dtype: attention takes floats");
  if (const System& system = *query.system; system.device.peak(query.dtype) == 0) {
    fail("--dtype: {} cannot multiply {}; for a cache of it, give --dtype bf16 --kv-dtype {}", system.name,
         name_of(query.dtype), name_of(query.dtype));
  }
  if (shape.heads % shape.key_heads != 0)
    fail("--kv-heads: {} does not divide the {} heads", shape.key_heads, shape.heads);
  if (shape.causal && shape.queries > shape.keys) fail("--kv-seq: {} causal queries need as many keys", shape.queries);
  if (is_latent && (shape.key_heads > 1 || query.placement.ranks > 1 || has_backward(query)))
    fail("--latent: it is the forward pass on one device, with one key head");
  require_shared_sequences(query);
}

Facts facts_of(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  return {{"shape", fmt::format("{} x {} queries on {} keys, {} heads of {} on {}{}", shape.batch, shape.queries,
                                shape.keys, shape.heads, shape.width, shape.key_heads,
                                has_backward(query) ? ", forward and backward" : "")}};
}

/// Whether the query times what the kernel tables hold: the best kernel's forward pass, on one device.
bool is_one_kernel(const Query& query) {
  return query.placement.ranks == 1 && !has_backward(query) && call_of(query).shape.kernel == AttentionKernel::flash;
}

Traits traits_of(const Query& query) {
  const size_t family = call_of(query).family();
  return {.variant = attention_names.at(family),
          .is_as_measured = is_one_kernel(query),
          .deciding_figure = attention_key(family) + ".efficiency",
          .has_unequal_work = query.placement.ranks > 1 && call_of(query).shape.causal};
}

std::optional<FitGroup> fit_group(const Query& query) {
  if (!is_one_kernel(query)) return std::nullopt;
  const size_t family = call_of(query).family();
  return FitGroup{.name = fmt::format("attention {}", attention_names.at(family)),
                  .figures = attention_figures_to_fit(family),
                  .held_back = "head configurations",
                  .size_name = "keys",
                  .correction = attention_key(family)};
}

Locus locate(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  return {fit_group(query).value().name,
          fmt::format("{} x {} / {} heads of {}, window {}", shape.batch, shape.heads, shape.key_heads, shape.width,
                      shape.window),
          real(shape.keys)};
}

/// Knots at powers of two keep the correction's table small.
std::array<double, 3> correction_point(const Query& query) {
  const auto [problems, keys, width] = call_of(query).point();
  return {std::exp2(std::round(std::log2(problems))), std::exp2(std::round(std::log2(keys))), width};
}

ClosedForm closed_form(const Query& query) {
  return [call = call_of(query)](const System& system) { return attention_cost(system, call).total(); };
}

std::vector<int64_t> head_configuration(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  return {shape.heads, shape.key_heads, shape.width};
}

Fitting fitting() {
  return {.group = fit_group,
          .closed_form = closed_form,
          .locate = locate,
          .fold_key = head_configuration,
          .flops = [](const Query& query) { return call_of(query).shape.flops(); },
          .correction_point = correction_point};
}

}  // namespace attention_kernel
}  // namespace

Op attention_op() {
  using namespace attention_kernel;
  return {
      .name = "attention",
      .summary = "each of --seq queries of a sequence attends to its keys; several ranks share the sequences",
      .example = "--batch 4 --seq 2048 --heads 8 --kv-heads 1 --head-dim 128",
      .sizes = {"batch", "seq", "heads", "head-dim"},
      .shape_flags = {{"batch", "COUNT", "sequences: over all ranks, or for a model on each data-parallel replica"},
                      {"seq", "COUNT", "tokens of each; for a model that decodes, of its context"},
                      {"kv-seq", "COUNT", "keys of each sequence (default: --seq)"},
                      {"kv-heads", "COUNT", "default: --heads"},
                      {"head-dim", "WIDTH", "of a head"},
                      {"value-dim", "WIDTH", "of a head's values, if they are narrower"},
                      {"latent", "yes|no", "the values are the first columns of one key head, as when MLA decodes"},
                      {"causal", "yes|no", "default yes"},
                      {"sliding-window", "COUNT", "a query sees only its last so many keys"},
                      {"kv-dtype", "DTYPE", "of the keys and values"},
                      {"heads", "COUNT", "attention heads of each rank"}},
      .options = {{"pass", "forward|both", "both adds the backward pass (default forward)"},
                  {"attention", "flash|flash2|unfused",
                   "the device's best kernel (default), one like FlashAttention-2, or products and a softmax"}},
      .build_for_one_rank = on_one_rank,
      // clang-format off
          .schedules = {
              {"serial", over_ranks(ContextSchedule::serial, false), "gathers all keys and values, then attends",
               "FlashAttention, TensorRT-LLM"},
              {"ring", over_ranks(ContextSchedule::ring, false), "keys and values go round a ring beside attention",
               "ring-flash-attention, mKernel"},
              {"zigzag", over_ranks(ContextSchedule::ring, true),
               "that ring, with an early and a late chunk a rank, so causal work is even", "Transformer Engine"},
              {"all-gather", over_ranks(ContextSchedule::all_gather, true),
               "such chunks, and one gather beside the attention to the rank's own", "torchtitan"},
              {"all-to-all", over_ranks(ContextSchedule::all_to_all, false),
               "trades the sequence for heads, attends, and trades back", "DeepSpeed-Ulysses, Transformer Engine"}},
      // clang-format on
      .make_schedule = schedule_for,
      .usual_ranks = 1,
      .own_schedules_fix = std::vector<std::string>{"kv-heads", "value-dim", "kv-dtype"},
      .read_flags = read_flags,
      .describe = facts_of,
      .traits = traits_of,
      .fitting = fitting()};
}

}  // namespace fusesim
