#include "fusesim/models/ops/moe/routed_op.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <numeric>
#include <utility>

#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/routing/expert_choices.hpp"
#include "fusesim/models/routing/logged_steps.hpp"
#include "fusesim/models/routing/routing_file.hpp"

namespace fusesim {
namespace {

constexpr int most_routed_ranks = 1024;
constexpr int most_picks = 256;
/// Above this many tokens, serving systems switch from low-latency to normal dispatch. The threshold decides when
/// nothing is timed, and breaks ties.
constexpr int64_t most_low_latency_tokens = 256;

bool names_a_file(const std::string& routing) {
  const std::string word = lower_case(routing);
  return word != "uniform" && word != "balanced" && word != "typical" && word != "zipf" && !word.starts_with("zipf:");
}

RoutingFile file_named(const std::string& routing) {
  std::error_code ignored;
  if (!std::filesystem::exists(routing, ignored))
    fail("'{}' is no file, and none of uniform, typical, balanced and zipf:A", printable(routing));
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
  if (word == "typical") request.kind = RoutingRequest::Kind::typical;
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
  if (request.group_limit && request.kind != RoutingRequest::Kind::random &&
      request.kind != RoutingRequest::Kind::typical)
    fail("--group-limit: it limits random choices; take --routing uniform, zipf:A or a logical_count");
  if (flags.contains("layer") && (request.popularity.empty() || request.name.starts_with("zipf")))
    fail("--layer: it needs --routing with a logical_count file");

  ExpertOptions& options = expert_options(query);
  // MORI sends a token once to each rank at every batch size. Ascend's low-latency kernels take only small batches.
  const Device& device = query.system->device;
  const bool has_a_choice = !device.is_amd() && !device.ascend;
  const Dispatch usual =
      !device.is_amd() && request.tokens <= most_low_latency_tokens ? Dispatch::low_latency : Dispatch::normal;
  options.dispatch =
      static_cast<Dispatch>(parse_choice(flags, "dispatch", dispatch_names()).value_or(static_cast<size_t>(usual)));
  options.is_dispatch_open =
      has_a_choice && ranks > 1 && !flags.contains("dispatch") && query.op->has_option("dispatch");
  options.shared = parse_count(flags, "shared-experts", 0, most_picks).value_or(0);
  query.routing = routing_for(std::move(request));
}

Facts describe_routing(const Query& query) {
  const Routing& routing = *query.routing;
  const RoutingRequest& request = routing.request();
  std::string experts = fmt::format("{}, up to {} a rank", request.experts, routing.slots_a_rank());
  if (query.sizes.contains("ffn")) experts += fmt::format(", {} wide", query.sizes.at("ffn"));
  if (request.tp > 1) experts += fmt::format(", each split over {} ranks", request.tp);
  if (request.redundant > 0) experts += fmt::format(", with {} redundant copies", request.redundant);
  if (request.shared_ranks > 0) experts += fmt::format("; {} shared on ranks of their own", request.shared_ranks);
  if (expert_options(query).shared > 0)
    experts += fmt::format("; {} shared on every rank", expert_options(query).shared);
  const auto limit = request.group_limit;
  return {{"per rank", fmt::format("{}{} tokens x {}, top-{}", request.counts.empty() ? "" : "up to ", request.tokens,
                                   query.sizes.at("hidden"), request.top_k)},
          {"experts", experts},
          {"routing", request.name + (limit ? fmt::format(", within {} of {} groups", limit->some, limit->all) : "")}};
}

std::string describe_dispatch(const Query& query) {
  const auto name = [](Dispatch mode) { return dispatch_names().at(static_cast<size_t>(mode)); };
  const Device& device = query.system->device;
  const bool is_moris = device.is_amd() && expert_options(query).dispatch == Dispatch::normal;
  std::string text = device.vector_cores > 0 ? name(expert_options(query).dispatch) + ", which takes no cube core"
                                             : fmt::format("{}{}, on {} {}", name(expert_options(query).dispatch),
                                                           is_moris ? ", as in MORI" : "", exchange_sms(query),
                                                           device.is_amd() ? "CUs" : "SMs");
  for (const auto& [schedule, mode] : expert_options(query).dispatch_by_schedule)
    text += fmt::format("; {} for {}", name(mode), schedule);
  return text;
}

/// Whether --dispatch says how the schedule moves its tokens. The fused kernel moves them itself.
bool has_dispatch(const Query& query, const ScheduleKind& kind) {
  return query.op->has_option("dispatch") && kind.name != "fused";
}

/// A tie keeps the query's own mode.
Dispatch faster_dispatch(Query query, const ScheduleKind& kind, const TimeOf& time_of) {
  const Dispatch own = expert_options(query).dispatch;
  const Dispatch other = own == Dispatch::normal ? Dispatch::low_latency : Dispatch::normal;
  const auto time_with = [&](Dispatch mode) {
    expert_options(query).dispatch = mode;
    try {
      return time_of(query, kind);
    } catch (const TooLarge&) {
      return Seconds(unlimited);
    }
  };
  return time_with(other) < time_with(own) * (1 - 1e-7) ? other : own;
}

std::vector<Mode> other_dispatches(const Query& query, const ScheduleKind& kind) {
  // AMD's and Ascend's libraries have one mode for a batch size, and only that one was measured.
  if (query.system->device.is_amd() || query.system->device.ascend || !has_dispatch(query, kind)) return {};
  const Dispatch own = expert_options(dispatched_for(query, kind.name)).dispatch;
  std::vector<Mode> modes;
  for (const Dispatch mode : {Dispatch::normal, Dispatch::low_latency, Dispatch::all_to_all}) {
    if (mode != own)
      modes.push_back({{{"dispatch", dispatch_names().at(static_cast<size_t>(mode))}}, mode != Dispatch::low_latency});
  }
  return modes;
}

std::vector<std::string> dispatch_warnings(const Query& query) {
  if (!query.sms || expert_options(query).dispatch != Dispatch::low_latency) return {};
  return {"--sms has no effect on a low-latency dispatch, which holds none"};
}

/// Adds the mode of dispatch to the op's own traits.
Traits with_dispatch(Traits traits, const Query& query) {
  const ExpertOptions& options = expert_options(query);
  traits.is_as_measured = !options.sends_padding;
  if (query.placement.ranks == 1) return traits;
  traits.variant =
      dispatch_names().at(static_cast<size_t>(options.dispatch)) + (traits.variant ? ", " + *traits.variant : "");
  if (options.dispatch != Dispatch::all_to_all) return traits;
  const double rows = real(query.sizes.at("tokens") * query.sizes.at("top-k"));
  traits.library_call = {Collective::all_to_all, query.placement,
                         rows * real(query.sizes.at("hidden")) * size_of(query.dtype)};
  return traits;
}

std::vector<FlagInfo> routing_flags() {
  return {{"dispatch", "MODE",
           "all-to-all, normal or low-latency (default: the faster of the last two; on AMD and Ascend, as their "
           "libraries do)",
           dispatch_names()},
          {"routing",
           "KIND|FILE",
           "uniform (default), typical (that, alike on all ranks), balanced, zipf:A, SGLang's logical_count, or a "
           "matrix of send counts",
           {"uniform", "typical", "balanced", "zipf:0.5"},
           /*may_hold_colon=*/true},
          {"routing-seed", "N", "of the random routing (default 0)"},
          {"layer", "N", "of a logical_count file: as its layers numbers them, or else from 0 (default: the first)"},
          {"group-limit",
           "SOME/ALL",
           "a token's experts lie in so many of so many groups: 4/8",
           {},
           /*may_hold_colon=*/true},
          {"redundant", "COUNT", "further copies of the busiest experts, with all then placed by load (default 0)"},
          {"tp", "COUNT",
           "neighbouring ranks that share each expert's width (default 1), or a model's layers (default: all)"},
          {"shared-experts", "COUNT", "that every rank runs on its own tokens (default 0)"},
          {"shared-ranks", "COUNT",
           "the first so many ranks hold a shared expert, and the others the routed and redundant ones"}};
}

}  // namespace

const std::vector<std::string>& dispatch_names() {
  static const std::vector<std::string> names{"all-to-all", "normal", "low-latency"};
  return names;
}

void choose_dispatch(Query& query, const TimeOf& time_of) {
  ExpertOptions& options = expert_options(query);
  if (!std::exchange(options.is_dispatch_open, false)) return;
  options.dispatch = faster_dispatch(query, query.op->schedules.front(), time_of);
  std::map<std::string, Dispatch> others;
  for (const ScheduleKind* kind : schedules_to_compare(query)) {
    if (kind == &query.op->schedules.front() || !has_dispatch(query, *kind)) continue;
    if (const Dispatch mode = faster_dispatch(query, *kind, time_of); mode != options.dispatch)
      others[kind->name] = mode;
  }
  options.dispatch_by_schedule = std::move(others);
}

Op with_routing(Op op) {
  for (const FlagInfo& flag : routing_flags())
    std::ranges::replace_if(
        op.options, [&](const FlagInfo& own) { return own.name == flag.name; }, flag);
  op.warnings = dispatch_warnings;
  op.settle = choose_dispatch;
  op.other_modes = other_dispatches;
  op.traits = [own = op.traits](const Query& query) { return with_dispatch(own(query), query); };
  op.implied_flags = implied_flags;
  op.read_flags = [own = op.read_flags](const Flags& flags, Query& query) {
    read_routing(flags, query);
    if (own) own(flags, query);
  };
  op.describe = [own = op.describe](const Query& query) {
    Facts facts = describe_routing(query);
    if (query.op->has_option("dispatch") && query.placement.ranks > 1) {
      facts.emplace_back("dispatch", describe_dispatch(query));
    }
    if (expert_options(query).sends_padding) facts.emplace_back("combine", "version 1, which sends the whole buffer");
    if (own) std::ranges::move(own(query), std::back_inserter(facts));
    return facts;
  };
  return op;
}

Query dispatched_for(Query query, const std::string& schedule) {
  ExpertOptions& options = expert_options(query);
  if (options.dispatch_by_schedule.contains(schedule)) options.dispatch = options.dispatch_by_schedule.at(schedule);
  return query;
}

int parts_that_fill_tiles(const Query& query, int most) {
  constexpr int64_t least_rows = 512;
  const Routing& routing = *query.routing;
  const int64_t rows = query.sizes.at("tokens") * routing.picks() / routing.slots_a_rank();
  return static_cast<int>(std::clamp<int64_t>(rows / least_rows, 1, most));
}

int exchange_sms(const Query& query) {
  const System& system = *query.system;
  if (expert_options(query).dispatch == Dispatch::low_latency) return 0;
  const int usual = expert_options(query).dispatch == Dispatch::normal && system.library.sms > 0
                        ? std::min(system.library.dispatch_sms, 4 * system.device.sms / 5)
                        : default_sms(system, system.library.sms);
  return query.sms.value_or(usual);
}

}  // namespace fusesim
