#include "fusesim/models/llm/layer.hpp"
#include "fusesim/models/llm/layouts.hpp"
#include "fusesim/models/llm/step_figures.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/routing/routing.hpp"

// One step of a whole model on one pipeline stage. Each kind of layer is built once, as a section that repeats.

namespace fusesim {
namespace {
namespace model_step {

/// Bytes per parameter: Adam reads a gradient and three fp32 values, and writes those three values and the weight.
constexpr double optimiser_traffic = 28;

class StepBuilder {
 public:
  /// Builds `count` micro-batches of one size. The largest ones also take the pipeline bubble, and end the step.
  StepBuilder(Builder& b, const Query& query, bool overlaps, int count, bool are_largest)
      : parts_(b, query, overlaps),
        b_(b),
        step_(step_in(query)),
        element_(size_of(step_.model.dtype)),
        count_(count),
        turns_(count + (are_largest ? step_.pp - 1 : 0)),
        are_largest_(are_largest) {}

  void build() {
    section("embedding and head", count_, [&] { embedding_and_head(); });
    for (const LayerKind& kind : step_.kinds) step_.trains() ? train(kind) : infer(kind);
    if (step_.pp > 1) section("between stages", turns_ * (step_.trains() ? 2 : 1), [&] { send_to_next_stage(); });
    if (!step_.trains() || !are_largest_) return;
    section("optimiser", 1, [&] {
      // Nothing hides this traffic, as nothing hides the first gather and the last reduction of the layers.
      exchange("outer gradients", "all-reduce", {.unquantised = outer_share_of(step_)});
      parts_.stream("optimiser", optimiser_traffic * optimised_share_of(step_));
    });
  }

 private:
  void section(const std::string& name, double repeats, const std::function<void()>& build) {
    b_.section(are_largest_ ? name : name + ", one sequence fewer", repeats, build);
  }

  void embedding_and_head() {
    const Architecture& model = step_.model;
    const double embedded = static_cast<double>(step_.tokens() * model.hidden) * element_;
    parts_.stream("embedding", 2 * embedded);
    const char* sum = step_.is_sequence_parallel ? "reduce-scatter" : "all-reduce";
    parts_.exchange("embedding sum", sum, parts_.tensor_group, embedded, parts_.algorithm_for(sum));
    // Inference predicts only after each sequence's last token.
    const int64_t rows =
        step_.trains() ? step_.tokens() : step_.requests.front().batch + std::ssize(step_.requests) - 1;
    const Projection head{
        "head", WeightSplit::by_outputs, {rows, step_.share_of(model.vocabulary), model.hidden}, model.head_format};
    const Region logits = parts_.multiply(
        head, "ag-gemm", step_.trains() && step_.is_sequence_parallel ? parts_.tensor_group : parts_.alone, "serial");
    if (!step_.trains())
      parts_.exchange("logits", "all-gather", parts_.tensor_group, b_.bytes_of(logits) * step_.tp, Algorithm::library);
    // The loss and its gradient pass twice over fp32 logits, and sampling once over all ranks'.
    parts_.stream(step_.trains() ? "loss" : "sampling", b_.bytes_of(logits) * (step_.trains() ? 8 : 2 * step_.tp));
    if (step_.trains()) backward_projection(parts_, head);
  }

  void infer(const LayerKind& kind) {
    section(kind.name, kind.count * turns_, [&] { forward_layer(parts_, kind); });
  }

  /// Runs a collective among the replicas of each part of a layer. Such messages are large, so rings carry them.
  void exchange(const std::string& name, const char* op, const LayerShare& share) const {
    const auto replicas = [&](int apart) { return Group{b_.rank() % apart, b_.ranks() / apart, apart}; };
    parts_.exchange(name, op, replicas(step_.tp), (share.attention + share.mlp + share.unquantised) * element_,
                    Algorithm::ring);
    parts_.exchange(name + " of experts", op, replicas(step_.expert_ranks()), share.routed * element_, Algorithm::ring);
  }

  /// With overlap, a neighbouring layer's weights and gradients travel beside the work. Without it, this layer's travel
  /// before the work.
  void with_replicas(const std::function<void()>& traffic) const {
    if (step_.dp > 1) parts_.schedule_at("data-parallel") == "serial" ? traffic() : b_.beside(traffic);
  }

  void train(const LayerKind& kind) {
    const LayerShare share = share_of(step_, kind);
    std::vector<Projection> projections;
    section(kind.name + " forward", kind.count * turns_, [&] {
      if (step_.is_fully_sharded) with_replicas([&] { exchange("weights", "all-gather", share); });
      projections = forward_layer(parts_, kind);
    });
    const auto backward = [&](const std::string& name, double turns, const std::function<void()>& traffic) {
      if (turns == 0) return;
      section(kind.name + name, kind.count * turns, [&] {
        if (traffic) with_replicas(traffic);
        if (step_.recomputes) forward_layer(parts_, kind);
        backward_layer(parts_, kind, projections);
      });
    };
    if (step_.dp == 1) return backward(" backward", turns_, {});
    if (step_.is_fully_sharded) {
      return backward(" backward", turns_, [&] {
        exchange("weights", "all-gather", share);
        exchange("gradients", "reduce-scatter", share);
      });
    }
    if (!are_largest_) return backward(" backward", turns_, {});
    backward(" backward", turns_ - 1, {});
    backward(" last backward", 1, [&] { exchange("gradients", "all-reduce", share); });
  }

