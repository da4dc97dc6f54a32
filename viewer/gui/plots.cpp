#include "fusesim/viewer/gui/plots.hpp"

#include <fmt/core.h>

#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

constexpr int most_cells_a_side = 64;

std::string brief(double value) {
  if (value > 0 && value < 1 && std::round(1 / value) * value == 1) return fmt::format("1/{:.0f}", 1 / value);
  size_t unit = 0;
  for (; value >= 1024 && unit < 4; ++unit) value /= 1024;
  return fmt::format("{:.3g}{}", value, std::array{"", "K", "M", "G", "T"}.at(unit));
}

}  // namespace

void plot_curve(const std::vector<CurvePoint>& curve, double present) {
  const float unit = ImGui::GetFontSize();
  const ImVec2 corner = ImGui::GetCursorScreenPos();
  const ImVec2 size{ImGui::GetContentRegionAvail().x, 6 * unit};
  ImGui::Dummy(size);
  const auto [lowest, highest] = std::ranges::minmax(curve, {}, &CurvePoint::speedup);
  const double least = std::min(lowest.speedup, 0.95);
  const double most = std::max(highest.speedup, 1.05);
  const auto at = [&](double value, double speedup) {
    const double across = std::log(value / curve.front().value) / std::log(curve.back().value / curve.front().value);
    const double up = (speedup - least) / (most - least);
    return ImVec2{corner.x + 1.2F * unit + static_cast<float>(across) * (size.x - 2.6F * unit),
                  corner.y + 1.4F * unit + static_cast<float>(1 - up) * (size.y - 3 * unit)};
  };
  ImDrawList& list = *ImGui::GetWindowDrawList();
  list.AddLine(at(curve.front().value, 1), at(curve.back().value, 1), colours::rule);
  const auto centred = [&](float x, float y, ImU32 colour, const std::string& words) {
    list.AddRectFilled({x - width_of(words) / 2, y + unit / 8}, {x + width_of(words) / 2, y + unit}, colours::paper);
    draw_text(list, {x - width_of(words) / 2, y}, colour, words, x + size.x);
  };
  for (const CurvePoint& point : curve) {
    const ImVec2 here = at(point.value, point.speedup);
    if (&point != &curve.back())
      list.AddLine(here, at((&point)[1].value, (&point)[1].speedup), colours::accent, unit / 8);
    const bool is_present = std::abs(point.value / present - 1) < 1e-6;
    list.AddCircleFilled(here, unit / (is_present ? 3.0F : 5.0F),
                         point.speedup < 0.995 ? colours::warning : colours::accent);
    centred(here.x, here.y - 1.35F * unit, is_present ? colours::ink : colours::faint_ink,
            fmt::format("{:.2f}", point.speedup));
    centred(here.x, corner.y + size.y - unit, is_present ? colours::ink : colours::faint_ink, brief(point.value));
  }
}

void plot_traffic(const Run& run) {
  int ranks = 1;
  for (const auto& [pair, bytes] : run.traffic) ranks = std::max({ranks, pair.first + 1, pair.second + 1});
  const auto bin = static_cast<int>(divide_up(ranks, most_cells_a_side));
  const auto cells = static_cast<int>(divide_up(ranks, bin));
  std::map<std::pair<int, int>, double> binned;
  double most = 0;
  for (const auto& [pair, bytes] : run.traffic)
    most = std::max(most, binned[{pair.first / bin, pair.second / bin}] += static_cast<double>(bytes));
  wrapped_text(fmt::format("Sent by row to column, up to {}", format_bytes(most)), colours::faint_ink);

  const ImVec2 room = ImGui::GetContentRegionAvail();
  const float side = std::max(
      std::floor(std::min(room.x, std::max(room.y, 4 * ImGui::GetFontSize())) / static_cast<float>(cells)), 2.0F);
  const ImVec2 corner = ImGui::GetCursorScreenPos();
  const auto at = [&](int from, int to) {
    return ImVec2{corner.x + side * static_cast<float>(to), corner.y + side * static_cast<float>(from)};
  };
  ImGui::Dummy({side * static_cast<float>(cells), side * static_cast<float>(cells)});
  ImDrawList& list = *ImGui::GetWindowDrawList();
  list.AddRectFilled(corner, at(cells, cells), colours::band);
  const float gap = side > 6 ? 1 : 0;
  for (const auto& [cell, bytes] : binned) {
    const ImVec2 start = at(cell.first, cell.second);
    const ImVec2 end{start.x + side - gap, start.y + side - gap};
    list.AddRectFilled(start, end, with_alpha(colours::accent, 0.12F + 0.88F * static_cast<float>(bytes / most)));
    if (ImGui::IsItemHovered() && ImGui::IsMouseHoveringRect(start, end)) {
      tooltip({fmt::format("rank {} to rank {}{}", cell.first * bin, cell.second * bin,
                           bin > 1 ? fmt::format(", and the {} after each", bin - 1) : ""),
               {{"bytes", format_bytes(bytes)}}});
    }
  }
}

}  // namespace fusesim::viewer
