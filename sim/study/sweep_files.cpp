#include "fusesim/sim/study/sweep_files.hpp"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"

namespace fusesim {

namespace fs = std::filesystem;

SweepFiles::SweepFiles(const Study& study, PointSet points, const SweepPaths& paths, bool restarts)
    : study_(study), flag_names_(study.flag_names()) {
  for (const std::string* path : {&paths.csv, &paths.json_lines, &paths.report}) {
    if (path->empty()) continue;
    require_writable(*path);
    if (journal_path_.empty() && !is_stream(*path)) journal_path_ = *path + ".progress";
  }
  if (!journal_path_.empty()) {
    const std::string heading =
        fmt::format("fusesim-sweep-progress 1 {} {} {}", study.fingerprint(), points.first, points.step);
    journal_.emplace(journal_path_);
    if (!restarts) read_journal(heading, points);
    size_t kept = resumed_.empty() ? 0 : heading.size() + 1;
    for (const Point& point : resumed_) kept += pack(point).size() + 1;
    journal_->cut_to(kept);
    if (kept == 0) journal_->add(heading + "\n");
    journal_->flush();
  }
  open(csv_, paths.csv, csv_header(flag_names_));
  open(json_lines_, paths.json_lines, "");
  // The journal has these already.
  std::optional<AppendedFile> journal = std::exchange(journal_, std::nullopt);
  for (const Point& point : resumed_) add(point);
  journal_ = std::move(journal);
  flush();
}

void SweepFiles::read_journal(const std::string& heading, PointSet points) {
  std::ifstream file(journal_path_);
  std::string line;
  if (std::getline(file, line) && !file.eof() && line != heading) {
    fail(
        "{}: a sweep with other flags, systems or files was cut short here; run that again to finish it, or add "
        "--restart",
        journal_path_);
  }
  // A kill may have cut the last line short.
  while (resumed_.size() < points.size() && std::getline(file, line) && !file.eof()) {
    std::optional<Point> point = unpack(line);
    if (!point || point->number != points[resumed_.size()] || pack(*point) != line) break;
    resumed_.push_back(std::move(*point));
  }
}

void SweepFiles::open(std::optional<Output>& output, const std::string& path, const std::string& start) {
  if (path.empty()) return;
  std::error_code ignored;
  const bool replaces = !is_stream(path) && fs::is_regular_file(path, ignored);
  const std::string written = replaces ? fs::canonical(path, ignored).string() + ".partial" : path;
  output.emplace(Output{path, written, AppendedFile(written)});
  output->file.cut_to(0);
  output->file.add(start);
}

void SweepFiles::add(const Point& point) {
  if (journal_) journal_->add(pack(point) + "\n");
  if (csv_) csv_->file.add(csv_lines(study_, flag_names_, point));
  if (!json_lines_) return;
  for (Json& row : json_rows(study_, point)) {
    row["version"] = 1;
    json_lines_->file.add(row.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
  }
}

void SweepFiles::flush() {
  if (journal_) journal_->flush();
  if (csv_) csv_->file.flush();
  if (json_lines_) json_lines_->file.flush();
}

void SweepFiles::finish() {
  flush();
  std::error_code ignored;
  for (const auto* output : {&csv_, &json_lines_}) {
    if (*output && (*output)->written != (*output)->path) replace_file((*output)->path, (*output)->written);
  }
  if (journal_) fs::remove(journal_path_, ignored);
}

void SweepFiles::abandon() {
  std::error_code ignored;
  for (const auto* output : {&csv_, &json_lines_}) {
    if (*output && !is_stream((*output)->path)) fs::remove((*output)->written, ignored);
  }
  if (journal_) fs::remove(journal_path_, ignored);
}

}  // namespace fusesim
