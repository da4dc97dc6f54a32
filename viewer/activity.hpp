#pragma once

#include <optional>

#include "fusesim/traces/analysis/trace.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim::viewer {

/// What a colour stands for. The first five are a rank's states, and the last five are the host's frames.
enum class Activity : uint8_t {
  computing,
  overlapped,
  exposed,
  late_peer,
  idle,
  gemm,
  attention,
  experts,

  other_compute,
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  send_receive,
  other_communication,
  copy,
  wait,
  forward,
  backward,
  weight_gradients,
  annotation,
  python,
  host_op,
  synchronisation,
  launch,
};

inline constexpr size_t activity_count = static_cast<size_t>(Activity::launch) + 1;

/// Whether it is a micro-batch's pass through a stage.
constexpr bool is_a_pass(Activity activity) {
  return activity >= Activity::forward && activity <= Activity::weight_gradients;
}

Activity activity_of(State state);

/// Tells what each slice of a trace does.
class Activities {
 public:
  Activities(const Trace& trace, const NamePatterns& patterns);

  Activity of(const Trace& trace, SliceId id) const;

 private:
  /// By name and kind, since a simulated launch has the name of its kernel.
  std::vector<std::array<std::optional<Activity>, slice_kind_names.size()>> by_name_;
};

}  // namespace fusesim::viewer
