#include "fusesim/models/llm/training_flags.hpp"

#include <numeric>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

/// Without a value, the flag says yes.
graphs::Recompute parse_recompute(const std::string& text) {
  const std::vector<std::string> names(graphs::recompute_names.begin(), graphs::recompute_names.end());
  try {
    return parse_truth(text) ? graphs::Recompute::full : graphs::Recompute::none;
  } catch (const Error&) {
    return static_cast<graphs::Recompute>(index_of_name("recomputation", text, names));
  }
}

void read_sharding(const Flags& flags, ModelStep& step) {
  graphs::Training& training = step.training;
  training.zero = parse_count(flags, "zero", 0, 3).value_or(0);
  if (const auto is_fsdp = parse_yes_or_no(flags, "fsdp"); is_fsdp && *is_fsdp != (training.zero == 3))
    fail("--fsdp is --zero 3, so the two disagree; leave one out");
  training.shard_group = parse_count(flags, "shard-group", 1, most_ranks).value_or(step.data_ranks());
  if (step.data_ranks() % training.shard_group != 0)
    fail("--shard-group: {} does not divide the {} ranks of --dp x --cp", training.shard_group, step.data_ranks());
  if (training.zero == 0 && flags.contains("shard-group")) fail("--shard-group: nothing is sharded; add --zero");
  training.gradient_dtype = parse_flag(flags, "gradient-dtype", parse_dtype).value_or(step.model.dtype);
  if (!is_wide_float(training.gradient_dtype)) fail("--gradient-dtype: gradients are fp32, bf16 or fp16");
  training.copies_buckets = parse_choice(flags, "buckets", {"in-place", "copied"}) == 1;
}

void require_shared_sequences(const ModelStep& step) {
  if (step.cp == 1) return;
  const Requests& largest = step.requests.front();
  const int shares = step.is_sequence_parallel ? std::lcm(2, step.tp) : 2;
  if (largest.queries % (int64_t{shares} * step.cp) != 0)
    fail("--cp: each rank takes two equal chunks of a sequence, so --seq must be a multiple of {}", shares * step.cp);
  if (step.kernels.attention == AttentionKernel::unfused) fail("--attention: with --cp it must be flash or flash2");
}

}  // namespace

const std::vector<FlagInfo>& training_flags() {
  static const std::vector<FlagInfo> flags{
      {"global-batch", "COUNT", "sequences of all replicas together, in place of --batch"},
      {"cp", "COUNT", "ranks that share each sequence (default 1)"},
      {"zero", "0|1|2|3", "replicas shard nothing (default), the optimiser's state, also gradients, or also weights"},
      {"fsdp", "yes|no", "PyTorch's name for --zero 3"},
      {"shard-group", "COUNT", "ranks of --dp x --cp that hold one copy of what is sharded (default: all)"},
      {"gradient-dtype", "DTYPE", "that weights' gradients are accumulated and summed in (default: the model's)"},
      {"buckets", "in-place|copied", "weights and gradients lie in their buckets (default), or are copied as in FSDP"},
      {"pipeline", "gpipe|1f1b|interleaved|zero-bubble|dual-pipe", "the order of the stages' passes (default 1f1b)"},
      {"virtual-stages", "COUNT", "on each pipeline rank (default 1, or 2 if interleaved)"},
      {"recompute", "[none|selective|full]",
       "what of a layer runs again for its backward pass (default none; alone, full)"},
      {"checkpointing", "megatron|pytorch", "whose recomputation that is (default megatron)"},
      {"regather", "yes|no", "with sequence parallelism, a product's input is gathered again, not kept (default no)"},
      {"pointwise", "fused|eager", "norms, rotations and gates are one kernel each (default), or PyTorch's operators"},
      {"loss", "fused|eager", "one kernel (default), or PyTorch's operators on fp32 logits"}};
  return flags;
}

Flags implied_training_flags(const Flags& flags) {
  const Engine* engine = parse_engine(flags);
  Flags implied = engine != nullptr ? engine->flags : Flags{};
  const auto is_fsdp = parse_yes_or_no(flags, "fsdp");
  if (is_fsdp == true) implied["zero"] = "3";
  if (is_fsdp == false && implied.contains("zero") && implied.at("zero") == "3") implied["zero"] = "0";
  return implied;
}

void read_pipeline(const Flags& flags, ModelStep& step) {
  Pipeline& pipeline = step.pipeline = {.ranks = step.pp, .trains = step.trains()};
  if (!step.trains()) return;
  const auto virtual_stages = parse_count(flags, "virtual-stages", 1, most_ranks);
  const auto kind = parse_name<PipelineKind>(flags, "pipeline", pipeline_names).value_or(PipelineKind::one_f_one_b);
  // One rank has no bubble to fill, so only GPipe's order makes a difference there.
  if (step.pp == 1 && kind != PipelineKind::gpipe) return;
  pipeline.virtual_stages = step.pp == 1 ? 1 : virtual_stages.value_or(kind == PipelineKind::interleaved ? 2 : 1);
  const bool is_1f1b = kind == PipelineKind::one_f_one_b || kind == PipelineKind::interleaved;
  pipeline.kind = !is_1f1b ? kind : pipeline.virtual_stages > 1 ? PipelineKind::interleaved : PipelineKind::one_f_one_b;
  const int64_t layers = std::ssize(step.model.layers);
  if (int64_t{step.pp} * pipeline.virtual_stages > layers + 2)
    fail("--virtual-stages: {} x --pp {} are more stages than the {} layers, the embedding and the head",
         pipeline.virtual_stages, step.pp, layers);
  if (pipeline.is_dual() && (step.pp % 2 != 0 || pipeline.virtual_stages > 1))
    fail("--pipeline: dual-pipe needs an even --pp, and no --virtual-stages");
}

void read_training(const Flags& flags, ModelStep& step) {
  step.kernels.attention =
      parse_name<AttentionKernel>(flags, "attention", attention_kernel_names).value_or(AttentionKernel::flash);
  graphs::Training& training = step.training;
  training.recompute = parse_flag(flags, "recompute", parse_recompute).value_or(graphs::Recompute::none);
  if (!step.trains()) {
    // A sweep over phases may give every step the values that change nothing.
    const Flags idle{{"cp", "1"}, {"zero", "0"}, {"virtual-stages", "1"}};
    for (const FlagInfo& flag : training_flags()) {
      const std::string& name = flag.name;
      const bool is_idle = !flags.contains(name) || name == "global-batch" ||
                           (idle.contains(name) && idle.at(name) == flags.at(name)) ||
                           (name == "recompute" && training.recompute == graphs::Recompute::none) ||
                           (name == "fsdp" && parse_yes_or_no(flags, name) == false);
      if (!is_idle) fail("--{} needs --phase train", name);
    }
    return;
  }
  read_sharding(flags, step);
  training.checkpointing = parse_name<graphs::Checkpointing>(flags, "checkpointing", graphs::checkpointing_names)
                               .value_or(graphs::Checkpointing::megatron);
  training.regathers = parse_yes_or_no(flags, "regather").value_or(false);
  step.kernels.has_eager_pointwise = parse_choice(flags, "pointwise", {"fused", "eager"}) == 1;
  step.kernels.has_eager_loss = parse_choice(flags, "loss", {"fused", "eager"}) == 1;
  require_shared_sequences(step);
  if (step.pipeline.is_dual() && (step.micro_batches % 2 != 0 || step.micro_batches < 2 * step.pp))
    fail("--micro-batches: dual-pipe feeds both ends, so it needs an even number of {} or more", 2 * step.pp);
}

}  // namespace fusesim
