#pragma once

#include <functional>
#include <string>

namespace fusesim {

/// Fails unless the name ends in .html, .htm, .svg or .png, in any case, or has no ending. Also fails for a PNG file if
/// the program that draws those is missing.
void require_report_format(const std::string& path);

/// Whether the name asks for a figure, and not for a page.
bool names_a_figure(const std::string& path);

/// Writes what the name's ending asks for: `figure()`, an element from `to_svg`, as SVG or PNG, or else `page()`.
void write_report(const std::string& path, const std::function<std::string()>& page,
                  const std::function<std::string()>& figure);

}  // namespace fusesim
