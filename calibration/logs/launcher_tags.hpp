#pragma once

#include <string>

namespace fusesim {

/// Strips a lower-case line of colours, a quotation's "> ", and a launcher's tags such as "[0] ", "[1,0]<stdout>:",
/// "[rank0]:", "0: " or "node-3: ". A launcher tags each piece of output, so tags also occur within a row.
std::string without_tags(std::string line);

}  // namespace fusesim
