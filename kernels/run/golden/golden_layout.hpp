#pragma once

#include "fusesim/models/cases/case_file.hpp"

// Which files a case's golden folder has. Each is raw, little-endian and row by row.

namespace fusesim::kernels {

/// Files that hold a buffer.
struct GoldenFile {
  std::string name;
  std::string buffer;
  std::vector<int64_t> shape{};   ///< As its maker sees it, if not as the buffer's rows and columns.
  int64_t transposed_blocks = 0;  ///< It has so many weights that are each K x N.
  int64_t least_rows = 0;         ///< Rows of zeros fill it up to these.
  bool is_unrounded = false;      ///< It is in fp32, whatever the buffer's dtype.
  bool is_common = false;         ///< One file serves all ranks.
  Group ranks{};                  ///< Only these have one, and its number is the rank's among them.

  /// None if the rank has no such file.
  std::optional<std::string> name_for(int rank) const;
};

/// A file that follows from the case and its routing alone.
struct GoldenTable {
  std::string name;
  std::vector<int64_t> shape;
  DType dtype = DType::int32;
  std::vector<double> values;
};

struct GoldenLayout {
  std::vector<GoldenFile> files;
  std::vector<GoldenTable> tables;
};

/// For a query of the case. For a combine that may also be of its dispatch, whose files lie in `dispatch/`.
GoldenLayout golden_layout(const TestCase& test, const Query& query);

}  // namespace fusesim::kernels
