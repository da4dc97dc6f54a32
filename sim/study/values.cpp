#include "fusesim/sim/study/values.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

Quantity quantity_of(const std::string& name) {
  if (is_a_key(name)) return find_figure(name).quantity;
  return name == "bytes" || name == "buffer-size" ? Quantity::size : Quantity::number;
}

double size_of(const std::string& name, const std::string& text) {
  if (is_a_shape(name)) {
    double elements = 1;
    for (const std::string& side : split(text, "xX")) elements *= parse_number(side);
    return elements;
  }
  return is_a_key(name) && is_a_factor(text) ? parse_number(text.substr(0, text.size() - 1))
                                             : parse_quantity(text, quantity_of(name));
}

std::string value_text(double value, Quantity quantity, bool in_factors, bool is_whole) {
  if (in_factors) return fmt::format("{:.6g}x", value);
  if (is_whole || quantity == Quantity::size) return fmt::format("{:.0f}", value);
  return quantity == Quantity::number ? fmt::format("{:.12g}", value) : format_quantity(value, quantity);
}

/// Expands a range that ends in START:END or START:END:STEP. A prefix before a full range is kept, as in zipf:0:1:0.25.
std::vector<std::string> expand_range(const std::string& name, std::vector<std::string> parts) {
  if (parts.size() == 2 && is_a_key(name) && !is_a_factor(parts[0]) && quantity_of(name) != Quantity::number)
    fail("give the range's step too, as in 1us:4us:1us");
  if (parts.size() == 2) parts.emplace_back(is_a_key(name) && is_a_factor(parts[0]) ? "1x" : "1");
  const std::string prefix = parts.size() > 3 ? join(std::span(parts).first(parts.size() - 3), ":") + ":" : "";
  const auto range = std::span(parts).last(3);
  const bool in_factors = is_a_key(name) && is_a_factor(range[0]);
  if (is_a_key(name) && in_factors != is_a_factor(range[1]))
    fail("a range's ends are both factors, or both have a unit");
  const double start = size_of(name, range[0]);
  const double end = size_of(name, range[1]);
  const bool multiplies = std::string_view("xX*").find(range[2].front()) != std::string_view::npos;
  const std::string step_text = range[2].substr(multiplies || range[2].starts_with('+') ? 1 : 0);
  const double step = multiplies ? parse_number(step_text) : size_of(name, step_text);
  if (end < start) fail("a range goes upwards, as in 256:65536:x2");
  if (multiplies ? step <= 1 || start <= 0 : step <= 0)
    fail("a range's step must be above 0; or with a start above 0, a factor above 1, as in 256:65536:x2");
  const double steps = std::floor((multiplies ? std::log(end / start) / std::log(step) : (end - start) / step) + 1e-9);
  if (steps >= most_points)
    fail("this range has {:.0f} values, and the limit is {}; take a larger step", steps + 1, most_points);

  const Quantity quantity = quantity_of(name);
  const bool is_whole =
      !in_factors && (is_a_key(name) ? find_figure(name).whole
                                     : prefix.empty() && start >= 1 && start == std::floor(start) && multiplies);
  std::vector<std::string> values;
  for (int index = 0; index <= static_cast<int>(steps); ++index) {
    const double value = multiplies ? start * std::pow(step, index) : start + step * index;
    values.push_back(prefix + value_text(value, quantity, in_factors, is_whole));
  }
  return values;
}

/// A shape's sides, each a number or a range. An x after a colon begins a range's factor, and any other ends a side.
std::vector<std::string> sides_of_shape(const std::string& text) {
  const std::vector<std::string> parts = split(text, ":");
  // A range between two whole shapes is one of each side.
  if (parts.size() == 3 && parts[2].starts_with('x') && split(parts[2], "x").size() == 1) {
    std::vector<std::string> sides = split(parts[0], "x");
    if (const std::vector<std::string> ends = split(parts[1], "x"); ends.size() == sides.size()) {
      for (size_t side = 0; side < sides.size(); ++side) sides[side] += fmt::format(":{}:{}", ends[side], parts[2]);
      return sides;
    }
  }
  std::vector<std::string> sides(1);
  for (const char letter : text) {
    if (letter == 'x' && !sides.back().ends_with(':')) {
      sides.emplace_back();
    } else {
      sides.back() += letter;
    }
  }
  return sides;
}

/// Every combination of the sides' values. The last side varies fastest.
std::vector<std::string> expand_shapes(const std::string& text) {
  std::vector<std::string> shapes{""};
  for (const std::string& side : sides_of_shape(lower_case(text))) {
    const std::vector<std::string> parts = split(side, ":");
    if (parts.empty() || parts.size() > 3)
      fail("'{}' is no range of shapes, such as 256:4096:x2x8192", printable(text));
    const std::vector<std::string> sizes = parts.size() == 1 ? parts : expand_range("side", parts);
    if (shapes.size() * sizes.size() > most_points) fail("it has more than {} values", most_points);
    std::vector<std::string> longer;
    longer.reserve(shapes.size() * sizes.size());
    for (const std::string& shape : shapes) {
      for (const std::string& size : sizes)
        longer.push_back(fmt::format("{}{}{}", shape, shape.empty() ? "" : "x", size));
    }
    shapes = std::move(longer);
  }
  return shapes;
}

}  // namespace

std::optional<double> magnitude_of(const std::string& name, const std::string& value) {
  try {
    return size_of(name, value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> expand_values(const std::string& name, const std::string& text) {
  // A single value of --measured contains commas.
  if (name == "measured") return {text};
  const FlagInfo& flag = query_flag(name);
  const size_t least_parts = flag.may_hold_colon ? 4 : 2;
  const bool may_be_range = flag.may_hold_colon || !flag.names_an_input();
  std::vector<std::string> values;
  std::set<std::string> seen;
  for (const std::string& item : split(text, ",")) {
    if (item.size() == 3 && item.starts_with('0') && item.find_first_not_of("0123456789") == std::string::npos &&
        !values.empty())
      fail("'{}' reads as a list; write numbers without separators", printable(text));
    const std::vector<std::string> parts = split(item, ":");
    // A path may hold any number of colons.
    std::error_code ignored;
    const bool is_range = parts.size() >= least_parts && may_be_range &&
                          !(flag.names_an_input() && std::filesystem::exists(item, ignored));
    std::vector<std::string> expanded{item};
    if (is_range) expanded = is_a_shape(name) ? expand_shapes(item) : expand_range(name, parts);
    for (std::string& value : expanded) {
      if (seen.insert(value).second) values.push_back(std::move(value));
    }
    if (values.size() > most_points) fail("it has more than {} values", most_points);
  }
  if (values.empty()) fail("it has no value");
  return values;
}

}  // namespace fusesim
