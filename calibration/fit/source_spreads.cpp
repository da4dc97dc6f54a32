#include "fusesim/calibration/fit/source_spreads.hpp"

#include <cmath>

#include "fusesim/base/statistics.hpp"
#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/sim/predict/evidence.hpp"
#include "fusesim/sim/predict/sources.hpp"

namespace fusesim {
namespace {

const ScheduleKind& kind_of(const Query& query) {
  return query.schedule != nullptr ? *query.schedule : query.op->schedules.front();
}

/// The row's query on a system whose coverage has the sources in `fitted`, except the row's own.
Query without_own_source(const Observation& row, const System& fitted, std::optional<SourceSpread> spread = {}) {
  auto system = std::make_shared<System>(*row.query.system);
  std::erase_if(system->coverage, [](const Coverage& coverage) { return !coverage.sources.empty(); });
  for (Coverage coverage : fitted.coverage) {
    coverage.sources.erase(row.source);
    if (!coverage.sources.empty()) system->coverage.push_back(std::move(coverage));
  }
  if (spread) system->source_spreads[row.query.op->name] = *spread;
  Query query = row.query;
  query.system = std::move(system);
  return query;
}

/// The row with its errors shrunk to what they would be at a widening of 1.
Comparison narrowed(Comparison row, double widening) {
  row.predicted = row.measured * std::pow(row.predicted / row.measured, 1 / widening);
  row.stake *= widening;
  return row;
}

SourceSpread spread_over(const std::vector<Comparison>& rows) {
  const auto rounded = [](double spread) { return std::round(1000 * spread) / 1000; };
  return {rounded(spread_of(rows)), rounded(speedup_spread_of(rows))};
}

}  // namespace

void record_source_spreads(System& system, const Observations& rows, std::vector<Comparison>& left_out) {
  if (const Query& first = rows.front()->query; first.op->traits(first).is_training) {
    system.source_spreads[training_spread] = spread_over(left_out);
    return;
  }
  if (rows.front()->query.op->step_of) {
    system.source_spreads[serving_spread] = {spread_over(left_out).time, 0};
    if (const std::vector<Comparison> first_tokens = first_tokens_of(left_out); !first_tokens.empty())
      system.source_spreads[first_token_spread] = spread_over(first_tokens);
    return;
  }
  std::vector<Comparison> scaled;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Query query = without_own_source(*rows[index], system);
    scaled.push_back(narrowed(left_out[index], widening_by_sources(*query.system, coverage_of(query, kind_of(query)))));
  }
  const SourceSpread overall_spread = spread_over(scaled);
  for (size_t index = 0; index < rows.size(); ++index) {
    const Observation& row = *rows[index];
    system.source_spreads[row.query.op->name] = overall_spread;
    std::vector<Comparison> others = scaled;
    std::erase_if(others, [&](const Comparison& other) { return other.source == row.source; });
    const Query query = without_own_source(row, system, spread_over(others));
    test_intervals(query, kind_of(query), left_out[index]);
  }
}

}  // namespace fusesim
