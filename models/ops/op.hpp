#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/ops/fitting.hpp"
#include "fusesim/models/ops/job.hpp"
#include "fusesim/models/ops/traits.hpp"
#include "fusesim/models/schedule/builder.hpp"

namespace fusesim {

class Catalog;
struct Query;
struct StepRequest;
struct Workers;

/// Values by flag name, without dashes in front. "set" holds KEY=VALUE words.
using Flags = std::map<std::string, std::string>;

struct FlagInfo {
  std::string name;
  std::string value;  ///< The value's placeholder in the help; empty if the flag takes no value.
  std::string help;
  std::vector<std::string> suggestions{};  ///< The values that a shell offers, if `value` does not list them.
  bool may_hold_colon = false;             ///< A sweep then does not take a value such as 3:1.5 for a range.
  bool is_output = false;                  ///< The command writes the file that the flag names.

  bool names_an_input() const { return value.ends_with("FILE") && !is_output; }
};

/// Lines that describe a query, each with its heading.
using Facts = std::vector<std::pair<std::string, std::string>>;

using BuildProgram = std::function<void(Builder&, const Query&)>;

/// One way to interleave an op's computation and communication.
struct ScheduleKind {
  std::string name;
  BuildProgram build;
  std::string summary;
  std::string shipped_by;
  std::vector<std::string> knobs;  ///< The flags that tune it.
  bool only_on_ascend = false;     ///< On other devices the schedule is compared only on request.
  bool is_own = false;             ///< A user wrote it.
};

/// The work of the first rank, which has the largest shards, in the serial schedule, if that work is at most one GEMM
/// and one collective.
struct Parts {
  std::optional<GemmShape> gemm;
  std::optional<CollectiveCall> collective;

  /// Only a simulation can separate a composite op's computation from its communication.
  bool is_composite() const { return !gemm && !collective; }
};

/// A place where an op that embeds other ops may choose any of their schedules.
struct Choice {
  std::string name;
  std::vector<std::string> options;       ///< `serial`, the usual one, and any others.
  std::vector<std::string> on_request{};  ///< Further options, which are not tried unless the user names one.
  std::string op{};                       ///< The op whose schedules these are, if there is one.
  bool is_local = false;     ///< Its options take the same time whatever is around them, so `Query::focus` may name it.
  bool runs_beside = false;  ///< Unless it is serial, its work contends with that of the other places.
  bool changes_memory = false;
};

/// Who ships the schedule, with the vendor's own libraries in place of NVIDIA's.
std::string shipped_by(const ScheduleKind& kind, const Device& device);

/// Another setting of an op's own options, which `tune` tries with every combination of the knobs.
struct Mode {
  Flags flags;
  bool holds_sms = true;
};

/// Simulates one schedule of a query.
using TimeOf = std::function<Seconds(const Query&, const ScheduleKind&)>;

/// Everything that the rest of fusesim knows about an operator. Code that serves every op asks this, and never its
/// name.
struct Op {
  std::string name;
  std::string summary;
  std::string example;             ///< Flags that make a sensible query.
  std::vector<std::string> sizes;  ///< The flags that every query must give.
  /// The op's own flags: those that give its shape, and the others. A flag that another op describes needs only its
  /// name, and a size that another op describes need not be listed.
  std::vector<FlagInfo> shape_flags;
  std::vector<FlagInfo> options;
  std::vector<std::string> common_flags;  ///< Any of out-dtype, comm-dtype, algorithm and measured.
  std::function<Parts(const Query&)> parts = [](const Query& /*unused*/) { return Parts{}; };
  BuildProgram build_for_one_rank;      ///< With nothing to communicate, all schedules are this one.
  std::vector<ScheduleKind> schedules;  ///< `serial` comes first.

  // The rest is optional.

  /// Makes a schedule in place of the `build` functions, which is for an op that has more to say than its programs.
  std::function<Schedule(const Query&, const ScheduleKind&)> make_schedule;
  bool multiplies = false;                                ///< A composite op needs a GEMM of the query's dtype.
  Collective serial_collective = Collective::all_reduce;  ///< A composite op's algorithm must serve this collective.
  bool is_on_one_device = false;
  std::optional<int> usual_ranks;  ///< The default of --ranks, if that is not one full node.
  /// Users may write schedules of their own for the op. The list has the options that such a schedule fixes.
  std::optional<std::vector<std::string>> own_schedules_fix;

