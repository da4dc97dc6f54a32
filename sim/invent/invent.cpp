#include "fusesim/sim/invent/invent.hpp"

#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/sim/invent/batches.hpp"
#include "fusesim/sim/invent/draws.hpp"
#include "fusesim/sim/invent/pseudocode.hpp"
#include "fusesim/sim/invent/search.hpp"
#include "fusesim/sim/predict/anchors.hpp"

namespace fusesim {
namespace invent {
namespace {

constexpr int draw_count = 30;
constexpr size_t most_finalists = 4;
/// Of two designs whose gains differ by less than this, the simpler wins.
constexpr double near_equal = 0.003;

void require_inventable(const std::string& op, const Flags& flags, Catalog& catalog) {
  if (const Op& found = find_op(op); !found.own_schedules_fix || found.sizes != std::vector<std::string>{"m", "n", "k"})
    fail("--invent: it searches only a GEMM with one collective, as in ag-gemm, gemm-rs and gemm-ar; leave it out");
  for (const char* knob : {"schedule", "algorithm", "chunks", "wave-groups", "tile", "sms"}) {
    if (flags.contains(knob)) fail("--{}: --invent chooses this itself; leave one of the two out", knob);
  }
  if (flags.contains("own")) fail("--own: --invent is compared with the shipped schedules; tune yours without it");
  const int ranks = parse_query(op, flags, catalog).placement.ranks;
  if (ranks < 2 || ranks > most_ranks_to_invent)
    fail("--invent: it searches for 2 to {} ranks, not {}; leave it out", most_ranks_to_invent, ranks);
}

/// A user's timing of a shipped kernel says nothing of a design that resembles it, so the search compares the models.
Query without_kernel_anchors(Query query) {
  auto system = std::make_shared<System>(*query.system);
  system->kernel_anchors.clear();
  query.system = std::move(system);
  return query;
}

/// The tiles that `tune` tried, so that no design wins by a tile that the shipped schedules were denied.
std::vector<std::string> tiles_of(const Tuning& tuning) {
  std::vector<std::string> tiles;
  for (const Trial& trial : tuning.trials) {
    // A schedule without chunks may have a tile that is no GEMM's.
    const bool has_one = trial.knobs.contains("tile") && std::ranges::count(trial.kind->knobs, "chunks") > 0;
    if (has_one && std::ranges::count(tiles, trial.knobs.at("tile")) == 0) tiles.push_back(trial.knobs.at("tile"));
  }
  return tiles;
}

struct Finalist {
  Timed timed;
  InventedGain gain;
};

class Inventor {
 public:
  Inventor(const Query& query, const Tuning& shipped, engine::Worker& worker)
      : query_(query),
        shipped_(shipped),
        worker_(worker),
        space_(without_kernel_anchors(query), tiles_of(shipped)),
        search_(space_, worker),
        draws_(draws_of(space_.query(), draw_count)),
        fused_gemm_factors_(fused_gemm_factors(*query.system, draw_count)) {}

  void run(Invention& invention) {
    const Flags& knobs = shipped_.trials.front().knobs;
    const bool has_tile = knobs.contains("tile") && std::ranges::count(tiles_of(shipped_), knobs.at("tile")) > 0;
    std::vector<Timed> ends;
    if (!finishes([&] { ends = search_.run(has_tile ? knobs.at("tile") : ""); })) {
      ends = search_.best_so_far();
      invention.shipped.prediction.warnings.emplace_back("Ctrl-C ended the search for designs");
    }
    if (!ends.empty()) {
      invention.best = described(choose(ends));
      const InventedGain& gain = invention.best->gain;
      invention.wins = std::min(gain.low, gain.expected) >= least_sure_gain;
    }
    invention.designs = search_.designs();
    invention.simulations = search_.simulations();
    invention.draws = static_cast<int>(draws_.size());
    invention.was_cut_short = search_.was_cut_short();
  }

 private:
  Seconds time_of(const Query& query, const ScheduleKind& kind, double fused_gemm_factor) const {
    Schedule schedule = make_schedule(query, kind);
    const auto is_fused = [](const Task& task) {
      const auto* gemm = std::get_if<Gemm>(&task.work);
      return gemm != nullptr && gemm->waves;
    };
    if (std::ranges::any_of(schedule.program(0, false).tasks, is_fused)) schedule.kernel_slowdown *= fused_gemm_factor;
    return Simulation(*query.system, schedule, {.eager = query.eager}, worker_).time();
  }

  Seconds shipped_time_on(const Query& other, double fused_gemm_factor = 1) const {
    Query tuned = shipped_.prediction.query;
    tuned.system = other.system;
    return time_of(tuned, *shipped_.trials.front().kind, fused_gemm_factor);
  }

