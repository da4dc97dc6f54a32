#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/study/point.hpp"
#include "fusesim/sim/study/values.hpp"

// A point as a line of the journal, and as rows of CSV and JSON.

namespace fusesim {
namespace {

/// CSV omits the last two `row_figures`, since a reader of measurement tables would mistake them for flags.
constexpr size_t figures_in_a_table = 6;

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

std::string pack(const Point& point) {
  std::string line = fmt::format("{}\t{}\t{}\t", point.number, text_of({point.scaled.begin(), point.scaled.end()}, ","),
                                 point.rows.size());
  for (const SweepRow& row : point.rows) {
    fmt::format_to(std::back_inserter(line), "{}\t{}\t{}{}\t{}\t{}\t", row.schedule, row.fault,
                   static_cast<int>(row.bound),
                   row.device_rate > 0 ? fmt::format(" {} {}", row.first_token, row.device_rate) : "",
                   static_cast<int>(row.evidence), text_of(row.knobs, ","));
    for (const auto& [name, figure] : row_figures) fmt::format_to(std::back_inserter(line), "{}\t", row.*figure);
  }
  if (point.device_tokens > 0 || !point.warnings.empty())
    line += fmt::format("{}\t{}\t", point.device_tokens, point.memory_bytes);
  for (const std::string& warning : point.warnings) line.append(warning).append("\t");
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
      // A deployment's two further figures follow its bound.
      std::vector<std::string> words = split(fields.text(), " ");
      words.resize(3, "0");
      row.bound = static_cast<Bound>(parse_integer(words[0], 0, std::ssize(bound_names) - 1));
      row.first_token = parse_number(words[1]);
      row.device_rate = parse_number(words[2]);
      row.evidence = static_cast<Evidence>(fields.count(evidence_names.size() - 1));
      row.knobs = knobs_in(fields.text());
      for (const auto& [name, figure] : row_figures) row.*figure = parse_number(fields.text());
    }
    if (fields.rest.empty()) return point;
    point.device_tokens = parse_number(fields.text());
    point.memory_bytes = parse_number(fields.text());
    while (!fields.rest.empty()) point.warnings.emplace_back(fields.text());
    return point;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string csv_header(const Study& study, const std::vector<std::string>& flag_names) {
  std::string header = "op,";
  for (const std::string& name : flag_names) header += name + ",";
  std::ranges::replace(header, '-', '_');
  header += "schedule,";
  for (const auto& [name, figure] : std::span(row_figures).first(figures_in_a_table)) header.append(name).append(",");
  return header + (study.op->step_of ? "ttft_us,tokens_per_s_per_device," : "") + "bound,note\n";
}

std::string csv_query(const Study& study, const std::vector<std::string>& flag_names, const Point& point) {
  Flags flags = flags_of(study, point);
  std::string query = study.op->name + ",";
  for (const std::string& name : flag_names) query += csv_cell(printable(without_folders(flags[name]))) + ",";
  return query;
}

std::string csv_lines(const Study& study, const std::vector<std::string>& flag_names, const Point& point) {
  const std::string query = csv_query(study, flag_names, point);
  std::string warnings;
  for (const std::string& warning : point.warnings) warnings += "; warning: " + without_folders(warning);
  std::string lines;
  for (const SweepRow& row : point.rows) {
    lines.append(query).append(row.schedule).append(",");
    if (!row.fault.empty()) {
      lines.append(figures_in_a_table + (study.op->step_of ? 3 : 1), ',')
          .append(csv_cell(without_folders(row.fault)))
          .append("\n");
      continue;
    }
    for (const auto& [name, figure] : std::span(row_figures).first(figures_in_a_table)) {
      if (!study.op->step_of || std::string_view(name) != "exposed_comm_us")
        fmt::format_to(std::back_inserter(lines), "{}", row.*figure);
      lines += ',';
    }
    if (study.op->step_of) fmt::format_to(std::back_inserter(lines), "{},{},", row.first_token, row.device_rate);
    const std::string note = fmt::format("{}{}{}{}", name_of(row.evidence), row.knobs.empty() ? "" : "; ",
                                         text_of(row.knobs, "; "), warnings);
    fmt::format_to(std::back_inserter(lines), "{},{}\n", name_of(row.bound), csv_cell(note));
  }
  return lines;
}

Json json_query(const Study& study, const Point& point) {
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
  for (const StudyAxis* axis : study.varied()) {
    std::string name = axis->name;
    std::ranges::replace(name, '-', '_');
    const std::string& label = axis->values[study.place_on(*axis, point.number)].label;
    const auto is_text = [](const StudyAxis::Value& value) {
      return value.label.find_first_not_of("0123456789") != std::string::npos;
    };
    // Only the axis's two ends are checked, so that all rows get the same columns without a search of the axis for
    // each.
    if (name == "variant" || (!is_text(axis->values.front()) && !is_text(axis->values.back()))) continue;
    if (const auto size = magnitude_of(axis->name, label)) query[name + "_value"] = *size;
  }
  return query;
}

std::vector<Json> json_rows(const Study& study, const Point& point) {
  const Json query = json_query(study, point);
  std::vector<Json> rows;
  for (const SweepRow& row : point.rows) {
    Json& json = rows.emplace_back(query);
    json["schedule"] = row.schedule;
    if (!row.fault.empty()) {
      json["error"] = row.fault;
      continue;
    }
    for (const auto& [name, figure] : row_figures) json[name] = row.*figure;
    if (row.device_rate > 0) {
      json.erase("exposed_comm_us");
      json.update({{"tpot_us", row.time},
                   {"ttft_us", row.first_token},
                   {"tokens_per_s_per_user", 1e6 / row.time},
                   {"tokens_per_s_per_device", row.device_rate}});
    }
    if (point.device_tokens > 0)
      json.update({{"tokens_per_s_per_device", point.tokens_a_second(row)}, {"memory_bytes", point.memory_bytes}});
    json.update({{"bound", name_of(row.bound)},
                 {"evidence", name_of(row.evidence)},
                 {"knobs", Flags(row.knobs.begin(), row.knobs.end())}});
    if (!point.warnings.empty()) json["warnings"] = point.warnings;
  }
  return rows;
}

}  // namespace fusesim
