#include "fusesim/models/llm/expert_layout.hpp"

#include <numeric>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

void read_expert_degrees(const Flags& flags, int ranks, ModelStep& step) {
  const int64_t experts = step.model.experts.count;
  const bool serves = experts > 0 && step.engine != nullptr && step.engine->serving;
  const int slices = experts > 0 ? parse_count(flags, "expert-tp", 1, ranks).value_or(0) : 0;
  const bool spreads = experts > 0 && (step.data_ranks() > 1 || slices > 0);
  step.shared_ranks = parse_count(flags, "shared-ranks", 0, ranks).value_or(0);
  const int rest = ranks / std::max(slices, 1);
  const int usual_ep = !spreads ? 1 : serves ? rest : static_cast<int>(std::gcd<int64_t>(rest, experts));
  step.ep = parse_count(flags, "ep", 1, most_ranks).value_or(step.shared_ranks > 0 && experts > 0 ? ranks : usual_ep);
  if (step.ep > 1 && experts == 0) fail("--ep: {} has no experts", step.model.name);
  if (ranks % step.ep != 0 || std::max(step.ep, step.tp) % std::min(step.ep, step.tp) != 0)
    fail("--ep: {} must divide the {} ranks, and divide --tp {} or be a multiple of it", step.ep, ranks, step.tp);
  step.expert_tp = slices > 0 ? slices : std::max((serves ? ranks : step.tp) / step.ep, 1);
  if (ranks % step.expert_ranks() != 0 || step.expert_ranks() % step.tp != 0)
    fail("--expert-tp: {} x --ep {} must divide the {} ranks, and be a multiple of --tp {}", step.expert_tp, step.ep,
         ranks, step.tp);
}

/// Why the ranks cannot gather their tokens for the experts, if they cannot.
std::optional<std::string> obstacle_to_gathering(const Flags& flags, int ranks, const ModelStep& step) {
  if (step.expert_ranks() != step.tp && step.expert_ranks() != ranks)
    return fmt::format("--ep x --expert-tp must be --tp {}, or all {} ranks", step.tp, ranks);
  if (step.ep == 1) return std::nullopt;
  if (step.trains()) return "training dispatches them";
  if (step.model.experts.count % step.ep != 0)
    return fmt::format("--ep {} must divide the {} experts", step.ep, step.model.experts.count);
  if (step.shared_ranks > 0 || parse_count(flags, "redundant", 0, most_experts) > 0)
    return "--shared-ranks and --redundant need a dispatch";
  return std::nullopt;
}

/// An engine gathers unless it is asked for something that only a dispatch has.
bool prefers_gathering(const Flags& flags, int ranks, const ModelStep& step) {
  const auto most = parse_count(flags, "gather-ranks", 0, most_ranks);
  const std::string fusions = flags.contains("fusions") ? canonical_name(flags.at("fusions")) : "";
  const bool overlaps = std::ranges::any_of(std::array{"experts", "two-batch", "dual-batch", "single-batch"},
                                            [&](const char* name) { return fusions.find(name) != std::string::npos; });
  return most && !overlaps && (step.dp == 1 || step.expert_tp > 1 || ranks <= *most);
}

}  // namespace

void read_expert_layout(const Flags& flags, int ranks, ModelStep& step) {
  read_expert_degrees(flags, ranks, step);
  const auto splits_sequences = parse_yes_or_no(flags, "sequence-parallel");
  const bool keeps_tokens = step.tp > 1 && splits_sequences == false;
  const bool is_named = flags.contains("dispatch");
  const bool must_gather = step.ep == 1 || (is_named && canonical_name(flags.at("dispatch")) == all_gather_dispatch);
  const auto obstacle = obstacle_to_gathering(flags, ranks, step);
  if (must_gather && obstacle) fail("{}: to gather tokens, {}", step.ep > 1 ? "--dispatch" : "--expert-tp", *obstacle);
  step.dispatches_tokens =
      !must_gather && (is_named || obstacle || !(keeps_tokens || prefers_gathering(flags, ranks, step)));
  if (step.dispatches_tokens && keeps_tokens)
    fail("--sequence-parallel: with --ep each rank dispatches its own tokens, so it must be on{}",
         obstacle && !step.trains() ? "; to gather them, " + *obstacle : "");
  step.is_sequence_parallel = step.tp > 1 && splits_sequences.value_or(step.dispatches_tokens);
}

}  // namespace fusesim
