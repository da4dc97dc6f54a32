#include "fusesim/kernels/run/sharded_run.hpp"

#include "fusesim/base/random.hpp"
#include "fusesim/models/operands/shard.hpp"
#include "fusesim/models/sharding/chain_op.hpp"

namespace fusesim::kernels {
namespace {

using namespace sharding;
using graphs::Graph, graphs::Value, graphs::Placements, graphs::Mesh, graphs::ShardedPlan, graphs::partial,
    graphs::replicate, graphs::result_name, graphs::dtensor_plan;

/// A rank's number among those that differ from it along the mesh dimensions with this placement.
int number_along(const Mesh& mesh, const Placements& placements, int placement, int rank) {
  int number = 0;
  for (size_t each = 0; each < mesh.dimensions(); ++each) {
    if (placements[each] == placement) number = number * mesh.sizes[each] + mesh.coordinate(rank, each);
  }
  return number;
}

/// Fills inputs with multiples of 1/4 from -1 to 1, which every dtype holds. A Partial tensor's addends cancel in
/// pairs, so its sum is exact too.
FillInput shards_of_inputs(const ShardedPlan& plan) {
  return [&plan](int rank, const Buffer& buffer, const Matrix& into) {
    const Graph& graph = *plan.graph;
    const auto number =
        static_cast<size_t>(std::ranges::find(graph.values, buffer.name, &Value::name) - graph.values.begin());
    const Placements& placements = plan.placements[number];
    const int addends = graph.mesh.pieces(placements, partial);
    const int own = number_along(graph.mesh, placements, partial, rank);
    for (int64_t at = 0; at < into.rows * into.columns; ++at) {
      const auto draw = [&](int addend) {
        return static_cast<double>(scramble(scramble(buffer.shard->whole_index(at)) + number * most_ranks + addend) %
                                   9) /
                   4 -
               1;
      };
      const double value = own == 0       ? draw(0) - (addends % 2 == 0 ? draw(addends - 1) : 0)
                           : own % 2 == 1 ? draw(own)
                                          : -draw(own - 1);
      set_value(into, at / into.columns, at % into.columns, value);
    }
  };
}

struct Element {
  double value = 0;
  double tolerance = 0;
};

/// The whole tensors, keyed by the result's index and by replica.
using Results = std::map<std::pair<size_t, int>, std::vector<Element>>;

/// Runs a schedule, and assembles `results` from the kernels' outputs if `takes_kernels`, or else from the reference.
ScheduleRun run_and_collect(const Query& query, const ScheduleKind& kind, Backend& backend, bool takes_kernels,
                            Results& results) {
  const ShardedPlan& plan = sharding::plan_in(query);
  const Graph& graph = *plan.graph;
  const std::vector<int> values = graph.results();
  const auto collect = [&](const Output& output) {
    for (size_t index = 0; index < values.size(); ++index) {
      if (output.buffer.name != result_name(index)) continue;
      const Placements& placements = plan.placements[values[index]];
      std::vector<Element>& whole = results[{index, number_along(graph.mesh, placements, replicate, output.rank)}];
      whole.resize(output.buffer.shard->elements);
      output.for_each([&](int64_t row, int64_t column, const Expected& expected) {
        Element& element = whole[output.buffer.shard->whole_index(row * output.values.columns + column)];
        element.value += takes_kernels ? value_at(output.values, row, column) : expected.value;
        element.tolerance += expected.tolerance;
      });
    }
    return Verdict{};
  };
  return std::move(run_schedules({query, {&kind}, shards_of_inputs(plan), collect}, backend).front());
}

}  // namespace

std::vector<ScheduleRun> run_sharded(const Query& query, Backend& backend) {
  const Graph& graph = *sharding::plan_in(query).graph;
  Query alone = with_plan(query, dtensor_plan(std::make_shared<const Graph>(unsharded(graph)), 1));
  alone.placement = {};
  Results wanted;
  run_and_collect(alone, query.op->schedules.front(), backend, false, wanted);
  std::vector<ScheduleRun> runs;
  for (const ScheduleKind& kind : query.op->schedules) {
    Results got;
    Verdict& verdict = runs.emplace_back(run_and_collect(query, kind, backend, true, got)).verdict;
    for (const auto& [key, elements] : got) {
      const Value& value = graph.values[graph.results()[key.first]];
      const std::vector<Element>& reference = wanted.at({key.first, 0});
      verdict.elements += std::ssize(elements);
      for (size_t at = 0; at < elements.size(); ++at) {
        verdict.compare(elements[at].value, reference[at].value, elements[at].tolerance + reference[at].tolerance,
                        [&] { return fmt::format("element {} of the whole {}", at, value.name); });
      }
    }
  }
  return runs;
}

}  // namespace fusesim::kernels
