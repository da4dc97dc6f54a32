#include "fusesim/models/llm/layouts.hpp"

#include "fusesim/models/llm/engine_terms.hpp"
#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr int most_stages = 16;
constexpr int most_shards_in_training = 16;
// Past these, a larger batch gains nothing.
constexpr int64_t most_decoded = 4096;
constexpr int64_t most_prefilled = 65536;
/// With fewer tokens of a sequence on a rank, context parallelism only adds traffic.
constexpr int64_t least_context = 4096;

std::vector<std::string> divisors_of(int64_t count, int64_t most) {
  std::vector<std::string> divisors;
  for (int64_t each = 1; each <= std::min(count, most); ++each) {
    if (count % each == 0) divisors.push_back(std::to_string(each));
  }
  return divisors;
}

/// Multiplies the layouts by a flag's values, unless it is given.
void vary(const Flags& given, std::vector<Flags>& layouts, const std::string& flag,
          const std::vector<std::string>& values) {
  std::vector<Flags> all;
  for (const Flags& layout : layouts) {
    for (const std::string& value : given.contains(flag) ? std::vector{given.at(flag)} : values)
      all.emplace_back(layout)[flag] = value;
  }
  layouts = std::move(all);
}

std::vector<Flags> all_layouts(const Flags& given, const Architecture& model, int devices, int node, bool trains) {
  std::vector<Flags> layouts(1);
  vary(given, layouts, "tp", divisors_of(devices, trains ? std::min(node, most_shards_in_training) : 2 * node));
  // FSDP alone has neither pipelines nor context parallelism.
  const bool is_fsdp_alone = trains && parse_engine(given) != nullptr && parse_engine(given)->name == "fsdp";
  vary(given, layouts, "pp", divisors_of(devices, is_fsdp_alone ? 1 : most_stages));
  if (trains) {
    const int64_t seq = parse_count(given, "seq", 1, INT32_MAX).value_or(1);
    vary(given, layouts, "cp", divisors_of(devices, is_fsdp_alone ? 1 : std::max<int64_t>(seq / least_context, 1)));
  }
  if (model.experts.count > 0) vary(given, layouts, "ep", divisors_of(devices, trains ? model.experts.count : devices));
  if (!trains) vary(given, layouts, "sequence-parallel", {"no", "yes"});
  std::erase_if(layouts, [&](Flags& layout) {
    const int64_t tp = *parse_count(layout, "tp", 1, most_ranks);
    const int64_t pp = *parse_count(layout, "pp", 1, most_ranks);
    const int64_t replica = tp * pp * parse_count(layout, "cp", 1, most_ranks).value_or(1);
    layout["dp"] = std::to_string(devices / replica);
    const bool is_open = !given.contains("sequence-parallel");
    if (trains && tp > 1 && is_open) layout["sequence-parallel"] = "yes";
    if (trains && pp > 1 && 2 * pp <= std::ssize(model.layers) && !given.contains("pipeline") &&
        !given.contains("virtual-stages"))
      layout["virtual-stages"] = "2";
    // Engines train whole experts, or else slice them as attention is.
    const int64_t ep = parse_count(layout, "ep", 1, most_ranks).value_or(1);
    if (trains && !given.contains("ep") && ep > 1 && ep < tp) return true;
    return devices % replica != 0 || (given.contains("dp") && given.at("dp") != layout["dp"]) ||
           (!trains && tp == 1 && is_open && layout["sequence-parallel"] == "yes");
  });
  if (layouts.empty()) fail("--ranks: {} devices are no multiple of the --tp, --dp and --pp that are given", devices);
  return layouts;
}

/// Training takes the fewest micro-batches that fit, or with a pipeline the most.
int64_t largest_size(const Query& query) {
  const ModelStep& step = step_in(query);
  if (step.trains()) return step.pp > 1 ? 1 : std::min(step.batch, most_sequences_of(step.requests.front().queries));
  const int64_t queries = step.requests.front().queries;
  return queries == 1 ? most_decoded * step.pp : std::max<int64_t>(most_prefilled * step.pp / queries, step.pp);
}