  Finalist on_draws(const Timed& timed, const std::vector<Seconds>& shipped_times) const {
    const ScheduleKind kind{invented_name, build_of(search_.schedule_of(timed.design))};
    std::vector<Sample> gains(draws_.size());
    for_each_on_cores(draws_.size(), nullptr, [&](size_t draw) {
      gains[draw].value = shipped_times[draw] / time_of(draws_[draw], kind, fused_gemm_factors_[draw]) - 1;
    });
    return {timed, {.low = quantile(gains, 0.1), .high = quantile(gains, 0.9)}};
  }

  /// The design whose low gain is the highest, or a simpler one that is nearly as good.
  Finalist choose(const std::vector<Timed>& ends) {
    std::vector<Seconds> shipped_times(draws_.size());
    for_each_on_cores(draws_.size(), nullptr, [&](size_t draw) {
      shipped_times[draw] = shipped_time_on(draws_[draw], fused_gemm_factors_[draw]);
    });
    const Seconds to_beat = shipped_time_on(space_.query()) / (1 + least_sure_gain);
    std::vector<Finalist> finalists;
    for (const Timed& end : std::span(ends).first(std::min(ends.size(), most_finalists))) {
      if (!finalists.empty() && end.time > to_beat) break;
      const Timed plainer = search_.simplified(end, near_equal);
      // Simplicity must not cost a design its win.
      finalists.push_back(on_draws(plainer.time > to_beat && end.time <= to_beat ? end : plainer, shipped_times));
    }
    const auto low = [](const Finalist& finalist) { return finalist.gain.low; };
    const double best = low(std::ranges::max(finalists, {}, low));
    const double enough = best >= least_sure_gain ? std::max(best - near_equal, least_sure_gain) : best;
    std::erase_if(finalists, [&](const Finalist& finalist) { return low(finalist) < enough; });
    return std::ranges::min(finalists, {}, [&](const Finalist& finalist) {
      return std::pair(space_.decisions_in(finalist.timed.design), finalist.timed.time);
    });
  }

  std::vector<Reason> reasons_for(const Timed& timed) {
    std::vector<Reason> reasons;
    for (const Decision& decision : space_.decisions()) {
      const Design undone = decision.undone(timed.design);
      if (undone == timed.design) continue;
      Reason& reason = reasons.emplace_back(Reason{decision.name, decision.value(timed.design)});
      const Design plainer = space_.settled(undone);
      if (decision.value(plainer) != decision.value(undone)) continue;
      if (const Seconds time = search_.time_of(plainer); time < Seconds(unlimited))
        reason.loss_if_undone = time / timed.time - 1;
    }
    std::ranges::stable_sort(reasons, std::greater(),
                             [](const Reason& reason) { return reason.loss_if_undone.value_or(-unlimited); });
    return reasons;
  }

  Invented described(const Finalist& finalist) {
    const Design& design = finalist.timed.design;
    Invented invented{search_.schedule_of(design)};
    invented.schedule.prove(query_);
    invented.kind = std::make_shared<ScheduleKind>(
        ScheduleKind{invented_name, build_of(invented.schedule), "the search's best design", "nobody"});
    invented.result = compare(query_, {&query_.op->schedules.front(), invented.kind.get()}, worker_).schedules.back();
    invented.gain = finalist.gain;
    invented.gain.expected = shipped_.prediction.schedules.back().time / invented.result.time - 1;
    invented.reasons = reasons_for(finalist.timed);
    invented.by_columns = design.by_columns;
    for (const Batch& batch : Batches(space_, design).all)
      invented.chunks.push_back((design.by_columns ? batch.slice.columns : batch.slice.rows).size());
    invented.pseudocode = pseudocode_of(invented.schedule.steps(0));
    return invented;
  }

  const Query& query_;
  const Tuning& shipped_;
  engine::Worker& worker_;
  Space space_;
  Search search_;
  std::vector<Query> draws_;
  std::vector<double> fused_gemm_factors_;
};

}  // namespace
}  // namespace invent

OwnSchedule Invention::winner() const {
  if (wins && best) return best->schedule;
  const Trial& trial = shipped.trials.front();
  std::vector<std::string> knobs;
  knobs.reserve(trial.knobs.size());
  for (const auto& [name, value] : trial.knobs) knobs.push_back(fmt::format("{}={}", name, value));
  OwnSchedule schedule("tuned", shipped.prediction.query);
  for (int rank = 0; rank < schedule.ranks(); ++rank)
    schedule.add(rank, {own::Shipped{trial.kind->name, join(knobs, " ")}});
  schedule.prove(shipped.prediction.query);
  return schedule;
}

Invention invent_schedule(const std::string& op, const Flags& flags, bool exhaustive, Catalog& catalog,
                          engine::Worker& worker) {
  invent::require_inventable(op, flags, catalog);
  WorkCount count(5);
  count.begin_part(1);
  Invention invention{tune(op, flags, exhaustive, catalog, worker)};
  if (was_cut_short()) return invention;
  count.begin_part(4);
  const Query asked = parse_query(op, flags, catalog);
  const Query query = anchored(asked, find_anchor_factors(asked, worker));
  invent::Inventor(query, invention.shipped, worker).run(invention);
  return invention;
}

}  // namespace fusesim
