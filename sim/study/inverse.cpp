#include "fusesim/sim/study/inverse.hpp"

#include <ranges>

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/study/goal_figures.hpp"
#include "fusesim/sim/study/ladder.hpp"

namespace fusesim {
namespace {

constexpr double precision = 1e-3;
constexpr double precision_of_an_interval = 1e-2;

std::string flag_to_search(const Op& op, const std::string& name) {
  if (canonical_name(name) == "tokens" && std::ranges::count(op.sizes, "m") > 0) return "m";
  std::vector<std::string> names = op.sizes;
  for (const FlagInfo& flag : described_flags_of(op)) {
    if (flag.value == "COUNT" && std::ranges::count(names, flag.name) == 0) names.push_back(flag.name);
  }
  return names[index_of_name("size or count", name, names)];
}

class Search {
 public:
  Search(const Op& op, const Flags& flags, const InverseQuestion& question, const ScheduleScope& scope,
         Catalog& catalog, engine::Worker& worker)
      : op_(op),
        flags_(flags),
        knob_(question.knob),
        goal_(question.goal),
        scope_(scope),
        catalog_(catalog),
        worker_(worker) {}

  Threshold run() {
    if (!is_a_key(knob_) && flags_.contains("measured"))
      fail("--measured holds for one shape, so no size can be searched");
    ladder_ = ladder_of(op_, flags_, {knob_, goal_}, catalog_);
    // A gain over serial fades again on a fast link, so only the other goals can hold from some value on.
    std::optional<Trial> met = is_a_key(knob_) && !goal_.is_a_gain() ? descend() : std::nullopt;
    if (!met) met = ascend();
    if (met && !has_miss_before(*met) && worsens_from(*met)) {
      ladder_ = turned(std::move(ladder_));
      met = descend().value_or(*met);
    }
    const auto valid = valid_trials();
    if (valid.empty()) fail("{}", first_fault_);

    const Trial answer = met ? *met : nearest(valid);
    using enum Threshold::Outcome;
    Threshold result{.value = answer.value,
                     .schedule = answer.kind->name,
                     .reached = answer.figure.value,
                     .least_tried = std::min(valid.front().value, valid.back().value),
                     .most_tried = std::max(valid.front().value, valid.back().value),
                     .is_the_most = ladder_.descends};
    if (!met) {
      result.outcome = never;
      result.ends_at_memory =
          std::ranges::any_of(too_large_, [&](double value) { return is_before(valid.back().value, value); });
      result.binding_key = binding_key(answer, answer.value == valid.back().value);
      return result;
    }
    result.ends_at_memory = answer.value == valid.front().value && std::ranges::any_of(too_large_, [&](double value) {
                              return is_before(value, answer.value);
                            });
    if (result.ends_at_memory) result.binding_key = "device.memory_size";
    result.outcome = has_miss_before(answer) || result.ends_at_memory ? found : always;
    result.is_lost_again = std::ranges::any_of(
        valid, [&](const Trial& trial) { return is_before(answer.value, trial.value) && !meets(trial); });
    result.interval = interval_around(answer);
    return result;
  }

 private:
  struct Trial : GoalFigure {
    double value = 0;
  };

  bool meets(const std::optional<Trial>& trial) const { return trial && goal_.is_met_by(trial->figure.*judged_); }
  bool is_before(double value, double other) const { return ladder_.descends ? value > other : value < other; }

  bool has_miss_before(const Trial& answer) const {
    return std::ranges::any_of(trials_, [&](const auto& trial) {
      return is_before(trial.first, answer.value) && (trial.second || is_a_key(knob_));
    });
  }

  /// Whether the ladder runs the wrong way for this goal, which its first value meets. More ranks expose more
  /// communication, for example, and so do more FLOP/s.
  bool worsens_from(const Trial& first) {
    const auto differs = [&](const Trial& trial) {
      return std::abs(trial.figure.value - first.figure.value) > 1e-6 * std::abs(first.figure.value);
    };
    for (const double rung : ladder_.rungs) {
      if (is_before(first.value, rung) && !differs(valid_trials().back())) attempt(rung);
    }
    const Trial last = valid_trials().back();
    // A gain rises and falls, so only its loss says which way is better.
    if (goal_.is_a_gain()) return !meets(last);
    return differs(last) && (last.figure.value > first.figure.value) == goal_.is_a_limit();
  }

  Threshold::Interval interval_around(const Trial& answer) {
    if (answer.figure.low == answer.figure.high) return {answer.value, answer.value};
    precision_ = precision_of_an_interval;
    judged_ = goal_.is_a_limit() ? &Reading::low : &Reading::high;
    const std::optional<double> at_best = hopeful_end(answer);
    judged_ = goal_.is_a_limit() ? &Reading::high : &Reading::low;
    const std::optional<double> at_worst = safe_end(answer);
    return ladder_.descends ? Threshold::Interval{at_worst, at_best} : Threshold::Interval{at_best, at_worst};
  }

