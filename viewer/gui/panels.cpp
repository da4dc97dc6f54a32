#include "fusesim/viewer/gui/panels.hpp"

#include <fmt/core.h>

#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t most_kernels_of_a_range = 8;

/// Draws a table, and asks `row_at` only for the rows in view. All columns but the first are right-aligned.
void table(const char* id, const Cells& header, int rows, const std::function<Cells(int)>& row_at) {
  if (!ImGui::BeginTable(id, static_cast<int>(header.size()),
                         ImGuiTableFlags_ScrollY | ImGuiTableFlags_BordersInnerH | ImGuiTableFlags_SizingStretchSame))
    return;
  const auto put = [](const Cells& cells, ImU32 colour) {
    ImGui::TableNextRow();
    for (size_t column = 0; column < cells.size(); ++column) {
      ImGui::TableNextColumn();
      if (column > 0)
        ImGui::SetCursorPosX(ImGui::GetCursorPosX() +
                             std::max(ImGui::GetContentRegionAvail().x - width_of(cells[column]), 0.0F));
      text(cells[column], colour);
    }
  };
  ImGui::TableSetupScrollFreeze(0, 1);
  for (size_t column = 0; column < header.size(); ++column) {
    ImGui::TableSetupColumn(nullptr, ImGuiTableColumnFlags_WidthStretch,
                            header.size() < 6 && column == 0 ? 3.0F : 1.0F);
  }
  put(header, colours::faint_ink);
  ImGuiListClipper clipper;
  for (clipper.Begin(rows); clipper.Step();) {
    for (int row = clipper.DisplayStart; row < clipper.DisplayEnd; ++row) put(row_at(row), colours::ink);
  }
  ImGui::EndTable();
}

std::string percent(int64_t part, int64_t whole) {
  return fmt::format("{:.0f}%", whole > 0 ? 100 * static_cast<double>(part) / static_cast<double>(whole) : 0);
}

std::string letter_of(const Scene& scene, int run) { return scene.runs().size() == 1 ? "" : run == 0 ? "A  " : "B  "; }

/// Says in one sentence how much communication is exposed, and why.
std::string finding_of(const Run& run) {
  Overlap sum;
  for (const RankStrips& rank : run.ranks)
    std::ranges::transform(sum.state_ns, rank.figures.overlap.state_ns, sum.state_ns.begin(), std::plus<>());
  if (sum.communication_ns() == 0) return "Nothing communicates.";
  if (sum.exposed_ns() == 0) return "All communication is hidden.";
  const State cause = *std::ranges::max_element(exposed_states, {}, [&](State state) { return sum.in(state); });
  std::string finding = fmt::format("{} of the communication is exposed, {} a rank; {} of that because {}",
                                    percent(sum.exposed_ns(), sum.communication_ns()),
                                    duration_text(sum.exposed_ns() / std::ssize(run.ranks)),
                                    percent(sum.in(cause), sum.exposed_ns()), name_of(cause).text);
  if (cause == State::exposed_by_a_peer && !run.stragglers.empty())
    finding += fmt::format(", mostly rank {}", run.timeline().ranks[run.stragglers.front().rank].rank);
  return finding + ".";
}

void ranks_tab(const Scene& scene) {
  std::vector<RowKey> ranks;
  for (int run = 0; run < std::ssize(scene.runs()); ++run) {
    wrapped_text(letter_of(scene, run) + finding_of(*scene.runs()[run]));
    for (int rank = 0; rank < std::ssize(scene.runs()[run]->ranks); ++rank)
      ranks.push_back({RowKey::Kind::rank, run, rank});
  }
  table("ranks", {"", "span", "compute", "comm", "overlapped", "exposed", "by a late peer", "idle"},
        static_cast<int>(ranks.size()), [&](int row) {
          const RankFigures& figures = scene.runs()[ranks[row].run]->ranks[ranks[row].rank].figures;
          const Overlap& overlap = figures.overlap;
          Cells cells{scene.name_of(ranks[row])};
          for (const int64_t time :
               {figures.span.size(), overlap.compute_ns(), overlap.communication_ns(), overlap.in(State::overlapped),
                overlap.exposed_ns(), overlap.in(State::exposed_by_a_peer), figures.idle_ns()}) {
            cells.push_back(duration_text(time));
          }
          return cells;
        });
}

void kernels_tab(const Run& run) {
  table("kernels", {"over all ranks", "kind", "calls", "total", "each"}, static_cast<int>(run.kernels.size()),
        [&](int row) {
          const KernelTotal& total = run.kernels[row];
          return Cells{total.name, total.is_fused ? "both" : slice_kind_names.at(static_cast<size_t>(total.kind)),
                       std::to_string(total.calls), duration_text(total.total_ns),
                       duration_text(total.total_ns / total.calls)};
        });
}

