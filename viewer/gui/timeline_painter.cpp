#include "fusesim/viewer/gui/timeline_painter.hpp"

#include <fmt/core.h>

#include "fusesim/viewer/descriptions.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

using Kind = RowKey::Kind;

constexpr float dimmed = 0.25F;
constexpr ptrdiff_t most_path_arrows = 300;
constexpr ptrdiff_t most_match_ticks = 4000;

class Painter {
 public:
  Painter(const Browser& browser, const Frame& frame, const Canvas& canvas)
      : browser_(browser),
        scene_(browser.scene),
        frame_(frame),
        canvas_(canvas),
        list_(*ImGui::GetWindowDrawList()),
        line_(browser.viewport.line),
        width_(browser.viewport.width),
        height_(browser.viewport.height),
        inset_(std::round(line_ / 16)) {}

  void paint(std::optional<Range> dragged) {
    ruler();
    for (const PlacedRow& placed : frame_.rows) {
      const float top = placed.row.is_pinned ? 0 : frame_.pinned_bottom;
      const float bottom = placed.row.is_pinned ? frame_.pinned_bottom : height_;
      clipped(names_left(), top, width_, bottom, [&] { label(placed); });
      clipped(0, top, width_, bottom, [&] { contents(placed); });
    }
    if (frame_.pinned_bottom > 0)
      fill(names_left(), frame_.pinned_bottom - inset_, width_, frame_.pinned_bottom, colours::faint_ink);
    fill(-inset_, -line_, 0, height_, colours::host);
    clipped(0, -line_, width_, height_, [&] { overlays(dragged); });
    scroll_bar();
  }

 private:
  ImVec2 at(float x, float y) const { return {canvas_.origin.x + x, canvas_.origin.y + y}; }
  float names_left() const { return canvas_.corner.x - canvas_.origin.x; }
  float text_top(float top) const { return top + (line_ - ImGui::GetFontSize()) / 2; }
  float x_of(int64_t scene_ns) const {
    return static_cast<float>(std::clamp(browser_.camera.place_of(scene_ns), -1.0, 2.0)) * width_;
  }

  void fill(float left, float top, float right, float bottom, ImU32 colour) {
    list_.AddRectFilled(at(std::round(left), std::round(top)),
                        at(std::max(std::round(right), std::round(left) + 1), std::round(bottom)), colour);
  }

  template <typename Paint>
  void clipped(float left, float top, float right, float bottom, const Paint& paint) {
    list_.PushClipRect(at(left, top), at(right, bottom), true);
    paint();
    list_.PopClipRect();
  }

  void ruler() {
    clipped(0, -line_, width_, height_, [&] {
      for (const Tick& tick : frame_.ticks) {
        fill(tick.x, -line_, tick.x + 1, height_, colours::band);
        fill(tick.x, -line_, tick.x + 1, 0, colours::host);
        if (tick.x >= 0)
          draw_text(list_, at(tick.x + 4 * inset_, text_top(-line_)), colours::faint_ink, tick.label, at(width_, 0).x);
      }
    });
    fill(names_left(), -inset_, width_, 0, colours::host);
  }

  void label(const PlacedRow& placed) {
    const RowKey& key = placed.row.key;
    const bool is_head = key.kind == Kind::rank || key.kind == Kind::path;
    if (is_head) fill(names_left(), placed.top + inset_, width_, placed.bottom - inset_, colours::band);
    float top =
        placed.top + (static_cast<float>(placed.row.height()) - static_cast<float>(placed.row.strips)) * line_ / 2;
    // A tall track keeps its name in view.
    if (!placed.row.is_pinned) top = std::max(top, std::min(frame_.pinned_bottom, placed.bottom - 1.3F * line_));
    const float left = names_left() + line_ * (is_head ? 0.9F : 1.5F);
    const bool folds =
        key.kind == Kind::rank || key.kind == Kind::more ||
        (key.kind == Kind::track && scene_.runs()[key.run]->ranks[key.rank].tracks[key.index].size() > 1);
    if (folds) triangle(at(left - line_ * 0.45F, top + line_ / 2), placed.row.is_open);
    float right = -4 * inset_;
    if (key.kind == Kind::rank) {
      const int64_t exposed = scene_.runs()[key.run]->ranks[key.rank].figures.overlap.exposed_ns();
      const std::string figure = exposed > 0 ? duration_text(exposed) : "";
      draw_text(list_, at(right - width_of(figure), text_top(top)), colours::exposed, figure, at(0, 0).x);
      right -= width_of(figure) + line_ / 4;
    }
    draw_text(list_, at(left, text_top(top)), is_head ? colours::ink : colours::faint_ink, scene_.name_of(key),
              at(right, 0).x);
  }

