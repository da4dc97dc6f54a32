#pragma once

#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

/// Rejects a step that could not be lowered, at the line that adds it. `check` decides whether the schedule is correct.
class StepForm {
 public:
  StepForm(const OwnSchedule& schedule, int rank) : schedule_(schedule), rank_(rank) {}

  void require(const own::Step& step) const;

  void operator()(const own::Gemm& gemm) const;
  void operator()(const own::Sum& sum) const;
  void operator()(const own::Norm& norm) const;
  void operator()(const own::Quantise& quantise) const;
  void operator()(const own::Copy& copy) const;
  void operator()(const own::Signal& signal) const;
  void operator()(const own::Wait& wait) const;
  void operator()(const own::Follow& follow) const;
  void operator()(const own::Barrier& /*unused*/) const {}
  void operator()(const own::AllGather& gather) const;
  void operator()(const own::ReduceScatter& scatter) const;
  void operator()(const own::AllReduce& reduce) const;

 private:
  /// These two functions validate a box and return its buffer's dtype.
  DType read(const own::Box& box, int rank) const;
  DType written(const own::Box& box, int rank) const;
  void passes(const own::Box& source, int from, const own::Box& target, int to) const;
  void blocks(const std::vector<own::Box>& boxes) const;

  const OwnSchedule& schedule_;
  int rank_;
};

/// Names appear in tables, findings and boxes, so they have only letters, digits, '-', '_' and '.'.
void require_plain_name(std::string_view what, const std::string& name);

/// Fails unless all ranks call the same barriers and collectives, on the same boxes.
void require_same_collectives(const OwnSchedule& schedule);

/// The box as text, such as "inbox[0:128, 0:4096]".
std::string text_of(const own::Box& box);

/// The name of each alternative of own::Work.
const std::vector<std::string>& step_names();

}  // namespace fusesim
