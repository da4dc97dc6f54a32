#pragma once

#include "fusesim/base/programs.hpp"

namespace fusesim {

/// The `main` of the program fusesim. A user's own `main` may register schedule functions and then call this. `run`,
/// `bench` and `view` give this process to another program, which does not know those functions.
int run_fusesim(int count, char** words);

}  // namespace fusesim
