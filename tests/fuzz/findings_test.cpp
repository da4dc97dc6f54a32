#include <filesystem>

#include "fusesim/base/files.hpp"
#include "fusesim/tests/fuzz/readers.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

std::string outcome_of(const std::filesystem::path& file) {
  return error_of([&] { file_readers().at(file.parent_path().filename())(file); });
}

TEST(Seeds, AreValid) {
  for (const std::string& file : files_below(source_path("tests/fuzz/seeds"))) EXPECT_EQ(outcome_of(file), "no error");
}

/// Each file once caused a crash, a hang or undefined behaviour. Its name says whether it must be read or refused.
TEST(Findings, AreReadOrRefused) {
  for (const std::string& file : files_below(source_path("tests/fuzz/findings"))) {
    const std::string outcome = outcome_of(file);
    EXPECT_EQ(outcome == "no error", file.find("/read-") != std::string::npos) << file << ": " << outcome;
  }
}

}  // namespace
}  // namespace fusesim::test
