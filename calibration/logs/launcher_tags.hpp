#pragma once

#include <string>

namespace fusesim {

/// A line in lower case without its colours, a quotation's "> ", and a launcher's tags such as "[0] ",
/// "[1,0]<stdout>:",
/// "[rank0]:", "0: " or "node-3: ". A launcher tags each piece of output, so also within a row.
std::string without_tags(std::string line);

}  // namespace fusesim
