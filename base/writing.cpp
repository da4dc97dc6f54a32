#include "fusesim/base/writing.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

using OpenFile = std::unique_ptr<FILE, int (*)(FILE*)>;

[[noreturn]] void fail_to_write(const std::string& path) { fail("{}: cannot be written: {}", path, last_failure()); }

/// Follows symbolic links, even to a target that does not exist yet.
fs::path link_target(fs::path path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int link = 0; link < most_links && fs::is_symlink(path, ignored); ++link)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return path;
}

/// A hidden file name beside `path`. Folder readers skip hidden files, so one left by a killed process is harmless.
std::string hidden_beside(const std::string& path, const std::string& ending) {
  constexpr size_t longest_name = 200;
  const fs::path target = link_target(path);
  return target.parent_path() / fmt::format(".{}.{}", target.filename().string().substr(0, longest_name), ending);
}

bool is_open_as(int descriptor, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

/// Opens a file to append. For standard output or error it reuses the stream, so that other output is not overwritten.
OpenFile open_at_end(const std::string& path) {
  for (FILE* stream : {stdout, stderr}) {
    if (!is_open_as(fileno(stream), path)) continue;
    std::fflush(stream);
    return {stream, [](FILE* /*unused*/) { return 0; }};
  }
  OpenFile file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (!file) fail_to_write(path);
  return file;
}

void write_all(const OpenFile& file, const std::string& path, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(fileno(file.get()), content.data(), content.size());
    if (written < 0 && errno != EINTR) fail_to_write(path);
    if (written > 0) content.remove_prefix(written);
  }
}

/// Removes a file when it goes out of scope.
struct Removal {
  explicit Removal(std::string file) : path(std::move(file)) {}
  Removal(const Removal&) = delete;
  Removal& operator=(const Removal&) = delete;
  ~Removal() { unlink(path.c_str()); }

  std::string path;
};

}  // namespace

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/") || is_open_as(STDOUT_FILENO, path) ||
         is_open_as(STDERR_FILENO, path) || fs::is_other(fs::status(path, ignored));
}

bool is_same_path(const std::string& first, const std::string& second) {
  std::error_code ignored;
  const auto real = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(link_target(path), ignored), ignored);
  };
  return fs::equivalent(first, second, ignored) || real(first) == real(second);
}

void require_writable(const std::string& path) {
  std::error_code ignored;
  if (path.empty()) fail("the name of the file to write is empty");
  if (fs::is_directory(path, ignored)) fail("{}: cannot be written: this is a folder", path);
  if (is_input(path)) fail("{} is also an input; name another file", path);
  if (is_stream(path)) return;
  if (access(fs::absolute(link_target(path), ignored).parent_path().c_str(), W_OK) != 0) fail_to_write(path);
  // A rename ignores the permissions of the file that it replaces, and root may write any file, so check the mode.
  struct stat old {};
  if (stat(path.c_str(), &old) == 0 && ((old.st_mode & 0222U) == 0 || access(path.c_str(), W_OK) != 0))
    fail("{}: cannot be written: it is write-protected", path);
}

void replace_file(const std::string& path, const std::string& draft) {
  require_writable(path);
  const fs::path target = link_target(path);
  const OpenFile file = open_at_end(draft);
  if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(fileno(file.get()), old.st_mode);
  if (fsync(fileno(file.get())) != 0 || rename(draft.c_str(), target.c_str()) != 0) fail_to_write(path);
}

void write_file(const std::string& path, std::string_view content) {
  require_writable(path);
  if (is_stream(path)) return write_all(open_at_end(path), path, content);
  // Threads may write to one path at once, and a process that was killed may have left a draft.
  const std::string name = hidden_beside(path, fmt::format("{:08x}.tmp", std::random_device()()));
  const OpenFile file(std::fopen(name.c_str(), "wxe"), std::fclose);
  if (!file) fail_to_write(path);
  const Removal draft(name);
  write_all(file, path, content);
  replace_file(path, draft.path);
}

void update_file(const std::string& path, const std::function<std::string(const std::string&)>& change) {
  require_writable(path);
  if (is_stream(path)) return write_file(path, change(""));
  // A separate file carries the lock, since the target is replaced. Each holder removes that file, hence the retry.
  const std::string name = hidden_beside(path, "lock");
  OpenFile lock = open_at_end(name);
  while (flock(fileno(lock.get()), LOCK_EX) == 0 && !is_open_as(fileno(lock.get()), name)) lock = open_at_end(name);
  const Removal turn(name);
  std::error_code ignored;
  const std::string text = fs::exists(path, ignored) ? read_text_file(path, SIZE_MAX) : "";
  forget_input(path);
  write_file(path, change(text));
}

void add_files(const std::vector<NewFile>& files) {
  std::error_code failure;
  std::vector<const NewFile*> missing;
  for (const NewFile& file : files) {
    if (!fs::exists(fs::symlink_status(file.path, failure))) {
      missing.push_back(&file);
    } else if (read_file(file.path, SIZE_MAX) != file.content()) {
      fail("{} is there already, with other content; name a new folder, or remove it", file.path);
    }
  }
  for (const NewFile* file : missing) {
    const fs::path folder = fs::path(file->path).parent_path();
    fs::create_directories(folder, failure);
    if (failure) fail("{} cannot be made: {}", folder.string(), failure.message());
    write_file(file->path, file->content());
  }
}

std::string free_partial_path(const std::string& path) {
  for (int number = 1;; ++number) {
    const std::string name = path + ".partial" + (number > 1 ? std::to_string(number) : "");
    if (std::error_code ignored; !fs::exists(fs::symlink_status(name, ignored))) return name;
  }
}

AppendedFile::AppendedFile(std::string path) : path_(std::move(path)), file_(nullptr, std::fclose) {
  require_writable(path_);
  // The previous holder of the lock may have just renamed or removed the file. Some file systems have no locks.
  do {
    file_ = open_at_end(path_);
    if (!is_stream(path_) && flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      fail("{}: it is being written already; give each output a file of its own", path_);
  } while (!is_open_as(fileno(file_.get()), path_));
}

void AppendedFile::cut_to(size_t bytes) {
  if (!is_stream(path_) && ftruncate(fileno(file_.get()), static_cast<off_t>(bytes)) != 0) fail_to_write(path_);
}

void AppendedFile::flush() {
  write_all(file_, path_, pending_);
  pending_.clear();
}

}  // namespace fusesim
