#include "fusesim/viewer/gui/timeline_painter.hpp"

#include <fmt/core.h>

#include "fusesim/viewer/descriptions.hpp"
#include "fusesim/viewer/gui/row_painter.hpp"

namespace fusesim::viewer {
namespace {

using Kind = RowKey::Kind;

constexpr ptrdiff_t most_match_ticks = 4000;

/// Where a row's name begins, in lines.
float indent_of(const RowKey& key) { return key.kind <= Kind::rank ? 0.9F : 1.5F; }

/// A rank's name, without the remark that may follow it.
std::string label_of(const Scene& scene, const RowKey& key) {
  const std::string name = scene.name_of(key);
  return key.kind == Kind::rank ? name.substr(0, name.find(" (")) : name;
}

class Painter {
 public:
  Painter(const Browser& browser, const Frame& frame, const Canvas& canvas)
      : browser_(browser),
        scene_(browser.scene),
        frame_(frame),
        brush_{*ImGui::GetWindowDrawList(), canvas.origin, browser.viewport.line},
        names_left_(canvas.corner.x - canvas.origin.x),
        line_(brush_.line),
        width_(browser.viewport.width),
        height_(browser.viewport.height),
        inset_(brush_.inset) {}

  void paint(std::span<const Arrow> arrows, std::optional<Range> dragged) {
    const std::optional<Range> measured = dragged || !browser_.measure() ? dragged : browser_.measure()->time;
    ruler(measured ? tag_of(*measured) : std::pair(0.0F, 0.0F));
    brush_.fill(-inset_, -line_, 0, height_, colours::rule);
    for (const PlacedRow& placed : frame_.rows) {
      const float top = placed.row.is_pinned ? 0 : frame_.pinned_bottom;
      const float bottom = placed.row.is_pinned ? frame_.pinned_bottom : height_;
      if (!is_thin(placed)) brush_.clipped(names_left_, top, width_, bottom, [&] { label(placed); });
      brush_.clipped(0, top, width_, bottom, [&] { paint_row(browser_, frame_, placed, brush_); });
    }
    brush_.clipped(names_left_, frame_.pinned_bottom, 0, height_, [&] { thin_labels(); });
    if (frame_.pinned_bottom > 0)
      brush_.fill(names_left_, frame_.pinned_bottom - inset_, width_, frame_.pinned_bottom, colours::faint_ink);
    brush_.clipped(0, 0, width_, height_, [&] { dependencies(arrows); });
    brush_.clipped(0, -line_, width_, height_, [&] {
      match_ticks();
      if (measured) range(*measured);
    });
    scroll_bar();
  }

 private:
  float x_of(int64_t scene_ns) const {
    return static_cast<float>(std::clamp(browser_.camera.place_of(scene_ns), -1.0, 2.0)) * width_;
  }

  static bool is_thin(const PlacedRow& placed) { return placed.bottom - placed.top < ImGui::GetFontSize(); }

  /// The left and right of the tag on the ruler that gives a range's length.
  std::pair<float, float> tag_of(Range time) const {
    const float middle = (std::max(x_of(time.begin), 0.0F) + std::min(x_of(time.end), width_)) / 2;
    const float half = (width_of(duration_text(time.size())) + line_) / 2;
    return {middle - half, middle + half};
  }

  void ruler(std::pair<float, float> tag) {
    brush_.clipped(0, -line_, width_, height_, [&] {
      for (const Tick& tick : frame_.ticks) {
        brush_.fill(tick.x, -line_, tick.x + 1, height_, colours::band);
        brush_.fill(tick.x, -line_, tick.x + 1, 0, colours::rule);
        const float left = tick.x + 4 * inset_;
        const float right = left + width_of(tick.label);
        if (tick.x >= 0 && right < width_ && (right < tag.first || left > tag.second))
          brush_.write(left, width_, -line_ / 2, colours::faint_ink, tick.label);
      }
    });
    brush_.fill(names_left_, -inset_, width_, 0, colours::rule);
    constexpr std::string_view heading = "over the whole run";
    brush_.write(std::max(-4 * inset_ - width_of(heading), names_left_), 0, -line_ / 2, colours::faint_ink, heading);
  }

  void title(const PlacedRow& placed) {
    brush_.fill(names_left_, placed.top + inset_, width_, placed.bottom - inset_, colours::chart_area);
    brush_.write(names_left_ + line_ / 4, width_, (placed.top + placed.bottom) / 2, colours::ink,
                 scene_.name_of(placed.row.key));
  }