  void triangle(ImVec2 centre, bool points_down) {
    const float size = line_ / 5;
    const auto corner = [&](float along, float across) {
      return points_down ? ImVec2{centre.x - across * size, centre.y + along * size}
                         : ImVec2{centre.x + along * size, centre.y + across * size};
    };
    list_.AddTriangleFilled(corner(-0.7F, -1), corner(0.9F, 0), corner(-0.7F, 1), colours::faint_ink);
  }

  void contents(const PlacedRow& placed) {
    const RowKey& key = placed.row.key;
    const Run& run = *scene_.runs()[key.run];
    for (const ItemRect& rect : frame_.rects_in(placed.rects)) {
      if (key.kind == Kind::counter) {
        stack(rect, {with_alpha(colours::accent, 0.55F)}, 1, false);
      } else if (key.kind == Kind::track) {
        slice(run, key, rect);
      } else {
        summary(run, key, rect);
      }
    }
    for (const ItemRect& rect : frame_.rects_in(placed.marks)) {
      fill(rect.left, rect.top - inset_, rect.right, rect.top + 3 * inset_,
           rect.item.shades[3] > rect.item.shades[2] ? colours::late_peer : colours::exposed);
    }
  }

  /// Draws folded items as a stack of bars, one for each shade, each as tall as its share.
  void stack(const ItemRect& rect, const std::array<ImU32, 4>& shades, float alpha, bool fills_the_line) {
    const auto& parts = rect.item.shades;
    const float sum = parts[0] + parts[1] + parts[2] + parts[3];
    const auto length = static_cast<float>(rect.item.time.size());
    if (sum <= 0)
      return fill(rect.left, rect.top + inset_, rect.right, rect.top + line_ - inset_,
                  with_alpha(shades[0], alpha / 2));
    // The more of the folded range is gaps, the paler it is drawn.
    if (fills_the_line) alpha *= 0.45F + 0.55F * sum / length;
    float bottom = rect.top + line_ - inset_;
    for (size_t shade = parts.size(); shade-- > 0;) {
      if (parts.at(shade) <= 0) continue;
      const float top =
          bottom - std::max((line_ - 2 * inset_) * parts.at(shade) / (fills_the_line ? sum : length), 1.0F);
      fill(rect.left, top, rect.right, bottom, fills_the_line ? with_alpha(shades.at(shade), alpha) : shades.at(shade));
      bottom = top;
    }
  }

  void caption(const ItemRect& rect, std::string_view words, ImU32 colour) {
    const float left = std::max(rect.left, 0.0F) + 3 * inset_;
    if (rect.right - left > 1.2F * line_)
      draw_text(list_, at(left, text_top(rect.top)), colour, words, at(rect.right - 2 * inset_, 0).x);
  }

  void summary(const Run& run, const RowKey& key, const ItemRect& rect) {
    const bool is_path = key.kind == Kind::path;
    if (rect.item.count > 1) {
      return stack(rect,
                   {colours::compute, is_path ? colours::communication : colours::overlapped,
                    is_path ? colours::host : colours::exposed, colours::late_peer},
                   1, true);
    }
    const State state = is_path ? State::compute : run.trace.phases[key.rank][rect.item.first].state;
    const ImU32 colour = is_path ? colour_of(run.path.steps[rect.item.first].part) : colour_of(state);
    fill(rect.left, rect.top + inset_, rect.right, rect.top + line_ - inset_, colour);
    const std::string_view words = is_path
                                       ? path_part_names.at(static_cast<size_t>(run.path.steps[rect.item.first].part))
                                   : state == State::compute ? ""
                                                             : name_of(state).text;
    const bool is_dark = colour == colours::exposed || colour == colours::overlapped || colour == colours::faint_ink;
    if (width_of(words) < rect.right - rect.left - 6 * inset_)
      caption(rect, words, is_dark ? colours::paper : colours::ink);
  }

