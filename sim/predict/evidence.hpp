#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// How well measurements back a prediction, from least to most.
enum class Evidence : uint8_t { unvalidated, extrapolated, validated };

inline constexpr std::array evidence_names{"unvalidated", "extrapolated", "validated"};

inline const char* name_of(Evidence evidence) { return evidence_names.at(static_cast<size_t>(evidence)); }

/// A gain or loss below this is too small to count as a verdict.
inline constexpr double clear_gain = 0.03;

/// Fewer rows than this say little of their own spread.
inline constexpr int fewest_rows_for_a_spread = 8;

struct Support {
  Evidence evidence = Evidence::unvalidated;
  double spread = 0;  ///< The 80% interval is the time times exp(+-spread).
  double speedup_spread = 0;
  std::vector<std::string> gaps;  ///< How the GEMM or the collective lies outside what was calibrated.
  double by_distance = 0;  ///< The part of `spread`, in quadrature, that comes from lying outside the measured sizes.
};

using Knobs = std::vector<std::pair<std::string, std::string>>;

/// What a speed-up's spread depends on.
struct Times {
  Seconds own{};
  Seconds serial{};  ///< `serial` and `computation` are read only for a composite op.
  Seconds computation{};
  const Knobs* knobs = nullptr;  ///< The knobs that the schedule used. If null, the schedule is built to find them.
};

/// What the system's measurements say of this schedule near this query.
Support find_support(const Query& query, const ScheduleKind& kind, Times times = {});

/// The same for a serving engine's work, from the spread of that name. The speed-up's spread is per unit of stake.
Support serving_support(const Query& query, const char* spread_name);

/// The scale of a speed-up's error: the square root of the share of the time that overlap could hide, or of the claimed
/// gain or loss. Across nodes a fused kernel shares no code with the library, so all communication is at stake.
double stake_of(Seconds gemm, Seconds serial, Seconds overlapped, Placement placement);

/// The coverage of this one query.
Coverage coverage_of(const Query& query, const ScheduleKind& kind, const Knobs* knobs = nullptr);

/// Whether two coverages describe the same subject, whatever their ranges.
bool same_subject(const Coverage& a, const Coverage& b);

}  // namespace fusesim
