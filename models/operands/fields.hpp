#pragma once

#include <cstdint>
#include <tuple>

namespace fusesim {

enum class Access : uint8_t { none, read, written };

/// One member of a task. A task lists its members once, in a static function `fields`. The checker's reads and writes,
/// the schedule file and the lowering of users' steps all follow from that list.
template <typename Owner, typename Value>
struct Field {
  const char* key;
  Value Owner::*member;
  Access access = Access::none;
  bool is_optional = false;  ///< A file may leave it out.
};

template <typename Owner, typename Value>
constexpr Field<Owner, Value> read_field(const char* key, Value Owner::*member) {
  return {key, member, Access::read};
}

template <typename Owner, typename Value>
constexpr Field<Owner, Value> written_field(const char* key, Value Owner::*member) {
  return {key, member, Access::written};
}

template <typename Owner, typename Value>
constexpr Field<Owner, Value> plain_field(const char* key, Value Owner::*member) {
  return {key, member};
}

template <typename Owner, typename Value>
constexpr Field<Owner, Value> optional_field(const char* key, Value Owner::*member) {
  return {key, member, Access::none, /*is_optional=*/true};
}

/// Calls `visit` with each field of `work` and the member that it names.
template <typename Work, typename Visit>
void for_each_field(Work& work, const Visit& visit) {
  std::apply([&](const auto&... field) { (visit(field, work.*field.member), ...); }, Work::fields());
}

}  // namespace fusesim
