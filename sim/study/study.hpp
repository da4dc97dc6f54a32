#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/study/goal.hpp"

namespace fusesim {

/// A flag or key with its values, or a study file's named variants.
struct StudyAxis {
  struct Value {
    std::string label;
    Flags flags;
  };

  std::string name;
  std::vector<Value> values;
};

/// The schedules that a study simulates at each of its points, and how.
struct ScheduleScope {
  std::vector<const ScheduleKind*> schedules;  ///< If empty, all schedules that suit a point's system run.
  bool folds = true;

  bool includes(const ScheduleKind* kind) const { return schedules.empty() || std::ranges::count(schedules, kind) > 0; }
  /// `serial`, and the others to simulate.
  std::vector<const ScheduleKind*> kinds_for(const Query& query) const;
  Query applied_to(Query query) const;
};

/// One query for every combination of the axes' values. The last axis varies fastest.
class Study : public ScheduleScope {
 public:
  explicit Study(const std::string& op_name) : op(&find_op(op_name)) { give("system", {usual_system}); }

  /// Sets the values of a flag or key, replacing any that the study had. Each text may be a list or a range.
  void give(const std::string& flag_or_key, const std::vector<std::string>& texts);
  /// Calls `give` for each flag. Fails if a variant sets one of them.
  void replace(const Flags& flags);
  void give_variants(std::vector<StudyAxis::Value> variants);
  /// Marks these sizes as given per rank, so that they grow with the ranks.
  void scale_weakly(const std::vector<std::string>& sizes);
  /// Makes each point search for the least value of a knob. Fails if the study gives that knob values of its own.
  void ask(InverseQuestion question);

  bool is_weak() const { return !weak_.empty(); }

  /// The number of points. Fails if it exceeds `most_points`.
  size_t points() const;
  /// The axes with several values.
  std::vector<const StudyAxis*> varied() const;
  /// A point's index on an axis.
  size_t place_on(const StudyAxis& axis, size_t point) const;
  /// The difference in point number between two neighbours on an axis.
  size_t stride_of(const StudyAxis& axis) const;

  /// A point's flags, with weak scaling applied. Fails if weak scaling finds no valid size.
  Flags flags_at(size_t point, Catalog& catalog) const;
  /// A point's flags without weak scaling. This never fails.
  Flags given_at(size_t point) const;
  /// The flags that any point has, in the order of the op's `flags_of`.
  std::vector<std::string> flag_names() const;

  /// A hash of everything that the rows depend on, including the files that flags name.
  std::string fingerprint() const;

  /// Whether a later run may take this one's rows. A schedule function may have been edited in between.
  bool can_resume() const;

  const Op* op;
  std::string title;
  std::optional<InverseQuestion> least;  ///< If set, each point's rows are at the value that answers it.

 private:
  void put(StudyAxis axis);
  void give_own(const std::string& list);
  void give_knobs(const std::string& words);

  std::vector<StudyAxis> axes_;
  std::vector<std::string> weak_;
  OwnKinds own_;
  std::shared_ptr<const Op> own_op_;  ///< If set, `op` points to it.
};

/// Reads a study file. Paths in it are relative to the file.
Study read_study(const std::string& path);

}  // namespace fusesim
