#include "fusesim/base/html.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr std::string_view style = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2330; background: #fff; max-width: 1180px; margin: 2em auto; padding: 0 12px; overflow-wrap: break-word; }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d8dce3; }
p, li { max-width: 60em; overflow-wrap: anywhere; }
.table, figure { max-width: 100%; overflow-x: auto; margin: 0; }
table { border-collapse: collapse; margin: 0.8em 0; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.6em; border-bottom: 1px solid #e6e9ee; text-align: left; }
td:first-child { white-space: pre-wrap; }
.number { text-align: right; white-space: nowrap; }
.command { font-family: ui-monospace, monospace; font-size: 13px; overflow-wrap: anywhere; min-width: 20em; }
.figures { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 12px 40px; }
svg { max-width: 100%; height: auto; }
@media (max-width: 700px) {
  table { width: max-content; font-size: 13px; }
  td { max-width: 25em; }
  .figures { margin: 0 -12px; }
}
)";

/// Replaces what an XML reader would refuse: bytes that are not UTF-8, and the two last code points of the first plane.
std::string as_unicode(const std::string& text) {
  if (std::ranges::all_of(text, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; })) return text;
  std::string valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  for (const std::string_view refused : {"\xef\xbf\xbe", "\xef\xbf\xbf"}) {
    for (size_t at = 0; (at = valid.find(refused, at)) != std::string::npos;) valid.replace(at, refused.size(), "?");
  }
  return valid;
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : as_unicode(printable(without_folders(std::string(text))))) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

HtmlPage::HtmlPage(std::string_view title) : title_(escape_html(title)) {}

void HtmlPage::heading(std::string_view text) { body_ += fmt::format("<h2>{}</h2>\n", escape_html(text)); }

void HtmlPage::paragraph(std::string_view text) { body_ += fmt::format("<p>{}</p>\n", escape_html(text)); }

void HtmlPage::list(const std::vector<std::string>& items) {
  body_ += "<ul>\n";
  for (const std::string& item : items) body_ += fmt::format("<li>{}</li>\n", escape_html(item));
  body_ += "</ul>\n";
}

void HtmlPage::table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  body_ += "<div class=\"table\"><table>\n";
  for (const auto& row : rows) {
    const bool is_header = &row == &rows.front();
    body_ += "<tr>";
    for (size_t column = 0; column < row.size(); ++column) {
      const char side = column < alignment.size() ? alignment[column] : '>';
      const char* kind = side == '>' ? R"( class="number")" : side == '$' && !is_header ? R"( class="command")" : "";
      body_ += fmt::format("<{0}{1}>{2}</{0}>", is_header ? "th" : "td", kind, escape_html(row[column]));
    }
    body_ += "</tr>\n";
  }
  body_ += "</table></div>\n";
}

void HtmlPage::figures(const std::vector<std::string>& svgs) {
  body_ += "<div class=\"figures\">\n";
  for (const std::string& svg : svgs) body_ += fmt::format("<figure>{}</figure>\n", svg);
  body_ += "</div>\n";
}

std::string HtmlPage::text() const {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="fusesim report, version 1">
<title>{0}</title>
<style>{1}</style>
</head>
<body>
<h1>{0}</h1>
{2}</body>
</html>
)",
                     title_, style, body_);
}

}  // namespace fusesim
