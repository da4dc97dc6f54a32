#pragma once

#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/replay/contention.hpp"
#include "fusesim/traces/analysis/trace.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim::replay {

/// A collective and the kernel beside it, which one schedule could fuse.
struct Neighbours {
  int collective = 0;  ///< This and `kernel` are indices into the graph's pieces.
  int kernel = 0;
  int shape = none;  ///< The fused op's shape, if the trace has the sizes.
};

/// The engine takes some microseconds for each item of a graph, and a replay's ranked list runs it a dozen times.
inline constexpr size_t most_contending_items = 500'000;

struct Workload {
  Timeline recorded;
  Graph graph;
  std::vector<Shape> shapes;
  std::vector<Reach> reaches;
  std::vector<Neighbours> neighbours;
  std::string system;                        ///< The system that the job ran on; "" if it is unknown.
  std::string settings;                      ///< The KEY=VALUE settings by which its machine differs from `system`.
  std::shared_ptr<const System> own_system;  ///< The system embedded in the trace, if no name finds it.
  int domain = 0;                            ///< The ranks on each node of a simulated run.
  std::optional<Shape> query;                ///< The query that reproduces a simulated run.
  std::optional<Seconds> measured;           ///< The recorded span. A Chakra trace has none.
  std::set<std::string> assumptions;
  bool keeps_its_contention = false;  ///< It is too long for the engine, so what-ifs leave its contention as it is.
  /// The first what-if that needs it finds this, since it takes several simulations.
  mutable std::shared_ptr<const RecordedContention> contention;

  int add_shape(const Shape& shape);
  int add_reach(const Reach& reach);

 private:
  std::map<Shape, int> shape_numbers_;
  std::map<Reach, int> reach_numbers_;
};

[[noreturn]] inline void fail_stuck(const std::string& cause) {
  throw CheckFailed("the trace can never finish: " + cause);
}

/// Builds the workload of a profile, or of one of fusesim's own traces.
Workload workload_of(Trace trace);

/// Gives kernels and collectives their resources and shapes, and finds the neighbours.
void describe_pieces(const Trace& trace, Workload& workload);

/// Whether the file lists the ranks of a Chakra trace's groups.
bool is_chakra_group_file(const std::string& path);

/// Builds a workload from Chakra files, one for each rank, with the costs of `system`.
Workload chakra_workload(const std::vector<std::string>& paths, const std::string& system, Costs& costs,
                         const NamePatterns& patterns = {}, const std::string& group_file = "");

}  // namespace fusesim::replay
