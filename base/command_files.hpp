#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

// Tracks the files that this thread's command reads, so that it never overwrites them or reveals their folders.

namespace fusesim {

/// While this object lives, the file readers on its thread record their paths in it.
class CommandFiles {
 public:
  CommandFiles();
  CommandFiles(const CommandFiles&) = delete;
  CommandFiles& operator=(const CommandFiles&) = delete;
  ~CommandFiles();

 private:
  friend void note_input(const std::string& path);
  friend void note_path(const std::string& path);
  friend void forget_input(const std::string& path);
  friend bool is_input(const std::string& path);
  friend std::string without_folders(std::string text);

  /// The inputs by device and inode, which all links to a file share.
  std::set<std::pair<uint64_t, uint64_t>> inputs_;
  /// The absolute paths, keyed by their last component.
  std::map<std::string, std::set<std::string>> paths_;
  CommandFiles* outer_;
};

// These functions do nothing while no CommandFiles is alive.

void note_input(const std::string& path);
/// Records a path that the command names, whether or not it is read.
void note_path(const std::string& path);
/// Unmarks an input, such as a file in a folder that turned out to hold nothing for the command.
void forget_input(const std::string& path);
bool is_input(const std::string& path);

/// Shortens each recorded absolute path in `text` to its file name, plus any folders needed to keep it unique.
std::string without_folders(std::string text);

}  // namespace fusesim
