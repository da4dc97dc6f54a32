#include "fusesim/traces/read/header.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/chrome_trace.hpp"
#include "fusesim/traces/read/json_scanner.hpp"

namespace fusesim {
namespace {

/// Ignores a malformed part of the header, since a trace is usable without it.
void read_if_valid(std::string_view text, const std::function<void(const Json&)>& read) {
  try {
    read_json(text, read);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

void read_devices(const Json& devices, TraceHeader& header) {
  header.device = printable(devices.at(0).value("name", ""));
  header.visible_devices = static_cast<int>(devices.size());
  header.device_bytes = devices.at(0).value("totalGlobalMem", 0.0);
}

void read_groups(const Json& groups, TraceHeader& header) {
  for (const Json& group : groups) {
    // Groups on gloo launch no kernels.
    if (group.value("backend_config", "").ends_with("gloo")) continue;
    RankGroup ranks;
    for (const Json& rank : group.at("ranks")) {
      if (const auto number = count_of_ranks_in(flag_text(rank))) ranks.push_back(*number);
    }
    header.groups[flag_text(group.at("pg_name"))] = std::move(ranks);
  }
}

void read_job(std::string_view key, std::string_view value, TraceHeader& header) {
  if (key == "rank") header.rank = count_of_ranks_in(value);
  if (key == "world_size") header.world_size = count_of_ranks_in(value).value_or(0);
  if (key == "pg_config") read_if_valid(value, [&](const Json& groups) { read_groups(groups, header); });
  if (!header.is_own) return;
  if (key == "title") header.title = printable(value);
  if (key == "simulation") read_if_valid(value, [&](const Json& facts) { facts.get_to(header.simulation); });
  if (key == "version" && count_of_ranks_in(value) > trace_format_version)
    fail("version {} of its trace format is newer than this fusesim reads; upgrade fusesim", printable(value));
}

}  // namespace

void read_header(const std::string& key, JsonScanner& json, TraceHeader& header) {
  std::string scratch;
  if ((key == "distributedInfo" || key == "fusesim") && json.take('{')) {
    header.is_own |= key == "fusesim";
    for (std::string_view inner; json.next_key(inner);) read_job(inner, json.value(scratch), header);
    return;
  }
  const std::string_view value = json.value(scratch);
  if (key == "baseTimeNanoseconds") std::from_chars(value.data(), value.data() + value.size(), header.base_ns);
  if (header.base_ns < 0 || static_cast<double>(header.base_ns) > latest_ns) header.base_ns = 0;
  if (key == "host_name") header.host = value;
  if (key == "deviceProperties") read_if_valid(value, [&](const Json& devices) { read_devices(devices, header); });
}

std::optional<int> count_of_ranks_in(std::string_view text) {
  constexpr int most = 1 << 20;
  int count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count >= 0 && count < most ? std::optional(count) : std::nullopt;
}

}  // namespace fusesim
