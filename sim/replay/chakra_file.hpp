#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace fusesim::replay {

inline constexpr size_t most_chakra_nodes = 4'000'000;  ///< Over all ranks.

struct ChakraNode {
  enum class Type : uint8_t { invalid, metadata, load, store, compute, send, receive, collective };

  uint64_t id = 0;
  std::string name;
  Type type = Type::invalid;
  std::vector<uint64_t> control_dependencies;
  std::vector<uint64_t> data_dependencies;
  uint64_t microseconds = 0;
  std::map<std::string, int64_t> numbers;  ///< The attributes that are integers or booleans.
  std::string group;

  int64_t number(const std::string& key, int64_t otherwise) const {
    return numbers.contains(key) ? numbers.at(key) : otherwise;
  }
};

/// One rank's execution trace, plain or gzipped.
std::vector<ChakraNode> read_chakra(const std::string& path);

}  // namespace fusesim::replay
