#pragma once

#include "fusesim/sim/replay/chakra_groups.hpp"

// Matches the nodes of different ranks that form one message or one collective.

namespace fusesim::replay {

/// The nodes of all ranks, rank after rank. Each rank's nodes are in topological order.
struct ChakraJob {
  std::vector<ChakraNode> nodes;
  std::vector<int> rank_of;
  std::vector<std::vector<size_t>> dependencies;
  std::map<int, ChakraGroups> groups;  ///< The listed groups of each rank that has a file.
  bool lacks_dependencies = false;

  /// Fails if two nodes have one id.
  void add_rank(int rank, std::vector<ChakraNode> rank_nodes, const ChakraGroups& listed_beside);
  std::string describe(size_t node) const;
};

/// A send and its receive. An end is missing if its rank has no file, or if no peer is named.
struct ChakraMessage {
  std::optional<size_t> send;
  std::optional<size_t> receive;
};

struct ChakraCollective {
  std::vector<size_t> members;
  RankGroup group;  ///< The whole group, including ranks that have no file.
};

/// Both functions fail on an unmatched node, and name it.
std::vector<ChakraMessage> match_messages(const ChakraJob& job);
std::vector<ChakraCollective> match_collectives(const ChakraJob& job);

}  // namespace fusesim::replay
