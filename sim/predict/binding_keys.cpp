#include "fusesim/sim/predict/binding_keys.hpp"

#include <fmt/core.h>

#include "fusesim/base/error.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

constexpr double improvement = 1.1;
constexpr double least_saving = 1e-3;

using Figures = std::span<const Figure* const>;

bool is_a_rate(const Figure& figure) {
  return figure.quantity == Quantity::bandwidth || figure.quantity == Quantity::flops || figure.key == "device.power";
}

/// The keys that lay out the ranks are left out, since they have had their effect by the time a query is parsed.
bool can_bind(const Figure& figure, const System& system) {
  constexpr std::array<std::string_view, 11> others{
      "device.sms",         "device.vector_cores",         "device.copy_engines",
      "device.cache_size",  "library.dispatch_sms",        "library.sms",
      "overlap.comm_sms",   "overlap.kernel_interference", "overlap.transfer_interference",
      "network.leaf_ports", "network.oversubscription"};
  const double value = figure.get(system);
  if (value == 0 || value == unlimited || (is_a_cost(figure) && value == figure.least)) return false;
  return is_a_rate(figure) || (figure.quantity == Quantity::time && is_a_cost(figure)) ||
         std::ranges::count(others, figure.key) > 0;
}

double improved_value(const Figure& figure, const System& system) {
  const double value = figure.get(system);
  const double better = is_a_cost(figure) ? value / improvement : value * improvement;
  return std::clamp(figure.whole ? std::max(std::round(better), value + 1) : better, figure.least, figure.most);
}

/// Goes through `--set`, since some keys carry others along.
void scale_figure(System& system, const Figure& figure, double factor) {
  apply_setting(system, fmt::format("{}={}x", figure.key, factor));
}

Query improved(Query query, Figures figures) {
  auto system = std::make_shared<System>(*query.system);
  for (const Figure* figure : figures) {
    const double value = improved_value(*figure, *system);
    if (is_a_rate(*figure)) {
      scale_figure(*system, *figure, value / figure->get(*system));
    } else {
      figure->set(*system, value);
    }
  }
  query.system = std::move(system);
  return query;
}

class KeyTrials {
 public:
  KeyTrials(const Query& query, const QueryCost& cost) : query_(query), cost_(cost), plain_(cost(query)) {}

  /// What the figures save together, in the cost's own unit.
  double saved_by(Figures figures) const {
    try {
      return plain_ - cost_(improved(query_, figures));
    } catch (const Error&) {
      // The better value is not valid, as where a transfer would hold every SM.
      return 0;
    }
  }
  double saved_by(const Figure& figure) const { return saved_by(std::array{&figure}); }
  double plain() const { return plain_; }

  std::vector<KeySaving> best(size_t most) {
    if (plain_ <= 0) return {};
    std::vector<const Figure*> times;
    for (const Figure& figure : all_figures()) {
      if (!can_bind(figure, *query_.system)) continue;
      if (figure.quantity == Quantity::time) {
        times.push_back(&figure);
      } else {
        search(std::array{&figure}, most);
      }
    }
    search(times, most);
    return found_;
  }

 private:
  /// A system has over a hundred times, of which a query uses few. None of them saves more alone than with others, so a
  /// group that saves too little is dropped whole.
  void search(Figures figures, size_t most) {
    if (figures.empty()) return;
    const double share = std::round(saved_by(figures) / plain_ * 1e9) / 1e9;
    if (share < least_saving || (found_.size() == most && share <= found_.back().share)) return;
    if (figures.size() > 1) {
      search(figures.first(figures.size() / 2), most);
      search(figures.subspan(figures.size() / 2), most);
      return;
    }
    const Figure& figure = *figures.front();
    found_.insert(std::ranges::upper_bound(found_, share, std::greater<>(), &KeySaving::share),
                  {figure.key, figure.format(improved_value(figure, *query_.system)), share});
    if (found_.size() > most) found_.pop_back();
  }

  const Query& query_;
  const QueryCost& cost_;
  double plain_;
  std::vector<KeySaving> found_;
};