  /// The next stage is not simulated, so this takes the time of its closed form.
  void send_to_next_stage() const {
    const System& system = b_.system();
    const double bytes = static_cast<double>(step_.share_of(step_.tokens()) * step_.model.hidden) * element_;
    b_.launch(Stream::main, "send to next stage",
              Opaque{collective_time(system, {Collective::send_recv, {2, step_.stages_share_a_node ? 2 : 1}, bytes},
                                     Algorithm::library),
                     Opaque::Role::communication});
  }

  StepParts parts_;
  Builder& b_;
  const ModelStep& step_;
  double element_;
  double count_;
  double turns_;  ///< The micro-batches, and the bubble.
  bool are_largest_;
};

void build_step(Builder& b, const Query& query, bool overlaps) {
  const ModelStep& step = step_in(query);
  StepBuilder(b, query, overlaps, step.largest_micro_batches(), /*are_largest=*/true).build();
  if (!step.smaller) return;
  Query smaller = query;
  set_step(smaller, step.smaller);
  StepBuilder(b, smaller, overlaps, step.micro_batches - step.largest_micro_batches(), /*are_largest=*/false).build();
}

void serial(Builder& b, const Query& query) { build_step(b, query, false); }
void overlapped(Builder& b, const Query& query) { build_step(b, query, true); }

void read_fusions(const std::string& text, Query& query) {
  const std::vector<Choice> choices = choices_of(step_in(query));
  std::vector<std::string> places(choices.size());
  std::ranges::transform(choices, places.begin(), &Choice::name);
  if (places.empty()) fail("this step has nothing to overlap");
  for (const std::string& item : split(text, "+, ")) {
    const auto sides = split(item, "=");
    if (sides.size() != 2) fail("'{}' is not PLACE=SCHEDULE; this step's places are {}", printable(item), join(places));
    const Choice& choice = choices[index_of_name("place", sides[0], places)];
    query.choices[choice.name] = choice.options[index_of_name(choice.name + " schedule", sides[1], choice.options)];
  }
}

void read_flags(const Flags& flags, Query& query) {
  set_step(query, std::make_shared<const ModelStep>(read_step(flags, query)));
  // Engines on AMD take AITER's all-reduce, as `ar-norm` does.
  if (query.system->device.is_amd() && !flags.contains("algorithm") && !step_in(query).trains() &&
      !step_in(query).is_sequence_parallel && step_in(query).tp <= query.placement.ranks_per_node)
    query.algorithm = Algorithm::aiter;
  if (flags.contains("fusions")) at_place("--fusions", [&] { read_fusions(flags.at("fusions"), query); });
}

std::string layout_of(const ModelStep& step) {
  std::string text =
      fmt::format("tp {}{} x dp {}{}", step.tp, step.is_sequence_parallel ? " with sequence parallelism" : "", step.dp,
                  step.is_fully_sharded ? " with FSDP" : "");
  if (step.pp > 1)
    text += fmt::format(" x pp {}, {} devices with a bubble of {:.0f}%", step.pp, step.devices(),
                        100.0 * (step.pp - 1) / (step.micro_batches + step.pp - 1));
  const auto sparse = std::ranges::find(step.kinds, true, [](const LayerKind& kind) { return kind.layer.has_experts; });
  if (sparse == step.kinds.end()) return text;
  const std::string& routing = sparse->routing->request().name;
  const auto name = [](Dispatch mode) { return dispatch_names().at(static_cast<size_t>(mode)); };
  text += fmt::format("; ep {}{}", step.ep, step.ep > 1 ? ", " + name(sparse->experts.dispatch) : "");
  if (step.shared_ranks > 0) text += fmt::format(", the shared expert on {} ranks", step.shared_ranks);
  for (const auto& [schedule, mode] : sparse->experts.dispatch_by_schedule)
    text += fmt::format(", {} for {}", name(mode), schedule);
  return text + ", routing " + routing.substr(0, routing.rfind(", layer"));
}

Facts facts_of(const Query& query) {
  const ModelStep& step = step_in(query);
  const StepMemory memory = memory_of(step);
  std::vector<std::string> parts;
  for (auto [name, bytes] : memory.parts()) {
    if (bytes > 0)
      parts.push_back(
          fmt::format("{} {}", std::string_view(name) == "kv_cache" ? "KV cache" : name, format_bytes(bytes)));
  }
  const double size = query.system->device.memory_size;
  return {{"model", fmt::format("{}, {:.4g} billion parameters, {} layers", step.model.name,
                                static_cast<double>(step.model.parameters()) / 1e9, step.model.layers.size())},
          {"step", fmt::format("{}, {} x {}{}{}; in all {:.0f} tokens and {:.4g} TFLOP",
                               step_phase_names.at(static_cast<size_t>(step.phase)), step.batch, query.sizes.at("seq"),
                               step.micro_batches > 1 ? fmt::format(" in {} micro-batches", step.micro_batches) : "",
                               step.recomputes ? ", recomputed" : "", tokens_of(step), flops_of(step) / 1e12)},
          {"layout", layout_of(step)},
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
  return {{"tp", step_in(query).tp}, {"dp", step_in(query).dp}};
}

/// An engine uses one dispatch mode for all layers, so the first layer with experts decides.
std::shared_ptr<const ModelStep> with_dispatch_chosen(const Query& query, ModelStep step, const TimeOf& time_of) {
  const auto sparse = std::ranges::find(step.kinds, true, [](const LayerKind& kind) { return kind.layer.has_experts; });
  Query layer = experts_query(query, step, *sparse);
  if (query.schedule == &query.op->schedules.front()) layer.schedule = &layer.op->schedules.front();
  choose_dispatch(layer, time_of);
  for (LayerKind& kind : step.kinds) {
    kind.experts.is_dispatch_open = false;
    kind.experts.dispatch = expert_options(layer).dispatch;
    kind.experts.dispatch_by_schedule = expert_options(layer).dispatch_by_schedule;
  }
  if (step.smaller) step.smaller = with_dispatch_chosen(query, *step.smaller, time_of);
  return std::make_shared<const ModelStep>(std::move(step));
}

void settle(Query& query, const TimeOf& time_of) {
  const auto is_open = [](const LayerKind& kind) { return kind.experts.is_dispatch_open; };
  if (std::ranges::any_of(step_in(query).kinds, is_open))
    set_step(query, with_dispatch_chosen(query, step_in(query), time_of));
}

/// Measurements of one kind of step do not apply to another.
std::string kind_of_step(const ModelStep& step) {
  return fmt::format("{}{}{}{}", step_phase_names.at(static_cast<size_t>(step.phase)),
                     step.model.experts.count > 0 ? " with experts" : "",
                     step.is_sequence_parallel || step.dp * step.pp > 1 ? " in this layout" : "",
                     step.widens_weights ? " on weights that are widened" : "");
}

Traits traits_of(const Query& query) {
  return {.variant = kind_of_step(step_in(query)), .more_sizes = {{"hidden", step_in(query).model.hidden}}};
}

Job job_of(const Query& query) {
  const ModelStep& step = step_in(query);
  const StepMemory memory = memory_of(step);
  return {.model = step.model.name,
          .parameters = step.model.parameters(),
          .flops = flops_of(step),
          .tokens = tokens_of(step),
          .devices = step.devices(),
          .degrees = {{"tp", step.tp}, {"dp", step.dp}, {"ep", step.ep}, {"pp", step.pp}},
          .switches = {{"sequence_parallel", step.is_sequence_parallel}},
          .memory = memory.total(),
          .memory_parts = memory.parts()};
}

}  // namespace model_step
}  // namespace

Op model_op() {
  using namespace model_step;
  return {
      .name = "model",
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
                      {"kv-dtype"}},
      .options = {{"dispatch"},
                  {"routing"},
                  {"routing-seed"},
                  {"layer"},
                  {"group-limit"},
                  {"redundant"},
                  {"tp"},
                  {"dp", "COUNT", "data-parallel replicas of those (default 1)"},
                  {"ep", "COUNT", "ranks that the experts are spread over (default: all, if --dp is given; else 1)"},
                  {"pp", "COUNT", "pipeline stages, each of tp x dp ranks (default 1)"},
                  {"sequence-parallel", "yes|no",
                   "all-gather and reduce-scatter in place of all-reduce (default: only with --ep)"},
                  {"micro-batches", "COUNT", "that the batch is cut into (default: about one a stage)"},
                  {"recompute", "yes|no", "each layer's forward pass runs again before its backward pass (default no)"},
                  {"fsdp", "yes|no",
                   "weights, gradients and optimiser state are sharded over the replicas (default no)"},
                  {"fusions", "PLACE=SCHEDULE+...", "fixes what the overlapped step does there (default: the fastest)"},
                  {"shared-ranks"}},
      .common_flags = {"algorithm"},
      .build_for_one_rank = serial,
      .schedules = {{"serial", serial, "every collective and every kernel in turn", "vLLM, SGLang, Megatron"},
                    {"overlapped",
                     overlapped,
                     "at each place, the schedule that makes the step fastest",
                     "a fusion for each place",
                     {"fusions"}}},
      .multiplies = true,
      .implied_flags = implied_step_flags,
      .read_flags = read_flags,
      .rank_flags = rank_flags,
      .describe = facts_of,
      .require_runnable = refuse_integer_experts,
      .settle = settle,
      .choices = [](const Query& query) { return choices_of(step_in(query)); },
      .traits = traits_of,
      .job = job_of,
      .layouts = model_layouts};
}

}  // namespace fusesim
