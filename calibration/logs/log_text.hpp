#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

struct LogLine {
  int number = 0;
  std::string text;  ///< In lower case, with one space between words.
  std::vector<std::string> words;

  bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
  /// The word after `word`, or "".
  std::string after(std::string_view word) const;
};

using LogLines = std::vector<LogLine>;

/// A program's own lines, without colours, what launchers put before them, and NCCL's messages. A row that such
/// a message cut in two is whole again.
LogLines lines_of_log(std::string_view text);

/// Nothing for a word that is no finite number, or no whole one from 0 up.
std::optional<double> number_in(std::string_view word);
std::optional<int64_t> count_in(std::string_view word);

/// Finds "all_reduce", "AllToAll" and the like in the name of a program or a file.
std::optional<Collective> collective_named_in(std::string_view name);

/// In the file's name, or else in its folder's.
std::optional<Collective> collective_named_by(const std::string& path);

struct NamedJob {
  std::optional<int> ranks;
  std::optional<int> nodes;
};

/// What a file's name says in so many words: "n-256-N-64" as for srun, "2nodes_16gpus", "2x8".
NamedJob job_named_by(const std::string& path);

/// The last resort for a log's rank count: its job's, or the number that ends the file's name. It notes that on the
/// file, and fails if there is none, or if that is not among the `possible` ones.
int ranks_named_by(MeasurementFile& file, Range possible);

/// What all rows of one run of a collective benchmark share.
Measurement collective_run(Collective collective, int ranks, std::optional<int> ranks_per_node, MeasurementFile& file);

/// Puts the ranks a node into `flags`: those that are given, or that the file's name tells. Else it marks the file.
void place_ranks(Flags& flags, int ranks, std::optional<int> ranks_per_node, MeasurementFile& file);

/// Adds a row of that run.
void add_timing(MeasurementFile& file, Measurement run, std::string place, int64_t bytes, Seconds time);

}  // namespace fusesim
