#include "fusesim/sim/study/frontier.hpp"

#include <fmt/core.h>

#include "fusesim/base/plot.hpp"
#include "fusesim/base/ticks.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {
namespace {

Axis axis_of(const std::string& name, const std::vector<Frontier>& frontiers, double FrontierPoint::*rate) {
  std::vector<double> rates;
  for (const Frontier& frontier : frontiers) {
    for (const FrontierPoint& point : frontier.points) rates.push_back(point.*rate);
  }
  const auto [least, most] = std::ranges::minmax(rates);
  // The labels of the points need room beyond the last.
  return {.name = name,
          .label = [](double tick) { return fmt::format("{:g}", tick); },
          .ticks = logarithmic_ticks(least / 1.02, most * 1.1, 10)};
}

/// Points that several schedules have share a number.
std::vector<std::string> layouts_in(const std::vector<Frontier>& frontiers) {
  std::vector<const FrontierPoint*> points;
  for (const Frontier& frontier : frontiers) {
    for (const FrontierPoint& point : frontier.points) points.push_back(&point);
  }
  std::ranges::stable_sort(points, std::greater<>(), &FrontierPoint::tokens_a_user);
  std::vector<std::string> layouts;
  for (const FrontierPoint* point : points) {
    if (std::ranges::count(layouts, point->layout) == 0) layouts.push_back(point->layout);
  }
  return layouts;
}

std::string number_in(const std::vector<std::string>& layouts, const FrontierPoint& point) {
  return std::to_string(std::ranges::find(layouts, point.layout) - layouts.begin() + 1);
}

Plot frontier_plot(const std::vector<Frontier>& frontiers) {
  const std::vector<std::string> layouts = layouts_in(frontiers);
  Plot plot{"Throughput against a user's speed",
            axis_of("tokens a second a user", frontiers, &FrontierPoint::tokens_a_user),
            axis_of("tokens a second a device", frontiers, &FrontierPoint::tokens_a_device)};
  for (const Frontier& frontier : frontiers) {
    const bool is_serial = frontier.schedule == "serial";
    Series line{is_serial ? "without overlap" : "with overlap", Series::Style::line, is_serial ? grey : 0};
    Series dots{.colour = line.colour, .labels_above = !is_serial};
    for (const FrontierPoint& point : frontier.points) {
      line.points.emplace_back(point.tokens_a_user, point.tokens_a_device);
      dots.labels.push_back(number_in(layouts, point));
    }
    dots.points = line.points;
    plot.series.insert(plot.series.end(), {line, dots});
  }
  return plot;
}

}  // namespace

void keep_the_frontier(Frontier& frontier) {
  std::ranges::stable_sort(frontier.points, std::greater<>(), [](const FrontierPoint& point) {
    return std::pair(static_cast<float>(point.tokens_a_user), point.tokens_a_device);
  });
  double most = 0;
  std::vector<FrontierPoint> kept;
  for (FrontierPoint& point : frontier.points) {
    if (point.tokens_a_device <= most * (1 + 1e-6)) continue;
    most = point.tokens_a_device;
    kept.push_back(std::move(point));
  }
  frontier.points = std::move(kept);
}

std::pair<std::vector<std::vector<std::string>>, std::string> frontier_table(const std::vector<Frontier>& frontiers) {
  const std::vector<std::string> layouts = layouts_in(frontiers);
  std::vector<std::vector<std::string>> rows{
      {"schedule", "point", "tokens/s a user", "a device", "first token", "layout", "overlap"}};
  for (const Frontier& frontier : frontiers) {
    for (const FrontierPoint& point : frontier.points) {
      rows.push_back({frontier.schedule, number_in(layouts, point), fmt::format("{:.1f}", point.tokens_a_user),
                      fmt::format("{:.1f}", point.tokens_a_device), format_time(point.first_token), point.layout,
                      point.overlaps});
    }
  }
  return {rows, "<>>>><<"};
}

std::string frontier_figure(const std::vector<Frontier>& frontiers, const std::string& note) {
  constexpr size_t most_layouts = 24;
  Plot plot = frontier_plot(frontiers);
  plot.note = note;
  const std::vector<std::string> layouts = layouts_in(frontiers);
  for (size_t index = 0; index < std::min(layouts.size(), most_layouts); ++index)
    plot.series.push_back({fmt::format("{}: {}", index + 1, layouts[index]), Series::Style::dots, grey});
  return to_svg(plot);
}

void add_frontiers(HtmlPage& page, const std::vector<Frontier>& frontiers) {
  page.heading("The frontier");
  page.paragraph("No other deployment that was tried is faster for a user and also gives more tokens a device.");
  page.figures({to_svg(frontier_plot(frontiers))});
  const auto [rows, alignment] = frontier_table(frontiers);
  page.table(rows, alignment);
}

}  // namespace fusesim
