#include "fusesim/sim/study/inverse.hpp"

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/choices.hpp"

namespace fusesim {
namespace {

constexpr int doublings_of_a_rate = 8;
constexpr double largest_size = 1 << 20;
constexpr double precision = 1e-3;

std::string text_of(const std::string& knob, double value) {
  return is_a_key(knob) ? format_quantity(value, find_figure(knob).quantity) : fmt::format("{:.0f}", value);
}

std::string size_named(const Op& op, const std::string& name) {
  const bool means_rows = canonical_name(name) == "tokens" && std::ranges::count(op.sizes, "m") > 0;
  return means_rows ? "m" : op.sizes[index_of_name("size", name, op.sizes)];
}

class Search {
 public:
  Search(const Op& op, Flags flags, std::string knob, const Goal& goal, Catalog& catalog, engine::Worker& worker)
      : op_(op), flags_(std::move(flags)), knob_(std::move(knob)), goal_(goal), catalog_(catalog), worker_(worker) {}

  Threshold run() {
    if (!is_a_key(knob_)) flags_[knob_] = "1";
    const Query query = parse_query(op_.name, flags_, catalog_);
    if (query.placement.ranks == 1 || schedules_to_compare(query).size() == 1)
      fail("it needs an overlapped schedule, on several ranks");
    if (knob_.starts_with("network.") && query.placement.nodes() == 1)
      fail("all ranks are in one node, so {} has no effect", knob_);
    double first = 0;
    double last = largest_size;
    if (is_a_key(knob_)) {
      const double own = find_figure(knob_).get(*query.system);
      if (own == unlimited) fail("{} has no limit on {}; give one to start from with --set", query.system->name, knob_);
      first = std::max(std::ldexp(own, -doublings_of_a_rate), std::numeric_limits<double>::min());
      last = std::ldexp(own, doublings_of_a_rate);
    } else {
      // A GEMM's sizes are global and are split evenly, so the search steps by the rank count.
      first = step_ = op_.parts(query).gemm ? query.placement.ranks : 1;
    }
    return scan(first, std::clamp(last, first, std::numeric_limits<double>::max()));
  }

 private:
  /// A tie with serial does not pay.
  bool meets(const Threshold& trial) const {
    const bool must_pay = goal_.kind == Goal::Kind::speedup && goal_.value == 1;
    return trial.reached > goal_.value + (must_pay ? 1e-9 : -1e-9);
  }

  Threshold scan(double first, double last) {
    std::vector<Threshold> trials;
    for (int doubling = 0; std::ldexp(first, doubling) <= last; ++doubling) {
      if (auto trial = attempt(std::ldexp(first, doubling))) trials.push_back(std::move(*trial));
    }
    if (trials.empty()) fail("{}", first_fault_);
    const auto is_met = [this](const Threshold& trial) { return meets(trial); };
    const auto met = std::ranges::find_if(trials, is_met);
    Threshold result = met == trials.end()     ? std::ranges::max(trials, {}, &Threshold::reached)
                       : met == trials.begin() ? *met
                                               : narrow((met - 1)->value, *met);
    if (met == trials.end() || met == trials.begin())
      result.outcome = met == trials.end() ? Threshold::Outcome::never : Threshold::Outcome::always;
    result.least_tried = trials.front().value;
    result.most_tried = trials.back().value;
    result.is_lost_again = !std::all_of(met, trials.end(), is_met);
    return result;
  }

  Threshold narrow(double missed, Threshold met) {
    while (met.value - missed > std::max(step_, precision * met.value)) {
      const double middle = (missed + met.value) / 2;
      const double value = step_ > 0 ? std::floor(middle / step_) * step_ : middle;
      if (value <= missed) break;
      if (auto trial = attempt(value); trial && meets(*trial)) {
        met = std::move(*trial);
      } else {
        missed = value;
      }
    }
    return met;
  }

