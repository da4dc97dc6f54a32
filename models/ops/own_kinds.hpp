#pragma once

#include "fusesim/base/error.hpp"
#include "fusesim/models/ops/query.hpp"

// How users' schedules join a query, through --own and --knob. models/own/ makes them.

namespace fusesim {

/// A setting of a schedule function. The first value is its default, and `tune` tries them all.
struct OwnKnob {
  std::string name;
  std::vector<std::string> values;
};

/// A user's schedule of one op.
struct OwnKind {
  std::string op;
  ScheduleKind kind;
  std::vector<OwnKnob> knobs{};
  std::string digest{};  ///< That of its files. A function has none, since nothing tells whether it has been edited.
};

/// A user's schedule does not serve the shape. Whatever compares schedules says so, and goes on without it.
class Declined : public Error {
 public:
  using Error::Error;
};

/// A user's schedule is wrong at some shape. This does not derive from Error, so that no search mistakes it for one
/// bad candidate and hides it.
class FaultySchedule : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A schedule of a user's, whose `build` reads the knobs from its query.
ScheduleKind own_schedule_kind(std::string name, BuildProgram build);

/// The registered functions and the files that a value of --own lists. models/own/ defines this.
OwnKinds find_own_kinds(const std::string& list);

/// A copy of `op` that ends with those of `kinds` which are for it; null if none is. Equal arguments give the same copy
/// for as long as anyone holds it, since schedules are told apart by their addresses.
std::shared_ptr<const Op> op_with(const Op& op, const OwnKinds& kinds);

/// Adds schedules to the query's own, and to its op. This moves the op's schedules, so `query.schedule` becomes null.
void add_own(Query& query, const OwnKinds& kinds);

/// Reads --own and --knob.
void read_own(const Flags& flags, Query& query);

/// The value of each of the schedule's knobs: that in `given`, or else its default.
Flags knob_values(const std::vector<OwnKnob>& knobs, const Flags& given);

/// Knobs as a value of --knob.
std::string knob_words(const Flags& values);

}  // namespace fusesim
