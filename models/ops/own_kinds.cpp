#include "fusesim/models/ops/own_kinds.hpp"

#include <mutex>

#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

bool is_whole_number(const std::string& text) {
  constexpr size_t most_digits = 9;
  return !text.empty() && text.size() <= most_digits && text.find_first_not_of("0123456789") == std::string::npos;
}

/// A knob whose values are all whole numbers takes any other too.
void read_own_knob(const std::string& word, OwnSchedules& own) {
  const std::vector<std::string> sides = split(word, "=");
  if (sides.size() != 2) fail("'{}' is not KNOB=VALUE, as in chunks=4", printable(word));
  const std::string name = canonical_name(sides[0]);
  std::vector<std::string> names;
  for (const auto& each : own.kinds) {
    for (const OwnKnob& knob : each->knobs) {
      names.push_back(knob.name);
      if (knob.name != name) continue;
      if (std::ranges::count(knob.values, sides[1]) == 0 &&
          !(is_whole_number(sides[1]) && std::ranges::all_of(knob.values, is_whole_number)))
        fail("{} of {} is one of {}, and not '{}'", name, each->kind.name, join(knob.values), printable(sides[1]));
      own.knobs[name] = sides[1];
    }
  }
  if (names.empty()) fail("it sets the knobs of a schedule function, and --own names none that has any");
  if (!own.knobs.contains(name)) fail_unknown("knob", sides[0], names);
}

}  // namespace

ScheduleKind own_schedule_kind(std::string name, BuildProgram build) {
  return {std::move(name), std::move(build), "a schedule of your own", "your own", {}, false, /*is_own=*/true};
}

std::shared_ptr<const Op> op_with(const Op& op, const OwnKinds& kinds) {
  struct Extended {
    Op op;
    OwnKinds kinds;  ///< While these are held, no other schedule can have their addresses.
  };
  static std::mutex mutex;
  static std::map<std::vector<const OwnKind*>, std::weak_ptr<const Extended>> copies;

  std::vector<const OwnKind*> key;
  for (const auto& each : kinds) {
    if (each->op == op.name) key.push_back(each.get());
  }
  if (key.empty()) return nullptr;
  const std::scoped_lock lock(mutex);
  std::erase_if(copies, [](const auto& copy) { return copy.second.expired(); });
  std::shared_ptr<const Extended> copy = copies[key].lock();
  if (!copy) {
    Extended made{find_op(op.name), kinds};
    for (const OwnKind* each : key) made.op.schedules.push_back(each->kind);
    copies[key] = copy = std::make_shared<const Extended>(std::move(made));
  }
  return {copy, &copy->op};
}

void add_own(Query& query, const OwnKinds& kinds) {
  for (const auto& each : kinds) {
    const std::string& name = each->kind.name;
    if (query.own.find(name) != nullptr) fail("two schedules are named {}; rename one", name);
    if (each->op != query.op->name && !query.op->embeds_ops() && !query.op->step_of)
      fail("{} is a schedule of {}, and not of {}", name, each->op, query.op->name);
    query.own.kinds.push_back(each);
  }
  query.schedule = nullptr;
  query.own_op = op_with(*query.op, query.own.kinds);
  if (query.own_op) query.op = query.own_op.get();
}

void read_own(const Flags& flags, Query& query) {
  if (flags.contains("own")) at_place("--own", [&] { add_own(query, find_own_kinds(flags.at("own"))); });
  if (!flags.contains("knob")) return;
  for (const std::string& word : split(flags.at("knob"), " \t,"))
    at_place("--knob", [&] { read_own_knob(word, query.own); });
}

const OwnKind* OwnSchedules::find(std::string_view name) const {
  const auto found = std::ranges::find_if(kinds, [&](const auto& each) { return each->kind.name == name; });
  return found == kinds.end() ? nullptr : found->get();
}

Flags knob_values(const std::vector<OwnKnob>& knobs, const Flags& given) {
  Flags values;
  for (const OwnKnob& knob : knobs)
    values[knob.name] = given.contains(knob.name) ? given.at(knob.name) : knob.values.front();
  return values;
}

std::string knob_words(const Flags& values) {
  std::vector<std::string> words;
  words.reserve(values.size());
  for (const auto& [name, value] : values) words.push_back(fmt::format("{}={}", name, value));
  return join(words, ",");
}

}  // namespace fusesim
