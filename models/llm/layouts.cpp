#include "fusesim/models/llm/layouts.hpp"

#include "fusesim/models/llm/step_graphs.hpp"
#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {

constexpr int most_stages = 16;
// Past these, a larger batch gains nothing.
constexpr int64_t most_decoded = 4096;
constexpr int64_t most_prefilled = 65536;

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

std::vector<Flags> all_layouts(const Flags& given, int devices, int node, bool has_experts, bool trains) {
  std::vector<Flags> layouts(1);
  vary(given, layouts, "tp", divisors_of(devices, 2 * int64_t{node}));
  vary(given, layouts, "pp", divisors_of(devices, most_stages));
  if (has_experts) vary(given, layouts, "ep", divisors_of(devices, devices));
  vary(given, layouts, "sequence-parallel", {"no", "yes"});
  if (trains) {
    vary(given, layouts, "fsdp", {"no", "yes"});
    vary(given, layouts, "recompute", {"no", "yes"});
  }
  std::erase_if(layouts, [&](Flags& layout) {
    const int64_t tp = *parse_count(layout, "tp", 1, most_ranks);
    const int64_t replica = tp * *parse_count(layout, "pp", 1, most_ranks);
    layout["dp"] = std::to_string(devices / replica);
    const auto is_idle = [&](const char* flag, bool has_no_effect) {
      return has_no_effect && !given.contains(flag) && layout.contains(flag) && layout[flag] == "yes";
    };
    return devices % replica != 0 || (given.contains("dp") && given.at("dp") != layout["dp"]) ||
           is_idle("sequence-parallel", tp == 1) || is_idle("fsdp", replica == devices);
  });
  if (layouts.empty()) fail("--ranks: {} devices are no multiple of the --tp, --dp and --pp that are given", devices);
  return layouts;
}

/// Training takes the fewest micro-batches that fit, or with a pipeline the most.
int64_t largest_size(const Query& query) {
  const ModelStep& step = step_in(query);
  if (step.trains()) return step.pp > 1 ? 1 : step.batch;
  const int64_t queries = step.requests.front().queries;
  return queries == 1 ? most_decoded * step.pp : std::max<int64_t>(most_prefilled * step.pp / queries, step.pp);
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
  const bool has_experts = parse_flag(given, "config", load_architecture)->experts.count > 0;
  const bool trains = given.contains("phase") && lower_case(given.at("phase")) == "train";
  if (trains && !given.contains("batch")) fail("--batch is missing: training keeps it, and searches the micro-batches");

  const auto size_text = [=](int64_t size) {
    return std::to_string(trains ? divide_up(*parse_count(given, "batch", 1, INT32_MAX), size) : size);
  };
  const auto balance_routing = [=](Flags& flags) {
    if (!has_experts) return;
    for (const char* name : {"layer", "group-limit", "fusions"}) flags.erase(name);
    flags["routing"] = "balanced";
  };
  return {.given = given,
          .layouts = all_layouts(given, devices, node, has_experts, trains),
          .flag_order = {"tp", "dp", "ep", "pp", "sequence-parallel", "fsdp", "recompute", "micro-batches", "batch"},
          .size_flag = trains ? "micro-batches" : "batch",
          .size_text = size_text,
          .largest_size = largest_size,
          .size_adds_time = !trains,
          .simplify = balance_routing};
}

}  // namespace fusesim
