#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <set>
#include <utility>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// The processes of one file that make up one rank.
struct Part {
  size_t file = 0;
  std::set<std::string> processes;
  std::optional<int> rank;
  std::string label;
  std::optional<int> device;
};

/// The numbers of "PP rank 1, TP rank 0, compute" or "GPU 3", and the name up to the last of them.
std::pair<std::vector<int>, std::string> place_named_in(const std::string& name) {
  const std::string lower = lower_case(name);
  std::pair<std::vector<int>, std::string> place;
  for (size_t at = 0; at < lower.size(); ++at) {
    for (const std::string_view word : {"rank", "gpu", "device", "stage"}) {
      if (!std::string_view(lower).substr(at).starts_with(word)) continue;
      const size_t digits = std::min(lower.find_first_not_of(" _-:[=", at + word.size()), lower.size());
      int number = 0;
      const auto [end, error] = std::from_chars(lower.data() + digits, lower.data() + lower.size(), number);
      if (error != std::errc()) continue;
      place.first.push_back(number);
      place.second = name.substr(0, end - lower.data() + (*end == ']' ? 1 : 0));
    }
  }
  return place;
}

/// A framework's own trace may hold several ranks in one process, and tell them apart by the names of their threads.
void split_processes(TraceFile& file) {
  std::map<std::string, std::map<std::vector<int>, std::vector<TraceThread*>>> places;
  for (TraceThread& thread : file.threads) {
    std::vector<int> numbers = place_named_in(thread.name).first;
    if (!numbers.empty() && !thread.slices.empty()) places[thread.process][std::move(numbers)].push_back(&thread);
  }
  for (const auto& [id, threads_by_place] : places) {
    if (threads_by_place.size() < 2) continue;
    const std::string name = file.processes[id].name;
    file.processes[id].rank.reset();
    int count = 0;
    for (const auto& [numbers, threads] : threads_by_place) {
      // The first rank keeps the process's id, and so the threads that name no rank.
      const std::string own_id = count == 0 ? id : fmt::format("{}/{:06}", id, count);
      file.processes[own_id].name = (name.empty() ? "" : name + ", ") + place_named_in(threads.front()->name).second;
      for (TraceThread* thread : threads) thread->process = own_id;
      ++count;
    }
  }
}

/// The processes that name their rank, as in a merged file.
std::vector<Part> named_parts(const TraceFile& file, size_t number) {
  std::set<std::string> present;
  for (const TraceThread& thread : file.threads) {
    if (!thread.slices.empty()) present.insert(thread.process);
  }
  std::map<int, Part> by_rank;
  for (const auto& [id, process] : file.processes) {
    if (!process.rank || !present.contains(id)) continue;
    by_rank.try_emplace(*process.rank, Part{number, {}, process.rank, file.is_own ? process.name : ""})
        .first->second.processes.insert(id);
  }
  std::vector<Part> parts;
  parts.reserve(by_rank.size());
  for (auto& [rank, part] : by_rank) parts.push_back(std::move(part));
  return parts;
}

/// One part for each device that has work, for files that say which device each process describes.
std::vector<Part> device_parts(const TraceFile& file, size_t number) {
  std::map<std::pair<int, std::string>, Part> by_device;
  for (const TraceThread& thread : file.threads) {
    const std::optional<TraceDevice>& device = file.processes.at(thread.process).device;
    if (!device || !thread.has_work()) continue;
    by_device[{device->number, device->process}] = {
        number, {}, std::nullopt, fmt::format("{} {}", device->kind, device->number), device->number};
  }
  for (const auto& [id, process] : file.processes) {
    const auto part =
        process.device ? by_device.find({process.device->number, process.device->process}) : by_device.end();
    if (part != by_device.end()) part->second.processes.insert(id);
  }
  std::vector<Part> parts;
  parts.reserve(by_device.size());
  for (auto& [device, part] : by_device) parts.push_back(std::move(part));
  if (parts.size() == 1) parts.front().rank = file.rank ? file.rank : file.rank_in_its_name();
  return parts;
}

