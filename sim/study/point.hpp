#pragma once

#include <span>

#include "fusesim/base/json.hpp"
#include "fusesim/sim/engine/worker.hpp"
#include "fusesim/sim/predict/evidence.hpp"
#include "fusesim/sim/study/study.hpp"

namespace fusesim {

/// One schedule at one point. Times are in microseconds, and rounded as they are written, so that a row which is read
/// back is the same.
struct SweepRow {
  std::string schedule;
  std::string fault;  ///< Why the row has no time.
  double time = 0;
  double low = 0;
  double high = 0;
  double serial = 0;
  double exposed = 0;
  double speedup = 1;
  double speedup_low = 1;
  double speedup_high = 1;
  Bound bound = Bound::compute;
  Evidence evidence = Evidence::unvalidated;
  Knobs knobs;
  double first_token = 0;  ///< This and `device_rate`, in tokens a second, are 0 but for a deployment.
  double device_rate = 0;

  /// Exposed communication as a share of the time.
  double exposed_share() const;
};

inline constexpr std::array<std::pair<const char*, double SweepRow::*>, 8> row_figures{
    {{"time_us", &SweepRow::time},
     {"low_us", &SweepRow::low},
     {"high_us", &SweepRow::high},
     {"serial_us", &SweepRow::serial},
     {"exposed_comm_us", &SweepRow::exposed},
     {"speedup", &SweepRow::speedup},
     {"speedup_low", &SweepRow::speedup_low},
     {"speedup_high", &SweepRow::speedup_high}}};

struct Point {
  size_t number = 0;
  Flags scaled;  ///< The sizes that weak scaling has changed.
  std::vector<SweepRow> rows;
  double device_tokens = 0;  ///< The tokens per device in a model's step. This and `memory_bytes` are 0 for other ops.
  double memory_bytes = 0;
  std::vector<std::string> warnings;
  double peak_time = 0;  ///< That of the FLOPs at the device's peak, in microseconds; 0 if the op has no MFU.
  /// The answer to the study's inverse question. The rows are at its value, also where the goal is out of reach.
  std::optional<Threshold> least;

  /// The fastest row, or null if no row has a time.
  const SweepRow* fastest() const;
  /// The row of the schedule that `least` names, or null.
  const SweepRow* row_of_least() const;
  double tokens_a_second(const SweepRow& row) const;
  double mfu(const SweepRow& row) const;
};

/// Whether an op's rows have columns for the exposed share and the MFU. A lone collective and a deployment have none.
bool has_shares(const Op& op);

/// A point with only its number and its scaled sizes.
Point unevaluated(const Study& study, size_t number, Catalog& catalog);

/// Predicts a point. If it is not valid or does not fit the device, it gets one row, with the cause.
Point evaluate(const Study& study, size_t number, Catalog& catalog, engine::Worker& worker);

Flags flags_of(const Study& study, const Point& point);

/// The points' distinct warnings, in order. If there are too many, the last line counts the rest.
std::vector<std::string> warnings_of(std::span<const Point> points);

/// Converts a point to one line of text, and back.
std::string pack(const Point& point);
std::optional<Point> unpack(std::string_view line);

/// These format the rows as CSV and as JSON. Each row begins with its point's query.
std::string csv_query(const Study& study, const std::vector<std::string>& flag_names, const Point& point);
Json json_query(const Study& study, const Point& point);
std::string csv_header(const Study& study, const std::vector<std::string>& flag_names);
std::string csv_lines(const Study& study, const std::vector<std::string>& flag_names, const Point& point);
std::vector<Json> json_rows(const Study& study, const Point& point);

}  // namespace fusesim
