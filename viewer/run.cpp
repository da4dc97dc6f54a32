#include "fusesim/viewer/run.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/catalog.hpp"
#include "fusesim/sim/replay/changes.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim::viewer {
namespace {

Item item_of(Range time, size_t number, size_t shade, double strength = 1) {
  Item item{time, static_cast<uint32_t>(number)};
  item.shades.at(shade) = static_cast<float>(strength * static_cast<double>(time.size()));
  return item;
}

std::vector<ItemStrip> strips_of(const Track& track) {
  std::vector<std::vector<Item>> by_depth(1);
  for (size_t index = 0; index < track.slices.size(); ++index) {
    const Slice& slice = track.slices[index];
    by_depth.resize(std::max<size_t>(by_depth.size(), slice.depth + 1));
    by_depth[slice.depth].push_back(item_of(slice.time(), index,
                                            slice.kind == SliceKind::communication ? 1
                                            : slice.kind == SliceKind::memory      ? 2
                                                                                   : 0));
  }
  std::vector<ItemStrip> strips;
  strips.reserve(by_depth.size());
  for (std::vector<Item>& items : by_depth) strips.emplace_back(std::move(items));
  return strips;
}

ItemStrip strip_of(const std::vector<Phase>& phases) {
  std::vector<Item> items;
  items.reserve(phases.size());
  for (const Phase& phase : phases) {
    constexpr std::array<size_t, state_names.size()> shade_of_state{0, 1, 0, 2, 3, 2, 2};
    items.push_back(item_of(phase.time, items.size(), shade_of_state.at(static_cast<size_t>(phase.state))));
  }
  return ItemStrip(std::move(items));
}

ItemStrip strip_of(const CriticalPath& path) {
  std::vector<Item> items;
  items.reserve(path.steps.size());
  for (const PathStep& step : path.steps)
    items.push_back(item_of(step.time, items.size(), std::min<size_t>(static_cast<size_t>(step.part), 2)));
  return ItemStrip(std::move(items));
}

ItemStrip strip_of(const Counter& counter, int64_t end_ns) {
  double most = counter.name.ends_with("% busy") ? 100 : 0;
  for (const auto& [time, value] : counter.samples) most = std::max(most, value);
  std::vector<Item> items;
  for (size_t index = 0; index < counter.samples.size(); ++index) {
    const auto& [time, value] = counter.samples[index];
    const int64_t until = index + 1 < counter.samples.size() ? counter.samples[index + 1].first : end_ns;
    if (value > 0 && until > time) items.push_back(item_of({time, until}, index, 0, value / most));
  }
  return ItemStrip(std::move(items));
}

}  // namespace

Run::Run(Timeline timeline, std::vector<std::string> notes, const Diagnose& diagnose)
    : trace(analyse(std::move(timeline))),
      warnings(std::move(notes)),
      path(critical_path(trace)),
      path_strip(strip_of(path)) {
  if (diagnose) verdict = diagnose(trace);
  const Timeline& all = trace.timeline;
  for (uint32_t name = 0; name < all.names.size(); ++name) labels.push_back(printable(short_name(all.names[name])));
  for (int position = 0; position < std::ssize(all.ranks); ++position) {
    const RankTimeline& rank = all.ranks[position];
    RankStrips& strips = ranks.emplace_back(
        RankStrips{strip_of(trace.phases[position]), {}, {}, figures_of(trace, position, trace.time)});
    for (const Track& track : rank.tracks) strips.tracks.push_back(strips_of(track));
    for (const Counter& counter : rank.counters) strips.counters.push_back(strip_of(counter, trace.time.end));
    if (all.is_own)
      all.for_each_slice(position,
                         [&](SliceId /*unused*/, const Slice& slice) { add_traffic(all, rank.rank, slice, traffic); });
  }
  unfold_traffic(all, traffic);
  for (const PathStep& step : path.steps) on_path.insert(step.slice);
  kernels = kernel_totals(trace, same_window(trace, trace.time));
  stragglers = stragglers_in(trace, same_window(trace, trace.time));
}

std::vector<std::string> diagnosis_lines(const Trace& trace) {
  engine::Worker worker;
  Catalog catalog;
  replay::Costs costs(catalog, worker);
  const replay::Diagnosis diagnosis = replay::diagnose(trace, &costs);
  if (!diagnosis.verdict) return diagnosis.warnings;
  std::vector<std::string> lines{diagnosis.verdict->sentence()};
  for (const replay::Change& change : diagnosis.changes) {
    lines.push_back(fmt::format("{:.2f}x ({:.2f} - {:.2f}): {}. To see it: view replay FILE {}", change.speedup,
                                change.low, change.high, change.name, change.flags));
  }
  lines.insert(lines.end(), diagnosis.warnings.begin(), diagnosis.warnings.end());
  return lines;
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
  for (const auto& [name, kernel] : by_name) rows.push_back({"  " + name, kernel.first_ns, kernel.second_ns});
  std::ranges::stable_sort(std::span(rows).subspan(kernels_from), std::greater<>(),
                           [](const Difference& row) { return std::abs(row.first_ns - row.second_ns); });
  rows.resize(std::min(rows.size(), kernels_from + most_kernels));
  return rows;
}

}  // namespace fusesim::viewer
