#pragma once

#include <string>
#include <variant>
#include <vector>

#include "fusesim/base/range.hpp"

// What a user's own schedule is written in. Buffers and flags go by their names.

namespace fusesim::own {

/// Rows and columns of a buffer.
struct Box {
  std::string buffer;
  Range rows;
  Range columns;

  Box with_rows(Range range) const { return {buffer, range, columns}; }
  Box with_columns(Range range) const { return {buffer, rows, range}; }
  bool operator==(const Box&) const = default;
};

/// out = input x weight^T
struct Product {
  Box input;
  Box weight;
  Box out;
};

/// One kernel of the GEMM library.
struct Gemm {
  std::vector<Product> products;
};

/// With one term it copies, and with none it clears.
struct Sum {
  std::vector<Box> terms;
  Box out;
};

/// residual_out = input + residual, and out is its RMS norm times the weight.
struct Norm {
  Box input;
  Box residual;
  Box weight;
  Box residual_out;
  Box out;
};

/// Row by row.
struct Quantise {
  Box input;
  Box out;
  Box scales;
};

/// From `source` on rank `from` to `target` on rank `to`. One of the two is the step's own rank.
struct Copy {
  int from = 0;
  int to = 0;
  Box source;
  Box target;
  std::string notify;       ///< A flag that is raised on `to` when the data is there.
  bool accumulate = false;  ///< Adds to the target, atomically. That takes SMs.
  int sms = 0;              ///< That move the data; with none, a copy engine does.
};

/// Raises a rank's flag by one. Every rank has every flag, at first 0.
struct Signal {
  int to = 0;
  std::string flag;
};

/// Holds the stream until the rank's own flag has reached `count`.
struct Wait {
  std::string flag;
  int count = 1;
};

/// Holds the stream until the `other` has done all that it has been given so far.
struct Follow {
  int other = 0;
};

// All ranks call those below in the same order. The lists have a box for each rank.

struct Barrier {};

struct AllGather {
  Box source;
  std::vector<Box> targets;
};

struct ReduceScatter {
  std::vector<Box> sources;
  Box target;
};

struct AllReduce {
  Box source;
  Box target;
};

using Work =
    std::variant<Gemm, Sum, Norm, Quantise, Copy, Signal, Wait, Follow, Barrier, AllGather, ReduceScatter, AllReduce>;

inline constexpr int most_streams = 8;

struct Step {
  Work work;
  int stream = 0;     ///< Its steps run in order, beside those of the others.
  std::string label;  ///< For findings and timelines.
};

}  // namespace fusesim::own
