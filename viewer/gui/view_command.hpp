#pragma once

#include "fusesim/commands/common/command.hpp"

namespace fusesim::commands {

Command view_command();

}  // namespace fusesim::commands
