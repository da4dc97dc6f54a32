#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {

/// A matrix, as a checkpoint of the language model alone names it: "model.layers.3.mlp.up_proj".
struct ModuleName {
  std::string own;
  std::string fused;  ///< The module that an engine fuses this one into, if any.
};

/// How a checkpoint's lists name modules. A pattern after "re:" is a regular expression in all of them.
enum class Naming : uint8_t {
  whole,  ///< An entry is a module's whole name, as in compressed-tensors.
  parts   ///< An entry is any run of the name's dot-separated parts, with or without wildcards.
};

/// Says which format each module has. The rule that was added first wins.
class ModuleRules {
 public:
  /// Fails if the entry is a pattern that cannot be matched.
  void add(std::string entry, Naming naming, WeightFormat format);

  /// Fails once patterns have taken too long.
  std::optional<WeightFormat> format_of(const ModuleName& name) const;

  /// Whether any rule names a single expert. If not, a layer's first expert stands for all.
  bool tells_experts_apart() const { return tells_experts_apart_; }

 private:
  struct Pattern {
    size_t rule = 0;
    std::function<bool(const std::string& name, double& steps_left)> matches;
  };

  size_t first_plain_rule(const std::string& name) const;

  std::vector<WeightFormat> formats_;  ///< Indexed by rule.
  std::unordered_map<std::string, size_t> whole_names_;
  std::unordered_map<std::string, size_t> parts_;
  std::vector<Pattern> patterns_;
  bool tells_experts_apart_ = false;
  mutable double steps_left_ = 3e8;  ///< The budget for matching, which lasts a few seconds.
};

}  // namespace fusesim
