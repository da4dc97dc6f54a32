#include "fusesim/sim/replay/chakra_groups.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/replay/workload.hpp"

namespace fusesim::replay {
namespace {

RankGroup ranks_of(const Json& list) {
  RankGroup ranks;
  for (const Json& rank : list) ranks.push_back(static_cast<int>(parse_integer(flag_text(rank), 0, most_ranks)));
  return ranks;
}

/// Returns nothing for JSON that is not a group file. Fails if the file is not JSON.
std::optional<ChakraGroups> read_group_file(const std::string& path) {
  constexpr size_t largest = size_t{16} << 20U;
  const std::string text = read_text_file(path, largest);
  std::optional<ChakraGroups> groups;
  at_place(path, [&] {
    read_json(text, [&](const Json& document) {
      const auto is_ranks = [](const Json& list) {
        return list.is_array() && !list.empty() && list.front().is_number();
      };
      if (!document.is_object() || document.empty() || !std::all_of(document.begin(), document.end(), is_ranks)) return;
      groups.emplace();
      for (const auto& group : document.items())
        (*groups)[group.key() == "0" ? "" : group.key()] = ranks_of(group.value());
    });
  });
  return groups;
}

/// The item at `place` of a list that Python wrote, such as "[[[1, 2]], '<Object>', 1, 0]".
std::string item_of_list(std::string_view list, int place) {
  std::string item;
  int depth = 0;
  for (const char letter : list) {
    depth += letter == '[' ? 1 : letter == ']' ? -1 : 0;
    if (depth == 1 && letter == ',') {
      --place;
    } else if (depth == 1 && place == 0 && letter != ' ') {
      item += letter;
    }
  }
  return item;
}

}  // namespace

bool is_chakra_group_file(const std::string& path) {
  try {
    return lower_case(path).ends_with(".json") && read_group_file(path);
  } catch (const Error&) {
    return false;
  }
}

ChakraGroups groups_beside(const std::string& trace_path, const std::string& named) {
  if (!named.empty()) return read_group_file(named).value_or(ChakraGroups{});
  namespace fs = std::filesystem;
  const fs::path trace = fs::absolute(trace_path);
  std::vector<std::string> others;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(trace.parent_path(), ignored)) {
    if (entry.path().extension() != ".json") continue;
    const std::string stem = entry.path().stem();
    if (trace.filename().string().starts_with(stem + ".") && entry.file_size(ignored) < (size_t{1} << 20U)) {
      if (auto groups = read_group_file(entry.path())) return std::move(*groups);
    } else if (lower_case(stem).find("group") != std::string::npos) {
      others.push_back(entry.path());
    }
  }
  return others.size() == 1 ? read_group_file(others.front()).value_or(ChakraGroups{}) : ChakraGroups{};
}

ChakraGroups groups_listed_in(std::span<const ChakraNode> nodes) {
  ChakraGroups groups;
  for (const ChakraNode& node : nodes) {
    const size_t begin = node.inputs.find("[{");
    const size_t end = node.inputs.rfind("}]");
    if (begin == std::string::npos || end == std::string::npos || node.inputs.find("pg_name") == std::string::npos)
      continue;
    at_place("its list of process groups", [&] {
      read_json(node.inputs.substr(begin, end + 2 - begin), [&](const Json& list) {
        for (const Json& group : list) {
          RankGroup ranks = ranks_of(group.value("ranks", Json::array()));
          // The world group has an empty list of ranks.
          if (ranks.empty()) {
            ranks.resize(
                parse_integer(flag_text(group.value("group_size", group.value("pg_size", Json(0)))), 0, most_ranks));
            std::iota(ranks.begin(), ranks.end(), 0);
          }
          const std::string name = flag_text(group.at("pg_name"));
          if (!ranks.empty()) groups[name == "0" ? "" : name] = std::move(ranks);
        }
      });
    });
  }
  return groups;
}

std::optional<int> peer_in_call(const ChakraNode& kernel, const std::map<uint64_t, const ChakraNode*>& by_id) {
  constexpr int most_levels = 8;
  const ChakraNode* node = &kernel;
  for (int level = 0; level < most_levels; ++level) {
    if (node->name.starts_with("c10d::send") || node->name.starts_with("c10d::recv_")) {
      const std::string third = item_of_list(node->inputs, 2);
      int peer = -1;
      std::from_chars(third.data(), third.data() + third.size(), peer);
      // The third input of recv_any_source is a tag, not a peer.
      return peer < 0 || node->name.starts_with("c10d::recv_any_source") ? std::nullopt : std::optional(peer);
    }
    if (node->control_dependencies.empty() || !by_id.contains(node->control_dependencies.front())) break;
    node = by_id.at(node->control_dependencies.front());
  }
  return std::nullopt;
}

}  // namespace fusesim::replay
