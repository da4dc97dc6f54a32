#include "fusesim/sim/engine/path_causes.hpp"

#include <algorithm>
#include <optional>

namespace fusesim::engine {
namespace {

constexpr size_t contention = bound_names.size();

/// Walks back from the activity that ends last. An activity's predecessor is the one that ended, or whose signal
/// landed, at the moment when it began.
class Walker {
 public:
  Walker(const Lowered& lowered, std::span<const Span> spans)
      : lowered_(lowered), plan_(lowered.plan), spans_(spans), before_(spans.size(), none), rank_of_(spans.size()) {
    for (const Lane& lane : plan_.lanes) {
      for (int32_t index = lane.first; index != none; index = plan_.activities[index].next) {
        const Activity& activity = plan_.activities[index];
        rank_of_[index] = lane.rank;
        if (activity.next != none) before_[activity.next] = index;
        moments_.emplace_back(spans[index].end, index);
        if (activity.signal_delay > 0) moments_.emplace_back(spans[index].end + activity.signal_delay, index);
        if (activity.early_flag != none) moments_.emplace_back(spans[index].start + activity.delay, index);
      }
    }
    std::ranges::sort(moments_);
  }

  PathCauses walk() && {
    if (spans_.empty()) return {};
    auto at = static_cast<int32_t>(std::ranges::max_element(spans_, {}, &Span::end) - spans_.begin());
    now_ = spans_[at].end;
    slack_ = 1e-8 * now_;
    seen_.resize(spans_.size());
    while (at != none) at = pass(at);
    spend(0, static_cast<size_t>(Bound::latency), none);
    return std::move(causes_);
  }

 private:
  void spend(double since, size_t cause, int32_t label) {
    if (since >= now_) return;
    causes_.by_cause.at(cause) += Seconds(now_ - since);
    causes_.by_label[label == none ? "signals" : lowered_.labels[label]] += Seconds(now_ - since);
    now_ = since;
  }

  template <typename Suits>
  int32_t at_this_moment(const Suits& suits) const {
    for (auto each = std::ranges::lower_bound(moments_, std::pair(now_ - slack_, 0));
         each != moments_.end() && each->first <= now_ + slack_; ++each) {
      if (!seen_[each->second] && suits(each->second)) return each->second;
    }
    return none;
  }

  /// Charges one activity's time to its causes. Returns the activity before it on the path.
  int32_t pass(int32_t index) {
    seen_[index] = true;
    const Activity& activity = plan_.activities[index];
    const Note& note = lowered_.notes[index];
    const Span& span = spans_[index];
    spend(span.end, static_cast<size_t>(Bound::latency), note.label);
    // The path may enter at the moment when the bytes begin to flow, and then skips the flow.
    if (now_ >= span.end - slack_) {
      spend(std::max(now_ - activity.solo_flow(), span.start), static_cast<size_t>(note.bound), note.label);
      spend(span.start + activity.delay, contention, note.label);
    }
    spend(span.start,
          static_cast<size_t>(activity.is_kernel || note.kind == SliceKind::host ? Bound::launch : Bound::latency),
          note.label);

    if (now_ > span.released + slack_) {
      if (now_ <= activity.not_before + slack_) {
        spend(0, static_cast<size_t>(Bound::launch), note.label);
        return none;
      }
      // The activity was queued for SMs or for a copy engine.
      const int32_t holder = at_this_moment(
          [&](int32_t other) { return rank_of_[other] == rank_of_[index] && plan_.activities[other].bytes > 0; });
      if (holder != none) return holder;
      spend(span.released, contention, note.label);
    }
    if (activity.wait_flag == none || (before_[index] != none && spans_[before_[index]].end >= now_ - slack_))
      return before_[index];
    const int32_t sender = at_this_moment([&](int32_t other) {
      const Activity& signal = plan_.activities[other];
      bool reaches = false;
      for_each_target(plan_, signal, [&](int32_t rank, int32_t /*unused*/) { reaches |= rank == rank_of_[index]; });
      return reaches && (signal.signal_flag == activity.wait_flag || signal.early_flag == activity.wait_flag);
    });
    return sender != none ? sender : before_[index];
  }

  const Lowered& lowered_;
  const Plan& plan_;
  std::span<const Span> spans_;
  std::vector<int32_t> before_;
  std::vector<int32_t> rank_of_;
  std::vector<std::pair<double, int32_t>> moments_;
  std::vector<bool> seen_;
  double now_ = 0;
  double slack_ = 0;
  PathCauses causes_;
};

}  // namespace

PathCauses path_causes(const Lowered& lowered, std::span<const Span> spans) { return Walker(lowered, spans).walk(); }

}  // namespace fusesim::engine
