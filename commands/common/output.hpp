#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusesim/base/json.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim::commands {

using Rows = std::vector<std::vector<std::string>>;

/// Pads each column to its widest cell. `alignment` has a '<' or '>' for each column.
std::string format_table(const Rows& rows, std::string_view alignment, std::string_view indent = "");

/// Breaks a sentence at spaces to fit a terminal.
std::string wrap(const std::string& text);

/// The first keys of every JSON document: its format's name and version.
Json json_document(std::string_view kind);
std::string json_text(const Json& document);

/// A sink that receives a JSON document piece by piece.
using Write = std::function<void(std::string_view)>;

/// Rounds to the picosecond, so that the last bits of a double do not show.
double json_microseconds(Seconds time);

/// The error's message, made safe for a terminal, and cut in the middle if it quotes much of a user's file.
std::string message_of(const std::exception& error);

/// Prints the warnings on standard error.
void print_warnings(const std::vector<std::string>& warnings);

}  // namespace fusesim::commands
