#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fusesim {

inline constexpr size_t most_points = 1'000'000;

/// Whether the flag takes a tensor's shape, such as 4x512.
inline bool is_a_shape(const std::string& name) { return name == "shape" || name == "valid"; }

/// The values that a list ("2,4,8") or a range ("256:65536:x2", "0:96:8", "1:8") gives to a flag or a key.
std::vector<std::string> expand_values(const std::string& name, const std::string& text);

/// A value's numeric size, if it has one: a factor, a quantity in its base unit, or a shape's elements.
std::optional<double> magnitude_of(const std::string& name, const std::string& value);

}  // namespace fusesim
