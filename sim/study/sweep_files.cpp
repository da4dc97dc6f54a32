#include "fusesim/sim/study/sweep_files.hpp"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view journal_format = "fusesim-sweep-progress";

std::string first_line_of(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

std::string json_line(const Json& row) {
  return without_folders(row.dump(-1, ' ', false, Json::error_handler_t::replace));
}

/// Maps the text with which each point's rows begin, up to a comma, to the point's number.
std::map<std::string, size_t, std::less<>> points_by_start(const Study& study,
                                                           const std::vector<std::string>& flag_names, bool is_json) {
  std::map<std::string, size_t, std::less<>> points;
  Catalog catalog;
  for (size_t number = 0; number < study.points(); ++number) {
    const Point point = unevaluated(study, number, catalog);
    std::string start = is_json ? json_line(json_query(study, point)) : csv_query(study, flag_names, point);
    start.pop_back();
    points[start] = number;
  }
  return points;
}

}  // namespace

SweepFiles::SweepFiles(const Study& study, PointSet points, const SweepPaths& paths, bool restarts)
    : study_(study), points_(points), flag_names_(study.flag_names()) {
  for (const std::string* path : {&paths.csv, &paths.json_lines, &paths.report}) {
    if (!path->empty() && !is_stream(*path) && !journal_) open_journal(*path, restarts);
  }
  try {
    // The study's systems and configs have been read by now.
    for (const std::string* path : {&paths.csv, &paths.json_lines, &paths.report}) {
      if (!path->empty()) require_writable(*path);
    }
    open(csv_, paths.csv, csv_header(study, flag_names_));
    open(json_lines_, paths.json_lines, "");
  } catch (const Error&) {
    if (!had_journal_) abandon();
    throw;
  }
  // The journal already has the resumed points, so they go only to the outputs.
  std::optional<AppendedFile> journal = std::exchange(journal_, std::nullopt);
  for (const Point& point : resumed_) add(point);
  journal_ = std::move(journal);
  flush();
}

std::string SweepFiles::beside(const std::string& path, const std::string& ending) const {
  return points_.step == 1 ? path + ending : fmt::format("{}.{}of{}{}", path, points_.first + 1, points_.step, ending);
}

void SweepFiles::open_journal(const std::string& output, bool restarts) {
  const std::string heading =
      fmt::format("{} 1 {} {} {}", journal_format, study_.fingerprint(), points_.first, points_.step);
  // A journal's heading says which part of the sweep it belongs to, whatever the file's name.
  journal_path_ = first_line_of(output + ".progress") == heading ? output + ".progress" : beside(output, ".progress");
  journal_.emplace(journal_path_);
  std::ifstream file(journal_path_);
  std::string line;
  had_journal_ = std::getline(file, line).good() || !line.empty();
  if (had_journal_ && !line.starts_with(journal_format))
    fail("{}: a sweep keeps its progress under this name; move that file, or name another output", journal_path_);
  if (had_journal_ && !restarts && line != heading) {
    fail(
        "{}: a sweep with other flags, systems or files was cut short here; run that again to finish it, or add "
        "--restart",
        journal_path_);
  }
  size_t kept = heading.size() + 1;
  // A kill may have cut the last line short.
  while (!restarts && study_.can_resume() && resumed_.size() < points_.size() && std::getline(file, line).good()) {
    std::optional<Point> point = unpack(line);
    if (!point || point->number != points_[resumed_.size()] || pack(*point) != line) break;
    resumed_.push_back(std::move(*point));
    kept += line.size() + 1;
  }
  if (had_journal_ && !restarts && fs::file_size(journal_path_) >= kept) return journal_->cut_to(kept);
  journal_->cut_to(0);
  journal_->add(heading + "\n");
  journal_->flush();
}

void SweepFiles::open(std::optional<Output>& output, const std::string& path, const std::string& header) const {
  if (path.empty()) return;
  std::error_code ignored;
  const std::string draft =
      is_stream(path)
          ? path
          : beside(fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored).string() : path, ".partial");
  const std::string old_start = draft != path && fs::is_regular_file(path, ignored) ? first_line_of(path) + "\n" : "\n";
  if (old_start.find("time_us") != std::string::npos && old_start.find("low_us") == std::string::npos)
    fail("{} holds measurements; name another file", path);
  if (points_.step > 1 && old_start != "\n" && !old_start.starts_with(header))
    fail("{} has other columns than this part; name another file, or remove it", path);
  // A sweep's draft never outlives its journal.
  if (draft != path && !had_journal_ && fs::exists(fs::symlink_status(draft, ignored)))
    fail("{}: a sweep writes its rows under this name first; move that file, or name another output", draft);
  output.emplace(Output{path, draft, header, AppendedFile(draft)});
  output->file.cut_to(0);
  output->file.add(header);
}

void SweepFiles::add(const Point& point) {
  if (journal_) journal_->add(pack(point) + "\n");
  if (csv_) csv_->file.add(csv_lines(study_, flag_names_, point));
  if (!json_lines_) return;
  for (Json& row : json_rows(study_, point)) {
    row["version"] = 1;
    json_lines_->file.add(json_line(row) + "\n");
  }
}

void SweepFiles::flush() {
  if (journal_) journal_->flush();
  if (csv_) csv_->file.flush();
  if (json_lines_) json_lines_->file.flush();
}

std::string SweepFiles::merged(const Output& output, const std::string& old) const {
  std::string own = read_file(output.draft, SIZE_MAX);
  if (old.empty()) return own;
  if (!old.starts_with(output.header))
    fail("{} has other columns than this part, whose rows are in {}", output.path, output.draft);
  const auto points = points_by_start(study_, flag_names_, output.header.empty());
  std::multimap<size_t, std::string_view> lines;
  for (const bool is_own : {false, true}) {
    std::string_view rest = std::string_view(is_own ? own : old).substr(output.header.size());
    for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; rest.remove_prefix(end + 1)) {
      auto point = points.end();
      for (size_t comma = 0; point == points.end() && (comma = rest.find(',', comma + 1)) < end;)
        point = points.find(rest.substr(0, comma));
      if (point == points.end() || is_own || point->second % points_.step != points_.first)
        lines.emplace(point == points.end() ? SIZE_MAX : point->second, rest.substr(0, end + 1));
    }
  }
  std::string text = output.header;
  for (const auto& [point, line] : lines) text += line;
  return text;
}

void SweepFiles::finish() {
  flush();
  std::error_code ignored;
  for (const auto* each : {&csv_, &json_lines_}) {
    if (!*each || (*each)->draft == (*each)->path) continue;
    const Output& output = **each;
    if (points_.step == 1) {
      replace_file(output.path, output.draft);
    } else {
      update_file(output.path, [&](const std::string& old) { return merged(output, old); });
      fs::remove(output.draft, ignored);
    }
  }
  if (journal_) fs::remove(journal_path_, ignored);
}

void SweepFiles::abandon() {
  std::error_code ignored;
  for (const auto* output : {&csv_, &json_lines_}) {
    if (*output && (*output)->draft != (*output)->path) fs::remove((*output)->draft, ignored);
  }
  if (journal_) fs::remove(journal_path_, ignored);
}

}  // namespace fusesim
