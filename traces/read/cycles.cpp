#include <algorithm>
#include <filesystem>
#include <set>
#include <span>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// The process that wrote a file. A process id or a rank in the path may mislead: containers reuse ids, and a folder's
/// name may hold a rank.
struct Writer {
  std::string name;
  bool is_sure = false;

  auto operator<=>(const Writer&) const = default;
};

Writer writer_of(const TraceFile& file) {
  std::set<std::string> ranks;
  std::set<std::string> processes;
  for (const TraceThread& thread : file.threads) {
    if (thread.slices.empty()) continue;
    processes.insert(thread.process);
    if (const auto rank = file.processes.at(thread.process).rank) ranks.insert(std::to_string(*rank));
  }
  if (ranks.empty() && file.rank) ranks.insert(std::to_string(*file.rank));
  if (!ranks.empty()) return {"rank " + join(std::vector(ranks.begin(), ranks.end())), true};
  if (const auto rank = file.rank_in_its_name()) return {fmt::format("rank {}", *rank)};
  // XLA writes a file for each host, and names it after the host.
  if (file.is_of_xla()) return {"the host of " + std::filesystem::path(file.path).filename().string(), true};
  return {file.host + " " + join(std::vector(processes.begin(), processes.end()))};
}

struct Recording {
  TraceFile* file;
  Range time;
};

bool is_copy(const Recording& first, const Recording& second) {
  const auto count = [](const TraceThread& thread) { return thread.slices.size(); };
  return first.time == second.time && std::ranges::equal(first.file->threads, second.file->threads, {}, count, count);
}

/// A cycle's last kernels may run into the next one.
bool is_next_cycle(const Recording& first, const Recording& second) {
  return first.file->device == second.file->device && first.file->host == second.file->host &&
         first.file->world_size == second.file->world_size &&
         first.time.overlap(second.time).size() < std::min(first.time.size(), second.time.size()) / 4;
}

/// Removes the time between cycles. Recordings that overlap in time belong to one cycle, and move together.
void close_gaps(const std::vector<Recording>& in_order) {
  int64_t end = in_order.front().time.begin;
  int64_t gaps = 0;
  for (const Recording& each : in_order) {
    gaps += std::max<int64_t>(each.time.begin - end, 0);
    end = std::max(end, each.time.end);
    each.file->shift(-gaps);
  }
}

void append_cycle(TraceFile& whole, TraceFile& cycle) {
  std::map<std::pair<std::string, std::string>, size_t> known;
  for (const TraceThread& thread : whole.threads) known.emplace(std::pair(thread.process, thread.id), known.size());
  std::vector<size_t> new_places;
  for (const TraceThread& thread : cycle.threads) {
    const auto [place, is_new] = known.try_emplace({thread.process, thread.id}, whole.threads.size());
    if (is_new) whole.threads.push_back({thread.process, thread.id, thread.name});
    std::ranges::copy(thread.slices, std::back_inserter(whole.threads[place->second].slices));
    new_places.push_back(place->second);
  }
  const std::string prefix = std::to_string(whole.flows.size()) + " ";
  for (const FlowEnd& end : cycle.flows)
    whole.flows.push_back({prefix + end.id, new_places[end.thread], end.time_ns, end.kind, end.is_start});
  for (const auto& [id, process] : cycle.processes) {
    TraceProcess& same =
        whole.processes.try_emplace(id, TraceProcess{process.name, process.rank, process.label, process.device})
            .first->second;
    for (const auto& [name, counter] : process.counters)
      std::ranges::copy(counter.samples,
                        std::back_inserter(same.counters.try_emplace(name, Counter{name}).first->second.samples));
  }
}

}  // namespace

void join_cycles(std::vector<TraceFile>& files, std::vector<std::string>& warnings) {
  std::vector<Recording> in_order;
  in_order.reserve(files.size());
  for (TraceFile& file : files) in_order.push_back({&file, file.time()});
  std::ranges::stable_sort(in_order, {}, [](const Recording& each) { return each.time.begin; });
  std::map<Writer, std::vector<Recording>> by_writer;
  for (const Recording& each : in_order) {
    // JAX writes a host's trace twice, under two names.
    const auto first_of_its_kind = std::ranges::find_if(in_order, [&](const Recording& other) {
      return &other == &each || (each.file->is_of_xla() && is_copy(other, each));
    });
    const Writer writer = writer_of(*first_of_its_kind->file);
    std::vector<Recording>& cycles = by_writer[writer];
    if (!cycles.empty() && is_copy(cycles.back(), each)) {
      warnings.push_back(fmt::format("{}: it is a copy of {}, and is read once", printable(each.file->path),
                                     printable(cycles.back().file->path)));
      each.file->threads.clear();
    } else if (cycles.empty() || is_next_cycle(cycles.back(), each)) {
      cycles.push_back(each);
    } else if (writer.is_sure) {
      fail("{} and {} are both of {}, and not of one run; name the files of one", cycles.back().file->path,
           each.file->path, printable(writer.name));
    }
  }
  size_t most_cycles = 0;
  for (const auto& [writer, cycles] : by_writer) most_cycles = std::max(most_cycles, cycles.size());
  if (most_cycles > 1) {
    close_gaps(in_order);
    warnings.push_back(fmt::format(
        "the files hold {} cycles of the profiler, which are joined without the time between them", most_cycles));
  }
  for (const auto& [writer, cycles] : by_writer) {
    for (const Recording& later : std::span(cycles).subspan(1)) {
      append_cycle(*cycles.front().file, *later.file);
      later.file->threads.clear();
    }
  }
  std::erase_if(files, [](const TraceFile& file) { return file.threads.empty(); });
}

}  // namespace fusesim
