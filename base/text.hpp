#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusesim {

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);

/// The trimmed, non-empty pieces between any of `separators`.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string join(std::span<const std::string> words, std::string_view separator = ", ");

/// Lowers the case and turns '_' and ' ' into '-', so that "Ranks per node" and "ranks_per_node" are one name.
std::string canonical_name(std::string_view text);

/// Lowers the case and drops '-', '_' and ' ', so that "AllReduce" and "all-reduce" are one name.
std::string letters_of(std::string_view text);

/// Makes a user's text safe for a terminal: control characters, including non-ASCII ones, become '?'.
std::string printable(std::string_view text);

/// Quotes text for a shell, if it needs quotes.
std::string shell_word(std::string_view text);

/// The valid names that `name` most resembles, best first; empty if none is close.
std::vector<std::string> nearest_names(std::string_view name, std::span<const std::string> valid);

/// Throws an Error that names the unknown `what` and the nearest valid names.
[[noreturn]] void fail_unknown(std::string_view what, std::string_view name, std::span<const std::string> valid);

/// The position of `name` in `valid`, ignoring case and word separators. Calls fail_unknown if it is not there.
size_t index_of_name(std::string_view what, std::string_view name, std::span<const std::string> valid);

/// An FNV-1a hash of several strings, which is the same on every machine.
class Digest {
 public:
  void add(std::string_view text);
  std::string text() const;

 private:
  uint64_t hash_ = 0xcbf29ce484222325;
};

/// Parses yes, no, true, false, 1 or 0.
bool parse_truth(std::string_view text);

}  // namespace fusesim
