#include "fusesim/models/ops/query.hpp"

#include <algorithm>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/knob_flags.hpp"
#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/models/routing/logged_steps.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

constexpr int64_t most_bytes = int64_t{1} << 50;

constexpr int ranks_of_an_unbounded_node = 8;

std::map<std::string, int64_t> parse_sizes(const Op& op, const Flags& flags) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& name : op.sizes) {
    const auto size = parse_flag(flags, name, [&](const std::string& text) {
      return name == "bytes" ? parse_bytes(text, most_bytes) : parse_integer(text, 1, largest_dimension);
    });
    if (!size) continue;
    for (const auto& [other, other_size] : sizes) {
      if (static_cast<double>(*size) * static_cast<double>(other_size) > most_elements) {
        fail("--{} x --{} is too large: a matrix may have 2^48 elements at most", other, name);
      }
    }
    sizes[name] = *size;
  }
  return sizes;
}

/// The machine's ranks that share a scale-up domain. Where a domain spans nodes, the ranks take as few domains as they
/// can, and fill them equally.
int ranks_per_domain(const System& system, int64_t all_ranks, int ranks_per_node) {
  if (system.host_ranks == 0 || ranks_per_node > system.host_ranks) return ranks_per_node;
  const int64_t nodes = divide_up(all_ranks, ranks_per_node);
  const int64_t domains = divide_up(nodes, std::max(system.link.ranks / system.host_ranks, 1));
  return static_cast<int>(divide_up(nodes, domains)) * ranks_per_node;
}

void parse_placement(const Flags& flags, Query& query) {
  const System& system = *query.system;
  const int node = system.host_ranks > 0 ? std::min(system.host_ranks, system.link.ranks) : system.link.ranks;
  const int usual = query.op->usual_ranks.value_or(node == most_ranks ? ranks_of_an_unbounded_node : node);
  const int ranks = parse_count(flags, "ranks", 1, most_ranks).value_or(usual);
  const int ranks_per_node = parse_count(flags, "ranks-per-node", 1, most_ranks).value_or(node);
  const int stride = parse_count(flags, "stride", 1, most_ranks).value_or(1);
  if (query.op->is_on_one_device) return;

  const int64_t all_ranks = int64_t{ranks} * stride;
  const int domain = ranks_per_domain(system, all_ranks, ranks_per_node);
  if (all_ranks > domain && domain % stride != 0 && stride % domain != 0) {
    fail(
        "--stride: {} would leave the groups unlike each other; it must divide the {} ranks of a node or domain, or be "
        "a multiple of them",
        stride, domain);
  }
  query.placement = {ranks, std::clamp(domain / stride, 1, ranks), stride, std::max(stride / domain, 1)};
  query.machines = static_cast<int>(std::min<int64_t>(divide_up(all_ranks, ranks_per_node), ranks));
}

SlowRank parse_straggler(const std::string& text, int ranks) {
  constexpr double slowest = 1000;
  const auto sides = split(lower_case(text), ":x");
  if (sides.size() != 2) fail("'{}' is not RANK:FACTOR, as in 3:1.5", printable(text));
  const SlowRank slow{static_cast<int>(at_place("the rank", [&] { return parse_integer(sides[0], 0, ranks - 1); })),
                      parse_number(sides[1])};
  if (slow.factor < 1 || slow.factor > slowest) fail("the factor must lie between 1 and {}", slowest);
  return slow;
}

Anchors parse_anchors(const std::string& text) {
  const std::vector<std::string> parts{"gemm", "comm"};
  Anchors anchors;
  for (const std::string& item : split(text, ",;")) {
    const auto sides = split(item, "=");
    if (sides.size() != 2) fail("'{}' is not PART=TIME, as in gemm=812us,comm=583us", printable(item));
    const size_t part = index_of_name("part", sides[0], parts);
    const Seconds time(parse_quantity(sides[1], Quantity::time));
    if (time < Seconds(1e-9) || time > Seconds(1e6)) fail("{} must lie between 1ns and 1e6s", parts[part]);
    (part == 0 ? anchors.gemm : anchors.communication) = time;
  }
  if (!anchors.gemm && !anchors.communication) fail("give gemm=TIME, comm=TIME or both");
  return anchors;
}

