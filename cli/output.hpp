#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusesim/base/json.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim::cli {

using Rows = std::vector<std::vector<std::string>>;

/// Columns as wide as their cells. `alignment` has '<' or '>' for each.
std::string format_table(const Rows& rows, std::string_view alignment, std::string_view indent = "");

/// Breaks a sentence at spaces to fit a terminal.
std::string wrap(const std::string& text);

/// The start of every JSON document: what it is, and the version of its keys.
Json json_document(std::string_view kind);
void print_json(const Json& document);
/// A piece of the JSON document.
void print_answer(std::string_view text);

/// Returns the JSON that `action` prints on this thread, which then does not reach standard output.
std::string capture_answer(const std::function<void()>& action);

/// To the picosecond, so that the last bits of a double do not show.
double json_microseconds(Seconds time);

/// Safe for a terminal, and cut in the middle where it quotes much of a user's file.
std::string message_of(const std::exception& error);

/// On standard error.
void print_warnings(const std::vector<std::string>& warnings);

}  // namespace fusesim::cli