std::vector<Part> parts_of(TraceFile& file, size_t number) {
  if (file.is_plain()) split_processes(file);
  std::vector<Part> parts = named_parts(file, number);
  if (parts.empty()) parts = device_parts(file, number);
  std::vector<std::string> working;
  std::set<std::string_view> seen;
  for (const TraceThread& thread : file.threads) {
    if (thread.has_work() && seen.insert(thread.process).second) working.push_back(thread.process);
  }
  // Several working processes mean one program that drives several GPUs, or a framework's trace of several ranks.
  if (parts.empty() && !file.rank && working.size() > 1) {
    std::ranges::sort(working, {},
                      [](const std::string& id) { return std::pair(std::min(id.find('/'), id.size()), id); });
    for (const std::string& id : working) {
      const std::string& name = file.processes[id].name;
      // XLA may put the host's name before the device's.
      const std::string label = file.is_of_xla() ? name.substr(name.find("/device:")) : name;
      parts.push_back(
          {number, {id}, std::nullopt, file.has_known_categories || name.empty() ? "device " + printable(id) : label});
    }
  }
  if (parts.empty()) parts.push_back({number, {}, file.rank ? file.rank : file.rank_in_its_name()});
  std::set<std::string> taken;
  for (const Part& part : parts) taken.insert(part.processes.begin(), part.processes.end());
  for (const auto& [id, process] : file.processes) {
    if (!taken.contains(id)) parts.front().processes.insert(id);
  }
  return parts;
}

/// Sorts the parts by rank. Unless all have distinct ranks, numbers them by device, or else in the order given.
void number_parts(std::vector<Part>& parts, const std::vector<TraceFile>& files, std::vector<std::string>& warnings) {
  std::set<int> ranks;
  for (const Part& part : parts) ranks.insert(part.rank.value_or(-1));
  if (!ranks.contains(-1) && ranks.size() == parts.size()) {
    std::ranges::stable_sort(parts, {}, &Part::rank);
    return;
  }
  const auto seat_of = [&](const Part& part) { return std::pair(files[part.file].host, part.device.value_or(-1)); };
  std::set<std::pair<std::string, int>> seats;
  for (const Part& part : parts) {
    if (part.device) seats.insert(seat_of(part));
  }
  const bool have_own_devices = seats.size() == parts.size();
  if (have_own_devices) std::ranges::sort(parts, {}, seat_of);
  if (files.front().path != files.back().path || (files.size() > 1 && !have_own_devices))
    warnings.push_back(fmt::format("the files do not each name a rank of their own, so they are numbered in {} order",
                                   have_own_devices ? "their devices'" : "their"));
  int next = 0;
  for (Part& part : parts) {
    const std::string name = printable(std::filesystem::path(files[part.file].path).filename().string());
    if (files.size() > 1 && !have_own_devices && !files[part.file].may_name_its_host(name)) part.label = name;
    part.rank = next++;
  }
}

class Assembler {
 public:
  Assembler(TraceFile& file, Timeline& timeline) : file_(file), timeline_(timeline), tracks_(file.threads.size()) {
    for (size_t thread = 0; thread < file.threads.size(); ++thread)
      threads_of_[file.threads[thread].process].push_back(thread);
  }

  void add_rank(const Part& part, int32_t position) {
    RankTimeline& rank = timeline_.ranks[position];
    rank.rank = part.rank.value_or(0);
    rank.groups = file_.groups;
    rank.name = part.label.starts_with("rank ")
                    ? part.label
                    : fmt::format("rank {}{}{}", rank.rank, part.label.empty() ? "" : ": ", part.label);
    std::vector<size_t> threads;
    for (const std::string& id : part.processes) {
      threads.insert(threads.end(), threads_of_[id].begin(), threads_of_[id].end());
      for (auto& [name, counter] : file_.processes[id].counters) {
        std::ranges::stable_sort(counter.samples, {}, &std::pair<int64_t, double>::first);
        rank.counters.push_back(std::move(counter));
      }
    }
    std::ranges::sort(threads, {}, [&](size_t index) {
      const TraceThread& thread = file_.threads[index];
      return std::tuple(thread.process, file_.is_own ? index : thread.id.size(), thread.id);
    });
    // Device tracks come first, then host threads, then annotations.
    for (const size_t thread : threads)
      add_track(
          position, thread, [](const Slice& slice) { return slice.kind != SliceKind::annotation; }, true);
    for (const size_t thread : threads)
      add_track(
          position, thread, [](const Slice& slice) { return slice.kind != SliceKind::annotation; }, false);
    for (const size_t thread : threads)
      add_track(
          position, thread, [](const Slice& /*unused*/) { return true; }, false);
  }

