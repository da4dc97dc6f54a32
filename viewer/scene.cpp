#include "fusesim/viewer/scene.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fusesim::viewer {
namespace {

using Kind = RowKey::Kind;

/// With more ranks than this, only the first starts open, since the ranks' summary rows show a straggler best.
constexpr size_t most_open_ranks = 4;

}  // namespace

double height_of(const std::vector<Row>& rows) { return rows.empty() ? 0 : rows.back().top + rows.back().height(); }

void Scene::set_runs(Runs runs) {
  runs_ = std::move(runs);
  arrange();
}

Range Scene::joint(Range Trace::*range) const {
  Range all;
  for (int run = 0; run < std::ssize(runs_); ++run) {
    const Range own = (runs_[run]->trace.*range).shifted(-offset_ns(run));
    all = run == 0 ? own : Range{std::min(all.begin, own.begin), std::max(all.end, own.end)};
  }
  return all;
}

std::string Scene::name_of(const RowKey& key) const {
  const std::string run = runs_.size() == 1 ? "" : key.run == 0 ? "A  " : "B  ";
  if (key.kind == Kind::path) return run + "critical path";
  if (key.kind == Kind::more) return "host and more";
  const RankTimeline& rank = runs_[key.run]->timeline().ranks[key.rank];
  if (key.kind == Kind::rank) return run + rank.name;
  const std::string& name = key.kind == Kind::track ? rank.tracks[key.index].name : rank.counters[key.index].name;
  return pinned_.contains(key) ? fmt::format("{}rank {}: {}", run, rank.rank, name) : name;
}

bool Scene::is_open(const RowKey& key) const {
  if (const auto chosen = opened_.find(key); chosen != opened_.end()) return chosen->second;
  const Run& run = *runs_[key.run];
  if (key.kind == Kind::more) return run.ranks.size() == 1 && runs_.size() == 1;
  return key.kind != Kind::rank || key.rank == 0 || run.ranks.size() * runs_.size() <= most_open_ranks;
}

bool Scene::is_among_more(const RowKey& key) const {
  const Timeline& timeline = runs_[key.run]->timeline();
  return !timeline.is_own && (key.kind == Kind::counter || !timeline.ranks[key.rank].tracks[key.index].on_device);
}

void Scene::add_row(const RowKey& key, bool is_visible) {
  Row row{key, is_open(key), key.kind == Kind::path || pinned_.contains(key)};
  if (!is_visible && !row.is_pinned) return;
  if (key.kind == Kind::track && row.is_open)
    row.strips = static_cast<int>(runs_[key.run]->ranks[key.rank].tracks[key.index].size());
  std::vector<Row>& rows = row.is_pinned ? pinned_rows_ : rows_;
  row.top = height_of(rows);
  rows.push_back(row);
}

void Scene::add_rank(int run, int rank) {
  const RankStrips& strips = runs_[run]->ranks[rank];
  std::vector<RowKey> keys;
  keys.reserve(strips.tracks.size() + strips.counters.size());
  for (int index = 0; index < std::ssize(strips.tracks); ++index) keys.push_back({Kind::track, run, rank, index});
  for (int index = 0; index < std::ssize(strips.counters); ++index) keys.push_back({Kind::counter, run, rank, index});
  const auto more =
      std::stable_partition(keys.begin(), keys.end(), [&](const RowKey& key) { return !is_among_more(key); });
  add_row({Kind::rank, run, rank}, true);
  bool is_visible = is_open({Kind::rank, run, rank});
  for (auto key = keys.begin(); key != keys.end(); ++key) {
    if (key == more) {
      add_row({Kind::more, run, rank}, is_visible);
      is_visible = is_visible && is_open({Kind::more, run, rank});
    }
    add_row(*key, is_visible);
  }
}

void Scene::arrange() {
  rows_.clear();
  pinned_rows_.clear();
  size_t most_ranks = 0;
  for (int run = 0; run < std::ssize(runs_); ++run) {
    if (shows_path_) add_row({Kind::path, run}, true);
    most_ranks = std::max(most_ranks, runs_[run]->ranks.size());
  }
  for (int rank = 0; rank < static_cast<int>(most_ranks); ++rank) {
    for (int run = 0; run < std::ssize(runs_); ++run) {
      if (rank < std::ssize(runs_[run]->ranks)) add_rank(run, rank);
    }
  }
}

void Scene::toggle(const RowKey& key) {
  const bool was_open = is_open(key);
  opened_[key] = !was_open;
  arrange();
}

void Scene::toggle_pin(const RowKey& key) {
  if (key.kind == Kind::path || key.kind == Kind::more) return;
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

void Scene::show_path(bool shown) {
  shows_path_ = shown;
  arrange();
}

Row Scene::reveal(int run, SliceId id) {
  const RowKey key{Kind::track, run, id.rank, id.track};
  if (runs_[run]->timeline()[id].depth > 0) opened_[key] = true;
  if (!pinned_.contains(key)) {
    opened_[{Kind::rank, run, id.rank}] = true;
    if (is_among_more(key)) opened_[{Kind::more, run, id.rank}] = true;
  }
  arrange();
  return *std::ranges::find(pinned_.contains(key) ? pinned_rows_ : rows_, key, &Row::key);
}

}  // namespace fusesim::viewer
