#pragma once

#include <string>

namespace fusesim {

/// The path of another of fusesim's programs: in the folder that was named below, or else beside the running program,
/// or else where the build put it.
std::string sibling_program(const std::string& name);

/// For a process that is not one of fusesim's. Call it before any thread starts.
void look_for_programs_in(std::string folder);

// The installed CMake package defines this for all that link to it.
#ifdef FUSESIM_INSTALLED_PROGRAMS
inline const bool knows_installation = (look_for_programs_in(FUSESIM_INSTALLED_PROGRAMS), true);
#endif

}  // namespace fusesim
