#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusesim {

/// Escapes text for an element or a quoted attribute. Pages get shared, so input paths lose their folders.
std::string escape_html(std::string_view text);

/// A self-contained page, with no script and nothing to fetch. Every method but `figures` escapes its text.
class HtmlPage {
 public:
  explicit HtmlPage(std::string_view title);

  void heading(std::string_view text);
  void paragraph(std::string_view text);
  void list(const std::vector<std::string>& items);
  /// The first row is the header. `alignment` has '<' or '>' for each column, or '$' for a command. A table
  /// that is wider than the page scrolls by itself.
  void table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);
  /// Adds plots from to_svg, side by side.
  void figures(const std::vector<std::string>& svgs);

  std::string text() const;

 private:
  std::string title_;
  std::string body_;
};

}  // namespace fusesim
