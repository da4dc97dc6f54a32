#pragma once

#include <vector>

namespace fusesim {

/// The cores that this thread may use; none if that is not known.
std::vector<int> core_numbers();
int usable_cores();

}  // namespace fusesim
