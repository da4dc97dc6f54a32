#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace fusesim::replay {

inline constexpr size_t most_chakra_nodes = 4'000'000;  ///< The limit over all ranks.

/// The attribute that stores the peer named by a node's host call, as an index into its group.
inline constexpr const char* peer_in_group = "peer in its group";

struct ChakraNode {
  enum class Type : uint8_t { invalid, metadata, load, store, compute, send, receive, collective };

  uint64_t id = 0;
  std::string name;
  Type type = Type::invalid;
  std::vector<uint64_t> control_dependencies;
  std::vector<uint64_t> data_dependencies;
  uint64_t microseconds = 0;
  std::map<std::string, int64_t> numbers;  ///< The attributes that are integers or booleans.
  std::string group;                       ///< The process group's name; "" for the world group.
  std::string inputs;  ///< The inputs as Python prints them, kept only for nodes that name peers or groups in them.

  int64_t number(const std::string& key, int64_t otherwise) const {
    return numbers.contains(key) ? numbers.at(key) : otherwise;
  }
  bool is_from_pytorch() const { return numbers.contains("rf_id"); }
  bool is_on_the_host() const { return number("is_cpu_op", 0) != 0; }
  /// A host call does not count: it only launches the kernel that communicates.
  bool communicates() const { return type >= Type::send && !is_on_the_host(); }
};

/// Reads one rank's execution trace, plain or gzipped.
std::vector<ChakraNode> read_chakra(const std::string& path);

}  // namespace fusesim::replay
