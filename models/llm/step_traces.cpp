#include "fusesim/models/llm/step_traces.hpp"

#include "fusesim/models/llm/serving_flags.hpp"

namespace fusesim {
namespace {

using Kinds = std::span<const int>;

constexpr size_t longest_period = 12;
constexpr int copies_with_a_middle = 3;

/// The run of layers at the front that repeats furthest, and how often.
std::pair<size_t, int64_t> leading_period(Kinds kinds) {
  std::pair<size_t, int64_t> best{1, 1};
  for (size_t period = 1; period <= std::min(longest_period, kinds.size() / 2); ++period) {
    const auto end = std::ranges::mismatch(kinds.subspan(period), kinds).in1;
    const int64_t count = (end - kinds.begin()) / static_cast<int64_t>(period);
    if (count > 1 && period * count > best.first * best.second) best = {period, count};
  }
  return best;
}

class Tracer {
 public:
  Tracer(const ModelStep& step, const Sampling& sampling, int stages)
      : step_(step), sampling_(sampling), stages_(stages), trace_{step.model,    step,         step.pipeline,
                                                                  step.kv_dtype, step.kernels, step.training,
                                                                  step.serving} {
    trace_.repeats = {.micro_batches = {},
                      .devices = step.placement,
                      .data_ranks = step.data_ranks(),
                      .copies = sampling.copies,
                      .loops = step.decodes()};
  }

  llm::Trace with_sections() && {
    if (sampling_.copies == Sampling::everything) {
      add_all_layers();
    } else if (sampling_.copies == 0) {
      add_each_kind();
    } else {
      add_each_stage();
    }
    return std::move(trace_);
  }

 private:
  Range layers_of(int stage) const {
    return stages_ == 1 ? Range{0, std::ssize(step_.kind_of_layer)} : step_.layers_of(stage);
  }
  Kinds kinds_of(int stage) const {
    return Kinds(step_.kind_of_layer).subspan(layers_of(stage).begin, layers_of(stage).size());
  }
  int next() const { return static_cast<int>(trace_.sections.size()); }

  Block add(const std::string& name) {
    trace_.sections.push_back({{name, stage_}});
    return {next() - 1};
  }

  Block begin_stage(bool is_first) { return add(is_first ? "embedding" : "ends of a stage"); }

  Block end_stage(bool is_last) {
    const Block end = add(is_last ? "head" : "ends of a stage");
    ++stage_;
    return end;
  }

  /// Adds a section for each of the kind's logged steps.
  void add_kind(int number) {
    const LayerKind& kind = step_.kinds[number];
    for (const LayerKind::Step& step : kind.steps) {
      trace_.sections.push_back({{step.name, stage_, /*is_layer=*/true, step.share}, kind.layer, kind.experts});
      trace_.sections.back().experts.routing = step.routing;
    }
  }

  /// In a sample, the second pass of the drafting head stands for all later ones.
  std::vector<Block> add_drafts() {
    const bool is_sample = sampling_.copies != Sampling::everything;
    const LayerKind& kind = step_.kinds[step_.kind_of_layer.back()];
    std::vector<Block> blocks;
    for (int draft = 1; draft <= (is_sample ? std::min(step_.draft_tokens, 2) : step_.draft_tokens); ++draft) {
      blocks.push_back({next()});
      const double count = is_sample && draft > 1 ? step_.draft_tokens - 1 : 1;
      trace_.sections.push_back({{draft > 1 ? "later drafts" : "first draft", stage_, /*is_layer=*/true, count, draft},
                                 kind.layer,
                                 kind.experts});
    }
    return blocks;
  }

  /// Lists the parts of the stage whose blocks were added last. `block_of` has the block of each of its layers.
  void list_parts(int stage, const std::vector<int>& block_of) {
    std::vector<StagePart>& parts = trace_.repeats.parts.emplace_back(1);
    auto layer = static_cast<int>(layers_of(stage).begin);
    for (const int block : block_of) {
      parts.push_back({block, static_cast<int>(step_.kinds[step_.kind_of_layer[layer]].steps.size()), layer});
      ++layer;
    }
    const int after_layers = block_of.empty() ? 1 : std::ranges::max(block_of) + 1;
    for (int block = after_layers; block < std::ssize(trace_.repeats.stages.back()); ++block) parts.push_back({block});
  }

