#include "fusesim/models/system/devices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/builtin_systems.hpp"
#include "fusesim/models/system/catalog.hpp"

namespace fusesim {
namespace {

struct Board {
  std::vector<std::string> words;
  double gibibytes = 0;
  DeviceSystem is;
};

/// Among boards with the same words, the usual one comes first. The changed figures come from the datasheets.
const std::vector<Board>& known_boards() {
  static const std::vector<std::string> with_40_gb{"device.memory_bandwidth=1555GB/s", "device.memory_size=40GiB"};
  static const DeviceSystem h20_3e{"h20", {"device.memory_bandwidth=4.8TB/s", "device.memory_size=141GiB"}};
  static const std::vector<Board> boards{
      {{"a100"}, 80, {"a100-sxm"}},
      {{"a100"}, 40, {"a100-sxm", with_40_gb}},
      {{"a800"}, 80, {"a800-sxm"}},
      {{"a800"}, 40, {"a800-sxm", with_40_gb}},
      {{"h100"}, 80, {"h100-sxm"}},
      {{"h800"}, 80, {"h800-sxm"}},
      {{"h200"}, 141, {"h200-sxm"}},
      {{"h20", "3e"}, 141, h20_3e},
      {{"h20"}, 96, {"h20"}},
      {{"h20"}, 141, h20_3e},
      {{"b200"}, 180, {"b200-sxm"}},
      {{"b300"}, 270, {"b300-sxm"}},
      {{"gb200"}, 186, {"gb200-nvl72"}},
      {{"gb300"}, 279, {"gb300-nvl72"}},
      {{"l40s"}, 48, {"l40s"}},
      {{"mi300x"}, 192, {"mi300x"}},
      {{"mi325x"}, 256, {"mi300x", {"device.memory_bandwidth=6TB/s", "device.memory_size=256GiB"}}},
      {{"mi308x"}, 192, {"mi308x"}},
      {{"mi355x"}, 288, {"mi355x"}},
      {{"910b"}, 64, {"ascend-910b"}},
      {{"910b1"}, 64, {"ascend-910b"}},
      {{"910b2"}, 64, {"ascend-910b"}},
      {{"910b2c"}, 64, {"ascend-910b"}},
      {{"910b3"}, 64, {"ascend-910b", {"device.flops=295TFLOP/s", "device.sms=20", "device.vector_cores=40"}}},
      {{"910", "93"}, 64, {"ascend-910-93"}},
      {{"910", "9381"}, 64, {"ascend-910-93"}},
      {{"910", "9382"}, 64, {"ascend-910-93"}},
      {{"910", "9391"}, 64, {"ascend-910-93"}},
      {{"910", "9392"}, 64, {"ascend-910-93"}},
      {{"ascend", "950"}, 144, {"ascend-950"}},
      {{"950dt", "9582"}, 144, {"ascend-950"}},
      {{"950dt", "9582"}, 96, {"ascend-950", {"device.memory_size=96GiB"}}}};
  return boards;
}

/// The size in a word such as "40gb"; 0 if there is no such word.
double gibibytes_named_in(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    int size = 0;
    if (std::string_view(std::from_chars(word.c_str(), word.c_str() + word.size(), size).ptr) == "gb") return size;
  }
  return 0;
}

}  // namespace

std::optional<DeviceSystem> system_of_device(std::string_view name, double memory_bytes) {
  std::string text = lower_case(name);
  // PyTorch writes "Ascend910B2", and npu-smi "910B2".
  if (const size_t at = text.find("ascend9"); at != std::string::npos) text.insert(text.find('9', at), " ");
  const std::vector<std::string> words = split(text, " ,-_()[]");
  const auto has = [&](const std::string& word) { return std::ranges::count(words, word) > 0; };
  // These boards have other clocks and wires. "and" joins the names of unlike devices.
  if (has("pcie") || has("nvl") || has("mig") || has("grid") || has("and")) return std::nullopt;
  const double size = memory_bytes > 0 ? memory_bytes / 0x1p30 : gibibytes_named_in(words);
  bool is_of_a_known_family = false;
  for (const Board& board : known_boards()) {
    if (!std::ranges::all_of(board.words, has)) continue;
    is_of_a_known_family = true;
    // The driver and error correction keep some of the memory.
    if (size == 0 || std::abs(size / board.gibibytes - 1) < 0.1) return board.is;
  }
  if (is_of_a_known_family) return std::nullopt;
  for (const std::string& system : Catalog::names()) {
    if (!builtin_system_files().contains(system) && has(system.substr(0, system.find('-'))))
      return DeviceSystem{system};
  }
  return std::nullopt;
}

std::string name_with_memory(const std::string& name, double memory_bytes) {
  if (system_of_device(name) == system_of_device(name, memory_bytes)) return name;
  return fmt::format("{} {:.0f}GB", name, memory_bytes / 0x1p30);
}

}  // namespace fusesim
