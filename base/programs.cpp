#include "fusesim/base/programs.hpp"

#include <filesystem>

namespace fusesim {
namespace {

std::string& named_folder() {
  static std::string folder;
  return folder;
}

}  // namespace

void look_for_programs_in(std::string folder) { named_folder() = std::move(folder); }

std::string sibling_program(const std::string& name) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path own_folder = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const fs::path& folder : {fs::path(named_folder()), own_folder, fs::path(FUSESIM_BUILT_PROGRAMS)}) {
    if (!folder.empty() && fs::exists(folder / name, ignored)) return folder / name;
  }
  return (named_folder().empty() ? own_folder : fs::path(named_folder())) / name;
}

}  // namespace fusesim
