#include "fusesim/viewer/scene.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace fusesim::viewer {
namespace {

using Kind = RowKey::Kind;

// The heights of a busy stream and of a closed rank, in lines. Closed ranks shrink to a pixel, which still shows a
// straggler, before a stream gives up its usual height.
constexpr double usual_stretch = 2;
constexpr double most_stretch = 8;
constexpr double least_closed_rank = 0.05;
// Rows beyond these would not fit anyway, and are then left tall enough to point at.
constexpr size_t most_rows_to_fit = 300;
constexpr double scrolling_closed_rank = 0.25;

bool is_busy(const RankStrips& rank, int track) {
  constexpr int64_t busiest_over_least = 25;
  return busiest_over_least * rank.work_ns[track] >= std::ranges::max(rank.work_ns);
}

/// The largest value in a range for which `fits` holds, or else the least.
double largest_that(double least, double most, const std::function<bool(double)>& fits) {
  constexpr int halvings = 12;
  if (fits(most)) return most;
  for (int turn = 0; turn < halvings; ++turn) {
    const double middle = (least + most) / 2;
    (fits(middle) ? least : most) = middle;
  }
  return least;
}

}  // namespace

double height_of(const std::vector<Row>& rows) { return rows.empty() ? 0 : rows.back().top + rows.back().height(); }

void Scene::set_runs(Runs runs) {
  runs_ = std::move(runs);
  choose_opening();
}

void Scene::set_room(double lines) {
  if (std::exchange(room_, lines) != lines) choose_opening();
}

Range Scene::joint(Range Trace::*range) const {
  Range all;
  for (int run = 0; run < std::ssize(runs_); ++run) {
    const Range own = (runs_[run]->trace.*range).shifted(-offset_ns(run));
    all = run == 0 ? own : Range{std::min(all.begin, own.begin), std::max(all.end, own.end)};
  }
  return all;
}

const Row& Scene::row_of(int run, SliceId id) const {
  RowKey key{Kind::track, run, id.rank, id.track};
  if (!places_.contains(key) && is_folded_away(key)) key = {Kind::host, run, id.rank};
  if (!places_.contains(key)) key = {Kind::rank, run, id.rank};
  return (pinned_.contains(key) ? pinned_rows_ : rows_)[places_.at(key)];
}

std::string Scene::name_of(const RowKey& key) const {
  const Run& run = *runs_[key.run];
  if (key.kind == Kind::path) return letter_of(key.run) + "critical path";
  if (key.kind == Kind::title) return letter_of(key.run) + run.timeline().shareable_title();
  if (key.kind == Kind::host) return run.ranks[key.rank].host_line.empty() ? "more" : "host";
  const RankTimeline& rank = run.timeline().ranks[key.rank];
  if (key.kind == Kind::rank) return letter_of(key.run) + rank.name;
  const std::string& name =
      key.kind == Kind::track ? rank.tracks[key.index].name : run.ranks[key.rank].counters[key.index].name;
  return pinned_.contains(key) ? fmt::format("{}rank {}: {}", letter_of(key.run), rank.rank, name) : name;
}

bool Scene::is_open(const RowKey& key) const {
  if (const auto chosen = opened_.find(key); chosen != opened_.end()) return chosen->second;
  const Run& run = *runs_[key.run];
  // A trace of a host alone has nothing else to show.
  if (key.kind == Kind::host) return run.kernel_table.empty();
  if (key.kind != Kind::rank || key.rank == 0 || opening_ == Opening::all) return true;
  const std::optional<replay::Verdict>& verdict = run.diagnosis.verdict;
  return opening_ == Opening::first_and_late && verdict && verdict->late_rank == run.timeline().ranks[key.rank].rank;
}

bool Scene::is_folded_away(const RowKey& key) const {
  if (key.kind != Kind::track && key.kind != Kind::counter) return false;
  const Timeline& timeline = runs_[key.run]->timeline();
  const RankStrips& rank = runs_[key.run]->ranks[key.rank];
  const bool is_a_model = timeline.is_own && std::ranges::any_of(rank.counters, &CounterStrip::is_memory);
  if (timeline.is_own && !is_a_model) return false;
  if (key.kind == Kind::counter) return !is_a_model || !rank.counters[key.index].is_memory();
  const Track& track = timeline.ranks[key.rank].tracks[key.index];
  if (!is_a_model) return !track.on_device;
  // A pipeline shows little of each stage, so that all of them fit.
  if (track.name == "passes") return track.slices.size() == 1;
  return timeline.simulation.contains("pipeline_ranks") ? !is_busy(rank, key.index) : track.name == "host";
}

/// How much of the spare room a row takes, relative to a busy stream.
double Scene::stretchiness_of(const RowKey& key) const {
  if (key.kind == Kind::path || key.kind == Kind::title || is_folded_away(key)) return 0;
  const RankStrips& rank = runs_[key.run]->ranks[key.rank];
  if (key.kind == Kind::counter) return rank.counters[key.index].is_memory() ? 1.5 : 0.4;
  if (key.kind == Kind::track) return is_busy(rank, key.index) ? 1 : 0;

  return 0.4;
}

void Scene::add_row(const RowKey& key, bool is_visible) {
  Row row{key, is_open(key), key.kind == Kind::path || pinned_.contains(key)};
  if (!is_visible && !row.is_pinned) return;
  if (key.kind == Kind::track && row.is_open)
    row.strips = static_cast<int>(runs_[key.run]->ranks[key.rank].tracks[key.index].size());
  (row.is_pinned ? pinned_rows_ : rows_).push_back(row);
}

