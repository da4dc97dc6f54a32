#include "fusesim/sim/study/point.hpp"

#include <numbers>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/serve/serve.hpp"
#include "fusesim/sim/study/goal_figures.hpp"
#include "fusesim/sim/study/inverse.hpp"
#include "fusesim/sim/study/values.hpp"

namespace fusesim {
namespace {

/// Rounds to six digits, since the last digits of a simulation depend on how long its engine has run.
double rounded(double value) {
  if (value == 0) return 0;
  const double unit = std::pow(10.0, std::max(5 - std::floor(std::log10(std::abs(value))), 0.0));
  // A value that is derived by hand often lies on a rounding tie, so it is nudged off the tie.
  return std::round(value * unit * (1 + 1e-8 / std::numbers::pi)) / unit;
}

SweepRow row_of(const ScheduleResult& result, Seconds serial) {
  SweepRow row{result.kind->name,
               "",
               in_microseconds(result.time),
               in_microseconds(result.low),
               in_microseconds(result.high),
               in_microseconds(serial),
               in_microseconds(result.exposed),
               result.speedup,
               result.least_speedup(),
               result.most_speedup(),
               result.bound,
               result.evidence,
               result.knobs};
  for (const auto& [name, figure] : row_figures) row.*figure = rounded(row.*figure);
  return row;
}

/// A setting that repeats the system's own value is the reference of the others in its list, and needs no warning.
bool is_about_a_reference(const std::string& warning, const Query& query) {
  return std::ranges::any_of(query.settings, [&](const std::string& setting) {
    if (!warning.starts_with(fmt::format("--set {} has no effect", setting))) return false;
    const Figure& figure = find_figure(trim(setting.substr(0, setting.find('='))));
    return figure.format(figure.get(*query.system)) == figure.format(figure.get(*query.plain_system));
  });
}

void predict_point(const Study& study, const Query& query, Point& point, engine::Worker& worker) {
  if (const auto shortage = memory_shortage(query)) fail("it does not fit: {}", *shortage);
  const Prediction prediction = compare(prepared(query, worker), study.kinds_for(query), worker);
  for (const std::string& warning : warnings_of(query, prediction, worker)) {
    if (!is_about_a_reference(warning, query)) point.warnings.push_back(printable(warning));
  }
  std::vector<SweepRow>& rows = point.rows;
  for (const ScheduleResult& result : prediction.schedules) {
    if (study.includes(result.kind)) rows.push_back(row_of(result, prediction.schedules.front().time));
  }
  for (const auto& [kind, cause] : prediction.left_out) rows.push_back({kind->name, cause});
}

void serve_point(const Query& query, Point& point, engine::Worker& worker) {
  const Serving serving = serve(query, worker);
  for (const std::string& warning : serving.warnings) point.warnings.push_back(printable(warning));
  for (const auto& [kind, load, speedup, support, first_token_spread] : serving.schedules) {
    if (query.schedule != nullptr && kind != query.schedule) continue;
    ScheduleResult result{.kind = kind,
                          .time = load.per_token,
                          .low = load.per_token * std::exp(-support.spread),
                          .high = load.per_token * std::exp(support.spread),
                          .speedup = speedup,
                          .speedup_spread = support.speedup_spread,
                          .bound = load.decode_step.bound,
                          .evidence = support.evidence};
    if (const std::string text = load.overlaps_text(); !text.empty()) result.knobs = {{"overlap", text}};
    SweepRow& row = point.rows.emplace_back(row_of(result, serving.schedules.front().load.per_token));
    row.first_token = rounded(in_microseconds(load.first_token));
    row.device_rate = rounded(load.tokens_a_second_a_device(serving.deployment()));
  }
}

}  // namespace

double SweepRow::exposed_share() const { return time > 0 ? rounded(exposed / time) : 0; }

const SweepRow* Point::fastest() const {
  const SweepRow* best = nullptr;
  for (const SweepRow& row : rows) {
    if (row.fault.empty() && (best == nullptr || row.time < best->time)) best = &row;
  }
  return best;
}

const SweepRow* Point::row_of_least() const {
  if (!least) return nullptr;
  const auto row = std::ranges::find(rows, least->schedule, &SweepRow::schedule);
  return row != rows.end() ? &*row : nullptr;
}

double Point::mfu(const SweepRow& row) const { return row.time > 0 ? rounded(peak_time / row.time) : 0; }

bool has_shares(const Op& op) { return !op.step_of && std::ranges::count(op.sizes, "bytes") == 0; }

double Point::tokens_a_second(const SweepRow& row) const {
  return row.time > 0 ? rounded(1e6 * device_tokens / row.time) : 0;
}

Point unevaluated(const Study& study, size_t number, Catalog& catalog) {
  Point point{number};
  if (!study.is_weak()) return point;
  try {
    std::ranges::set_difference(study.flags_at(number, catalog), study.given_at(number),
                                std::inserter(point.scaled, point.scaled.end()));
  } catch (const Error&) {
    return Point{number};
  }
  return point;
}

Point evaluate(const Study& study, size_t number, Catalog& catalog, engine::Worker& worker) {
  Point point = unevaluated(study, number, catalog);
  try {
    Flags flags = study.flags_at(number, catalog);
    if (study.least) {
      Threshold least = find_least(*study.op, flags, *study.least, catalog, worker, study);
      least.reached = rounded(least.reached);
      flags = with_knob(std::move(flags), study.least->knob, least.value);
      point.least = std::move(least);
    }
    const Query query = study.applied_to(parse_query(study.op->name, flags, catalog));
    query.op->step_of ? serve_point(query, point, worker) : predict_point(study, query, point, worker);
    point.peak_time = rounded(in_microseconds(time_at_peak(query)));
    if (!query.op->job) return point;
    point.device_tokens = query.op->job(query).throughput(Seconds(1));
    point.memory_bytes = std::round(memory_needed(query));
  } catch (const Error& error) {
    point.least.reset();
    point.rows = {{study.schedules.size() == 1 ? study.schedules.front()->name : "", printable(error.what())}};
  }
  return point;
}

std::vector<std::string> warnings_of(std::span<const Point> points) {
  constexpr size_t most_warnings = 20;
  std::set<std::string_view> seen;
  std::vector<std::string> warnings;
  for (const Point& point : points) {
    for (const std::string& warning : point.warnings) {
      if (seen.insert(warning).second && warnings.size() < most_warnings) warnings.push_back(warning);
    }
  }
  if (seen.size() > most_warnings)
    warnings.push_back(fmt::format("and {} more, which the rows of JSON and CSV hold", seen.size() - most_warnings));
  return warnings;
}

Flags flags_of(const Study& study, const Point& point) {
  Flags flags = point.scaled;
  flags.merge(study.given_at(point.number));
  return flags;
}

}  // namespace fusesim
