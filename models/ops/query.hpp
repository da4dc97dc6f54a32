#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/models/ops/op.hpp"
#include "fusesim/models/system/catalog.hpp"

namespace fusesim {

/// A user's own timings of the serial schedule's two parts.
struct Anchors {
  std::optional<Seconds> gemm;
  std::optional<Seconds> communication;
};

class Routing;
struct RoutingRequest;
struct OwnKind;

using OwnKinds = std::vector<std::shared_ptr<const OwnKind>>;

/// The users' schedules that a query may take, for its op or for those that it embeds.
struct OwnSchedules {
  OwnKinds kinds;
  Flags knobs;             ///< The values that differ from the functions' defaults.
  bool need_proof = true;  ///< Only `check` may take a schedule that is not proven.

  /// Null if none has that name.
  const OwnKind* find(std::string_view name) const;
};

/// A question about one op on one system, checked and complete.
struct Query {
  const Op* op = nullptr;
  std::shared_ptr<const System> system;        ///< The system with the settings applied.
  std::shared_ptr<const System> plain_system;  ///< The system without the settings.
  std::vector<std::string> settings;
  Placement placement;
  int machines = 1;  ///< The nodes as users count them: a scale-up domain may span several.
  std::map<std::string, int64_t> sizes;
  DType dtype = DType::bf16;
  DType out_dtype = DType::bf16;
  std::optional<DType> comm_dtype;
  Algorithm algorithm = Algorithm::library;
  std::optional<Algorithm> baseline;       ///< The algorithm of `serial`, if it differs from `algorithm`.
  const ScheduleKind* schedule = nullptr;  ///< If null, all schedules are compared.
  std::optional<int> chunks;
  std::optional<int> sms;
  std::optional<Tile> tile;
  std::vector<int64_t> wave_groups;  ///< The relative sizes of the wave groups.
  bool eager = false;
  bool folds = true;
  Anchors anchors;
  std::optional<SlowRank> straggler;
  std::shared_ptr<const Routing> routing;  ///< Where each token goes, if the op sends tokens to experts.
  ByType options;                          ///< The op's own options, in types that only its files know.
  Flags choices;      ///< The selected option for each of the op's choices. An unlisted choice takes its usual option.
  std::string focus;  ///< If not empty, the schedule may leave out all work that this choice does not change.
  std::vector<std::string> warnings;
  OwnSchedules own;
  std::shared_ptr<const Op> own_op;  ///< If set, `op` points to this copy, which ends with users' schedules.

  bool asks_for_own_schedule() const { return schedule != nullptr && schedule->is_own; }

  /// The schedules of an op that is usually timed on one device count only among several ranks.
  bool has_one_schedule() const { return op->schedules.size() == 1 || (op->usual_ranks == 1 && placement.ranks == 1); }

  bool multiplies() const { return op->multiplies || op->parts(*this).gemm; }

  GemmShape shape() const { return {sizes.at("m"), sizes.at("n"), sizes.at("k")}; }
  /// A fused op gets its input already quantised.
  GemmTypes gemm_types() const { return {dtype, out_dtype, /*quantises=*/op->schedules.size() == 1}; }
};

inline constexpr const char* usual_system = "h100-sxm";

/// Every flag of a query. The command line and the columns of measurement tables both come from this list.
const std::vector<FlagInfo>& query_flags();
/// The flag of that name among them; an empty one if there is none.
const FlagInfo& query_flag(std::string_view name);

/// The flags that `op` takes.
std::vector<FlagInfo> described_flags_of(const Op& op);
std::vector<std::string> flags_of(const Op& op);

/// Fails with the first flag that `op` does not take.
void refuse_foreign_flags(const Op& op, const Flags& flags);

/// The KEY=VALUE words of "set".
std::vector<std::string> parse_settings(const Flags& flags);

/// Parses and validates a query. An error names the flag and the cause.
Query parse_query(std::string_view op, const Flags& given, Catalog& catalog);

/// The same on another query's system, with its settings.
Query parse_query_beside(const Query& other, std::string_view op, const Flags& given);

/// Fails if the query asks for more than its system has.
void require_feasible(const Query& query);

/// The option that a schedule other than `serial` takes.
const std::string& option_of(const Query& query, const Choice& choice);

/// The ranks of the query's schedules: those of its placement, for each stage of a pipeline.
int devices_of(const Query& query);

/// The bytes of device memory that a rank's operands take.
double memory_needed(const Query& query);
/// Returns a message if the operands do not fit in device memory.
std::optional<std::string> memory_shortage(const Query& query);

/// The query as `serial` sees it, with the baseline for its algorithm.
Query baseline_of(Query query);

/// The same query with its tokens routed otherwise.
Query rerouted(Query query, RoutingRequest request);

/// The query in each logged step of its routing, with that step's weight. There are none unless the log has several.
std::vector<std::pair<Query, double>> in_logged_steps(const Query& query);

/// The same query with other settings on its plain system.
Query with_settings(Query query, std::vector<std::string> settings);

}  // namespace fusesim
