#include "fusesim/sim/study/tune.hpp"

#include <algorithm>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/models/ops/library_terms.hpp"
#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/sim/engine/lower_bound.hpp"
#include "fusesim/sim/predict/anchors.hpp"
#include "fusesim/sim/predict/kernel_anchors.hpp"

namespace fusesim {
namespace {

/// The values to try for one knob. The first is empty, and leaves the choice to the schedule.
using Choices = std::vector<Flags>;

void offer(Choices& choices, const std::string& flag, std::initializer_list<const char*> values) {
  for (const char* value : values) choices.push_back({{flag, value}});
}

/// Every combination of a choice from `first` with one from `second`.
Choices crossed(const Choices& first, const Choices& second) {
  Choices all;
  for (const Flags& outer : second) {
    for (const Flags& inner : first) all.emplace_back(inner).insert(outer.begin(), outer.end());
  }
  return all;
}

Choices tiles_to_try(const Query& query, const ScheduleKind& kind) {
  Choices tiles(1);
  const auto offer_all = [&](std::span<const Tile> all) {
    for (const Tile tile : all) tiles.push_back({{"tile", fmt::format("{}x{}", tile.rows, tile.columns)}});
    return tiles;
  };
  if (const auto own = query.op->own_tiles ? query.op->own_tiles(query, kind) : std::nullopt) return offer_all(*own);
  const std::optional<GemmShape> gemm = query.op->parts(query).gemm;
  if (!gemm || !query.system->device.tiles) return tiles;
  if (const Device& device = query.system->device; device.ascend || device.is_amd())
    return offer_all(fused_tiles(device));
  offer(tiles, "tile", {"256x128", "128x256", "128x192", "128x128", "64x256", "64x128", "64x64"});
  // Tiles with few rows read the weights more often, so they pay only where taller tiles would be partly empty.
  if (divide_up(gemm->m, query.placement.ranks) < 128)
    offer(tiles, "tile", {"32x256", "32x128", "32x64", "16x256", "16x128"});
  return tiles;
}

/// The choices in the op's other modes. A mode that holds no SMs is combined only with the chunks. A mode is skipped if
/// the user gave one of its flags.
Choices in_other_modes(const std::vector<Mode>& modes, const Flags& given, const Choices& usual,
                       const Choices& chunks) {
  Choices all;
  for (const Mode& mode : modes) {
    if (std::ranges::any_of(mode.flags, [&](const auto& flag) { return given.contains(flag.first); })) continue;
    std::ranges::move(crossed(mode.holds_sms ? usual : chunks, {mode.flags}), std::back_inserter(all));
  }
  return all;
}

/// All combinations of a function's open knobs.
Choices own_knobs_to_try(const OwnKind& own, const Flags& given) {
  constexpr size_t most_combinations = 100'000;
  Choices all{given};
  for (const OwnKnob& knob : own.knobs) {
    if (given.contains(knob.name)) continue;
    if (all.size() * knob.values.size() > most_combinations)
      fail("the knobs of {} have more than {} combinations; fix some with --knob", own.kind.name, most_combinations);
    Choices values;
    values.reserve(knob.values.size());
    for (const std::string& value : knob.values) values.push_back({{knob.name, value}});
    all = crossed(all, values);
  }
  for (Flags& values : all) {
    if (!values.empty()) values = {{"knob", knob_words(values)}};
  }
  return all;
}

/// All combinations of the open knobs. If the schedule has chunks, each other algorithm is combined with only one knob
/// at a time.
Choices knobs_to_try(const Query& query, const ScheduleKind& kind, const Flags& given) {
  const auto has = [&](const char* knob) { return std::ranges::count(kind.knobs, knob) > 0; };
  const auto is_open = [&](const char* knob) { return has(knob) && !given.contains(knob); };
  if (query.placement.ranks == 1) return Choices(1);
  if (kind.is_own) return own_knobs_to_try(*query.own.find(kind.name), query.own.knobs);
  Choices chunks(1);
  if (is_open("chunks") && !given.contains("wave-groups")) {
    if (has("wave-groups")) offer(chunks, "wave-groups", {"1+2+4+8", "1+2+4+4+2+1", "1+4+1", "8+4+2+1", "3+1"});
    offer(chunks, "chunks", {"1", "2", "3", "4", "6", "8", "12", "16", "32"});
  }
  const Choices tiles = is_open("tile") ? tiles_to_try(query, kind) : Choices(1);
  Choices sms(1);
  if (is_open("sms") && query.system->device.sms > 8) offer(sms, "sms", {"4", "8", "12", "16", "24", "32", "48"});
  Choices methods(1);
  for (const std::string& name : algorithm_names()) {
    if (is_open("algorithm") && (name != "aiter" || query.system->device.is_amd()))
      methods.push_back({{"algorithm", name}});
  }

  Choices all = crossed(crossed(chunks, tiles), sms);
  if (query.op->other_modes)
    std::ranges::move(in_other_modes(query.op->other_modes(query, kind), given, all, chunks), std::back_inserter(all));
  if (!has("algorithm") || !has("chunks")) return crossed(all, methods);
  for (const Choices& knob : {chunks, tiles, sms})
    std::ranges::move(crossed(knob, Choices(methods.begin() + 1, methods.end())), std::back_inserter(all));
  return all;
}

Seconds bound_of(const Query& query, const ScheduleKind& kind, const engine::Plan& plan) {
  Seconds mean{};
  for (const auto& [step, weight] : in_logged_steps(query))
    mean += weight * engine::lower_bound(lower(step, kind).plan);
  const Seconds bound = mean > Seconds{} ? mean : engine::lower_bound(plan);
  return bound * anchored_slowdown(query, kind, bound);
}

/// Uneven shares do not fold, and most of a search goes into its bounds. So on many ranks those come from a slightly
/// smaller GEMM, in which every rank has the smallest share. Returns none if that is not worth it.
std::optional<Query> with_even_shares(Query query) {
  constexpr int fewest_ranks = 33;
  constexpr int64_t least_share = 32;
  const int ranks = query.placement.ranks;
  if (ranks < fewest_ranks || ranks > most_ranks_with_uneven_shares || !query.op->parts(query).gemm ||
      query.op->sizes != std::vector<std::string>{"m", "n", "k"})
    return std::nullopt;
  bool is_smaller = false;
  for (const std::string& name : query.op->sizes) {
    int64_t& size = query.sizes.at(name);
    if (size % ranks == 0 || size / ranks < least_share) continue;
    size -= size % ranks;
    is_smaller = true;
  }
  return is_smaller ? std::optional(std::move(query)) : std::nullopt;
}

class Tuner {
 public:
  Tuner(const std::string& op, const Flags& flags, Catalog& catalog, engine::Worker& worker)
      : flags_(flags),
        catalog_(catalog),
        worker_(worker),
        asked_(parse_query(op, flags, catalog)),
        factors_(find_anchor_factors(asked_, worker)),
        untuned_(anchored(asked_, factors_)) {
    settle_options(untuned_, worker);
  }

