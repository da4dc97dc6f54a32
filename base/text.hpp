#pragma once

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

/// Lower case with '-' for '_' and ' ', so that "Ranks per node" and "ranks_per_node" are one name.
std::string canonical_name(std::string_view text);

/// Users' text made safe for a terminal: control characters become '?', also those past ASCII.
std::string printable(std::string_view text);

/// In quotes, unless a shell would take it as it is.
std::string shell_word(std::string_view text);

/// The valid names that `name` most resembles, best first; empty if none is close.
std::vector<std::string> nearest_names(std::string_view name, std::span<const std::string> valid);

/// Throws an Error that names the unknown `what` and the nearest valid names.
[[noreturn]] void fail_unknown(std::string_view what, std::string_view name, std::span<const std::string> valid);

/// The position of `name` among `valid`, in any letter case. Fails as fail_unknown does.
size_t index_of_name(std::string_view what, std::string_view name, std::span<const std::string> valid);

/// Yes or no, also as programs write them: true, false, 1, 0.
bool parse_truth(std::string_view text);

}  // namespace fusesim
