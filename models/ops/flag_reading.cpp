#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {

std::optional<int> parse_count(const Flags& flags, const std::string& name, int least, int most) {
  return parse_flag(flags, name,
                    [&](const std::string& text) { return static_cast<int>(parse_integer(text, least, most)); });
}

std::optional<size_t> parse_choice(const Flags& flags, const std::string& name,
                                   const std::vector<std::string>& choices) {
  return parse_flag(flags, name, [&](const std::string& text) { return index_of_name(name, text, choices); });
}

std::optional<bool> parse_yes_or_no(const Flags& flags, const std::string& name) {
  return parse_flag(flags, name, [](const std::string& text) { return parse_truth(text); });
}

std::optional<WeightFormat> parse_weight_format(const Flags& flags, DType math) {
  // 128 integers share a 16-bit scale, and 32 or 16 floats an 8-bit one.
  constexpr std::array<std::pair<double, double>, 5> bytes{
      {{0.5, 2.0 / 128}, {0.5, 1.0 / 32}, {0.5, 1.0 / 16}, {1, 0}, {1, 0}}};
  const auto place = parse_choice(flags, "weight-dtype", {"int4", "mxfp4", "nvfp4", "int8", "fp8"});
  if (!place) return std::nullopt;
  const WeightFormat format{math, bytes.at(*place).first, bytes.at(*place).second};
  if (format.bytes > size_of(math)) fail("--weight-dtype: it is wider than --dtype {}", name_of(math));
  return format;
}

Tile parse_sides(const std::string& text, int64_t most) {
  const auto sides = split(lower_case(text), "x");
  if (sides.size() != 2) fail("'{}' is not ROWSxCOLUMNS, as in 128x256", printable(text));
  return {parse_integer(sides[0], 1, most), parse_integer(sides[1], 1, most)};
}

void require_sizes(const Query& query) {
  for (const std::string& name : query.op->sizes) {
    if (!query.sizes.contains(name))
      fail("--{} is missing; for example: {} {}", name, query.op->name, query.op->example);
  }
}

void require_dimension(const Query& query, const std::vector<std::string>& sizes) {
  require_sizes(query);
  double product = 1;
  for (const std::string& name : sizes) product *= static_cast<double>(query.sizes.at(name));
  if (product > largest_dimension)
    fail("--{} is too large: a matrix may have 2^31 - 1 rows or columns at most", join(sizes, " x --"));
}

}  // namespace fusesim
