#include "fusesim/models/llm/step.hpp"

#include <numeric>

#include "fusesim/models/kernel_kinds/gemm.hpp"
#include "fusesim/models/llm/expert_layout.hpp"
#include "fusesim/models/llm/layer_kinds.hpp"
#include "fusesim/models/llm/serving_flags.hpp"
#include "fusesim/models/llm/step_dtypes.hpp"
#include "fusesim/models/llm/training_flags.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr int64_t most_tokens = 1 << 24;
constexpr int most_micro_batches = 1 << 20;
/// With fewer tokens, a micro-batch mostly waits for its weights.
constexpr int64_t least_tokens_a_micro_batch = 512;

/// A scale-up domain extends past its node only if the system has several nodes per domain.
int64_t ranks_of_a_domain(const Flags& flags, const System& system) {
  const auto on_node = parse_count(flags, "ranks-per-node", 1, most_ranks);
  if (!on_node) return system.link.ranks;
  const bool spans_nodes = system.host_ranks > 0 && *on_node <= system.host_ranks;
  return std::min(*on_node * (spans_nodes ? std::max(system.link.ranks / system.host_ranks, 1) : 1), system.link.ranks);
}

/// A node or domain takes as many whole stages as it can.
Placement placement_of_stages(const Flags& flags, const Query& query, int stages) {
  const int ranks = query.placement.ranks;
  const int64_t on_node = std::min<int64_t>(ranks_of_a_domain(flags, *query.system) / ranks, stages);
  return {ranks * stages, on_node > 1 ? static_cast<int>(on_node) * ranks : query.placement.ranks_per_node};
}

void require_shared_heads(const Architecture& model, int tp, bool is_given) {
  const auto shares = [](const std::pair<int64_t, int64_t>& heads, int64_t count) {
    return heads.first % count == 0 && (heads.second % count == 0 || count % heads.second == 0);
  };
  const auto can_share = [&](int64_t count) {
    return std::ranges::all_of(model.heads, [&](const auto& each) { return shares(each, count); });
  };
  if (can_share(tp)) return;
  const auto [heads, key_heads] =
      *std::ranges::find_if(model.heads, [&](const auto& each) { return !shares(each, tp); });
  std::vector<std::string> valid;
  for (int64_t count = 1; count <= heads; ++count) {
    if (can_share(count)) valid.push_back(std::to_string(count));
  }
  fail("--tp: {} ranks{} cannot share {} heads on {} key heads alike; take one of {}", tp,
       is_given ? "" : ", the default,", heads, key_heads, join(valid));
}

/// The default is one micro-batch per stage. The largest sets the pipeline's pace, so if they are compute-bound, the
/// remainder of the batch makes further micro-batches.
int usual_micro_batches(const ModelStep& step, int64_t tokens_a_sequence) {
  if (step.pipeline.is_dual()) {
    const int64_t at_each_end =
        std::max<int64_t>(step.pp, divide_up(step.batch, 2 * most_sequences_of(tokens_a_sequence)));
    return static_cast<int>(std::min(step.batch, 2 * at_each_end));
  }
  int64_t sequences = std::max<int64_t>(step.batch / step.pp, 1);
  if (step.trains()) sequences = std::min(sequences, most_sequences_of(tokens_a_sequence));
  return static_cast<int>(sequences * tokens_a_sequence >= least_tokens_a_micro_batch
                              ? divide_up(step.batch, sequences)
                              : std::min<int64_t>(step.pp, step.batch));
}

void read_layout(const Flags& flags, const Query& query, ModelStep& step) {
  const int ranks = query.placement.ranks;
  const auto tp = parse_count(flags, "tp", 1, most_ranks);
  const auto dp = parse_count(flags, "dp", 1, most_ranks);
  step.cp = parse_count(flags, "cp", 1, most_ranks).value_or(1);
  step.tp = tp.value_or(std::max(ranks / step.cp / dp.value_or(1), 1));
  step.dp = dp.value_or(std::max(ranks / step.cp / step.tp, 1));
  if (real(step.tp) * step.cp * step.dp != ranks)
    fail("--ranks: {} is not --tp {}{} x --dp {}", ranks, step.tp,
         step.cp > 1 ? fmt::format(" x --cp {}", step.cp) : "", step.dp);
  const Architecture& model = step.model;
  require_shared_heads(model, step.tp, tp.has_value());
  step.pp = parse_count(flags, "pp", 1, static_cast<int>(model.layers.size())).value_or(1);
  step.placement = placement_of_stages(flags, query, step.pp);

  read_expert_layout(flags, ranks, step);
}

