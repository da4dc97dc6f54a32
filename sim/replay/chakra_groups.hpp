#pragma once

#include <optional>
#include <span>

#include "fusesim/sim/replay/chakra_file.hpp"
#include "fusesim/traces/timeline.hpp"

// Reads process groups and peers from Chakra files, in the forms that different tools write them.

namespace fusesim::replay {

/// The ranks of each group, by its name in ChakraNode.
using ChakraGroups = std::map<std::string, RankGroup>;

/// Reads ASTRA-sim's group file, such as {"1": [0, 1]}: the file `named` if given, or else one beside the trace. STAGE
/// gives that file the same stem as the traces.
ChakraGroups groups_beside(const std::string& trace_path, const std::string& named);

/// Reads the groups from the node in which PyTorch lists its process groups.
ChakraGroups groups_listed_in(std::span<const ChakraNode> nodes);

/// The peer of a PyTorch send or receive, as an index into its group. Only the host call above the kernel names it.
std::optional<int> peer_in_call(const ChakraNode& kernel, const std::map<uint64_t, const ChakraNode*>& by_id);

}  // namespace fusesim::replay