  void bind_flows() {
    std::unordered_map<std::string_view, SliceId> starts;
    for (const FlowEnd& end : file_.flows) {
      if (const auto id = slice_of(end); id && end.is_start) starts[end.id] = *id;
    }
    for (const FlowEnd& end : file_.flows) {
      const auto from = starts.find(end.id);
      const auto to = end.is_start || from == starts.end() ? std::nullopt : slice_of(end);
      if (to && *to != from->second) timeline_.links.push_back({from->second, *to, end.kind});
    }
  }

 private:
  /// Moves the slices of a thread for which `takes` is true to a new track.
  template <typename Takes>
  void add_track(int32_t position, size_t index, const Takes& takes, bool device_only) {
    TraceThread& thread = file_.threads[index];
    const bool on_device = thread.has_work();
    if ((device_only && !on_device) || std::ranges::none_of(thread.slices, takes)) return;
    Track track{.on_device = on_device};
    std::vector<Slice> rest;
    std::ranges::remove_copy_if(thread.slices, std::back_inserter(rest), takes);
    std::erase_if(thread.slices, std::not_fn(takes));
    track.slices = std::exchange(thread.slices, std::move(rest));
    track.name = name_of(thread, track);
    nest(track);
    std::vector<Track>& tracks = timeline_.ranks[position].tracks;
    if (!tracks_[index]) tracks_[index] = SliceId{position, static_cast<int32_t>(tracks.size())};
    tracks.push_back(std::move(track));
  }

  std::string name_of(const TraceThread& thread, const Track& track) {
    const bool annotates = track.slices.front().kind == SliceKind::annotation;
    std::string name = thread.name;
    if (name.empty()) {
      const bool is_number = thread.id.find_first_not_of("-0123456789") == std::string::npos;
      name = printable(!is_number ? thread.id : (track.on_device || annotates ? "stream " : "thread ") + thread.id);
    }
    const std::string& process = file_.processes[thread.process].name;
    if (process == "HCCL" || process == "CANN" || process == "Overlap Analysis") return process + " " + name;
    return annotates ? name + ", annotations" : name;
  }

  std::optional<SliceId> slice_of(const FlowEnd& end) const {
    std::optional<SliceId> id = tracks_[end.thread];
    if (id) id->slice = slice_at(timeline_.track_of(*id), end.time_ns);
    return id && id->slice != no_slice ? id : std::nullopt;
  }

  TraceFile& file_;
  Timeline& timeline_;
  std::map<std::string, std::vector<size_t>> threads_of_;
  std::vector<std::optional<SliceId>> tracks_;  ///< The first track of each thread.
};

}  // namespace

void assemble_ranks(std::vector<TraceFile>& files, Timeline& timeline, std::vector<std::string>& warnings) {
  std::vector<Part> parts;
  for (size_t file = 0; file < files.size(); ++file)
    std::ranges::move(parts_of(files[file], file), std::back_inserter(parts));
  number_parts(parts, files, warnings);
  timeline.ranks.resize(parts.size());
  for (size_t file = 0; file < files.size(); ++file) {
    Assembler assembler(files[file], timeline);
    for (int32_t position = 0; position < std::ssize(parts); ++position) {
      if (parts[position].file == file) assembler.add_rank(parts[position], position);
    }
    assembler.bind_flows();
  }
}

}  // namespace fusesim
