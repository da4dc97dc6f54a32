#include "fusesim/sim/predict/advice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fusesim/base/watch.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/sim/predict/kernel_anchors.hpp"

namespace fusesim {
namespace {

/// A possible gain below this is not worth a prototype.
constexpr double worthwhile_gain = 0.1;

std::string largest_loss(const Losses& losses) {
  const std::array<std::pair<Seconds, const char*>, 6> causes{{
      {losses.pipeline, "its first and last piece and its smaller messages"},
      {losses.waves, "partial waves and weights read again"},
      {losses.sms, "SMs that communicate"},
      {losses.memory, "contention for memory"},
      {losses.power, "the power that transfers take"},
      {losses.launches, "launches, barriers and latencies"},
  }};
  return std::ranges::max_element(causes, {}, &std::pair<Seconds, const char*>::first)->second;
}

/// The fastest algorithm by the closed forms, and its time. The query's own is kept unless another is clearly faster.
std::pair<Algorithm, Seconds> fastest_algorithm(const Query& query, const CollectiveCall& call) {
  const auto time_with = [&](Algorithm algorithm) { return collective_time(*query.system, call, algorithm); };
  Algorithm best = query.algorithm;
  for (size_t index = 0; index < algorithm_names().size(); ++index) {
    const auto other = static_cast<Algorithm>(index);
    if (!obstacle(*query.system, call, other) && time_with(other) * (1 + clear_gain) < time_with(best)) best = other;
  }
  return {best, time_with(best)};
}

/// A gain that needs no overlap can be had with a far simpler kernel.
std::string source_of_gain(const ScheduleResult& best) {
  const GainSplit split = best.split.value_or(GainSplit{});
  if (split.by_even_work > 1 + clear_gain) {
    return fmt::format(" Even work on all ranks gives {:.2f}x of that, overlap {:.2f}x and its own collective {:.2f}x.",
                       *split.by_even_work, split.by_overlap, split.by_collective);
  }
  if (split.by_collective > std::max(split.by_overlap, 1.0) * (1 + clear_gain)) {
    return fmt::format(" Most of that is a faster collective ({:.2f}x), and overlap gives {:.2f}x.",
                       split.by_collective, split.by_overlap);
  }
  return fmt::format(" Overlap gives {:.2f}x of that, and its own collective {:.2f}x.", split.by_overlap,
                     split.by_collective);
}

/// The fastest schedule that is about as good as the best and that somebody has measured, if there is one.
const ScheduleResult* measured_near(const Prediction& prediction, const ScheduleResult& best) {
  if (best.evidence != Evidence::unvalidated || prediction.query.schedule != nullptr) return nullptr;
  const ScheduleResult* found = nullptr;
  for (const ScheduleResult& other : std::span(prediction.schedules).subspan(1)) {
    const bool will_do = other.evidence != Evidence::unvalidated && other.time < best.time * (1 + clear_gain) &&
                         other.least_speedup() >= 1;
    if (will_do && (found == nullptr || other.time < found->time)) found = &other;
  }
  return found;
}

std::string advice_to_fuse(const Prediction& prediction, const ScheduleResult& best) {
  const ScheduleResult* measured = measured_near(prediction, best);
  const ScheduleResult& advised = measured != nullptr ? *measured : best;
  const Seconds serial = prediction.schedules.front().time;
  std::string text =
      fmt::format("Use {} ({}): it saves {} of {} ({:.2f}x), and is then bound by {}.{}", advised.kind->name,
                  shipped_by(*advised.kind, prediction.query.system->device), format_time(serial - advised.time),
                  format_time(serial), advised.speedup, name_of(advised.bound), source_of_gain(advised));
  if (measured != nullptr)
    return text + fmt::format(" {} is about as fast, but no measurement backs it.", best.kind->name);
  const bool is_sure = best.evidence != Evidence::unvalidated || prediction.query.system->exact;
  return is_sure ? text : text + " No measurement backs this schedule, so time a prototype first.";
}

std::string advice_on_overlap(const Prediction& prediction, const Losses& losses) {
  const ScheduleResult& serial = prediction.schedules.front();
  const ScheduleResult& best = prediction.schedules[losses.schedule];
  const double most = serial.time / prediction.perfect();
  const auto call = prediction.query.op->parts(prediction.query).collective;
  const Query baseline = baseline_of(prediction.query);
  Algorithm algorithm = baseline.algorithm;
  Seconds with_other = serial.time;
  if (call) {
    const KernelAnchor* anchor = anchor_of(baseline, *serial.kind);
    const auto [fastest, time] = fastest_algorithm(baseline, *call);
    algorithm = fastest;
    with_other -= (collective_time(*baseline.system, *call, baseline.algorithm) - time) *
                  (anchor != nullptr ? anchor->factor : 1);
  }
  const bool other_wins =
      algorithm != baseline.algorithm && with_other < std::min(best.time, serial.time / (1 + clear_gain));
  const std::string stay = other_wins ? fmt::format("Stay serial, with --{} {} (about {})",
                                                    prediction.query.baseline ? "baseline" : "algorithm",
                                                    name_of(algorithm), format_time(with_other))
                                      : "Stay serial";
  if (best.least_speedup() < 1 && best.most_speedup() > 1) {
    const bool may_pay = best.speedup > 1 + clear_gain || std::min(best.most_speedup(), most) > 1 + worthwhile_gain;
    return fmt::format("It is too close to call: {} gives {:.2f}x, but anything from {:.2f}x to {:.2f}x is likely. {}.",
                       best.kind->name, best.speedup, best.least_speedup(), best.most_speedup(),
                       other_wins ? stay
                       : may_pay  ? "Time a prototype"
                                  : "Stay serial, since little can be gained");
  }
  if (best.speedup > 1 + clear_gain) {
    if (!other_wins) return advice_to_fuse(prediction, best);
    return fmt::format("{}: {} is slower than that, though it gives {:.2f}x.{}", stay, best.kind->name, best.speedup,
                       source_of_gain(best));
  }
  if (most < 1 + clear_gain) {
    return fmt::format("{}: the {} takes nearly all of the time, so even perfect overlap gives only {:.2f}x.", stay,
                       prediction.gemm > prediction.communication ? "computation" : "communication", most);
  }
  return fmt::format("{}: {} gives {:.2f}x, losing most to {}.", stay, best.kind->name, best.speedup,
                     largest_loss(losses));
}

/// A user's own schedule may well pay, and yet be slower than one that a library ships.
std::string advice_on_rivals(const Prediction& prediction) {
  const ScheduleResult& chosen = prediction.schedules[prediction.chosen];
  const auto overlapped = std::span(prediction.schedules).subspan(1);
  const ScheduleResult& best = *std::ranges::min_element(overlapped, {}, &ScheduleResult::time);
  if (!prediction.query.asks_for_own_schedule() || best.speedup < std::max(chosen.speedup, 1.0) * (1 + clear_gain))
    return "";
  return fmt::format(" But {} ({}) gives {:.2f}x.", best.kind->name,
                     shipped_by(*best.kind, prediction.query.system->device), best.speedup);
}

std::string advice_on_collective(const Prediction& prediction, const CollectiveCall& call) {
  const auto [algorithm, time] = fastest_algorithm(prediction.query, call);
  const char* bound = name_of(prediction.schedules.front().bound);
  if (algorithm == prediction.query.algorithm)
    return fmt::format("It is bound by {}, and no other algorithm is clearly faster.", bound);
  const Query& query = prediction.query;
  if (query.system->library.kind != LibraryKind::nccl &&
      choose_method(*query.system, call, query.algorithm).algorithm == algorithm) {
    return fmt::format(
        "It is bound by {}. A kernel of your own, --algorithm {}, might take {}; no measurement backs that.", bound,
        name_of(algorithm), format_time(time));
  }
  return fmt::format("It is bound by {}; try --algorithm {}, at about {}.", bound, name_of(algorithm),
                     format_time(time));
}

void warn_of_anchor(std::vector<std::string>& warnings, const char* part, double factor) {
  constexpr double suspicious = 1.5;
  if (factor < suspicious && factor > 1 / suspicious) return;
  warnings.push_back(fmt::format(
      "--measured: your {} takes {:.3g} times the model's time; check that it is one rank's, for this shape and system",
      part, factor));
}

void warn_of_idle_knobs(std::vector<std::string>& warnings, const Prediction& prediction) {
  const Query& query = prediction.query;
  const std::array<std::pair<const char*, bool>, 4> knobs{{{"wave-groups", !query.wave_groups.empty()},
                                                           {"chunks", query.chunks.has_value()},
                                                           {"tile", query.tile.has_value()},
                                                           {"sms", query.sms.has_value()}}};
  for (const auto& knob : knobs) {
    const bool used = std::ranges::any_of(prediction.schedules, [&](const ScheduleResult& result) {
      return std::ranges::count(result.kind->knobs, knob.first) > 0;
    });
    if (!knob.second || used) continue;
    warnings.push_back(
        fmt::format("--{} has no effect: {} has no such knob", knob.first, prediction.schedules.back().kind->name));
  }
}

/// A user's fused GEMM may leave out what the shipped ones pay to be called again, and then wins by that.
void warn_of_missing_barriers(std::vector<std::string>& warnings, const Prediction& prediction) {
  const Query& query = prediction.query;
  const Seconds cost = 2 * query.system->overlap.barrier + query.system->device.kernel_latency;
  for (const ScheduleResult& result : prediction.schedules) {
    if (!result.kind->is_own || cost < 0.01 * result.time || !query.op->parts(query).gemm) continue;
    bool reaches_peers = false;
    int barriers = 0;
    for (const Task& task : make_schedule(query, *result.kind).program(0, false).tasks) {
      const auto* transfer = std::get_if<Transfer>(&task.work);
      reaches_peers |= transfer != nullptr && transfer->from != transfer->to && !is_library(transfer->mover);
      barriers += task.label == "barrier" ? 1 : 0;
    }
    if (!reaches_peers || barriers >= 2) continue;
    warnings.push_back(
        fmt::format("{} has {} barrier. The shipped kernels pay two and a reset of their flags, {} here, so that the "
                    "next call may reuse "
                    "their buffers; without those, yours needs double buffers and flags that count on",
                    result.kind->name, barriers == 0 ? "no" : "one", format_time(cost)));
  }
}

}  // namespace

std::string advice_for(const Prediction& prediction) {
  const Parts parts = prediction.query.op->parts(prediction.query);
  const Op& op = *prediction.query.op;
  if (op.layouts && memory_shortage(prediction.query))
    return fmt::format("It does not fit the device; `fusesim tune {}` finds a layout that does.", op.name);
  if (op.layouts && prediction.schedules.size() > 1 && prediction.choices.empty())
    return fmt::format("This layout has nothing to overlap. It is bound by {}.",
                       name_of(prediction.schedules.front().bound));
  if (prediction.losses) return advice_on_overlap(prediction, *prediction.losses) + advice_on_rivals(prediction);
  if (was_cut_short()) return "Run it to its end for advice.";
  if (parts.collective && prediction.query.placement.ranks == 1) return "One rank has nothing to communicate.";
  if (parts.is_composite()) {
    const bool has_others = prediction.query.placement.ranks > 1 && prediction.query.op->schedules.size() > 1;
    return fmt::format("It is bound by {}.{}", name_of(prediction.schedules.front().bound),
                       has_others ? " Leave --schedule out to compare the overlapped schedules with this one." : "");
  }
  if (!parts.gemm) return advice_on_collective(prediction, *parts.collective);
  if (parts.collective) return "Leave --schedule out to compare the overlapped schedules with this one.";
  const double reached = parts.gemm->flops() / prediction.gemm.count();
  return fmt::format("It reaches {:.1f} TFLOP/s, {:.0f}% of the peak, and is bound by {}.", reached / 1e12,
                     100 * reached / prediction.query.system->device.peak(prediction.query.dtype),
                     name_of(prediction.schedules.front().bound));
}

std::vector<std::string> warnings_for(const Prediction& prediction, const AnchorFactors& factors) {
  const Query& query = prediction.query;
  std::vector<std::string> warnings = find_support(query, query.op->schedules.front()).gaps;
  warnings.insert(warnings.begin(), query.warnings.begin(), query.warnings.end());
  warn_of_anchor(warnings, "GEMM", factors.gemm);
  warn_of_anchor(warnings, "collective", factors.communication);
  if (const auto shortage = memory_shortage(query)) warnings.push_back(*shortage);
  warn_of_idle_knobs(warnings, prediction);
  warn_of_missing_barriers(warnings, prediction);
  if (const Placement placement = query.placement; !placement.is_even()) {
    warnings.push_back(
        fmt::format("the last node holds only {} of {} ranks, and rings and trees cross it over as few NICs",
                    placement.ranks_on(placement.nodes() - 1), placement.ranks_per_node));
  }
  if (query.op->warnings) std::ranges::move(query.op->warnings(query), std::back_inserter(warnings));
  const Parts parts = query.op->parts(query);
  if (query.anchors.gemm &&
      query.anchors.gemm->count() * query.plain_system->device.peak(query.dtype) < parts.gemm->flops()) {
    warnings.push_back(fmt::format("--measured: your GEMM is faster than the peak of {} allows", query.system->name));
  }
  return warnings;
}

}  // namespace fusesim
