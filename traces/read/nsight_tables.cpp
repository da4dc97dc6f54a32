#include "fusesim/traces/read/nsight_tables.hpp"

#include "fusesim/base/error.hpp"

namespace fusesim {

NsightTables::NsightTables(const std::string& source, Timeline& target)
    : path(source), database(source), timeline(target) {
  // The table also holds the job's whole output, as one string.
  constexpr size_t longest_string = size_t{16} << 10U;
  database.scan("StringIds", {"id", "value"}, [&](const SqliteFile::Row& row) {
    if (const auto id = row.integer(0)) strings_.emplace(*id, row.text(1).substr(0, longest_string));
  });
  database.scan("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"}, [&](const SqliteFile::Row& row) {
    const int64_t start = row.integer(0).value_or(0);
    if (start > 0 && static_cast<double>(start) < latest_ns) session_start_ns_ = start;
  });
}

std::string_view NsightTables::string(std::optional<int64_t> id) const {
  const auto found = id ? strings_.find(*id) : strings_.end();
  return found == strings_.end() ? std::string_view() : found->second;
}

std::optional<int64_t> NsightTables::since_1970(std::optional<int64_t> time_ns) const {
  if (!time_ns) return std::nullopt;
  // Times count from the session's start, unless they were exported with --ts-normalize.
  const int64_t time = *time_ns > session_start_ns_ / 2 ? *time_ns : *time_ns + session_start_ns_;
  return time >= 0 && static_cast<double>(time) < latest_ns ? std::optional(time) : std::nullopt;
}

std::optional<Range> NsightTables::time_of(const SqliteFile::Row& row) {
  const std::optional<int64_t> start = since_1970(row.integer(0));
  const std::optional<int64_t> end = since_1970(row.integer(1));
  if (start && end && *start <= *end) return Range{*start, *end};
  ++timeless;
  return std::nullopt;
}

NsightProcess* NsightTables::find_process(std::optional<int64_t> global_id) {
  const auto found = processes.find(global_id.value_or(0) / nsight_ids);
  return found == processes.end() ? nullptr : &found->second;
}

NsightProcess& NsightTables::add_process(std::optional<int64_t> global_id) {
  constexpr size_t most_processes = 10'000;
  const auto [entry, is_new] = processes.try_emplace(global_id.value_or(0) / nsight_ids);
  if (processes.size() > most_processes) fail("{}: it has more than {} processes", path, most_processes);
  if (is_new) entry->second.pid = entry->first % nsight_ids;
  return entry->second;
}

size_t NsightTables::add_thread(NsightProcess& process, TraceThread thread) {
  constexpr size_t most_tracks = 200'000;
  if (++threads_ > most_tracks) fail("{}: it has more than {} threads", path, most_tracks);
  process.file.processes[thread.process];
  process.file.threads.push_back(std::move(thread));
  return process.file.threads.size() - 1;
}

std::vector<Slice>& NsightTables::host_slices(NsightProcess& process, int64_t global_thread) {
  const auto [entry, is_new] = process.host_threads.try_emplace(global_thread);
  if (is_new) {
    const std::string id = std::to_string(global_thread % nsight_ids);
    entry->second = add_thread(process, {std::to_string(process.pid), id, "thread " + id});
  }
  return process.file.threads[entry->second].slices;
}

}  // namespace fusesim