  /// The rungs on one side of a value, the nearest first.
  std::vector<double> rungs_beside(double value, bool are_worse) const {
    std::vector<double> rungs;
    std::ranges::copy_if(std::span(ladder_.rungs).subspan(goal_.is_a_gain() ? ladder_.first_usual : 0),
                         std::back_inserter(rungs),
                         [&](double rung) { return are_worse ? is_before(rung, value) : is_before(value, rung); });
    if (are_worse) std::ranges::reverse(rungs);
    if (!rungs.empty() && rungs.size() - 1 > ladder_.rungs_past_goal && are_worse == ladder_.descends)
      rungs.resize(ladder_.rungs_past_goal + 1);
    return rungs;
  }

  /// The worst value down to which the good end of the figure's interval keeps meeting the goal.
  std::optional<double> hopeful_end(Trial met) {
    for (const double rung : rungs_beside(met.value, true)) {
      const std::optional<Trial> trial = attempt(rung);
      if (!trial || !meets(trial)) return narrow(rung, met).value;
      met = *trial;
    }
    // Nothing lies below the least whole value.
    return met.value == ladder_.step ? std::optional(met.value) : std::nullopt;
  }

  /// The first value from the answer on at which the bad end of the figure's interval meets the goal too.
  std::optional<double> safe_end(const Trial& answer) {
    if (meets(answer)) return answer.value;
    double missed = answer.value;
    for (const double rung : rungs_beside(answer.value, false)) {
      if (const std::optional<Trial> trial = attempt(rung); trial && meets(trial)) return narrow(missed, *trial).value;
      missed = rung;
    }
    return std::nullopt;
  }

  /// Goes from the best value towards the worst, while the goal holds. Returns none if it misses at the best.
  std::optional<Trial> descend() {
    std::optional<Trial> met;
    for (const double rung : std::views::reverse(ladder_.rungs)) {
      const std::optional<Trial> trial = attempt(rung);
      if (meets(trial)) {
        met = trial;
      } else if (met) {
        return narrow(rung, *met);
      } else if (trial) {
        break;
      }
    }
    return met;
  }

  /// Goes from the worst value to the first that meets the goal, and on to see whether it is lost again.
  std::optional<Trial> ascend() {
    std::optional<Trial> met;
    size_t past = 0;
    for (size_t rung = ladder_.first_usual; rung < ladder_.rungs.size() && past < ladder_.rungs_past_goal; ++rung) {
      const std::optional<Trial> trial = attempt(ladder_.rungs[rung]);
      if (met) {
        ++past;
      } else if (trial && meets(trial)) {
        met = rung == ladder_.first_usual ? *trial : narrow(ladder_.rungs[rung - 1], *trial);
      } else if (!trial && rung > ladder_.first_usual) {
        met = below_the_limit(ladder_.rungs[rung - 1], ladder_.rungs[rung]);
      }
    }
    return met;
  }

  /// Searches between a valid size and the next, which is past a limit such as the memory. Throughput peaks there.
  std::optional<Trial> below_the_limit(double valid, double invalid) {
    if (ladder_.step == 0 || ladder_.descends || !attempt(valid)) return std::nullopt;
    while (invalid - valid > std::max(ladder_.step, precision * invalid)) {
      const double middle = valid + std::max(std::floor((invalid - valid) / ladder_.step / 2), 1.0) * ladder_.step;
      const std::optional<Trial> trial = attempt(middle);
      if (trial && meets(trial)) return narrow(valid, *trial);
      (trial ? valid : invalid) = middle;
    }
    return std::nullopt;
  }

  Trial narrow(double missed, Trial met) {
    if (ladder_.step > 0) return narrow_in_steps(missed, met);
    // Beside a value of 0, the interval never gets narrow in proportion.
    constexpr int most_halvings = 20;
    for (int halving = 0; halving < most_halvings && std::abs(met.value - missed) > precision_ * met.value; ++halving) {
      const double middle = missed > 0 && met.value > 0 ? std::sqrt(missed * met.value) : (missed + met.value) / 2;
      if (const auto trial = attempt(middle); trial && meets(trial)) {
        met = *trial;
      } else {
        missed = middle;
      }
    }
    return met;
  }

  /// Many whole values are not valid, such as a --tp that does not divide the heads. The next valid one stands in.
  Trial narrow_in_steps(double missed, Trial met) {
    constexpr int most_skipped = 64;
    const double step = ladder_.descends ? -ladder_.step : ladder_.step;
    for (double end = met.value; std::abs(end - missed) > std::max(ladder_.step, precision_ * end);) {
      const double middle = missed + std::max(std::floor((end - missed) / step / 2), 1.0) * step;
      double value = middle;
      std::optional<Trial> trial = attempt(value);
      for (int skipped = 0; !trial && skipped < most_skipped && is_before(value + step, end); ++skipped)
        trial = attempt(value += step);
      if (trial && meets(trial)) met = *trial;
      if (meets(trial) || (!trial && !is_before(value + step, end))) {
        end = middle;
      } else {
        missed = value;
      }
    }
    return met;
  }

