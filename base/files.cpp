#include "fusesim/base/files.hpp"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <regex>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

std::string as_utf8(std::string bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return bytes.substr(3);
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
  std::string text(2 * bytes.size(), '\0');
  std::array places{bytes.data(), text.data()};
  std::array left{bytes.size(), text.size()};
  const std::unique_ptr<void, int (*)(iconv_t)> decoder(iconv_open("UTF-8//IGNORE", "UTF-16"), iconv_close);
  iconv(decoder.get(), &places.front(), &left.front(), &places.back(), &left.back());
  text.resize(text.size() - left.back());
  return text;
}

}  // namespace

std::string last_failure() { return std::generic_category().message(errno); }

FileStream::FileStream(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  const std::string cause = last_failure();
  note_input(path);
  if (!file_) fail("{}: cannot be read: {}", path, cause);
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail("{}: this is a folder; name the files in it", path);
  gzbuffer(file_.get(), 1U << 16U);
}

std::string FileStream::read(size_t bytes) {
  check_interruption();
  // zlib returns no data from a call that meets damage, so small calls lose little.
  constexpr size_t piece = size_t{1} << 17U;
  std::string block(bytes, '\0');
  size_t filled = 0;
  for (int size = 1; size > 0 && filled < bytes; filled += std::max(size, 0)) {
    size = gzread(file_.get(), &block[filled], static_cast<unsigned>(std::min(piece, bytes - filled)));
  }
  block.resize(filled);
  // Profiles are the most repetitive input, and compress about twentyfold.
  constexpr int64_t most_growth = 200;
  constexpr int64_t harmless_bytes = int64_t{32} << 20U;
  const int64_t packed = gzoffset(file_.get());
  if (packed > 0 && gztell(file_.get()) > std::max(harmless_bytes, most_growth * packed))
    fail("{}: it unpacks to more than {} times its size; if it is what you mean, unpack it first", path_, most_growth);
  return block;
}

std::string FileStream::fault() const {
  int status = Z_OK;
  gzerror(file_.get(), &status);
  return status == Z_OK      ? ""
         : status == Z_ERRNO ? "it cannot be read to its end"
                             : "the gzip data is damaged or cut off";
}

std::vector<std::string> files_below(const std::string& folder) {
  constexpr size_t most_files = 10'000;
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored)) {
      files.push_back(entry->path());
    }
    if (files.size() > most_files) fail("{}: it holds more than {} files; name a folder within it", folder, most_files);
  }
  if (error) fail("{}: {}", folder, error.message());
  if (files.empty()) fail("{}: the folder holds no files", folder);
  std::ranges::sort(files);
  for (const std::string& file : files) note_input(file);
  return files;
}

std::string read_file(const std::string& path, size_t most_bytes) {
  note_input(path);
  std::error_code failure;
  const auto size = fs::file_size(path, failure);
  if (failure) fail("{}: cannot be read: {}", path, failure.message());
  if (size > most_bytes) fail("{}: larger than the limit of {}", path, format_bytes(static_cast<double>(most_bytes)));
  std::string content(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(content.data(), std::ssize(content)))
    fail("{}: cannot be read: {}", path, last_failure());
  return content;
}

std::string read_unpacked(const std::string& path, size_t most_bytes) {
  FileStream file(path);
  std::string content;
  for (std::string block; !(block = file.read(size_t{1} << 16U)).empty();) {
    content += block;
    if (content.size() > most_bytes) {
      fail("{}: larger than the limit of {}", path, format_bytes(static_cast<double>(most_bytes)));
    }
  }
  if (!file.fault().empty()) fail("{}: {}", path, file.fault());
  return content;
}

std::string start_of_text(const std::string& path, size_t bytes) { return as_utf8(FileStream(path).read(bytes)); }

std::string read_text_file(const std::string& path, size_t most_bytes) {
  std::string text = as_utf8(read_unpacked(path, most_bytes));
  if (text.starts_with("PK\x03\x04")) fail("{}: this is a workbook or a zip archive; save it as CSV", path);
  if (text.starts_with("PAR1"))
    fail("{0}: this is Parquet; convert it, as with pandas.read_parquet('{0}').to_csv('table.csv')", path);
  // A job that dies on a network file system leaves zeros in its log. Other files have them from the start.
  constexpr size_t start = 128;
  if (text.find('\0') < start) fail("{}: not a text file; save it as UTF-8", path);
  std::erase(text, '\0');
  return text.find('\r') == std::string::npos ? text : std::regex_replace(text, std::regex("\r\n?"), "\n");
}

}  // namespace fusesim
