#include "fusesim/sim/study/point.hpp"

#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <numbers>

#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/llm/step_figures.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/study/values.hpp"

namespace fusesim {
namespace {

constexpr std::array<std::pair<const char*, double SweepRow::*>, 8> figures{
    {{"time_us", &SweepRow::time},
     {"low_us", &SweepRow::low},
     {"high_us", &SweepRow::high},
     {"serial_us", &SweepRow::serial},
     {"exposed_comm_us", &SweepRow::exposed},
     {"speedup", &SweepRow::speedup},
     {"speedup_low", &SweepRow::speedup_low},
     {"speedup_high", &SweepRow::speedup_high}}};
/// A measurement table would take the last two for flags.
constexpr size_t figures_in_a_table = 6;

/// The last digits of a simulation depend on how long its engine has run.
double rounded(double value) {
  if (value == 0) return 0;
  const double unit = std::pow(10.0, std::max(5 - std::floor(std::log10(std::abs(value))), 0.0));
  // A value that is derived by hand often lies on a tie.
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
  for (const auto& [name, figure] : figures) row.*figure = rounded(row.*figure);
  return row;
}

std::vector<SweepRow> rows_of(const Study& study, Query query, engine::Worker& worker) {
  query.folds = study.folds;
  if (const auto shortage = memory_shortage(query)) fail("it does not fit: {}", *shortage);
  std::vector<const ScheduleKind*> kinds = schedules_to_compare(query);
  const auto is_asked = [&](const ScheduleKind* kind) {
    return study.schedules.empty() || std::ranges::count(study.schedules, kind) > 0;
  };
  if (!study.schedules.empty()) {
    kinds.resize(1);
    for (const ScheduleKind& kind : std::span(query.op->schedules).subspan(1)) {
      if (is_asked(&kind)) kinds.push_back(&kind);
    }
  }
  if (kinds.size() == 1) query.schedule = kinds.front();
  const Prediction prediction = compare(prepared(query, worker), kinds, worker);
  std::vector<SweepRow> rows;
  for (const ScheduleResult& result : prediction.schedules) {
    if (is_asked(result.kind)) rows.push_back(row_of(result, prediction.schedules.front().time));
  }
  for (const auto& [kind, cause] : prediction.left_out) rows.push_back({kind->name, cause});
  return rows;
}

std::string text_of(const Knobs& knobs, std::string_view separator) {
  std::vector<std::string> words;
  words.reserve(knobs.size());
  for (const auto& [name, value] : knobs) words.push_back(fmt::format("{} {}", name, value));
  return join(words, separator);
}

Knobs knobs_in(std::string_view text) {
  Knobs knobs;
  for (const std::string& word : split(text, ","))
    knobs.emplace_back(word.substr(0, word.find(' ')), word.substr(word.find(' ') + 1));
  return knobs;
}

/// Takes the fields of a packed point off its front. Each ends with a tab.
struct Fields {
  std::string_view rest;

