#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// Finds systems by name or path, and reads each once. A name is looked up in the folder $FUSESIM_SYSTEMS, if that is
/// set, and then among the built-in systems.
class Catalog {
 public:
  std::shared_ptr<const System> load(const std::string& name_or_path);

  /// Makes `name` mean `system`.
  void define(const std::string& name, System system);

  static std::vector<std::string> names();

 private:
  std::map<std::string, std::shared_ptr<const System>> loaded_;
};

}  // namespace fusesim
