#include "fusesim/sim/predict/evidence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/models/collectives/aiter.hpp"
#include "fusesim/sim/predict/kernel_anchors.hpp"
#include "fusesim/sim/predict/part_anchors.hpp"
#include "fusesim/sim/predict/sources.hpp"

namespace fusesim {
namespace {

/// A size counts as near measurements up to this factor outside their range. Rank and node counts must lie inside.
constexpr int64_t near_factor = 2;

// These are stated allowances, not fits; docs/accuracy.md says how many rows they hold. Away from the measurements, the
// measured spread is widened, to no less than the difference between sources. The unvalidated spreads apply where
// nothing of the kind was measured.
constexpr double widening = 1.5;
constexpr double least_extrapolated_spread = 0.15;
constexpr double spread_a_doubling = 0.03;
constexpr double most_doublings = 10;
constexpr double spread_a_doubling_of_ranks = 0.1;
constexpr double unvalidated_spread = 0.25;
constexpr double unvalidated_speedup_spread = 0.35;
/// The spread that a datasheet, a derived and a measured figure each add. Collectives differ more between generations.
using SpreadByBasis = std::array<double, 3>;
constexpr SpreadByBasis gemm_spreads{0.4, 0.15, 0};
constexpr SpreadByBasis collective_spreads{0.5, 0.35, 0};

/// The share of the spread between sources that remains once a user has timed one row of the kernel, or more.
constexpr double left_after_one_row = 0.8;
constexpr double left_after_two_rows = 0.6;

/// Even where there is next to nothing to hide, a schedule can cost something.
constexpr double least_stake = 0.1;

Coverage coverage_of_gemm(const Query& query, GemmShape shape) {
  return {.op = "gemm",
          .schedule = "serial",
          .system = query.system->name,
          .dtype = name_of(gemm_family(query.dtype)),
          .ranges = {{"m", {shape.m, shape.m}}, {"n", {shape.n, shape.n}}, {"k", {shape.k, shape.k}}}};
}

Coverage coverage_of_ranks(const Query& query, const std::string& op, const std::string& schedule) {
  const Placement placement = query.placement;
  Coverage coverage{
      .op = op,
      .schedule = schedule,
      .algorithm = name_of(query.algorithm),
      .system = query.system->name,
      .ranges = {{"ranks", {placement.ranks, placement.ranks}}, {"nodes", {placement.nodes(), placement.nodes()}}},
      .rank_counts = {placement.ranks}};
  if (placement.nodes() > 1) coverage.ranges["ranks a node"] = {placement.ranks_on(0), placement.ranks_on(0)};
  return coverage;
}

Coverage coverage_of_call(const Query& query, const CollectiveCall& call) {
  Coverage coverage = coverage_of_ranks(query, name_of(call.collective), "serial");
  // AITER's plain kernels are vLLM's.
  if (const AiterPath path = aiter_path(*query.system, call);
      query.algorithm == Algorithm::aiter && !path.write_mode && path.scale_block == 0 && !call.aiter.staged)
    coverage.algorithm = name_of(path.algorithm());
  coverage.ranges["bytes"] = {std::llround(call.bytes), std::llround(call.bytes)};
  return coverage;
}

/// How a point lies outside a measured range.
struct Distance {
  std::vector<std::string> sizes;  ///< "m 100000, measured 1 to 32768"
  double doublings = 0;            ///< How far outside the furthest size lies.
  bool is_inside = true;           ///< Whether every size is within its range, with no slack.
};

Distance distance_of(const Coverage& point, const Coverage& measured) {
  Distance distance;
  for (const auto& [name, own] : point.ranges) {
    if (name == "ranks a node" && !measured.ranges.contains(name)) continue;
    const int64_t slack = name.starts_with("ranks") || name == "nodes" ? 1 : near_factor;
    const auto [least, most] =
        measured.ranges.contains(name) ? measured.ranges.at(name) : std::pair<int64_t, int64_t>{};
    distance.is_inside &= own.first >= least && own.first <= most;
    if (own.first * slack >= least && own.first / slack <= most) continue;
    const auto text = [is_size = name == "bytes"](int64_t value) {
      return is_size ? format_bytes(static_cast<double>(value)) : std::to_string(value);
    };
    const std::string range = text(least) + (least == most ? "" : " to " + text(most));
    distance.sizes.push_back(fmt::format("{} {}, measured {}", name, text(own.first),
                                         measured.ranges.contains(name) ? range : "only at its default"));
    const auto octave = [](int64_t value) { return std::log2(static_cast<double>(std::max<int64_t>(value, 1))); };
    distance.doublings =
        std::max({distance.doublings, octave(least) - octave(own.first), octave(own.first) - octave(most)});
  }
  return distance;
}

/// The support near measurements. Just outside a range, or between its rank counts, the measured spread still holds,
/// though nothing was measured there.
Support near(const Coverage& point, const Coverage& measured, bool is_inside) {
  const bool is_between =
      !measured.rank_counts.empty() && !std::ranges::includes(measured.rank_counts, point.rank_counts);
  return {is_inside && !is_between ? Evidence::validated : Evidence::extrapolated,
          std::max(measured.spread, is_between ? measured.far_spread : 0), measured.speedup_spread};
}

/// The support from the measurements alone. The speed-up's spread is per unit of stake.
Support support_of(const Query& query, const Coverage& point) {
  // The measurements were taken on the unmodified machine, with launches from a graph.
  const bool as_measured = query.settings.empty() && !query.eager && query.placement.stride == 1 && !query.straggler &&
                           query.wave_groups.empty() && query.op->traits(query).is_as_measured;
  std::optional<Support> further;
  Distance outside;
  for (const Coverage& measured : query.system->coverage) {
    // Measurements within one node say nothing about several nodes.
    if (measured.op != point.op || measured.schedule != point.schedule || measured.algorithm != point.algorithm ||
        crosses_nodes(measured) != crosses_nodes(point) || (is_on_one_device(point) && measured.dtype != point.dtype) ||
        is_on_one_device(measured) != is_on_one_device(point)) {
      continue;
    }
    const bool is_own = same_subject(point, measured);
    if (is_own || !further) outside = distance_of(point, measured);
    if (is_own && as_measured && outside.sizes.empty()) return near(point, measured, outside.is_inside);
    const Support widest = further.value_or(Support{.spread = least_extrapolated_spread});
    further = {Evidence::extrapolated, std::max({widest.spread, widening * measured.spread, measured.far_spread}),
               std::max(widest.speedup_spread, widening * measured.speedup_spread)};
  }
  Support support = further.value_or(Support{Evidence::unvalidated, unvalidated_spread});
  if (further && outside.sizes.empty()) return support;
  const std::string subject = join(split(fmt::format("{} {} {}", point.dtype.empty() ? "" : name_of(query.dtype),
                                                     point.op, point.algorithm == "library" ? "" : point.algorithm),
                                         " "),
                                   " ") +
                              (crosses_nodes(point) ? " across nodes" : "");
  if (!further) {
    support.gaps.push_back(
        fmt::format("{} is outside what {} is calibrated on: no measurement stands behind it", subject, point.system));
  } else {
    support.by_distance = spread_a_doubling * std::min(outside.doublings, most_doublings);
    support.spread = std::hypot(support.spread, support.by_distance);
    support.gaps.push_back(
        fmt::format("this {} is outside the calibrated range: {}", subject, join(outside.sizes, "; ")));
  }
  return support;
}

/// Widens the spread according to the weakest basis among the figures that decide the time.
Support with_basis(Support support, const System& system, const std::vector<std::string>& keys,
                   const SpreadByBasis& spread_by_basis) {
  if (support.evidence == Evidence::validated) return support;
  Basis weakest = Basis::measured;
  for (const std::string& key : keys)
    weakest = std::min(weakest, system.basis.contains(key) ? system.basis.at(key) : Basis::datasheet);
  support.spread = std::hypot(support.spread, spread_by_basis.at(static_cast<size_t>(weakest)));
  return support;
}

/// The kernel's anchor, if the user has timed it with the same placement: within a node, or across nodes.
const KernelAnchor* anchor_near(const Query& query, const ScheduleKind& kind, const Coverage& point) {
  const bool is_timed = std::ranges::any_of(query.system->coverage, [&](const Coverage& measured) {
    return measured.op == point.op && measured.schedule == point.schedule &&
           crosses_nodes(measured) == crosses_nodes(point) && measured.system == point.system;
  });
  return is_timed ? anchor_of(query, kind) : nullptr;
}

/// The support of an overlapped schedule. Its interval must hold for someone else's kernel, unless the user has timed
/// their own.
Support fused_support(const Query& query, const ScheduleKind& kind, const Knobs* knobs) {
  const Coverage point = coverage_of(query, kind, knobs);
  Support support = support_of(query, point);
  const KernelAnchor* anchor = anchor_near(query, kind, point);
  if (anchor != nullptr && anchor->rows >= fewest_rows_for_a_spread && support.evidence == Evidence::validated)
    return support;
  if (const auto spread = query.system->source_spreads.find(point.op); spread != query.system->source_spreads.end()) {
    const double widening = widening_by_sources(*query.system, point);
    support.spread = std::hypot(spread->second.time * widening, support.by_distance);
    support.speedup_spread = std::hypot(spread->second.speedup * widening, support.by_distance);
  }
  if (support.speedup_spread == 0) support.speedup_spread = unvalidated_speedup_spread;
  if (anchor == nullptr) return support;
  const double left = anchor->rows > 1 ? left_after_two_rows : left_after_one_row;
  support.spread *= left;
  if (anchor_of(query, query.op->schedules.front()) != nullptr) support.speedup_spread *= left;
  return support;
}

struct Part {
  Support support{Evidence::validated};
  Seconds time{};
};

// A part that the user timed is certain.

Part gemm_part(const Query& query, GemmShape shape) {
  const Seconds time = gemm_cost(*query.system, shape, query.gemm_types()).total();
  if (query.anchors.gemm && query.settings.empty()) return {.time = time};
  const std::string key = fmt::format("gemm.{}.efficiency", name_of(gemm_family(query.dtype)));
  return {with_basis(support_of(query, coverage_of_gemm(query, shape)), *query.system, {key}, gemm_spreads), time};
}

/// Each doubling of a fabric past the measured one may bring another tier of switches, or another choice of the
/// library.
double spread_by_scale(const Query& query, const Coverage& point) {
  if (!crosses_nodes(point)) return 0;
  int64_t most = query.placement.ranks_on(0);
  for (const Coverage& measured : query.system->coverage) {
    if (measured.op == point.op && crosses_nodes(measured) && measured.ranges.contains("ranks"))
      most = std::max(most, measured.ranges.at("ranks").second);
  }
  return spread_a_doubling_of_ranks *
         std::clamp(std::log2(real(query.placement.ranks) / real(most)), 0.0, most_doublings);
}

Part collective_part(const Query& query, const CollectiveCall& call) {
  const Method method = choose_method(*query.system, call, query.algorithm);
  const Seconds time = collective_time(*query.system, call, method);
  if (query.placement.ranks == 1 || (query.anchors.communication && query.settings.empty())) return {.time = time};
  std::vector keys{fmt::format("transfer.{}.efficiency", mover_names.at(static_cast<size_t>(method.mover)))};
  if (query.placement.nodes() > 1) keys.emplace_back("network.bandwidth");
  const Coverage point = coverage_of_call(query, call);
  Support support = with_basis(support_of(query, point), *query.system, keys, collective_spreads);
  support.spread = std::hypot(support.spread, spread_by_scale(query, point));
  return {support, time};
}

/// An op that was never measured is no surer than the library's collective in it, weighted by the collective's share of
/// the time.
Support with_library_call(Support support, const Query& query, const CollectiveCall& call, Times times) {
  const Support exchange = collective_part(query, call).support;
  const double computing = times.serial > Seconds{} ? std::min(times.computation / times.serial, 1.0) : 0;
  support.spread = std::max(support.spread, std::lerp(exchange.spread, support.spread, computing));
  support.gaps.insert(support.gaps.end(), exchange.gaps.begin(), exchange.gaps.end());
  return support;
}

/// Published runs differ in far more than their sizes, so no range of sizes counts as validated. The interval is that
/// of the sources that were left out, and wider on a device that none of them had.
std::optional<Support> training_support(const Query& query, const Traits& traits) {
  const System& system = *query.system;
  const auto spread = system.source_spreads.find(training_spread);
  if (!traits.is_training || spread == system.source_spreads.end()) return std::nullopt;
  const bool has_runs = std::ranges::any_of(system.coverage, [&](const Coverage& measured) {
    return measured.op == query.op->name && measured.algorithm.starts_with("train") &&
           (measured.system == system.name || measured.system == system.calibrated_from);
  });
  const double factor = has_runs ? 1 : widening;
  Support support{Evidence::extrapolated, factor * spread->second.time, factor * spread->second.speedup};
  if (!has_runs) support.gaps.push_back(fmt::format("no training run on {} stands behind this", system.name));
  return support;
}

Support measured_support(const Query& query, const ScheduleKind& kind, Times times) {
  const bool is_serial = &kind == &query.op->schedules.front();
  Support support = is_serial || query.placement.ranks == 1 ? support_of(query, coverage_of(query, kind, times.knobs))
                                                            : fused_support(query, kind, times.knobs);
  // Whoever timed another schedule timed the serial one beside it.
  for (size_t index = 1; is_serial && query.placement.ranks > 1 && index < query.op->schedules.size(); ++index) {
    Coverage point = coverage_of(query, kind, times.knobs);
    point.schedule = query.op->schedules[index].name;
    if (Support other = support_of(query, point); other.evidence > support.evidence) support = std::move(other);
  }
  if (support.evidence == Evidence::unvalidated) {
    support.gaps = {fmt::format(
        "this {} has not been measured as a whole, so it is only as sure as the models of its parts", query.op->name)};
  }
  return support;
}

std::string note_of_profiles(const System& system, const std::vector<std::string>& phases) {
  return fmt::format(
      "{} scales the kernels of {} steps to a profile; other steps, the host and waiting are as modelled", system.name,
      join(phases, " and "));
}

/// A profile is one timing of each part of a step, so it narrows the interval as one row of a kernel does.
Support with_profiles(Support support, const Query& query) {
  const std::vector<std::string> phases = anchored_phases(*query.system);
  if (!query.op->job || phases.empty()) return support;
  if (part_factors_of(query)) {
    if (support.evidence == Evidence::unvalidated) support.gaps.clear();
    support.evidence = Evidence::extrapolated;
    support.spread *= left_after_one_row;
  }
  if (const std::string note = note_of_profiles(*query.system, phases); std::ranges::count(support.gaps, note) == 0)
    support.gaps.push_back(note);
  return support;
}

/// Measurements of steps say nothing of one that runs a user's schedule.
Support with_own_schedule(Support support) {
  return {Evidence::unvalidated, std::max(support.spread, unvalidated_spread),
          std::max(support.speedup_spread, unvalidated_speedup_spread), std::move(support.gaps)};
}

Support composite_support(const Query& query, const ScheduleKind& kind, Times times) {
  const bool is_serial = &kind == &query.op->schedules.front();
  const Traits traits = query.op->traits(query);
  const std::optional<Support> of_training = training_support(query, traits);
  Support support = traits.is_served ? serving_support(query, serving_spread)
                    : of_training    ? *of_training
                                     : measured_support(query, kind, times);
  const std::string key = !traits.deciding_figure.empty() ? traits.deciding_figure
                          : query.multiplies()            ? gemm_correction_key(query.dtype) + ".efficiency"
                                                          : "transfer.simple.efficiency";
  support = with_basis(support, *query.system, {key}, key.starts_with("transfer.") ? collective_spreads : gemm_spreads);
  if (support.evidence == Evidence::unvalidated && traits.library_call)
    support = with_library_call(std::move(support), query, *traits.library_call, times);
  support = with_profiles(std::move(support), query);
  const auto is_own = [&](const auto& choice) { return query.own.find(choice.second) != nullptr; };
  if (!is_serial && std::ranges::any_of(query.choices, is_own)) support = with_own_schedule(std::move(support));
  const bool has_speedup = !is_serial && query.placement.ranks > 1 && times.serial > Seconds{};
  support.speedup_spread = !has_speedup
                               ? 0
                               : stake_of(times.computation, times.serial, times.own, query.placement) *
                                     (support.speedup_spread > 0 ? support.speedup_spread : unvalidated_speedup_spread);
  return query.system->exact ? Support{support.evidence} : support;
}

}  // namespace

Support serving_support(const Query& query, const char* spread_name) {
  const System& system = *query.system;
  if (system.exact) return {};
  const auto spread = system.source_spreads.find(spread_name);
  if (spread == system.source_spreads.end()) {
    return {
        Evidence::unvalidated,
        widening * unvalidated_spread,
        unvalidated_speedup_spread,
        {fmt::format(
            "{} was fitted on too few deployments to give an interval{}", system.name,
            system.basis.contains("engine.request") ? "" : ", and its engine.* figures are 0 unless you set them")}};
  }
  const bool has_runs = std::ranges::any_of(system.coverage, [&](const Coverage& measured) {
    return measured.op == "serve" && (measured.system == system.name || measured.system == system.calibrated_from);
  });
  const double factor = has_runs ? 1 : widening;
  const double speedup = spread->second.speedup > 0 ? spread->second.speedup : unvalidated_speedup_spread;
  Support support{Evidence::extrapolated, factor * spread->second.time, factor * speedup};
  if (!has_runs)
    support.gaps.push_back(fmt::format("no deployment on {} was measured, so the intervals are wider", system.name));
  if (const std::vector<std::string> phases = anchored_phases(system); !phases.empty())
    support.gaps.push_back(note_of_profiles(system, phases));
  return query.op->step_of && !query.own.kinds.empty() ? with_own_schedule(std::move(support)) : support;
}

bool same_subject(const Coverage& a, const Coverage& b) {
  return std::tie(a.op, a.schedule, a.algorithm, a.system, a.dtype) ==
             std::tie(b.op, b.schedule, b.algorithm, b.system, b.dtype) &&
         crosses_nodes(a) == crosses_nodes(b) && is_on_one_device(a) == is_on_one_device(b);
}

double stake_of(Seconds gemm, Seconds serial, Seconds overlapped, Placement placement) {
  const double replaced = placement.nodes() > 1 && serial > Seconds{} ? 1 - gemm / serial : 0;
  const double hideable = 1 - std::max(gemm, serial - gemm) / std::max(serial, overlapped);
  const double claimed = overlapped > Seconds{} ? std::abs(std::log(serial / overlapped)) : 0;
  return std::sqrt(std::max({least_stake, hideable, claimed, replaced}));
}

Coverage coverage_of(const Query& query, const ScheduleKind& kind, const Knobs* knobs) {
  const Parts parts = query.op->parts(query);
  if (parts.gemm && !parts.collective) return coverage_of_gemm(query, *parts.gemm);
  if (parts.collective && !parts.gemm) return coverage_of_call(query, *parts.collective);
  Coverage coverage = coverage_of_ranks(query, query.op->name, kind.name);
  coverage.dtype = name_of(gemm_family(query.dtype));
  if (std::ranges::count(kind.knobs, "algorithm") == 0) coverage.algorithm.clear();
  const Traits traits = query.op->traits(query);
  if (traits.variant) coverage.algorithm = *traits.variant;
  for (const auto* sizes : {&query.sizes, &traits.more_sizes}) {
    for (const auto& [name, size] : *sizes) coverage.ranges[name] = {size, size};
  }
  // The knobs of an op that embeds others name schedules, and a user's may be any word.
  if (query.op->embeds_ops() || query.op->step_of || kind.is_own) return coverage;
  for (const auto& [name, text] : knobs != nullptr ? *knobs : make_schedule(query, kind).program(0, false).knobs) {
    // A tile counts by its area.
    int64_t size = 1;
    for (const std::string& side : split(text.substr(0, text.find(' ')), "x")) size *= std::stoll(side);
    coverage.ranges[name] = {size, size};
  }
  return coverage;
}

Support find_support(const Query& query, const ScheduleKind& kind, Times times) {
  const Parts parts = query.op->parts(query);
  if (parts.is_composite())
    return composite_support(&kind == &query.op->schedules.front() ? baseline_of(query) : query, kind, times);
  const Part gemm = parts.gemm ? gemm_part(query, *parts.gemm) : Part{};
  const Part collective = parts.collective ? collective_part(baseline_of(query), *parts.collective) : Part{};
  // The serial schedule is as sure as its parts, each weighted by its time.
  const Seconds serial = gemm.time + collective.time;
  const double gemm_share = serial > Seconds{} ? gemm.time / serial : 0;
  Support support{std::min(gemm.support.evidence, collective.support.evidence),
                  gemm_share * gemm.support.spread + (1 - gemm_share) * collective.support.spread, 0,
                  gemm.support.gaps};
  support.gaps.insert(support.gaps.end(), collective.support.gaps.begin(), collective.support.gaps.end());

  if (&kind != &query.op->schedules.front() && query.placement.ranks > 1) {
    const Support fused = fused_support(query, kind, times.knobs);
    // The sources' machines had calibrated parts, so their spreads include only the errors of calibrated parts.
    const bool has_known_parts = fused.evidence == Evidence::validated || anchor_of(query, kind) != nullptr ||
                                 (support.evidence != Evidence::unvalidated && support.spread <= fused.spread);
    support.evidence = fused.evidence;
    support.spread = has_known_parts ? fused.spread : std::max(fused.spread, support.spread);
    // An error in either part moves the speed-up by the smaller part's share.
    const double by_parts =
        std::min(gemm_share, 1 - gemm_share) * std::hypot(gemm.support.spread, collective.support.spread);
    support.speedup_spread = std::hypot(stake_of(gemm.time, serial, times.own, query.placement) * fused.speedup_spread,
                                        has_known_parts ? 0 : by_parts);
  }
  return query.system->exact ? Support{support.evidence} : support;
}

}  // namespace fusesim
