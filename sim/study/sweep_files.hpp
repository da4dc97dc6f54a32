#pragma once

#include "fusesim/base/files.hpp"
#include "fusesim/sim/study/sweep.hpp"

namespace fusesim {

struct SweepPaths {
  std::string csv;  ///< Each may be empty.
  std::string json_lines;
  std::string report;
};

/// The files that rows stream into. Until `finish`, a journal beside the first holds every point in full, so that the
/// same sweep goes on from there; and a file that was there before is replaced only at the end.
class SweepFiles {
 public:
  /// Fails if the journal is of another sweep, unless `restarts`.
  SweepFiles(const Study& study, PointSet points, const SweepPaths& paths, bool restarts);

  /// The points that an earlier run had finished.
  std::vector<Point> take_resumed() { return std::move(resumed_); }

  void add(const Point& point);
  void flush();
  void finish();
  /// Leaves only what was there before.
  void abandon();

 private:
  struct Output {
    std::string path;
    std::string written;  ///< Another file, until the sweep has ended, if `path` holds something already.
    AppendedFile file;
  };

  void read_journal(const std::string& heading, PointSet points);
  static void open(std::optional<Output>& output, const std::string& path, const std::string& start);

  const Study& study_;
  std::vector<std::string> flag_names_;
  std::string journal_path_;
  std::vector<Point> resumed_;
  std::optional<AppendedFile> journal_;
  std::optional<Output> csv_;
  std::optional<Output> json_lines_;
};

}  // namespace fusesim
