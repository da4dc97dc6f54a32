#include "fusesim/models/llm/serving_flags.hpp"

#include <bit>

#include "fusesim/base/error.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr int most_draft_tokens = 15;
/// DeepSeek reports that 85 to 90% of its first drafts are accepted. Later ones fare worse.
constexpr double usual_acceptance = 0.8;

/// The fastest of the kernels that engines have besides the library, if the message is one for them.
Algorithm engines_all_reduce(const Flags& flags, const Query& query, const ModelStep& step) {
  const auto most = parse_flag(flags, "custom-all-reduce",
                               [](const std::string& text) { return parse_quantity(text, Quantity::size); });
  const System& system = *query.system;
  const CollectiveCall call{Collective::all_reduce, placement_of({0, step.tp}, query.placement),
                            real(tokens_in(step.requests, step) * step.model.hidden) * size_of(step.model.dtype)};
  const bool are_within_nodes = query.placement.nodes() == 1 || query.placement.ranks_per_node % step.tp == 0;
  if (!most || call.bytes > *most || step.tp == 1 || step.is_sequence_parallel || !are_within_nodes ||
      system.library.kind != LibraryKind::nccl || (system.link.topology == Topology::pcie && step.tp > 2))
    return Algorithm::library;
  std::vector kernels{Algorithm::one_shot, Algorithm::two_shot};
  if (!obstacle(system, call, Algorithm::multimem)) kernels.push_back(Algorithm::multimem);
  return std::ranges::min(kernels, {}, [&](Algorithm each) { return collective_time(system, call, each); });
}

bool is_captured(const Flags& flags, const ModelStep& step) {
  const int most = parse_count(flags, "graph-tokens", 0, 1 << 24).value_or(0);
  const bool captures_all = parse_choice(flags, "graph-steps", {"decode", "all"}) == 1;
  if (const auto launch = parse_choice(flags, "launch", {"graph", "eager"})) return *launch == 0;
  return tokens_in(step.requests, step) <= most && (captures_all || step.phase == StepPhase::decode);
}

}  // namespace

const std::vector<FlagInfo>& serving_flags() {
  static const std::vector<FlagInfo> flags{
      {"expert-tp", "COUNT", "ranks that share each expert's width (default: tp / ep; with an engine, tp x dp / ep)"},
      {"gather-ranks", "COUNT", "up to so many ranks, tokens are gathered for the experts, and not dispatched"},
      {"custom-all-reduce", "SIZE", "up to this, an all-reduce in a node takes an engine's own kernel"},
      {"graph-tokens", "COUNT", "an engine replays a step of up to so many tokens as a graph, and pads it"},
      {"graph-steps", "decode|all", "the steps that it does that for"},
      {"shared-stream", "yes|no", "in a graph without a dispatch, the shared expert runs beside the routed ones"},
      {"draft-tokens", "COUNT", "that speculative decoding drafts in a step (default 0)"},
      {"accepted", "NUMBER", "the mean tokens that a sequence then emits in a step (default: 80% of drafts hold)"}};
  return flags;
}

void read_engine(const Flags& flags, ModelStep& step) {
  step.engine = parse_engine(flags);
  if (step.engine == nullptr || step.engine->serving.has_value() != step.trains()) return;
  if (step.trains()) fail("--engine: {} serves, and does not train", step.engine->name);
  fail("--engine needs --phase train for {}; vllm, sglang and trtllm serve", step.engine->name);
}

int read_draft_tokens(const Flags& flags) {
  return parse_count(flags, "draft-tokens", 0, most_draft_tokens).value_or(0);
}

double read_accepted(const Flags& flags, int draft_tokens, std::vector<std::string>& warnings) {
  const auto given = parse_flag(flags, "accepted", [](const std::string& text) { return parse_number(text); });
  if (given && draft_tokens > 0 && (*given < 1 || *given > draft_tokens + 1))
    fail("--accepted: a step with {} drafted tokens emits between 1 and {}", draft_tokens, draft_tokens + 1);
  if (given && !flags.contains("draft-tokens")) fail("--accepted needs --draft-tokens");
  if (draft_tokens == 0) return 1;
  if (given) return *given;
  const double usual = (1 - std::pow(usual_acceptance, draft_tokens + 1)) / (1 - usual_acceptance);
  warnings.push_back(
      fmt::format("--accepted is not given, so each draft is taken to hold {:.0f}% of the time: {:.2f} tokens a step",
                  100 * usual_acceptance, usual));
  return usual;
}

void read_serving(const Flags& flags, Query& query, ModelStep& step) {
  for (const FlagInfo& flag : serving_flags()) {
    const bool is_idle = !flags.contains(flag.name) || (flag.name == "draft-tokens" && step.draft_tokens == 0);
    if (step.trains() && !is_idle) fail("--{} is for inference; leave it out to train", flag.name);
    if (step.engine == nullptr && !is_idle && flag.name.starts_with("graph"))
      fail("--{} needs --engine, whose host runs the other steps", flag.name);
  }
  if (step.trains()) return;
  graphs::Serving& serving = step.serving;
  if (step.engine != nullptr) {
    serving.engine = step.engine->serving;
    serving.is_captured = is_captured(flags, step);
  }
  serving.has_shared_stream = parse_yes_or_no(flags, "shared-stream").value_or(false) && serving.is_captured &&
                              !step.dispatches_tokens && !step.is_sequence_parallel;
  if (!flags.contains("algorithm")) query.algorithm = engines_all_reduce(flags, query, step);
}

int64_t captured_size(int64_t tokens) {
  const int64_t step = tokens <= 256 ? 8 : 16;
  return tokens <= step ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens)))
                        : divide_up(tokens, step) * step;
}

}  // namespace fusesim
