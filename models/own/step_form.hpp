#pragma once

#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

/// Rejects a step that could not be lowered, at the line that adds it. `check` decides whether the schedule is correct.
class StepForm {
 public:
  StepForm(const OwnSchedule& schedule, int rank, const own::Step& step)
      : schedule_(schedule), rank_(rank), step_(step) {}

  void require() const;

  void operator()(const own::Gemm& gemm) const;
  void operator()(const own::Sum& sum) const;
  void operator()(const own::Norm& norm) const;
  void operator()(const own::Quantise& quantise) const;
  void operator()(const own::Copy& copy) const;
  void operator()(const own::Signal& signal) const;
  void operator()(const own::Wait& wait) const;
  void operator()(const own::Follow& follow) const;
  void operator()(const own::Tiles& tiles) const;
  void operator()(const own::ResetFlags& /*unused*/) const {}
  void operator()(const own::Shipped& shipped) const;
  void operator()(const own::Barrier& barrier) const { own_group(barrier.group); }
  void operator()(const own::AllGather& gather) const;
  void operator()(const own::ReduceScatter& scatter) const;
  void operator()(const own::AllReduce& reduce) const;
  void operator()(const own::Dispatch& dispatch) const { in_layer({dispatch.tokens, dispatch.experts}, dispatch.sms); }
  void operator()(const own::Combine& combine) const { in_layer({combine.tokens, combine.experts}, combine.sms); }
  void operator()(const own::Collect& collect) const { in_layer({collect.tokens}, 0); }
  void operator()(const own::Experts& experts) const;
  void operator()(const own::SharedExperts& shared) const;
  void operator()(const own::Attend& attend) const;

 private:
  /// These two functions validate a box and return its buffer's dtype.
  DType read(const own::Box& box, int rank) const;
  DType written(const own::Box& box, int rank) const;
  void passes(const own::Box& source, int from, const own::Box& target, int to) const;
  void in_layer(std::initializer_list<Portion> portions, int sms) const;
  void computes() const;
  void multiplies(const std::vector<own::Product>& products) const;
  /// These two functions validate a group, and return its ranks.
  Group ranks_of(int rank, Group group) const;
  Group own_group(Group group) const;
  /// Validates a collective's settings, and returns the rank's place in its group.
  int place_in(Group group, const std::string& algorithm, int sms) const;
  void blocks(const std::vector<own::Box>& boxes, Group group) const;

  const OwnSchedule& schedule_;
  int rank_;
  const own::Step& step_;
};

/// Names appear in tables, findings and boxes, so they have only letters, digits, '-', '_' and '.'.
void require_plain_name(std::string_view what, const std::string& name);

/// The box as text, such as "inbox[0:128, 0:4096]".
std::string text_of(const own::Box& box);
/// The group as a range in Python, such as "1:16:8".
std::string text_of(Group group);
/// The portion as "2/4" for the third of four parts, or "1:3/4" for the second and third.
std::string text_of(Portion portion);

/// The query with the knobs of a shipped schedule.
Query with_knobs_of(const own::Shipped& shipped, Query query);

/// The name of each alternative of own::Work.
const std::vector<std::string>& step_names();

}  // namespace fusesim
