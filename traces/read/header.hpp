#pragma once

#include <optional>

#include "fusesim/traces/timeline.hpp"

namespace fusesim {

class JsonScanner;

/// The largest time that is accepted. A sum of three such times still fits in int64_t.
inline constexpr double latest_ns = 3e18;

/// What a trace says outside its events.
struct TraceHeader {
  int64_t base_ns = 0;  ///< The origin of the trace's timestamps.
  std::optional<int> rank;
  int world_size = 0;
  std::map<std::string, RankGroup> groups;
  std::string host;
  std::string device;
  double device_bytes = 0;
  int visible_devices = 0;
  bool is_own = false;
  std::string title;
  std::map<std::string, std::string> simulation;
};

/// Reads the value of the top-level member `key`. It is safe to call again on the same member.
void read_header(const std::string& key, JsonScanner& json, TraceHeader& header);

/// Parses a leading rank or count of ranks; nothing if it is missing or out of range.
std::optional<int> count_of_ranks_in(std::string_view text);

}  // namespace fusesim
