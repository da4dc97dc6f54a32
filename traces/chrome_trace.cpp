#include "fusesim/traces/chrome_trace.hpp"

#include <fmt/core.h>

#include <iterator>
#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Formats a time from integers, so that rounding cannot make adjacent slices overlap.
std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string args_of(const Timeline& timeline, const Slice& slice) {
  std::string args;
  for (const auto& [key, value] : timeline.details.all(slice.details)) {
    const std::string number = std::to_string(timeline.details.number(slice.details, key, 0));
    args += fmt::format("{}{}:{}", args.empty() ? R"(,"args":{)" : ",", json_string(key),
                        number == value ? number : json_string(value));
  }
  return args.empty() ? args : args + "}";
}

}  // namespace

std::string to_chrome_trace(const Timeline& timeline) {
  std::vector<std::string> simulation;
  simulation.reserve(timeline.simulation.size());
  for (const auto& [key, value] : timeline.simulation)
    simulation.push_back(json_string(key) + ":" + json_string(value));
  std::string text = fmt::format(
      R"({{"fusesim":{{"format":"trace","version":{},"title":{},"world_size":{},"simulation":{{{}}}}},"displayTimeUnit":"ns","traceEvents":[)",
      trace_format_version, json_string(timeline.shareable_title()),
      std::max<int64_t>(timeline.world_size, std::ssize(timeline.ranks)), join(simulation, ","));
  const auto out = std::back_inserter(text);
  const char* separator = "\n";
  // Ids start at 1 and threads are numbered across ranks, since viewers give 0 and tid == pid a meaning.
  size_t thread = timeline.ranks.empty() ? 0 : timeline.ranks.back().rank + 1;
  std::vector<size_t> first_thread;
  for (const RankTimeline& rank : timeline.ranks) {
    const int process = rank.rank + 1;
    fmt::format_to(out, R"({}{{"ph":"M","name":"process_name","pid":{},"tid":0,"args":{{"name":{},"rank":{}}}}})",
                   separator, process, json_string(rank.name), rank.rank);
    separator = ",\n";
    first_thread.push_back(thread + 1);
    for (const Track& track : rank.tracks) {
      fmt::format_to(out, R"({}{{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":{}}}}})", separator,
                     process, ++thread, json_string(track.name));
      for (const Slice& slice : track.slices) {
        fmt::format_to(out, R"({}{{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{}{}}})", separator,
                       slice_kind_names.at(static_cast<size_t>(slice.kind)), json_string(timeline.names[slice.name]),
                       process, thread, microseconds(slice.start_ns), microseconds(slice.duration_ns()),
                       args_of(timeline, slice));
      }
    }
    for (const Counter& counter : rank.counters) {
      for (const auto& [time, value] : counter.samples) {
        fmt::format_to(out, R"({}{{"ph":"C","name":{},"pid":{},"ts":{},"args":{{"value":{:.4g}}}}})", separator,
                       json_string(counter.name), process, microseconds(time), value);
      }
    }
  }

  size_t id = 0;
  for (const Link& link : timeline.links) {
    ++id;
    // A flow event binds to the slice that encloses its time, so each end goes in the middle of its slice.
    for (const auto& [end, phase] : {std::pair{link.from, R"("s")"}, {link.to, R"("f","bp":"e")"}}) {
      fmt::format_to(out, R"({}{{"ph":{},"cat":"dependency","name":"{}","id":{},"pid":{},"tid":{},"ts":{}}})",
                     separator, phase, link_kind_names.at(static_cast<size_t>(link.kind)), id,
                     timeline.ranks[end.rank].rank + 1, first_thread[end.rank] + end.track,
                     microseconds(timeline[end].start_ns + timeline[end].duration_ns() / 2));
    }
  }
  return text + "\n]}\n";
}

}  // namespace fusesim