Query scaled_in(Query query, const Figure& figure, double factor) {
  auto system = std::make_shared<System>(*query.system);
  scale_figure(*system, figure, factor);
  query.system = std::move(system);
  return query;
}

/// The what-if has made the rate `factor` times as high.
std::optional<Takeover> find_takeover(const Query& query, const Figure& figure, double factor, const QueryCost& cost) {
  constexpr double far_more = 16;
  constexpr double least_share_left = 0.25;
  constexpr size_t most_suspects = 5;
  // The system's own rate may already lie past the crossing, so a quarter of it is the second place to look.
  const auto binds_at = [&](double lower) {
    const Query slower = scaled_in(query, figure, 1 / lower);
    const KeyTrials trials(slower, cost);
    return trials.saved_by(figure) > least_saving * trials.plain();
  };
  if (!binds_at(factor)) {
    factor *= 4;
    if (!binds_at(factor)) return std::nullopt;
  }
  const Query earlier = scaled_in(query, figure, 1 / factor);
  const KeyTrials before(earlier, cost);
  // The suspects are tried far past the what-if, since just at the crossing neither of two rates gains alone.
  const Query later = scaled_in(query, figure, far_more);
  KeyTrials beyond(later, cost);
  // If the rate still bound the work that it did, that work's time over `factor` would be left to gain.
  const double bound_before = before.saved_by(figure) / (1 - 1 / improvement);
  const double now = cost(query);
  if (now - beyond.plain() > least_share_left * bound_before / factor) return std::nullopt;

  // A key that mattered as much before has not taken over, however much it saves.
  std::optional<Takeover> takeover;
  double largest_rise = least_saving * now;
  for (const KeySaving& saving : beyond.best(most_suspects)) {
    const double rise = saving.share * beyond.plain() - before.saved_by(find_figure(saving.key));
    // A count grows by more than a tenth, and only multiplies a rate that is tried too.
    if (saving.key == figure.key || find_figure(saving.key).whole || rise <= largest_rise) continue;
    largest_rise = rise;
    takeover = {figure.key, saving.key, std::max(std::round((now / beyond.plain() - 1) * 1e7) / 1e7, 0.0)};
  }
  return takeover;
}

}  // namespace

bool is_a_cost(const Figure& figure) {
  constexpr std::array endings{"oversubscription", "slowdown", "interference", "_power",        "_spread",   "_cost",
                               "padding",          "passes",   "tail_weight",  "startup_share", "sm_scaling"};
  if (figure.quantity == Quantity::time) return figure.key != "device.power_window";
  return std::ranges::any_of(endings, [&](const char* ending) { return figure.key.ends_with(ending); });
}

std::vector<KeySaving> keys_that_save(const Query& query, const QueryCost& cost, size_t most) {
  return KeyTrials(query, cost).best(most);
}

QueryCost quick_time_of(const ScheduleKind& kind, const Simulation& plain, engine::Worker& worker) {
  return [&](const Query& query) {
    return simulate(query, kind, worker, {.repetition = Repetition::quick}, &plain).time().count();
  };
}

std::string Takeover::sentence() const { return fmt::format("More {} no longer pays: {} has taken over.", key, by); }

std::vector<Takeover> find_takeovers(const Query& asked, const Prediction& prediction, engine::Worker& worker) {
  const ScheduleKind& kind = *prediction.schedules[prediction.chosen].kind;
  std::vector<Takeover> takeovers;
  std::optional<Simulation> plain;
  for (const Figure& figure : all_figures()) {
    if (asked.settings.empty() || !is_a_rate(figure)) continue;
    const double factor = figure.get(*asked.system) / figure.get(*asked.plain_system);
    if (!std::isfinite(factor) || factor <= 1) continue;
    if (!plain) plain = simulate(prediction.query, kind, worker, {.repetition = Repetition::quick});
    try {
      if (auto found = find_takeover(prediction.query, figure, factor, quick_time_of(kind, *plain, worker)))
        takeovers.push_back(std::move(*found));
    } catch (const Error&) {
      // The query is not even valid without the what-if.
      continue;
    }
  }
  return takeovers;
}

}  // namespace fusesim
