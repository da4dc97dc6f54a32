#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// Reads a system file. If it names a `base`, that is fetched through `load_base` and the file changes it.
System parse_system(std::string_view json, const std::function<System(const std::string&)>& load_base);

/// Writes a self-contained system file, which needs no base.
std::string to_json(const System& system);

}  // namespace fusesim
