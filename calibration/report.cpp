#include "fusesim/calibration/report.hpp"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/html.hpp"
#include "fusesim/base/plot.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr size_t most_curves_a_plot = 8;
constexpr size_t most_residuals_a_plot = 3000;

std::string text_of(const Errors& errors) {
  return fmt::format("{:.1f} / {:.1f}%", 100 * errors.median, 100 * errors.p90);
}

std::vector<std::string> score_row(const std::string& name, const Score& score) {
  std::string held = score.times_held ? fmt::format("{:.0f}%", 100 * *score.times_held) : "";
  if (score.speedups_held) held += fmt::format(", {:.0f}% of speed-ups", 100 * *score.speedups_held);
  if (score.speedup_width) held += fmt::format(" ({:.2f}x wide)", *score.speedup_width);
  return {name,
          std::to_string(score.rows),
          text_of(score.time),
          fmt::format("{:.1f}%", 100 * score.time.worst),
          score.speedup ? text_of(*score.speedup) : "",
          score.speedup ? fmt::format("{} of {}", score.right_verdicts, score.verdicts) : "",
          held};
}

using Curve = std::vector<const FittedRow*>;
/// The curves by plot, then by name.
using Curves = std::map<std::string, std::map<std::string, Curve>>;

Curves curves_of(const Calibration& calibration, const ModelReport& model) {
  std::map<std::pair<std::string, std::string>, std::set<size_t>> files;
  for (const FittedRow& row : model.rows) files[{row.locus.plot, row.locus.curve}].insert(row.file);
  std::vector<std::string> labels;
  labels.reserve(calibration.files.size());
  for (const FileReport& file : calibration.files)
    labels.push_back(without_hosts(std::filesystem::path(file.path).stem().string(), calibration.health));
  Curves curves;
  for (const FittedRow& row : model.rows) {
    std::string name = row.locus.curve;
    if (files[{row.locus.plot, name}].size() > 1) name += ", " + labels.at(row.file);
    curves[row.locus.plot][name].push_back(&row);
  }
  for (auto& [plot, plot_curves] : curves) {
    for (auto& [name, curve] : plot_curves)
      std::ranges::stable_sort(curve, {}, [](const FittedRow* row) { return row->locus.size; });
  }
  return curves;
}

Axis size_axis(const ModelReport& model) {
  if (model.size_name == "bytes") return {"message", format_bytes, 2};
  return {model.size_name, [](double size) { return fmt::format("{:.0f}", size); }, 2};
}

std::string round_time(double seconds) {
  const int unit = seconds < 0.999e-3 ? 0 : seconds < 0.999 ? 1 : 2;
  return fmt::format("{:g} {}", seconds * std::pow(1e3, 2 - unit), std::array{"us", "ms", "s"}.at(unit));
}

/// Plots time against size. If there are too many curves, it shows a few, from the fastest to the slowest.
Plot plot_of_times(const ModelReport& model, const std::string& title, const std::map<std::string, Curve>& curves) {
  std::vector<const std::pair<const std::string, Curve>*> shown;
  shown.reserve(curves.size());
  for (const auto& entry : curves) shown.push_back(&entry);
  const bool is_sample = shown.size() > most_curves_a_plot;
  if (is_sample)
    std::ranges::stable_sort(shown, {}, [](const auto* entry) { return entry->second.front()->after.measured; });
  const size_t count = std::min(shown.size(), most_curves_a_plot);
  Plot plot{is_sample ? fmt::format("{}: {} of {} curves", title, count, shown.size()) : title,
            size_axis(model),
            {"time", round_time}};
  for (size_t colour = 0; colour < count; ++colour) {
    const auto& [name, curve] = *shown[is_sample ? colour * (shown.size() - 1) / (count - 1) : colour];
    std::array series{Series{"", Series::Style::dashes, colour}, Series{"", Series::Style::line, colour},
                      Series{name, Series::Style::dots, colour}, Series{"", Series::Style::crosses, colour}};
    for (const FittedRow* row : curve) {
      series[0].points.emplace_back(row->locus.size, row->before.predicted.count());
      series[1].points.emplace_back(row->locus.size, row->after.predicted.count());
      series.at(row->is_outlier ? 3 : 2).points.emplace_back(row->locus.size, row->after.measured.count());
    }
    plot.series.insert(plot.series.end(), series.begin(), series.end());
  }
  plot.note = "Dots are measured, and crosses are outliers. Lines are the fit, and dashes the base.";
  return plot;
}

