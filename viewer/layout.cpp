#include "fusesim/viewer/layout.hpp"

#include <fmt/core.h>

namespace fusesim::viewer {
namespace {

using Kind = RowKey::Kind;

/// Pinned rows leave at least this share of the height to the others.
constexpr double least_scrolling_share = 0.3;

double pinned_lines(const Scene& scene, const Viewport& viewport) {
  return std::min(height_of(scene.pinned_rows()), (1 - least_scrolling_share) * viewport.height / viewport.line);
}

float top_of(const Scene& scene, const Viewport& viewport, const Row& row) {
  return static_cast<float>(viewport.line *
                            (row.top + (row.is_pinned ? 0 : pinned_lines(scene, viewport) - viewport.scroll)));
}

/// The room above a row's first strip.
float padding_of(const Row& row, const Viewport& viewport) {
  return static_cast<float>(row.height() - row.strips) / 2 * viewport.line;
}

class Placer {
 public:
  Placer(const Scene& scene, const Camera& camera, const Viewport& viewport, Frame& frame)
      : scene_(scene),
        camera_(camera),
        viewport_(viewport),
        frame_(frame),
        cell_ns_(std::max<int64_t>(std::llround(camera.length_ns() * viewport.narrowest() / viewport.width), 1)) {}

  void place(const Row& row) {
    const RowKey& key = row.key;
    const Run& run = *scene_.runs()[key.run];
    const float top = top_of(scene_, viewport_, row);
    PlacedRow placed{row, top, top + static_cast<float>(row.height()) * viewport_.line, {std::ssize(frame_.rects), 0}};
    const float first = top + padding_of(row, viewport_);
    if (key.kind == Kind::path) add(run.path_strip, key.run, first);
    if (key.kind == Kind::rank) add(run.ranks[key.rank].phases, key.run, first);
    if (key.kind == Kind::counter) add(run.ranks[key.rank].counters[key.index], key.run, first);
    for (int depth = 0; key.kind == Kind::track && depth < row.strips; ++depth) {
      add(run.ranks[key.rank].tracks[key.index][depth], key.run, first + static_cast<float>(depth) * viewport_.line);
    }
    placed.rects.end = std::ssize(frame_.rects);
    if (key.kind == Kind::track && communicates(frame_.rects_in(placed.rects)))
      add_marks(run, key, first, placed.rects);
    placed.marks = {placed.rects.end, std::ssize(frame_.rects)};
    frame_.rows.push_back(placed);
  }

 private:
  static bool communicates(std::span<const ItemRect> rects) {
    return std::ranges::any_of(rects, [](const ItemRect& rect) { return rect.item.shades[1] > 0; });
  }

  void add(const ItemStrip& strip, int run, float top) {
    if (top + viewport_.line < 0 || top > viewport_.height) return;
    const int64_t offset = scene_.offset_ns(run);
    // Clamp to just outside the view, since a float loses pixel precision far from it.
    const auto x_of = [&](int64_t time) {
      return static_cast<float>(
          std::clamp(camera_.place_of(time - offset) * viewport_.width, -8.0, viewport_.width + 8.0));
    };
    items_.clear();
    strip.collect(camera_.time().shifted(offset), cell_ns_, items_);
    for (const Item& item : items_) {
      const float left = x_of(item.time.begin);
      frame_.rects.push_back({left, std::max(x_of(item.time.end), left + 1), top, item});
    }
  }

  /// Adds a mark wherever the rank's exposed phases overlap communication on the track's first line.
  void add_marks(const Run& run, const RowKey& key, float top, Range slices) {
    const auto phases_from = std::ssize(frame_.rects);
    add(run.ranks[key.rank].phases, key.run, top);
    const std::vector<ItemRect> phases(frame_.rects.begin() + phases_from, frame_.rects.end());
    frame_.rects.resize(phases_from);
    auto phase = phases.begin();
    for (int64_t index = slices.begin; index < slices.end && frame_.rects[index].top == top; ++index) {
      const ItemRect slice = frame_.rects[index];
      while (phase != phases.end() && phase->item.time.end <= slice.item.time.begin) ++phase;
      for (auto each = phase;
           slice.item.shades[1] > 0 && each != phases.end() && each->item.time.begin < slice.item.time.end; ++each) {
        if (each->item.shades[2] + each->item.shades[3] > 0)
          frame_.rects.push_back(
              {std::max(slice.left, each->left), std::min(slice.right, each->right), top, each->item});
      }
    }
  }

