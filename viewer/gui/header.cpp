#include "fusesim/viewer/gui/header.hpp"

#include <fmt/core.h>

#include <utility>

#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

/// A verdict's first sentence, which says what bounds the run, and the others.
std::pair<std::string, std::string> sentences_of(const Run& run) {
  if (!run.diagnosis.verdict) return {"There is no verdict.", ""};
  const std::string all = run.diagnosis.verdict->sentence();
  const size_t end = std::min(all.find(". "), all.size() - 1) + 1;
  return {all.substr(0, end), all.substr(end)};
}

/// The bars of two runs have one scale, on which `longest_ns` fills the width.
void path_bar(const replay::Verdict& verdict, double longest_ns, float width) {
  constexpr std::array paints_of_causes{Activity::computing, Activity::exposed, Activity::late_peer, Activity::host_op};
  const ImVec2 corner = ImGui::GetCursorScreenPos();
  const ImVec2 size{std::max(width, 1.0F), std::round(1.3F * ImGui::GetFontSize())};
  ImGui::Dummy(size);
  ImDrawList& list = *ImGui::GetWindowDrawList();
  Description split{"The critical path"};
  float left = corner.x;
  for (size_t cause = 0; cause < verdict.ns.size(); ++cause) {
    const double ns = verdict.ns.at(cause);
    if (ns <= 0) continue;
    const std::string name = replay::Verdict::cause_names.at(cause);
    const std::string share = percent_text(ns, verdict.span_ns());
    const float right = left + size.x * static_cast<float>(ns / longest_ns);
    const Activity paint = paints_of_causes.at(cause);
    list.AddRectFilled({std::round(left), corner.y}, {std::round(right), corner.y + size.y}, colour_of(paint));
    for (const std::string& words : {fmt::format("{} {}", name, share), share}) {
      if (width_of(words) + size.y / 4 > right - left) continue;
      draw_text(list, {(left + right - width_of(words)) / 2, corner.y + (size.y - ImGui::GetFontSize()) / 2},
                ink_on(paint), words, right);
      break;
    }
    split.facts.emplace_back(name, fmt::format("{} ({})", duration_text(std::llround(ns)), share));
    left = right;
  }
  if (ImGui::IsItemHovered()) tooltip(split);
}

void change_buttons(Session& session, const std::vector<replay::Change>& changes) {
  ImGui::AlignTextToFramePadding();
  text("Try");
  for (size_t index = 0; index < changes.size(); ++index) {
    const replay::Change& change = changes[index];
    const std::string label =
        fmt::format("{}: {:.2f}x ({:.2f} - {:.2f})", elided(change.name, ImGui::GetWindowWidth() * 0.6F),
                    change.speedup, change.low, change.high);
    continue_line(width_of(label) + ImGui::GetFontSize(), ImGui::GetFontSize() / 2);
    if (switch_button(label, session.question->applies(change))) {
      session.question->toggle(change);
      session.ask();
    }
    note_control(fmt::format("change {}", index + 1));
    if (!ImGui::IsItemHovered()) continue;
    tooltip({change.name, {{"flags", change.flags}, {"click", "to replay with it, or to take it back"}}});
  }
}

}  // namespace

void verdicts(Session& session) {
  const Scene& scene = session.browser.scene;
  constexpr float least_bar = 14;
  double longest_ns = 1;
  float widest = 0;
  float widest_summary = 0;
  push_heading_font();
  for (const auto& run : scene.runs()) {
    longest_ns = std::max(longest_ns, run->diagnosis.verdict ? run->diagnosis.verdict->span_ns() : 0);
    widest = std::max(widest, width_of(scene.letter_of(1) + sentences_of(*run).first));
    widest_summary = std::max(widest_summary, width_of(summary_of(*run)));
  }
  ImGui::PopFont();
  for (int index = 0; index < std::ssize(scene.runs()); ++index) {
    const Run& run = *scene.runs()[index];
    const auto [headline, rest] = sentences_of(run);
    push_heading_font();
    text(scene.letter_of(index) + headline);
    ImGui::PopFont();
    const float unit = ImGui::GetFontSize();
    if (widest + widest_summary + least_bar * unit < ImGui::GetWindowWidth()) ImGui::SameLine(widest + unit);
    path_bar(run.diagnosis.verdict.value_or(replay::Verdict{}), longest_ns,
             ImGui::GetContentRegionAvail().x - widest_summary - unit);
    ImGui::SameLine();
    push_heading_font();
    right_text(summary_of(run));
    ImGui::PopFont();
    // Of two runs, each has its title above its rows.
    if (scene.runs().size() == 1) wrapped_text(fmt::format("{}.{}", run.timeline().shareable_title(), rest));
    for (const std::string& warning : run.diagnosis.warnings) {
      if (index == 0) wrapped_text("Note: " + warning + ".", colours::faint_ink);
    }
  }
  if (!session.question || !session.question->recording) return;
  const std::vector<replay::Change>& changes = session.question->recording->original()->diagnosis.changes;
  if (!changes.empty()) change_buttons(session, changes);
}

void legend(const Scene& scene) {
  std::bitset<activity_count> shown;
  for (const auto& run : scene.runs()) shown |= run->shown;
  const float unit = ImGui::GetFontSize();
  bool is_first = true;
  for (const auto& [title, first, last] : {std::tuple{"Rank", Activity::computing, Activity::idle},
                                           {"Streams", Activity::gemm, Activity::wait},
                                           {"Passes", Activity::forward, Activity::weight_gradients},
                                           {"Host", Activity::annotation, Activity::launch}}) {
    std::vector<Activity> group;
    float width = width_of(title);
    for (auto index = static_cast<size_t>(first); index <= static_cast<size_t>(last); ++index) {
      if (!shown[index]) continue;
      group.push_back(static_cast<Activity>(index));
      width += swatch_width(paints.at(index).name) + 0.6F * unit;
    }
    // A simulated run's annotations say what they are, and are no host's.
    if (group.empty() || group == std::vector{Activity::annotation}) continue;
    if (!std::exchange(is_first, false)) continue_line(width, 1.5F * unit);
    text(title, colours::faint_ink);
    for (const Activity activity : group) {
      continue_line(swatch_width(paint_of(activity).name), 0.6F * unit);
      swatch(activity);
    }
  }
}

}  // namespace fusesim::viewer
