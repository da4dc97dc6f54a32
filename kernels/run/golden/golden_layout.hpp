#pragma once

#include "fusesim/models/cases/case_file.hpp"

// The files of a case's golden folder. Each is raw, little-endian and row-major.

namespace fusesim::kernels {

/// Files that hold a buffer.
struct GoldenFile {
  std::string name;
  std::string buffer;
  std::vector<int64_t> shape{};   ///< The original tensor's shape, if not the buffer's rows and columns.
  int64_t transposed_blocks = 0;  ///< The number of weights in the file that are each stored as K x N.
  int64_t least_rows = 0;         ///< The file is padded with rows of zeros up to this count.
  bool is_unrounded = false;      ///< The file is in fp32, whatever the buffer's dtype.
  bool is_common = false;         ///< One file serves all ranks.
  Group ranks{};                  ///< If set, only these ranks have a file, numbered by their index in the group.

  /// The name of the rank's file; none if it has no such file.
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

/// The layout for a query of the case. For a combine, the query may also be its dispatch, whose files lie in
/// `dispatch/`.
GoldenLayout golden_layout(const TestCase& test, const Query& query);

}  // namespace fusesim::kernels
