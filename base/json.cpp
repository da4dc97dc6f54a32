#include "fusesim/base/json.hpp"

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {

namespace {

/// A first pass that refuses a document too large to load. Keys have a limit too, because key lookup is linear.
class Limits : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return count(); }
  bool boolean(bool /*unused*/) override { return count(); }
  bool number_integer(number_integer_t /*unused*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*unused*/) override { return count(); }
  bool number_float(number_float_t /*unused*/, const string_t& /*unused*/) override { return count(); }
  bool string(string_t& /*unused*/) override { return count(); }
  bool binary(binary_t& /*unused*/) override { return count(); }
  bool start_object(size_t /*unused*/) override { return enter(); }
  bool start_array(size_t /*unused*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  /// The second pass reports syntax errors.
  bool parse_error(size_t /*unused*/, const std::string& /*unused*/, const Json::exception& /*unused*/) override {
    return false;
  }

  bool key(string_t& /*unused*/) override {
    key_searches_ += keys_.back()++;
    if (key_searches_ > most_key_searches) fail("its objects have too many keys");
    return true;
  }

 private:
  static constexpr size_t deepest = 16;
  static constexpr size_t most_values = 8'000'000;
  static constexpr size_t most_key_searches = 200'000'000;

  /// An object or a list takes as much memory as several numbers.
  bool count(size_t weight = 1) {
    values_ += weight;
    if (values_ > most_values) fail("it holds more values than the limit of {}", most_values);
    return true;
  }

  bool enter() {
    // With the depth bounded here, code that reads the tree need not guard its own recursion.
    if (keys_.size() > deepest) fail("nested deeper than {} levels", deepest);
    keys_.push_back(0);
    return count(2);
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<size_t> keys_;
  size_t values_ = 0;
  size_t key_searches_ = 0;
};

/// Quotes the bare Infinity and NaN that Python writes and JSON forbids. They then fail only if their key is read.
std::string with_quoted_constants(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const std::string_view rest = text.substr(at);
    const bool is_constant = rest.starts_with("NaN") || rest.starts_with("Infinity") || rest.starts_with("-Infinity");
    end = at + 1;
    if (is_constant) end = text.find_first_not_of("NaInfity", end);
    if (rest.starts_with("//")) end = text.find('\n', at);
    if (rest.starts_with("/*")) end = text.find("*/", at);
    for (bool is_open = rest.starts_with('"'); is_open && end < text.size(); end += text[end] == '\\' ? 2 : 1)
      is_open = text[end] != '"';
    end = std::min(end, text.size());
    result.append(is_constant ? 1 : 0, '"').append(text.substr(at, end - at)).append(is_constant ? 1 : 0, '"');
  }
  return result;
}

}  // namespace

void read_json(std::string_view text, const std::function<void(const Json&)>& read) {
  std::string quoted;
  if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos)
    text = quoted = with_quoted_constants(text);
  try {
    Limits limits;
    Json::sax_parse(text, &limits, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
    read(Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}", printable(message.substr(message.find("] ") + 2, 300)));
  }
}

void require_format(const Json& document, std::string_view format, int version) {
  for (const auto& member : document.items()) {
    const std::string key = canonical_name(member.key());
    if (key == "format" && canonical_name(flag_text(member.value())) != format) fail("its format is not {}", format);
    if (key != "version") continue;
    const int64_t given = at_place(key, [&] { return parse_integer(flag_text(member.value()), 1, INT32_MAX); });
    if (given > version) fail("version {} is newer than this fusesim reads ({}); upgrade fusesim", given, version);
  }
}

Json with_known_keys(const Json& object, const std::vector<std::string>& known) {
  if (!object.is_object()) fail("it must be an object with the keys {}", join(known));
  Json result = Json::object();
  for (const auto& [key, value] : object.items()) {
    const std::string& name = known[index_of_name("key", key, known)];
    if (!value.is_null()) result[name] = value;
  }
  return result;
}

std::string flag_text(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (!value.is_string() && !value.is_number()) fail("a value is a number or a text");
  if (value.is_string()) return value.get<std::string>();
  // Tools that have only floats write 8 as 8.0.
  const std::string number = value.dump();
  return number.ends_with(".0") ? number.substr(0, number.size() - 2) : number;
}

}  // namespace fusesim
