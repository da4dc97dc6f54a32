#pragma once

#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

/// A user's schedule for every shape of one op.
struct ScheduleFunction {
  std::string name;
  std::string op;
  std::vector<OwnKnob> knobs;
  /// Fills an empty schedule, given a value for each knob. It may throw Declined, with the reason. Several threads may
  /// call it at once.
  std::function<void(OwnSchedule&, const Flags& knobs)> write;
};

/// The function with its names in their usual spelling. Fails on a name, an op or a knob that it cannot have.
ScheduleFunction well_formed(ScheduleFunction function);

class WrittenSchedules;

/// While this lives, --own finds the function by its name.
class RegisteredFunction {
 public:
  explicit RegisteredFunction(ScheduleFunction function);
  ~RegisteredFunction();
  RegisteredFunction(const RegisteredFunction&) = delete;
  RegisteredFunction& operator=(const RegisteredFunction&) = delete;

  /// The schedules that the function has written for the latest queries.
  std::vector<std::shared_ptr<const OwnSchedule>> written() const;

 private:
  std::shared_ptr<WrittenSchedules> written_;
};

}  // namespace fusesim
