#pragma once

#include "fusesim/base/html.hpp"
#include "fusesim/models/ops/op.hpp"

// The trade between a user's speed and a device's throughput, over many deployments.

namespace fusesim {

struct FrontierPoint {
  std::string layout;  ///< What tells it from the other points.
  double tokens_a_user = 0;
  double tokens_a_device = 0;
  Seconds first_token{};
  std::string overlaps{};
  Flags flags{};
};

/// The points of one schedule.
struct Frontier {
  std::string schedule;
  std::vector<FrontierPoint> points;
};

/// Keeps the points that no other beats in both rates, the fastest for a user first.
void keep_the_frontier(Frontier& frontier);

/// A table's rows, and its alignment. It numbers the points as the plot does.
std::pair<std::vector<std::vector<std::string>>, std::string> frontier_table(const std::vector<Frontier>& frontiers);

/// The plot as an SVG element that needs no table, since its legend names the numbered points.
std::string frontier_figure(const std::vector<Frontier>& frontiers, const std::string& note);

/// Adds the plot and the table.
void add_frontiers(HtmlPage& page, const std::vector<Frontier>& frontiers);

}  // namespace fusesim
