#include "fusesim/commands/common/output.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"

namespace fusesim::commands {

std::string format_table(const Rows& rows, std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += (alignment[column] == '>' ? padding + row[column] : row[column] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string wrap(const std::string& text) {
  constexpr size_t width = 110;
  std::vector<std::string> lines(1);
  for (const std::string& word : split(text, " ")) {
    if (!lines.back().empty() && lines.back().size() + word.size() >= width) lines.emplace_back();
    lines.back() += (lines.back().empty() ? "" : " ") + word;
  }
  return join(lines, "\n") + "\n";
}

Json json_document(std::string_view kind) { return {{"format", fmt::format("fusesim-{}", kind)}, {"version", 1}}; }

std::string json_text(const Json& document) {
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

double json_microseconds(Seconds time) { return std::round(in_microseconds(time) * 1e6) / 1e6 + 0.0; }

std::string message_of(const std::exception& error) {
  constexpr size_t kept = 600;
  const std::string_view text = error.what();
  if (text.size() <= 2 * kept) return printable(text);
  return printable(fmt::format("{} ... {}", text.substr(0, kept), text.substr(text.size() - kept)));
}

void print_warnings(const std::vector<std::string>& warnings) {
  // The warnings must follow the answer, even when both streams go to one file.
  std::fflush(stdout);
  for (const std::string& warning : warnings) fmt::print(stderr, "warning: {}\n", printable(warning));
}

}  // namespace fusesim::commands
