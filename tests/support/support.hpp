#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "fusesim/models/ops/query.hpp"

namespace fusesim::test {

using testing::AllOf;
using testing::HasSubstr;

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// Reads "ag-gemm --m 8 ...". The system is `ideal` unless the line names one.
Query query_of(const std::string& line);

/// `ideal` with these KEY=VALUE words applied.
System ideal_with(const std::string& settings);

/// The path of a file in the repository.
std::string source_path(const std::string& relative);
/// The path of a file of the public measurements, or "" if they are not here.
std::string measurement_path(const std::string& relative);

/// A temporary folder, which the destructor removes with its contents.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& content) const;
  std::string read(const std::string& name) const;

  struct Run {
    int status;
    std::string out;
    std::string err;
  };

  /// Runs a shell command in the folder, with the built programs on the path.
  Run run(const std::string& command) const;

 private:
  std::string folder_;
};

}  // namespace fusesim::test
