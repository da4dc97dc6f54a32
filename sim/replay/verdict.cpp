#include "fusesim/sim/replay/verdict.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>
#include <span>

#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim::replay {
namespace {

using Cause = Verdict::Cause;
using Part = PathStep::Part;

/// A gap up to this is a kernel's own latency. A longer one is a wait for something that was not recorded.
constexpr double longest_latency_ns = 20'000;
/// Ranks that compute for at most so many times as long as the others count as alike.
constexpr double usual_imbalance = 1.1;

/// Walks the graph back from the work that ends last, always along the dependency that was met last.
class PathSplitter {
 public:
  PathSplitter(const Timeline& timeline, const Graph& graph, const Timing& timing, VerdictScope scope)
      : timeline_(timeline), graph_(graph), ns_(timing.ns), last_edges_(ns_.size()), items_(ns_.size()) {
    for (const Item& item : graph.items) {
      items_[item.start] = items_[item.end] = &item;
      if (scope.rank.value_or(item.slice.rank) != item.slice.rank) continue;
      begin_ = std::min(begin_, ns_[item.start]);
      if (ns_[item.end] >= ns_[last_]) last_ = item.end;
    }
    now_ = ns_[last_];
    if (const auto& window = scope.window) {
      begin_ = std::max(begin_, real(window->begin));
      now_ = std::min(now_, real(window->end));
    }
    for (const Edge& edge : graph.edges) {
      const Edge*& last = last_edges_[edge.to];
      if (last == nullptr || met_at(edge) > met_at(*last)) last = &edge;
      has_host_ |= edge.cause == Edge::Cause::host;
    }
    if (!timeline.is_own && !scope.rank) find_late_times();
    weigh_ranks(scope.rank);
    verdict_.is_of_a_pipeline = timeline.simulation.contains("pipeline_ranks");
  }

  Verdict run() && {
    int moment = last_;
    // A graph whose cycles were cut could lead round and round.
    for (size_t steps = 0; now_ > begin_ && last_edges_[moment] != nullptr && steps < ns_.size(); ++steps) {
      pass(*last_edges_[moment]);
      moment = last_edges_[moment]->from;
    }
    spend_gap(begin_);
    std::ranges::reverse(verdict_.path.steps);
    if (!late_ns_.empty()) {
      const auto latest = std::ranges::max_element(late_ns_, {}, &std::pair<const int, double>::second);
      if (latest->first != none) verdict_.late_rank = timeline_.ranks[latest->first].rank;
    }
    for (const auto& [rank, share] : excess_) verdict_.heavy_ranks.push_back(timeline_.ranks[rank].rank);
    return verdict_;
  }

 private:
  double piece_ns(const Edge& edge) const { return edge.piece == none ? 0 : graph_.pieces[edge.piece].ns; }
  double met_at(const Edge& edge) const { return ns_[edge.from] + edge.lag_ns + piece_ns(edge); }

  /// Finds the devices' idle time, and the share of each rank's computation that the other ranks do not have.
  void weigh_ranks(std::optional<int> only) {
    std::map<int, std::vector<std::pair<double, double>>> busy;
    std::map<int, double> computing;
    for (const Item& item : graph_.items) {
      if (only.value_or(item.slice.rank) != item.slice.rank) continue;
      const double begin = std::max(ns_[item.start], begin_);
      const double end = std::max(std::min(ns_[item.end], now_), begin);
      computing[item.slice.rank] += item.piece == none || graph_.communicates(item) ? 0 : end - begin;
      if (item.piece != none && end > begin) busy[item.slice.rank].emplace_back(begin, end);
    }
    for (auto& [rank, times] : busy) {
      std::ranges::sort(times);
      // A simulated run's ranks all begin and end together. A profile's may have been recorded at other times.
      if (timeline_.is_own) times.emplace_back(now_, now_);
      double reached = timeline_.is_own ? begin_ : times.front().first;
      for (const auto& [begin, end] : times) {
        verdict_.idle_ns += std::max(begin - reached, 0.0) / real(std::ssize(busy));
        reached = std::max(reached, end);
      }
    }
    if (computing.size() < 2) return;
    std::vector<double> all;
    all.reserve(computing.size());
    for (const auto& [rank, time] : computing) all.push_back(time);
    // Of two ranks, the quicker one is the measure.
    std::ranges::sort(all);
    const double usual = all[(all.size() - 1) / 2];
    for (const auto& [rank, time] : computing) {
      if (time > usual_imbalance * usual) excess_[rank] = 1 - usual / time;
    }
  }

