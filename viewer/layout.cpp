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

Band band_in(const Scene& scene, const Viewport& viewport, const Row& row, int depth) {
  const float top = top_of(scene, viewport, row) + static_cast<float>(row.top_of(depth)) * viewport.line;
  return {top, top + static_cast<float>(row.height_of(depth)) * viewport.line};
}

/// The strip of the times that stay bright in a row; null if nothing does.
const ItemStrip* lit_strip(const Scene& scene, const RowKey& key) {
  if (scene.light() == Light::all || key.kind < Kind::rank || key.kind == Kind::counter) return nullptr;
  const Run& run = *scene.runs()[key.run];
  const LitStrips& lit = scene.light() == Light::exposed ? run.ranks[key.rank].exposed : run.ranks[key.rank].on_path;
  if (key.kind == Kind::rank) return &lit.rank;
  const bool is_stream = key.kind == Kind::track && run.timeline().ranks[key.rank].tracks[key.index].on_device;
  return is_stream ? &lit.tracks[key.index] : &lit.host;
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
    const Band first = band_in(scene_, viewport_, row, 0);
    if (key.kind == Kind::path) add(run.path_strip, key.run, first);
    if (key.kind == Kind::rank) add(run.ranks[key.rank].phases, key.run, first);
    if (key.kind == Kind::host) add(run.ranks[key.rank].host, key.run, first);
    if (key.kind == Kind::counter) add(run.ranks[key.rank].counters[key.index].values, key.run, first);
    for (int depth = 0; key.kind == Kind::track && depth < row.strips; ++depth)
      add(run.ranks[key.rank].tracks[key.index][depth], key.run, band_in(scene_, viewport_, row, depth));
    placed.rects.end = std::ssize(frame_.rects);
    if (key.kind == Kind::track) add(run.ranks[key.rank].exposed.tracks[key.index], key.run, first);
    placed.marks = {placed.rects.end, std::ssize(frame_.rects)};
    if (const ItemStrip* lit = lit_strip(scene_, key)) add(*lit, key.run, {placed.top, placed.bottom});
    placed.lit = {placed.marks.end, std::ssize(frame_.rects)};
    frame_.rows.push_back(placed);
  }

 private:
  void add(const ItemStrip& strip, int run, Band band) {
    if (band.bottom < 0 || band.top > viewport_.height) return;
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
      frame_.rects.push_back({left, std::max(x_of(item.time.end), left + 1), band.top, band.bottom, item});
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
    if (y < rect.top || y >= rect.bottom || distance >= least) continue;
    nearest = &rect;
    least = distance;
  }
  return nearest;
}

Band band_of(const Scene& scene, const Viewport& viewport, int run, SliceId id) {
  const Row& row = scene.row_of(run, id);
  return band_in(scene, viewport, row, std::min<int>(scene.runs()[run]->timeline()[id].depth, row.strips - 1));
}

}  // namespace fusesim::viewer
