#include "fusesim/models/llm/step_graphs.hpp"

#include <cmath>
#include <numbers>

#include "fusesim/base/error.hpp"
#include "fusesim/models/graph/passes.hpp"

namespace fusesim {
namespace {

/// Past this, a step is too long to write out, and so to check or to run.
constexpr int64_t most_layers_written_out = 4096;

/// The schedule of each place that is not serial.
class Fusions {
 public:
  Fusions(const Query& query, bool overlaps) : own_(query.own) {
    const ModelStep& step = step_in(query);
    for (const Choice& choice :
         overlaps || step.engine != nullptr ? graphs_in(query).choices(query) : std::vector<Choice>{}) {
      if (const std::string& option = overlaps ? option_of(query, choice) : choice.options.front(); option != "serial")
        knobs_.emplace_back(choice.name, option);
    }
    schedules_ = {knobs_.begin(), knobs_.end()};
    take_overlap(step);
  }

  Sampling sampling(int copies) const {
    // Pairs are put together from the layers of two stages, so they need a sample that has each kind of layer once.
    if (pairs && copies > 1) copies = 0;
    // One copy is what a timeline shows. It gets no neighbours, so that all schedules' timelines hold the same work.
    return {copies, copies != Sampling::everything && copies != 1 && (has_halves || prefetches()), has_halves};
  }

  ContextSchedule context() const {
    return context_schedule_named(schedules_.contains("context") ? schedules_.at("context") : "serial");
  }

  graphs::Ordering ordering(bool is_pipelined) const { return {prefetches(), is_pipelined, overlap_}; }

  graphs::Graph applied(const graphs::Graph& placed, bool is_pipelined) const {
    graphs::Graph graph = fuse(placed, schedules_, own_);
    graph.pipeline.pairs = pairs;
    return order(std::move(graph), ordering(is_pipelined));
  }

  void name_in(Schedule& schedule) const {
    schedule.program = [write = std::move(schedule.program), knobs = knobs_](int rank, bool with_promises) {
      Program program = write(rank, with_promises);
      program.knobs = knobs;
      return program;
    };
  }

  bool has_halves = false;
  bool pairs = false;

 private:
  /// The pass `order` makes the overlaps that reach across ops.
  void take_overlap(const ModelStep& step) {
    using graphs::Overlap;
    const auto has = [&](const char* place, const char* name) {
      return schedules_.contains(place) && schedules_.at(place) == name;
    };
    pairs = step.trains() && has("experts", dual_batch);
    const bool has_two = has("experts", two_batch) && step.can_be_halved();
    if (!step.trains() && (has_two || has("experts", dual_batch)))
      overlap_ = has_two && step.phase == StepPhase::decode ? Overlap::staggered : Overlap::dual_batch;
    if (has("experts", single_batch)) overlap_ = Overlap::single_batch;
    if (pairs || overlap_ != Overlap::none) schedules_.erase("experts");
    if (has("all-reduce", split_batch)) {
      schedules_["all-reduce"] = "fused";
      overlap_ = Overlap::split_batch;
    }
    has_halves = overlap_ != Overlap::none && overlap_ != Overlap::single_batch;
  }

  bool prefetches() const { return schedules_.contains("data-parallel"); }

