#include "fusesim/viewer/gui/timeline_widget.hpp"

#include "fusesim/viewer/gui/panels.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {

void TimelineWidget::draw(Browser& browser, ImVec2 room) {
  Viewport& viewport = browser.viewport;
  viewport.line = std::round(ImGui::GetFontSize() * 1.35F);
  Scene& scene = browser.scene;
  // One line is the ruler's.
  scene.set_room(std::floor(room.y / viewport.line * 4) / 4 - 1);
  const auto lines = static_cast<float>(1 + height_of(scene.rows()) + height_of(scene.pinned_rows()));
  const ImVec2 size{room.x, std::min(room.y, std::ceil(lines * viewport.line))};
  const float names = std::round(std::min(names_width(scene, viewport.line), size.x / 3));
  const ImVec2 corner = ImGui::GetCursorScreenPos();
  canvas_ = {corner, {corner.x + names, corner.y + viewport.line}};
  viewport.width = std::max(size.x - names - viewport.line / 2, 1.0F);
  viewport.height = std::max(size.y - viewport.line, 1.0F);
  ImGui::InvisibleButton(
      "timeline", {std::max(size.x, 1.0F), std::max(size.y, 1.0F)},
      ImGuiButtonFlags_MouseButtonLeft | ImGuiButtonFlags_MouseButtonRight | ImGuiButtonFlags_MouseButtonMiddle);

  const ImVec2 mouse{ImGui::GetIO().MousePos.x - canvas_.origin.x, ImGui::GetIO().MousePos.y - canvas_.origin.y};
  const bool is_hovered = ImGui::IsItemHovered();
  focus_ = is_hovered && mouse.x >= 0 ? mouse.x / viewport.width : 0.5;
  hovered_row_.reset();
  browser.scroll_by(0);
  lay_out(browser.scene, browser.camera, viewport, frame_);
  if (is_hovered) wheel(browser, mouse);
  drag(browser, mouse);
  if (is_hovered && !has_moved_) point(browser, mouse);
  if (!ImGui::IsItemActive()) has_moved_ = false;
  lay_out(browser.scene, browser.camera, viewport, frame_);
  arrows_.clear();
  if (shows_arrows && scene.light() == Light::all) arrows_ = arrows_in_view(scene, browser.camera, viewport, frame_);
  paint_timeline(browser, frame_, canvas_, arrows_, dragged_);
}

void TimelineWidget::wheel(Browser& browser, ImVec2 mouse) const {
  constexpr double zoom_a_notch = 1.3;
  constexpr double lines_a_notch = 3;
  const ImGuiIO& io = ImGui::GetIO();
  if (io.MouseWheelH != 0) browser.camera.pan(-0.05 * io.MouseWheelH);
  if (io.MouseWheel == 0) return;
  if (mouse.x < 0 || mouse.x > browser.viewport.width || io.KeyShift)
    return browser.scroll_by(-lines_a_notch * io.MouseWheel);
  browser.camera.zoom(std::pow(zoom_a_notch, io.MouseWheel), focus_);
}

void TimelineWidget::drag(Browser& browser, ImVec2 mouse) {
  const Viewport& viewport = browser.viewport;
  const auto now_ns = [&] {
    return std::llround(browser.camera.time_at(std::clamp(mouse.x / viewport.width, 0.0F, 1.0F)));
  };
  if (ImGui::IsItemActivated()) {
    pressed_at_ = mouse;
    pressed_ns_ = now_ns();
  }
  if (!ImGui::IsItemActive()) {
    if (dragged_) browser.measure(*dragged_);
    return dragged_.reset();
  }
  has_moved_ |= std::hypot(mouse.x - pressed_at_.x, mouse.y - pressed_at_.y) > viewport.narrowest();
  if (!has_moved_) return;
  const ImVec2 moved = ImGui::GetIO().MouseDelta;
  if (pressed_at_.x > viewport.width)
    return browser.scroll_by(moved.y / viewport.height * height_of(browser.scene.rows()));
  if (pressed_at_.x >= 0 && ImGui::IsMouseDown(ImGuiMouseButton_Left)) {
    dragged_ = {std::min<int64_t>(pressed_ns_, now_ns()), std::max<int64_t>(pressed_ns_, now_ns())};
    return;
  }
  browser.camera.pan(-moved.x / viewport.width);
  browser.scroll_by(-moved.y / viewport.line);
}

void TimelineWidget::point(Browser& browser, ImVec2 mouse) {
  const PlacedRow* row = mouse.y < 0 ? nullptr : frame_.row_at(mouse.y);
  const bool is_clicked = ImGui::IsItemDeactivated() && ImGui::IsMouseReleased(ImGuiMouseButton_Left);
  if (row != nullptr && row->row.key.kind == RowKey::Kind::title) return;
  if (row != nullptr) hovered_row_ = row->row.key;
  if (row != nullptr && mouse.x < 0) {
    const RowKey key = row->row.key;
    tooltip({browser.scene.name_of(key),
             {{"click", "to fold or open"}, {"right click", row->row.is_pinned ? "to unpin" : "to pin"}}});
    if (is_clicked) browser.scene.toggle(key);
    if (ImGui::IsMouseReleased(ImGuiMouseButton_Right)) browser.scene.toggle_pin(key);
    return;
  }
  const ItemRect* rect = row == nullptr ? nullptr : frame_.rect_at(mouse.x, mouse.y, browser.viewport);
  if (rect != nullptr) tooltip(describe(browser.scene, row->row.key, rect->item));
  if (is_clicked) rect == nullptr ? browser.clear_marks() : browser.click(*row, *rect);
}

}  // namespace fusesim::viewer
