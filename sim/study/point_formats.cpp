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

/// What older journals lack follows the outcome, in its field, and only if there is any.
std::string pack_outcome(const Threshold& least) {
  std::string words = fmt::format("{}", static_cast<int>(least.outcome));
  if (least.ends_at_memory || least.interval) words += fmt::format(" {:d}", least.ends_at_memory);
  const auto end = [](std::optional<double> value) { return value ? fmt::format(" {}", *value) : " open"; };
  return least.interval ? words + end(least.interval->low) + end(least.interval->high) : words;
}

std::string pack_least(const Threshold& least) {
  return fmt::format("{}\t{}\t{}\t{}\t{}\t{}\t{:d}\t{:d}\t{}\t", pack_outcome(least), least.value, least.schedule,
                     least.reached, least.least_tried, least.most_tried, least.is_the_most, least.is_lost_again,
                     least.binding_key);
}

Threshold unpack_least(Fields& fields) {
  std::vector<std::string> words = split(fields.text(), " ");
  words.resize(4);
  const auto end = [](const std::string& word) {
    return word == "open" ? std::nullopt : std::optional(parse_number(word));
  };
  return {
      .outcome = static_cast<Threshold::Outcome>(parse_integer(words[0], 0, 2)),
      .value = parse_number(fields.text()),
      .schedule = std::string(fields.text()),
      .reached = parse_number(fields.text()),
      .least_tried = parse_number(fields.text()),
      .most_tried = parse_number(fields.text()),
      .is_the_most = fields.count(1) == 1,
      .is_lost_again = fields.count(1) == 1,
      .binding_key = std::string(fields.text()),
      .ends_at_memory = words[1] == "1",
      .interval = words[2].empty() ? std::nullopt : std::optional(Threshold::Interval{end(words[2]), end(words[3])})};
}

/// The columns that only some studies have. They come last, so that all others have the same place in every table.
std::vector<std::string> further_columns(const Study& study) {
  std::vector<std::string> names;
  if (has_shares(*study.op)) names = {"exposed_share", "mfu"};
  if (has_shares(*study.op) && study.op->job) names.emplace_back("tokens_per_s_per_device");
  if (study.least)
    names.insert(names.end(), {"least_knob", "least_value", "nearest_value", "binding_key", "is_lost_again",
                               "least_low", "least_high"});
  return names;
}

/// The figures of a row that follow from its time, and the answer to the study's inverse question.
Json further_figures(const Study& study, const Point& point, const SweepRow& row) {
  Json figures = Json::object();
  if (!row.fault.empty()) return figures;
  if (!study.op->step_of) figures["exposed_share"] = row.exposed_share();
  if (point.peak_time > 0) figures["mfu"] = point.mfu(row);
  if (point.device_tokens > 0) figures["tokens_per_s_per_device"] = point.tokens_a_second(row);
  if (const auto& least = point.least; least && study.least) {
    const auto [low, high] = least->interval.value_or(Threshold::Interval{});
    figures.update({{"least_knob", study.least->knob},
                    {"least_value", least->is_met() ? Json(least->value) : Json()},
                    {"nearest_value", least->is_met() ? Json() : Json(least->value)},
                    {"binding_key", least->binding_key.empty() ? Json() : Json(least->binding_key)},
                    {"is_lost_again", least->is_lost_again},
                    {"least_low", low ? Json(*low) : Json()},
                    {"least_high", high ? Json(*high) : Json()}});
  }
  return figures;
}

std::string further_cells(const Study& study, const Point& point, const SweepRow& row) {
  std::string cells;
  const std::vector<std::string> columns = further_columns(study);
  const Json figures = columns.empty() ? Json() : further_figures(study, point, row);
  for (const std::string& column : columns) {
    const Json cell = figures.value(column, Json());
    cells += ',';
    if (cell.is_number()) {
      cells += fmt::format("{}", cell.get<double>());
    } else if (!cell.is_null()) {
      cells += flag_text(cell);
    }
  }
  return cells;
}

}  // namespace

std::string pack(const Point& point) {
  std::string line = fmt::format("{}", point.number);
  // A point with neither an MFU nor a least value is written as it always was, so that older journals still match.
  if (point.peak_time > 0 || point.least) line += fmt::format(" {} {:d}", point.peak_time, point.least.has_value());
  line += fmt::format("\t{}{}\t{}\t", point.least ? pack_least(*point.least) : "",
                      text_of({point.scaled.begin(), point.scaled.end()}, ","), point.rows.size());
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
    std::vector<std::string> head = split(fields.text(), " ");
    if (head.empty()) return std::nullopt;
    head.resize(3, "0");
    Point point{.number = static_cast<size_t>(parse_integer(head[0], 0, most_points)),
                .peak_time = parse_number(head[1])};
    if (head[2] == "1") point.least = unpack_least(fields);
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
  header += study.op->step_of ? "ttft_us,tokens_per_s_per_device,bound,note" : "bound,note";
  for (const std::string& name : further_columns(study)) header.append(",").append(name);
  return header + "\n";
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
          .append(further_cells(study, point, row))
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
    fmt::format_to(std::back_inserter(lines), "{},{}{}\n", name_of(row.bound), csv_cell(note),
                   further_cells(study, point, row));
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
    json.update(further_figures(study, point, row));
    if (point.device_tokens > 0) json["memory_bytes"] = point.memory_bytes;
    json.update({{"bound", name_of(row.bound)},
                 {"evidence", name_of(row.evidence)},
                 {"knobs", Flags(row.knobs.begin(), row.knobs.end())}});
    if (!point.warnings.empty()) json["warnings"] = point.warnings;
  }
  return rows;
}

}  // namespace fusesim