void refuse_missing_dtype(const Query& query) {
  const System& system = *query.system;
  if (is_only_moved(query.dtype) || is_only_moved(query.out_dtype))
    fail("--dtype: int16, int64, uint8 and bool can be moved and summed, but not multiplied");
  if (system.device.peak(query.dtype) > 0) return;
  std::vector<std::string> present;
  for (const DType dtype : all_dtypes) {
    if (system.device.peak(dtype) > 0) present.push_back(name_of(dtype));
  }
  fail("--dtype: {0} has no {1} GEMM; it has {2}. To suppose one at twice the bf16 rate, add --set device.rate.{1}=2",
       system.name, name_of(timed_as(query.dtype)), join(present));
}

/// Building `serial` would fail too, but would blame --algorithm.
void refuse_unfit_baseline(const Query& query) {
  if (!query.baseline || query.placement.ranks == 1) return;
  const CollectiveCall call =
      query.op->parts(query).collective.value_or(CollectiveCall{query.op->serial_collective, query.placement});
  if (const auto cause = obstacle(*query.system, call, *query.baseline))
    fail("--baseline {}: {}; use library, ring, one-shot or two-shot", name_of(*query.baseline), *cause);
}

}  // namespace

std::vector<std::string> parse_settings(const Flags& flags) {
  std::vector<std::string> settings;
  for (const std::string& word : split(flags.contains("set") ? flags.at("set") : "", " \t,")) {
    // A word with no '=' is the unit of the value before it.
    const bool continues = !settings.empty() && (word.find('=') == std::string::npos || word.starts_with('='));
    if (continues && word.front() >= '0' && word.front() <= '9' && !settings.back().ends_with('=')) {
      fail("--set {} {}: write a number with a decimal point and no separators", settings.back(), printable(word));
    }
    (continues ? settings.back() : settings.emplace_back()) += word;
  }
  return settings;
}

Query baseline_of(Query query) {
  query.algorithm = query.baseline.value_or(query.algorithm);
  return query;
}

Query rerouted(Query query, RoutingRequest request) {
  query.routing = std::make_shared<const Routing>(std::move(request));
  return query;
}

std::vector<std::pair<Query, double>> in_logged_steps(const Query& query) {
  std::vector<std::pair<Query, double>> steps;
  if (!query.routing) return steps;
  for (const LoggedStep& step : query.routing->request().steps)
    steps.emplace_back(query, step.weight).first.routing = routing_in(*query.routing, step);
  return steps;
}

Query with_settings(Query query, std::vector<std::string> settings) {
  query.settings = std::move(settings);
  query.system = query.plain_system;
  if (query.settings.empty()) return query;
  auto changed = std::make_shared<System>(*query.plain_system);
  for (const std::string& setting : query.settings) {
    at_place("--set " + printable(setting), [&] { apply_setting(*changed, setting); });
  }
  query.system = std::move(changed);
  return query;
}

void require_feasible(const Query& query) {
  const System& system = *query.system;
  if (const int on_node = query.placement.ranks_per_node; on_node > system.link.ranks) {
    fail("--ranks-per-node: a node of {} holds {} ranks; add --set link.ranks={} for a larger one", system.name,
         system.link.ranks, on_node);
  }
  if (query.sms && system.device.vector_cores > 0 && *query.sms > system.device.vector_cores)
    fail("--sms: {} has only {} vector cores to move data", system.name, system.device.vector_cores);
  if (query.sms && system.device.sms_held_by(*query.sms) >= system.device.sms) {
    fail("--sms: {} leaves none of the {} SMs of {} to compute; take fewer, or --set device.sms", *query.sms,
         system.device.sms, system.name);
  }
  if (system.device.power <= system.device.idle_power) {
    fail("device.power: {:g}W leaves nothing to compute with, since {} draws {:g}W when idle", system.device.power,
         system.name, system.device.idle_power);
  }
  if (query.multiplies()) refuse_missing_dtype(query);
  refuse_unfit_baseline(query);
}