  // Reading and describing a query.
  std::function<Flags(const Flags&)> implied_flags;  ///< The flags that follow from others, or from a file.
  /// Reads the op's own flags after the common ones, and may add sizes.
  std::function<void(const Flags&, Query&)> read_flags;
  std::function<std::vector<std::pair<std::string, int>>(const Query&)>
      rank_flags;  ///< The flags that give the ranks, if not --ranks.
  std::function<Facts(const Query&)> describe;
  std::function<std::vector<std::string>(const Query&)> warnings;  ///< Runs after `settle`.
  std::function<void(const Query&)> require_runnable;              ///< Fails on a query that can only be predicted.

  // Predicting.
  /// Decides what the flags have left open, by simulating the options.
  std::function<void(Query&, const TimeOf&)> settle;
  /// The places where this op chooses a schedule for an embedded op. Its last schedule applies the choices.
  std::function<std::vector<Choice>(const Query&)> choices;
  std::vector<std::string> preferred_schedules;  ///< When another op embeds this one, the first of these wins a tie.
  std::function<Traits(const Query&)> traits = [](const Query& /*unused*/) { return Traits{}; };
  std::function<Job(const Query&)> job;
  /// For an op with a job: what a task of this label communicates for.
  std::function<Exposure(const Query&, std::string_view label)> exposure_of;

  /// If the query names an overlap that loses on small work: its name, and the size that decides.
  std::function<std::optional<std::pair<std::string, std::string>>(const Query&)> risky_overlap;
  /// Set for a deployment, whose query has a Deployment among its options. It gives a step, which names its schedule.
  std::function<Query(const Query&, const Workers&, const StepRequest&)> step_of;

  // Tuning and calibrating.
  std::function<LayoutSpace(Flags, Catalog&)> layouts;  ///< `tune` searches these in place of the knobs.
  std::function<std::vector<Mode>(const Query&, const ScheduleKind&)> other_modes;
  /// The tiles to try for a schedule whose tile is no GEMM's.
  std::function<std::optional<std::vector<Tile>>(const Query&, const ScheduleKind&)> own_tiles;
  /// How a library would be told to run the program; empty if none names its knobs.
  std::function<std::string(const Query&, const ScheduleKind&, const Program&)> library_terms;
  Fitting fitting;

  /// An op that embeds others is not a kernel that anyone ships or times alone.
  bool embeds_ops() const { return choices != nullptr; }
  bool has_option(std::string_view flag) const { return std::ranges::count(options, flag, &FlagInfo::name) > 0; }
};

/// Every op, as models/all_ops.cpp lists them.
const std::vector<Op>& all_ops();

/// These two functions fail with the nearest names if nothing matches.
const Op& find_op(std::string_view name);
const ScheduleKind& find_schedule(const Op& op, std::string_view name);

/// `serial` and the schedule that the query names, or else all that suit its system. A user's own schedule is compared
/// with all that are built in.
std::vector<const ScheduleKind*> schedules_to_compare(const Query& query);

/// The schedule that the query names alone, or else all that suit its system.
std::vector<const ScheduleKind*> schedules_asked(const Query& query);

/// The options of a Choice for a fused GEMM op: `serial`, the usual one, and all others that are not only on request.
std::vector<std::string> fusion_options(std::string_view op);

/// Above this many ranks, uneven shares are padded, so that the schedule folds.
inline constexpr int most_ranks_with_uneven_shares = 512;

/// The time that each of the query's schedules first waits for its last rank.
Seconds skew_of(const Query& query);

Schedule make_schedule(const Query& query, const ScheduleKind& kind);

/// The schedule that `build` writes for each rank of `placement`.
Schedule schedule_of(const Query& query, Placement placement, BuildProgram build);

/// Builds `part`'s op among `group`, inside another op's program. The schedule may be among `part.own`. See
/// Builder::embed.
Regions embed_op(Builder& b, std::string_view name, Group group, Query part, std::string_view schedule,
                 const Regions& inputs);

}  // namespace fusesim