  std::vector<std::pair<std::string, std::string>> knobs_;
  Flags schedules_;
  OwnSchedules own_;
  graphs::Overlap overlap_ = graphs::Overlap::none;
};

void require_short(const ModelStep& step) {
  if (step.pipeline.is_dual())
    throw TooLarge("dual-pipe can be predicted, but not written out, since nothing sums the two copies of its stages");
  if (const int64_t layers = std::ssize(step.model.layers) * step.micro_batches; layers > most_layers_written_out)
    throw TooLarge(
        fmt::format("its micro-batches pass {} layers in all, and at most {} can be written out; take fewer of either",
                    layers, most_layers_written_out));
}

/// Two halves take the dispatch mode that was found fastest for `moe`'s `two-batch`, their nearest schedule.
void dispatch_as_two_batches(llm::Trace& trace) {
  for (llm::Trace::Section& section : trace.sections) {
    ExpertOptions& options = section.experts.options;
    if (options.dispatch_by_schedule.contains("two-batch"))
      options.dispatch = options.dispatch_by_schedule.at("two-batch");
  }
}

/// How many standard deviations the slowest of so many devices lies from their mean: the mean of the largest of a
/// normal sample.
double slowest_of(int devices) {
  constexpr double step = 0.01;
  double mean = 0;
  for (int at = 0; at < 800; ++at) {
    const double above = std::erfc((at + 0.5) * step / std::numbers::sqrt2) / 2;
    mean += (1 - std::pow(1 - above, devices) - std::pow(above, devices)) * step;
  }
  return mean;
}

std::vector<std::string> overlaps_on_request(const ModelStep& step, const std::string& place) {
  const bool has_two = step.trains() ? step.pipeline.can_pair() && step.micro_batches > 1 : step.can_be_halved();
  std::vector<std::string> names;
  if (place == "experts" && has_two) names.emplace_back(dual_batch);
  if (place == "experts" && !step.trains()) names.emplace_back(single_batch);
  if (place == "all-reduce" && has_two && !step.trains() && !step.dispatches_tokens) names.emplace_back(split_batch);
  return names;
}

/// Makes the schedule that the engine always has at a place its first.
void begin_as(const Engine& engine, Choice& choice) {
  const auto own = std::ranges::find_first_of(choice.options, engine.always);
  if (own != choice.options.end()) std::rotate(choice.options.begin(), own, own + 1);
}

}  // namespace

graphs::Graph StepGraphs::after_first_passes(graphs::Graph graph, Algorithm algorithm) const {
  const graphs::Layout layout{step_.is_sequence_parallel, algorithm};
  graph = shard(std::move(graph), layout);
  return step_.trains() ? synchronise_weights(differentiate(std::move(graph), layout), layout) : graph;
}

const graphs::Graph& StepGraphs::placed(const Sampling& sampling, Algorithm algorithm) const {
  const std::scoped_lock lock(mutex_);
  if (const auto known = placed_.find({sampling, algorithm}); known != placed_.end()) return known->second;
  if (sampling.copies == Sampling::everything) require_short(step_);
  llm::Trace trace = trace_of(step_, sampling);
  if (sampling.has_halves) dispatch_as_two_batches(trace);
  return placed_[{sampling, algorithm}] = after_first_passes(graph_of(trace), algorithm);
}

const graphs::Graph& StepGraphs::narrowed(const Query& query) const {
  const std::scoped_lock lock(mutex_);
  const std::pair key{query.focus, query.algorithm};
  if (!narrowed_.contains(key)) narrowed_[key] = narrowed_to(query.focus, placed({}, query.algorithm));
  return narrowed_.at(key);
}

graphs::Graph StepGraphs::unsharded(bool has_halves) const {
  const llm::Trace trace = trace_of(step_, {.copies = Sampling::everything, .has_halves = has_halves});
  return after_first_passes(graphs::unsharded(graph_of(trace)), Algorithm::library);
}

const std::vector<Choice>& StepGraphs::choices(const Query& query) const {
  const std::scoped_lock lock(mutex_);
  if (choices_) return *choices_;
  const graphs::Graph& graph = placed({}, query.algorithm);
  std::vector<Choice> all = choices_in(graph, query.own);
  // Fused kernels differ between groups that meet the nodes differently, and the replicas' collectives need them alike.
  if (!lines_lie_alike(graph, graph.mesh, graphs::tensor_axis, query.placement))
    std::erase_if(all, [](const Choice& choice) { return choice.is_local; });
  // An eager host launches during whatever runs before.
  for (Choice& choice : all) choice.is_local &= !query.eager && step_.serving.is_captured;
  for (Choice& choice : all) choice.on_request = overlaps_on_request(step_, choice.name);
  for (Choice& choice : all) {
    if (step_.serving.engine && !step_.can_be_halved()) std::erase(choice.options, two_batch);
    if (step_.engine != nullptr) begin_as(*step_.engine, choice);
  }
  return choices_.emplace(std::move(all));
}

std::vector<graphs::Memory> StepGraphs::memory_by_rank(const Query& query) const {
  Pipeline pipeline = step_.pipeline;
  const Fusions fusions(query, step_.trains() && query.schedule != &query.op->schedules.front());
  pipeline.pairs = fusions.pairs;
  return peak_memory(placed({}, query.algorithm), pipeline, fusions.context());
}

graphs::Memory StepGraphs::memory(const Query& query) const {
  return std::ranges::max(memory_by_rank(query), {}, &graphs::Memory::total);
}

double StepGraphs::flops() const {
  // Each product has two gradients of its own size. By convention attention's counts twice too.
  return forward_flops(graph_of(trace_of_sequences(step_))) * (step_.trains() ? 3 : 1);
}

Schedule step_schedule(const Query& query, bool overlaps) {
  const Fusions fusions(query, overlaps);
  struct WrittenOut {
    std::once_flag is_built;
    graphs::Graph graph;
  };
  const auto write_out = [fusions, whole = std::make_shared<WrittenOut>()](Builder& b, const Query& own) {
    std::call_once(whole->is_built, [&] {
      whole->graph = fusions.applied(graphs_in(own).placed(fusions.sampling(Sampling::everything), own.algorithm),
                                     /*is_pipelined=*/true);
    });
    lower(b, own, whole->graph);
  };
  Schedule schedule = schedule_of(query, step_in(query).placement, write_out);
  if (schedule.slow_rank) schedule.slow_rank->period = query.placement.ranks;
  const auto complete = [fusions, trains = step_in(query).trains(), system = query.system,
                         engine = step_in(query).serving.engine, devices = step_in(query).devices()](Schedule& each) {
    const Device& device = system->device;
    fusions.name_in(each);
    if (engine) {
      each.has_its_host = true;
      each.startup_share = engine_figures(*system).startup_share;
    }
    if (!trains) return;
    each.has_its_host = true;
    each.kernel_slowdown = device.sustained_slowdown;
    each.slowest_device = 1 + device.speed_spread * slowest_of(devices);
  };
  complete(schedule);
  schedule.outline = [query, fusions, complete](int copies) {
    const StepGraphs& step = graphs_in(query);
    const graphs::Graph& placed =
        query.focus.empty() ? step.placed(fusions.sampling(copies), query.algorithm) : step.narrowed(query);
    Outline outline = outline_of(query, fusions.applied(placed, /*is_pipelined=*/false), fusions.ordering(false));
    complete(outline.sample);
    outline.memory = [query, context = fusions.context()] {
      return step_memory(graphs_in(query).placed({}, query.algorithm), context);
    };
    return outline;
  };
  schedule.unsharded = [query, has_halves = fusions.has_halves] {
    Query alone = query;
    alone.placement = {};
    Builder b(*query.system, alone.placement, 0, /*with_promises=*/true);
    lower(b, alone, order(graphs_in(query).unsharded(has_halves), {}));
    return std::move(b).finish();
  };
  return schedule;
}

}  // namespace fusesim
