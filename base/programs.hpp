#pragma once

#include <string>

namespace fusesim {

/// The path of another of fusesim's programs, or of a file that lies with them. Looks in the folder given to
/// look_for_programs_in, then beside the running program, then in the build folder.
std::string sibling_program(const std::string& name);

/// Tells a host process, such as Python, where fusesim's programs are. Call it before any thread starts.
void look_for_programs_in(std::string folder);

// The installed CMake package defines this macro for every target that links to it.
#ifdef FUSESIM_INSTALLED_PROGRAMS
inline const bool knows_installation = (look_for_programs_in(FUSESIM_INSTALLED_PROGRAMS), true);
#endif

}  // namespace fusesim
