#include "fusesim/viewer/browser.hpp"

#include "fusesim/base/text.hpp"
#include "fusesim/traces/analysis/causes.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim::viewer {

void Browser::open(Runs runs) {
  clear_marks();
  scene.set_runs(std::move(runs));
  camera.set_bounds(scene.time());
  show_time(scene.work());
  if (const auto& usual = scene.runs().front()->usual_step; usual && scene.runs().size() == 1) show_step(*usual);
  scroll_by(0);
  search(std::string(query_));
}

Range Browser::time_of(const Selection& selection) const {
  return scene.runs()[selection.run]->timeline()[selection.slice].time().shifted(-scene.offset_ns(selection.run));
}

void Browser::fit() {
  const Range before = camera.time();
  if (measure_ || selection_) camera.show(measure_ ? measure_->time : time_of(*selection_));
  if (camera.time() == before) show_time(scene.work());
}

void Browser::show_time(Range time) {
  step_.reset();
  camera.show(time);
}

void Browser::show_step(const Step& step) {
  step_ = step.number;
  camera.show(step.time.shifted(-scene.offset_ns(0)));
}

void Browser::show_next_step(bool forward) {
  if (scene.runs().empty() || scene.runs().front()->steps.empty()) return;
  const Run& run = *scene.runs().front();
  const auto last = std::ssize(run.steps) - 1;
  const auto at = step_ ? std::ranges::find(run.steps, *step_) - run.steps.begin() : forward ? -1 : last + 1;
  show_step(step_numbered(run.trace, run.steps[std::clamp<ptrdiff_t>(at + (forward ? 1 : -1), 0, last)]));
}

void Browser::scroll_by(double lines) {
  const double hidden = height_of(scene.rows()) + height_of(scene.pinned_rows()) - viewport.height / viewport.line;
  viewport.scroll = std::clamp(viewport.scroll + lines, 0.0, std::max(hidden, 0.0));
}

void Browser::select(std::optional<Selection> selection) {
  // A graph's launch has an arrow to each of its kernels.
  constexpr size_t most_arrows = 200;
  selection_ = selection;
  arrows_.clear();
  if (!selection) return;
  measure_.reset();
  for (const Link& link : scene.runs()[selection->run]->timeline().links) {
    if (link.to == selection->slice || (link.from == selection->slice && arrows_.size() < most_arrows))
      arrows_.push_back(link);
  }
}

void Browser::go_to(Selection selection) {
  select(selection);
  const Row row = scene.reveal(selection.run, selection.slice);
  const double line = row.top + row.top_of(std::min<int>(scene.runs()[selection.run]->timeline()[selection.slice].depth,
                                                         row.strips - 1));
  const double room = viewport.height / viewport.line - height_of(scene.pinned_rows());
  if (!row.is_pinned && (line < viewport.scroll || line + 1 > viewport.scroll + room))
    scroll_by(line - room / 2 - viewport.scroll);
  const Range time = time_of(selection);
  const double middle = camera.place_of(time.begin + time.size() / 2);
  if (time.overlap(camera.time()).size() < 0) camera.pan(middle - 0.5);
  // Zoom in until the slice is wide enough to be drawn on its own.
  const double pixels = static_cast<double>(std::max<int64_t>(time.size(), 1)) / camera.length_ns() * viewport.width;
  if (pixels < 2 * viewport.narrowest() && viewport.width > 0)
    camera.zoom(viewport.line / pixels, camera.place_of(time.begin));
}

void Browser::step_back() {
  if (selection_) {
    if (const auto cause = last_cause(scene.runs()[selection_->run]->trace, selection_->slice))
      go_to({selection_->run, cause->from});
  } else if (!scene.runs().empty() && !scene.runs().front()->path.steps.empty()) {
    go_to({0, scene.runs().front()->path.steps.back().slice});
  }
}

void Browser::step_forward() {
  if (!selection_) return;
  if (const auto effect = first_effect(scene.runs()[selection_->run]->trace, selection_->slice))
    go_to({selection_->run, *effect});
}

void Browser::click(const PlacedRow& row, const ItemRect& rect) {
  const RowKey& key = row.row.key;
  const Range time = rect.item.time.shifted(-scene.offset_ns(key.run));
  if (rect.item.count > 1) {
    constexpr double closer = 10;
    camera.zoom(closer, camera.place_of(time.begin));
  } else if (key.kind == RowKey::Kind::track) {
    select(Selection{key.run, {key.rank, key.index, static_cast<int32_t>(rect.item.first)}});
  } else if (key.kind == RowKey::Kind::host) {
    select(Selection{key.run, scene.runs()[key.run]->ranks[key.rank].host_line[rect.item.first].frame});
  } else if (key.kind == RowKey::Kind::path) {
    go_to({key.run, scene.runs()[key.run]->path.steps[rect.item.first].slice});
  } else {
    measure(time);
  }
}

void Browser::measure(Range time) {
  Measure result{time};
  for (int run = 0; run < std::ssize(scene.runs()); ++run) {
    const Trace& trace = scene.runs()[run]->trace;
    const Range window = time.shifted(scene.offset_ns(run));
    Overlap mean;
    for (const std::vector<Phase>& phases : trace.phases) {
      std::ranges::transform(mean.state_ns, overlap_in(phases, window).state_ns, mean.state_ns.begin(), std::plus<>());
    }
    for (int64_t& sum : mean.state_ns) sum /= std::ssize(trace.phases);
    result.runs.push_back({mean, kernel_totals(trace, same_window(trace, window))});
  }
  select(std::nullopt);
  measure_ = std::move(result);
}

void Browser::clear_marks() {
  select(std::nullopt);
  measure_.reset();
}

void Browser::search(const std::string& text) {
  query_ = text;
  kernel_.reset();
  is_match_.clear();
  matches_.clear();
  if (trim(text).empty()) return;
  find([&](const Run& run, uint32_t name) { return fusesim::matches(lower_case(run.timeline().names[name]), text); });
}

void Browser::go_to_kernel(const KernelRow& kernel) {
  if (!has_found(kernel)) {
    search("");
    kernel_ = {kernel.name, kernel.activity};
    find([&](const Run& run, uint32_t name) { return run.labels[name] == kernel.name; });
    std::erase_if(matches_, [&](const Selection& match) {
      return match.run != 0 || scene.runs().front()->activity_of(match.slice) != kernel.activity;
    });
  }
  go_to_match(true);
}

void Browser::find(const std::function<bool(const Run&, uint32_t name)>& is_wanted) {
  for (int run = 0; run < std::ssize(scene.runs()); ++run) {
    const Timeline& timeline = scene.runs()[run]->timeline();
    std::vector<bool>& by_name = is_match_.emplace_back();
    for (uint32_t name = 0; name < timeline.names.size(); ++name)
      by_name.push_back(is_wanted(*scene.runs()[run], name));
    for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) {
      timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
        if (by_name[slice.name]) matches_.push_back({run, id});
      });
    }
  }
  std::ranges::stable_sort(matches_, {}, [&](const Selection& match) { return time_of(match).begin; });
}

void Browser::go_to_match(bool forward) {
  if (matches_.empty()) return;
  const auto count = std::ssize(matches_);
  auto at = selection_ ? std::ranges::find(matches_, *selection_) - matches_.begin() : count;
  if (at == count) {
    const auto start_of = [&](const Selection& match) { return time_of(match).begin; };
    at = std::ranges::lower_bound(matches_, camera.time().begin, {}, start_of) - matches_.begin() - (forward ? 1 : 0);
  }
  go_to(matches_[(at + count + (forward ? 1 : -1)) % count]);
}

}  // namespace fusesim::viewer
