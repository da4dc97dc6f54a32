#include <fmt/core.h>
#include <imgui.h>
#include <imgui_stdlib.h>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/catalog.hpp"
#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/plots.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

/// Draws a list of a flag's values, of which the first, called `unset`, leaves the flag out. Returns true on a change.
bool choose(Question& question, const char* label, const std::string& flag, const std::string& unset,
            std::vector<std::string> values) {
  std::string& chosen = question.flags[flag];
  bool changed = false;
  ImGui::AlignTextToFramePadding();
  text(label);
  ImGui::SameLine(6.2F * ImGui::GetFontSize());
  ImGui::SetNextItemWidth(-1);
  if (!ImGui::BeginCombo(("##" + flag).c_str(), (chosen.empty() ? unset : chosen).c_str(),
                         ImGuiComboFlags_HeightLargest)) {
    note_control(flag);
    return false;
  }
  values.insert(values.begin(), "");
  for (const std::string& value : values) {
    const bool is_clicked = ImGui::Selectable((value.empty() ? unset : value).c_str(), value == chosen);
    note_control(fmt::format("{} {}", flag, value.empty() ? unset : value));
    if (is_clicked) chosen = value;
    changed |= is_clicked;
  }
  ImGui::EndCombo();
  return changed;
}

bool choose_replay(Question& question) {
  bool changed = choose(question, "system", "system", "as recorded", Catalog::names());
  changed |= choose(question, "overlap", "overlap", "as recorded", {"none", "ideal"});
  for (const auto& [label, flag, value] :
       {std::array{"CUDA graphs", "launch", "graph"}, std::array{"fuse collectives with kernels", "fuse", "yes"},
        std::array{"no stragglers", "no-stragglers", "yes"}, std::array{"no slow links", "no-slow-links", "yes"}}) {
    bool is_on = question.flags[flag] == value;
    if (ImGui::Checkbox(label, &is_on)) {
      question.flags[flag] = is_on ? value : "";
      changed = true;
    }
    note_control(flag);
  }
  return changed;
}

/// Draws what a trace may not say of itself, and a replay may ask for.
bool describe_recording(Question& question) {
  ImGui::Separator();
  text("The recorded job", colours::faint_ink);
  const bool changed = choose(question, "ran on", "from", "its device's system", Catalog::names());
  return choose(question, "wire", "wire", "by its ranks", {"link", "network"}) || changed;
}

std::string knob_label(const std::string& name) {
  if (name == "device.flops") return "FLOP rate";
  if (name == "device.memory_bandwidth") return "memory rate";
  if (name == "link.package_bandwidth") return "package rate";
  return name.ends_with(".bandwidth") ? name.substr(0, name.find('.')) + " rate" : name;
}

/// Draws a knob: a radio button that plots it, and a field and two buttons that change it. Returns true on a change.
bool edit_knob(Question& question, const std::string& name) {
  const float unit = ImGui::GetFontSize();
  const bool is_factor = question.factors.contains(name);
  ImGui::PushID(name.c_str());
  bool changed = ImGui::RadioButton(knob_label(name).c_str(), question.knob == name);
  if (changed) question.knob = name;
  ImGui::SameLine(7.9F * unit);
  ImGui::SetNextItemWidth(-4.4F * unit);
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
    const bool is_clicked = ImGui::Button(sign);
    note_control(fmt::format("{} {}", factor < 1 ? "halve" : "double", name));
    if (!is_clicked) continue;
    question = question.scaled(name, factor);
    changed = true;
  }
  ImGui::PopID();
  return changed;
}

}  // namespace

void what_if_panel(Session& session) {
  Question& question = *session.question;
  const Outcome& outcome = session.outcome;
  push_heading_font();
  text("What if");
  ImGui::PopFont();
  bool changed = false;
  if (question.recording && question.changes_anything()) {
    ImGui::SameLine();
    changed = ImGui::SmallButton("reset");
    note_control("reset");
    if (changed) question.reset();
  }
  if (session.is_busy()) {
    ImGui::SameLine();
    text("simulating...", colours::accent);
  }
  changed |= question.recording ? choose_replay(question)
                                : choose(question, "schedule", "schedule", "the fastest", question.schedules);
  for (const std::string& name : question.knobs()) changed |= edit_knob(question, name);
  const bool was_asked =
      !outcome.error.empty() || question.all_flags().contains("from") || question.all_flags().contains("wire");
  if (question.recording && was_asked) changed |= describe_recording(question);
  if (changed) session.ask();
  ImGui::Separator();
  if (!outcome.error.empty()) return wrapped_text(printable(outcome.error), colours::warning);
  if (!outcome.verdict.empty()) wrapped_text(outcome.verdict);
  if (outcome.curve.size() > 1) {
    const bool has_baseline = question.recording || outcome.schedule != "serial";
    text(fmt::format("{} against {}", has_baseline ? "Speed-up" : "Time now / time,", knob_label(question.knob)),
         colours::faint_ink);
    plot_curve(outcome.curve, question.value_of(question.knob));
  }
}

}  // namespace fusesim::viewer
