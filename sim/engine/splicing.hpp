#pragma once

#include <optional>
#include <span>

#include "fusesim/traces/overlap.hpp"

// Cuts a sample's timeline at its seams, and splices copies of the cuts into a longer timeline. A slice that crosses a
// seam is cut too, and becomes one again where the next cut continues it.

namespace fusesim::engine {

/// Appends a sample, unless the counter has that value already. It replaces one of the same time.
void set_counter(Counter& counter, int64_t time_ns, double value);

class CutSample {
 public:
  /// A call of an eager host. The host may be layers ahead, so a call goes with the cut in which its work begins.
  struct Launch {
    Slice call;
    int64_t due_ns = 0;              ///< When its work begins, or if it has none the next call's.
    std::optional<int32_t> track{};  ///< That of its work.
  };

  struct Rank {
    std::vector<Phase> phases;
    std::vector<std::vector<Launch>> launches;  ///< By section.
  };

  CutSample(Timeline timeline, std::vector<int64_t> seams_ns);

  const Timeline& timeline() const { return timeline_; }
  Range cut(int section) const { return {seams_[section], seams_[section + 1]}; }
  /// The indices of a stream's slices that reach into the cut.
  Range slices_in(int section, const Track& track) const;
  /// The number of a rank's slices in the cut.
  int64_t count(int section, int rank) const;
  Overlap overlap(int section, int rank) const { return overlap_in(ranks_[rank].phases, cut(section)); }
  std::span<const Launch> launches(int section, int rank) const { return ranks_[rank].launches[section]; }
  /// What a slice waited for, or what ended it if it is a wait.
  std::span<const Link> links_to(SliceId id) const;

 private:
  void sort_launches(int rank, const std::map<SliceId, SliceId>& work_of);

  Timeline timeline_;
  std::vector<int64_t> seams_;
  std::vector<Rank> ranks_;
};

/// How a rank spends some time, as shares of it. The rest is idle.
struct Shares {
  double compute = 0;
  double hidden = 0;  ///< The part of `compute` with communication beside it.
  double exposed = 0;
};

/// Writes the ranks of one pipeline stage, from left to right. What lies outside `bounds` is left out.
class Splicer {
 public:
  /// The most slices that `summarise` adds.
  static constexpr int64_t summary_slices = 4;

  /// Adds the sample's ranks `shown`, which must ascend, to `timeline`. That must have the sample's names and details.
  Splicer(const CutSample& sample, std::span<const int> shown, int first_rank, Range bounds, Timeline& timeline);

  /// The position in the timeline of the rank `shown[index]`.
  int32_t position_of(size_t index) const { return first_position_ + static_cast<int32_t>(index); }

  /// Copies a cut, stretched to fill `time`.
  void paste(int section, Range time);
  /// Fills `time` on the rank `shown[index]` with one slice for each share.
  void summarise(size_t index, const std::string& name, Shares shares, Range time);
  /// Appends a slice to a track, which is made if it is new.
  std::optional<SliceId> add(size_t index, const std::string& track, Slice slice);
  /// Links the copies to what they waited for. Nothing may be pasted afterwards.
  void link_waits();

 private:
  /// Maps the times of a cut to those of its copy.
  struct Stretch {
    Range from;
    Range to;

    int64_t operator()(int64_t time_ns) const;
  };

  struct OpenLink {
    Link link;  ///< Of its `from`, only the rank and the track are known yet.
    int64_t latest_end_ns = 0;
  };

  std::optional<SliceId> append(int32_t position, int32_t track, Slice slice);
  void paste_stream(size_t index, int32_t track, int section, const Stretch& stretch);
  void note_link(const Link& link, SliceId copy, const Stretch& stretch);
  void paste_launches(size_t index, int section, const Stretch& stretch);
  void paste_counters(size_t index, const Stretch& stretch);
  /// The details of a transfer, with the ranks of this stage.
  uint32_t renumbered(uint32_t details);

  const CutSample& sample_;
  std::vector<int> shown_;
  int first_rank_;
  Range bounds_;
  Timeline& timeline_;
  int32_t first_position_;
  std::vector<std::vector<bool>> is_cut_off_;  ///< Whether each track's last slice went on in the sample.
  std::vector<OpenLink> open_links_;
  std::map<uint32_t, uint32_t> renumbered_;
};

/// The last slice of a track that has ended by then. The track's slices must not overlap.
std::optional<SliceId> last_to_end(const Timeline& timeline, int32_t rank, int32_t track, int64_t time_ns);
/// The first slice of a track that starts then or later.
std::optional<SliceId> first_to_start(const Timeline& timeline, int32_t rank, int32_t track, int64_t time_ns);

}  // namespace fusesim::engine
