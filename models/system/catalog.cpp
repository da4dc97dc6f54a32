#include "fusesim/models/system/catalog.hpp"

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/builtin_systems.hpp"
#include "fusesim/models/system/coverage.hpp"
#include "fusesim/models/system/system_file.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file = size_t{16} << 20U;
constexpr int longest_chain_of_bases = 8;

std::map<std::string, std::string> users_files() {
  std::map<std::string, std::string> files;
  const char* folder = std::getenv("FUSESIM_SYSTEMS");  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder == nullptr ? "" : folder, ignored)) {
    if (entry.path().extension() == ".json") files[entry.path().stem()] = entry.path();
  }
  return files;
}

bool is_path(const std::string& text) {
  std::error_code ignored;
  if (text.find('/') != std::string::npos || lower_case(text).ends_with(".json")) return true;
  return !builtin_system_files().contains(text) && fs::is_regular_file(text, ignored);
}

System read(const std::string& name_or_path, int depth) {
  std::string name = fs::path(name_or_path).stem();
  std::string path = name_or_path;
  if (!is_path(name_or_path)) {
    const auto known = Catalog::names();
    name = known[index_of_name("system", name_or_path, known)];
    path = users_files()[name];
  }
  const std::string text =
      path.empty() ? std::string(builtin_system_files().at(name)) : read_text_file(path, largest_file);

  const auto load_base = [&](const std::string& base) {
    if (depth >= longest_chain_of_bases) fail("its bases form a loop, or more than {}", longest_chain_of_bases);
    return read(is_path(base) ? (fs::path(path).parent_path() / base).string() : base, depth + 1);
  };
  System system = at_place(path.empty() ? name : path, [&] { return parse_system(text, load_base); });
  if (system.name.empty()) system.name = printable(name);
  settle_coverage(system);
  return system;
}

/// Parsing a system takes longer than most predictions, and a built-in one cannot change.
std::shared_ptr<const System> builtin_system(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<const System>> parsed;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const System>& system = parsed[name];
  if (!system) system = std::make_shared<const System>(read(name, 0));
  return system;
}

}  // namespace

std::vector<std::string> Catalog::names() {
  std::set<std::string> names;
  for (const auto& [name, text] : builtin_system_files()) names.insert(name);
  for (const auto& [name, path] : users_files()) names.insert(name);
  return {names.begin(), names.end()};
}

std::shared_ptr<const System> Catalog::load(const std::string& name_or_path) {
  if (loaded_.contains(name_or_path)) return loaded_.at(name_or_path);
  if (builtin_system_files().contains(name_or_path) && users_files().empty())
    return loaded_[name_or_path] = builtin_system(name_or_path);
  System system = read(name_or_path, 0);
  for (const std::string key : {"device.flops", "link.bandwidth", "network.bandwidth"}) {
    if (!system.basis.contains(key)) fail(R"({}: {} is missing; give it, or name a "base" system)", name_or_path, key);
  }
  define(name_or_path, std::move(system));
  return loaded_.at(name_or_path);
}

void Catalog::define(const std::string& name, System system) {
  loaded_[name] = std::make_shared<const System>(std::move(system));
}

}  // namespace fusesim