void read_global_batch(const Flags& flags, Query& query, const ModelStep& step) {
  const auto all = parse_count(flags, "global-batch", 1, INT32_MAX);
  if (!all) return;
  if (flags.contains("batch")) fail("--global-batch stands for --batch; leave one out");
  if (*all % step.dp != 0) fail("--global-batch: {} replicas cannot share {} sequences equally", step.dp, *all);
  query.sizes["batch"] = *all / step.dp;
}

/// So many tokens of prompts that are `length` long: as many prompts as that makes, or the mean chunk of one.
Requests prompts_of(int64_t tokens, int64_t length) {
  if (tokens < length) return {1, tokens, (length + tokens) / 2};
  const int64_t count = std::llround(real(tokens) / real(length));
  return {count, divide_up(tokens, count), divide_up(tokens, count)};
}

void read_requests(const Flags& flags, int64_t seq, ModelStep& step) {
  const auto length = parse_count(flags, "whole-prompt", 1, INT32_MAX);
  const auto prompt = parse_count(flags, "prefill-tokens", 1, most_tokens);
  if (prompt.has_value() != (step.phase == StepPhase::mixed)) fail("--prefill-tokens and --phase mixed go together");
  if (length && (step.trains() || step.phase == StepPhase::decode))
    fail("--whole-prompt needs --phase prefill or mixed");
  const int64_t sequences = divide_up(step.batch, step.micro_batches);
  const int drafts = step.draft_tokens;
  if (step.decodes()) {
    step.requests = {{sequences, 1 + drafts, seq + drafts, drafts > 0}};
  } else {
    if (length < seq && length) fail("--whole-prompt: a chunk of --seq {} cannot be longer than its prompt", seq);
    step.requests = {{sequences, seq, (seq + length.value_or(seq)) / 2}};
  }
  // Each chunk of a prompt also attends to the chunks before it.
  if (prompt) step.requests.push_back(prompts_of(divide_up(*prompt, step.micro_batches), length.value_or(*prompt)));
}

void read_work(const Flags& flags, Query& query, ModelStep& step) {
  step.draft_tokens = read_draft_tokens(flags);
  step.accepted = read_accepted(flags, step.decodes() ? step.draft_tokens : 0, query.warnings);
  if (step.draft_tokens > 0 && step.pp > 1) fail("--draft-tokens: fusesim has no model of drafting in a pipeline");
  read_pipeline(flags, step);
  step.batch = query.sizes.at("batch");
  const int64_t seq = query.sizes.at("seq");
  const bool decodes = step.decodes();
  // Engines take one sequence at a time, unless they are given a rank's batch and no pipeline.
  const bool takes_one = step.engine != nullptr && step.trains() && !step.pipeline.is_dual() &&
                         (step.pp > 1 || flags.contains("global-batch"));
  const int usual = takes_one ? static_cast<int>(std::min<int64_t>(step.batch, most_micro_batches))
                              : usual_micro_batches(step, decodes ? 0 : seq);
  step.micro_batches = parse_count(flags, "micro-batches", 1, most_micro_batches).value_or(usual);
  if (step.micro_batches > step.batch)
    fail("--micro-batches: a batch of {} has no {} parts", step.batch, step.micro_batches);
  read_requests(flags, seq, step);
  if (real(step.requests.front().batch) * real(seq) * step.dp > most_elements)
    fail("--batch x --seq x --dp: all replicas together may have 2^48 tokens at most");
  if (tokens_in(step.requests, step) > most_tokens)
    fail("--batch x --seq: a micro-batch may have {} tokens at most; add --micro-batches", most_tokens);
}

