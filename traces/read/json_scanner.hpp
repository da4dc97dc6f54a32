#pragma once

#include <future>
#include <optional>
#include <string>
#include <string_view>

#include "fusesim/base/files.hpp"

namespace fusesim {

/// Reads JSON a window at a time, as profilers really write it: strings may hold unescaped quotes, backslashes, control
/// characters and any bytes, a scalar is any word, and the text may stop anywhere. No parser of valid JSON takes that.
class JsonScanner {
 public:
  /// The file ended within what was being read.
  struct CutOff {};
  struct Malformed {};

  explicit JsonScanner(const std::string& path);

  /// Runs `read`, and runs it again from the start if the window ends too soon, so it must be repeatable. The views
  /// that the methods below return stay valid until the next `whole`.
  template <typename Read>
  auto whole(const Read& read) {
    for (size_t wanted = usual_lookahead;; wanted = longer_lookahead(wanted)) {
      if (static_cast<size_t>(end_ - at_) < wanted) refill(wanted);
      const char* start = at_;
      try {
        return read();
      } catch (const CutOff&) {
        at_ = start;
        if (!has_ended_) continue;
        at_ = end_;
        throw;
      }
    }
  }

  /// The next character that is not white space.
  char peek();
  /// Like peek, but for use outside `whole`. Returns nothing at the end of the file.
  std::optional<char> next_letter();
  /// About 64 KiB of text from the current position, or all that is left.
  std::string_view ahead() const { return {at_, end_}; }
  bool take(char letter);
  void expect(char letter);

  /// Reads a member's key, and stops before its value. Returns false at the end of the object.
  bool next_key(std::string_view& key);

  /// Reads a member's value: a string without its quotes and escapes, a scalar, or an array or object without its
  /// spaces. The view may point into `scratch`.
  std::string_view value(std::string& scratch);

  /// Passes over a string or a scalar in an array.
  void skip_scalar_item();

  /// Skips to the start of the next object in a list. Returns false if there is none.
  bool find_next_object();

  int64_t line() const;
  /// Why the file could not be read to its end; "" if it could.
  const std::string& fault() const { return fault_; }

 private:
  static constexpr size_t usual_lookahead = size_t{64} << 10U;
  static size_t longer_lookahead(size_t wanted);

  void refill(size_t wanted);
  const char* skip_spaces(const char* from) const;
  bool closes_value(const char* after_quote) const;
  const char* end_of_string(const char* from, bool is_member, bool& has_escapes) const;
  std::string_view nested(std::string& scratch);

  FileStream file_;
  std::future<std::string> next_block_;
  std::string window_;
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  int64_t lines_before_ = 0;
  bool has_ended_ = false;
  std::string fault_;
};

}  // namespace fusesim