Plot plot_of_residuals(const ModelReport& model, const std::string& title, const std::map<std::string, Curve>& curves) {
  const bool is_left_out = model.rows.front().left_out.has_value();
  Plot plot{fmt::format("{}: residuals {}", title, is_left_out ? "of rows left out" : "of the fit"),
            size_axis(model),
            {"predicted over measured",
             [](double ratio) { return fmt::format("{:+.0f}%", 100 * (ratio - 1)); },
             2,
             {0.5, 0.7, 0.9, 1, 1.1, 1.4, 2}}};
  const size_t stride = curves.size() > most_curves_a_plot ? model.rows.size() / most_residuals_a_plot + 1 : 1;
  size_t seen = 0;
  for (const auto& [name, curve] : curves) {
    if (plot.series.empty() || curves.size() <= most_curves_a_plot) {
      plot.series.push_back({model.has_curves ? "" : name, Series::Style::dots, plot.series.size()});
    }
    for (const FittedRow* row : curve) {
      const Comparison result = row->left_out.value_or(row->after);
      if (seen++ % stride == 0)
        plot.series.back().points.emplace_back(row->locus.size, result.predicted / result.measured);
    }
  }
  return plot;
}

}  // namespace

Table score_header() {
  return {{"median / p90", "rows", "time error", "worst", "speed-up error", "verdicts", "in 80% interval"}};
}

void add_scores(Table& table, const std::string& name, const Scores& scores) {
  table.push_back(score_row(name, scores.all));
  const std::string indent(name.find_first_not_of(' ') + 2, ' ');
  for (const auto& [part, score] : scores.of_serving)
    table.push_back(score_row(fmt::format("{}all: {}", indent, part), score));
  for (const auto& [source, score] : scores.by_source)
    table.push_back(score_row(indent + (source.empty() ? "(no source)" : source), score));
}

std::vector<std::string> verdict_items(const Calibration& calibration, NodeNames names) {
  std::vector<std::string> items = sentences_of(calibration.health, names);
  items.reserve(items.size() + calibration.health.notes.size() + 1);
  for (const std::string& note : calibration.health.notes) items.push_back("Note: " + printable(note));
  std::ranges::move(fabrics_not_judged(calibration.health), std::back_inserter(items));
  if (calibration.next.empty()) return items;
  const NextBenchmark& next = calibration.next.front();
  items.push_back(fmt::format("To narrow the intervals most, measure {}, now within {:.0f}%: {}", next.subject,
                              100 * std::expm1(next.spread), next.command));
  return items;
}

Table files_table(const Calibration& calibration) {
  Table table{{"file", "format", "rows", "used", "error when left out"}};
  for (const FileReport& file : calibration.files) {
    table.push_back({printable(file.path), file.format, std::to_string(file.rows), std::to_string(file.used),
                     file.left_out ? text_of(*file.left_out) : ""});
  }
  return table;
}

Table changes_table(const Calibration& calibration) {
  Table table{{"figure", "base", "fitted", "factor"}};
  for (const Change& change : calibration.changes)
    table.push_back(
        {change.key, change.before, change.after, change.factor ? fmt::format("{:.2f}x", *change.factor) : ""});
  return table;
}

