#include "fusesim/base/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <system_error>
#include <vector>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

std::string last_failure() { return std::generic_category().message(errno); }

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    const uint32_t first = static_cast<unsigned char>(bytes[at]);
    const uint32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? (first << 8U) | second : (second << 8U) | first;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >= 0xd800 && code < 0xdc00 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code - 0xd800) << 10U) + (unit(at) & 0x3ffU);
    }
    append_utf8(text, code);
  }
  return text;
}

void unify_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_return = text[at] == '\r';
    if (is_return && text[at + 1] == '\n') continue;
    text[kept++] = is_return ? '\n' : text[at];
  }
  text.resize(kept);
}

std::string link_target(const std::string& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) && fs::exists(path, ignored) ? fs::canonical(path, ignored).string() : path;
}

bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(descriptor, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return true;
}

}  // namespace

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "/dev/stdout" || fs::is_other(fs::status(path, ignored));
}

AppendedFile::AppendedFile(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae"), std::fclose) {
  if (!file_) fail("{}: cannot be written: {}", path_, last_failure());
  // Some file systems have no locks.
  if (!is_stream(path_) && flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("{}: it is being written already; give each output a file of its own", path_);
}

void AppendedFile::cut_to(size_t bytes) {
  if (!is_stream(path_) && ftruncate(fileno(file_.get()), static_cast<off_t>(bytes)) != 0)
    fail("{}: cannot be written: {}", path_, last_failure());
}

void AppendedFile::flush() {
  if (!write_all(fileno(file_.get()), pending_)) fail("{}: cannot be written: {}", path_, last_failure());
  pending_.clear();
}

FileStream::FileStream(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) fail("{}: cannot be read: {}", path, last_failure());
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail("{}: this is a folder; name the files in it", path);
  gzbuffer(file_.get(), 1U << 16U);
}

std::string FileStream::read(size_t bytes) {
  check_interruption();
  // zlib gives nothing of a call that meets damage, so small calls lose little.
  constexpr size_t piece = size_t{1} << 17U;
  std::string block(bytes, '\0');
  size_t filled = 0;
  for (int size = 1; size > 0 && filled < bytes; filled += std::max(size, 0)) {
    size = gzread(file_.get(), &block[filled], static_cast<unsigned>(std::min(piece, bytes - filled)));
  }
  block.resize(filled);
  // Profiles, which repeat themselves most, pack to a twentieth or so.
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
  return files;
}

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned continuations = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text += static_cast<char>((0xff80U >> continuations) | (code >> (6 * continuations)));
  for (unsigned i = continuations; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
}

std::string read_file(const std::string& path, size_t most_bytes) {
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

std::string read_text_file(const std::string& path, size_t most_bytes) {
  std::string text = read_unpacked(path, most_bytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = from_utf16(text, text[0] == '\xfe');
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.starts_with("PK\x03\x04")) fail("{}: this is a workbook or a zip archive; save it as CSV", path);
  // A job that dies on a network file system leaves zeros in its log. Other files have them from the start.
  constexpr size_t start = 128;
  if (text.find('\0') < start) fail("{}: not a text file; save it as UTF-8", path);
  std::erase(text, '\0');
  unify_line_ends(text);
  return text;
}

void require_writable(const std::string& path) {
  std::error_code ignored;
  if (path.empty()) fail("the name of the file to write is empty");
  if (fs::is_directory(path, ignored)) fail("{}: cannot be written: this is a folder", path);
  const fs::path folder = fs::absolute(path, ignored).parent_path();
  if (!is_stream(path) && access(folder.c_str(), W_OK) != 0) fail("{}: cannot be written: {}", path, last_failure());
}

void replace_file(const std::string& path, const std::string& draft) {
  const std::string target = link_target(path);
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CLOEXEC);
  if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(descriptor, old.st_mode);
  const bool done = descriptor >= 0 && fsync(descriptor) == 0 && rename(draft.c_str(), target.c_str()) == 0;
  const std::string cause = last_failure();
  close(descriptor);
  if (!done) fail("{}: cannot be written: {}", path, cause);
}

void write_file(const std::string& path, std::string_view content) {
  require_writable(path);
  const bool in_place = is_stream(path);
  // Threads may write to one path at once, and a process that was killed may have left a draft.
  const std::string draft = in_place ? path : fmt::format("{}.{:08x}.tmp", link_target(path), std::random_device()());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CLOEXEC | (in_place ? 0 : O_CREAT | O_EXCL), 0666);
  if (descriptor < 0) fail("{}: cannot be written: {}", path, last_failure());
  const bool is_written = write_all(descriptor, content);
  const std::string cause = last_failure();
  close(descriptor);
  try {
    if (!is_written) fail("{}: cannot be written: {}", path, cause);
    if (!in_place) replace_file(path, draft);
  } catch (const Error&) {
    if (!in_place) unlink(draft.c_str());
    throw;
  }
}

}  // namespace fusesim
