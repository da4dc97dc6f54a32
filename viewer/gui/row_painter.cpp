#include "fusesim/viewer/gui/row_painter.hpp"

#include "fusesim/viewer/descriptions.hpp"

namespace fusesim::viewer {
namespace {

/// How much of its colour a dimmed item keeps.
constexpr float dimmed = 0.22F;
constexpr float least_lines_of_a_cut_label = 3.5F;

class RowPainter {
 public:
  RowPainter(const Browser& browser, const Frame& frame, const PlacedRow& placed, const Brush& brush)
      : browser_(browser),
        frame_(frame),
        placed_(placed),
        key_(placed.row.key),
        run_(*browser.scene.runs()[key_.run]),
        brush_(brush),
        inset_(placed.row.first < 1 ? 0 : brush.inset) {}

  void paint() const {
    if (key_.kind == RowKey::Kind::counter) {
      chart();
    } else {
      for (const ItemRect& rect : frame_.rects_in(placed_.rects)) item(rect);
      if (key_.kind == RowKey::Kind::track && !browser_.is_searching()) label_series();
    }
    for (const ItemRect& mark : frame_.rects_in(placed_.marks)) {
      const size_t longest = std::ranges::max_element(mark.item.ns) - mark.item.ns.begin();
      brush_.fill(mark.left, mark.top - 2 * inset_, mark.right, mark.top + inset_,
                  colour_of(mark.item.activities.at(longest)));
    }
    if (browser_.scene.light() != Light::all && key_.kind >= RowKey::Kind::rank) veil();
  }

 private:
  void item(const ItemRect& rect) const {
    const bool has_slices = key_.kind == RowKey::Kind::track || key_.kind == RowKey::Kind::host;
    if (rect.item.count > 1) return stack(rect, has_slices && browser_.is_searching() ? 2 * dimmed : 1);
    if (!has_slices) return phase(rect);
    slice(rect, key_.kind == RowKey::Kind::host
                    ? run_.ranks[key_.rank].host_line[rect.item.first].frame
                    : SliceId{key_.rank, key_.index, static_cast<int32_t>(rect.item.first)});
  }

  /// Draws folded items as a stack of bars, one for each activity, each as tall as its share of the time.
  void stack(const ItemRect& rect, float alpha) const {
    const Item& item = rect.item;
    std::array<size_t, 4> order{0, 1, 2, 3};
    std::ranges::sort(order, {}, [&](size_t place) {
      return std::pair(item.activities.at(place) == Activity::idle, item.activities.at(place));
    });
    const float top = rect.top + inset_;
    float bottom = rect.bottom - inset_;
    const float busy = item.busy_ns();
    if (busy <= 0)
      return brush_.fill(rect.left, top, rect.right, bottom, with_alpha(colour_of(item.activities[0]), 0.5F));
    // The more of the folded range is gaps, the narrower it is drawn. A paler colour would be that of another kind.
    const float right =
        rect.left + (rect.right - rect.left) * std::min(busy / static_cast<float>(item.time.size()), 1.0F);
    const float scale = (bottom - top) / busy;
    for (const size_t place : order) {
      const float height = scale * item.ns.at(place);
      if (height > 0)
        brush_.fill(rect.left, bottom - height, right, bottom, with_alpha(colour_of(item.activities.at(place)), alpha));
      bottom -= height;
    }
  }

  /// Writes the words if enough of them fits to be worth reading, and beneath them the length if there is room.
  void caption(const ItemRect& rect, std::string_view words, ImU32 colour, bool may_be_cut) const {
    const float left = std::max(rect.left, 0.0F) + 3 * brush_.inset;
    const float right = std::min(rect.right, browser_.viewport.width) - 2 * brush_.inset;
    const float height = rect.bottom - rect.top;
    if (height < ImGui::GetFontSize()) return;
    if (width_of(words) > right - left && (!may_be_cut || right - left <= least_lines_of_a_cut_label * brush_.line))
      return;
    const std::string length = duration_text(rect.item.time.size());
    const bool has_length = height > 2.3F * ImGui::GetFontSize() && width_of(length) < right - left;
    const float middle = rect.top + height / 2 - (has_length ? ImGui::GetFontSize() / 2 : 0);
    brush_.write(left, right, middle, colour, words);
    if (has_length) brush_.write(left, right, middle + ImGui::GetFontSize(), colour, length);
  }

  void phase(const ItemRect& rect) const {
    const Activity activity = rect.item.activities[0];
    brush_.fill(rect.left, rect.top + inset_, rect.right, rect.bottom - inset_, colour_of(activity));
    const char* words = key_.kind == RowKey::Kind::path
                            ? replay::path_part_names.at(static_cast<size_t>(run_.path.steps[rect.item.first].part))
                            : paint_of(activity).name;
    caption(rect, words, ink_on(activity), false);
  }

