#pragma once

#include "fusesim/viewer/run.hpp"

namespace fusesim::viewer {

struct RowKey {
  /// `host` is the host's line, which opens a rank's other tracks: threads, annotations, and a profiler's counters.
  /// A model's minor tracks lie under it too.
  enum class Kind : uint8_t { path, title, rank, track, counter, host };

  Kind kind = Kind::rank;
  int run = 0;
  int rank = 0;
  int index = 0;  ///< The index of the track or counter.

  auto operator<=>(const RowKey&) const = default;
};

/// One row of the timeline. Its measures are in lines.
struct Row {
  RowKey key;
  bool is_open = true;
  bool is_pinned = false;
  int strips = 1;
  double first = 1;  ///< The height of the first strip. The others are one line tall.
  double top = 0;

  /// The room above the strips, and again below. Rows of a few pixels have none.
  double padding() const { return first < 0.3 ? 0 : std::min(first, 1.0) / 10; }
  double height() const { return first + strips - 1 + 2 * padding(); }
  double top_of(int depth) const { return padding() + (depth == 0 ? 0 : first + depth - 1); }
  double height_of(int depth) const { return depth == 0 ? first : 1; }
};

/// What stays bright while all else is dimmed.
enum class Light : uint8_t { all, critical_path, exposed };

/// The rows of one run, or of one above another, as the user has folded and pinned them.
class Scene {
 public:
  /// Replaces the runs, and keeps which rows are folded or pinned.
  void set_runs(Runs runs);
  /// Chooses which ranks start open and how tall rows are, so that all ranks fit in this many lines if they can.
  void set_room(double lines);

  const Runs& runs() const { return runs_; }
  /// What to subtract from a run's times to get the scene's. Two runs are aligned by the start of their work.
  int64_t offset_ns(int run) const { return runs_.size() > 1 ? runs_[run]->trace.work.begin : 0; }
  /// `time` spans all slices, and `work` spans the devices' work.
  Range time() const { return joint(&Trace::time); }
  Range work() const { return joint(&Trace::work); }

  const std::vector<Row>& pinned_rows() const { return pinned_rows_; }
  const std::vector<Row>& rows() const { return rows_; }
  /// The row of a slice's track, or else the folded row that stands for it.
  const Row& row_of(int run, SliceId id) const;
  std::string name_of(const RowKey& key) const;
  /// "A  " or "B  " where there are two runs.
  std::string letter_of(int run) const { return runs_.size() == 1 ? "" : run == 0 ? "A  " : "B  "; }

  void toggle(const RowKey& key);
  void toggle_pin(const RowKey& key);
  /// Closes all ranks, or opens them if the first is closed.
  void toggle_ranks();

  Light light() const { return light_; }
  /// A lit critical path also gets a row of its own.
  void set_light(Light light);

  /// Opens the rows that hide a slice, and returns the slice's row. The host's line shows its calls well enough.
  Row reveal(int run, SliceId id);

 private:
  /// The ranks that are open unless the user chose otherwise.
  enum class Opening : uint8_t { all, first_and_late, first };

  Range joint(Range Trace::*range) const;
  bool is_open(const RowKey& key) const;
  bool is_folded_away(const RowKey& key) const;
  double stretchiness_of(const RowKey& key) const;
  void add_row(const RowKey& key, bool is_visible);
  void add_rank(int run, int rank);
  void list_rows();
  double size_rows(double stretch, double closed_rank);
  void choose_opening();
  void arrange();

  Runs runs_;
  std::map<RowKey, bool> opened_;
  std::set<RowKey> pinned_;
  Light light_ = Light::all;
  double room_ = 0;
  Opening opening_ = Opening::first;
  std::vector<Row> pinned_rows_;
  std::vector<Row> rows_;
  std::map<RowKey, size_t> places_;  ///< Each row's index in `pinned_rows_` or `rows_`.
};

double height_of(const std::vector<Row>& rows);

}  // namespace fusesim::viewer
