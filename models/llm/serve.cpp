#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/llm/serving_flags.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/models/ops/deployment.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

// The op `serve`: its flags, and the steps of the op `model` that a deployment runs.

namespace fusesim {
namespace {
namespace serve {

constexpr int most_tokens_a_request = 1 << 23;
/// That of the usual public benchmarks.
constexpr int usual_rounds = 10;

const Deployment& deployment_in(const Query& query) { return query.options.get<Deployment>(); }

Flags implied_flags(const Flags& flags) {
  Flags implied{{"engine", "vllm"}};
  const Engine* engine = parse_engine(flags.contains("engine") ? flags : implied);
  if (!engine->serving) fail("--engine: {} trains; vllm, sglang and trtllm serve", engine->name);
  for (const char* name : {"token-budget", "prefill-wait", "prefill-steps"}) {
    if (engine->flags.contains(name)) implied[name] = engine->flags.at(name);
  }
  return implied;
}

Flags step_flags_in(const Flags& flags) {
  const std::vector<std::string> taken = flags_of(find_op("model"));
  Flags own = flags;
  std::erase_if(own, [&](const auto& flag) { return std::ranges::count(taken, flag.first) == 0; });
  for (const char* name : {"system", "set", "ranks", "tp", "dp", "ep", "schedule", "fusions", "accepted"})
    own.erase(name);
  return own;
}

bool has_prefill_workers(const Flags& flags) {
  return std::ranges::any_of(std::array{"prefill-tp", "prefill-dp", "prefill-ep", "prefill-replicas"},
                             [&](const char* name) { return flags.contains(name); });
}

/// A short step, from which the workers' layout follows.
Query probe_of(const Flags& flags, const std::string& prefix, const Query& query) {
  Flags own = deployment_in(query).step_flags;
  own.insert({{"phase", "decode"}, {"batch", "2"}, {"seq", "2"}});
  for (const std::string name : {"tp", "dp", "ep"}) {
    if (flags.contains(prefix + name)) own[name] = flags.at(prefix + name);
  }
  if (!prefix.empty()) return at_place("the prefill workers", [&] { return parse_query_beside(query, "model", own); });
  if (flags.contains("fusions")) own["fusions"] = flags.at("fusions");
  if (const auto ranks = parse_count(flags, "ranks", 1, most_ranks);
      ranks && !has_prefill_workers(flags) && !own.contains("tp") && !own.contains("dp") && !own.contains("ep"))
    own["tp"] = std::to_string(divide_up(*ranks, parse_count(flags, "replicas", 1, most_ranks).value_or(1)));
  return parse_query_beside(query, "model", own);
}

Workers workers_of(const Flags& flags, const std::string& prefix, const ModelStep& step) {
  Workers workers{step.tp, step.dp, step.ep, parse_count(flags, prefix + "replicas", 1, most_ranks).value_or(1)};
  if (int64_t{step.tp} * step.dp * workers.replicas > most_ranks)
    fail("--{}replicas: they may have {} devices at most", prefix, most_ranks);
  if (flags.contains("fusions")) {
    workers.overlaps = {flags.at("fusions")};
  } else if (step.ep > 1 && step.dp > 1) {
    workers.overlaps = {std::string("experts=") + two_batch, std::string("experts=") + single_batch};
  } else if (step.tp > 1) {
    workers.overlaps = {std::string("all-reduce=") + split_batch};
  }
  return workers;
}

void read_scheduler(const Flags& flags, Deployment& deployment) {
  deployment.token_budget = parse_count(flags, "token-budget", 32, 1 << 20).value();
  deployment.prefill_wait = parse_count(flags, "prefill-wait", 0, 1 << 20).value();
  deployment.prefills_in_own_steps = parse_choice(flags, "prefill-steps", {"mixed", "own"}) == 1;
  deployment.memory_share =
      parse_flag(flags, "memory-share", [](const std::string& text) { return parse_number(text); }).value_or(0.9);
  if (deployment.memory_share <= 0 || deployment.memory_share > 1) fail("--memory-share: it must lie above 0, up to 1");
  deployment.rounds = parse_count(flags, "rounds", 0, 1 << 20).value_or(usual_rounds);
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  if (flags.contains("own") && !flags.contains("fusions"))
    fail("--own: a deployment takes a schedule of your own only where --fusions names it");
  auto& deployment = query.options.get<Deployment>();
  deployment.input = parse_count(flags, "input", 1, most_tokens_a_request).value();
  deployment.output = parse_count(flags, "output", 2, most_tokens_a_request).value();
  deployment.concurrency = query.sizes.at("concurrency");
  deployment.step_flags = step_flags_in(flags);
  deployment.names_its_fusions = flags.contains("fusions");
  read_scheduler(flags, deployment);

  const Query probe = probe_of(flags, "", query);
  const ModelStep& step = step_in(probe);
  deployment.model = step.model.name;
  deployment.parameters = step.model.parameters;
  deployment.engine = step.serving.engine.value();
  deployment.draft_tokens = step.draft_tokens;
  deployment.decoding = workers_of(flags, "", step);
  if (has_prefill_workers(flags)) {
    const bool has_layout =
        flags.contains("prefill-tp") || flags.contains("prefill-dp") || flags.contains("prefill-ep");
    deployment.prefill = workers_of(flags, "prefill-", has_layout ? step_in(probe_of(flags, "prefill-", query)) : step);
  }
  if (const auto ranks = parse_count(flags, "ranks", 1, most_ranks); ranks && *ranks != deployment.devices())
    fail(
        "--ranks: these workers have {} devices, not {}; give --tp, --dp and --replicas, or let `tune serve` find them",
        deployment.devices(), *ranks);
  std::ranges::copy_if(probe.warnings, std::back_inserter(query.warnings),
                       [](const std::string& warning) { return !warning.starts_with("--accepted"); });
  deployment.accepted = read_accepted(flags, step.draft_tokens, query.warnings);
  query.placement = probe.placement;
  query.machines = probe.machines;
  query.dtype = probe.dtype;
}

/// Decoding sees a request's mean context. A deployment captures graphs for every batch that it decodes.
Query step_of(const Query& query, const Workers& workers, const StepRequest& request) {
  const Deployment& deployment = deployment_in(query);
  Flags flags = deployment.step_flags;
  const auto give = [&](const char* name, int64_t count) { flags.emplace(name, std::to_string(count)); };
  give("tp", workers.tp);
  give("dp", workers.dp);
  give("ep", workers.ep);
  flags["phase"] = request.prompt_tokens == 0 ? "decode" : request.decoding > 0 ? "mixed" : "prefill";
  if (request.decoding > 0) {
    give("batch", request.decoding);
    give("seq", request.context.value_or(deployment.input + deployment.output / 2));
    request.prompt_tokens > 0 ? give("prefill-tokens", request.prompt_tokens)
                              : give("graph-tokens", request.decoding * (deployment.draft_tokens + 1) + workers.tp);
    if (request.prompt_tokens > 0) give("whole-prompt", deployment.input);
  } else {
    const int64_t prompts = std::max<int64_t>(std::llround(real(request.prompt_tokens) / real(deployment.input)), 1);
    const int64_t tokens = divide_up(request.prompt_tokens, prompts);
    give("batch", prompts);
    give("seq", tokens);
    give("whole-prompt", std::max(tokens, deployment.input));
  }
  if (!request.fusions.empty()) flags["fusions"] = request.fusions;
  Query step = parse_query_beside(query, "model", flags);
  step.schedule = &step.op->schedules.back();
  // Where an engine has an all-reduce of its own, it runs the norm in that kernel.
  for (const Choice& choice : step.op->choices(step)) {
    std::string& option = step.choices.try_emplace(choice.name, "serial").first->second;
    if (choice.name == "all-reduce" && step.algorithm != Algorithm::library &&
        canonical_name(request.fusions).find("serial") == std::string::npos && option == "serial")
      option = "fused";
  }
  return step;
}

std::string workers_text(const Workers& workers) {
  return fmt::format("{} x (tp {}, dp {}, ep {})", workers.replicas, workers.tp, workers.dp, workers.ep);
}

Facts facts_of(const Query& query) {
  const Deployment& deployment = deployment_in(query);
  std::string load = fmt::format("{} requests in flight, of {} tokens in and {} out", deployment.concurrency,
                                 deployment.input, deployment.output);
  if (deployment.draft_tokens > 0)
    load += fmt::format("; {} drafted and {:.2f} emitted a step", deployment.draft_tokens, deployment.accepted);
  Facts facts{{"model", fmt::format("{} in {}", deployment.model,
                                    serving_engine_names.at(static_cast<size_t>(deployment.engine)))},
              {"load", load},
              {deployment.prefill ? "decoding" : "workers", workers_text(deployment.decoding)}};
  if (deployment.prefill) facts.emplace_back("prefill", workers_text(*deployment.prefill));
  return facts;
}

Schedule refuse_a_schedule(const Query& /*unused*/, const ScheduleKind& /*unused*/) {
  fail("serve goes with predict, sweep, tune, validate and calibrate; for one of its steps, take model with --engine");
}

std::vector<FlagInfo> options() {
  std::vector<FlagInfo> flags{
      {"engine", "NAME", "vllm (default), sglang or trtllm, whose ways other flags may change"},
      {"tp", "COUNT", "ranks that share each layer of a replica (default: one node, unless --dp or --ep is given)"},
      {"dp", "COUNT", "such groups in a replica, each with requests of its own; they share the experts (default 1)"},
      {"ep"},
      {"replicas", "COUNT", "copies of those tp x dp devices (default 1)"},
      {"prefill-tp", "COUNT", "with any of these four, prefill has workers of its own; this is their --tp"},
      {"prefill-dp", "COUNT", "their --dp"},
      {"prefill-ep", "COUNT", "their --ep"},
      {"prefill-replicas", "COUNT", "their --replicas"},
      {"token-budget", "COUNT", "the most tokens of a step on each data-parallel rank (default 8192)"},
      {"prefill-steps", "mixed|own", "prompts join the steps that decode, or have steps of their own"},
      {"prefill-wait", "STEPS", "that a prompt may wait until the other data-parallel ranks have one"},
      {"memory-share", "SHARE", "of a device's memory that the engine takes (default 0.9)"},
      {"rounds", "COUNT",
       "all clients begin at once, and each sends so many requests (default 10); 0 leaves that opening out"},
      {"fusions", "[PLACE=]SCHEDULE+...", "what the overlapped steps do, wherever they can (default: the fastest)"},
      {"dispatch", "MODE", "all-to-all, normal, low-latency or all-gather (default: as the engine does)"},
      {"routing", "KIND|FILE", "as for a model (default typical)", {}, /*may_hold_colon=*/true},
      {"redundant"},
      {"expert-kernel"},
      {"weight-dtype"}};
  std::ranges::copy_if(serving_flags(), std::back_inserter(flags),
                       [](const FlagInfo& flag) { return flag.name != "expert-tp"; });
  return flags;
}

}  // namespace serve
}  // namespace

Op serve_op() {
  using namespace serve;
  return {
      .name = "serve",
      .summary = "a deployment under a steady load: time a token, time to the first token, and throughput",
      .example = "--config llama-3.1-70b --dtype fp8 --tp 8 --input 2000 --output 500 --concurrency 64",
      .sizes = {"input", "output", "concurrency"},
      .shape_flags = {{"config"},
                      {"input", "COUNT", "tokens of a request's prompt"},
                      {"output", "COUNT",
                       "tokens of a request's answer; with tune --invent, the schedule file to write"},
                      {"concurrency", "COUNT", "requests in flight over all replicas; each that ends starts another"},
                      {"kv-dtype"}},
      .options = options(),
      .common_flags = {"algorithm"},
      .schedules = {{"serial", {}, "the engine as it ships, with no overlap across ops", "vLLM, SGLang, TensorRT-LLM"},
                    {"overlapped",
                     {},
                     "each step takes two-batch, single-batch or split-batch overlap where that gains",
                     "SGLang, vLLM, TokenWeave",
                     {"fusions"}}},
      .make_schedule = refuse_a_schedule,
      .implied_flags = implied_flags,
      .read_flags = read_flags,
      .describe = facts_of,
      .traits = [](const Query& /*unused*/) { return Traits{.is_served = true}; },
      .step_of = step_of};
}

}  // namespace fusesim
