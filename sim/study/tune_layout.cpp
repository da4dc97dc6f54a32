#include "fusesim/sim/study/tune_layout.hpp"

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr size_t finalists = 5;
constexpr size_t refined_layouts = 8;

/// Whether the query fits with room for the runtime's context and its libraries' buffers, which take about a GiB of a
/// large device. The search would otherwise fill the memory.
bool leaves_room(const Query& query) {
  constexpr double runtime_reserve_bytes = 0x1p30;
  const double size = query.system->device.memory_size;
  return memory_needed(query) <= size - std::min(runtime_reserve_bytes, size / 16);
}

/// The largest value from 1 to `most` for which `holds` is true, to a relative `precision`; 0 if there is none.
template <typename Holds>
int64_t largest_such(int64_t most, double precision, const Holds& holds) {
  if (most == 0 || holds(most)) return most;
  int64_t good = 0;
  for (int64_t bad = most; static_cast<double>(bad - good) > std::max(1.0, precision * static_cast<double>(good));) {
    const int64_t middle = (good + bad) / 2;
    (holds(middle) ? good : bad) = middle;
  }
  return good;
}

class LayoutSearch {
 public:
  LayoutSearch(const Op& op, const Flags& flags, Seconds longest_step, Catalog& catalog, engine::Worker& worker)
      : op_(op), space_(op.layouts(flags, catalog)), longest_step_(longest_step), catalog_(catalog), worker_(worker) {}

  LayoutTuning run() && {
    WorkCount count(4);
    count.begin_part(3);
    std::vector<std::optional<Layout>> timed(space_.layouts.size());
    bool is_whole = finishes([&] {
      for_each_on_cores(timed.size(), "layouts",
                        [&](size_t index) { timed[index] = with_least_saving(space_.layouts[index]); });
    });
    std::vector<Layout> screened;
    for (std::optional<Layout>& layout : timed) {
      if (layout) screened.push_back(std::move(*layout));
    }
    if (screened.empty() && !is_whole) throw Interrupted();
    count.begin_part(1);
    const auto by_throughput = [](const Layout& layout) { return -static_cast<float>(layout.throughput); };
    std::ranges::stable_sort(screened, {}, by_throughput);
    is_whole = is_whole && finishes([&] {
                 for_each_on_cores(std::min(screened.size(), refined_layouts), "layouts refined",
                                   [&](size_t index) { refine(screened[index]); });
               });
    std::ranges::stable_sort(screened, {}, by_throughput);
    const auto is_lacking = [&](const Layout& layout) { return !is_offered(layout); };
    if (!std::ranges::all_of(screened, is_lacking)) std::erase_if(screened, is_lacking);
    LayoutTuning tuning{.flag_order = space_.flag_order, .layouts = layouts_, .fitting = fitting_};
    is_whole = is_whole && finishes([&] { tuning.finalists = finalists_among(screened, finalists); });
    if (!is_whole) tuning.finalists = finalists_among(screened, 1);
    std::ranges::stable_sort(tuning.finalists, {}, by_throughput);
    tuning.prediction = predict(query_of(tuning.finalists.front().flags, true), worker_);
    if (!is_whole)
      tuning.prediction.warnings.push_back(
          fmt::format("Ctrl-C ended the search, so this is the best of {} layouts", tuning.layouts));
    if (space_.in_engines) {
      tuning.in_engines = space_.in_engines(tuning.prediction.query);
      // The screening knew only the usual fusions' memory.
      tuning.finalists.front().memory = memory_needed(tuning.prediction.query);
    }
    return tuning;
  }

 private:
  /// Times the first `most` layouts that are still valid in full. Fails if none is.
  std::vector<Layout> finalists_among(std::span<const Layout> rest, size_t most) {
    std::vector<Layout> found;
    while (!rest.empty() && found.size() < most) {
      std::vector<std::optional<Layout>> timed(std::min(rest.size(), most - found.size()));
      for_each_on_cores(timed.size(), nullptr, [&](size_t index) {
        const Flags& flags = rest[index].flags;
        timed[index] = space_.size_adds_time ? unless_refused([&] { return with_best_size(flags, true); })
                                             : timed_if_it_fits(flags, true);
      });
      for (std::optional<Layout>& layout : timed) {
        if (layout) found.push_back(std::move(*layout));
      }
      rest = rest.subspan(timed.size());
    }
    if (!found.empty()) return found;
    // If no layout is valid, the first one fails here with the cause.
    if (layouts_ == 0) of_any_size(space_.layouts.at(0));
    if (fitting_ == 0)
      fail("none of the {} layouts fits the devices' memory; give more --ranks, or a narrower --dtype",
           layouts_.load());
    fail("no layout that fits is within --max-step-time; the fastest takes {}", format_time(shortest_));
  }

