#include "fusesim/traces/read/json_scanner.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"

namespace fusesim {
namespace {

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned continuations = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text += static_cast<char>((0xff80U >> continuations) | (code >> (6 * continuations)));
  for (unsigned i = continuations; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
}

constexpr size_t block_size = size_t{1} << 20U;
constexpr size_t longest_value = size_t{64} << 20U;
/// Zeros after the window stop every scan, even one that reads a word at a time.
constexpr size_t padding = 16;

bool is_space(char letter) { return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t'; }

bool is_word_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_';
}

/// An escape that JSON does not have stays as it is, as in "C:\dir".
void unescape(std::string_view raw, std::string& text) {
  constexpr std::string_view escapes = "\"\\/bfnrt";
  constexpr std::string_view meanings = "\"\\/     ";
  const auto unit_at = [&](size_t at) {
    uint32_t unit = 0;
    const bool is_unit = at + 6 <= raw.size() && raw.substr(at, 2) == "\\u" &&
                         std::from_chars(&raw[at + 2], &raw[at + 2] + 4, unit, 16).ptr == &raw[at + 2] + 4;
    return is_unit ? std::max<uint32_t>(unit, ' ') : 0;
  };
  text.clear();
  for (size_t at = 0; at < raw.size(); ++at) {
    if (raw[at] != '\\' || at + 1 == raw.size()) {
      text += raw[at];
    } else if (const size_t escape = escapes.find(raw[at + 1]); escape != std::string_view::npos) {
      text += meanings[escape];
      ++at;
    } else if (uint32_t code = unit_at(at); code != 0) {
      if (code >= 0xd800 && code < 0xdc00 && unit_at(at + 6) >= 0xdc00) {
        at += 6;
        code = 0x10000 + ((code - 0xd800) << 10U) + (unit_at(at) & 0x3ffU);
      }
      append_utf8(text, code);
      at += 5;
    } else {
      text += '\\';
    }
  }
}

}  // namespace

JsonScanner::JsonScanner(const std::string& path)
    : file_(path), window_(padding, '\0'), at_(window_.data()), end_(at_) {
  refill(usual_lookahead);
  const std::string_view start(at_, end_);
  if (start.starts_with("\xef\xbb\xbf")) at_ += 3;
  if (!start.starts_with("\xff\xfe") && !start.starts_with("\xfe\xff")) return;
  constexpr size_t largest_in_utf16 = size_t{1} << 30U;
  window_ = read_text_file(path, largest_in_utf16) + std::string(padding, '\0');
  at_ = window_.data();
  end_ = at_ + window_.size() - padding;
  has_ended_ = true;
}

size_t JsonScanner::longer_lookahead(size_t wanted) {
  if (wanted >= longest_value) throw Malformed{};
  return 4 * wanted;
}

void JsonScanner::refill(size_t wanted) {
  if (has_ended_) return;
  lines_before_ = line() - 1;
  window_.resize(end_ - window_.data());
  window_.erase(0, at_ - window_.data());
  // The next block is unpacked while this one is read.
  const auto read_ahead = [this] {
    check_interruption();
    next_block_ = std::async(std::launch::async, [this] { return file_.read(block_size); });
  };
  if (!next_block_.valid()) read_ahead();
  while (window_.size() < wanted && !has_ended_) {
    const std::string block = next_block_.get();
    window_ += block;
    has_ended_ = block.size() < block_size;
    has_ended_ ? void(fault_ = file_.fault()) : read_ahead();
  }
  window_.append(padding, '\0');
  at_ = window_.data();
  end_ = at_ + window_.size() - padding;
}

int64_t JsonScanner::line() const {
  int64_t count = lines_before_ + 1;
  for (const char* from = window_.data();
       (from = static_cast<const char*>(std::memchr(from, '\n', at_ - from))) != nullptr; ++from)
    ++count;
  return count;
}

const char* JsonScanner::skip_spaces(const char* from) const {
  while (is_space(*from)) {
    ++from;
    // Indentation is most of a pretty-printed trace.
    while (std::memcmp(from, "    ", 4) == 0) from += 4;
  }
  if (from >= end_) throw CutOff{};
  return from;
}

char JsonScanner::peek() {
  at_ = skip_spaces(at_);
  return *at_;
}

std::optional<char> JsonScanner::next_letter() {
  try {
    return whole([&] { return peek(); });
  } catch (const CutOff&) {
    return std::nullopt;
  } catch (const Malformed&) {
    return std::nullopt;
  }
}

bool JsonScanner::take(char letter) {
  if (peek() != letter) return false;
  ++at_;
  return true;
}

void JsonScanner::expect(char letter) {
  if (!take(letter)) throw Malformed{};
}

/// A quote ends a member's value only if the object ends or a key follows.
bool JsonScanner::closes_value(const char* after_quote) const {
  const char* next = skip_spaces(after_quote);
  if (*next != ',') return *next == '}';
  next = skip_spaces(next + 1);
  return *next == '"' || *next == '}';
}

const char* JsonScanner::end_of_string(const char* from, bool is_member, bool& has_escapes) const {
  for (const char* at = from;; ++at) {
    at += std::strcspn(at, "\"\\");
    if (at >= end_) throw CutOff{};
    if (*at == '"' && (is_member ? closes_value(at + 1) : std::strchr(",:]}", *skip_spaces(at + 1)) != nullptr))
      return at;
    if (*at != '\\') continue;
    has_escapes = true;
    // In "C:\dir\", "pid" the backslash does not escape the quote: a key follows, so the string ends here.
    if (is_member && at[1] == '"' && at[2] == ',') {
      const char* key = skip_spaces(at + 3);
      if (*key == '"' && is_word_letter(key[1])) return at + 1;
    }
    ++at;
  }
}

bool JsonScanner::next_key(std::string_view& key) {
  take(',');
  if (take('}')) return false;
  expect('"');
  bool has_escapes = false;
  const char* end = end_of_string(at_, false, has_escapes);
  key = {at_, end};
  at_ = end + 1;
  expect(':');
  return true;
}

std::string_view JsonScanner::nested(std::string& scratch) {
  scratch.clear();
  int depth = 0;
  do {
    const char letter = peek();
    bool has_escapes = false;
    const char* end = letter == '"' ? end_of_string(at_ + 1, false, has_escapes) + 1 : at_ + 1;
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
    letter == '"' ? scratch.append(at_, end) : scratch += letter;
    at_ = end;
  } while (depth > 0);
  return scratch;
}

std::string_view JsonScanner::value(std::string& scratch) {
  const char first = peek();
  if (first == '[' || first == '{') return nested(scratch);
  const char* start = at_;
  if (first != '"') {
    while (static_cast<unsigned char>(*at_) > ' ' && *at_ != ',' && *at_ != '}' && *at_ != ']') ++at_;
    if (at_ >= end_) throw CutOff{};
    return {start, at_};
  }
  bool has_escapes = false;
  const std::string_view raw(start + 1, end_of_string(start + 1, true, has_escapes));
  at_ = raw.data() + raw.size() + 1;
  if (!has_escapes) return raw;
  unescape(raw, scratch);
  return scratch;
}

void JsonScanner::skip_scalar_item() {
  bool has_escapes = false;
  std::string unused;
  if (peek() == '"') {
    at_ = end_of_string(at_ + 1, false, has_escapes) + 1;
  } else if (value(unused).empty()) {
    throw Malformed{};
  }
}

bool JsonScanner::find_next_object() {
  char last = 0;
  for (size_t passed = 0; passed < longest_value; ++passed, ++at_) {
    if (at_ >= end_) refill(usual_lookahead);
    if (at_ >= end_) return false;
    if (*at_ == '{' && (last == ',' || last == '\n')) return true;
    // An event may begin a line after junk; a member's value may begin one after its key.
    if (!is_space(*at_) || (*at_ == '\n' && last != ':' && last != '[')) last = *at_;
  }
  return false;
}

}  // namespace fusesim