const std::string& option_of(const Query& query, const Choice& choice) {
  const auto taken = query.choices.find(choice.name);
  return taken != query.choices.end() ? taken->second : choice.options.at(1);
}

int devices_of(const Query& query) { return query.op->job ? query.op->job(query).devices : query.placement.ranks; }

double memory_needed(const Query& query) {
  if (query.op->job) return query.op->job(query).memory;
  const Parts parts = query.op->parts(query);
  if (parts.gemm) {
    const auto [m, n, k] = *parts.gemm;
    return static_cast<double>((m + n) * k) * size_of(query.dtype) +
           static_cast<double>(m * n) * size_of(query.out_dtype);
  }
  if (parts.collective) return parts.collective->bytes;
  double bytes = 0;
  for (const Buffer& buffer : make_schedule(query, query.op->schedules.front()).program(0, false).buffers) {
    if (buffer.role != Buffer::Role::scratch)
      bytes += static_cast<double>(buffer.rows) * static_cast<double>(buffer.columns) * size_of(buffer.dtype);
  }
  return bytes;
}

std::optional<std::string> memory_shortage(const Query& query) {
  const double bytes = memory_needed(query);
  if (bytes <= query.system->device.memory_size) return std::nullopt;
  return fmt::format("a rank's {} {}, and the device has {}",
                     query.op->job ? "part of the step takes" : "operands take", format_bytes(bytes),
                     format_bytes(query.system->device.memory_size));
}

namespace {

Flags with_implied_flags(const Op& op, const Flags& given) {
  check_interruption();
  refuse_foreign_flags(op, given);
  Flags flags = given;
  if (op.implied_flags) flags.merge(op.implied_flags(given));
  return flags;
}

/// Reads all but the system.
Query completed(Query query, const Flags& flags) {
  read_own(flags, query);
  parse_placement(flags, query);
  query.sizes = parse_sizes(*query.op, flags);

  query.dtype = parse_flag(flags, "dtype", parse_dtype).value_or(DType::bf16);
  query.out_dtype = parse_flag(flags, "out-dtype", parse_dtype).value_or(default_output(query.dtype));
  query.comm_dtype = parse_flag(flags, "comm-dtype", parse_dtype);
  if (const auto baseline = parse_choice(flags, "baseline", algorithm_names()))
    query.baseline = static_cast<Algorithm>(*baseline);
  query.schedule = parse_flag(flags, "schedule", [&](const std::string& text) {
                     return &find_schedule(*query.op, text);
                   }).value_or(nullptr);
  read_knobs(flags, query);
  query.eager = parse_choice(flags, "launch", {"graph", "eager"}) == 1;
  query.anchors = parse_flag(flags, "measured", parse_anchors).value_or(Anchors{});

  query.straggler = parse_flag(flags, "straggler",
                               [&](const std::string& text) { return parse_straggler(text, query.placement.ranks); });
  if (query.op->read_flags) query.op->read_flags(flags, query);

  require_sizes(query);
  require_feasible(query);
  return query;
}

}  // namespace

Query parse_query(std::string_view op, const Flags& given, Catalog& catalog) {
  Query query{.op = &find_op(op)};
  const Flags flags = with_implied_flags(*query.op, given);
  query.plain_system =
      at_place("--system", [&] { return catalog.load(flags.contains("system") ? flags.at("system") : usual_system); });
  return completed(with_settings(std::move(query), parse_settings(flags)), flags);
}

Query parse_query_beside(const Query& other, std::string_view op, const Flags& given) {
  return completed({&find_op(op), other.system, other.plain_system, other.settings},
                   with_implied_flags(find_op(op), given));
}

}  // namespace fusesim
