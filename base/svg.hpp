#pragma once

#include <string>
#include <string_view>
#include <vector>

// What all figures share: their size, colours, text, heading and legend.

namespace fusesim::svg {

/// At this width and size of type, a figure stays legible on a phone and in one column of a paper.
inline constexpr double width = 500;
inline constexpr double type_size = 13;
inline constexpr double small_type = 12;
inline constexpr double line_height = 17;
inline constexpr double margin = 10;

const char* colour_of(size_t number);

/// An estimate for DejaVu Sans, the widest of the fonts that a reader may get.
double width_of(std::string_view text, double size = type_size);

/// The text, without its middle if it is wider than `room`.
std::string shortened(std::string_view text, double room, double size = type_size);

/// A text element. `more` holds further attributes, each after a space.
std::string text(double x, double y, std::string_view anchor, std::string_view words, std::string_view more = "");

std::string box(double x, double y, double across, double down, std::string_view fill, double opacity = 1);

struct LegendEntry {
  std::string name;
  std::string symbol;  ///< Elements within 20 by 12, around the origin.
};

/// A figure that grows downwards.
class Sheet {
 public:
  /// Begins with the title and the note, broken into lines.
  Sheet(std::string title, std::string_view note, double across = width);

  /// Where the free space begins.
  double foot() const { return foot_; }
  void add(std::string_view elements) { body_ += elements; }
  void advance_to(double foot) { foot_ = foot; }
  void add_legend(const std::vector<LegendEntry>& entries);

  std::string element() const;

 private:
  void add_lines(std::string_view words, double size, double stretch, std::string_view more);

  std::string title_;
  double across_;
  double foot_ = margin / 2;
  std::string body_;
};

}  // namespace fusesim::svg
