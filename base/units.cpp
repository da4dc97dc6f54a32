#include "fusesim/base/units.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <vector>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

struct Unit {
  std::string name;
  double factor;
};

constexpr double kibi = 1024;

/// The first unit is the one that format_quantity writes.
const std::vector<Unit>& units_of(Quantity quantity) {
  // clang-format off
  static const std::array<std::vector<Unit>, 6> units{{
      {{"", 1}},
      {{"us", 1e-6}, {"ns", 1e-9}, {"\u00b5s", 1e-6}, {"\u03bcs", 1e-6}, {"ms", 1e-3}, {"s", 1}},
      {{"MB", 1e6}, {"B", 1}, {"KB", 1e3}, {"GB", 1e9}, {"TB", 1e12},
       {"KiB", kibi}, {"MiB", kibi * kibi}, {"GiB", kibi * kibi * kibi}, {"TiB", kibi * kibi * kibi * kibi}},
      {{"GB/s", 1e9}, {"B/s", 1}, {"KB/s", 1e3}, {"MB/s", 1e6}, {"TB/s", 1e12},
       {"MiB/s", kibi * kibi}, {"GiB/s", kibi * kibi * kibi}, {"TiB/s", kibi * kibi * kibi * kibi},
       {"b/s", 1.0 / 8}, {"Kb/s", 1e3 / 8}, {"Mb/s", 1e6 / 8}, {"Gb/s", 1e9 / 8}, {"Tb/s", 1e12 / 8},
       {"Mbps", 1e6 / 8}, {"Gbps", 1e9 / 8}, {"Tbps", 1e12 / 8}, {"MBps", 1e6}, {"GBps", 1e9}, {"TBps", 1e12}},
      {{"TFLOP/s", 1e12}, {"FLOP/s", 1}, {"GFLOP/s", 1e9}, {"PFLOP/s", 1e15},
       {"GFLOPS", 1e9}, {"TFLOPS", 1e12}, {"PFLOPS", 1e15}},
      {{"W", 1}, {"kW", 1e3}},
  }};
  // clang-format on
  return units.at(static_cast<size_t>(quantity));
}

/// Letter case is ignored unless it tells bits from bytes.
double unit_factor(std::string_view name, Quantity quantity) {
  std::vector<std::string> names;
  std::vector<const Unit*> in_other_case;
  for (const Unit& unit : units_of(quantity)) {
    if (unit.name == name) return unit.factor;
    if (lower_case(unit.name) == lower_case(name)) in_other_case.push_back(&unit);
    names.push_back(unit.name);
  }
  if (in_other_case.size() == 1) return in_other_case[0]->factor;
  if (in_other_case.empty()) fail_unknown("unit", name, names);
  fail("the unit '{}' could be bytes or bits: write {} or {}", name, in_other_case[0]->name, in_other_case[1]->name);
}

/// The leading number, and what follows it.
std::pair<double, std::string_view> leading_number(std::string_view text) {
  std::string_view digits = trim(text);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  double value = 0;
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (status == std::errc::result_out_of_range) fail("'{}' is out of range", printable(text));
  if (status != std::errc() || !std::isfinite(value)) fail("'{}' is not a number", printable(text));
  return {value, trim(digits.substr(end - digits.data()))};
}

int64_t to_integer(double value, std::string_view text, int64_t least, int64_t most) {
  if (value < 0 && least >= 0) fail("{} is negative; the least is {}", text, least);
  if (value < static_cast<double>(least)) fail("{} is too small; the least is {}", text, least);
  if (value > static_cast<double>(most)) fail("{} is too large; the limit is {}", text, most);
  if (std::abs(value - std::round(value)) > 1e-6) fail("{} is not a whole number", text);
  return std::llround(value);
}

}  // namespace

double parse_number(std::string_view text) {
  const auto [value, rest] = leading_number(text);
  if (!rest.empty()) fail("'{}' is not a plain number", printable(text));
  return value;
}

int64_t parse_integer(std::string_view text, int64_t least, int64_t most) {
  return to_integer(parse_number(text), text, least, most);
}

double parse_quantity(std::string_view text, Quantity quantity) {
  if (quantity == Quantity::number) return parse_number(text);
  const auto [value, unit] = leading_number(text);
  if (!unit.empty()) return value * unit_factor(unit, quantity);
  if (quantity == Quantity::size || value == 0) return value;
  fail("'{}' needs a unit, such as {}", printable(trim(text)), units_of(quantity).front().name);
}

int64_t parse_bytes(std::string_view text, int64_t most) {
  return to_integer(parse_quantity(text, Quantity::size), text, 0, most);
}

std::string format_quantity(double value, Quantity quantity) {
  const Unit& unit = units_of(quantity).front();
  return fmt::format("{:.6g}{}", value / unit.factor, unit.name);
}

std::string format_time(Seconds time) {
  const double microseconds = in_microseconds(time);
  if (std::abs(microseconds) >= 1e7) return fmt::format("{:.2f} s", time.count());
  if (std::abs(microseconds) >= 1e4) return fmt::format("{:.2f} ms", microseconds / 1e3);
  return fmt::format("{:.1f} us", microseconds);
}

std::string format_nanoseconds(int64_t time) { return format_time(std::chrono::nanoseconds(time)); }

std::string format_bytes(double bytes) {
  constexpr std::array names{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= kibi && unit + 1 < names.size(); ++unit) bytes /= kibi;
  return fmt::format("{:.4g} {}", bytes, names.at(unit));
}

}  // namespace fusesim
