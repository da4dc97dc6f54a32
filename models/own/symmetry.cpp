#include "fusesim/models/own/symmetry.hpp"

#include <fmt/core.h>

#include <set>

#include "fusesim/base/interrupt.hpp"

namespace fusesim {
namespace {

/// Writes all that decides the time of a rank's steps, with other ranks named by their distance.
class Signature {
 public:
  Signature(const OwnSchedule& schedule, const Symmetry& symmetry, int rank)
      : symmetry_(symmetry), rank_(rank), ranks_(schedule.ranks()) {
    for (const own::Step& step : schedule.steps(rank)) {
      add_all(step.stream, step.in_kernel, step.work.index());
      std::visit([this](const auto& work) { this->add(work); }, step.work);
    }
  }

  std::string text;

 private:
  void add_all(const auto&... parts) { (add(parts), ...); }
  void add(std::integral auto number) { text += fmt::format("{} ", number); }
  void add(const std::string& word) { text += word + ' '; }
  void add(Portion portion) { add_all(portion.first, portion.parts, portion.count); }
  void add(const own::Box& box) { add_all(box.buffer, box.rows.size(), box.columns.size()); }

  template <typename Work>
  requires requires { Work::fields(); }
  void add(const Work& work) {
    for_each_field(work, [this](const auto& /*unused*/, const auto& member) { this->add(member); });
  }

  void add(const std::vector<own::Box>& boxes) {
    add(boxes.size());
    for (const own::Box& box : boxes) add(box);
  }

  /// Products in a row that share their weight also share tiles.
  void add(const std::vector<own::Product>& products) {
    add(products.size());
    for (size_t at = 0; at < products.size(); ++at)
      add_all(products[at], at > 0 && products[at].weight == products[at - 1].weight);
  }

  void add(Group group) {
    std::set<int> distances;
    for (const int member : group) distances.insert(distance_to(member));
    add(distances.size());
    for (const int distance : distances) add(distance);
  }

  void add(const own::Copy& copy) {
    add_all(distance_to(copy.from), distance_to(copy.to), copy.source, copy.target, copy.accumulate, copy.sms,
            copy.plus, copy.group, copy.notify.empty() ? -1 : symmetry_.number_of(copy.notify, copy.to));
  }
  void add(const own::Signal& signal) {
    add_all(distance_to(signal.to), signal.group, symmetry_.number_of(signal.flag, signal.to));
  }
  void add(const own::Attend& attend) {
    add(attend.owners.size());
    for (const int owner : attend.owners) add(distance_to(owner));
  }
  void add(const own::Wait& wait) { add_all(symmetry_.number_of(wait.flag, rank_), wait.count); }
  void add(const own::AllGather& gather) {
    add_all(gather.source, gather.group, gather.algorithm, gather.sms);
    add_blocks(gather.targets);
  }
  void add(const own::ReduceScatter& scatter) {
    add_all(scatter.target, scatter.group, scatter.algorithm, scatter.sms);
    add_blocks(scatter.sources);
  }

  /// Among unequal blocks, each rank has a place of its own.
  void add_blocks(const std::vector<own::Box>& blocks) {
    const auto differs = [&](const own::Box& block) { return block.rows.size() != blocks.front().rows.size(); };
    add_all(blocks.front(), std::ranges::any_of(blocks, differs) ? rank_ : everyone);
  }

  int distance_to(int rank) const { return rank == everyone ? everyone : (rank - rank_ + ranks_) % ranks_; }

  const Symmetry& symmetry_;
  int rank_;
  int ranks_;
};

}  // namespace

Symmetry::Symmetry(const OwnSchedule& schedule) : awaited_(schedule.ranks()) {
  number_flags(schedule);
  std::vector<std::string> signatures(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    check_interruption();
    signatures[rank] = Signature(schedule, *this, rank).text;
  }
  while (schedule.ranks() % period_ != 0 ||
         !std::equal(signatures.begin() + period_, signatures.end(), signatures.begin()))
    ++period_;
}

void Symmetry::number_flags(const OwnSchedule& schedule) {
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const own::Step& step : schedule.steps(rank)) {
      if (const auto* copy = std::get_if<own::Copy>(&step.work); copy != nullptr && copy->to == everyone)
        common_.emplace(copy->notify, common_.size());
      if (const auto* signal = std::get_if<own::Signal>(&step.work); signal != nullptr && signal->to == everyone)
        common_.emplace(signal->flag, common_.size());
    }
  }
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    std::map<std::string, int>& awaited = awaited_[rank];
    for (const own::Step& step : schedule.steps(rank)) {
      if (const auto* wait = std::get_if<own::Wait>(&step.work); wait != nullptr && !common_.contains(wait->flag))
        awaited.emplace(wait->flag, common_.size() + awaited.size());
    }
    // The last number takes the signals that nobody waits for.
    flags_ = std::max(flags_, static_cast<int>(common_.size() + awaited.size()) + 1);
  }
}

int Symmetry::number_of(const std::string& flag, int rank) const {
  if (const auto found = common_.find(flag); found != common_.end()) return found->second;
  const auto found = awaited_.at(rank).find(flag);
  return found != awaited_[rank].end() ? found->second : flags_ - 1;
}

}  // namespace fusesim