  std::string_view text() {
    const size_t end = rest.find('\t');
    if (end == std::string_view::npos) fail("it is cut off");
    return std::exchange(rest, rest.substr(end + 1)).substr(0, end);
  }
  size_t count(size_t most) { return parse_integer(text(), 0, static_cast<int64_t>(most)); }
};

}  // namespace

const SweepRow* Point::fastest() const {
  const SweepRow* best = nullptr;
  for (const SweepRow& row : rows) {
    if (row.fault.empty() && (best == nullptr || row.time < best->time)) best = &row;
  }
  return best;
}

double Point::tokens_a_second(const SweepRow& row) const { return row.time > 0 ? rounded(1e6 * device_tokens / row.time) : 0; }

Point evaluate(const Study& study, size_t number, Catalog& catalog, engine::Worker& worker) {
  Point point{number};
  try {
    const Flags flags = study.flags_at(number, catalog);
    if (study.is_weak())
      std::ranges::set_difference(flags, study.given_at(number), std::inserter(point.scaled, point.scaled.end()));
    const Query query = parse_query(study.op->name, flags, catalog);
    point.rows = rows_of(study, query, worker);
    if (!query.step) return point;
    point.device_tokens = throughput_of(*query.step, Seconds(1));
    point.memory_bytes = std::round(memory_needed(query));
  } catch (const Error& error) {
    point.rows = {{study.schedules.size() == 1 ? study.schedules.front()->name : "", printable(error.what())}};
  }
  return point;
}

Flags flags_of(const Study& study, const Point& point) {
  Flags flags = point.scaled;
  flags.merge(study.given_at(point.number));
  return flags;
}

std::string pack(const Point& point) {
  std::string line = fmt::format("{}\t{}\t{}\t", point.number, text_of({point.scaled.begin(), point.scaled.end()}, ","),
                                 point.rows.size());
  for (const SweepRow& row : point.rows) {
    fmt::format_to(std::back_inserter(line), "{}\t{}\t{}\t{}\t{}\t", row.schedule, row.fault,
                   static_cast<int>(row.bound), static_cast<int>(row.evidence), text_of(row.knobs, ","));
    for (const auto& [name, figure] : figures) fmt::format_to(std::back_inserter(line), "{}\t", row.*figure);
  }
  if (point.device_tokens > 0) line += fmt::format("{}\t{}\t", point.device_tokens, point.memory_bytes);
  return line;
}

std::optional<Point> unpack(std::string_view line) {
  constexpr size_t most_rows = 100;
  try {
    Fields fields{line};
    Point point{fields.count(most_points)};
    for (auto& size : knobs_in(fields.text())) point.scaled.insert(std::move(size));
    point.rows.resize(fields.count(most_rows));
    for (SweepRow& row : point.rows) {
      row.schedule = fields.text();
      row.fault = fields.text();
      row.bound = static_cast<Bound>(fields.count(bound_names.size() - 1));
      row.evidence = static_cast<Evidence>(fields.count(evidence_names.size() - 1));
      row.knobs = knobs_in(fields.text());
      for (const auto& [name, figure] : figures) row.*figure = parse_number(fields.text());
    }
    if (fields.rest.empty()) return point;
    point.device_tokens = parse_number(fields.text());
    point.memory_bytes = parse_number(fields.text());
    return point;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string csv_header(const std::vector<std::string>& flag_names) {
  std::string header = "op,";
  for (const std::string& name : flag_names) header += name + ",";
  std::ranges::replace(header, '-', '_');
  header += "schedule,";
  for (const auto& [name, figure] : std::span(figures).first(figures_in_a_table)) header.append(name).append(",");
  return header + "bound,note\n";
}

std::string csv_lines(const Study& study, const std::vector<std::string>& flag_names, const Point& point) {
  Flags flags = flags_of(study, point);
  std::string query = study.op->name + ",";
  for (const std::string& name : flag_names) query += csv_cell(printable(flags[name])) + ",";
  std::string lines;
  for (const SweepRow& row : point.rows) {
    lines.append(query).append(row.schedule).append(",");
    if (!row.fault.empty()) {
      lines.append(figures_in_a_table + 1, ',').append(csv_cell(row.fault)).append("\n");
      continue;
    }
    for (const auto& [name, figure] : std::span(figures).first(figures_in_a_table))
      fmt::format_to(std::back_inserter(lines), "{},", row.*figure);
    fmt::format_to(std::back_inserter(lines), "{},{}{}{}\n", bound_names.at(static_cast<size_t>(row.bound)),
                   evidence_names.at(static_cast<size_t>(row.evidence)), row.knobs.empty() ? "" : "; ",
                   text_of(row.knobs, "; "));
  }
  return lines;
}

std::vector<Json> json_rows(const Study& study, const Point& point) {
  Json query{{"point", point.number}, {"op", study.op->name}};
  for (const StudyAxis* axis : study.varied()) {
    if (std::ranges::count(query_flags(), axis->name, &FlagInfo::name) == 0)
      query[axis->name] = axis->values[study.place_on(*axis, point.number)].label;
  }
  for (const auto& [flag, text] : flags_of(study, point)) {
    std::string name = flag;
    int64_t count = 0;
    const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
    std::ranges::replace(name, '-', '_');
    query[name] = failure == std::errc{} && end == text.data() + text.size() ? Json(count) : Json(text);
  }
  std::vector<Json> rows;
  for (const SweepRow& row : point.rows) {
    Json& json = rows.emplace_back(query);
    json["schedule"] = row.schedule;
    if (!row.fault.empty()) {
      json["error"] = row.fault;
      continue;
    }
    for (const auto& [name, figure] : figures) json[name] = row.*figure;
    if (point.device_tokens > 0)
      json.update({{"tokens_per_s_per_device", point.tokens_a_second(row)}, {"memory_bytes", point.memory_bytes}});
    json.update({{"bound", bound_names.at(static_cast<size_t>(row.bound))},
                 {"evidence", evidence_names.at(static_cast<size_t>(row.evidence))},
                 {"knobs", Flags(row.knobs.begin(), row.knobs.end())}});
  }
  return rows;
}

}  // namespace fusesim
