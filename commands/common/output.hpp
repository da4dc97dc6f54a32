#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusesim/base/json.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim::commands {

using Rows = std::vector<std::vector<std::string>>;

/// Columns as wide as their cells. `alignment` has '<' or '>' for each.
std::string format_table(const Rows& rows, std::string_view alignment, std::string_view indent = "");

/// Breaks a sentence at spaces to fit a terminal.
std::string wrap(const std::string& text);

/// The start of every JSON document: what it is, and the version of its keys.
Json json_document(std::string_view kind);
std::string json_text(const Json& document);

/// Takes a JSON document piece by piece.
using Write = std::function<void(std::string_view)>;

/// Rounds to the picosecond, so that the last bits of a double do not show.
double json_microseconds(Seconds time);

/// The message is made safe for a terminal, and cut in the middle where it quotes much of a user's file.
std::string message_of(const std::exception& error);

/// Prints them on standard error.
void print_warnings(const std::vector<std::string>& warnings);

}  // namespace fusesim::commands
