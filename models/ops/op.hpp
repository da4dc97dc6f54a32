#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/schedule/builder.hpp"

namespace fusesim {

struct Query;

/// Values by flag name, without dashes in front. "set" holds KEY=VALUE words.
using Flags = std::map<std::string, std::string>;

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
  bool only_on_ascend = false;     ///< Elsewhere it is compared only on request.
};

/// What the first rank, which has the largest shards, does in the serial schedule, if that is at most one GEMM and one
/// collective.
struct Parts {
  std::optional<GemmShape> gemm;
  std::optional<CollectiveCall> collective;

  /// Then only a simulation tells its computation from its communication.
  bool is_composite() const { return !gemm && !collective; }
};

/// A place where an op that is made of others may take any schedule of theirs.
struct Choice {
  std::string name;
  std::vector<std::string> options;  ///< `serial`, the usual one, and any others.
};

/// Who ships the schedule, with the vendor's own libraries in place of NVIDIA's.
std::string shipped_by(const ScheduleKind& kind, const Device& device);

/// All that the rest of fusesim knows of an operator.
struct Op {
  std::string name;
  std::string summary;
  std::string example;             ///< Flags that make a sensible query.
  std::vector<std::string> sizes;  ///< The flags that give its shape. All are required.
  std::vector<std::string> flags;  ///< Those that it takes besides its sizes, its knobs and the common ones.
  std::function<Parts(const Query&)> parts = [](const Query& /*unused*/) { return Parts{}; };
  BuildProgram build_for_one_rank;      ///< With nothing to communicate, all schedules are this one.
  std::vector<ScheduleKind> schedules;  ///< `serial` comes first.

  // The rest is optional.
  bool multiplies = false;                                ///< For a composite op: it needs a GEMM of the query's dtype.
  Collective serial_collective = Collective::all_reduce;  ///< For a composite op: one that its algorithm must serve.
  std::function<Flags(const Flags&)> implied_flags;       ///< Those that a file named by another flag gives.
  std::function<void(const Flags&, Query&)> read_flags;   ///< Its own, after the common ones. It may add sizes.
  std::function<Facts(const Query&)> describe;
  std::function<double(const Query&)> memory;                ///< Of a rank, if that is not its operands'.
  std::function<std::vector<Choice>(const Query&)> choices;  ///< Its last schedule takes them.
};

const std::vector<Op>& all_ops();

/// These fail with the nearest names if there is no such thing.
const Op& find_op(std::string_view name);
const ScheduleKind& find_schedule(const Op& op, std::string_view name);

/// `serial` and the schedule that the query names, or else all that suit its system. A user's own meets all.
std::vector<const ScheduleKind*> schedules_to_compare(const Query& query);

/// The schedule that the query names alone, or else all that suit its system.
std::vector<const ScheduleKind*> schedules_asked(const Query& query);

/// The options of a Choice for a fused GEMM op: `serial`, the usual one, and all others that are not only on request.
std::vector<std::string> fusion_options(std::string_view op);

/// Past this, uneven shares are padded, so that the schedule folds.
inline constexpr int most_ranks_with_uneven_shares = 512;

/// What each of the query's schedules first waits for its last rank.
Seconds skew_of(const Query& query);

Schedule make_schedule(const Query& query, const ScheduleKind& kind);

/// Builds `part`'s op among `group`, inside another op's program. See Builder::embed.
Regions embed_op(Builder& b, std::string_view name, Group group, Query part, std::string_view schedule,
                 const Regions& inputs);

// Each is defined in the file of its name.
Op gemm_op();
std::vector<Op> collective_ops();
Op ag_gemm_op();
Op gemm_rs_op();
Op gemm_ar_op();
Op grouped_gemm_op();
Op ar_norm_op();
Op ar_add_ar_op();
Op ag_attn_rs_op();
Op a2av_gmm_op();
std::vector<Op> moe_exchange_ops();
Op moe_op();
Op attention_op();
Op pointwise_op();
Op model_op();

}  // namespace fusesim
