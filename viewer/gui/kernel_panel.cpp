#include "fusesim/viewer/gui/kernel_panel.hpp"

#include <fmt/core.h>

#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {

namespace {

/// Figures and their headings end before the place of the arrow that shows the order.
void align_before_arrow(std::string_view words) { align_right(width_of(words) + ImGui::GetFontSize()); }

}  // namespace

void KernelPanel::headings(const std::string& letter) {
  constexpr std::array widths{0.0F, 10.2F, 4.0F, 5.2F, 5.2F, 4.0F};
  ImGui::TableSetupScrollFreeze(0, 1);
  for (size_t index = 0; index < widths.size(); ++index) {
    const auto column = static_cast<KernelColumn>(index);
    ImGui::TableSetupColumn(
        nullptr,
        (column == KernelColumn::name ? ImGuiTableColumnFlags_WidthStretch : ImGuiTableColumnFlags_WidthFixed) |
            (column >= KernelColumn::calls ? ImGuiTableColumnFlags_PreferSortDescending : 0) |
            (column == KernelColumn::total ? ImGuiTableColumnFlags_DefaultSort : 0),
        widths.at(index) * ImGui::GetFontSize());
  }
  ImGui::TableNextRow(ImGuiTableRowFlags_Headers);
  for (const char* name : kernel_column_names) {
    ImGui::TableNextColumn();
    if (ImGui::TableGetColumnIndex() >= static_cast<int>(KernelColumn::calls)) align_before_arrow(name);
    ImGui::TableHeader(ImGui::TableGetColumnIndex() == 0 ? (letter + "kernels of all ranks").c_str() : name);
    note_control(fmt::format("sort by {}", name));
  }
}

void KernelPanel::row(Browser& browser, int index) {
  const KernelRow& kernel = rows_[index];
  ImGui::TableNextColumn();
  ImGui::PushID(index);
  const ImVec2 corner = ImGui::GetCursorScreenPos();
  const std::string name = elided(kernel.name, ImGui::GetContentRegionAvail().x);
  if (ImGui::Selectable("##kernel", browser.has_found(kernel), ImGuiSelectableFlags_SpanAllColumns))
    browser.go_to_kernel(kernel);
  note_control(fmt::format("kernel {}", index + 1));
  if (ImGui::IsItemHovered()) tooltip({kernel.name, {{"click", "to go to its next call"}}});
  ImGui::PopID();
  ImGui::SetCursorScreenPos(corner);
  text(name);
  ImGui::TableNextColumn();
  swatch(kernel.activity);
  for (const std::string& cell : {std::to_string(kernel.calls), duration_text(kernel.total_ns),
                                  duration_text(kernel.mean_ns()), fmt::format("{:.1f}%", 100 * kernel.share)}) {
    ImGui::TableNextColumn();
    align_before_arrow(cell);
    text(cell);
  }
}

void KernelPanel::draw(Browser& browser) {
  if (!ImGui::BeginTable("kernels", kernel_column_names.size(),
                         ImGuiTableFlags_ScrollY | ImGuiTableFlags_BordersInnerH | ImGuiTableFlags_Sortable))
    return;
  headings(browser.scene.letter_of(0));
  const std::shared_ptr<const Run> run = browser.scene.runs().front();
  ImGuiTableSortSpecs& order = *ImGui::TableGetSortSpecs();
  if (order.SpecsCount > 0 && (order.SpecsDirty || run_.lock() != run)) {
    run_ = run;
    rows_ = run->kernel_table;
    sort_kernels(rows_, static_cast<KernelColumn>(order.Specs->ColumnIndex),
                 order.Specs->SortDirection == ImGuiSortDirection_Descending);
    order.SpecsDirty = false;
  }
  ImGuiListClipper clipper;
  for (clipper.Begin(static_cast<int>(rows_.size())); clipper.Step();) {
    for (int index = clipper.DisplayStart; index < clipper.DisplayEnd; ++index) row(browser, index);
  }
  ImGui::EndTable();
}

}  // namespace fusesim::viewer