  void slice(const Run& run, const RowKey& key, const ItemRect& rect) {
    const SliceId id{key.rank, key.index, static_cast<int32_t>(rect.item.first)};
    const Slice& slice = run.timeline()[id];
    if (rect.item.count > 1) {
      const ImU32 other = run.timeline().track_of(id).on_device ? colours::compute : colours::host;
      return stack(rect, {other, colours::communication, colours::memory},
                   browser_.is_searching() || browser_.shows_path() ? 2 * dimmed : 1, true);
    }
    const bool is_on_path = browser_.shows_path() && run.on_path.contains(id);
    const bool stands_out =
        browser_.is_searching() ? browser_.is_match(key.run, slice) : is_on_path || !browser_.shows_path();
    const float alpha = stands_out ? 1 : 1.6F * dimmed;
    const float right = rect.right - rect.left > 3 * inset_ ? rect.right - 1 : rect.right;
    // A wait for a peer is paler than a transfer, and host ops differ a little by name, so that nesting shows.
    const bool waits =
        run.timeline().is_own && slice.kind == SliceKind::communication && run.labels[slice.name].starts_with("wait");
    const float strength = waits                           ? 0.5F
                           : slice.kind == SliceKind::host ? 0.55F + 0.15F * static_cast<float>(slice.name % 4)
                                                           : 1;
    fill(rect.left, rect.top + inset_, right, rect.top + line_ - inset_,
         with_alpha(slice.is_fused ? colours::compute : colour_of(slice.kind), alpha * strength));
    if (slice.is_fused)
      fill(rect.left, rect.top + line_ / 2, right, rect.top + line_ - inset_,
           with_alpha(colours::communication, alpha));
    if (is_on_path)
      list_.AddRect(at(rect.left, rect.top + inset_), at(rect.right, rect.top + line_ - inset_), colours::ink, 0, 0,
                    inset_);
    caption(rect, run.labels[slice.name], stands_out ? colours::ink : colours::faint_ink);
  }

  ImVec2 point_on(int run, SliceId id, int64_t time_ns) const {
    return at(x_of(time_ns - scene_.offset_ns(run)),
              std::clamp(height_of(scene_, browser_.viewport, run, id), -line_, height_ + line_));
  }

  void arrow(ImVec2 from, ImVec2 to, ImU32 colour) {
    const float bend = std::clamp(std::abs(to.x - from.x) / 2, line_, 3 * line_);
    const float head = line_ / 4;
    list_.AddCircleFilled(from, head / 2, colour);
    list_.AddBezierCubic(from, {from.x + bend, from.y}, {to.x - bend, to.y}, {to.x - head, to.y}, colour,
                         1.5F * inset_);
    list_.AddTriangleFilled(to, {to.x - 1.5F * head, to.y + head * 0.8F}, {to.x - 1.5F * head, to.y - head * 0.8F},
                            colour);
  }

  void arrow(int run, const Link& link) {
    const Trace& trace = scene_.runs()[run]->trace;
    const Slice& from = trace.timeline[link.from];
    const Slice& to = trace.timeline[link.to];
    const int64_t arrives = link.kind == Link::Kind::release
                                ? to.end_ns
                                : to.start_ns + (link.kind == Link::Kind::peer ? trace.waiting_ns(link.to) : 0);
    const int64_t leaves = link.kind == Link::Kind::peer ? from.start_ns : std::min(from.end_ns, arrives);
    arrow(point_on(run, link.from, leaves), point_on(run, link.to, arrives),
          link.kind == Link::Kind::inferred ? colours::faint_ink : colours::ink);
  }

