#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's.

namespace fusesim {

/// Reads a file a block at a time, and decompresses it if it is gzipped.
class FileStream {
 public:
  explicit FileStream(const std::string& path);

  /// Returns fewer bytes only at the end of the file or after a read error. Refuses a gzip bomb.
  std::string read(size_t bytes);
  /// Why reading stopped early; "" if there was no error.
  std::string fault() const;

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

/// All files below a folder but the hidden ones, in order. Fails if there are none, or too many.
std::vector<std::string> files_below(const std::string& folder);

/// Why the last system call failed.
std::string last_failure();

/// About the first `bytes` of a file's text, decoded as read_text_file would.
std::string start_of_text(const std::string& path, size_t bytes);

/// The bytes of a file as they are. Refuses one of more than `most_bytes`.
std::string read_file(const std::string& path, size_t most_bytes);

/// Like read_file, but decompresses a gzipped file.
std::string read_unpacked(const std::string& path, size_t most_bytes);

/// A text file as UTF-8 with '\n' line ends, however it was saved: gzipped, with a BOM, as UTF-16, with CRLF.
/// Refuses a file that holds more than `most_bytes` once unpacked.
std::string read_text_file(const std::string& path, size_t most_bytes);

}  // namespace fusesim
