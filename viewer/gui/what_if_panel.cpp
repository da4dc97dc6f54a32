#include <fmt/core.h>
#include <imgui.h>
#include <imgui_stdlib.h>

#include "fusesim/base/text.hpp"
#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

constexpr int most_cells_a_side = 64;

bool choose_schedule(Question& question) {
  std::string& chosen = question.flags["schedule"];
  bool changed = false;
  ImGui::SetNextItemWidth(-1);
  if (!ImGui::BeginCombo("##schedule", chosen.empty() ? "the fastest schedule" : chosen.c_str())) return false;
  std::vector<std::string> names{""};
  names.insert(names.end(), question.schedules.begin(), question.schedules.end());
  for (const std::string& name : names) {
    if (!ImGui::Selectable(name.empty() ? "the fastest schedule" : name.c_str(), name == chosen)) continue;
    chosen = name;
    changed = true;
  }
  ImGui::EndCombo();
  return changed;
}

bool choose_replay(Question& question) {
  bool changed = false;
  for (const auto& [label, flag, value] :
       {std::array{"fuse", "fuse", "yes"}, std::array{"no stragglers", "no-stragglers", "yes"},
        std::array{"launch as a graph", "launch", "graph"}, std::array{"no overlap", "overlap", "none"},
        std::array{"ideal overlap", "overlap", "ideal"}}) {
    bool is_on = question.flags[flag] == value;
    if (!ImGui::Checkbox(label, &is_on)) continue;
    question.flags[flag] = is_on ? value : "";
    changed = true;
  }
  return changed;
}

/// Draws a knob: a radio button that plots it, and a field and two buttons that change it. Returns true on a change.
bool edit_knob(Question& question, const std::string& name) {
  const float unit = ImGui::GetFontSize();
  const bool is_factor = question.factors.contains(name);
  ImGui::PushID(name.c_str());
  const std::string label = !is_factor ? name
                            : name == "device.flops"
                                ? "FLOP rate"
                                : (name.starts_with("device") ? "memory" : name.substr(0, name.find('.'))) + " rate";
  bool changed = ImGui::RadioButton(label.c_str(), question.knob == name);
  if (changed) question.knob = name;
  ImGui::SameLine(8.2F * unit);
  ImGui::SetNextItemWidth(-4.8F * unit);
  if (is_factor) {
    auto factor = static_cast<float>(question.factors[name]);
    if (ImGui::SliderFloat("##value", &factor, 0.125F, 8, "%.2fx", ImGuiSliderFlags_Logarithmic)) {
      question.factors[name] = factor;
      changed = true;
    }
  } else {
    std::string value = question.flags.contains(name) ? question.flags[name] : "";
    if (ImGui::InputTextWithHint("##value", "its own", &value)) question.flags[name] = value;
    if (value.empty()) question.flags.erase(name);
    changed |= ImGui::IsItemDeactivatedAfterEdit();
  }
  for (const auto& [sign, factor] : {std::pair{"\u00f72", 0.5}, {"\u00d72", 2.0}}) {
    ImGui::SameLine(0, unit / 4);
    if (!ImGui::Button(sign)) continue;
    question = question.scaled(name, factor);
    changed = true;
  }
  ImGui::PopID();
  return changed;
}

std::string brief(double value) {
  size_t unit = 0;
  for (; value >= 1024 && unit < 4; ++unit) value /= 1024;
  return fmt::format("{:.3g}{}", value, std::array{"", "K", "M", "G", "T"}.at(unit));
}

void plot_curve(const std::vector<CurvePoint>& curve, double present) {
  const float unit = ImGui::GetFontSize();
  const ImVec2 corner = ImGui::GetCursorScreenPos();
  const ImVec2 size{ImGui::GetContentRegionAvail().x, 8.5F * unit};
  ImGui::Dummy(size);
  if (curve.size() < 2) return;
  const auto [lowest, highest] = std::ranges::minmax(curve, {}, &CurvePoint::speedup);
  const double least = std::min(lowest.speedup, 0.99);
  const double most = std::max(highest.speedup, 1.01);
  const auto at = [&](double value, double speedup) {
    const double across = std::log(value / curve.front().value) / std::log(curve.back().value / curve.front().value);
    const double up = (speedup - least) / (most - least);
    return ImVec2{corner.x + 1.2F * unit + static_cast<float>(across) * (size.x - 2.6F * unit),
                  corner.y + 1.4F * unit + static_cast<float>(1 - up) * (size.y - 3 * unit)};
  };
  ImDrawList& list = *ImGui::GetWindowDrawList();
  list.AddLine(at(curve.front().value, 1), at(curve.back().value, 1), colours::host);
  const auto centred = [&](float x, float y, ImU32 colour, const std::string& words) {
    draw_text(list, {x - width_of(words) / 2, y}, colour, words, x + size.x);
  };
  for (const CurvePoint& point : curve) {
    const ImVec2 here = at(point.value, point.speedup);
    if (&point != &curve.back())
      list.AddLine(here, at((&point)[1].value, (&point)[1].speedup), colours::accent, unit / 8);
    const bool is_present = std::abs(point.value / present - 1) < 1e-6;
    list.AddCircleFilled(here, unit / (is_present ? 3.0F : 5.0F),
                         point.speedup < 1 ? colours::exposed : colours::accent);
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
  text(fmt::format("Traffic from row to column, up to {}", format_bytes(most)));

  const ImVec2 room = ImGui::GetContentRegionAvail();
  const float side = std::max(
      std::floor(std::min(room.x, std::max(room.y, 8 * ImGui::GetFontSize())) / static_cast<float>(cells)), 2.0F);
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

}  // namespace

void what_if_panel(Session& session) {
  Question& question = *session.question;
  const Outcome& outcome = session.outcome;
  text(session.is_busy() ? "What if: simulating..." : "What if");
  bool changed = question.workload ? choose_replay(question) : choose_schedule(question);
  for (const std::string& name : question.knobs()) changed |= edit_knob(question, name);
  if (changed) session.ask();
  ImGui::Separator();
  if (!outcome.error.empty()) return wrapped_text(printable(outcome.error), colours::exposed);
  wrapped_text(outcome.verdict);
  ImGui::Separator();
  text(fmt::format("Speed-up of {} against {}", outcome.schedule, question.knob));
  plot_curve(outcome.curve, question.value_of(question.knob));
  if (outcome.runs.empty() || outcome.runs.front()->traffic.empty()) return;
  ImGui::Separator();
  plot_traffic(*outcome.runs.front());
}

}  // namespace fusesim::viewer
