#include "fusesim/models/hardware/figure.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

size_t position_among(std::string_view text, const std::vector<std::string>& choices) {
  if (choices == std::vector<std::string>{"no", "yes"}) return parse_truth(text) ? 1 : 0;
  return index_of_name("value", text, choices);
}

}  // namespace

double Figure::parse(std::string_view text, double current) const {
  const std::string word = lower_case(trim(text));
  if (!choices.empty()) return static_cast<double>(position_among(word, choices));
  if (word == "unlimited" && most == unlimited) return unlimited;
  const bool is_factor = is_a_factor(word);
  const double number = is_factor ? parse_number(word.substr(0, word.size() - 1)) : parse_quantity(text, quantity);
  if (number < 0) fail("{} cannot be negative", key);
  if (number == 0 && least > 0) fail("{} cannot be zero; the least is {}", key, format(least));
  const double value = is_factor ? number * current : number;
  if (value < least) fail("{} is too small for {}; the least is {}", format(value), key, format(least));
  if (value > most) fail("{} is too large for {}; the limit is {}", format(value), key, format(most));
  if (whole && !is_factor && value != std::round(value)) fail("{} must be a whole number", key);
  return value;
}

std::string Figure::format(double value) const {
  if (!choices.empty()) return choices.at(static_cast<size_t>(value));
  return value == unlimited ? "unlimited" : format_quantity(value, quantity);
}

}  // namespace fusesim
