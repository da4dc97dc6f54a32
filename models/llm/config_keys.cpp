#include "fusesim/models/llm/config_keys.hpp"

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {

void ConfigKeys::add(const Json& object) {
  if (!object.is_object()) fail("it is no JSON object");
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) values_[lower_case(key)] = &value;
  }
}

const Json* ConfigKeys::find(Keys keys) const {
  if (read != nullptr) read->insert(keys.begin(), keys.end());
  const auto* const key = std::ranges::find_if(keys, [&](const char* each) { return values_.contains(each); });
  return key == keys.end() ? nullptr : values_.at(*key);
}

std::string ConfigKeys::text(Keys keys) const {
  const Json* value = find(keys);
  return value == nullptr ? "" : lower_case(trim(value->is_string() ? value->get<std::string>() : value->dump()));
}

bool ConfigKeys::is(const char* key, bool otherwise) const { return has(key) ? text({key}) == "true" : otherwise; }

int64_t ConfigKeys::count(Keys keys, int64_t otherwise, int64_t most) const {
  return find(keys) == nullptr ? otherwise
                               : at_place(*keys.begin(), [&] { return parse_integer(text(keys), 0, most); });
}

double ConfigKeys::number(Keys keys, double otherwise) const {
  const double value = find(keys) == nullptr ? 0 : at_place(*keys.begin(), [&] { return parse_number(text(keys)); });
  if (value < 0) fail("{}: it must not be negative", *keys.begin());
  return value > 0 ? value : otherwise;
}

int64_t ConfigKeys::entry(const char* key, int index, int64_t otherwise) const {
  const Json* list = find({key});
  if (list == nullptr) return otherwise;
  if (!list->is_array() || index >= std::ssize(*list)) fail("{}: it must be a list with a number for each layer", key);
  return at_place(key, [&] { return parse_integer(flag_text(list->at(index)), 0, widest); });
}

std::vector<std::string> ConfigKeys::unread() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : values_) {
    const bool is_off = value->is_null() || *value == Json(false) || *value == Json(0);
    if (!is_off && (read == nullptr || !read->contains(key))) keys.push_back(key);
  }
  return keys;
}

int64_t ConfigKeys::required(Keys keys, int64_t most) {
  const int64_t value = count(keys, 0, most);
  if (value == 0) missing.emplace_back(*keys.begin());
  return std::max<int64_t>(value, 1);
}

}  // namespace fusesim
