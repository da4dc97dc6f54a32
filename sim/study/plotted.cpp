#include "fusesim/sim/study/plotted.hpp"

#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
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

Reading time_of(const SweepRow& row) { return {row.time, row.low, row.high}; }
Reading speedup_of(const SweepRow& row) { return {row.speedup, row.speedup_low, row.speedup_high}; }

std::optional<Reading> rate_in(const SweepRow& row, double rate) {
  return rate > 0 && row.low > 0 ? std::optional(rate_reading(rate, time_of(row))) : std::nullopt;
}

Plotted plotted_time(const Op& op) {
  const std::string name = op.step_of ? "time a token" : "time";
  return {"time",
          op.step_of ? "Time a token" : "Time",
          {name, short_time},
          true,
          [](const Point& /*unused*/, const SweepRow& row) {
            return row.low > 0 ? std::optional(time_of(row)) : std::nullopt;
          }};
}

Plotted plotted_speedup(const Op& op) {
  if (op.schedules.size() < 2) fail("{} has only one schedule, and so no speed-up; plot its time", op.name);
  const auto read = [](const Point& /*unused*/, const SweepRow& row) { return speedup_of(row); };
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
  const auto read = [](const Point& /*unused*/, const SweepRow& row) {
    return exposed_reading(row.exposed_share(), time_of(row), speedup_of(row));
  };
  return {"exposed", "Exposed communication", share_axis("exposed share of the time"), true, read};
}

Plotted plotted_tokens(const Op& op) {
  if (!op.job && !op.step_of) fail("only model and serve count tokens; plot the time of {}", op.name);
  return {"tokens",
          "Throughput",
          {"tokens a second a device", three_digits},
          false,
          [](const Point& point, const SweepRow& row) {
            return rate_in(row, row.device_rate > 0 ? row.device_rate : point.tokens_a_second(row));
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
          [](const Point& point, const SweepRow& row) { return rate_in(row, point.mfu(row)); }};
}

Plotted plotted_answer(const Study& study) {
  if (!study.least) fail("name what to search with --least");
  const auto label = [knob = study.least->knob](double value) { return short_knob_text(knob, value); };
  const auto read = [](const Point& point, const SweepRow& /*unused*/) -> std::optional<Reading> {
    if (!point.least || !point.least->is_met()) return std::nullopt;
    const double value = point.least->value;
    const auto [low, high] = point.least->interval.value_or(Threshold::Interval{value, value});
    return Reading{value, low.value_or(0), high.value_or(unlimited)};
  };
  return {"least", "", {study.least->knob, label}, true, read};
}

}  // namespace

std::vector<std::string> Plotted::lines_of(const Reading& reading) const {
  if (reading.low == reading.high) return {axis.label(reading.value)};
  // The interval goes without a unit, in that of the value.
  const std::string value = axis.label(reading.value);
  const auto end = [&](double some) -> std::string {
    if (some == unlimited) return "∞";
    if (reading.value == 0) return axis.label(some);
    if (value.ends_with('%')) return fmt::format("{:.1f}", 100 * some);
    const double scale = std::stod(value) / reading.value;
    return three_digits(some * (value.ends_with("iB") ? scale : std::pow(10.0, std::round(std::log10(scale)))));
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