void path_tab(const Scene& scene) {
  for (int run = 0; run < std::ssize(scene.runs()); ++run) {
    const Run& shown = *scene.runs()[run];
    const int64_t length = std::max<int64_t>(shown.trace.work.size(), 1);
    text(fmt::format("{}What the last work waited for, in turn, over {}:", letter_of(scene, run),
                     duration_text(length)));
    const ImVec2 corner = ImGui::GetCursorScreenPos();
    const ImVec2 size{ImGui::GetContentRegionAvail().x, ImGui::GetFontSize()};
    ImGui::Dummy(size);
    float left = corner.x;
    for (size_t part = 0; part < path_part_names.size(); ++part) {
      const int64_t time = shown.path.part_ns.at(part);
      if (time == 0) continue;
      const ImU32 colour = colour_of(static_cast<PathStep::Part>(part));
      const float right = left + size.x * static_cast<float>(time) / static_cast<float>(length);
      ImGui::GetWindowDrawList()->AddRectFilled({left, corner.y}, {right, corner.y + size.y}, colour);
      if (left > corner.x) ImGui::SameLine(0, ImGui::GetFontSize());
      swatch(colour, fmt::format("{} {} ({})", path_part_names.at(part), duration_text(time), percent(time, length)));
      left = right;
    }
    ImGui::Spacing();
  }
}

void differences_tab(const Runs& runs) {
  const std::vector<Difference> rows = differences(*runs[0], *runs[1]);
  table(
      "differences", {"mean of the ranks", "A", "B", "A - B", "A / B"}, static_cast<int>(rows.size()), [&](int index) {
        const Difference& row = rows[index];
        const int64_t change = row.first_ns - row.second_ns;
        return Cells{row.name, duration_text(row.first_ns), duration_text(row.second_ns),
                     fmt::format("{}{}", change > 0 ? "+" : "", duration_text(change)),
                     row.first_ns > 0 && row.second_ns > 0
                         ? fmt::format("{:.2f}", static_cast<double>(row.first_ns) / static_cast<double>(row.second_ns))
                         : ""};
      });
}

void show(const Description& description, bool wraps) {
  wraps ? wrapped_text(description.title) : text(description.title.substr(0, 100));
  if (!ImGui::BeginTable("facts", 2, ImGuiTableFlags_SizingFixedFit)) return;
  ImGui::TableSetupColumn(nullptr, ImGuiTableColumnFlags_WidthFixed);
  ImGui::TableSetupColumn(nullptr, wraps ? ImGuiTableColumnFlags_WidthStretch : ImGuiTableColumnFlags_WidthFixed);
  for (const auto& [name, value] : description.facts) {
    ImGui::TableNextColumn();
    text(name, name == "exposed" ? colours::exposed : colours::faint_ink);
    ImGui::TableNextColumn();
    wraps ? wrapped_text(value) : text(value.substr(0, 100));
  }
  ImGui::EndTable();
}

Description describe(const Measure& measure, int run, const Scene& scene) {
  const Measure::RunFigures& figures = measure.runs[run];
  const int64_t length = measure.time.size();
  Description result{fmt::format("{}{} from {}, as the mean of the ranks", letter_of(scene, run), duration_text(length),
                                 duration_text(measure.time.begin))};
  const auto share = [&](int64_t time) { return fmt::format("{} ({})", duration_text(time), percent(time, length)); };
  for (size_t index = 0; index < state_names.size(); ++index) {
    const auto state = static_cast<State>(index);
    if (figures.mean.in(state) == 0) continue;
    const bool is_exposed = state >= State::exposed;
    result.facts.emplace_back(
        is_exposed ? "exposed" : name_of(state).text,
        share(figures.mean.in(state)) + (is_exposed ? fmt::format(": {}", name_of(state).text) : ""));
  }
  result.facts.emplace_back("idle", share(length - figures.mean.busy_ns()));
  for (const KernelTotal& total :
       std::span(figures.kernels).first(std::min(figures.kernels.size(), most_kernels_of_a_range))) {
    result.facts.emplace_back(duration_text(total.total_ns / std::ssize(scene.runs()[run]->ranks)), total.name);
  }
  return result;
}

void tab(const char* name, bool opens, const std::function<void()>& contents) {
  if (!ImGui::BeginTabItem(name, nullptr, opens ? ImGuiTabItemFlags_SetSelected : 0)) return;
  contents();
  ImGui::EndTabItem();
}

}  // namespace

void tooltip(const Description& description) {
  ImGui::BeginTooltip();
  show(description, false);
  ImGui::EndTooltip();
}

void figures_panel(Browser& browser, bool open_path) {
  const Scene& scene = browser.scene;
  if (!ImGui::BeginTabBar(scene.runs().size() > 1 ? "two runs" : "one run")) return;
  if (scene.runs().size() > 1) tab("Differences", false, [&] { differences_tab(scene.runs()); });
  tab("Ranks", false, [&] { ranks_tab(scene); });
  tab("Kernels", false, [&] { kernels_tab(*scene.runs().front()); });
  tab("Critical path", open_path, [&] { path_tab(scene); });
  std::vector<std::string> warnings;
  for (const auto& run : scene.runs()) warnings.insert(warnings.end(), run->warnings.begin(), run->warnings.end());
  if (!warnings.empty()) {
    tab(fmt::format("Warnings ({})###warnings", warnings.size()).c_str(), false, [&] {
      for (const std::string& warning : warnings) wrapped_text(warning);
    });
  }
  ImGui::EndTabBar();
}

void details_panel(const Browser& browser) {
  if (const auto& selection = browser.selection())
    return show(describe(*browser.scene.runs()[selection->run], selection->slice, true), true);
  if (const auto& measure = browser.measure()) {
    for (int run = 0; run < std::ssize(measure->runs); ++run) show(describe(*measure, run, browser.scene), true);
    return;
  }
  wrapped_text(
      "Click a slice for its details and for what it waited on. Drag to measure a range. Press ? for the keys.",
      colours::faint_ink);
}

}  // namespace fusesim::viewer
