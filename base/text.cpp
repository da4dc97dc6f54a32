#include "fusesim/base/text.hpp"

#include <algorithm>
#include <numeric>

#include "fusesim/base/error.hpp"

namespace fusesim {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  constexpr std::string_view no_break_space = "\u00a0";
  while (true) {
    const size_t before = text.size();
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    text = text.substr(0, text.find_last_not_of(blanks) + 1);
    if (text.starts_with(no_break_space)) text.remove_prefix(no_break_space.size());
    if (text.ends_with(no_break_space)) text.remove_suffix(no_break_space.size());
    if (text.size() == before) return text;
  }
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string join(std::span<const std::string> words, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) result += separator;
    result += words[i];
  }
  return result;
}

std::string canonical_name(std::string_view text) {
  std::string name = lower_case(trim(text));
  std::ranges::replace_if(
      name, [](char letter) { return letter == '_' || letter == ' '; }, '-');
  return name;
}

std::string letters_of(std::string_view text) {
  std::string name = canonical_name(text);
  // A leading '-' is a sign, not a word separator, so it stays.
  if (!name.empty()) name.erase(std::remove(name.begin() + 1, name.end(), '-'), name.end());
  return name;
}

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    // The C1 controls, U+0080 to U+009F, can begin escape sequences too.
    const bool is_wide = code >= 0x80 && code < 0xa0 && result.ends_with('\xc2');
    if (is_wide) result.pop_back();
    result += is_wide || code < 0x20 || code == 0x7f ? '?' : letter;
  }
  return result;
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("-_.,:/=+%@").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

std::vector<std::string> nearest_names(std::string_view name, std::span<const std::string> valid) {
  constexpr size_t longest_name = 80;
  constexpr size_t most_suggestions = 3;
  const std::string wanted = canonical_name(name.substr(0, longest_name));
  std::vector<std::pair<size_t, std::string>> close;
  for (const std::string& candidate : valid) {
    const std::string known = canonical_name(candidate);
    const bool is_part = wanted.size() >= 3 && known.find(wanted) != std::string::npos;
    const size_t distance = is_part && known != wanted ? 1 : edit_distance(wanted, known);
    if (distance <= std::max<size_t>(2, wanted.size() / 3)) close.emplace_back(distance, candidate);
  }
  std::ranges::stable_sort(close, {}, &std::pair<size_t, std::string>::first);
  std::vector<std::string> names;
  for (const auto& [distance, candidate] : close) {
    if (names.size() < most_suggestions && distance <= close.front().first + 1) names.push_back(candidate);
  }
  return names;
}

void fail_unknown(std::string_view what, std::string_view name, std::span<const std::string> valid) {
  constexpr size_t most_listed = 24;
  std::string message = fmt::format("unknown {} '{}'.", what, printable(name.substr(0, 80)));
  const auto nearest = nearest_names(name, valid);
  if (!nearest.empty()) message += fmt::format(" Did you mean {}?", join(nearest, " or "));
  if (valid.size() <= most_listed) {
    message += fmt::format(" Valid: {}", join(valid));
  } else if (nearest.empty()) {
    message += fmt::format(" Valid: {}, ...", join(valid.first(most_listed)));
  }
  throw Error(message);
}

size_t index_of_name(std::string_view what, std::string_view name, std::span<const std::string> valid) {
  if (const auto exact = std::ranges::find(valid, name); exact != valid.end()) return exact - valid.begin();
  const auto found = std::ranges::find(valid, letters_of(name), letters_of);
  if (found == valid.end()) fail_unknown(what, name, valid);
  return found - valid.begin();
}

void Digest::add(std::string_view text) {
  constexpr uint64_t prime = 0x100000001b3;
  for (const char letter : text) hash_ = (hash_ ^ static_cast<unsigned char>(letter)) * prime;
  hash_ *= prime;
}

std::string Digest::text() const { return fmt::format("{:016x}", hash_); }

bool parse_truth(std::string_view text) {
  static const std::vector<std::string> words{"no", "yes", "false", "true", "0", "1"};
  return index_of_name("value", text, words) % 2 == 1;
}

}  // namespace fusesim
