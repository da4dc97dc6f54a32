#pragma once

#include <vector>

// Round values for an axis. There are at least two, and the first and the last enclose `least` and `most`.

namespace fusesim {

/// Steps of 1, 2 or 5 times a power of ten.
std::vector<double> linear_ticks(double least, double most);

/// Powers of `base`. With base 10, a narrow range gets 1, 2 and 5 times those, and a narrower one equal steps.
std::vector<double> logarithmic_ticks(double least, double most, double base);

}  // namespace fusesim
