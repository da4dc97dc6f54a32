#include "fusesim/sim/engine/step_layout.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fusesim::engine {
namespace {

/// Each event has a slice of its own, and its work may begin with a wait.
constexpr int64_t slices_an_event = 2;
/// Those of an action that is shown as a whole, with the transfers before and after it.
constexpr int64_t slices_an_action = Splicer::summary_slices + slices_an_event + 2;

/// Work that comes once a step goes with the first micro-batch.
int64_t micro_batch_of(const RankWork& work) {
  return work.event->actions.empty() ? 0 : work.event->actions.front().micro_batch;
}

int64_t at(const std::array<int64_t, 3>& sizes, Detail detail) { return sizes.at(static_cast<size_t>(detail)); }

}  // namespace

StepLayout::StepLayout(const Outline& outline, const SampleTimes& times, const CutSample& sample, int busiest_rank,
                       int64_t most_slices)
    : outline_(outline), times_(times), sample_(sample) {
  const Pipeline& pipeline = outline.pipeline;
  const int64_t actions = int64_t{pipeline.stages()} * (!pipeline.trains ? 1 : pipeline.splits_backward() ? 3 : 2);
  const int64_t fewest_ranks = std::min<int64_t>(std::ssize(sample.timeline().ranks), 2);
  step_ = pipeline_step(outline, times.pass_times(), most_slices / (slices_an_action * actions * fewest_ranks));
  list_work();
  // The busiest rank is the one that a prediction describes, and the last one gives the step its length.
  shown_ = {busiest_rank};
  if (const int last = last_rank(busiest_rank); last != busiest_rank) shown_.push_back(last);

  std::map<int64_t, Sizes> by_micro_batch;
  Sizes all{};
  for (const RankWork& work : work_) {
    const Sizes sizes = sizes_of(work);
    for (Sizes* sum : {&all, &by_micro_batch[micro_batch_of(work)]})
      std::ranges::transform(*sum, sizes, sum->begin(), std::plus());
  }
  const int64_t room = most_slices - (std::ssize(step_.events) - std::ssize(work_)) * std::ssize(shown_);
  const bool has_all_kernels = at(all, Detail::kernels) <= room;
  // Further ranks add little that is new, so they get only a part of the room.
  if (has_all_kernels) add_ranks(room / 3 - at(all, Detail::kernels));
  std::ranges::sort(shown_);
  if (shown_.size() < sample.timeline().ranks.size()) omissions_ = ", with some ranks left out";
  if (!has_all_kernels) reduce_detail(by_micro_batch, all, room);
  if (step_.left_out > 0) omissions_ += fmt::format(", {} micro-batches as one", step_.left_out);
}

void StepLayout::list_work() {
  for (const PipelineEvent& event : step_.events) {
    if (event.kind == PipelineEvent::Kind::left_out) work_.push_back({&event, {}, Detail::passes});
    if (!event.passes.empty()) work_.push_back({&event, passes_of(event)});
  }
  std::ranges::stable_sort(work_, {}, [](const RankWork& work) { return work.event->start; });
}

std::vector<const Sections*> StepLayout::passes_of(const PipelineEvent& event) {
  if (event.pair) {
    const auto [entry, is_new] = sections_.try_emplace(event.passes);
    if (is_new) entry->second = in_real_order(outline_, times_, *event.pair, event.passes);
    return {&entry->second};
  }
  std::vector<const Sections*> passes;
  for (const StagePass& pass : event.passes) {
    const auto [entry, is_new] = sections_.try_emplace({pass});
    if (is_new) entry->second = in_real_order(outline_, times_, pass);
    passes.push_back(&entry->second);
  }
  return passes;
}

int StepLayout::last_rank(int busiest_rank) const {
  Range cut;
  double end = 0;
  for (const RankWork& work : work_) {
    for (const Sections* pass : work.event->end > end ? work.passes : std::vector<const Sections*>{}) {
      const auto last = std::find_if(pass->rbegin(), pass->rend(),
                                     [&](const SectionRun& run) { return !sample_.cut(run.section).empty(); });
      if (last == pass->rend()) continue;
      cut = sample_.cut(last->section);
      end = work.event->end;
    }
  }
  const auto reaches_the_end = [&](int rank) {
    const auto slice = first_to_start(sample_.timeline(), rank, 0, cut.end);
    const std::vector<Slice>& main = sample_.timeline().ranks[rank].tracks.front().slices;
    const int64_t begun = slice ? slice->slice : std::ssize(main);
    return begun > 0 && main[begun - 1].end_ns >= cut.end;
  };
  for (int rank = 0; !reaches_the_end(busiest_rank) && rank < std::ssize(sample_.timeline().ranks); ++rank) {
    if (reaches_the_end(rank)) return rank;
  }
  return busiest_rank;
}

int64_t StepLayout::kernel_slices(const RankWork& work, int rank) {
  int64_t slices = slices_an_event + (work.passes.empty() ? Splicer::summary_slices : 0);
  for (const Sections* pass : work.passes) {
    const auto [entry, is_new] = kernel_slices_.try_emplace({pass, rank});
    for (const SectionRun& run : is_new ? std::span(*pass) : std::span<const SectionRun>{})
      entry->second += sample_.count(run.section, rank) + 1;
    slices += entry->second;
  }
  return slices;
}

StepLayout::Sizes StepLayout::sizes_of(const RankWork& work) {
  int64_t kernels = 0;
  for (const int rank : shown_) kernels += kernel_slices(work, rank);
  int64_t layers = 0;
  for (const Sections* pass : work.passes) layers += std::ssize(*pass) * (Splicer::summary_slices + 1);
  return {kernels, (slices_an_event + std::max(layers, Splicer::summary_slices)) * std::ssize(shown_),
          (slices_an_event + Splicer::summary_slices) * std::ssize(shown_)};
}

void StepLayout::add_ranks(int64_t room) {
  for (int rank = 0; rank < std::ssize(sample_.timeline().ranks); ++rank) {
    if (std::ranges::count(shown_, rank) > 0) continue;
    room -= std::ssize(step_.events) - std::ssize(work_);
    for (const RankWork& work : work_) room -= kernel_slices(work, rank);
    if (room < 0) return;
    shown_.push_back(rank);
  }
}

void StepLayout::reduce_detail(const std::map<int64_t, Sizes>& by_micro_batch, const Sizes& all, int64_t room) {
  // The kernels of one micro-batch say more than the layers of all.
  const Sizes& first = by_micro_batch.begin()->second;
  const auto fits = [&](Detail fine, Detail coarse) {
    return at(all, coarse) - at(first, coarse) + at(first, fine) <= room;
  };
  const Detail fine = fits(Detail::kernels, Detail::passes) ? Detail::kernels : Detail::layers;
  const Detail coarse = fits(fine, Detail::layers) ? Detail::layers : Detail::passes;
  room -= at(all, coarse);
  int64_t detailed = 0;
  for (const auto& [micro_batch, sizes] : by_micro_batch) {
    room -= at(sizes, fine) - at(sizes, coarse);
    if (fine == coarse || room < 0 || micro_batch > detailed) break;
    ++detailed;
  }
  for (RankWork& work : work_) {
    if (!work.passes.empty()) work.detail = micro_batch_of(work) < detailed ? fine : coarse;
  }
  const char* unit = coarse == Detail::layers ? "layers" : "passes";
  omissions_ += detailed == 0 ? fmt::format(", with whole {}", unit)
                              : fmt::format(", with whole {} from micro-batch {} on", unit, detailed);
}

}  // namespace fusesim::engine
