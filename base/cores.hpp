#pragma once

#include <vector>

namespace fusesim {

/// The cores that this thread may use; empty if they are unknown.
std::vector<int> core_numbers();
int usable_cores();

}  // namespace fusesim
