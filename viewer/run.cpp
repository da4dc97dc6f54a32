#include "fusesim/viewer/run.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusesim/models/system/catalog.hpp"

namespace fusesim::viewer {
namespace {

/// Takes the path out of a diagnosis that has one.
replay::CriticalPath path_of(const Trace& trace, replay::Diagnosis& diagnosis) {
  const bool has_one = diagnosis.verdict && !diagnosis.verdict->path.steps.empty();
  return has_one ? std::move(diagnosis.verdict->path) : replay::critical_path(trace);
}

/// Makes the strip of the critical path, and the strips that light it on each rank.
void add_path(Run& run) {
  struct OnRank {
    std::vector<Item> all;
    std::vector<Item> host;
    std::map<int, std::vector<Item>> tracks;
  };
  std::vector<Item> items;
  std::vector<OnRank> ranks(run.ranks.size());
  for (const PathStep& step : run.path.steps) {
    const bool is_host = step.part == PathStep::Part::host;
    const bool is_gap = step.part == PathStep::Part::latency;
    const Item item = item_of(step.time, items.size(),
                              is_host  ? Activity::host_op
                              : is_gap ? Activity::idle
                                       : run.activity_of(step.slice));
    OnRank& rank = ranks[step.slice.rank];
    items.push_back(item);
    rank.all.push_back(item);
    if (!is_gap) (is_host ? rank.host : rank.tracks[step.slice.track]).push_back(item);
    run.on_path.insert(step.slice);
  }
  run.path_strip = ItemStrip(std::move(items));
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    LitStrips& lit = run.ranks[rank].on_path;
    lit = {ItemStrip(std::move(ranks[rank].all)), ItemStrip(std::move(ranks[rank].host))};
    lit.tracks.resize(run.ranks[rank].tracks.size());
    for (auto& [track, on_track] : ranks[rank].tracks) lit.tracks[track] = ItemStrip(std::move(on_track));
  }
}

}  // namespace

Run::Run(Timeline timeline, std::vector<std::string> notes, const Diagnose& diagnose, const NamePatterns& patterns)
    : trace(analyse(std::move(timeline))),
      warnings(std::move(notes)),
      diagnosis(diagnose ? diagnose(trace) : replay::Diagnosis{}),
      activities(trace, patterns),
      kernels(kernel_totals(trace, same_window(trace, trace.time))),
      labels(labels_of(trace.timeline, kernels)),
      kernel_table(kernel_rows(trace, labels, activities)),
      busy_ns(busy_times(trace, activities)),
      steps(steps_of(trace)),
      usual_step(typical_step(trace, steps)),
      path(path_of(trace, diagnosis)),
      stragglers(stragglers_in(trace, same_window(trace, trace.time))) {
  const Timeline& all = trace.timeline;
  for (int rank = 0; rank < std::ssize(all.ranks); ++rank) {
    const RankStrips& strips = ranks.emplace_back(strips_of(trace, activities, rank));
    all.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      shown.set(static_cast<size_t>(activity_of(id)));
      if (all.is_own) add_traffic(all, all.ranks[rank].rank, slice, traffic);
    });
    for (const Phase& phase : trace.phases[rank]) shown.set(static_cast<size_t>(viewer::activity_of(phase.state)));
    if (strips.figures.overlap.busy_ns() < trace.work.size()) shown.set(static_cast<size_t>(Activity::idle));
  }
  unfold_traffic(all, traffic);
  add_path(*this);
}

replay::Diagnosis diagnosis_of(const Trace& trace) {
  if (trace.timeline.is_own) return replay::diagnose(trace, nullptr);
  engine::Worker worker;
  Catalog catalog;
  replay::Costs costs(catalog, worker);
  return replay::diagnose(trace, &costs);
}

std::vector<Difference> differences(const Run& first, const Run& second) {
  constexpr size_t most_kernels = 12;
  const auto mean = [](const Run& run, int64_t (*figure)(const RankFigures&)) {
    int64_t sum = 0;
    for (const RankStrips& rank : run.ranks) sum += figure(rank.figures);
    return sum / std::ssize(run.ranks);
  };
  const std::array<std::pair<const char*, int64_t (*)(const RankFigures&)>, 5> figures{
      {{"compute", [](const RankFigures& rank) { return rank.overlap.compute_ns(); }},
       {"communication", [](const RankFigures& rank) { return rank.overlap.communication_ns(); }},
       {"overlapped", [](const RankFigures& rank) { return rank.overlap.in(State::overlapped); }},
       {"exposed", [](const RankFigures& rank) { return rank.overlap.exposed_ns(); }},
       {"idle", [](const RankFigures& rank) { return rank.idle_ns(); }}}};
  std::vector<Difference> rows{{"time", first.trace.work.size(), second.trace.work.size()}};
  for (const auto& [name, figure] : figures) rows.push_back({name, mean(first, figure), mean(second, figure)});

  std::map<std::string, Difference> by_name;
  for (const KernelTotal& total : first.kernels)
    by_name[total.name].first_ns = total.total_ns / std::ssize(first.ranks);
  for (const KernelTotal& total : second.kernels)
    by_name[total.name].second_ns = total.total_ns / std::ssize(second.ranks);
  const size_t kernels_from = rows.size();
  for (const auto& [name, kernel] : by_name) rows.push_back({"kernel " + name, kernel.first_ns, kernel.second_ns});
  std::ranges::stable_sort(std::span(rows).subspan(kernels_from), std::greater<>(),
                           [](const Difference& row) { return std::abs(row.first_ns - row.second_ns); });
  rows.resize(std::min(rows.size(), kernels_from + most_kernels));
  return rows;
}

}  // namespace fusesim::viewer
