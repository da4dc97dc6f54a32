#include "fusesim/viewer/arrows.hpp"

#include "fusesim/traces/analysis/host_ops.hpp"

namespace fusesim::viewer {
namespace {

/// More slices than this in view are not even looked at, so that a frame's cost stays bounded.
constexpr int64_t most_slices_with_arrows = 600;

Arrow arrow_between(const Scene& scene, const Camera& camera, const Viewport& viewport, int run, const Link& link,
                    Range time) {
  const auto x_of = [&](int64_t ns) {
    return static_cast<float>(std::clamp(camera.place_of(ns - scene.offset_ns(run)), -1.0, 2.0)) * viewport.width;
  };
  const Band from = band_of(scene, viewport, run, link.from);
  const Band to = band_of(scene, viewport, run, link.to);
  // An arrow joins the edges that face each other, and so keeps clear of the labels.
  const auto y_of = [&](Band band, Band other) {
    const float inside = std::min(viewport.line / 5, (band.bottom - band.top) / 2);
    return std::clamp(other.top < band.top ? band.top + inside : band.bottom - inside, -viewport.line,
                      viewport.height + viewport.line);
  };
  return {x_of(time.begin), y_of(from, to), x_of(time.end), y_of(to, from), link.kind};
}

bool is_a_stream(const Scene& scene, const RowKey& key) {
  return key.kind == RowKey::Kind::track &&
         scene.runs()[key.run]->timeline().ranks[key.rank].tracks[key.index].on_device;
}

/// The links to the slices of an item, which are the next ones at its depth.
void add_links_to(const Timeline& timeline, const RowKey& row, const Item& item, std::vector<Link>& links) {
  SliceId id{row.rank, row.index, static_cast<int32_t>(item.first)};
  const int depth = timeline[id].depth;
  for (uint32_t left = item.count; left > 0; ++id.slice) {
    if (timeline[id].depth != depth) continue;
    std::ranges::copy(links_to(timeline, id), std::back_inserter(links));
    --left;
  }
}

}  // namespace

Arrow arrow_of(const Scene& scene, const Camera& camera, const Viewport& viewport, int run, const Link& link) {
  const Trace& trace = scene.runs()[run]->trace;
  const Slice& from = trace.timeline[link.from];
  const Slice& to = trace.timeline[link.to];
  const int64_t arrives = link.kind == Link::Kind::release
                              ? to.end_ns
                              : to.start_ns + (link.kind == Link::Kind::peer ? trace.waiting_ns(link.to) : 0);
  const int64_t leaves = link.kind == Link::Kind::peer ? from.start_ns : std::min(from.end_ns, arrives);
  return arrow_between(scene, camera, viewport, run, link, {leaves, arrives});
}

std::vector<Arrow> arrows_in_view(const Scene& scene, const Camera& camera, const Viewport& viewport,
                                  const Frame& frame) {
  const auto is_in_view = [&](float x, float y) {
    return x >= 0 && x <= viewport.width && y >= 0 && y <= viewport.height;
  };
  std::vector<Arrow> arrows;
  std::vector<Link> links;
  int64_t slices = 0;
  for (const PlacedRow& placed : frame.rows) {
    const RowKey& key = placed.row.key;
    if (!is_a_stream(scene, key)) continue;
    links.clear();
    for (const ItemRect& rect : frame.rects_in(placed.rects)) {
      slices += rect.item.count;
      if (slices > most_slices_with_arrows) return {};
      add_links_to(scene.runs()[key.run]->timeline(), key, rect.item, links);
    }
    for (const Link& link : links) {
      const Arrow arrow = arrow_of(scene, camera, viewport, key.run, link);
      const bool is_legible = scene.row_of(key.run, link.from).first >= 1 &&
                              std::hypot(arrow.to_x - arrow.from_x, arrow.to_y - arrow.from_y) > viewport.line / 3;
      if (is_legible && is_in_view(arrow.from_x, arrow.from_y) && is_in_view(arrow.to_x, arrow.to_y))
        arrows.push_back(arrow);
    }
  }
  // Arrows can be followed if they are on average a line apart.
  if (static_cast<float>(arrows.size()) * viewport.line > viewport.width) arrows.clear();
  return arrows;
}

std::vector<Arrow> path_arrows(const Scene& scene, const Camera& camera, const Viewport& viewport, int run) {
  const std::vector<PathStep>& steps = scene.runs()[run]->path.steps;
  const Range time = camera.time().shifted(scene.offset_ns(run));
  const auto first =
      std::ranges::lower_bound(steps, time.begin, {}, [](const PathStep& step) { return step.time.end; });
  const auto last = std::ranges::upper_bound(steps, time.end, {}, [](const PathStep& step) { return step.time.begin; });
  std::vector<Arrow> arrows;
  for (auto step = first; last - first <= most_slices_with_arrows && last - step > 1; ++step) {
    const PathStep& next = step[1];
    if (&scene.row_of(run, step->slice) == &scene.row_of(run, next.slice)) continue;
    const int64_t arrives = next.part == PathStep::Part::latency ? next.time.end : next.time.begin;
    arrows.push_back(arrow_between(scene, camera, viewport, run, {step->slice, next.slice}, {step->time.end, arrives}));
  }
  return arrows;
}

}  // namespace fusesim::viewer
