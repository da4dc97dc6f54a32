#include "fusesim/models/graph/interleave.hpp"

#include <set>

namespace fusesim::graphs {
namespace {

using Halves = std::array<Nodes, 2>;
using Travels = bool (*)(const Node&);

bool is_dispatch(const Node& node) { return node.is_timed && node.kind == Node::Kind::dispatch; }
bool is_combine(const Node& node) { return node.is_timed && node.kind == Node::Kind::combine; }
bool is_exchange(const Node& node) { return is_dispatch(node) || is_combine(node); }
bool is_summed_norm(const Node& node) { return node.kind == Node::Kind::residual_norm && node.move; }

void issue_up_to(Nodes::iterator end, Nodes& waiting, Nodes& issued) {
  issued.insert(issued.end(), std::make_move_iterator(waiting.begin()), std::make_move_iterator(end));
  waiting.erase(waiting.begin(), end);
}

/// Issues nodes until one travels, and gives that one the tokens' queue.
void issue_until(Travels travels, Nodes& waiting, Nodes& issued) {
  auto end = std::ranges::find_if(waiting, travels);
  if (end != waiting.end()) (end++)->queue = token_queue;
  issue_up_to(end, waiting, issued);
}

void wait_by_half(Nodes& section, Halves& waiting) {
  for (Node& node : std::exchange(section, {})) waiting.at(node.half).push_back(std::move(node));
}

/// The shared expert then hides the other half's combine.
void put_shared_expert_after_combine(Nodes& half) {
  const auto combine = std::ranges::find_if(half, is_combine);
  if (combine == half.end()) return;
  std::set<int> late;
  std::array<Nodes, 2> parts;
  for (Node& node : std::span(half.begin(), combine + 1)) {
    const bool is_late =
        node.is_of_shared_expert || std::ranges::any_of(node.inputs, [&](int value) { return late.contains(value); });
    if (is_late) late.insert(node.outputs.begin(), node.outputs.end());
    parts.at(is_late ? 1 : 0).push_back(std::move(node));
  }
  std::ranges::move(parts[1], std::ranges::move(parts[0], half.begin()).out);
}

/// What follows a section's last traffic goes with the next section, so that the first half's work there hides it.
void take_turns(const std::vector<Nodes*>& sections, Travels travels) {
  Halves waiting;
  for (Nodes* section : sections) {
    wait_by_half(*section, waiting);
    if (travels == is_exchange) std::ranges::for_each(waiting, put_shared_expert_after_combine);
    do {
      for (Nodes& half : waiting) issue_until(travels, half, *section);
    } while (std::ranges::any_of(waiting[0], travels));
  }
  for (Nodes& half : waiting) issue_up_to(half.end(), half, *sections.back());
}

/// The stages are: the last layer's output and attention's projections; the rest of attention and routing; the dispatch
/// and the shared expert; the experts and the combine; and the wait for that.
constexpr int decoding_stages = 5;

void issue_stage(int stage, Nodes& waiting, Nodes& issued) {
  const auto first = [&](const auto& is_such) { return std::ranges::find_if(waiting, is_such); };
  if (stage == 0)
    issue_up_to(first([](const Node& node) { return node.attends() || is_dispatch(node); }), waiting, issued);
  if (stage == 1) issue_up_to(first(is_dispatch), waiting, issued);
  if (stage == 2 || stage == 3) issue_until(is_exchange, waiting, issued);
  if (stage == 2)
    issue_up_to(first([](const Node& node) { return node.kind == Node::Kind::grouped; }), waiting, issued);
}

void stagger(const std::vector<Nodes*>& sections) {
  constexpr int lead = 2;
  Halves waiting;
  int ticks = 0;
  for (Nodes* section : sections) {
    wait_by_half(*section, waiting);
    const bool is_staged = has_experts(waiting[0]);
    for (int stage = 0; is_staged && stage < decoding_stages; ++stage, ++ticks) {
      issue_stage(stage, waiting[0], *section);
      if (ticks >= lead) issue_stage((ticks - lead) % decoding_stages, waiting[1], *section);
    }
    if (is_staged) continue;
    ticks = 0;
    // The second half catches up. The first one then goes first, since it declares the weights.
    while (has_experts(waiting[1])) issue_until(is_exchange, waiting[1], *section);
    for (Nodes& half : waiting) issue_up_to(half.end(), half, *section);
  }
}

void give_queues(Nodes& section, Overlap overlap, const Serving& serving) {
  for (Node& node : section) {
    if (serving.has_shared_stream && node.is_of_shared_expert) node.queue = shared_expert_queue;
    if (overlap != Overlap::single_batch || !is_exchange(node)) continue;
    node.queue = token_queue;
    node.is_streamed = is_combine(node);
  }
}

}  // namespace

bool has_experts(const Nodes& nodes) { return std::ranges::any_of(nodes, is_exchange); }

/// A layer's backward pass begins by sending its gradients to the experts, so it goes first.
Nodes paired(Nodes forward, Nodes backward) {
  Nodes both;
  while (!forward.empty() || !backward.empty()) {
    issue_until(is_exchange, backward, both);
    issue_until(is_exchange, forward, both);
  }
  // Its input may have been ready since long before the pair began.
  std::ranges::find_if(both, is_exchange)->is_paced = true;
  return both;
}

void interleave(const std::vector<Nodes*>& sections, Overlap overlap, const Serving& serving) {
  if (overlap == Overlap::dual_batch) return take_turns(sections, is_exchange);
  if (overlap == Overlap::split_batch) return take_turns(sections, is_summed_norm);
  if (overlap == Overlap::staggered) return stagger(sections);
  for (Nodes* section : sections) give_queues(*section, overlap, serving);
}

}  // namespace fusesim::graphs
