#include "fusesim/viewer/gui/panels.hpp"

#include <fmt/core.h>

#include "fusesim/viewer/gui/plots.hpp"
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
      column > 0 ? right_text(cells[column], colour)
                 : text(elided(cells[column], ImGui::GetContentRegionAvail().x), colour);
    }
  };
  ImGui::TableSetupScrollFreeze(0, 1);
  for (size_t column = 0; column < header.size(); ++column) {
    ImGui::TableSetupColumn(nullptr, ImGuiTableColumnFlags_WidthStretch,
                            column > 0          ? 1.0F
                            : header.size() < 6 ? 2.2F
                                                : 1.35F);
  }
  put(header, colours::faint_ink);
  ImGuiListClipper clipper;
  for (clipper.Begin(rows); clipper.Step();) {
    for (int row = clipper.DisplayStart; row < clipper.DisplayEnd; ++row) put(row_at(row), colours::ink);
  }
  ImGui::EndTable();
}

std::string percent(int64_t part, int64_t whole) { return percent_text(real(part), real(whole)); }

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
    for (int rank = 0; rank < std::ssize(scene.runs()[run]->ranks); ++rank)
      ranks.push_back({RowKey::Kind::rank, run, rank});
  }
  table("ranks", {"", "span", "compute", "hidden", "exposed", "by peers", "idle"}, static_cast<int>(ranks.size()),
        [&](int row) {
          const RankFigures& figures = scene.runs()[ranks[row].run]->ranks[ranks[row].rank].figures;
          const Overlap& overlap = figures.overlap;
          Cells cells{scene.name_of(ranks[row])};
          for (const int64_t time : {figures.span.size(), overlap.compute_ns(), overlap.in(State::overlapped),
                                     overlap.exposed_ns(), overlap.in(State::exposed_by_a_peer), figures.idle_ns()}) {
            cells.push_back(duration_text(time));
          }
          return cells;
        });
}