  /// Evaluates one value of the knob. Returns none if the query is not valid at that value.
  std::optional<Threshold> attempt(double value) {
    Threshold trial{.knob = knob_, .value = value, .flags = flags_};
    if (is_a_key(knob_)) {
      trial.flags["set"] += fmt::format(" {}={}", knob_, text_of(knob_, value));
    } else {
      trial.flags[knob_] = text_of(knob_, value);
    }
    try {
      const Query query = prepared(parse_query(op_.name, trial.flags, catalog_), worker_);
      if (const auto shortage = memory_shortage(query)) fail("{}", *shortage);
      const Prediction prediction = compare(query, schedules_to_compare(query), worker_);
      if (prediction.schedules.size() == 1) fail("{}", prediction.left_out.front().second);
      const ScheduleResult& best =
          *std::ranges::min_element(std::span(prediction.schedules).subspan(1), {}, &ScheduleResult::time);
      trial.schedule = best.kind->name;
      trial.reached = goal_.kind == Goal::Kind::speedup ? best.speedup : prediction.hidden_share(best);
      return trial;
    } catch (const Error& error) {
      if (first_fault_.empty()) first_fault_ = error.what();
      return std::nullopt;
    }
  }

  const Op& op_;
  Flags flags_;
  std::string knob_;
  Goal goal_;
  Catalog& catalog_;
  engine::Worker& worker_;
  double step_ = 0;
  std::string first_fault_;
};

}  // namespace

Goal Goal::parse(const std::string& text) {
  const auto sides = split(lower_case(text), "=");
  if (sides.size() == 1 && sides[0] == "pays") return {};
  if (sides.size() != 2) fail("'{}' is none of pays, speedup=1.2 and hidden=90%", printable(text));
  const auto kind = static_cast<Kind>(index_of_name("goal", sides[0], std::vector<std::string>{"speedup", "hidden"}));
  const char unit = sides[1].back() == '%' || sides[1].back() == 'x' ? sides[1].back() : '\0';
  const double value =
      parse_number(sides[1].substr(0, sides[1].size() - (unit == 0 ? 0 : 1))) / (unit == '%' ? 100 : 1);
  if (kind == Kind::hidden && (value <= 0 || value > 1)) fail("the hidden share must be above 0% and at most 100%");
  if (kind == Kind::speedup && value < 1) fail("a speed-up is at least 1");
  return {kind, value};
}

std::string Goal::text() const {
  if (kind == Kind::hidden) return fmt::format("hides {:g}% of the communication", 100 * value);
  return value == 1 ? "pays" : fmt::format("gives {:g}x", value);
}

std::string Threshold::sentence(const Goal& goal) const {
  const auto at = [&](double some) { return fmt::format("{} {}", knob, text_of(knob, some)); };
  const char* caveat = is_lost_again ? " At some larger values it no longer does." : "";
  if (outcome == Outcome::found)
    return fmt::format("Overlap {} from {} on, with {}.{}", goal.text(), at(value), schedule, caveat);
  if (outcome == Outcome::always)
    return fmt::format("Overlap {} already at {}, the least that was tried, with {}.{}", goal.text(), at(value),
                       schedule, caveat);
  return fmt::format(
      "From {} to {}, no schedule {}. {} comes nearest, with {} at {}.", at(least_tried), text_of(knob, most_tried),
      goal.text(), schedule,
      goal.kind == Goal::Kind::hidden ? fmt::format("{:.0f}%", 100 * reached) : fmt::format("{:.2f}x", reached),
      at(value));
}

Threshold find_least(const std::string& op, Flags flags, const std::string& knob, const Goal& goal, Catalog& catalog,
                     engine::Worker& worker) {
  const Op& described = find_op(op);
  if (is_a_key(knob) && find_figure(knob).quantity != Quantity::bandwidth &&
      find_figure(knob).quantity != Quantity::flops)
    fail("{} is no rate; name a size, a bandwidth or device.flops", find_figure(knob).key);
  if (!is_a_key(knob) && flags.contains("measured")) fail("--measured holds for one shape, so no size can be searched");
  const std::string name = is_a_key(knob) ? find_figure(knob).key : size_named(described, knob);
  return Search(described, std::move(flags), name, goal, catalog, worker).run();
}

}  // namespace fusesim
