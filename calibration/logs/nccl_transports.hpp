#pragma once

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

/// The slow transports that the messages of NCCL_DEBUG=INFO name, by line. lines_of_log drops those messages.
std::map<int, Detour> detours_in(std::string_view text);

}  // namespace fusesim