/// Draws a bar for each activity's time on the mean rank. Streams overlap, so the bars can add up to more than the run.
void time_tab(const Scene& scene) {
  struct Part {
    const char* name = "";
    ImU32 colour = colours::rule;
    int64_t ns = 0;
  };
  const Run& run = *scene.runs().front();
  std::vector<Part> parts{{"idle"}, {"not begun, or done"}};
  for (const RankStrips& rank : run.ranks) {
    parts[0].ns += rank.figures.idle_ns();
    parts[1].ns += run.trace.work.size() - rank.figures.span.size();
  }
  const int64_t all_ns = std::max<int64_t>(run.trace.work.size() * std::ssize(run.ranks), 1);
  wrapped_text(scene.letter_of(0) + (run.timeline().simulation.contains("pipeline_ranks")
                                         ? fmt::format("The bubble is {} of the mean stage's time.",
                                                       percent(parts[0].ns + parts[1].ns, all_ns))
                                         : finding_of(run)));
  for (const auto& [activity, ns] : run.busy_ns) parts.push_back({paint_of(activity).name, colour_of(activity), ns});
  std::erase_if(parts, [](const Part& part) { return part.ns <= 0; });
  std::ranges::stable_sort(parts, std::greater<>(), &Part::ns);
  const float unit = ImGui::GetFontSize();
  const float width = ImGui::GetContentRegionAvail().x;
  for (const Part& part : parts) {
    text(part.name);
    ImGui::SameLine();
    right_text(fmt::format("{}  ({})", duration_text(part.ns / std::ssize(run.ranks)), percent(part.ns, all_ns)));
    const ImVec2 corner{ImGui::GetCursorScreenPos().x, ImGui::GetItemRectMax().y + unit / 10};
    const auto share = static_cast<float>(real(part.ns) / real(all_ns));
    ImDrawList& list = *ImGui::GetWindowDrawList();
    list.AddRectFilled(corner, {corner.x + width, corner.y + unit / 2}, colours::band);
    list.AddRectFilled(corner, {corner.x + std::max(share * width, 1.0F), corner.y + unit / 2}, part.colour);
    ImGui::Dummy({0, unit / 4});
  }
  constexpr float least_lines_of_a_map = 8;
  if (!run.traffic.empty() && ImGui::GetContentRegionAvail().y > least_lines_of_a_map * unit) plot_traffic(run);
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

void show(const Description& description) {
  wrapped_text(description.title);
  for (const auto& [name, value] : description.facts) {
    text(name, name == "exposed" ? colours::warning : colours::faint_ink);
    continue_line(width_of(value), ImGui::GetFontSize() / 2);
    wrapped_text(value);
  }
}

Description describe(const Measure& measure, int run, const Scene& scene) {
  const Measure::RunFigures& figures = measure.runs[run];
  const int64_t length = measure.time.size();
  Description result{fmt::format("{}{} from {}, as the mean of the ranks", scene.letter_of(run), duration_text(length),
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
    result.facts.emplace_back(duration_text(total.total_ns / std::ssize(scene.runs()[run]->ranks)),
                              elided(total.name, ImGui::GetContentRegionAvail().x - 5 * ImGui::GetFontSize()));
  }
  return result;
}

void details_tab(const Browser& browser) {
  if (const auto& selection = browser.selection())
    show(describe(*browser.scene.runs()[selection->run], selection->slice, true));
  if (const auto& measure = browser.measure()) {
    for (int run = 0; run < std::ssize(measure->runs); ++run) show(describe(*measure, run, browser.scene));
  }
}

void tab(const char* name, const std::function<void()>& contents, ImGuiTabItemFlags flags = 0) {
  if (!ImGui::BeginTabItem(name, nullptr, flags)) return;
  ImGui::BeginChild("contents");
  contents();
  ImGui::EndChild();
  ImGui::EndTabItem();
}

}  // namespace

void tooltip(const Description& description) {
  constexpr size_t longest = 100;
  ImGui::BeginTooltip();
  text(description.title.substr(0, longest));
  if (ImGui::BeginTable("facts", 2, ImGuiTableFlags_SizingFixedFit)) {
    for (const auto& [name, value] : description.facts) {
      ImGui::TableNextColumn();
      text(name, name == "exposed" ? colours::warning : colours::faint_ink);
      ImGui::TableNextColumn();
      text(value.substr(0, longest));
    }
    ImGui::EndTable();
  }
  ImGui::EndTooltip();
}

void figures_panel(const Scene& scene, const std::function<void()>& kernels) {
  if (!ImGui::BeginTabBar(scene.runs().size() > 1 ? "two runs" : "one run")) return;
  if (kernels) tab("Kernels", kernels);
  if (scene.runs().size() > 1) tab("Differences", [&] { differences_tab(scene.runs()); });
  tab("Ranks", [&] { ranks_tab(scene); });
  ImGui::EndTabBar();
}

void details_panel(const Browser& browser, bool opens_details) {
  const Scene& scene = browser.scene;
  if (!ImGui::BeginTabBar("details")) return;
  tab("Time", [&] { time_tab(scene); });
  if (!scene.runs().front()->traffic.empty()) tab("Traffic", [&] { plot_traffic(*scene.runs().front()); });
  std::vector<std::string> warnings;
  for (const auto& run : scene.runs()) warnings.insert(warnings.end(), run->warnings.begin(), run->warnings.end());
  if (!warnings.empty()) {
    tab(fmt::format("Warnings ({})###warnings", warnings.size()).c_str(), [&] {
      for (const std::string& warning : warnings) wrapped_text(warning);
    });
  }
  if (browser.selection() || browser.measure())
    tab(
        "Details", [&] { details_tab(browser); }, opens_details ? ImGuiTabItemFlags_SetSelected : 0);
  ImGui::EndTabBar();
}

}  // namespace fusesim::viewer
