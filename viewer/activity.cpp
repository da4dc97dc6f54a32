#include "fusesim/viewer/activity.hpp"

#include "fusesim/base/text.hpp"

namespace fusesim::viewer {
namespace {

/// The first rule whose pattern is a part of the name decides.
using ActivityRules = std::initializer_list<std::pair<std::string_view, Activity>>;

std::optional<Activity> first_match(std::string_view name, ActivityRules rules) {
  const std::string lower = lower_case(name);
  for (const auto& [pattern, activity] : rules) {
    if (matches(lower, pattern)) return activity;
  }
  return std::nullopt;
}

/// `name` is that of a collective, of a simulated transfer, or of an op.
std::optional<Activity> collective_named(std::string_view name) {
  using enum Activity;
  return first_match(name, {{"all-reduce", all_reduce},
                            {"gemm-ar", all_reduce},
                            {"ar-norm", all_reduce},
                            {"ar-add", all_reduce},
                            {"reduce-scatter", reduce_scatter},
                            {"gemm-rs", reduce_scatter},
                            {"all-gather", all_gather},
                            {"ag-gemm", all_gather},
                            {"gather weights", all_gather},
                            {"all-to-all", all_to_all},
                            {"a2av", all_to_all},
                            {"moe", all_to_all},
                            {"dispatch", all_to_all},
                            {"combine", all_to_all},
                            {"experts", all_to_all},
                            {"send-recv", send_receive},
                            {"next stage", send_receive},
                            {"receive", send_receive}});
}

/// A pass has a detail for each of its parts, which names the micro-batch.
std::optional<Activity> pass_of(const Timeline& timeline, const Slice& slice) {
  using enum Activity;
  for (const auto& [key, pass] :
       ActivityRules{{"backward", backward}, {"forward", forward}, {"weights' gradients", weight_gradients}}) {
    if (!timeline.details.value(slice.details, key).empty()) return pass;
  }
  return std::nullopt;
}

Activity simulated_compute(const Timeline& timeline, const Slice& slice) {
  using enum Activity;
  const std::string& name = timeline.names[slice.name];
  if (matches(name, "experts up") || matches(name, "experts down") || matches(name, "grouped gemm")) return experts;
  if (!timeline.details.value(slice.details, "k").empty()) return gemm;
  // In a model, what stands before a colon is the node that the task is a part of.
  return first_match(name.substr(name.rfind(':') + 1),
                     {{"gemm", gemm}, {"attention", attention}, {"attend", attention}})
      .value_or(other_compute);
}

Activity simulated_communication(const Timeline& timeline, const std::string& name) {
  using enum Activity;
  if (matches(name, "wait")) return wait;
  if (const auto named = collective_named(name)) return *named;
  if (matches(name, "barrier") || matches(name, "flags")) return other_communication;
  // A title begins with the name of its op.
  if (const auto of_op = collective_named(timeline.title.substr(0, timeline.title.find(' ')))) return *of_op;
  return first_match(name, {{"shard", all_gather}, {"gather", all_gather}, {"send", send_receive}})
      .value_or(other_communication);
}

/// A profile's categories are not kept, so a frame is known by its name.
Activity host_frame(const std::string& name) {
  using enum Activity;
  const auto named = first_match(name, {{".py(", python},
                                        {"<built-in", python},
                                        {"nn.module", python},
                                        {"<*>(*): ", python},
                                        {"synchronize", synchronisation}});
  if (named) return *named;
  const auto calls = [&](std::string_view runtime) {
    return name.starts_with(runtime) && name.size() > runtime.size() &&
           std::isupper(static_cast<unsigned char>(name[runtime.size()])) != 0;
  };
  if (calls("cuda") || calls("cu") || calls("hip") || name.starts_with("AscendCL@") || name.ends_with("@launch"))
    return launch;
  const bool is_op = name.find("::") != std::string::npos || name.find("Backward") != std::string::npos ||
                     name.find("queue") != std::string::npos || name.starts_with("aclnn");
  return is_op ? host_op : annotation;
}

Activity activity_by_name(const Timeline& timeline, const Slice& slice, const NamePatterns& patterns) {
  using enum Activity;
  const std::string& name = timeline.names[slice.name];
  const auto known = timeline.classes.find(slice.name);
  const bool is_known = known != timeline.classes.end();
  const bool may_be_a_pass = timeline.is_own && slice.kind != SliceKind::communication;
  if (const auto pass = may_be_a_pass ? pass_of(timeline, slice) : std::nullopt) return *pass;
  switch (slice.kind) {
    case SliceKind::compute:
      if (!is_known) return timeline.is_own ? simulated_compute(timeline, slice) : other_compute;
      if (known->second.computes == "convolution") return gemm;
      return first_match(step_part_of_kernel(name, patterns),
                         {{"gemm", gemm}, {"attention", attention}, {"experts", experts}})
          .value_or(other_compute);
    case SliceKind::communication:
      return is_known ? collective_named(known->second.collective).value_or(other_communication)
                      : simulated_communication(timeline, name);
    case SliceKind::host:
      return timeline.is_own ? launch : host_frame(name);
    case SliceKind::memory:
      return copy;
    case SliceKind::wait:
      return wait;
    default:
      return annotation;
  }
}

}  // namespace

Activity activity_of(State state) {
  using enum Activity;
  return std::array{computing, overlapped, copy, exposed, late_peer, exposed, exposed}.at(static_cast<size_t>(state));
}

Activities::Activities(const Trace& trace, const NamePatterns& patterns) : by_name_(trace.timeline.names.size()) {
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    trace.timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
      std::optional<Activity>& activity = by_name_[slice.name].at(static_cast<size_t>(slice.kind));
      if (!activity) activity = activity_by_name(trace.timeline, slice, patterns);
    });
  }
}

Activity Activities::of(const Trace& trace, SliceId id) const {
  const Slice& slice = trace.timeline[id];
  const Activity by_name = by_name_[slice.name].at(static_cast<size_t>(slice.kind)).value_or(Activity::annotation);
  if (slice.kind != SliceKind::communication || trace.timeline.is_own) return by_name;
  // One kernel of NCCL's serves several collectives, which the call's record tells apart.
  const auto call = trace.collective_of.find(id);
  return call == trace.collective_of.end() ? by_name
                                           : collective_named(trace.collectives[call->second].op).value_or(by_name);
}

}  // namespace fusesim::viewer