void require_shared_expert(const ModelStep& step) {
  if (step.shared_ranks == 0) return;
  const Architecture::Experts& experts = step.model.experts;
  if (experts.count == 0 || experts.shared_width != experts.width || experts.latent_width > 0)
    fail("--shared-ranks: {} has no shared expert as wide as a routed one", step.model.name);
  if (step.ep < 2 || step.expert_tp > 1)
    fail("--shared-ranks: each rank then holds whole experts, so --ep must be at least --tp, and 2");
  if (step.trains()) fail("--shared-ranks: this is a layout for inference; leave it out to train");
}

void warn_of_waste(const Flags& flags, const ModelStep& step, Query& query) {
  const auto warn = [&](bool applies, std::string text) {
    if (applies) query.warnings.push_back(std::move(text));
  };
  const bool asks_for_stages = parse_count(flags, "virtual-stages", 1, most_ranks) > 1 ||
                               parse_name<PipelineKind>(flags, "pipeline", pipeline_names) > PipelineKind::one_f_one_b;
  warn(step.pp == 1 && asks_for_stages, "--pipeline and --virtual-stages have no effect without --pp");
  const int64_t experts = step.model.experts.count;
  const int64_t holders = experts + step.shared_ranks + parse_count(flags, "redundant", 0, most_ranks).value_or(0);
  warn(experts > 0 && step.ep > holders,
       fmt::format("--ep: only {} of the {} ranks get an expert of their own", holders, step.ep));
  warn(step.model.positions > 0 && query.sizes.at("seq") > step.model.positions,
       fmt::format("--seq: the model has only {} positions", step.model.positions));
  warn(!step.model.guess.empty(), step.model.guess);
}

}  // namespace

int64_t most_sequences_of(int64_t tokens) { return std::max<int64_t>(most_tokens / tokens, 1); }

Range ModelStep::layers_of(int stage) const {
  const Range all{0, std::ssize(model.layers)};
  const int64_t ends = trains() && all.size() % pipeline.stages() != 0 ? 1 : 0;
  return Range{-ends, all.end + ends}.part(stage, pipeline.stages()).overlap(all);
}

const LayerKind* ModelStep::first_with_experts() const {
  const auto found = std::ranges::find_if(kinds, [](const LayerKind& kind) { return kind.experts.routing != nullptr; });
  return found == kinds.end() ? nullptr : &*found;
}

Flags implied_step_flags(const Flags& flags) {
  const auto tp = parse_count(flags, "tp", 1, most_ranks);
  const auto dp = parse_count(flags, "dp", 1, most_ranks);
  const auto ep = parse_count(flags, "ep", 1, most_ranks);
  const auto cp = parse_count(flags, "cp", 1, most_ranks);
  Flags implied = implied_training_flags(flags);
  // These describe an engine's scheduler, which one step does not have.
  for (const char* name : {"token-budget", "prefill-wait", "prefill-steps"}) implied.erase(name);
  if (!tp && !dp && !ep && cp.value_or(1) == 1) return implied;
  // Experts on more ranks than tensor parallelism has imply data-parallel attention.
  const int64_t replica = int64_t{tp.value_or(1)} * cp.value_or(1);
  implied.emplace("ranks", std::to_string(dp ? replica * *dp : std::max<int64_t>(replica, ep.value_or(1))));
  if (!tp && (!dp || !flags.contains("ranks"))) implied.emplace("tp", "1");
  return implied;
}

ModelStep read_step(const Flags& flags, Query& query) {
  if (!flags.contains("config")) fail("--config is missing: give a config.json, or a name such as llama-3.1-70b");
  if (query.placement.stride > 1) fail("--stride: a model lays out its own groups; use --tp and --dp");
  ModelStep step;
  step.model = *parse_flag(flags, "config", load_architecture);
  step.phase = parse_name<StepPhase>(flags, "phase", step_phase_names).value_or(StepPhase::prefill);
  read_engine(flags, step);
  read_layout(flags, query, step);
  read_global_batch(flags, query, step);
  require_sizes(query);
  read_work(flags, query, step);
  require_shared_expert(step);
  read_step_dtypes(flags, query, step);
  read_training(flags, step);
  read_serving(flags, query, step);
  sort_layers(flags, query, step);
  warn_of_waste(flags, step, query);
  return step;
}

}  // namespace fusesim