Table scores_table(const Calibration& calibration) {
  Table table = score_header();
  for (const ModelReport& model : calibration.models) {
    table.insert(table.end(), {{model.name}, score_row("  base", model.before.all)});
    add_scores(table, "  fitted", model.after);
    for (const auto& [what, left_out] : model.left_out) add_scores(table, "  " + what + " left out", left_out);
    if (model.left_out.empty()) table.push_back({"  too few rows to leave any out"});
  }
  // Intervals are scored only on sources that were also held out when the intervals were set.
  const bool has_intervals = std::ranges::any_of(table.begin() + 1, table.end(),
                                                 [](const auto& row) { return row.size() > 6 && !row[6].empty(); });
  const bool has_speedups = std::ranges::any_of(
      calibration.models, [](const ModelReport& model) { return model.after.all.speedup.has_value(); });
  for (auto& row : table) row.resize(has_intervals ? 7 : has_speedups ? 6 : 4);
  return table;
}

Table next_table(const Calibration& calibration) {
  Table table{{"measure next", "now within", "with"}};
  for (const NextBenchmark& next : calibration.next) {
    table.push_back({next.subject, fmt::format("{:.0f}%", 100 * std::expm1(next.spread)), next.command});
  }
  return table;
}

std::string to_html(const Calibration& calibration) {
  const auto shareable = [&](std::vector<std::string> texts) {
    for (std::string& text : texts) text = without_hosts(text, calibration.health);
    return texts;
  };
  HtmlPage page("Calibration of " + calibration.system.name);
  page.paragraph(fmt::format("Fitted from the base {}. Whatever these files do not cover keeps the base's value.",
                             calibration.base.name));
  page.heading("Verdict");
  page.paragraph(headline_of(calibration.health));
  page.list(shareable(verdict_items(calibration, NodeNames::hidden)));
  if (!calibration.models.empty()) {
    page.heading("How far to trust it");
    page.paragraph(
        "Errors are |predicted / measured - 1|, as median / 90th percentile. Trust those of rows that were left out of "
        "the fit.");
    page.table(scores_table(calibration), "<>>>>>");
  }
  if (!calibration.next.empty()) page.table(next_table(calibration), "<>$");
  for (const ModelReport& model : calibration.models) {
    page.heading(model.name);
    std::vector<std::string> svgs;
    for (const auto& [title, curves] : curves_of(calibration, model)) {
      if (model.has_curves) svgs.push_back(to_svg(plot_of_times(model, title, curves)));
      svgs.push_back(to_svg(plot_of_residuals(model, title, curves)));
    }
    page.figures(svgs);
  }
  page.heading("Files");
  Table files = files_table(calibration);
  for (auto& row : files) row = shareable(row);
  page.table(files, "<<>>>");
  page.list(shareable(calibration.warnings));
  page.heading("What changed");
  page.table(changes_table(calibration), "<>>>");
  return page.text();
}

std::string to_figure(const Calibration& calibration) {
  std::optional<Plot> fullest;
  size_t most_rows = 0;
  for (const ModelReport& model : calibration.models) {
    for (const auto& [title, curves] : curves_of(calibration, model)) {
      size_t rows = 0;
      for (const auto& [name, curve] : curves) rows += curve.size();
      if (rows <= most_rows) continue;
      most_rows = rows;
      fullest = (model.has_curves ? plot_of_times : plot_of_residuals)(model, title, curves);
      fullest->title = fmt::format("Calibration of {}, {}", calibration.system.name, fullest->title);
      if (!model.left_out.empty()) {
        const auto& [what, scores] =
            *std::ranges::max_element(model.left_out, {}, [](const auto& each) { return each.second.all.time.p90; });
        fullest->note += fmt::format(" With {} left out, 90% of the errors on {} are within {:.1f}%.", what, model.name,
                                     100 * scores.all.time.p90);
      }
    }
  }
  if (!fullest) fail("--report: these measurements have no curve to draw; name an .html file for their tables");
  return to_svg(*fullest);
}

}  // namespace fusesim