  void add_all_layers() {
    for (int stage = 0; stage < stages_; ++stage) {
      begin_stage(stage == 0);
      for (auto layer = static_cast<int>(layers_of(stage).begin); layer < layers_of(stage).end; ++layer) {
        const LayerKind& kind = step_.kinds[step_.kind_of_layer[layer]];
        trace_.sections.push_back({{kind.steps.front().name, stage_, /*is_layer=*/true}, layer, kind.experts});
      }
      add_drafts();
      end_stage(stage + 1 == stages_);
    }
  }

  void add_each_kind() {
    const Block embedding = begin_stage(true);
    // The cut lies before a layer, since that decides which tensors cross it.
    const Block leaving = stages_ > 1 ? end_stage(false) : Block{};
    const Block entering = stages_ > 1 ? begin_stage(false) : Block{};
    std::vector<Block> kinds;
    for (int kind = 0; kind < std::ssize(step_.kinds); ++kind) {
      const auto length = static_cast<int>(step_.kinds[kind].steps.size());
      const bool has_middle = sampling_.overlaps_seams && std::ranges::count(step_.kind_of_layer, kind) > 1;
      kinds.push_back({next() + (has_middle ? length : 0), length});
      for (int copy = 0; copy < (has_middle ? copies_with_a_middle : 1); ++copy) add_kind(kind);
    }
    const std::vector<Block> drafts = add_drafts();
    const Block head = end_stage(true);
    for (int stage = 0; stage < stages_; ++stage) {
      std::vector<Block>& blocks = trace_.repeats.stages.emplace_back(1, stage == 0 ? embedding : entering);
      std::vector<int> block_of_kind(kinds.size());
      for (int kind = 0; kind < std::ssize(kinds); ++kind) {
        block_of_kind[kind] = static_cast<int>(blocks.size());
        if (const int64_t count = std::ranges::count(kinds_of(stage), kind); count > 0)
          blocks.emplace_back(kinds[kind]).count = count;
      }
      blocks.insert(blocks.end(), drafts.begin(), drafts.end());
      blocks.push_back(stage + 1 == stages_ ? head : leaving);
      std::vector<int> block_of(kinds_of(stage).size());
      std::ranges::transform(kinds_of(stage), block_of.begin(), [&](int kind) { return block_of_kind[kind]; });
      list_parts(stage, block_of);
    }
  }

  std::vector<Block> add_stage(int stage) {
    std::vector blocks{begin_stage(stage == 0)};
    for (Kinds rest = kinds_of(stage); !rest.empty();) {
      const auto [period, count] = leading_period(rest);
      Block block{next(), 0, static_cast<int>(std::min<int64_t>(trace_.repeats.copies, count)), count};
      for (const int kind : rest.first(period * block.copies)) add_kind(kind);
      block.length = (next() - block.first) / block.copies;
      blocks.push_back(block);
      rest = rest.subspan(period * count);
    }
    std::ranges::copy(add_drafts(), std::back_inserter(blocks));
    blocks.push_back(end_stage(stage + 1 == stages_));
    return blocks;
  }

  /// Stages between the first and the last that have the same layers share one.
  void add_each_stage() {
    if (sampling_.overlaps_seams) trace_.repeats.copies = std::max(sampling_.copies, copies_with_a_middle);
    std::vector<std::vector<Block>>& stages = trace_.repeats.stages;
    for (int stage = 0; stage < stages_; ++stage) {
      int alike = stage + 1 < stages_ ? 1 : stage;
      while (alike < stage && !std::ranges::equal(kinds_of(alike), kinds_of(stage))) ++alike;
      stages.push_back(alike < stage ? std::vector(stages[alike]) : add_stage(stage));
      std::vector<int> block_of;
      for (int block = 1; block_of.size() < kinds_of(stage).size(); ++block) {
        const auto [period, count] = leading_period(kinds_of(stage).subspan(block_of.size()));
        block_of.insert(block_of.end(), period * count, block);
      }
      list_parts(stage, block_of);
    }
  }