  /// The valid trials, from the worst value to the best.
  std::vector<Trial> valid_trials() const {
    std::vector<Trial> valid;
    for (const auto& [value, trial] : trials_) {
      if (trial) valid.push_back(*trial);
    }
    if (ladder_.descends) std::ranges::reverse(valid);
    return valid;
  }

  /// The first trial that comes about as near to the goal as any, which is where the knob stops paying.
  Trial nearest(const std::vector<Trial>& valid) const {
    const auto [least, most] = std::ranges::minmax(valid, {}, [](const Trial& trial) { return trial.figure.value; });
    const double best = (goal_.is_a_limit() ? least : most).figure.value;
    return *std::ranges::find_if(
        valid, [&](const Trial& trial) { return std::abs(trial.figure.value - best) <= precision * std::abs(best); });
  }

  /// The knob itself binds only where the search has ended too soon.
  std::string binding_key(const Trial& trial, bool is_last) {
    const Query query = op_.step_of ? query_at(trial.value) : prepared(query_at(trial.value), worker_);
    for (const KeySaving& saving : keys_towards(goal_, query, *trial.kind, 2, worker_)) {
      if (saving.key != knob_ || is_last) return saving.key;
    }
    return "";
  }

  Query query_at(double value) {
    Query query = scope_.applied_to(parse_query(op_.name, with_knob(flags_, knob_, value), catalog_));
    own_op_ = query.own_op;
    return query;
  }

  /// Evaluates one value of the knob. Returns none if the query is not valid at that value.
  std::optional<Trial> attempt(double value) {
    // The answer must be the very value that its text gives.
    if (is_a_key(knob_) && ladder_.step == 0)
      value = parse_quantity(knob_text(knob_, value), find_figure(knob_).quantity);
    const auto [place, is_new] = trials_.try_emplace(value);
    if (!is_new) return place->second;
    try {
      place->second = Trial{figure_of(goal_, query_at(value), scope_, worker_), value};
    } catch (const Error& error) {
      if (first_fault_.empty()) first_fault_ = error.what();
      if (is_for_want_of_memory(error)) too_large_.push_back(value);
    }
    return place->second;
  }

  const Op& op_;
  const Flags& flags_;
  std::string knob_;
  Goal goal_;
  const ScheduleScope& scope_;
  Catalog& catalog_;
  engine::Worker& worker_;
  std::shared_ptr<const Op> own_op_;  ///< With --own, the trials' schedules lie in it.
  Ladder ladder_;
  std::map<double, std::optional<Trial>> trials_;
  std::string first_fault_;
  std::vector<double> too_large_;  ///< The values at which the query does not fit the device.
  /// The search for the answer's interval judges an end of each figure's, and stops sooner.
  double Reading::*judged_ = &Reading::value;
  double precision_ = precision;
};

}  // namespace

InverseQuestion parse_inverse_question(const Op& op, const std::string& knob, const std::string& goal) {
  InverseQuestion question;
  at_place("--goal", [&] {
    question.goal = Goal::parse(goal);
    require_figure(op, question.goal);
  });
  at_place("--least", [&] {
    question.knob = is_a_key(knob) ? find_figure(knob).key : flag_to_search(op, knob);
    if (question.knob == "device.sms") fail("the FLOP/s do not follow device.sms; search device.flops instead");
    if (is_a_key(knob) && !find_figure(knob).choices.empty()) {
      fail("{0} is a choice, which has no least value; compare its values with sweep --set {0}={1}", question.knob,
           join(find_figure(knob).choices, ","));
    }
  });
  return question;
}

Flags with_knob(Flags flags, const std::string& knob, double value) {
  if (!is_a_key(knob)) {
    flags[knob] = knob_text(knob, value);
    return flags;
  }
  // An earlier setting of the key has only said where to start.
  std::vector<std::string> settings = parse_settings(flags);
  std::erase_if(settings, [&](const std::string& setting) {
    return letters_of(setting.substr(0, setting.find('='))) == letters_of(knob);
  });
  settings.push_back(fmt::format("{}={}", knob, knob_text(knob, value)));
  flags["set"] = join(settings, " ");
  return flags;
}

Threshold find_least(const Op& op, const Flags& flags, const InverseQuestion& question, Catalog& catalog,
                     engine::Worker& worker, const ScheduleScope& scope) {
  return Search(op, flags, question, scope, catalog, worker).run();
}

}  // namespace fusesim
