#pragma once

#include "fusesim/base/writing.hpp"
#include "fusesim/sim/study/sweep.hpp"

namespace fusesim {

struct SweepPaths {
  std::string csv;  ///< Each of these paths may be empty.
  std::string json_lines;
  std::string report;
};

/// The files that rows stream into. Until `finish`, they are drafts beside the outputs. A journal beside the first
/// output holds every point in full, so that the same sweep can resume. Parts of a sweep may share their outputs.
class SweepFiles {
 public:
  /// Fails if the journal belongs to another sweep, unless `restarts`.
  SweepFiles(const Study& study, PointSet points, const SweepPaths& paths, bool restarts);

  /// The points that an earlier run had finished.
  std::vector<Point> take_resumed() { return std::move(resumed_); }

  void add(const Point& point);
  void flush();
  void finish();
  /// Removes the drafts and the journal, which leaves only what was there before.
  void abandon();

 private:
  struct Output {
    std::string path;
    std::string draft;  ///< The file being written; `path` itself for a stream.
    std::string header;
    AppendedFile file;
  };

  /// The name of a file that this sweep, or this part of it, keeps beside `path`.
  std::string beside(const std::string& path, const std::string& ending) const;
  void open_journal(const std::string& output, bool restarts);
  void open(std::optional<Output>& output, const std::string& path, const std::string& header) const;
  /// Merges the draft's rows with the rows of the study's other parts in `old`, in the order of their points. Rows of
  /// other sweeps come last.
  std::string merged(const Output& output, const std::string& old) const;

  const Study& study_;
  PointSet points_;
  std::vector<std::string> flag_names_;
  std::string journal_path_;
  bool had_journal_ = false;
  std::vector<Point> resumed_;
  std::optional<AppendedFile> journal_;
  std::optional<Output> csv_;
  std::optional<Output> json_lines_;
};

}  // namespace fusesim
