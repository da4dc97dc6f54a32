#include <algorithm>
#include <set>

#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// The process of the device that runs the work of each correlation id.
using DeviceOfLaunch = std::unordered_map<int64_t, const std::string*>;

/// The device for which a thread launches most; "" if it launches nothing.
std::string device_served_by(const TraceThread& thread, const DeviceOfLaunch& devices, const Details& details) {
  std::map<std::string_view, int64_t> launches;
  for (const Slice& slice : thread.slices) {
    if (const auto device = devices.find(correlation_of(slice, details)); device != devices.end())
      ++launches[*device->second];
  }
  const auto most = std::ranges::max_element(launches, {}, [](const auto& each) { return each.second; });
  return most == launches.end() ? "" : std::string(most->first);
}

}  // namespace

void share_out_host_threads(TraceFile& file, const Timeline& timeline) {
  if (!file.is_of_nsight && !file.is_of_xla()) return;
  std::set<std::string> devices;
  for (const TraceThread& thread : file.threads) {
    if (thread.has_work()) devices.insert(thread.process);
  }
  if (devices.size() < 2) return;
  DeviceOfLaunch device_of_launch;
  std::vector<Slice> steps;
  for (const TraceThread& thread : file.threads) {
    const auto device = devices.find(thread.process);
    for (const Slice& slice : thread.slices) {
      if (is_work(slice.kind)) device_of_launch[correlation_of(slice, timeline.details)] = &*device;
      if (slice.kind == SliceKind::host && timeline.names[slice.name].starts_with(step_prefix)) steps.push_back(slice);
    }
  }
  device_of_launch.erase(-1);
  for (TraceThread& thread : file.threads) {
    if (devices.contains(thread.process)) continue;
    std::string device = device_served_by(thread, device_of_launch, timeline.details);
    if (device.empty()) continue;
    // The thread's number may also be that of a stream.
    thread.id = "thread " + thread.id;
    thread.process = std::move(device);
  }
  constexpr size_t most_copies = 1'000'000;
  if (steps.empty() || steps.size() * devices.size() > most_copies) return;
  for (const std::string& device : devices) file.threads.push_back({device, "steps", "steps", steps});
}

}  // namespace fusesim