  const ModelStep& step_;
  Sampling sampling_;
  int stages_;
  int stage_ = 0;
  llm::Trace trace_;
};

/// Each kind of request gives half of its sequences to either side. A lone prompt is cut near its middle, where the
/// rows of a GEMM's tiles end.
std::array<std::vector<Requests>, 2> halves_of(const std::vector<Requests>& requests) {
  constexpr int64_t tile_rows = 128;
  std::array<std::vector<Requests>, 2> halves;
  for (const Requests& some : requests) {
    Requests first = some;
    Requests second = some;
    if (some.batch > 1 || some.decodes() || some.queries == 1) {
      first.batch = halves[0].empty() ? divide_up(some.batch, 2) : some.batch / 2;
      second.batch -= first.batch;
    } else {
      const int64_t unit = some.queries >= 4 * tile_rows ? tile_rows : 1;
      first.queries = divide_up(some.queries, 2 * unit) * unit;
      second.queries -= first.queries;
      first.keys -= second.queries;
    }
    if (first.batch > 0) halves[0].push_back(first);
    if (second.batch > 0) halves[1].push_back(second);
  }
  return halves;
}

void add_micro_batch(llm::Trace& trace, const std::vector<Requests>& requests, graphs::Repeats::MicroBatch repeats,
                     bool has_halves) {
  const auto number = static_cast<int>(trace.repeats.micro_batches.size());
  trace.repeats.micro_batches.push_back(repeats);
  if (!has_halves) return trace.batches.push_back({requests, number});
  for (int half = 0; half < 2; ++half) trace.batches.push_back({halves_of(requests).at(half), number, half});
}

/// Padding changes no number, so only samples have it.
void pad_to_graphs(llm::Trace& trace) {
  const int64_t ranks = trace.ranks.is_sequence_parallel ? trace.ranks.tp : 1;
  for (llm::Trace::Batch& batch : trace.batches)
    batch.padded_tokens = divide_up(captured_size(tokens_in(batch.requests, trace.ranks)), ranks) * ranks;
}

}  // namespace

llm::Trace trace_of(const ModelStep& step, const Sampling& sampling) {
  llm::Trace trace = Tracer(step, sampling, step.pipeline.stages()).with_sections();
  std::vector<Requests> smaller = step.requests;
  --smaller.front().batch;
  if (sampling.copies == Sampling::everything) {
    for (int number = 0; number < step.micro_batches; ++number)
      add_micro_batch(trace, number < step.smaller_micro_batches() ? smaller : step.requests, {}, sampling.has_halves);
    return trace;
  }
  // Traffic that comes once a step travels beside the first or the last micro-batch alone, so the sample has those once
  // more.
  const int zero = step.training.zero;
  const bool prefetches = step.trains() && sampling.overlaps_seams;
  const int fewer = step.smaller_micro_batches();
  if (prefetches && zero > 0 && (zero < 3 || step.pp > 1))
    add_micro_batch(trace, fewer > 0 ? smaller : step.requests, {0}, false);
  if (fewer > 0) add_micro_batch(trace, smaller, {fewer}, sampling.has_halves);
  add_micro_batch(trace, step.requests, {step.micro_batches - fewer}, sampling.has_halves);
  if (prefetches && (zero < 2 || step.pp > 1)) add_micro_batch(trace, step.requests, {0}, false);
  if (step.serving.engine && step.serving.is_captured) pad_to_graphs(trace);
  return trace;
}

llm::Trace trace_of_sequences(const ModelStep& step) {
  llm::Trace trace = Tracer(step, {}, 1).with_sections();
  trace.ranks = {};
  trace.kernels = {};
  for (llm::Trace::Section& section : trace.sections) section.experts = {};
  Requests one = step.requests.front();
  one.batch = 1;
  add_micro_batch(trace, {one}, {step.batch * step.dp}, false);
  if (step.requests.size() == 1) return trace;
  const Requests& prompts = step.requests.back();
  const int64_t tokens = prompts.queries * step.micro_batches;
  // The micro-batches' chunks may add up to one whole prompt.
  if (prompts.keys > prompts.queries && tokens >= 2 * prompts.keys - prompts.queries) {
    add_micro_batch(trace, {{1, tokens, tokens}}, {step.dp}, false);
  } else {
    add_micro_batch(trace, {{1, prompts.queries, prompts.keys}}, {prompts.batch * step.micro_batches * step.dp}, false);
  }
  return trace;
}

}  // namespace fusesim
