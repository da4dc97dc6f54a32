#include "fusesim/sim/study/plotted.hpp"

#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/study/goal_figures.hpp"

namespace fusesim {
namespace {

std::string three_digits(double value) {
  return value < 999.5 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value);
}

std::string short_time(double microseconds) {
  if (microseconds < 999.5) return three_digits(microseconds) + " µs";
  return microseconds < 999.5e3 ? three_digits(microseconds / 1e3) + " ms" : three_digits(microseconds / 1e6) + " s";
}

Axis share_axis(std::string name) {
  return {.name = std::move(name),
          .label = [](double share) { return fmt::format("{:g}%", std::round(1000 * share) / 10); },
          .is_linear = true};
}

/// A rate is the inverse of a time, and so is its interval.
std::optional<Reading> rate_reading(double rate, const SweepRow& row) {
  if (rate <= 0 || row.low <= 0) return std::nullopt;
  return Reading{rate, rate * row.time / row.high, rate * row.time / row.low};
}

Plotted plotted_time(const Op& op) {
  const std::string name = op.step_of ? "time a token" : "time";
  return {"time",
          op.step_of ? "Time a token" : "Time",
          {name, short_time},
          true,
          [](const Point& /*unused*/, const SweepRow& row) {
            return row.low > 0 ? std::optional(Reading{row.time, row.low, row.high}) : std::nullopt;
          }};
}

Plotted plotted_speedup(const Op& op) {
  if (op.schedules.size() < 2) fail("{} has only one schedule, and so no speed-up; plot its time", op.name);
  const auto read = [](const Point& /*unused*/, const SweepRow& row) {
    return Reading{row.speedup, row.speedup_low, row.speedup_high};
  };
  return {.name = "speedup",
          .title = "Speed-up",
          .axis = {.name = "speed-up over serial",
                   .label = [](double speedup) { return three_digits(speedup) + "x"; },
                   .is_linear = true},
          .lower_is_better = false,
          .read = read,
          .mark = 1};
}

Plotted plotted_exposed(const Op& op) {
  if (!has_shares(op)) fail("{} has no share of exposed communication; plot its time", op.name);
  // The computation stays as it is, and the exposed time takes up all the doubt about the speed-up.
  const auto read = [](const Point& /*unused*/, const SweepRow& row) {
    const double share = row.exposed_share();
    const auto share_at = [&](double speedup) { return std::max(1 - (1 - share) * speedup / row.speedup, 0.0); };
    return Reading{share, share_at(row.speedup_high), share_at(row.speedup_low)};
  };
  return {"exposed", "Exposed communication", share_axis("exposed share of the time"), true, read};
}

Plotted plotted_tokens(const Op& op) {
  require_figure(op, {Goal::Kind::tokens});
  return {"tokens",
          "Throughput",
          {"tokens a second a device", three_digits},
          false,
          [](const Point& point, const SweepRow& row) {
            return rate_reading(row.device_rate > 0 ? row.device_rate : point.tokens_a_second(row), row);
          }};
}

/// The first point tells. If that is not valid, others may be.
bool may_have_mfu(const Study& study) {
  if (!has_shares(*study.op)) return false;
  try {
    Catalog catalog;
    return time_at_peak(parse_query(study.op->name, study.flags_at(0, catalog), catalog)) > Seconds{};
  } catch (const Error&) {
    return true;
  }
}

Plotted plotted_mfu(const Study& study) {
  if (!may_have_mfu(study)) fail("{} has no MFU; plot its time", study.op->name);
  return {"mfu", "Model FLOP utilisation", share_axis("MFU"), false,
          [](const Point& point, const SweepRow& row) { return rate_reading(point.mfu(row), row); }};
}

Plotted plotted_answer(const Study& study) {
  if (!study.least) fail("name what to search with --least");
  const auto label = [knob = study.least->knob](double value) {
    // Three digits are as many as the search resolves.
    return knob_text(knob, is_a_key(knob) ? parse_number(fmt::format("{:.3g}", value)) : value);
  };
  const auto read = [](const Point& point, const SweepRow& /*unused*/) -> std::optional<Reading> {
    if (!point.least || !point.least->is_met()) return std::nullopt;
    return Reading{point.least->value, point.least->value, point.least->value};
  };
  return {"least", "", {study.least->knob, label}, true, read};
}

}  // namespace

std::vector<std::string> Plotted::lines_of(const Reading& reading) const {
  if (reading.low == reading.high) return {axis.label(reading.value)};
  // The interval goes without a unit, in that of the value.
  const std::string value = axis.label(reading.value);
  const auto end = [&](double some) {
    if (value.ends_with('%')) return fmt::format("{:.1f}", 100 * some);
    return three_digits(some * std::pow(10.0, std::round(std::log10(std::stod(value) / reading.value))));
  };
  return {value, fmt::format("{}–{}", end(reading.low), end(reading.high))};
}

std::vector<std::string> plotted_names() { return {"time", "speedup", "exposed", "tokens", "mfu", "least"}; }

Plotted plotted_in(const Study& study, const std::string& name) {
  const std::vector<std::string> names = plotted_names();
  const std::string wanted = !name.empty() ? names[index_of_name("figure", name, names)]
                             : study.least ? "least"
                                           : "time";
  Plotted plotted = wanted == "speedup"   ? plotted_speedup(*study.op)
                    : wanted == "least"   ? plotted_answer(study)
                    : wanted == "exposed" ? plotted_exposed(*study.op)
                    : wanted == "tokens"  ? plotted_tokens(*study.op)
                    : wanted == "mfu"     ? plotted_mfu(study)
                                          : plotted_time(*study.op);
  plotted.is_the_default = name.empty();
  return plotted;
}

}  // namespace fusesim
