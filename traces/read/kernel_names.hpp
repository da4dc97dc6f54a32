#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "fusesim/traces/read/kernel_table.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// A user's own patterns, which take precedence over the built-in table. A pattern matches any part of a name, ignoring
/// case, and '*' matches any text.
struct NamePatterns {
  std::vector<std::string> communication;
  std::vector<std::string> compute;
  std::vector<std::string> fused;
  std::vector<KernelRule> table;
};

bool matches(std::string_view lower_case_name, std::string_view pattern);

KernelClass classify_kernel(std::string_view name, const NamePatterns& patterns);

/// The part of a model's step that a computing kernel belongs to, such as "experts"; "" if the tables do not say.
std::string step_part_of_kernel(std::string_view name, const NamePatterns& patterns);

/// Like classify_kernel, but for a framework's op in a trace that has no kernels.
KernelClass classify_op(std::string_view name, const NamePatterns& patterns);

/// The collective in the name of a host's op, such as "nccl:all_reduce"; "" if it holds none.
std::string collective_of_op(std::string_view name);

/// Strips a C++ name of its return type, namespaces, template arguments and parameters.
std::string short_name(std::string_view name);

}  // namespace fusesim
