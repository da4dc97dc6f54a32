#pragma once

#include "fusesim/kernels/run/golden/golden_layout.hpp"
#include "fusesim/kernels/run/run.hpp"

// Conversions and comparisons between golden files and matrices.

namespace fusesim::kernels {

/// Fails unless the file has just this many elements.
Tensor read_raw(const std::string& path, int64_t rows, int64_t columns, DType dtype);

/// Fills a buffer from a matrix that is laid out as its file is, and the other way round.
void from_file_layout(const GoldenFile& file, const Matrix& stored, const Matrix& buffer);
Tensor to_file_layout(const GoldenFile& file, const Matrix& buffer);
Tensor tensor_of(const GoldenTable& table);

/// Moved data must match the file bit for bit, and computed values within the reference's tolerance plus one ULP.
Verdict compare_with_file(const std::string& folder, const GoldenFile& file, const Output& output);
Verdict compare_with_file(const std::string& folder, const GoldenTable& table);

}  // namespace fusesim::kernels
