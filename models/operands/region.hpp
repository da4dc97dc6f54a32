#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <memory>
#include "fusesim/base/dtype.hpp"
#include "fusesim/base/range.hpp"

namespace fusesim {

/// How a checkpoint keeps a matrix. Elements that are narrower than `math` are widened on their way from memory.
struct WeightFormat {
  DType math = DType::bf16;
  double bytes = 2;        ///< The size of one element.
  double scale_bytes = 0;  ///< An element's share of the scales and zero points.

  static WeightFormat plain(DType dtype) { return {dtype, size_of(dtype)}; }
  double stored_bytes() const { return bytes + scale_bytes; }
  bool is_widened() const { return bytes < size_of(math); }
  bool operator==(const WeightFormat&) const = default;
};

struct MlpFormats {
  WeightFormat up;  ///< The up projection, including the gate.
  WeightFormat down;

  bool operator==(const MlpFormats&) const = default;
};

struct Shard;

/// A matrix in one rank's memory. A buffer has the same number on every rank, though maybe not the same shape.
struct Buffer {
  enum class Role : uint8_t { input, output, scratch };

  std::string name;
  int64_t rows = 0;
  int64_t columns = 0;
  DType dtype = DType::bf16;
  Role role = Role::scratch;
  bool replicated = false;  ///< An input that is the same on all ranks.
  double magnitude = 1;     ///< The typical magnitude of an input's values.
  /// The buffer lies between two ops. It is filled from stages, and then counts as an input that holds what its
  /// promises say.
  bool is_handed_on = false;
  std::optional<WeightFormat> format{};  ///< A weight's stored format. It changes only the timing of the GEMMs.
  std::shared_ptr<const Shard> shard{};  ///< Set for a graph's inputs and results, if promises are wanted.
};

/// A box of a buffer.
struct Region {
  int buffer = 0;
  Range rows;
  Range columns;

  bool empty() const { return rows.empty() || columns.empty(); }
  double elements() const { return static_cast<double>(rows.size()) * static_cast<double>(columns.size()); }
  Region with_rows(Range range) const { return {buffer, range, columns}; }
  Region with_columns(Range range) const { return {buffer, rows, range}; }
  /// The same box of another buffer.
  Region in(const Region& other) const { return {other.buffer, rows, columns}; }
  bool operator==(const Region&) const = default;
};

inline bool same_shape(const Region& a, const Region& b) {
  return a.rows.size() == b.rows.size() && a.columns.size() == b.columns.size();
}

}  // namespace fusesim