  void label(const PlacedRow& placed) {
    const RowKey& key = placed.row.key;
    if (key.kind == Kind::title) return title(placed);
    const bool is_head = key.kind <= Kind::rank;
    if (is_head) brush_.fill(names_left_, placed.top + inset_, -inset_, placed.bottom - inset_, colours::band);
    float middle = placed.top + static_cast<float>(placed.row.padding() + placed.row.first / 2) * line_;
    // A tall track keeps its name in view.
    if (placed.row.strips > 1 && !placed.row.is_pinned)
      middle = std::max(middle, std::min(frame_.pinned_bottom + line_ / 2, placed.bottom - line_));
    const float left = names_left_ + line_ * indent_of(key);
    const bool folds =
        key.kind == Kind::rank || key.kind == Kind::host ||
        (key.kind == Kind::track && scene_.runs()[key.run]->ranks[key.rank].tracks[key.index].size() > 1);
    if (folds) triangle(brush_.at(left - line_ * 0.45F, middle), placed.row.is_open);
    const std::string name = label_of(scene_, key);
    const std::string figure = figure_of(scene_, key);
    float right = -4 * inset_;
    // A long name gives way to the figure, but keeps its first words.
    if (!figure.empty() && left + std::min(width_of(name), 4 * line_) + line_ / 4 < right - width_of(figure)) {
      brush_.write(right - width_of(figure), 0, middle,
                   figure.starts_with("exposed") ? colours::warning : colours::faint_ink, figure);
      right -= width_of(figure) + line_ / 4;
    }
    brush_.write(left, right, middle, is_head ? colours::ink : colours::faint_ink, name);
  }

  /// Ranks that are too thin for a name each share one, in groups of a few lines.
  void thin_labels() {
    constexpr float lines_of_a_group = 3;
    const std::vector<PlacedRow>& rows = frame_.rows;
    for (auto first = std::ranges::find_if(rows, is_thin); first != rows.end();) {
      const auto end = std::find_if_not(first, rows.end(), is_thin);
      const auto groups = std::max<int64_t>(std::lround((end[-1].bottom - first->top) / line_ / lines_of_a_group), 1);
      for (int64_t group = 0; group < groups; ++group) {
        const Range part = Range{0, end - first}.part(group, groups);
        thin_label(first[part.begin], first[part.end - 1]);
      }
      first = std::find_if(end, rows.end(), is_thin);
    }
  }

  void thin_label(const PlacedRow& first, const PlacedRow& last) {
    const RowKey& key = first.row.key;
    const std::vector<RankTimeline>& ranks = scene_.runs()[key.run]->timeline().ranks;
    brush_.fill(names_left_, first.top + inset_, -inset_, last.bottom - inset_, colours::band);
    if (last.bottom - first.top < 0.8F * ImGui::GetFontSize()) return;
    brush_.write(names_left_ + line_ * indent_of(key), 0, (first.top + last.bottom) / 2, colours::ink,
                 fmt::format("{}ranks {} to {}", scene_.letter_of(key.run), ranks[key.rank].rank,
                             ranks[last.row.key.rank].rank));
  }

  void triangle(ImVec2 centre, bool points_down) {
    const float size = line_ / 5;
    const auto corner = [&](float along, float across) {
      return points_down ? ImVec2{centre.x - across * size, centre.y + along * size}
                         : ImVec2{centre.x + along * size, centre.y + across * size};
    };
    brush_.list.AddTriangleFilled(corner(-0.7F, -1), corner(0.9F, 0), corner(-0.7F, 1), colours::faint_ink);
  }

  /// A straight arrow, with a rim of paper that keeps it visible on dark slices.
  void arrow(const Arrow& arrow, float weight) {
    const ImVec2 from = brush_.at(arrow.from_x, arrow.from_y);
    const ImVec2 to = brush_.at(arrow.to_x, arrow.to_y);
    const ImU32 colour = arrow.kind == Link::Kind::inferred ? colours::faint_ink : colours::ink;
    const float length = std::max(std::hypot(to.x - from.x, to.y - from.y), 1.0F);
    const float head = (3 + 3 * weight) * inset_;
    const ImVec2 back{(from.x - to.x) / length * head, (from.y - to.y) / length * head};
    const ImVec2 base{to.x + back.x, to.y + back.y};
    brush_.list.AddLine(from, base, with_alpha(colours::paper, 0.5F), (weight + 2) * inset_);
    brush_.list.AddLine(from, base, colour, weight * inset_);
    brush_.list.AddCircleFilled(from, (1 + weight) * inset_, colour);
    brush_.list.AddTriangleFilled(to, {base.x - back.y / 2, base.y + back.x / 2},
                                  {base.x + back.y / 2, base.y - back.x / 2}, colour);
  }

