#include "fusesim/models/llm/engine_terms.hpp"

#include <fmt/format.h>

#include "fusesim/base/text.hpp"
#include "fusesim/models/llm/step_graphs.hpp"

namespace fusesim {
namespace {

using graphs::Recompute;

class CommandLine {
 public:
  void add(bool applies, std::string words) {
    if (applies) words_.push_back(std::move(words));
  }
  /// A degree of 1 is the default.
  void degree(std::string_view flag, int64_t value) { add(value > 1, fmt::format("{} {}", flag, value)); }
  void set(std::string_view flag, const auto& value) { add(true, fmt::format("{} {}", flag, value)); }
  std::string text() const { return join(words_, " "); }

 private:
  std::vector<std::string> words_;
};

std::string chosen_at(const Query& query, const std::string& place) {
  return query.choices.contains(place) ? query.choices.at(place) : "serial";
}

bool overlaps_tensor_parallelism(const Query& query) {
  return query.schedule != &query.op->schedules.front() && step_in(query).is_sequence_parallel &&
         (chosen_at(query, "qkv") != "serial" || chosen_at(query, "attention-out") != "serial");
}

bool pairs_passes(const Query& query) {
  return query.schedule != &query.op->schedules.front() && chosen_at(query, "experts") == dual_batch;
}

std::optional<std::string> lacked_by_megatron(const Query& query) {
  const ModelStep& step = step_in(query);
  const PipelineKind kind = step.pipeline.kind;
  if (kind != PipelineKind::one_f_one_b && kind != PipelineKind::interleaved)
    return fmt::format("it has no {} pipeline", pipeline_names.at(static_cast<size_t>(kind)));
  if (step.pipeline.virtual_stages > 1 && step.micro_batches % step.pp != 0)
    return "its interleaved pipeline needs a multiple of --pp micro-batches";
  if (pairs_passes(query) && !can_pair_in_megatron(step))
    return "its expert overlap needs virtual stages in a pipeline, and no full recomputation";
  return std::nullopt;
}

/// torchtitan derives the stages from this, and counts the embedding and the head as layers.
int64_t layers_a_stage(const ModelStep& step) {
  return divide_up(std::ssize(step.model.layers) + 2, step.pipeline.stages());
}

int shards_in_torchtitan(const ModelStep& step) {
  return step.training.zero == 0 ? step.cp : step.training.shard_group;
}

std::optional<std::string> lacked_by_torchtitan(const Query& query) {
  const ModelStep& step = step_in(query);
  const Pipeline& pipeline = step.pipeline;
  if (pipeline.is_dual()) return "it has no dual-pipe pipeline";
  if (pipeline.kind == PipelineKind::zero_bubble && pipeline.virtual_stages == 1)
    return "its zero-bubble pipeline has virtual stages";
  if (pipeline.virtual_stages > 2 &&
      divide_up(std::ssize(step.model.layers) + 2, layers_a_stage(step)) != pipeline.stages())
    return fmt::format("no number of layers a stage gives {} stages", pipeline.stages());
  if (query.dtype == DType::fp8_block || query.dtype == DType::fp4)
    return fmt::format("it has no {} recipe", name_of(query.dtype));
  if (step.training.zero == 1 && step.pp == 1 && step.data_ranks() > 1) return "it has no ZeRO-1";
  if (step.tp > 1 && !step.is_sequence_parallel) return "its tensor parallelism is sequence-parallel";
  if (shards_in_torchtitan(step) % step.cp != 0) return "it shards over all ranks of a sequence";
  return std::nullopt;
}

std::optional<std::string> lacked_by(std::string_view engine, const Query& query) {
  if (step_in(query).batch % step_in(query).micro_batches != 0) return "its micro-batches are equal";
  return engine == "megatron" ? lacked_by_megatron(query) : lacked_by_torchtitan(query);
}

std::string in_megatron(const Query& query) {
  const ModelStep& step = step_in(query);
  const graphs::Training& training = step.training;
  CommandLine line;
  line.set("--micro-batch-size", step.requests.front().batch);
  line.set("--global-batch-size", step.batch * step.dp);
  line.set("--seq-length", step.requests.front().keys);
  line.degree("--tensor-model-parallel-size", step.tp);
  line.add(step.is_sequence_parallel, "--sequence-parallel");
  line.add(overlaps_tensor_parallelism(query), "--tp-comm-overlap");
  line.degree("--context-parallel-size", step.cp);
  line.add(chosen_at(query, "context") == "all-to-all", "--cp-comm-type a2a");
  line.add(chosen_at(query, "context") == "all-gather", "--cp-comm-type allgather");
  line.degree("--expert-model-parallel-size", step.ep);
  if (step.ep > 1) line.set("--expert-tensor-parallel-size", step.expert_tp);
  line.add(step.ep > 1, "--moe-token-dispatcher-type flex");
  line.add(pairs_passes(query), "--overlap-moe-expert-parallel-comm");
  line.degree("--pipeline-model-parallel-size", step.pp);
  if (const int64_t layers = std::ssize(step.model.layers); layers % step.pipeline.stages() != 0) {
    std::vector<std::string> stages(step.pipeline.stages());
    for (int stage = 0; stage < step.pipeline.stages(); ++stage)
      stages[stage].assign(step.layers_of(stage).size(), 't');
    line.set("--pipeline-model-parallel-layout", fmt::format("'E{}L'", join(stages, "|")));
  } else {
    line.degree("--num-virtual-stages-per-pipeline-rank", step.pipeline.virtual_stages);
  }
  // Under a pipeline, all stages of ZeRO move the same bytes.
  const bool is_fsdp = training.zero > 1 && step.pp == 1;
  line.add(training.zero > 0, "--use-distributed-optimizer --overlap-param-gather");
  line.add(step.data_ranks() > 1, "--overlap-grad-reduce");
  line.add(is_fsdp, fmt::format("--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads{}",
                                training.zero == 3 ? "_params" : ""));
  line.degree("--num-distributed-optimizer-instances", step.data_ranks() / training.shard_group);
  line.add(step.model.dtype != DType::fp32, step.model.dtype == DType::fp16 ? "--fp16" : "--bf16");
  line.add(query.dtype == DType::fp8, "--fp8-format hybrid --fp8-recipe tensorwise");
  line.add(query.dtype == DType::fp8_block, "--fp8-format e4m3 --fp8-recipe blockwise");
  line.add(query.dtype == DType::fp4, "--fp4-format e2m1");
  line.add(training.gradient_dtype == DType::bf16, "--grad-reduce-in-bf16");
  line.add(training.recompute == Recompute::selective, "--recompute-granularity selective");
  line.add(training.recompute == Recompute::full,
           "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  return line.text();
}

std::string in_torchtitan(const Query& query) {
  const ModelStep& step = step_in(query);
  const graphs::Training& training = step.training;
  const Pipeline& pipeline = step.pipeline;
  const int shards = shards_in_torchtitan(step);
  CommandLine line;
  line.set("--training.local_batch_size", step.pp > 1 ? step.batch : step.requests.front().batch);
  line.set("--training.global_batch_size", step.batch * step.dp);
  line.set("--training.seq_len", step.requests.front().keys);
  line.set("--parallelism.data_parallel_shard_degree", shards / step.cp);
  line.degree("--parallelism.data_parallel_replicate_degree", step.data_ranks() / shards);
  line.add(training.zero == 2, "--parallelism.fsdp_reshard_after_forward never");
  line.degree("--parallelism.tensor_parallel_degree", step.tp);
  line.add(overlaps_tensor_parallelism(query), "--parallelism.enable_async_tensor_parallel");
  line.degree("--parallelism.context_parallel_degree", step.cp);
  line.degree("--parallelism.expert_parallel_degree", step.ep);
  line.degree("--parallelism.pipeline_parallel_degree", step.pp);
  if (step.pp > 1) {
    constexpr std::array names{"GPipe", "1F1B", "Interleaved1F1B", "InterleavedZeroBubble"};
    const bool loops = pipeline.kind == PipelineKind::gpipe && pipeline.virtual_stages > 1;
    line.set("--parallelism.pipeline_parallel_schedule",
             loops ? "LoopedBFS" : names.at(static_cast<size_t>(pipeline.kind)));
    line.set("--parallelism.pipeline_parallel_microbatch_size", step.requests.front().batch);
    if (pipeline.virtual_stages > 2) line.set("--parallelism.pipeline_parallel_layers_per_stage", layers_a_stage(step));
  }
  line.set("--activation_checkpoint.mode", graphs::recompute_names.at(static_cast<size_t>(training.recompute)));
  line.add(training.recompute == Recompute::selective, "--activation_checkpoint.selective_ac_option op");
  line.add(query.dtype == DType::fp8,
           "--model.converters quantize.linear.float8 --quantize.linear.float8.enable_fsdp_float8_all_gather");
  line.add(!step.kernels.has_eager_pointwise, "--compile.enable");
  return line.text();
}

}  // namespace

std::vector<std::pair<std::string, std::string>> engine_terms(const Query& query) {
  const Engine* engine = step_in(query).engine;
  std::vector<std::pair<std::string, std::string>> terms;
  const auto add = [&](const char* name, const auto& flags_for) {
    const std::optional<std::string> lacked = lacked_by(name, query);
    terms.emplace_back(name, lacked ? *lacked : flags_for(query));
  };
  if (engine == nullptr || engine->name == "megatron") add("megatron", in_megatron);
  if (engine == nullptr || engine->name != "megatron") add("torchtitan", in_torchtitan);
  return terms;
}

bool is_offered_by_its_engine(const Query& query) {
  const Engine* engine = step_in(query).engine;
  return engine == nullptr || !lacked_by(engine->name, query);
}

bool can_pair_in_megatron(const ModelStep& step) {
  return step.training.recompute != Recompute::full && (step.pp == 1 || step.pipeline.virtual_stages > 1);
}

}  // namespace fusesim
