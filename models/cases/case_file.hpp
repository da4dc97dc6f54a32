#pragma once

#include "fusesim/models/ops/query.hpp"

// Test cases in PyPTO's JSON, and those of golden folders for other libraries' operators.

namespace fusesim {

struct TestCase {
  std::string place;      ///< The case's location, for messages.
  std::string file_name;  ///< The file's name, without folder and extension.
  int64_t index = 0;
  std::string name;
  std::string operation;  ///< The operation's name in the file.
  std::string json;       ///< The JSON of this case alone.

  bool is_pypto = false;
  std::string op;
  Flags flags;
  Flags choices;  ///< PyPTO's defaults for flags that the user may override.

  std::optional<double> fill;  ///< NaN or an infinity, in place of random floats.
  Range integers{-8, 8};

  /// Fails if `given` has a flag that the case fixes.
  Query query(Flags given, Catalog& catalog) const;
};

/// Whether a command's operand names test cases rather than an op.
bool names_cases(const std::string& operand);

/// Reads a file with one case or with `test_cases`, or all such files below a folder. With `index`, it keeps only the
/// cases that have that `case_index`.
std::vector<TestCase> read_cases(const std::string& path, std::optional<int64_t> index = std::nullopt);

/// The number by which PyPTO knows a dtype, if it does.
std::optional<int64_t> pypto_code(DType dtype);

}  // namespace fusesim