void Scene::add_rank(int run, int rank) {
  const RankStrips& strips = runs_[run]->ranks[rank];
  std::vector<RowKey> keys;
  keys.reserve(strips.tracks.size() + strips.counters.size());
  for (int index = 0; index < std::ssize(strips.tracks); ++index) keys.push_back({Kind::track, run, rank, index});
  for (int index = 0; index < std::ssize(strips.counters); ++index) keys.push_back({Kind::counter, run, rank, index});
  const auto folded_away =
      std::stable_partition(keys.begin(), keys.end(), [&](const RowKey& key) { return !is_folded_away(key); });
  add_row({Kind::rank, run, rank}, true);
  bool is_visible = is_open({Kind::rank, run, rank});
  for (auto key = keys.begin(); key != keys.end(); ++key) {
    if (key == folded_away) {
      add_row({Kind::host, run, rank}, is_visible);
      is_visible = is_visible && is_open({Kind::host, run, rank});
    }
    add_row(*key, is_visible);
  }
}

void Scene::list_rows() {
  rows_.clear();
  pinned_rows_.clear();
  for (int run = 0; light_ == Light::critical_path && run < std::ssize(runs_); ++run) add_row({Kind::path, run}, true);
  for (int run = 0; run < std::ssize(runs_); ++run) {
    add_row({Kind::title, run}, runs_.size() > 1);
    for (int rank = 0; rank < std::ssize(runs_[run]->ranks); ++rank) add_rank(run, rank);
  }
}

/// Returns the height that has to fit. What is folded away does not count, so that opening it squeezes nothing.
double Scene::size_rows(double stretch, double closed_rank) {
  double height = 0;
  for (std::vector<Row>* rows : {&pinned_rows_, &rows_}) {
    double top = 0;
    for (Row& row : *rows) {
      const bool shrinks = row.key.kind == Kind::rank && !row.is_open && !row.is_pinned;
      // However few they are, the closed ranks of a run have a line for their name.
      const double least = 1 / real(std::max<int64_t>(std::ssize(runs_[row.key.run]->ranks) - 1, 1));
      row.first = shrinks ? std::max(closed_rank, least) : 1 + (stretch - 1) * stretchiness_of(row.key);
      // A row with only a name to click on needs no more than the height of its text.
      if (row.key.kind == Kind::host && runs_[row.key.run]->ranks[row.key.rank].host_line.empty()) row.first = 0.7;
      row.top = top;
      top += row.height();
      if (row.is_pinned || !is_folded_away(row.key)) height += row.height();
    }
  }
  return height;
}

void Scene::choose_opening() {
  // The choice ignores the user's own, so that folding one rank does not open another.
  std::map<RowKey, bool> chosen = std::exchange(opened_, {});
  const Light light = std::exchange(light_, Light::all);
  for (const Opening opening : {Opening::all, Opening::first_and_late, Opening::first}) {
    opening_ = opening;
    list_rows();
    if (size_rows(1, 1) <= room_) break;
  }
  opened_ = std::move(chosen);
  light_ = light;
  arrange();
}

void Scene::arrange() {
  list_rows();
  // A scene that has not been given its room has rows of one line.
  const double room = room_ > 0 ? room_ : size_rows(1, 1);
  const bool fits_unshrunk = size_rows(1, 1) <= room;
  const double least = rows_.size() > most_rows_to_fit ? scrolling_closed_rank : least_closed_rank;
  const double closed_rank =
      fits_unshrunk ? 1
                    : largest_that(least, 1, [&](double height) { return size_rows(usual_stretch, height) <= room; });
  size_rows(largest_that(1, most_stretch, [&](double stretch) { return size_rows(stretch, closed_rank) <= room; }),
            closed_rank);
  places_.clear();
  for (const std::vector<Row>* rows : {&pinned_rows_, &rows_}) {
    for (size_t index = 0; index < rows->size(); ++index) places_[(*rows)[index].key] = index;
  }
}

void Scene::toggle(const RowKey& key) {
  const bool was_open = is_open(key);
  opened_[key] = !was_open;
  arrange();
}

void Scene::toggle_pin(const RowKey& key) {
  if (key.kind == Kind::path || key.kind == Kind::title || key.kind == Kind::host) return;
  if (pinned_.erase(key) == 0) pinned_.insert(key);
  arrange();
}

void Scene::toggle_ranks() {
  const bool opens = !runs_.empty() && !is_open({Kind::rank});
  for (int run = 0; run < std::ssize(runs_); ++run) {
    for (int rank = 0; rank < std::ssize(runs_[run]->ranks); ++rank) opened_[{Kind::rank, run, rank}] = opens;
  }
  arrange();
}

void Scene::set_light(Light light) {
  light_ = light;
  arrange();
}

Row Scene::reveal(int run, SliceId id) {
  const RowKey key{Kind::track, run, id.rank, id.track};
  if (runs_[run]->timeline()[id].depth > 0) opened_[key] = true;
  if (!pinned_.contains(key)) {
    opened_[{Kind::rank, run, id.rank}] = true;
    if (is_folded_away(key) && runs_[run]->activity_of(id) < Activity::synchronisation)
      opened_[{Kind::host, run, id.rank}] = true;
  }
  arrange();
  return row_of(run, id);
}

}  // namespace fusesim::viewer
