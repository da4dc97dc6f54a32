#include "fusesim/calibration/logs/launcher_tags.hpp"

#include <algorithm>
#include <cctype>

namespace fusesim {
namespace {

constexpr size_t absent = std::string::npos;

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }

/// Replaces a tag with a space, since a tag may directly follow a number.
void blank(std::string& line, size_t at, size_t length) { line.replace(at, length, " "); }

void remove_decoration(std::string& line) {
  for (size_t at = 0; (at = line.find("\x1b[", at)) != absent;)
    line.erase(at, std::min(line.find('m', at), line.size()) - at + 1);
  // Text that was pasted from a web page has non-breaking spaces.
  for (size_t at = 0; (at = line.find("\u00a0", at)) != absent;) line[at] = line[at + 1] = ' ';
  for (const std::string_view tag : {"<stdout>:", "<stderr>:"}) {
    for (size_t at = 0; (at = line.find(tag)) != absent;) {
      const size_t start = std::min(line.rfind('[', at), at);
      blank(line, start, at + tag.size() - start);
    }
  }
}

/// What the tags of all ranks have in common.
std::string without_digits(std::string text) {
  std::erase_if(text, is_digit);
  return text;
}

/// Removes the bracketed tags that differ from `tag` only in their digits, and any colon after them.
void remove_brackets(std::string& line, const std::string& tag) {
  const std::string pattern = without_digits(tag);
  for (size_t open = 0, close = 0; (close = line.find(']', open)) != absent; ++open) {
    const size_t start = line.rfind('[', close);
    const bool is_like =
        start != absent && start >= open && without_digits(line.substr(start, close + 1 - start)) == pattern;
    // NCCL's messages name their device in such brackets, which must stay.
    if (!is_like || (start > 0 && line.compare(close + 1, 6, " nccl ") == 0)) {
      open = close;
      continue;
    }
    blank(line, start, close + (line[close + 1] == ':' ? 2 : 1) - start);
    open = start;
  }
}

/// Removes a bracketed tag from the start of the line. Returns false if there is none.
bool remove_leading_brackets(std::string& line) {
  const size_t close = line.find(']');
  if (!line.starts_with('[') || close == absent || line.rfind('[', close) > 0) return false;
  const std::string tag = line.substr(0, close + 1);
  // DeepEP's tests begin their own lines with these tags.
  if (tag == "[config]" || tag == "[tuning]" || (tag.starts_with("[rank ") && line.find(" bandwidth:") != absent))
    return false;
  // A timestamp never repeats within a line, and looks like a device's address, so only the leading one is removed.
  tag.find(':') == absent ? remove_brackets(line, tag) : blank(line, 0, tag.size() + (line[close + 1] == ':' ? 1 : 0));
  return true;
}

/// Removes a label such as "0: " or "node-3: " from the start of the line. Returns false if there is none.
bool remove_leading_label(std::string& line) {
  const size_t colon = line.find(':');
  if (colon == absent || colon == 0 || line.find_first_of(" \t") < colon) return false;
  const std::string label = line.substr(0, colon + 1);
  const bool is_number = without_digits(label) == ":";
  const char next = line[colon + 1];
  if (is_number ? is_digit(next) : next != ' ' || without_digits(label) == label) return false;
  line.erase(0, label.size());
  // Repeats of the label are removed only in a row of numbers, since other lines may have such words of their own.
  const size_t first = line.find_first_not_of(" \t");
  if (first == absent || !is_digit(line[first])) return true;
  for (size_t at = 0; (at = line.find(label + " ", at)) != absent;) blank(line, at, label.size());
  return true;
}

}  // namespace

std::string without_tags(std::string line) {
  remove_decoration(line);
  // A time, a host and a rank may each have a tag.
  constexpr int most_tags = 4;
  for (int tags = 0; tags < most_tags; ++tags) {
    line.erase(0, line.find_first_not_of(" \t>"));
    if (!remove_leading_brackets(line) && !remove_leading_label(line)) break;
  }
  // A log whose leading tags were cut off may still have tags within its rows.
  if (!line.empty() && is_digit(line.front())) remove_brackets(line, "[0]");
  return line;
}

}  // namespace fusesim
