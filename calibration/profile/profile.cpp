#include "fusesim/calibration/profile/profile.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/devices.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim {

Profile read_profile(const std::string& path, NamePatterns patterns) {
  Profile profile{.patterns = std::move(patterns)};
  profile.trace = analyse(read_trace({path}, profile.patterns, profile.warnings));
  const Trace& trace = profile.trace;
  if (trace.timeline.is_own) fail("{}: fusesim wrote this trace, so it is no measurement; give a profiler's", path);
  int64_t longest = 0;
  for (int rank = 0; rank < std::ssize(trace.phases); ++rank) {
    if (const int64_t computing = overlap_in(trace.phases[rank], trace.time).compute_ns(); computing > longest) {
      longest = computing;
      profile.rank = rank;
    }
  }
  if (longest == 0) fail("{}: the trace has no kernel that computes; profile the device's activity too", path);
  return profile;
}

Flags on_device_of(const Profile& profile, Flags flags) {
  if (flags.contains("system")) return flags;
  const Timeline& timeline = profile.trace.timeline;
  const auto known = system_of_device(timeline.device, timeline.device_bytes);
  if (!known && timeline.device.empty()) fail("--profile: it does not name its device; give --system");
  if (!known)
    fail("--profile: no built-in system has its {}; give the nearest as --system", printable(timeline.device));
  flags["system"] = known->system;
  if (!known->settings.empty()) flags["set"] = join(known->settings, " ") + " " + flags["set"];
  return flags;
}

}  // namespace fusesim
