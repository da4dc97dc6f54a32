#include "fusesim/models/ops/moe/routed_op.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <numeric>

#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/kernel_kinds/gemm.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/routing/expert_choices.hpp"
#include "fusesim/models/routing/logged_steps.hpp"
#include "fusesim/models/routing/routing_file.hpp"

namespace fusesim {
namespace {

constexpr int most_routed_ranks = 1024;
constexpr int most_picks = 256;
/// Above it, serving systems leave low-latency for normal. This holds where nothing is timed, and between equals.
constexpr int64_t most_low_latency_tokens = 256;

bool names_a_file(const std::string& routing) {
  const std::string word = lower_case(routing);
  return word != "uniform" && word != "balanced" && word != "zipf" && !word.starts_with("zipf:");
}

RoutingFile file_named(const std::string& routing) {
  std::error_code ignored;
  if (!std::filesystem::exists(routing, ignored))
    fail("'{}' is no file, and none of uniform, balanced and zipf:A", printable(routing));
  return read_routing_file(routing);
}

int64_t most_tokens_in(const CountMatrix& counts, int64_t top_k) {
  int64_t most = 1;
  for (const auto& row : counts)
    most = std::max(most, divide_up(std::accumulate(row.begin(), row.end(), int64_t{0}), top_k));
  return most;
}

Flags implied_flags(const Flags& flags) {
  if (!flags.contains("routing") || !names_a_file(flags.at("routing"))) return {};
  const RoutingFile file = *parse_flag(flags, "routing", file_named);
  if (!file.layers.empty()) return {{"experts", std::to_string(file.logged_experts)}};
  const int top_k = parse_count(flags, "top-k", 1, most_picks).value_or(1);
  return {{"ranks", std::to_string(file.send_counts.size())},
          {"experts", std::to_string(file.send_counts.front().size())},
          {"top-k", "1"},
          {"tokens", std::to_string(most_tokens_in(file.send_counts, top_k))}};
}

void take_file(const RoutingFile& file, const Flags& flags, RoutingRequest& request) {
  const auto require_equal = [](const char* flag, int64_t given, int64_t in_file) {
    if (given != in_file) fail("--{} is {}, and the file gives {}; leave the flag out", flag, given, in_file);
  };
  if (!file.layers.empty()) {
    const int64_t number = parse_count(flags, "layer", 0, 1 << 20).value_or(file.layer_numbers.front());
    const auto layer = std::ranges::find(file.layer_numbers, number);
    if (layer == file.layer_numbers.end())
      fail("it has no layer {}; --layer takes {}", number, fmt::join(file.layer_numbers, ", "));
    const std::vector<LoggedStep>& steps = file.layers[layer - file.layer_numbers.begin()];
    request.name += fmt::format(", layer {}", number);
    if (steps.size() > 1) request.name += fmt::format(", the mean time of {} steps", steps.size());
    if (steps.empty()) fail("that layer has no tokens, as a dense one; choose another with --layer");
    require_equal("experts", request.experts, file.logged_experts);
    return follow_steps(steps, request);
  }
  request.kind = RoutingRequest::Kind::counts;
  request.counts = file.send_counts;
  require_equal("ranks", request.ranks, std::ssize(request.counts));
  require_equal("experts", request.experts, std::ssize(request.counts.front()));
  require_equal("tokens", request.tokens, most_tokens_in(request.counts, request.top_k));
}

void read_kind(const std::string& text, const Flags& flags, RoutingRequest& request) {
  constexpr double steepest = 10;
  const std::string word = lower_case(text);
  request.name = names_a_file(text) ? printable(text) : word;
  if (names_a_file(text)) return take_file(file_named(text), flags, request);
  if (word == "balanced") request.kind = RoutingRequest::Kind::balanced;
  if (word == "zipf") fail("give the exponent, as in zipf:0.5");
  if (!word.starts_with("zipf:")) return;
  const double exponent = parse_number(word.substr(word.find(':') + 1));
  if (exponent < 0 || exponent > steepest) fail("the exponent must lie between 0 and {}", steepest);
  request.popularity = zipf_popularity(request.experts, exponent, request.seed);
}

RoutingRequest::GroupLimit parse_group_limit(const std::string& text) {
  const auto sides = split(text, "/:");
  if (sides.size() != 2) fail("'{}' is not SOME/ALL, as in 4/8", printable(text));
  const auto all = static_cast<int>(parse_integer(sides[1], 1, most_experts));
  return {static_cast<int>(parse_integer(sides[0], 1, all)), all};
}

/// The rows of a table mostly differ in other things than their routing, which is then drawn and kept once.
std::shared_ptr<const Routing> routing_for(RoutingRequest request) {
  constexpr size_t most_remembered = 4096;
  static std::mutex mutex;
  static std::vector<std::weak_ptr<const Routing>> in_use;
  const std::scoped_lock lock(mutex);
  for (const auto& each : in_use) {
    if (auto routing = each.lock(); routing && routing->request() == request) return routing;
  }
  auto routing = std::make_shared<const Routing>(std::move(request));
  std::erase_if(in_use, [](const auto& each) { return each.expired(); });
  if (in_use.size() < most_remembered) in_use.push_back(routing);
  return routing;
}

void read_routing(const Flags& flags, Query& query) {
  require_sizes(query);
  const int ranks = query.placement.ranks;
  if (ranks > most_routed_ranks) fail("--ranks: tokens are routed among {} ranks at most", most_routed_ranks);
  RoutingRequest request{.ranks = ranks,
                         .tokens = query.sizes.at("tokens"),
                         .experts = *parse_count(flags, "experts", 1, most_experts),
                         .top_k = *parse_count(flags, "top-k", 1, most_picks),
                         .tp = parse_count(flags, "tp", 1, ranks).value_or(1),
                         .shared_ranks = parse_count(flags, "shared-ranks", 0, ranks).value_or(0),
                         .redundant = parse_count(flags, "redundant", 0, most_experts).value_or(0),
                         .seed = static_cast<uint64_t>(parse_count(flags, "routing-seed", 0, 1 << 30).value_or(0)),
                         .group_limit = parse_flag(flags, "group-limit", parse_group_limit)};
  if (request.tokens * ranks * (request.top_k + 1) > largest_dimension)
    fail("--tokens x --top-k x --ranks is too large: a rank may get 2^31 - 1 rows at most");
  if (flags.contains("routing")) at_place("--routing", [&] { read_kind(flags.at("routing"), flags, request); });
  if (request.group_limit && request.kind != RoutingRequest::Kind::random)
    fail("--group-limit: it limits random choices; take --routing uniform, zipf:A or a logical_count");
  if (flags.contains("layer") && (request.popularity.empty() || request.name.starts_with("zipf")))
    fail("--layer: it needs --routing with a logical_count file");

  ExpertOptions& options = query.experts;
  // MORI sends a token once to each rank at every batch size. Ascend's low-latency kernels take only small batches.
  const Device& device = query.system->device;
  const bool has_a_choice = !device.is_amd() && !device.ascend;
  const Dispatch usual =
      !device.is_amd() && request.tokens <= most_low_latency_tokens ? Dispatch::low_latency : Dispatch::normal;
  options.dispatch =
      static_cast<Dispatch>(parse_choice(flags, "dispatch", dispatch_names()).value_or(static_cast<size_t>(usual)));
  options.is_dispatch_open =
      has_a_choice && ranks > 1 && !flags.contains("dispatch") && std::ranges::count(query.op->flags, "dispatch") > 0;
  options.shared = parse_count(flags, "shared-experts", 0, most_picks).value_or(0);
  options.routing = routing_for(std::move(request));
}

Facts describe_routing(const Query& query) {
  const Routing& routing = *query.experts.routing;
  const RoutingRequest& request = routing.request();
  std::string experts = fmt::format("{}, up to {} a rank", request.experts, routing.slots_a_rank());
  if (query.sizes.contains("ffn")) experts += fmt::format(", {} wide", query.sizes.at("ffn"));
  if (request.tp > 1) experts += fmt::format(", each split over {} ranks", request.tp);
  if (request.redundant > 0) experts += fmt::format(", with {} redundant copies", request.redundant);
  if (request.shared_ranks > 0) experts += fmt::format("; {} shared on ranks of their own", request.shared_ranks);
  if (query.experts.shared > 0) experts += fmt::format("; {} shared on every rank", query.experts.shared);
  const auto limit = request.group_limit;
  return {{"per rank", fmt::format("{}{} tokens x {}, top-{}", request.counts.empty() ? "" : "up to ", request.tokens,
                                   query.sizes.at("hidden"), request.top_k)},
          {"experts", experts},
          {"routing", request.name + (limit ? fmt::format(", within {} of {} groups", limit->some, limit->all) : "")}};
}

std::string describe_dispatch(const Query& query) {
  const auto name = [](Dispatch mode) { return dispatch_names().at(static_cast<size_t>(mode)); };
  const Device& device = query.system->device;
  const bool is_moris = device.is_amd() && query.experts.dispatch == Dispatch::normal;
  std::string text = device.vector_cores > 0
                         ? name(query.experts.dispatch) + ", which takes no cube core"
                         : fmt::format("{}{}, on {} {}", name(query.experts.dispatch), is_moris ? ", as in MORI" : "",
                                       exchange_sms(query), device.is_amd() ? "CUs" : "SMs");
  for (const auto& [schedule, mode] : query.experts.dispatch_by_schedule)
    text += fmt::format("; {} for {}", name(mode), schedule);
  return text;
}

/// The FLOP a second that the engine's kernel tends to with many rows.
double engines_rate(const System& system, DType dtype) {
  return system.device.peak(dtype) * gemm_figures(system, dtype).efficiency *
         grouped_figures(system, ExpertKernel::engine, dtype).efficiency;
}

/// The layer's two GEMMs, with its rows spread evenly.
Seconds even_layer_time(const Query& query, ExpertKernel kernel) {
  const int64_t rows = query.sizes.at("tokens") * query.sizes.at("top-k");
  const int64_t experts = std::min(rows, query.sizes.at("experts"));
  const auto time = [&](int64_t n, int64_t k) {
    const GroupedShape shape{n, k, std::vector(experts, divide_up(rows, experts)), masked_alignment, kernel};
    return grouped_gemm_cost(*query.system, shape, {query.dtype, query.out_dtype}).total();
  };
  const int64_t hidden = query.sizes.at("hidden");
  return time(2 * query.sizes.at("ffn"), hidden) + time(hidden, query.sizes.at("ffn"));
}

}  // namespace

Op with_routing(Op op) {
  op.flags.insert(op.flags.end(), {"routing", "routing-seed", "layer", "group-limit", "redundant"});
  op.implied_flags = implied_flags;
  op.read_flags = [own = op.read_flags](const Flags& flags, Query& query) {
    read_routing(flags, query);
    if (own) own(flags, query);
  };
  op.describe = [own = op.describe](const Query& query) {
    Facts facts = describe_routing(query);
    if (std::ranges::count(query.op->flags, "dispatch") > 0 && query.placement.ranks > 1) {
      facts.emplace_back("dispatch", describe_dispatch(query));
    }
    if (query.experts.sends_padding) facts.emplace_back("combine", "version 1, which sends the whole buffer");
    if (own) std::ranges::move(own(query), std::back_inserter(facts));
    return facts;
  };
  return op;
}

Query rerouted(Query query, RoutingRequest request) {
  query.experts.routing = std::make_shared<const Routing>(std::move(request));
  return query;
}

std::vector<std::pair<Query, double>> steps_of(const Query& query) {
  std::vector<std::pair<Query, double>> steps;
  if (!query.experts.routing) return steps;
  for (const LoggedStep& step : query.experts.routing->request().steps)
    steps.emplace_back(query, step.weight).first.experts.routing = routing_in(*query.experts.routing, step);
  return steps;
}

bool has_dispatch(const Query& query, const ScheduleKind& kind) {
  return query.experts.routing && std::ranges::count(query.op->flags, "dispatch") > 0 && kind.name != "fused";
}

Query dispatched_for(Query query, const std::string& schedule) {
  ExpertOptions& options = query.experts;
  if (options.dispatch_by_schedule.contains(schedule)) options.dispatch = options.dispatch_by_schedule.at(schedule);
  return query;
}

ExpertKernel expert_kernel(const Query& query, int ranks) {
  const bool is_local_layer = ranks == 1 && query.sizes.contains("ffn");
  const ExpertKernel kernel =
      query.experts.kernel.value_or(is_local_layer ? query.system->library.local_experts : ExpertKernel::tuned);
  const bool has_figures = query.system->basis.contains(grouped_prefix(kernel, query.dtype) + "efficiency");
  if (!has_figures || query.experts.kernel || kernel == ExpertKernel::tuned)
    return has_figures ? kernel : ExpertKernel::tuned;
  const bool is_outdone = size_of(query.dtype) <= 1 &&
                          engines_rate(*query.system, query.dtype) < engines_rate(*query.system, DType::bf16) &&
                          even_layer_time(query, ExpertKernel::tuned) < even_layer_time(query, kernel);
  return is_outdone ? ExpertKernel::tuned : kernel;
}

int parts_that_fill_tiles(const Query& query, int most) {
  constexpr int64_t least_rows = 512;
  const Routing& routing = *query.experts.routing;
  const int64_t rows = query.sizes.at("tokens") * routing.picks() / routing.slots_a_rank();
  return static_cast<int>(std::clamp<int64_t>(rows / least_rows, 1, most));
}

int exchange_sms(const Query& query) {
  const System& system = *query.system;
  if (query.experts.dispatch == Dispatch::low_latency) return 0;
  const int usual = query.experts.dispatch == Dispatch::normal && system.library.sms > 0
                        ? std::min(system.library.dispatch_sms, 4 * system.device.sms / 5)
                        : default_sms(system, system.library.sms);
  return query.sms.value_or(usual);
}

}  // namespace fusesim
