#include "fusesim/base/command_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace fusesim {
namespace {

thread_local CommandFiles* current_files = nullptr;

std::optional<std::pair<uint64_t, uint64_t>> identity_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::pair<uint64_t, uint64_t>{status.st_dev, status.st_ino};
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string shortest_name(const std::string& path, const std::set<std::string>& namesakes) {
  size_t slash = path.rfind('/');
  const auto ends_alike = [&](const std::string& other) {
    return other != path && other.ends_with(path.substr(slash));
  };
  while (slash > 0 && std::ranges::any_of(namesakes, ends_alike)) slash = path.rfind('/', slash - 1);
  return path.substr(slash + 1);
}

}  // namespace

CommandFiles::CommandFiles() : outer_(std::exchange(current_files, this)) {}

CommandFiles::~CommandFiles() { current_files = outer_; }

void note_path(const std::string& path) {
  if (current_files == nullptr || !(path.starts_with('/') || path.starts_with("../../")) ||
      path.starts_with("/dev/std"))
    return;
  const std::string whole = path.substr(0, path.find_last_not_of('/') + 1);
  // A file inside a folder that is already noted keeps its path relative to that folder.
  for (size_t slash = 0; (slash = whole.find('/', slash + 1)) != std::string::npos;) {
    const std::string folder = whole.substr(0, slash);
    const auto named = current_files->paths_.find(last_part(folder));
    if (named != current_files->paths_.end() && named->second.contains(folder)) return;
  }
  if (!whole.empty()) current_files->paths_[last_part(whole)].insert(whole);
}

void note_input(const std::string& path) {
  if (current_files == nullptr) return;
  note_path(path);
  if (const auto identity = identity_of(path)) current_files->inputs_.insert(*identity);
}

void forget_input(const std::string& path) {
  if (const auto identity = identity_of(path); identity && current_files != nullptr)
    current_files->inputs_.erase(*identity);
}

bool is_input(const std::string& path) {
  const auto identity = identity_of(path);
  return identity && current_files != nullptr && current_files->inputs_.contains(*identity);
}

std::string without_folders(std::string text) {
  if (current_files == nullptr || text.find('/') == std::string::npos) return text;
  std::vector<std::pair<std::string, std::string>> found;
  for (const auto& [name, namesakes] : current_files->paths_) {
    for (const std::string& path : namesakes) {
      if (text.find(path) != std::string::npos) found.emplace_back(path, shortest_name(path, namesakes));
    }
  }
  std::ranges::sort(found, std::greater<>(), [](const auto& each) { return each.first.size(); });
  for (const auto& [path, name] : found) {
    for (size_t at = 0; (at = text.find(path, at)) != std::string::npos; at += name.size())
      text.replace(at, path.size(), name);
  }
  return text;
}

}  // namespace fusesim
