#pragma once

#include <any>
#include <map>

namespace fusesim {

/// Holds one value of each type, so that a struct can carry data whose types only the layers above it know. A value
/// that was never set is that of a default-constructed one.
class ByType {
 public:
  template <typename Value>
  const Value& get() const {
    static const Value usual{};
    const auto found = values_.find(&key<Value>);
    return found == values_.end() ? usual : std::any_cast<const Value&>(found->second);
  }

  template <typename Value>
  Value& get() {
    std::any& value = values_[&key<Value>];
    return value.has_value() ? std::any_cast<Value&>(value) : value.emplace<Value>();
  }

 private:
  /// The key's address names the type, and compares faster than a type_index.
  template <typename Value>
  static inline char key = 0;

  std::map<const char*, std::any> values_;
};

}  // namespace fusesim
