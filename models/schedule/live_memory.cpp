#include "fusesim/models/schedule/live_memory.hpp"

#include <algorithm>
#include <utility>

#include "fusesim/base/range.hpp"

namespace fusesim {

void StageMemory::add(Part part) {
  parts.push_back(part);
  saved += part.saved;
  peak = std::max(peak, saved + part.transient);
}

std::vector<double> InFlight::Levels::by_part() const {
  std::vector<double> levels;
  levels.reserve(stage->parts.size());
  double saved = 0;
  for (const StageMemory::Part& part : stage->parts) {
    saved += part.saved;
    levels.push_back(is_gradual ? others + saved + part.transient : peak());
  }
  return levels;
}

std::optional<InFlight::Levels> InFlight::run(const Action& action) {
  using Work = Action::Work;
  const StageMemory& stage = stages_[action.stage];
  if (action.work == Work::forward) {
    held_ += stage.saved;
    if (!pipeline_.pairs || !action.joins_next) return Levels{&stage, held_ - stage.saved};
    paired_ = stage.saved;
    return std::nullopt;
  }
  // A pair's backward pass frees layer after layer as its forward pass fills them.
  const double freed_meanwhile = std::min(std::exchange(paired_, 0), stage.saved);
  const Work last = pipeline_.splits_backward() && !action.joins_next ? Work::weights : Work::backward;
  const bool frees = action.work == last && !has_freed_;
  const Levels levels{&stage, held_ - freed_meanwhile - stage.saved, frees};
  if (frees) held_ -= stage.saved;
  has_freed_ = action.joins_next && action.work == Work::backward;
  return levels;
}

double InFlight::added_by(int rank, int64_t micro_batches) const {
  if (pipeline_.kind != PipelineKind::gpipe) return 0;
  double bytes = 0;
  for (const int stage : pipeline_.stages_on(rank)) bytes += real(micro_batches) * stages_[stage].saved;
  return bytes;
}

}  // namespace fusesim
