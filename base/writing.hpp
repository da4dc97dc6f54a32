#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The one place that writes files. Nothing here replaces what the command reads or a write-protected file, and no file
// is ever partly written under its name.

namespace fusesim {

/// Fails now as writing would fail later, so that long work is not lost to a mistyped path.
void require_writable(const std::string& path);

/// Whether the path is a pipe, a device or the target of standard output. Those are written to, never replaced.
bool is_stream(const std::string& path);

/// Whether both paths lead to one file, which need not exist yet.
bool is_same_path(const std::string& first, const std::string& second);

/// Replaces `path` atomically.
void write_file(const std::string& path, std::string_view content);

/// Atomically renames `draft` over the file that `path` leads to. Both must be in one folder.
void replace_file(const std::string& path, const std::string& draft);

/// Replaces a text file with `change(text)`, where a missing file counts as "". A lock serialises processes.
void update_file(const std::string& path, const std::function<std::string(const std::string&)>& change);

/// A file whose name the user did not choose.
struct NewFile {
  std::string path;
  std::function<std::string()> content;
};

/// Writes the files and makes their folders. Writes none if any already exists with other content.
void add_files(const std::vector<NewFile>& files);

/// A free name for the unfinished results of `path`: PATH.partial, with a number if that is taken.
std::string free_partial_path(const std::string& path);

/// A file that grows by whole records. Only one process at a time may have it open.
class AppendedFile {
 public:
  explicit AppendedFile(std::string path);

  void cut_to(size_t bytes);
  void add(std::string_view text) { pending_ += text; }
  void flush();

 private:
  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::string pending_;
};

}  // namespace fusesim
