#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

enum class Dispatch : uint8_t { all_to_all, normal, low_latency };

const std::vector<std::string>& dispatch_names();

/// The options of the ops that route tokens.
struct ExpertOptions {
  Dispatch dispatch = Dispatch::all_to_all;
  bool is_dispatch_open = false;  ///< `choose_dispatch` then takes the faster of DeepEP's modes.
  /// The schedules that are faster with a mode other than `dispatch`.
  std::map<std::string, Dispatch> dispatch_by_schedule;
  std::optional<ExpertKernel> kernel;
  std::optional<MlpFormats> formats;  ///< The formats of a model's checkpoint.
  int shared = 0;                     ///< Experts that every rank runs on its own tokens.
  bool sends_padding = false;         ///< A combine sends its whole buffer, as PyPTO's first version does.
  bool keeps_steps = false;           ///< The intermediate results are outputs too.
};

inline const ExpertOptions& expert_options(const Query& query) { return query.options.get<ExpertOptions>(); }
inline ExpertOptions& expert_options(Query& query) { return query.options.get<ExpertOptions>(); }

/// Adds the common behaviour of ops that route tokens. It describes the routing flags among the op's options, reads
/// them before the op's own, and settles the dispatch mode.
Op with_routing(Op op);

/// Unless --dispatch names a mode, gives each schedule the faster of DeepEP's two.
void choose_dispatch(Query& query, const TimeOf& time_of);

/// The query with the dispatch mode that was chosen for `schedule`.
Query dispatched_for(Query query, const std::string& schedule);

/// The SMs that a dispatch or combine holds.
int exchange_sms(const Query& query);

/// The parts, up to `most`, that the tokens can be cut into while each still fills some tiles of every expert.
int parts_that_fill_tiles(const Query& query, int most);

}  // namespace fusesim