  Query query_of(Flags layout, bool in_full) const {
    layout.insert(space_.given.begin(), space_.given.end());
    if (!in_full) space_.simplify(layout);
    // Each thread needs a catalog of its own.
    Catalog catalog = catalog_;
    return parse_query(op_.name, layout, catalog);
  }

  bool is_offered(const Layout& layout) const {
    return !space_.is_offered || space_.is_offered(query_of(layout.flags, false));
  }

  Seconds time_of(const Flags& layout, bool in_full) {
    const Query query = in_full ? prepared(query_of(layout, true), worker_) : query_of(layout, false);
    Seconds time(unlimited);
    for (const ScheduleKind* kind : schedules_to_compare(query))
      time = std::min(
          time, simulate(query, *kind, worker_, {.repetition = in_full ? Repetition::until_steady : Repetition::quick})
                    .time());
    const std::scoped_lock lock(mutex_);
    shortest_ = std::min(shortest_, time);
    return time;
  }

  /// Gives nothing for a layout that is not valid.
  template <typename Search>
  static std::optional<Layout> unless_refused(const Search& search) {
    try {
      return search();
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// The default fusions may be slower than the best, so the screening is lenient.
  Seconds limit(bool in_full) const { return longest_step_ * (in_full ? 1 : 1.15); }

  std::optional<Layout> timed_if_it_fits(const Flags& layout, bool in_full) {
    return unless_refused([&]() -> std::optional<Layout> {
      const Query query = query_of(layout, false);
      if (!leaves_room(query)) return std::nullopt;
      const Seconds time = time_of(layout, in_full);
      if (time > limit(in_full)) return std::nullopt;
      return Layout{layout, time, op_.job(query).throughput(time), memory_needed(query)};
    });
  }

  Flags with_size(Flags layout, const Query& any_size, int64_t size) const {
    if (!space_.given.contains(space_.size_flag)) layout[space_.size_flag] = space_.size_text(any_size, size);
    return layout;
  }

  /// A query with the layout, from which its sizes follow.
  Query of_any_size(Flags layout) const {
    if (space_.size_adds_time && !space_.given.contains(space_.size_flag)) layout[space_.size_flag] = "1";
    return query_of(std::move(layout), false);
  }

  /// Gives the layout the largest size that fits the memory and the step-time limit.
  std::optional<Layout> with_best_size(const Flags& layout, bool in_full) {
    const Query any_size = of_any_size(layout);
    const auto with = [&](int64_t size) { return with_size(layout, any_size, size); };
    const int64_t most = space_.given.contains(space_.size_flag) ? 1 : space_.largest_size(any_size);
    int64_t size = largest_such(most, 0, [&](int64_t each) { return leaves_room(query_of(with(each), false)); });
    if (space_.size_adds_time && longest_step_.count() != unlimited)
      size = largest_such(size, in_full ? 0.03 : 0.1,
                          [&](int64_t each) { return time_of(with(each), in_full) <= limit(in_full); });
    return size > 0 ? timed_if_it_fits(with(size), in_full) : std::nullopt;
  }

  std::optional<Layout> with_least_saving(const Flags& layout) {
    return unless_refused([&]() -> std::optional<Layout> {
      const Query any_size = of_any_size(layout);
      ++layouts_;
      for (Flags flags : space_.savings) {
        flags.insert(layout.begin(), layout.end());
        if (!leaves_room(query_of(with_size(flags, any_size, 1), false))) continue;
        ++fitting_;
        return with_best_size(flags, false);
      }
      return std::nullopt;
    });
  }

  void refine(Layout& layout) {
    const auto try_out = [&](const Flags& flags) {
      if (flags == layout.flags) return;
      auto other = timed_if_it_fits(flags, false);
      if (!other || (!is_offered(*other) && is_offered(layout))) return;
      const bool is_faster = other->throughput > layout.throughput * (1 + 1e-4);
      if (is_faster || (is_offered(*other) && !is_offered(layout))) layout = std::move(*other);
    };
    for (Flags flags : space_.refinements) {
      flags.insert(layout.flags.begin(), layout.flags.end());
      try_out(flags);
    }
    for (const int64_t size : space_.further_sizes) try_out(with_size(layout.flags, of_any_size(layout.flags), size));
  }

  const Op& op_;
  LayoutSpace space_;
  Seconds longest_step_;
  Catalog& catalog_;
  engine::Worker& worker_;
  std::atomic<int> layouts_ = 0;
  std::atomic<int> fitting_ = 0;
  std::mutex mutex_;  ///< It guards `shortest_`.
  Seconds shortest_{unlimited};
};

}  // namespace

LayoutTuning tune_layout(const Op& op, const Flags& flags, Seconds longest_step, Catalog& catalog,
                         engine::Worker& worker) {
  return LayoutSearch(op, flags, longest_step, catalog, worker).run();
}

}  // namespace fusesim
