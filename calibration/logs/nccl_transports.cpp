#include "fusesim/calibration/logs/nccl_transports.hpp"

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// "NET/Socket : Using" is no sign, since old versions print it on any network, for their bootstrap.
std::optional<Detour> detour_of(const std::string& message) {
  const auto has = [&](std::string_view part) { return message.find(part) != std::string::npos; };
  if (has("via net/socket")) return Detour::sockets;
  if (has("using network socket")) return Detour::only_sockets_found;
  if (has("via shm") || has("via direct shared memory")) return Detour::shared_memory;
  // A sender may do without GPUDirect by design, so only the receiver tells.
  if (has("[receive] via net/") && !has("gdrdma")) return Detour::no_gpudirect;
  return std::nullopt;
}

}  // namespace

std::map<int, Detour> detours_in(std::string_view text) {
  std::map<int, Detour> detours;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const size_t mark = line.find("NCCL INFO");
    if (mark == std::string_view::npos) continue;
    if (const auto detour = detour_of(lower_case(line.substr(mark)))) detours[number] = *detour;
  }
  return detours;
}

}  // namespace fusesim