  void dependencies(std::span<const Arrow> in_view) {
    const Camera& camera = browser_.camera;
    const Viewport& viewport = browser_.viewport;
    for (const Arrow& each : in_view) arrow(each, 1);
    for (int run = 0; scene_.light() == Light::critical_path && run < std::ssize(scene_.runs()); ++run) {
      for (const Arrow& each : path_arrows(scene_, camera, viewport, run)) arrow(each, 1);
    }
    if (!browser_.selection()) return;
    const Selection& selection = *browser_.selection();
    const Range time = browser_.time_of(selection);
    const Band band = band_of(scene_, viewport, selection.run, selection.slice);
    brush_.list.AddRect(brush_.at(x_of(time.begin) - inset_, band.top), brush_.at(x_of(time.end) + inset_, band.bottom),
                        colours::ink, 0, 0, 2 * inset_);
    for (const Link& link : browser_.arrows()) arrow(arrow_of(scene_, camera, viewport, selection.run, link), 2);
  }

  void match_ticks() {
    const std::vector<Selection>& matches = browser_.matches();
    const auto start_of = [&](const Selection& match) { return browser_.time_of(match).begin; };
    const auto first = std::ranges::lower_bound(matches, browser_.camera.time().begin, {}, start_of);
    const auto count = std::ranges::upper_bound(matches, browser_.camera.time().end, {}, start_of) - first;
    for (ptrdiff_t index = 0; index < count; index += count / most_match_ticks + 1) {
      const float x = x_of(start_of(first[index]));
      brush_.fill(x, -line_ / 4, x + 2 * inset_, 0, colours::accent);
    }
  }

  void range(Range time) {
    const float left = x_of(time.begin);
    const float right = x_of(time.end);
    brush_.fill(left, 0, right, height_, with_alpha(colours::accent, 0.06F));
    for (const float edge : {left, right}) brush_.fill(edge, -line_, edge + inset_, height_, colours::accent);
    const auto [tag_left, tag_right] = tag_of(time);
    brush_.fill(left, -2 * inset_, right, 0, colours::accent);
    brush_.fill(tag_left, -line_, tag_right, 0, colours::accent);
    brush_.write(tag_left + line_ / 2, tag_right, -line_ / 2, colours::paper, duration_text(time.size()));
  }

  void scroll_bar() {
    const double room = (height_ - frame_.pinned_bottom) / line_;
    const double all = height_of(scene_.rows());
    if (all <= room + 0.1) return;
    const auto y_of = [&](double lines) {
      return frame_.pinned_bottom + static_cast<float>(lines / all * room) * line_;
    };
    const float top = y_of(browser_.viewport.scroll);
    brush_.fill(width_ + 2 * inset_, top, width_ + line_ / 2,
                std::max(y_of(browser_.viewport.scroll + room), top + line_ / 2), colours::rule);
  }

  const Browser& browser_;
  const Scene& scene_;
  const Frame& frame_;
  Brush brush_;
  float names_left_;
  float line_;
  float width_;
  float height_;
  float inset_;
};

}  // namespace

float names_width(const Scene& scene, float line) {
  constexpr size_t most_measured = 100;
  float widest = 0;
  for (const std::vector<Row>* rows : {&scene.pinned_rows(), &scene.rows()}) {
    for (const Row& row : std::span(*rows).first(std::min(rows->size(), most_measured))) {
      if (row.key.kind == Kind::title) continue;
      widest = std::max(widest, (indent_of(row.key) + 0.7F) * line + width_of(label_of(scene, row.key)) +
                                    width_of(figure_of(scene, row.key)));
    }
  }
  return std::clamp(widest, 9 * line, 13.5F * line);
}

void paint_timeline(const Browser& browser, const Frame& frame, const Canvas& canvas, std::span<const Arrow> arrows,
                    std::optional<Range> dragged) {
  Painter(browser, frame, canvas).paint(arrows, dragged);
}

}  // namespace fusesim::viewer
