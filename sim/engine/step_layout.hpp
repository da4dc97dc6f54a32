#pragma once

#include "fusesim/sim/engine/pass_order.hpp"
#include "fusesim/sim/engine/pipeline_step.hpp"
#include "fusesim/sim/engine/splicing.hpp"

// Decides what a step's timeline shows, before any slice is written.

namespace fusesim::engine {

/// The sections that a pipeline rank runs for one pass, or for a pair.
using Sections = std::vector<SectionRun>;

enum class Detail : uint8_t { kernels, layers, passes };

/// An event in which a pipeline rank runs sections of the sample, or that stands for micro-batches that are left out.
struct RankWork {
  const PipelineEvent* event = nullptr;
  std::vector<const Sections*> passes;
  Detail detail = Detail::kernels;
};

/// To stay within its limit a layout first leaves ranks out. It then shows the later micro-batches' layers without
/// their kernels, then their passes without their layers, and at last the middle micro-batches as one.
class StepLayout {
 public:
  StepLayout(const Outline& outline, const SampleTimes& times, const CutSample& sample, int busiest_rank,
             int64_t most_slices);
  StepLayout(const StepLayout&) = delete;
  StepLayout(StepLayout&&) = delete;
  StepLayout& operator=(const StepLayout&) = delete;
  StepLayout& operator=(StepLayout&&) = delete;
  ~StepLayout() = default;

  const PipelineStep& step() const { return step_; }
  /// The work of all pipeline ranks, in the order of its start.
  const std::vector<RankWork>& work() const { return work_; }
  /// The sample's ranks that each stage shows, ascending.
  const std::vector<int>& shown() const { return shown_; }
  /// What was left out, for a title.
  const std::string& omissions() const { return omissions_; }

 private:
  /// The numbers of slices that some work takes on the ranks shown, by Detail.
  using Sizes = std::array<int64_t, 3>;

  void list_work();
  std::vector<const Sections*> passes_of(const PipelineEvent& event);
  int last_rank(int busiest_rank) const;
  int64_t kernel_slices(const RankWork& work, int rank);
  Sizes sizes_of(const RankWork& work);
  void add_ranks(int64_t room);
  void reduce_detail(const std::map<int64_t, Sizes>& by_micro_batch, const Sizes& all, int64_t room);

  const Outline& outline_;
  const SampleTimes& times_;
  const CutSample& sample_;
  PipelineStep step_;
  std::map<std::vector<StagePass>, Sections> sections_;
  std::map<std::pair<const Sections*, int>, int64_t> kernel_slices_;
  std::vector<RankWork> work_;
  std::vector<int> shown_;
  std::string omissions_;
};

}  // namespace fusesim::engine
