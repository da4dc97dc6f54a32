#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

struct LogLine {
  int number = 0;
  std::string text;  ///< The line in lower case, with one space between words.
  std::vector<std::string> words;

  bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
  /// The word after `word`, or "".
  std::string after(std::string_view word) const;
};

using LogLines = std::vector<LogLine>;

/// The program's own lines, without colours, launchers' tags and NCCL's messages. A row that such a message cut in two
/// is joined again.
LogLines lines_of_log(std::string_view text);

/// `number_in` parses a finite number, and `count_in` a whole number from 0 up. Both return nothing for other words.
std::optional<double> number_in(std::string_view word);
std::optional<int64_t> count_in(std::string_view word);

/// Finds "all_reduce", "AllToAll" and the like in the name of a program or a file.
std::optional<Collective> collective_named_in(std::string_view name);

/// Finds the collective in the file's name, or else in its folder's.
std::optional<Collective> collective_named_by(const std::string& path);

struct NamedJob {
  std::optional<int> ranks;
  std::optional<int> nodes;
};

/// The ranks and nodes that a file's name states: "n-256-N-64" as for srun, "2nodes_16gpus", "2x8".
NamedJob job_named_by(const std::string& path);

/// The last resort for a log's rank count: the one that the file's name states, or the number that ends the name. Adds
/// a note about this to the file. Fails if there is no count, or if it is not among the `possible` ones.
int ranks_named_by(MeasurementFile& file, Range possible);

/// What all rows of one run of a collective benchmark share.
Measurement collective_run(Collective collective, int ranks, std::optional<int> ranks_per_node, MeasurementFile& file);

/// Puts the ranks and the ranks per node into `flags`. The latter are given, or come from the file's name. If they are
/// unknown, it marks the file as `lacks_placement`.
void place_ranks(Flags& flags, int ranks, std::optional<int> ranks_per_node, MeasurementFile& file);

/// Adds a row of `run` with this size and time.
void add_timing(MeasurementFile& file, Measurement run, std::string place, int64_t bytes, Seconds time);

}  // namespace fusesim
