#pragma once

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/query.hpp"

// Helpers with which ops read their own flags.

namespace fusesim {

inline constexpr int64_t largest_dimension = (int64_t{1} << 31) - 1;
inline constexpr int most_experts = 8192;
inline constexpr double most_elements = 0x1p48;

/// Calls `parse` on the flag's value if it was given, and blames the flag for any error.
template <typename Parse>
auto parse_flag(const Flags& flags, const std::string& name, const Parse& parse)
    -> std::optional<decltype(parse(name))> {
  const auto found = flags.find(name);
  if (found == flags.end()) return std::nullopt;
  return at_place("--" + name, [&] { return parse(found->second); });
}

std::optional<int> parse_count(const Flags& flags, const std::string& name, int least, int most);
/// The value's place among `choices`.
std::optional<size_t> parse_choice(const Flags& flags, const std::string& name,
                                   const std::vector<std::string>& choices);
/// The enumerator that has the value's place among `names`.
template <typename Enum>
std::optional<Enum> parse_name(const Flags& flags, const std::string& name, std::span<const char* const> names) {
  const auto place = parse_choice(flags, name, {names.begin(), names.end()});
  return place ? std::optional(static_cast<Enum>(*place)) : std::nullopt;
}
std::optional<bool> parse_yes_or_no(const Flags& flags, const std::string& name);

/// The format of --weight-dtype, with its usual scales, for a GEMM in `math`.
std::optional<WeightFormat> parse_weight_format(const Flags& flags, DType math);

/// Parses a tile such as "128x256".
Tile parse_sides(const std::string& text, int64_t most);

/// Fails with the first of the op's sizes that is missing.
void require_sizes(const Query& query);

/// Fails unless the product of these sizes fits one dimension of a matrix.
void require_dimension(const Query& query, const std::vector<std::string>& sizes);

}  // namespace fusesim
