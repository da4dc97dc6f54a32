#include "fusesim/base/svg.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/html.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim::svg {
namespace {

bool continues_a_letter(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }

/// The width of the letter that begins with this byte of UTF-8, in ems.
double ems_of(char byte) {
  const auto is_in = [&](std::string_view letters) { return letters.find(byte) != std::string_view::npos; };
  if (continues_a_letter(byte)) return 0;
  if (is_in("mwMW%@") || static_cast<unsigned char>(byte) >= 0xe0) return 1;
  if (is_in(" .,:;'-()/fijlrtI")) return 0.36;
  return byte >= 'A' && byte <= 'Z' ? 0.72 : 0.64;
}

}  // namespace

const char* colour_of(size_t number) {
  // The Okabe-Ito palette, which colour-blind readers can tell apart.
  constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c"};
  return colours.at(number % colours.size());
}

double width_of(std::string_view text, double size) {
  double ems = 0;
  for (const char byte : text) ems += ems_of(byte);
  return ems * size;
}

std::string shortened(std::string_view text, double room, double size) {
  // A path that is cut would no longer be recognised, and would keep its folders.
  std::string whole = without_folders(std::string(text));
  if (width_of(whole, size) <= room) return whole;
  const double half = (room / size - 1) / 2;
  size_t head = 0;
  for (double ems = 0; (ems += ems_of(whole[head])) <= half;) ++head;
  size_t tail = whole.size();
  for (double ems = 0; (ems += ems_of(whole[tail - 1])) <= half;) --tail;
  while (tail < whole.size() && continues_a_letter(whole[tail])) ++tail;
  return fmt::format("{}…{}", whole.substr(0, head), whole.substr(tail));
}

std::string text(double x, double y, std::string_view anchor, std::string_view words, std::string_view more) {
  return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}"{}>{}</text>)", x, y, anchor, more,
                     escape_html(words));
}

std::string box(double x, double y, double across, double down, std::string_view fill, double opacity) {
  return fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}" opacity="{}"/>)", x, y,
                     across, down, fill, opacity);
}

Sheet::Sheet(std::string title, std::string_view note, double across)
    : title_(std::move(title)), across_(std::ceil(across)) {
  constexpr double bold_stretch = 1.12;
  add_lines(title_, 15, bold_stretch, R"( font-size="15" font-weight="bold")");
  add_lines(note, small_type, 1, fmt::format(R"( font-size="{}" fill="#555d6b")", small_type));
}

void Sheet::add_lines(std::string_view words, double size, double stretch, std::string_view more) {
  constexpr size_t most_lines = 4;
  const double room = (across_ - 2 * margin) / stretch;
  std::vector<std::string> lines;
  for (const std::string& word : split(without_folders(std::string(words)), " ")) {
    const bool is_full = lines.empty() || width_of(lines.back(), size) + width_of(word, size) + size / 2 > room;
    if (is_full && lines.size() < most_lines) {
      lines.push_back(word);
    } else {
      lines.back().append(" ").append(word);
    }
  }
  for (const std::string& line : lines) {
    foot_ += size + 4;
    body_ += text(margin, foot_, "start", shortened(line, room, size), more);
  }
}

void Sheet::add_legend(const std::vector<LegendEntry>& entries) {
  constexpr double symbol_room = 26;
  constexpr double gap = 14;
  double x = across_;
  for (const LegendEntry& entry : entries) {
    const std::string name = shortened(entry.name, across_ - 2 * margin - symbol_room);
    const double needed = symbol_room + width_of(name);
    if (x + needed > across_ - margin) {
      x = margin;
      foot_ += line_height + 1;
    }
    body_ += fmt::format(R"svg(<g transform="translate({:.0f} {:.0f})">{}</g>)svg", x + 10, foot_ - 4, entry.symbol);
    body_ += text(x + symbol_room, foot_, "start", name);
    x += needed + gap;
  }
}

std::string Sheet::element() const {
  // A page may shrink a figure until its small type is 9 pixels high. One that is still too wide scrolls.
  return fmt::format(
      R"(<svg role="img" aria-label="{0}" width="{1}" height="{2}" viewBox="0 0 {1} {2}" style="min-width:{3:.0f}px" )"
      R"(font-family="Helvetica, Arial, 'DejaVu Sans', sans-serif" font-size="{4}" fill="#1d2330">)"
      R"(<rect width="{1}" height="{2}" fill="#fff"/>{5}</svg>)"
      "\n",
      escape_html(title_), across_, std::ceil(foot_ + margin), std::ceil(across_ * 9 / small_type), type_size, body_);
}

}  // namespace fusesim::svg