  Tuning run(bool exhaustive) && {
    Tuning tuning;
    WorkCount count(10);
    count.begin_part(6);
    tuning.trials = distinct_trials(exhaustive);
    std::ranges::stable_sort(tuning.trials, {}, &Trial::bound);
    count.begin_part(3);
    const bool is_whole = finishes([&] { simulate_trials(tuning, exhaustive); });
    if (tuning.simulations == 0)
      is_whole ? fail("every trial is too large to simulate; use fewer ranks") : throw Interrupted();
    sort_by_time(tuning.trials);
    count.begin_part(1);
    describe_winner(tuning);
    if (!is_whole) {
      tuning.prediction.warnings.push_back(
          fmt::format("Ctrl-C ended the search, so this is the best of the first {} trials", tuning.simulations));
    }
    return tuning;
  }

 private:
  Query parsed(const Trial& trial) const {
    Flags flags = trial.knobs;
    flags.insert(flags_.begin(), flags_.end());
    flags["schedule"] = trial.kind->name;
    // Each thread needs a catalog of its own.
    Catalog catalog = catalog_;
    return parse_query(asked_.op->name, flags, catalog);
  }

  Query query_of(const Trial& trial) const {
    Query query = anchored(parsed(trial), factors_);
    // The options that the op has settled apply to every trial that sets no option itself.
    const auto is_option = [&](const auto& knob) { return query.op->has_option(knob.first); };
    if (std::ranges::none_of(trial.knobs, is_option)) query.options = untuned_.options;
    return query;
  }

  /// What tells the plans of two trials apart. Knobs that are clamped, or equal to their defaults, give the same again.
  using Fingerprint = std::tuple<const ScheduleKind*, size_t, double, Seconds>;

  Fingerprint find_bound(Trial& trial, bool exhaustive) const {
    Query query = query_of(trial);
    const bool may_shrink = !exhaustive && !trial.kind->is_own;
    if (std::optional<Query> even = may_shrink ? with_even_shares(query) : std::nullopt) query = std::move(*even);
    const engine::Lowered lowered = lower(query, *trial.kind);
    trial.bound = bound_of(query, *trial.kind, lowered.plan);
    double work = 0;
    for (const engine::Activity& each : lowered.plan.activities)
      work += (each.delay + each.solo_flow()) * (1 + each.sms);
    return {trial.kind, lowered.plan.activities.size(), work, trial.bound};
  }

