#pragma once

#include "fusesim/commands/common/command.hpp"
#include "fusesim/sim/study/sweep.hpp"

namespace fusesim::commands {

Command sweep_command(const SweepPeers& peers = {});

}  // namespace fusesim::commands
