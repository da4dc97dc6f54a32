#pragma once

#include "fusesim/viewer/run.hpp"

namespace fusesim::viewer {

struct RowKey {
  /// `more` opens a rank's other tracks: the host's threads, annotations, and a profiler's counters.
  enum class Kind : uint8_t { path, rank, track, counter, more };

  Kind kind = Kind::rank;
  int run = 0;
  int rank = 0;
  int index = 0;  ///< The index of the track or counter.

  auto operator<=>(const RowKey&) const = default;
};

/// One row of the timeline. Its top and height are in lines.
struct Row {
  RowKey key;
  bool is_open = true;
  bool is_pinned = false;
  int strips = 1;
  double top = 0;

  double height() const { return strips + (key.kind == RowKey::Kind::rank ? 0.6 : 0.2); }
};

/// The rows of one run, or of two with their ranks side by side, as the user has folded and pinned them.
class Scene {
 public:
  /// Replaces the runs, and keeps which rows are folded or pinned.
  void set_runs(Runs runs);

  const Runs& runs() const { return runs_; }
  /// What to subtract from a run's times to get the scene's. Two runs are aligned by the start of their work.
  int64_t offset_ns(int run) const { return runs_.size() > 1 ? runs_[run]->trace.work.begin : 0; }
  /// `time` spans all slices, and `work` spans the devices' work.
  Range time() const { return joint(&Trace::time); }
  Range work() const { return joint(&Trace::work); }

  const std::vector<Row>& pinned_rows() const { return pinned_rows_; }
  const std::vector<Row>& rows() const { return rows_; }
  std::string name_of(const RowKey& key) const;

  void toggle(const RowKey& key);
  void toggle_pin(const RowKey& key);
  /// Closes all ranks, or opens them if the first is closed.
  void toggle_ranks();
  void show_path(bool shown);

  /// Opens the rows that hide a slice, and returns the slice's row.
  Row reveal(int run, SliceId id);

 private:
  Range joint(Range Trace::*range) const;
  bool is_open(const RowKey& key) const;
  bool is_among_more(const RowKey& key) const;
  void add_row(const RowKey& key, bool is_visible);
  void add_rank(int run, int rank);
  void arrange();

  Runs runs_;
  std::map<RowKey, bool> opened_;
  std::set<RowKey> pinned_;
  bool shows_path_ = false;
  std::vector<Row> pinned_rows_;
  std::vector<Row> rows_;
};

double height_of(const std::vector<Row>& rows);

}  // namespace fusesim::viewer