  /// Draws a line wherever the critical path changes track, unless too many steps are in view.
  void path_arrows(int run) {
    const std::vector<PathStep>& steps = scene_.runs()[run]->path.steps;
    const Range time = browser_.camera.time().shifted(scene_.offset_ns(run));
    const auto first =
        std::ranges::lower_bound(steps, time.begin, {}, [](const PathStep& step) { return step.time.end; });
    const auto last =
        std::ranges::upper_bound(steps, time.end, {}, [](const PathStep& step) { return step.time.begin; });
    for (auto step = first; last - first <= most_path_arrows && step + 1 < last; ++step) {
      const SliceId next = step[1].slice;
      if (step->slice.rank == next.rank && step->slice.track == next.track) continue;
      const int64_t arrives = step[1].part == PathStep::Part::latency ? step[1].time.end : step[1].time.begin;
      list_.AddLine(point_on(run, step->slice, step->time.end), point_on(run, next, arrives), colours::ink,
                    1.5F * inset_);
    }
  }

  void match_ticks() {
    const std::vector<Selection>& matches = browser_.matches();
    const auto start_of = [&](const Selection& match) { return browser_.time_of(match).begin; };
    const auto first = std::ranges::lower_bound(matches, browser_.camera.time().begin, {}, start_of);
    const auto count = std::ranges::upper_bound(matches, browser_.camera.time().end, {}, start_of) - first;
    for (ptrdiff_t index = 0; index < count; index += count / most_match_ticks + 1) {
      fill(x_of(start_of(first[index])), -line_ / 4, x_of(start_of(first[index])) + 2 * inset_, 0, colours::accent);
    }
  }

  void range(Range time) {
    const float left = x_of(time.begin);
    const float right = x_of(time.end);
    fill(left, 0, right, height_, with_alpha(colours::accent, 0.12F));
    for (const float edge : {left, right}) fill(edge, -line_, edge + inset_, height_, colours::accent);
    const std::string length = duration_text(time.size());
    const float start = (std::max(left, 0.0F) + std::min(right, width_) - width_of(length)) / 2;
    fill(std::min(left, start - 4), -line_, std::max(right, start + width_of(length) + 4), 0, colours::accent);
    draw_text(list_, at(start, text_top(-line_)), colours::paper, length, at(width_, 0).x);
  }

  void overlays(std::optional<Range> dragged) {
    for (int run = 0; browser_.shows_path() && run < std::ssize(scene_.runs()); ++run)
      clipped(0, 0, width_, height_, [&] { path_arrows(run); });
    match_ticks();
    if (dragged || browser_.measure()) range(dragged ? *dragged : browser_.measure()->time);
    if (!browser_.selection()) return;
    const Selection& selection = *browser_.selection();
    const Range time = browser_.time_of(selection);
    const float middle = height_of(scene_, browser_.viewport, selection.run, selection.slice);
    clipped(0, 0, width_, height_, [&] {
      list_.AddRect(at(x_of(time.begin) - inset_, middle - line_ / 2), at(x_of(time.end) + inset_, middle + line_ / 2),
                    colours::ink, 0, 0, 2 * inset_);
      for (const Link& link : browser_.arrows()) arrow(selection.run, link);
    });
  }

  void scroll_bar() {
    const double room = (height_ - frame_.pinned_bottom) / line_;
    const double all = height_of(scene_.rows());
    if (all <= room) return;
    const auto y_of = [&](double lines) {
      return frame_.pinned_bottom + static_cast<float>(lines / all * room) * line_;
    };
    const float top = y_of(browser_.viewport.scroll);
    fill(width_ + 2 * inset_, top, width_ + line_ / 2, std::max(y_of(browser_.viewport.scroll + room), top + line_ / 2),
         colours::host);
  }

  const Browser& browser_;
  const Scene& scene_;
  const Frame& frame_;
  const Canvas& canvas_;
  ImDrawList& list_;
  float line_;
  float width_;
  float height_;
  float inset_;  ///< About a pixel at the usual size.
};

}  // namespace

void paint_timeline(const Browser& browser, const Frame& frame, const Canvas& canvas, std::optional<Range> dragged) {
  Painter(browser, frame, canvas).paint(dragged);
}

}  // namespace fusesim::viewer
