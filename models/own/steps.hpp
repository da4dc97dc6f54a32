#pragma once

#include <string>
#include <variant>
#include <vector>

#include "fusesim/models/kernel_kinds/all_kinds.hpp"

// The steps in which users write their own schedules. They refer to buffers and flags by name.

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

// These kernels are the schedule's own tasks, with boxes in place of regions. models/kernel_kinds says what each does.
using Product = ProductOf<Box>;
using Sum = SumOf<Box>;
using Norm = NormOf<Box>;
using Quantise = QuantiseOf<Box>;

/// One kernel of the GEMM library.
struct Gemm {
  static constexpr const char* name = "gemm";

  std::vector<Product> products;

  static constexpr auto fields() { return std::tuple{plain_field("products", &Gemm::products)}; }
};

/// Copies `source` on rank `from` to `target` on rank `to`. One of the two is the step's own rank.
struct Copy {
  static constexpr const char* name = "copy";

  int from = 0;
  int to = 0;
  Box source;
  Box target;
  std::string notify;       ///< A flag that is raised on `to` when the data is there.
  bool accumulate = false;  ///< The copy adds to the target atomically, which needs SMs.
  int sms = 0;              ///< The SMs that move the data; with 0, a copy engine does.

  static constexpr auto fields() {
    return std::tuple{plain_field("from", &Copy::from),        plain_field("to", &Copy::to),
                      plain_field("source", &Copy::source),    plain_field("target", &Copy::target),
                      optional_field("notify", &Copy::notify), optional_field("accumulate", &Copy::accumulate),
                      optional_field("sms", &Copy::sms)};
  }
};

/// Raises a rank's flag by one. Every rank has every flag, at first 0.
struct Signal {
  static constexpr const char* name = "signal";

  int to = 0;
  std::string flag;

  static constexpr auto fields() {
    return std::tuple{plain_field("to", &Signal::to), plain_field("flag", &Signal::flag)};
  }
};

/// Holds the stream until the rank's own flag has reached `count`.
struct Wait {
  static constexpr const char* name = "wait";

  std::string flag;
  int count = 1;

  static constexpr auto fields() {
    return std::tuple{plain_field("flag", &Wait::flag), optional_field("count", &Wait::count)};
  }
};

/// Blocks the stream until stream `other` has finished the work queued on it so far.
struct Follow {
  static constexpr const char* name = "follow";

  int other = 0;

  static constexpr auto fields() { return std::tuple{plain_field("other", &Follow::other)}; }
};

// All ranks call the steps below in the same order. The lists have a box for each rank.

struct Barrier {
  static constexpr const char* name = "barrier";

  static constexpr auto fields() { return std::tuple{}; }
};

struct AllGather {
  static constexpr const char* name = "all-gather";

  Box source;
  std::vector<Box> targets;

  static constexpr auto fields() {
    return std::tuple{plain_field("source", &AllGather::source), plain_field("targets", &AllGather::targets)};
  }
};

struct ReduceScatter {
  static constexpr const char* name = "reduce-scatter";

  std::vector<Box> sources;
  Box target;

  static constexpr auto fields() {
    return std::tuple{plain_field("sources", &ReduceScatter::sources), plain_field("target", &ReduceScatter::target)};
  }
};

struct AllReduce {
  static constexpr const char* name = "all-reduce";

  Box source;
  Box target;

  static constexpr auto fields() {
    return std::tuple{plain_field("source", &AllReduce::source), plain_field("target", &AllReduce::target)};
  }
};

using Work =
    std::variant<Gemm, Sum, Norm, Quantise, Copy, Signal, Wait, Follow, Barrier, AllGather, ReduceScatter, AllReduce>;

inline constexpr int most_streams = 8;

struct Step {
  Work work;
  int stream = 0;     ///< A stream's steps run in order, concurrently with other streams.
  std::string label;  ///< The step's name in findings and timelines.

  static constexpr auto fields() {
    return std::tuple{optional_field("stream", &Step::stream), optional_field("label", &Step::label)};
  }
};

}  // namespace fusesim::own
