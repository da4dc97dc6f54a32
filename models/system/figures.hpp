#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// One value of a system. Files, --set, `systems` and fitting all reach it through this description.
struct Figure {
  std::string key;
  std::string help;
  Quantity quantity = Quantity::number;
  double least = 0;
  double most = unlimited;
  bool whole = false;
  std::vector<std::string> choices;  ///< If there are any, the value is a position among them.
  std::function<double(const System&)> get;
  std::function<void(System&, double)> set;

  /// Reads a value with its unit, a choice, or a factor on `current` such as "2x", and checks its range.
  double parse(std::string_view text, double current) const;
  std::string format(double value) const;
};

const std::vector<Figure>& all_figures();

/// Where either may stand: a figure's key has a dot, and a flag has none.
inline bool is_a_key(std::string_view name) { return name.find('.') != std::string_view::npos; }

inline bool is_a_factor(std::string_view value) { return value.ends_with('x') || value.ends_with('X'); }

/// Fails with the nearest keys if there is no such figure.
const Figure& find_figure(std::string_view key);

/// Applies "KEY=VALUE".
void apply_setting(System& system, std::string_view setting);

/// Whether a figure is a datasheet's, which measurements do not change.
bool is_nominal(const System& system, const std::string& key);

const std::string& name_of(Basis basis);
Basis parse_basis(std::string_view name);

}  // namespace fusesim
