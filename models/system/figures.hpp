#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "fusesim/models/hardware/figure.hpp"

namespace fusesim {

const std::vector<Figure>& all_figures();

/// Whether the key of a figure or of a correction belongs to a kind of kernel, as "gemm.bf16" does.
bool is_kernel_key(std::string_view key);

/// Tells a figure's key from a flag where either is allowed: only a key has a dot.
inline bool is_a_key(std::string_view name) { return name.find('.') != std::string_view::npos; }

/// Fails with the nearest keys if there is no such figure.
const Figure& find_figure(std::string_view key);

/// Applies "KEY=VALUE".
void apply_setting(System& system, std::string_view setting);

/// Whether a figure is a datasheet's, which measurements do not change.
bool is_nominal(const System& system, const std::string& key);

const std::string& name_of(Basis basis);
Basis parse_basis(std::string_view name);

}  // namespace fusesim
