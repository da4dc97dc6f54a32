#pragma once

#include <map>
#include <string>
#include <vector>

namespace fusesim {

/// A row of a table of kernel names. Each pattern is kept as its parts between '*', in lower case.
struct KernelRule {
  using Pattern = std::vector<std::string>;

  std::vector<Pattern> names;      ///< Patterns for any part of the whole name.
  std::vector<Pattern> functions;  ///< Patterns for the bare function name, matched from the start of a word.
  std::map<std::string, std::string> properties;
};

/// Reads a user's table. An error names the row and the cause.
std::vector<KernelRule> read_kernel_table(const std::string& path);

const std::vector<KernelRule>& builtin_kernel_table();

}  // namespace fusesim
