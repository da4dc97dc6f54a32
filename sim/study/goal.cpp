#include "fusesim/sim/study/goal.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

double number_before(const std::string& text, char unit) {
  return parse_number(text.ends_with(unit) ? text.substr(0, text.size() - 1) : text);
}

double parse_goal_value(Goal::Kind kind, const std::string& text) {
  using enum Goal::Kind;
  if (kind == time) return in_microseconds(Seconds(parse_quantity(text, Quantity::time)));
  if (kind == tokens) return parse_number(text);
  if (kind == speedup && !text.ends_with('%')) return number_before(text, 'x');
  return number_before(text, '%') / (text.ends_with('%') ? 100 : 1);
}

}  // namespace

Goal Goal::parse(const std::string& text) {
  const auto sides = split(lower_case(text), "=");
  if (sides.size() == 1 && sides[0] == "pays") return {};
  if (sides.size() != 2 || text.find_first_of("<>") != std::string::npos)
    fail("'{}' is none of pays, speedup=1.2, hidden=90%, exposed=5%, time=2ms, tokens=5000 and mfu=40%",
         printable(text));
  const std::vector<std::string> names{"speedup", "hidden", "time", "exposed", "tokens", "mfu"};
  const auto kind = static_cast<Kind>(index_of_name("goal", sides[0], names));
  const double value = parse_goal_value(kind, sides[1]);
  if (kind == Kind::speedup && value < 1) fail("a speed-up is at least 1");
  if (kind == Kind::hidden && (value <= 0 || value > 1)) fail("the hidden share must be above 0% and at most 100%");
  if (kind == Kind::exposed && (value < 0 || value >= 1))
    fail("exposed communication is a share of the time, below 100%, as in exposed=5%");
  if (kind == Kind::mfu && (value <= 0 || value > 1)) fail("an MFU is above 0% and at most 100%, as in mfu=40%");
  if ((kind == Kind::time || kind == Kind::tokens) && value <= 0) fail("{} must be above 0", sides[0]);
  return {kind, value};
}

bool Goal::is_met_by(double figure) const {
  const double noise = 1e-9 * std::max(value, 1.0);
  // A tie with serial does not pay.
  if (kind == Kind::speedup && value == 1) return figure > value + noise;
  return is_a_limit() ? figure < value + noise : figure > value - noise;
}

std::string Goal::text() const {
  switch (kind) {
    case Kind::hidden:
      return fmt::format("hides {:g}% of the communication", 100 * value);
    case Kind::time:
      return "takes at most " + format(value);
    case Kind::exposed:
      return fmt::format("keeps exposed communication within {:g}%", 100 * value);
    case Kind::tokens:
      return fmt::format("gives {:g} tokens a second a device", value);
    case Kind::mfu:
      return fmt::format("reaches an MFU of {:g}%", 100 * value);
    case Kind::speedup:
      break;
  }
  return value == 1 ? "pays" : fmt::format("gives {:g}x", value);
}

std::string Goal::format(double figure) const {
  if (kind == Kind::speedup) return fmt::format("{:.2f}x", figure);
  if (kind == Kind::time) return format_time(Microseconds(figure));
  if (kind == Kind::tokens) return fmt::format("{:.1f}", figure);
  // A schedule that is slower than serial hides nothing.
  return fmt::format("{:.{}f}%", 100 * std::max(0.0, figure), kind == Kind::hidden ? 0 : 1);
}

std::string Threshold::Interval::text(const std::string& knob) const {
  if (low && high) return fmt::format("{} - {}", short_knob_text(knob, *low), short_knob_text(knob, *high));
  if (low) return short_knob_text(knob, *low) + " or more";
  return high ? short_knob_text(knob, *high) + " or less" : "all that were tried";
}

std::string Threshold::sentence(const InverseQuestion& question) const {
  const std::string& knob = question.knob;
  const Goal& goal = question.goal;
  const auto at = [&](double some) { return fmt::format("{} {}", knob, knob_text(knob, some)); };
  const char* better = is_the_most ? "smaller" : "larger";
  const char* worse = is_the_most ? "larger" : "smaller";
  const std::string memory = !ends_at_memory ? ""
                                             : fmt::format(" The device's memory is the limit: {} values do not fit.",
                                                           is_met() ? worse : better);
  if (outcome == Outcome::never) {
    const std::string tried = fmt::format("From {} to {}", at(least_tried), knob_text(knob, most_tried));
    return fmt::format("{}, {}. {} comes nearest, with {} at {}.{}{}", tried,
                       goal.is_a_gain() ? "no schedule " + goal.text() : "the goal is out of reach", schedule,
                       goal.format(reached), at(value),
                       binding_key.empty() ? "" : fmt::format(" There {} binds.", binding_key), memory);
  }
  std::string range = fmt::format("{} {}{}", is_the_most ? "up to" : "from", at(value), is_the_most ? "" : " on");
  if (outcome == Outcome::always) {
    range = fmt::format("{} at {}, the {} that was tried", is_the_most ? "even" : "already", at(value),
                        is_the_most ? "most" : "least");
  }
  if (interval && (interval->low != value || interval->high != value))
    range += fmt::format(" (80% interval: {})", interval->text(knob));
  std::string text =
      fmt::format("{} {} {}, with {}.", goal.is_a_gain() ? "Overlap" : "It", goal.text(), range, schedule);
  text += memory;
  if (is_the_most && outcome == Outcome::found && !ends_at_memory)
    text += " Less is better here, so that is the most that will do.";
  if (is_lost_again) text += fmt::format(" At some {} values it no longer does.", better);
  return text;
}

std::string knob_text(const std::string& knob, double value) {
  return is_a_key(knob) ? find_figure(knob).format(value) : fmt::format("{:.0f}", value);
}

std::string short_knob_text(const std::string& knob, double value) {
  const bool is_whole = !is_a_key(knob) || find_figure(knob).whole;
  return knob_text(knob, is_whole ? value : parse_number(fmt::format("{:.3g}", value)));
}

}  // namespace fusesim