  void slice(const ItemRect& rect, SliceId id) const {
    const Slice& slice = run_.timeline()[id];
    const Activity activity = rect.item.activities[0];
    const bool stands_out = !browser_.is_searching() || browser_.is_match(key_.run, slice);
    const float alpha = stands_out ? 1 : dimmed;
    const float right = rect.right - rect.left > 4 * inset_ ? rect.right - 1 : rect.right;
    const float bottom = rect.bottom - inset_;
    brush_.fill(rect.left, rect.top + inset_, right, bottom, with_alpha(colour_of(activity), alpha));
    // A fused kernel has a foot in the colour of what else it does.
    if (slice.is_fused) {
      const Activity other = slice.kind == SliceKind::compute ? Activity::other_communication : Activity::other_compute;
      brush_.fill(rect.left, bottom - 3 * inset_, right, bottom, with_alpha(colour_of(other), alpha));
    }
    if (rect.right - rect.left > brush_.line / 2)
      caption(rect, caption_of(run_, id), stands_out ? ink_on(activity) : colours::faint_ink, true);
  }

  /// Writes one label across slices of one name that follow each other closely, and are too narrow for their own.
  void label_series() const {
    const std::span<const ItemRect> rects = frame_.rects_in(placed_.rects);
    const std::vector<Slice>& slices = run_.timeline().ranks[key_.rank].tracks[key_.index].slices;
    const auto breaks = [&](const ItemRect& first, const ItemRect& next) {
      return first.item.count > 1 || next.item.count > 1 || first.top != next.top ||
             next.left - first.right > brush_.line / 4 ||
             slices[first.item.first].name != slices[next.item.first].name ||
             std::max(first.right - first.left, next.right - next.left) > least_lines_of_a_cut_label * brush_.line;
    };
    for (auto first = rects.begin(); first != rects.end();) {
      const auto last = std::min(std::adjacent_find(first, rects.end(), breaks), rects.end() - 1);
      if (last != first && !is_a_pass(first->item.activities[0])) series({first, last + 1});
      first = last + 1;
    }
  }

  void series(std::span<const ItemRect> rects) const {
    const ItemRect& first = rects.front();
    const std::string name = caption_of(run_, {key_.rank, key_.index, static_cast<int32_t>(first.item.first)});
    const float start = std::max(first.left, 0.0F);
    const float left = (start + std::min(rects.back().right, browser_.viewport.width) - width_of(name)) / 2;
    const float right = left + width_of(name);
    const float middle = (first.top + first.bottom) / 2;
    const auto has_its_own = [&](const ItemRect& rect) {
      return width_of(name) + 5 * inset_ <= rect.right - rect.left;
    };
    if (left < start + 2 * inset_ || std::ranges::any_of(rects, has_its_own)) return;
    const Activity activity = first.item.activities[0];
    brush_.fill(left, middle - ImGui::GetFontSize() / 2, right, middle + ImGui::GetFontSize() / 2, colour_of(activity));
    brush_.write(left, right, middle, ink_on(activity), name);
  }

  /// Draws a counter as an area under a line, and its limit as a rule.
  void chart() const {
    const CounterStrip& counter = run_.ranks[key_.rank].counters[key_.index];
    const float top = placed_.top + 3 * inset_;
    const float bottom = placed_.bottom - 3 * inset_;
    const float width = browser_.viewport.width;
    brush_.fill(0, bottom, width, bottom + inset_, colours::quiet);
    for (const ItemRect& rect : frame_.rects_in(placed_.rects)) {
      const float y = bottom - (bottom - top) * rect.item.busy_ns() / static_cast<float>(rect.item.time.size());
      brush_.fill(rect.left, y, rect.right, bottom, colours::chart_area);
      brush_.fill(rect.left, y - inset_, rect.right, y + inset_, colours::chart_line);
    }
    if (!counter.is_memory() || counter.limit <= 0) return;
    const float y = bottom - (bottom - top) * static_cast<float>(counter.limit / std::max(counter.peak, counter.limit));
    brush_.fill(0, y - inset_, width, y, counter.peak > counter.limit ? colours::warning : colours::rule);
  }

  /// Covers the row with paper, but for its lit times. Folded ones shine through by their share.
  void veil() const {
    const auto cover = [&](float left, float right, float strength) {
      if (std::round(right) > std::round(left) && strength > 0)
        brush_.fill(left, placed_.top, right, placed_.bottom, with_alpha(colours::paper, strength * (1 - dimmed)));
    };
    float reached = 0;
    for (const ItemRect& lit : frame_.rects_in(placed_.lit)) {
      cover(reached, lit.left, 1);
      const float share = lit.item.busy_ns() / static_cast<float>(std::max<int64_t>(lit.item.time.size(), 1));
      cover(std::max(reached, lit.left), lit.right, (1 - share) / 2);
      reached = std::max(reached, lit.right);
      // The path is also underlined, since it runs through idle time too.
      if (browser_.scene.light() == Light::critical_path)
        brush_.fill(lit.left, placed_.bottom - 2 * brush_.inset, lit.right, placed_.bottom, colours::ink);
    }
    cover(reached, browser_.viewport.width, 1);
  }

  const Browser& browser_;
  const Frame& frame_;
  const PlacedRow& placed_;
  const RowKey& key_;
  const Run& run_;
  const Brush& brush_;
  float inset_;
};

}  // namespace

void paint_row(const Browser& browser, const Frame& frame, const PlacedRow& placed, const Brush& brush) {
  RowPainter(browser, frame, placed, brush).paint();
}

}  // namespace fusesim::viewer