  void pass(const Edge& edge) {
    if (items_[edge.to] != nullptr) slice_ = items_[edge.to]->slice;
    part_ = Part::communication;
    if (edge.cause == Edge::Cause::arrival) return spend(ns_[edge.from], Cause::communication);
    if (edge.piece != none) {
      following_ = graph_.pieces[edge.piece].resource == Piece::Resource::wire ? Cause::communication : Cause::compute;
      if (following_ == Cause::compute)
        part_ = timeline_[slice_].kind == SliceKind::memory ? Part::memory : Part::compute;
      spend(now_ - std::min(piece_ns(edge), now_ - ns_[edge.from]), following_);
    }
    if (edge.cause == Edge::Cause::waiting) return spend_on_straggler(ns_[edge.from], none);
    part_ = Part::host;
    if (edge.cause == Edge::Cause::host) return spend(ns_[edge.from], Cause::host);
    spend_gap(ns_[edge.from]);
  }

  /// A rank is late from when half of the others wait for it in a collective, until it arrives.
  void find_late_times() {
    std::map<int, std::vector<std::pair<double, int>>> meetings;
    for (const Edge& edge : graph_.edges) {
      // Ideal overlap takes collectives off their streams, and leaves their arrivals without an item.
      if (edge.cause == Edge::Cause::arrival && items_[edge.from] != nullptr)
        meetings[edge.to].emplace_back(met_at(edge), items_[edge.from]->slice.rank);
    }
    for (auto& [moment, arrivals] : meetings) {
      if (arrivals.size() < 2) continue;
      std::ranges::sort(arrivals);
      const auto [time, rank] = arrivals.back();
      late_times_[rank].emplace(time, arrivals[(arrivals.size() - 2) / 2].first);
    }
  }

  void spend_gap(double since) {
    const bool is_short = timeline_.is_own || now_ - since <= longest_latency_ns;
    part_ = is_short || (!has_host_ && !excess_.empty()) ? Part::latency : Part::host;
    if (is_short) return spend(since, following_);
    if (part_ == Part::host) return spend(since, Cause::host);
    // With no record of a host, a rank that idles waits for the heaviest one, as a pipeline's stages do.
    spend_on_straggler(since, std::ranges::max_element(excess_, {}, &std::pair<const int, double>::second)->first);
  }

  void spend(double since, Cause cause) {
    if (const auto late = late_times_.find(slice_.rank); late != late_times_.end() && cause != Cause::communication) {
      // The walk never returns to a later time, so what it has passed is dropped.
      for (auto& times = late->second; !times.empty() && times.top().first > since; times.pop()) {
        take(times.top().first, cause);
        spend_on_straggler(std::max(since, times.top().second), slice_.rank);
        if (times.top().second < since) break;
      }
    }
    // Where no collective shows who waits, a rank's further computation does.
    if (cause == Cause::compute && late_times_.empty() && excess_.contains(slice_.rank))
      spend_on_straggler(now_ - excess_.at(slice_.rank) * (now_ - std::max(since, begin_)), slice_.rank);
    take(since, cause);
  }

  void spend_on_straggler(double since, int rank) {
    if (const double time = take(since, Cause::straggler); time > 0) late_ns_[rank] += time;
  }

  double take(double since, Cause cause) {
    const double time = std::max(now_ - std::max(since, begin_), 0.0);
    verdict_.ns.at(static_cast<size_t>(cause)) += time;
    note_step({std::llround(now_ - time), std::llround(now_)});
    now_ -= time;
    return time;
  }

