#include "fusesim/models/graph/passes.hpp"
#include "fusesim/models/llm/engine_terms.hpp"
#include "fusesim/models/llm/layouts.hpp"
#include "fusesim/models/llm/serving_flags.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/models/llm/training_flags.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/moe/expert_kernel.hpp"
#include "fusesim/models/ops/own_kinds.hpp"

// The op `model`: its flags, and what it tells the commands about a step.

namespace fusesim {
namespace {
namespace model_step {

std::vector<std::string> all_options(const Choice& choice) {
  std::vector<std::string> options = choice.options;
  options.insert(options.end(), choice.on_request.begin(), choice.on_request.end());
  return options;
}

/// Gives a schedule to every place that has it.
void fix_everywhere(const std::string& schedule, const std::vector<Choice>& choices, Query& query) {
  std::vector<std::string> known;
  for (const Choice& choice : choices) {
    std::ranges::copy_if(all_options(choice), std::back_inserter(known),
                         [&](const std::string& option) { return std::ranges::count(known, option) == 0; });
  }
  const std::string& name = known[index_of_name("schedule", schedule, known)];
  for (const Choice& choice : choices) {
    if (std::ranges::count(all_options(choice), name) > 0) query.choices[choice.name] = name;
  }
}

/// Says what an overlap across ops needs, if the text names one that the step does not have.
void require_named_overlaps(const std::string& text, const std::vector<Choice>& choices, const ModelStep& step) {
  for (const std::string name : {two_batch, dual_batch, single_batch, split_batch}) {
    const auto has_it = [&](const Choice& choice) { return std::ranges::count(all_options(choice), name) > 0; };
    if (text.find(name) == std::string::npos || std::ranges::any_of(choices, has_it)) continue;
    if (step.trains() && (name == single_batch || name == split_batch)) fail("{} is for inference", name);
    const char* halves = step.trains() ? ", and two micro-batches or more in 1f1b, interleaved or dual-pipe"
                                       : ", and two sequences or a prompt in each micro-batch";
    fail("{} needs {}{}", name,
         name == split_batch ? "tensor parallelism that ends in all-reduces"
                             : "experts on several ranks (--ep) with a dispatch",
         name == single_batch || (step.trains() ? name == two_batch : step.can_be_halved()) ? "" : halves);
  }
}

/// A schedule for one place wins over one for all, whichever comes first.
void read_fusions(const std::string& text, Query& query) {
  const std::vector<Choice>& choices = graphs_in(query).choices(query);
  std::vector<std::string> places(choices.size());
  std::ranges::transform(choices, places.begin(), &Choice::name);
  require_named_overlaps(canonical_name(text), choices, step_in(query));
  if (places.empty()) fail("this step has nothing to overlap");

  Flags named;
  for (const std::string& item : split(text, "+, ")) {
    const auto sides = split(item, "=");
    if (item.find('=') == std::string::npos && std::ranges::count(places, canonical_name(item)) == 0) {
      fix_everywhere(item, choices, query);
      continue;
    }
    if (sides.size() != 2) fail("'{}' is not PLACE=SCHEDULE; this step's places are {}", printable(item), join(places));
    const Choice& choice = choices[index_of_name("place", sides[0], places)];
    const std::vector<std::string> options = all_options(choice);
    named[choice.name] = options[index_of_name(choice.name + " schedule", sides[1], options)];
  }
  named.merge(query.choices);
  query.choices = std::move(named);
}

/// An engine has one schedule for each place, and DualPipe is there for its pairs. What --fusions has fixed stays.
/// A serving engine searches them, unless --fusions names some.
void take_given_schedules(Query& query) {
  const ModelStep& step = step_in(query);
  if (step.serving.engine && query.choices.empty()) return;
  if (step.engine == nullptr && !step.pipeline.is_dual()) return;
  Flags overlaps = step.engine != nullptr ? step.engine->overlaps : Flags{{"moe", dual_batch}};
  if (!step.pipeline.is_dual() && !can_pair_in_megatron(step)) overlaps.erase("moe");
  for (const Choice& choice : graphs_in(query).choices(query)) {
    const auto own = overlaps.find(choice.op);
    if (choice.options.front() == "serial" && own != overlaps.end() &&
        std::ranges::count(choice.options, own->second) + std::ranges::count(choice.on_request, own->second) > 0)
      query.choices.insert({choice.name, own->second});
    if (step.engine != nullptr) query.choices.insert({choice.name, choice.options.front()});
  }
}

/// A place's options are told apart by their names alone.
void require_distinct_name(const OwnKind& own, const std::vector<Choice>& choices) {
  const std::string& name = own.kind.name;
  std::vector<std::string> taken{graphs::bulk_schedule, two_batch, dual_batch, single_batch, split_batch, "overlapped"};
  for (const Choice& choice : choices) taken.push_back(choice.name);
  for (const Op& op : all_ops()) {
    for (const ScheduleKind& kind : op.schedules) taken.push_back(kind.name);
  }
  if (std::ranges::count(taken, name) > 0)
    fail("--own: in a model, '{}' names a place or a built-in schedule; take another name", name);
}

void warn_of_idle_own_schedules(Query& query) {
  for (const auto& own : query.own.kinds) {
    const std::string& name = own->kind.name;
    const auto may_take = [&](const Choice& choice) { return std::ranges::count(choice.options, name) > 0; };
    const auto is_tried = [&](const Choice& choice) {
      return may_take(choice) && (!query.choices.contains(choice.name) || query.choices.at(choice.name) == name);
    };
    const std::vector<Choice>& choices = graphs_in(query).choices(query);
    if (std::ranges::any_of(choices, is_tried)) continue;
    const bool needs_shards = own->op == "ag-gemm" || own->op == "gemm-rs";
    query.warnings.push_back(
        std::ranges::any_of(choices, may_take)
            ? fmt::format("{} is not tried, since --fusions or the engine fixes its places; name it in --fusions", name)
            : fmt::format("{} is not tried, since this step has no {}{}", name, own->op,
                          needs_shards && !step_in(query).is_sequence_parallel ? "; add --sequence-parallel" : ""));
  }
}

void read_flags(const Flags& flags, Query& query) {
  set_step(query, read_step(flags, query));
  // Engines on AMD take AITER's all-reduce, as `ar-norm` does.
  if (query.system->device.is_amd() && !flags.contains("algorithm") && !step_in(query).trains() &&
      !step_in(query).is_sequence_parallel && step_in(query).tp <= query.placement.ranks_per_node)
    query.algorithm = Algorithm::aiter;
  for (const auto& own : query.own.kinds) require_distinct_name(*own, graphs_in(query).choices(query));
  if (flags.contains("fusions")) at_place("--fusions", [&] { read_fusions(flags.at("fusions"), query); });
  take_given_schedules(query);
  warn_of_idle_own_schedules(query);
}

std::string layout_of(const ModelStep& step) {
  std::string text = fmt::format("tp {}{}", step.tp, step.is_sequence_parallel ? " with sequence parallelism" : "");
  if (step.cp > 1) text += fmt::format(" x cp {}", step.cp);
  text += fmt::format(" x dp {}", step.dp);
  if (const graphs::Training& training = step.training; training.zero > 0 && step.data_ranks() > 1) {
    text += training.zero == 3 ? " with FSDP" : fmt::format(" with ZeRO-{}", training.zero);
    if (training.shard_group < step.data_ranks()) text += fmt::format(" in groups of {}", training.shard_group);
  }
  if (step.pp > 1) {
    text += fmt::format(" x pp {}", step.pp);
    if (step.trains()) text += fmt::format(" in {}", pipeline_names.at(static_cast<size_t>(step.pipeline.kind)));
    if (step.pipeline.virtual_stages > 1) text += fmt::format(" with {} virtual stages", step.pipeline.virtual_stages);
    text += fmt::format(", {} devices", step.devices());
  }
  const LayerKind* sparse = step.first_with_experts();
  if (sparse == nullptr) return text;
  const std::string& routing = sparse->experts.routing->request().name;
  const auto name = [](Dispatch mode) { return dispatch_names().at(static_cast<size_t>(mode)); };
  text +=
      fmt::format("; ep {}{}", step.ep, step.dispatches_tokens ? ", " + name(sparse->experts.options.dispatch) : "");
  if (step.expert_ranks() > step.tp && step.expert_tp > 1) text += fmt::format(" x expert-tp {}", step.expert_tp);
  if (step.expert_ranks() > step.tp && !step.dispatches_tokens) text += ", all-gather";
  if (step.shared_ranks > 0) text += fmt::format(", the shared expert on {} ranks", step.shared_ranks);
  for (const auto& [schedule, mode] : sparse->experts.options.dispatch_by_schedule)
    text += fmt::format(", {} for {}", name(mode), schedule);
  return text + ", routing " + routing.substr(0, routing.rfind(", layer"));
}

std::string engines_ways(const Query& query) {
  const ModelStep& step = step_in(query);
  std::string text;
  if (step.draft_tokens > 0) text += fmt::format("; {} drafted tokens", step.draft_tokens);
  if (!step.serving.engine) return text;
  if (step.tp > 1 && !step.is_sequence_parallel) text += fmt::format("; {} all-reduce", name_of(query.algorithm));
  return text + (step.serving.is_captured ? "; in a graph" : "; launched by the host");
}

/// The tokens of all replicas.
double tokens_of(const ModelStep& step) {
  const int64_t prompt = step.requests.size() > 1 ? step.requests.back().tokens() * step.micro_batches : 0;
  const double of_a_sequence = step.decodes() ? step.accepted : real(step.requests.front().queries);
  return (real(step.batch) * of_a_sequence + real(prompt)) * step.dp;
}

Facts facts_of(const Query& query) {
  const ModelStep& step = step_in(query);
  const graphs::Memory memory = graphs_in(query).memory(query);
  std::vector<std::string> parts;
  for (auto [name, bytes] : memory.parts()) {
    if (bytes > 0)
      parts.push_back(
          fmt::format("{} {}", std::string_view(name) == "kv_cache" ? "KV cache" : name, format_bytes(bytes)));
  }
  const double size = query.system->device.memory_size;
  return {{"model", fmt::format("{}, {:.4g} billion parameters, {} layers", step.model.name,
                                static_cast<double>(step.model.parameters) / 1e9, step.model.layers.size())},
          {"step", fmt::format("{}, {} x {}{}{}; in all {:.0f} tokens and {:.4g} TFLOP",
                               step_phase_names.at(static_cast<size_t>(step.phase)) +
                                   (step.engine != nullptr ? " as " + step.engine->name : ""),
                               step.batch, query.sizes.at("seq"),
                               step.micro_batches > 1 ? fmt::format(" in {} micro-batches", step.micro_batches) : "",
                               std::array{"", ", selectively recomputed", ", recomputed"}.at(
                                   static_cast<size_t>(step.training.recompute)),
                               tokens_of(step), graphs_in(query).flops() / 1e12)},
          {"layout", layout_of(step) + engines_ways(query)},
          {"memory", fmt::format("{}{}: {}", format_bytes(memory.total()),
                                 size == unlimited ? ""
                                                   : fmt::format(" of {}, {}", format_bytes(size),
                                                                 memory.total() <= size ? "fits" : "DOES NOT FIT"),
                                 join(parts))}};
}

std::vector<std::string> known_model_names() {
  std::vector<std::string> names;
  for (const auto& [name, config] : known_models()) names.push_back(name);
  return names;
}

std::vector<std::pair<std::string, int>> rank_flags(const Query& query) {
  const ModelStep& step = step_in(query);
  if (step.cp == 1) return {{"tp", step.tp}, {"dp", step.dp}};
  return {{"tp", step.tp}, {"cp", step.cp}, {"dp", step.dp}};
}

/// An engine uses one dispatch mode for all layers, so the first layer with experts decides.
void settle(Query& query, const TimeOf& time_of) {
  const LayerKind* sparse = step_in(query).first_with_experts();
  if (sparse == nullptr || !sparse->experts.options.is_dispatch_open) return;
  Query layer = sparse->experts.query(query);
  if (query.schedule == &query.op->schedules.front()) layer.schedule = &layer.op->schedules.front();
  choose_dispatch(layer, time_of);
  ModelStep step = step_in(query);
  for (LayerKind& kind : step.kinds) {
    kind.experts.options.is_dispatch_open = false;
    kind.experts.options.dispatch = expert_options(layer).dispatch;
    kind.experts.options.dispatch_by_schedule = expert_options(layer).dispatch_by_schedule;
  }
  set_step(query, std::move(step));
}

Schedule schedule_for(const Query& query, const ScheduleKind& kind) {
  const bool overlaps = &kind != &query.op->schedules.front();
  return step_schedule(overlaps ? query : baseline_of(query), overlaps);
}

void require_runnable(const Query& query) {
  refuse_integer_experts(query);
  const LayerKind* sparse = step_in(query).first_with_experts();
  if (step_in(query).trains() && sparse != nullptr && sparse->experts.routing->request().redundant > 0)
    fail("--redundant: nothing sums the gradients of an expert's copies, so this can be predicted, but not run");
}

/// Measurements of one kind of step do not apply to another.
std::string kind_of_step(const ModelStep& step) {
  if (step.trains()) return step.model.experts.count > 0 ? "train with experts" : "train";
  return fmt::format("{}{}{}{}", step_phase_names.at(static_cast<size_t>(step.phase)),
                     step.model.experts.count > 0 ? " with experts" : "",
                     step.is_sequence_parallel || step.dp * step.pp > 1 ? " in this layout" : "",
                     step.widens_weights ? " on weights that are widened" : "");
}

Traits traits_of(const Query& query) {
  return {.variant = kind_of_step(step_in(query)),
          .more_sizes = {{"hidden", step_in(query).model.hidden}},
          .is_training = step_in(query).trains(),
          .is_served = step_in(query).serving.engine.has_value()};
}

Job job_of(const Query& query) {
  const ModelStep& step = step_in(query);
  const graphs::Memory memory = graphs_in(query).memory(query);
  return {.model = step.model.name,
          .parameters = step.model.parameters,
          .flops = [graphs = query.options.get<std::shared_ptr<const StepGraphs>>()] { return graphs->flops(); },
          .tokens = tokens_of(step),
          .devices = step.devices(),
          .degrees = {{"tp", step.tp}, {"dp", step.dp}, {"ep", step.ep}, {"pp", step.pp}, {"cp", step.cp}},
          .switches = {{"sequence_parallel", step.is_sequence_parallel}},
          .memory = memory.total(),
          .memory_parts = memory.parts()};
}

/// A collective's tasks bear the name of its node.
Exposure exposure_of(const Query& query, std::string_view label) {
  if (label.starts_with("weights: ") || label.starts_with("gradients: ")) return Exposure::data;
  if (label.starts_with("context: ")) return Exposure::context;
  if (label.starts_with("send") || label == "wait for stage") return Exposure::pipeline;
  if (label == "wait for the other ranks") return Exposure::other_ranks;
  return label.starts_with("experts") &&
                 (step_in(query).dispatches_tokens || step_in(query).expert_ranks() > step_in(query).tp)
             ? Exposure::expert
             : Exposure::tensor;
}

std::optional<std::pair<std::string, std::string>> risky_overlap(const Query& query) {
  const ModelStep& step = step_in(query);
  for (const auto& [place, option] : step.trains() ? Flags{} : query.choices) {
    if (option == two_batch && !step.can_be_halved()) continue;
    if (option == two_batch || option == dual_batch || option == single_batch || option == split_batch)
      return std::pair(option, step.decodes() ? "batch" : "seq");
  }
  return std::nullopt;
}

std::vector<FlagInfo> with_each_phases_flags(std::vector<FlagInfo> flags) {
  flags.insert(flags.end(), serving_flags().begin(), serving_flags().end());
  flags.insert(flags.end(), training_flags().begin(), training_flags().end());
  return flags;
}

}  // namespace model_step
}  // namespace

Op model_op() {
  using namespace model_step;
  return {.name = "model",
          .summary = "one step of a whole model: prefill, decode, both, or training",
          .example = "--config llama-3.1-70b --tp 8 --phase prefill --batch 4 --seq 2048",
          .sizes = {"batch", "seq"},
          .shape_flags = {{"config", "NAME|FILE", "a Hugging Face config.json, or a model that is built in",
                           known_model_names()},
                          {"phase",
                           "PHASE",
                           "prefill (default), decode, mixed or train",
                           {step_phase_names.begin(), step_phase_names.end()}},
                          {"batch"},
                          {"seq"},
                          {"prefill-tokens", "COUNT", "of the one prompt that a mixed step prefills beside its batch"},
                          {"whole-prompt", "COUNT",
                           "tokens of a request's prompt; for a step, if it prefills only a chunk, or several"},
                          {"kv-dtype"}},
          .options = with_each_phases_flags(
              {{"engine", "NAME",
                "runs as vllm, sglang, trtllm, megatron, torchtitan or fsdp does, unless other flags say otherwise",
                engine_names()},
               {"dispatch", "MODE",
                "all-to-all, normal or low-latency as in moe; or all-gather, where ranks gather all tokens"},
               {"expert-kernel"},
               {"weight-dtype"},
               {"routing"},
               {"routing-seed"},
               {"layer"},
               {"group-limit"},
               {"redundant"},
               {"tp"},
               {"dp", "COUNT", "data-parallel replicas of those (default 1)"},
               {"ep", "COUNT", "ranks that the experts are spread over (default: all, if --dp is given; else 1)"},
               {"pp", "COUNT", "pipeline stages, each of tp x cp x dp ranks (default 1)"},
               {"sequence-parallel", "yes|no",
                "all-gather and reduce-scatter in place of all-reduce (default: only with --ep)"},
               {"micro-batches", "COUNT", "that the batch is cut into (default: about one a stage)"},
               {"attention"},
               {"fusions", "[PLACE=]SCHEDULE+...",
                "fixes what the overlapped step does there, or wherever it can (default: the fastest)"},
               {"shared-ranks"}}),
          .common_flags = {"algorithm"},
          .schedules = {{"serial",
                         {},
                         "every collective and every kernel in turn, or an --engine without tensor and expert overlap",
                         "vLLM, SGLang, Megatron"},
                        {"overlapped",
                         {},
                         "at each place, the schedule that makes the step fastest",
                         "a fusion for each place",
                         {"fusions"}}},
          .make_schedule = schedule_for,
          .multiplies = true,
          .implied_flags = implied_step_flags,
          .read_flags = read_flags,
          .rank_flags = rank_flags,
          .describe = facts_of,
          .require_runnable = require_runnable,
          .settle = settle,
          .choices = [](const Query& query) { return graphs_in(query).choices(query); },
          .traits = traits_of,
          .job = job_of,
          .exposure_of = exposure_of,
          .risky_overlap = risky_overlap,
          .layouts = model_layouts};
}

}  // namespace fusesim
