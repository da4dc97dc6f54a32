#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fusesim {

/// What limits a piece of work, or a whole schedule.
enum class Bound : uint8_t { compute, memory, link, network, latency, launch };

inline constexpr std::array bound_names{"compute", "memory", "link", "network", "latency", "launch"};

inline const char* name_of(Bound bound) { return bound_names.at(static_cast<size_t>(bound)); }

}  // namespace fusesim