  void note_step(Range time) {
    if (time.empty()) return;
    CriticalPath& path = verdict_.path;
    path.part_ns.at(static_cast<size_t>(part_)) += time.size();
    if (!path.steps.empty() && path.steps.back().part == part_ && path.steps.back().slice == slice_) {
      path.steps.back().time.begin = time.begin;
    } else {
      path.steps.push_back({time, part_, slice_});
    }
  }

  const Timeline& timeline_;
  const Graph& graph_;
  const std::vector<double>& ns_;
  std::vector<const Edge*> last_edges_;
  std::vector<const Item*> items_;  ///< The item of each moment that starts or ends one.
  /// For each rank, the end and the beginning of each time in which it is late, the latest first.
  std::map<int, std::priority_queue<std::pair<double, double>>> late_times_;
  std::map<int, double> excess_;
  std::map<int, double> late_ns_;
  bool has_host_ = false;
  int last_ = Graph::origin;
  double begin_ = unlimited;
  double now_ = 0;
  SliceId slice_{none};  ///< The slice that the walk is in, or else the one that it last left.
  Part part_ = Part::latency;
  Cause following_ = Cause::compute;  ///< The work that comes next on the path.
  Verdict verdict_;
};

}  // namespace

Cause Verdict::bound() const {
  // A straggler's time is its own further computation, so it need not outweigh all the rest of that.
  constexpr double telling_straggler = 0.25;
  const auto largest = static_cast<Cause>(std::ranges::max_element(ns) - ns.begin());
  const bool straggles = ns.at(static_cast<size_t>(Cause::straggler)) > telling_straggler * span_ns();
  return largest == Cause::compute && straggles ? Cause::straggler : largest;
}

double Verdict::span_ns() const { return std::accumulate(ns.begin(), ns.end(), 0.0); }

std::string Verdict::sentence() const {
  const double span = std::max(span_ns(), 1.0);
  const std::string straggler =
      late_rank ? fmt::format("a straggler, mostly rank {}", *late_rank) : "a straggler that was not traced";
  const std::array<std::string, cause_names.size()> subjects{"compute", "communication", straggler, "the host"};
  std::array<size_t, cause_names.size()> order{0, 1, 2, 3};
  std::ranges::stable_sort(order, std::greater<>(), [&](size_t cause) { return ns.at(cause); });
  std::vector<std::string> parts;
  for (const size_t cause : order) {
    if (ns.at(cause) >= 0.005 * span)
      parts.push_back(fmt::format("{} {:.0f}%", cause_names.at(cause), 100 * ns.at(cause) / span));
  }
  std::string text =
      fmt::format("It is bound by {}. Its critical path of {} is {}. On average a device is idle for {}.",
                  subjects.at(static_cast<size_t>(bound())), format_time(Seconds(1e-9 * span_ns())), join(parts),
                  format_time(Seconds(1e-9 * idle_ns)));
  const double bubble = (idle_ns - ns.at(static_cast<size_t>(Cause::host))) / span;
  if (is_of_a_pipeline && bubble >= 0.01) text += fmt::format(" The mean stage's bubble is {:.0f}%.", 100 * bubble);
  if (bound() != Cause::straggler && late_rank && ns.at(static_cast<size_t>(Cause::straggler)) >= 0.1 * span)
    text += fmt::format(" The straggler is mostly rank {}.", *late_rank);
  if (bound() != Cause::straggler || heavy_ranks.empty()) return text;
  constexpr size_t most_named = 8;
  std::vector<std::string> ranks(std::min(heavy_ranks.size(), most_named));
  std::ranges::transform(std::span(heavy_ranks).first(ranks.size()), ranks.begin(),
                         [](int rank) { return std::to_string(rank); });
  return fmt::format("{} These ranks compute for over 10% longer than the median one: {}{}.", text, join(ranks),
                     heavy_ranks.size() > most_named ? " and more" : "");
}

Verdict verdict_of(const Timeline& timeline, const Graph& graph, const Timing& timing, VerdictScope scope) {
  return PathSplitter(timeline, graph, timing, scope).run();
}

}  // namespace fusesim::replay
