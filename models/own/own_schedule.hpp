#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/own/steps.hpp"

namespace fusesim {

/// In a schedule of `attention`, these buffers hold the rank's keys and values side by side, and a slot for each
/// rank's.
inline constexpr const char* own_keys_name = "keys";
inline constexpr const char* landed_keys_name = "landed";

/// A user's schedule for a fused op, `moe` or `attention`, at one shape and number of ranks. The op gives the inputs,
/// the outputs and their required contents, so that `check` and `run` hold the schedule to the same result as `serial`.
class OwnSchedule {
 public:
  /// `flags` are those that shape the buffers: the op's sizes, ranks, dtype, out-dtype, quant and epsilon.
  OwnSchedule(std::string name, const std::string& op, const Flags& flags);
  /// The same for the shape of a query, which also gives the nodes and the device.
  OwnSchedule(std::string name, const Query& query);

  /// Queries with the same key give the same empty schedule.
  static std::string key_of(const Query& query);

  const std::string& name() const { return name_; }
  const std::string& op() const { return shape_.op->name; }
  const Flags& flags() const { return flags_; }
  int ranks() const { return shape_.placement.ranks; }
  /// The ranks that share a scale-up domain.
  int ranks_per_node() const { return shape_.placement.ranks_on(0); }
  int sms() const { return shape_.system->device.sms; }
  /// One of the op's sizes, such as "m".
  int64_t size(const std::string& name) const;

  /// The op's buffers, then the scratch ones.
  std::vector<Buffer> buffers(int rank) const;
  /// The box that covers the whole named buffer.
  own::Box buffer(const std::string& name, int rank) const;

  /// Adds a buffer to every rank. Its dtype is by default that of the op's results.
  own::Box scratch(const std::string& name, int64_t rows, int64_t columns, std::optional<DType> dtype = std::nullopt);
  const std::vector<Buffer>& scratch() const { return scratch_; }

  /// Appends to a rank's program. Fails if the step names what does not exist, or its shapes do not fit.
  void add(int rank, own::Step step);
  const std::vector<own::Step>& steps(int rank) const { return steps_.at(rank); }

  /// A query of the op, whose `schedule` is this one. `machine` holds any other flags, such as "system".
  /// Throws CheckFailed unless `check` proves the schedule, since nothing else can be timed or run safely.
  Query query(const Flags& machine, Catalog& catalog) const;
  /// The same query without the proof. Only `check` may use it.
  Query unproven_query(const Flags& machine, Catalog& catalog) const;
  /// Throws CheckFailed unless `check` proves the schedule for a query of its shape.
  void prove(const Query& query) const;

 private:
  friend class OwnLowering;
  friend class StepForm;
  friend BuildProgram build_of(OwnSchedule schedule);

  void find_operands();
  /// Whether the op is `moe`, and whether it is `attention`. Their buffers are mostly hidden behind steps of their own.
  bool routes() const { return shape_.routing != nullptr; }
  bool attends() const { return shape_.op->name == "attention"; }
  DType result_dtype() const { return shape_.multiplies() ? shape_.out_dtype : shape_.dtype; }
  /// The first promised contribution that uses `function`, or null. A norm takes its epsilon from it.
  const Contribution* promised(const KernelFunction& function) const;
  void require_rank(int rank) const;
  const Buffer& find(const std::string& name, int rank) const;

  std::string name_;
  Flags flags_;
  Query shape_;
  std::vector<Program> operands_;  ///< Each rank's program, with only its buffers and promises.
  std::vector<Buffer> scratch_;
  std::vector<std::vector<own::Step>> steps_;
};

/// Fails, with the ops that take users' schedules, unless this is one.
void require_open_to_own_schedules(const Op& op);

/// Lowers a finished schedule as the `build` of a ScheduleKind does, alone or inside another op. It proves nothing.
BuildProgram build_of(OwnSchedule schedule);

}  // namespace fusesim