  std::vector<Trial> distinct_trials(bool exhaustive) const {
    std::vector<Trial> all;
    for (const ScheduleKind* kind : schedules_asked(asked_)) {
      for (Flags& knobs : knobs_to_try(untuned_, *kind, flags_)) all.push_back({kind, std::move(knobs)});
    }
    std::vector<std::variant<std::string, Fingerprint>> found(all.size());
    for_each_on_cores(all.size(), "trials bounded", [&](size_t index) {
      try {
        found[index] = find_bound(all[index], exhaustive);
      } catch (const Error& error) {
        found[index] = error.what();
      }
    });
    std::vector<Trial> distinct;
    std::set<Fingerprint> seen;
    for (size_t index = 0; index < all.size(); ++index) {
      const auto* plan = std::get_if<Fingerprint>(&found[index]);
      // A user's knob may change only the order of a plan.
      if (plan != nullptr && (all[index].kind->is_own || seen.insert(*plan).second))
        distinct.push_back(std::move(all[index]));
    }
    if (distinct.empty()) fail("{}", std::get<std::string>(found.front()));
    return distinct;
  }

  /// Trials run a batch at a time, but count only if they would have run one by one. So cores change no answer.
  void simulate_trials(Tuning& tuning, bool exhaustive) const {
    constexpr int least_budget = 16;
    const int budget = std::max(static_cast<int>(tuning.trials.size() / 5), least_budget);
    Seconds best(unlimited);
    const auto is_due = [&](const Trial& trial) {
      // A user has listed the values of their own knobs, so those are not cut short.
      return exhaustive ||
             (trial.bound * (1 + tuning_tolerance) < best && (tuning.simulations < budget || trial.kind->is_own));
    };
    WorkCount count(exhaustive ? tuning.trials.size() : std::min<size_t>(budget, tuning.trials.size()),
                    "trials at most");
    const size_t batch_size = jobs_at_once();
    for (auto next = tuning.trials.begin(); next != tuning.trials.end();) {
      std::vector<Trial*> batch;
      for (; next != tuning.trials.end() && batch.size() < batch_size; ++next) {
        if (is_due(*next)) batch.push_back(&*next);
      }
      const std::vector<std::optional<Seconds>> times = times_of(batch);
      for (size_t index = 0; index < batch.size(); ++index) {
        const std::optional<Seconds>& time = times[index];
        if (!time || !is_due(*batch[index])) continue;
        batch[index]->time = time;
        best = std::min(best, *time);
        ++tuning.simulations;
        count.add();
      }
    }
  }

  std::vector<std::optional<Seconds>> times_of(const std::vector<Trial*>& trials) const {
    std::vector<std::optional<Seconds>> times(trials.size());
    for_each_on_cores(trials.size(), nullptr, [&](size_t index) {
      try {
        times[index] = simulate(query_of(*trials[index]), *trials[index]->kind, worker_).time();
      } catch (const TooLarge&) {
        // Its bound came from even shares, which fold.
        times[index].reset();
      }
    });
    return times;
  }

  /// A tie goes to the trial that sets the fewest knobs.
  static void sort_by_time(std::vector<Trial>& trials) {
    std::ranges::stable_sort(trials, {}, [](const Trial& trial) {
      return std::pair(static_cast<float>(trial.time.value_or(Seconds(unlimited)).count()), trial.knobs.size());
    });
  }

  void describe_winner(Tuning& tuning) const {
    const Trial& winner = tuning.trials.front();
    tuning.floor = *winner.time;
    for (const Trial& trial : tuning.trials) tuning.floor = std::min(tuning.floor, trial.time.value_or(trial.bound));
    const Query query = query_of(winner);
    tuning.prediction = compare(query, schedules_to_compare(query), worker_);
    tuning.prediction.warnings = warnings_of(parsed(winner), tuning.prediction, worker_);
    // The winner's knobs may have changed `serial` too.
    auto& results = tuning.prediction.schedules;
    if (results.size() == 1 && !winner.knobs.empty()) results.push_back(results.front());
    results.front() = compare(untuned_, {&untuned_.op->schedules.front()}, worker_).schedules.front();
    if (results.back().time > Seconds{}) results.back().speedup = results.front().time / results.back().time;
    tuning.prediction.chosen = results.size() - 1;
    try {
      tuning.untuned = simulate(untuned_, *winner.kind, worker_).time();
    } catch (const Declined&) {
      tuning.untuned = Seconds(unlimited);
    }
    tuning.in_library = winner.kind->is_own ? "your own schedule" : in_library_terms(query, *winner.kind);
  }

  const Flags& flags_;
  Catalog& catalog_;
  engine::Worker& worker_;
  Query asked_;
  AnchorFactors factors_;
  Query untuned_;
};

}  // namespace

Tuning tune(const std::string& op, const Flags& flags, bool exhaustive, Catalog& catalog, engine::Worker& worker) {
  return Tuner(op, flags, catalog, worker).run(exhaustive);
}

}  // namespace fusesim