  const Scene& scene_;
  const Camera& camera_;
  const Viewport& viewport_;
  Frame& frame_;
  int64_t cell_ns_;
  std::vector<Item> items_;
};

void add_ticks(const Camera& camera, const Viewport& viewport, std::vector<Tick>& ticks) {
  const double least_step = camera.length_ns() * 6 * viewport.line / viewport.width;
  int64_t step = 1;
  for (int turn = 0; static_cast<double>(step) < least_step; ++turn) step = turn % 3 == 1 ? step * 5 / 2 : step * 2;
  const Range time = camera.time();
  const int64_t largest = std::max(std::abs(time.begin), std::abs(time.end));
  const int unit = largest >= 2'000'000'000 ? 3 : largest >= 2'000'000 ? 2 : 1;
  const double unit_ns = std::pow(1000, unit);
  const int decimals =
      std::max(3 * unit - static_cast<int>(std::floor(std::log10(static_cast<double>(step)) + 1e-9)), 0);
  for (int64_t tick = time.begin / step * step; tick <= time.end; tick += step) {
    ticks.push_back({static_cast<float>(camera.place_of(tick) * viewport.width),
                     fmt::format("{:.{}f} {}", static_cast<double>(tick) / unit_ns, decimals,
                                 std::array{"ns", "us", "ms", "s"}.at(unit))});
  }
}

}  // namespace

void lay_out(const Scene& scene, const Camera& camera, const Viewport& viewport, Frame& frame) {
  frame.rows.clear();
  frame.rects.clear();
  frame.ticks.clear();
  frame.pinned_bottom = static_cast<float>(pinned_lines(scene, viewport)) * viewport.line;
  if (viewport.width < 1) return;
  Placer placer(scene, camera, viewport, frame);
  auto row = std::ranges::upper_bound(scene.rows(), viewport.scroll, {},
                                      [](const Row& each) { return each.top + each.height(); });
  for (; row != scene.rows().end() && top_of(scene, viewport, *row) < viewport.height; ++row) placer.place(*row);
  for (const Row& pinned : scene.pinned_rows()) {
    if (top_of(scene, viewport, pinned) < frame.pinned_bottom) placer.place(pinned);
  }
  add_ticks(camera, viewport, frame.ticks);
}

const PlacedRow* Frame::row_at(float y) const {
  const auto found = std::ranges::find_if(rows, [&](const PlacedRow& placed) {
    return placed.top <= y && y < placed.bottom && placed.row.is_pinned == (y < pinned_bottom);
  });
  return found == rows.end() ? nullptr : &*found;
}

const ItemRect* Frame::rect_at(float x, float y, const Viewport& viewport) const {
  const PlacedRow* row = row_at(y);
  const ItemRect* nearest = nullptr;
  float least = viewport.narrowest();
  for (const ItemRect& rect : rects_in(row == nullptr ? Range{} : row->rects)) {
    const float distance = std::max({rect.left - x, x - rect.right, 0.0F});
    if (y < rect.top || y >= rect.top + viewport.line || distance >= least) continue;
    nearest = &rect;
    least = distance;
  }
  return nearest;
}

float height_of(const Scene& scene, const Viewport& viewport, int run, SliceId id) {
  for (const RowKey key : {RowKey{Kind::track, run, id.rank, id.track}, RowKey{Kind::rank, run, id.rank}}) {
    for (const std::vector<Row>* rows : {&scene.pinned_rows(), &scene.rows()}) {
      const auto row = std::ranges::find(*rows, key, &Row::key);
      if (row == rows->end()) continue;
      const int depth = std::min<int>(scene.runs()[run]->timeline()[id].depth, row->strips - 1);
      return top_of(scene, viewport, *row) + padding_of(*row, viewport) +
             (static_cast<float>(depth) + 0.5F) * viewport.line;
    }
  }
  return 0;
}

}  // namespace fusesim::viewer