/// Engines take only equal micro-batches, so training's have the most sequences up to `size` that divide the batch.
std::string size_text(const Query& query, int64_t size) {
  const ModelStep& step = step_in(query);
  if (!step.trains()) return std::to_string(size);
  while (step.batch % size != 0) --size;
  return std::to_string(step.batch / size);
}

/// Leaves out what is given, and then the lists that have become like an earlier one.
std::vector<Flags> open_parts(const Flags& given, const std::vector<Flags>& lists) {
  std::vector<Flags> open;
  for (Flags flags : lists) {
    std::erase_if(flags, [&](const auto& flag) {
      return given.contains(flag.first) || (flag.first == "zero" && given.contains("fsdp"));
    });
    if (std::ranges::count(open, flags) == 0) open.push_back(std::move(flags));
  }
  return open;
}

/// Only what the engine has is tried.
void add_training_options(const Architecture& model, int node, LayoutSpace& space) {
  const Engine* engine = parse_engine(space.given);
  const bool is_megatron = engine != nullptr && engine->name == "megatron";
  const bool has_zero_1 = engine == nullptr || is_megatron;
  std::vector<Flags> savings;
  for (const char* recompute : graphs::recompute_names) {
    if (has_zero_1) savings.push_back({{"zero", "1"}, {"recompute", recompute}});
    savings.push_back({{"zero", "3"}, {"recompute", recompute}});
  }
  std::vector<Flags> changes{{{"virtual-stages", "1"}}, {{"virtual-stages", "2"}},
                             {{"virtual-stages", "4"}}, {{"virtual-stages", "8"}},
                             {{"recompute", "none"}},   {{"recompute", "selective"}},
                             {{"zero", "2"}},           {{"shard-group", std::to_string(node)}}};
  if (has_zero_1) changes.push_back({{"sequence-parallel", "no"}});
  if (!is_megatron) changes.push_back({{"pipeline", "zero-bubble"}});
  if (engine == nullptr && model.experts.count > 0)
    changes.push_back({{"pipeline", "dual-pipe"}, {"virtual-stages", "1"}});
  space.savings = open_parts(space.given, savings);
  space.refinements = open_parts(space.given, changes);
  space.further_sizes = {1, 2, 4};
  space.is_offered = is_offered_by_its_engine;
  space.in_engines = engine_terms;
}

}  // namespace

LayoutSpace model_layouts(Flags given, Catalog& catalog) {
  if (!given.contains("config")) parse_query("model", given, catalog);
  const System& system =
      *at_place("--system", [&] { return catalog.load(given.contains("system") ? given.at("system") : usual_system); });
  const int node = system.link.ranks == most_ranks ? 8 : system.link.ranks;
  const int devices =
      parse_count(given, "ranks", 1, most_ranks).value_or(system.host_ranks > 0 ? system.host_ranks : node);
  given.erase("ranks");
  const Architecture model = *parse_flag(given, "config", load_architecture);
  const bool trains = asks_for_training(given);
  if (trains && !given.contains("batch") && !given.contains("global-batch"))
    fail("--global-batch is missing: training keeps it, and searches the micro-batches");

  const auto balance_routing = [has_experts = model.experts.count > 0](Flags& flags) {
    if (!has_experts) return;
    for (const char* name : {"layer", "group-limit", "fusions"}) flags.erase(name);
    flags["routing"] = "balanced";
  };
  LayoutSpace space{.given = given,
                    .layouts = all_layouts(given, model, devices, node, trains),
                    .flag_order = {"tp", "cp", "dp", "ep", "pp", "pipeline", "virtual-stages", "sequence-parallel",
                                   "zero", "shard-group", "recompute", "micro-batches", "batch"},
                    .size_flag = trains ? "micro-batches" : "batch",
                    .size_text = size_text,
                    .largest_size = largest_size,
                    .size_adds_time = !trains,
                    .simplify = balance_routing};
  if (trains) add_training_options(model, node, space);
  return space;
}

}  // namespace fusesim
