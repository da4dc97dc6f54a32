#pragma once

#include "fusesim/kernels/device/backend.hpp"
#include "fusesim/kernels/verify/reference.hpp"
#include "fusesim/models/ops/query.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim::kernels {

inline constexpr int most_ranks_to_run = 64;

/// Fills an input buffer of a rank.
using FillInput = std::function<void(int rank, const Buffer& buffer, const Matrix& into)>;

/// An output or a stage of one schedule on one rank.
struct Output {
  int rank = 0;
  const Buffer& buffer;
  Matrix values;
  /// Calls its argument on each element that is promised.
  std::function<void(const std::function<void(int64_t row, int64_t column, const Expected&)>&)> for_each;
};

/// Checks an output against a source other than the reference, such as a golden file.
using CheckOutput = std::function<Verdict(const Output& output)>;

FillInput random_inputs(uint64_t seed, Range integers = {-8, 8});
/// Reads each input from NAME_rank_R.npy in `folder`, or else from NAME.npy.
FillInput npy_inputs(const std::string& folder);

struct RunRequest {
  Query query;
  std::vector<const ScheduleKind*> schedules;
  FillInput fill_input;
  CheckOutput check_output;                ///< Optional.
  int repeats = 3;                         ///< Timed runs, after one whose numbers are checked.
  bool check_all = false;                  ///< If false, large products are checked by random projection.
  std::optional<std::string> save_folder;  ///< The folder for the inputs and the last schedule's outputs.
  std::string variant;                     ///< A label that tells this run from the command's others.
};

struct ScheduleRun {
  const ScheduleKind* kind = nullptr;
  Verdict verdict;  ///< The verdict over all ranks.
  Seconds time{};   ///< The median.
  Seconds fastest{};
  Seconds slowest{};
  Timeline timeline;
};

/// Fails before anything is allocated if the query cannot run here. All processes call it together, and all get the
/// result.
std::vector<ScheduleRun> run_schedules(const RunRequest& request, Backend& backend);

}  // namespace fusesim::kernels
