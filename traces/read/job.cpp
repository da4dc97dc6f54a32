#include <algorithm>
#include <set>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// Where a rank ran.
struct Seat {
  std::string host;
  int64_t device = -1;
};

using Seats = std::map<int, Seat>;

Seats seats_of(const std::vector<TraceFile>& files, const Details& details) {
  Seats seats;
  for (const TraceFile& file : files) {
    for (const TraceThread& thread : file.threads) {
      const auto kernel = std::ranges::find_if(
          thread.slices, [](const Slice& slice) { return slice.kind <= SliceKind::communication; });
      const TraceProcess& process = file.processes.at(thread.process);
      std::optional<int> rank = process.rank ? process.rank : file.rank;
      if (!rank && process.device) rank = file.rank_in_its_name();
      if (!rank || kernel == thread.slices.end()) continue;
      const int device = process.device ? process.device->number : count_of_ranks_in(thread.process).value_or(-1);
      seats[*rank] = {file.host, details.number(kernel->details, "device", device)};
    }
  }
  return seats;
}

/// Whether nodes of `count` ranks agree with the host names. Containers may share one name, so a single name fits.
bool fits_host_names(const Seats& seats, int count) {
  std::map<std::string, int> node_of_host;
  std::map<int, std::string> host_of_node;
  bool fits = true;
  for (const auto& [rank, seat] : seats) {
    if (seat.host.empty()) continue;
    fits &= node_of_host.try_emplace(seat.host, rank / count).first->second == rank / count &&
            host_of_node.try_emplace(rank / count, seat.host).first->second == seat.host;
  }
  return fits || node_of_host.size() < 2;
}

// Each by_ function returns the ranks on a node, or 0 if it cannot tell.

/// Only some ranks may be traced, so this picks the usual node size if it fits, and otherwise the largest that does.
int by_host_names(const Seats& seats) {
  constexpr int usual_node = 8;
  constexpr int largest_node = 72;
  if (fits_host_names(seats, usual_node)) return fits_host_names(seats, largest_node + 1) ? 0 : usual_node;
  int count = largest_node;
  while (count > 0 && !fits_host_names(seats, count)) --count;
  return count;
}

bool devices_count_around(const Seats& seats, int64_t count) {
  return std::ranges::all_of(seats, [&](const auto& each) { return each.second.device == each.first % count; });
}

/// Device numbers begin again on each node. Where each rank sees only its own device, they are all 0.
int by_device_numbers(const Seats& seats) {
  for (const auto& [rank, seat] : seats) {
    const auto before = seats.find(rank - 1);
    if (seat.device != 0 || before == seats.end() || before->second.device < 1 || before->second.device > rank)
      continue;
    const auto count = static_cast<int>(before->second.device) + 1;
    return devices_count_around(seats, count) ? count : 0;
  }
  return 0;
}

int by_visible_devices(const Seats& seats, const TraceFile& file) {
  return file.visible_devices > 1 && !seats.empty() && devices_count_around(seats, file.visible_devices)
             ? file.visible_devices
             : 0;
}

/// Files that name no ranks are numbered host by host, so a node has as many ranks as each host has traced devices.
int by_devices_of_hosts(const std::vector<TraceFile>& files) {
  std::map<std::string, std::set<int>> devices;
  for (const TraceFile& file : files) {
    if (!file.is_of_nsight || file.rank || file.host.empty()) return 0;
    for (const auto& [id, process] : file.processes) {
      if (process.device) devices[file.host].insert(process.device->number);
    }
  }
  const size_t count = devices.begin()->second.size();
  const bool are_alike = std::ranges::all_of(devices, [&](const auto& each) { return each.second.size() == count; });
  return devices.size() > 1 && are_alike ? static_cast<int>(count) : 0;
}

int ranks_per_node_of(const std::vector<TraceFile>& files, const Details& details) {
  const TraceFile& first = files.front();
  if (first.is_of_xla() && files.size() > 1)
    return static_cast<int>(std::ranges::count_if(
        first.processes, [](const auto& each) { return each.second.name.find("/device:GPU") != std::string::npos; }));
  if (const int count = by_devices_of_hosts(files); count > 1) return count;
  const Seats seats = seats_of(files, details);
  for (const int count : {by_device_numbers(seats), by_visible_devices(seats, first), by_host_names(seats)}) {
    if (count > 0 && fits_host_names(seats, count)) return count;
  }
  return 0;
}

}  // namespace

void describe_job(const std::vector<TraceFile>& files, Timeline& timeline) {
  std::set<std::string> devices;
  for (const TraceFile& file : files) {
    timeline.world_size = std::max(timeline.world_size, file.world_size);
    timeline.device_bytes = std::max(timeline.device_bytes, file.device_bytes);
    if (!file.device.empty()) devices.insert(file.device);
  }
  timeline.device = join(std::vector(devices.begin(), devices.end()), " and ");
  timeline.is_own = files.front().is_own;
  timeline.title = files.front().title;
  timeline.simulation = files.front().simulation;
  if (!timeline.is_own) timeline.ranks_per_node = ranks_per_node_of(files, timeline.details);
}

}  // namespace fusesim
