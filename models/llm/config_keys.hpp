#pragma once

#include <map>
#include <set>

#include "fusesim/base/json.hpp"

namespace fusesim {

/// A view of an object in a model's config; the object must outlive it. Keys are in lower case, and a null counts as
/// left out.
class ConfigKeys {
 public:
  using Keys = std::initializer_list<const char*>;

  /// With sizes up to this, no count of weights overflows.
  static constexpr int64_t widest = 1 << 19;

  explicit ConfigKeys(const Json& object) { add(object); }

  /// Adds an object's keys, which replace existing ones.
  void add(const Json& object);

  /// The value of the first of `keys` that is present; null if none is.
  const Json* find(Keys keys) const;
  bool has(const char* key) const { return find({key}) != nullptr; }
  /// The value as lower-case text; empty if it is absent.
  std::string text(Keys keys) const;
  bool is(const char* key, bool otherwise = false) const;
  int64_t count(Keys keys, int64_t otherwise, int64_t most = widest) const;
  /// A count of at least 1.
  int64_t size(Keys keys, int64_t otherwise, int64_t most = widest) const {
    return std::max<int64_t>(count(keys, otherwise, most), 1);
  }
  /// A positive number; `otherwise` if it is absent or 0.
  double number(Keys keys, double otherwise) const;
  /// Reads a count, and adds the key to `missing` if it is absent or 0.
  int64_t required(Keys keys, int64_t most = widest);

  /// Entry `index` of a list of counts; `otherwise` if there is no such list or entry.
  int64_t entry(const char* key, int index, int64_t otherwise) const;
  /// The keys that are not in `read`.
  std::vector<std::string> unread() const;

  std::set<std::string>* read = nullptr;  ///< If set, it gets every key that is looked up.
  std::vector<std::string> missing;

 private:
  std::map<std::string, const Json*> values_;
};

}  // namespace fusesim
