#pragma once

#include <string>
#include <variant>
#include <vector>

#include "fusesim/models/routing/portion.hpp"
#include "fusesim/models/schedule/schedule.hpp"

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

/// Tiles of a persistent kernel, which keeps its SMs and pays for whole waves. A step that is `in_kernel` goes on with
/// the stream's last such kernel, and takes that one's tile and SMs.
struct Tiles {
  static constexpr const char* name = "tiles";

  std::vector<Product> products;
  std::string tile;   ///< Such as "128x256". If empty, it is the device's best for the op's GEMM.
  int spare_sms = 0;  ///< The kernel leaves so many SMs to copies.

  static constexpr auto fields() {
    return std::tuple{plain_field("products", &Tiles::products), optional_field("tile", &Tiles::tile),
                      optional_field("spare-sms", &Tiles::spare_sms)};
  }
};

/// Copies `source` on rank `from` to `target` on rank `to`. One of the two is the step's own rank, and the other may be
/// `everyone` in `group`: a multicast, or the sum of all their sources. A switch does those if it can.
///
/// With `sms`, those SMs move the data. Without, a copy engine does, or in a step that is `in_kernel` the warps of the
/// running kernel, which hold no further SM.
struct Copy {
  static constexpr const char* name = "copy";

  int from = 0;
  int to = 0;
  Box source;
  Box target;
  std::string notify;       ///< A flag that is raised on `to` when the data is there.
  bool accumulate = false;  ///< The copy adds to the target atomically. A copy engine cannot add.
  int sms = 0;
  std::vector<Box> plus{};  ///< Boxes of the step's own rank that are added on the way.
  Group group{};            ///< An empty group is all ranks.

  static constexpr auto fields() {
    return std::tuple{plain_field("from", &Copy::from),        plain_field("to", &Copy::to),
                      plain_field("source", &Copy::source),    plain_field("target", &Copy::target),
                      optional_field("notify", &Copy::notify), optional_field("accumulate", &Copy::accumulate),
                      optional_field("sms", &Copy::sms),       optional_field("plus", &Copy::plus),
                      optional_field("group", &Copy::group)};
  }
};

/// Raises a flag by one, on a rank or on `everyone` in `group`. Every rank has every flag, at first 0.
struct Signal {
  static constexpr const char* name = "signal";

  int to = 0;
  std::string flag;
  Group group{};

  static constexpr auto fields() {
    return std::tuple{plain_field("to", &Signal::to), plain_field("flag", &Signal::flag),
                      optional_field("group", &Signal::group)};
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

/// The small kernel that zeroes the flags before each call. It only takes time.
struct ResetFlags {
  static constexpr const char* name = "reset-flags";

  static constexpr auto fields() { return std::tuple{}; }
};

/// The whole of one of the op's own schedules. It is then every rank's only step.
struct Shipped {
  static constexpr const char* name = "shipped";

  std::string schedule;
  std::string knobs;  ///< Such as "chunks=4 tile=128x256".

  static constexpr auto fields() {
    return std::tuple{plain_field("schedule", &Shipped::schedule), optional_field("knobs", &Shipped::knobs)};
  }
};

// All ranks call the steps below in the same order, each among its own `group`. The lists have a box for each rank of
// the group. An `algorithm` or `sms` overrides the query's.

struct Barrier {
  static constexpr const char* name = "barrier";

  Group group{};

  static constexpr auto fields() { return std::tuple{optional_field("group", &Barrier::group)}; }
};

template <typename Call>
constexpr auto collective_fields(auto source, auto target) {
  return std::tuple{source, target, optional_field("group", &Call::group),
                    optional_field("algorithm", &Call::algorithm), optional_field("sms", &Call::sms)};
}

struct AllGather {
  static constexpr const char* name = "all-gather";

  Box source;
  std::vector<Box> targets;
  Group group{};
  std::string algorithm{};
  int sms = 0;

  static constexpr auto fields() {
    return collective_fields<AllGather>(plain_field("source", &AllGather::source),
                                        plain_field("targets", &AllGather::targets));
  }
};

struct ReduceScatter {
  static constexpr const char* name = "reduce-scatter";

  std::vector<Box> sources;
  Box target;
  Group group{};
  std::string algorithm{};
  int sms = 0;

  static constexpr auto fields() {
    return collective_fields<ReduceScatter>(plain_field("sources", &ReduceScatter::sources),
                                            plain_field("target", &ReduceScatter::target));
  }
};

struct AllReduce {
  static constexpr const char* name = "all-reduce";

  Box source;
  Box target;
  Group group{};
  std::string algorithm{};
  int sms = 0;

  static constexpr auto fields() {
    return collective_fields<AllReduce>(plain_field("source", &AllReduce::source),
                                        plain_field("target", &AllReduce::target));
  }
};

// The steps of `moe`, which all ranks call in the same order. A batch is a portion of each rank's `tokens`, with their
// picks of a portion of each rank's `experts`. It is dispatched, computed and combined once, in that order. Without
// `sms`, the library chooses them, or in a kernel its own warps move the rows.

template <typename Stage>
constexpr auto batch_fields(auto... more) {
  return std::tuple{optional_field("tokens", &Stage::tokens), optional_field("experts", &Stage::experts), more...};
}

/// Holds its stream until the batch's rows for this rank's experts have arrived.
struct Dispatch {
  static constexpr const char* name = "dispatch";

  Portion tokens{};
  Portion experts{};
  int sms = 0;

  static constexpr auto fields() { return batch_fields<Dispatch>(optional_field("sms", &Dispatch::sms)); }
};

/// The two grouped GEMMs and the activation between them, on stream 0.
struct Experts {
  static constexpr const char* name = "experts";

  Portion tokens{};
  Portion experts{};

  static constexpr auto fields() { return batch_fields<Experts>(); }
};

/// Sends the batch's results back, and does not wait for the other ranks'.
struct Combine {
  static constexpr const char* name = "combine";

  Portion tokens{};
  Portion experts{};
  int sms = 0;

  static constexpr auto fields() { return batch_fields<Combine>(optional_field("sms", &Combine::sms)); }
};

/// Waits for the results of all batches of these tokens, and sums them by their gates.
struct Collect {
  static constexpr const char* name = "collect";

  Portion tokens{};

  static constexpr auto fields() { return std::tuple{optional_field("tokens", &Collect::tokens)}; }
};

/// The shared experts, if there are any, on stream 0. Without this step they come last.
struct SharedExperts {
  static constexpr const char* name = "shared-experts";

  static constexpr auto fields() { return std::tuple{}; }
};

/// The step of `attention`, on stream 0: one kernel on the keys of `owners`, and one that merges its results with those
/// so far. It reads the rank's own from "keys", and the others from their slots in "landed".
struct Attend {
  static constexpr const char* name = "attend";

  std::vector<int> owners;

  static constexpr auto fields() { return std::tuple{plain_field("owners", &Attend::owners)}; }
};

using Work =
    std::variant<Gemm, Sum, Norm, Quantise, Copy, Signal, Wait, Follow, Barrier, AllGather, ReduceScatter, AllReduce,
                 Tiles, ResetFlags, Shipped, Dispatch, Experts, Combine, Collect, SharedExperts, Attend>;

inline constexpr int most_streams = 8;

struct Step {
  Work work;
  int stream = 0;          ///< A stream's steps run in order, concurrently with other streams.
  std::string label;       ///< The step's name in findings and timelines.
  bool in_kernel = false;  ///< A kernel that is running does the step, so nothing is launched.

  static constexpr auto fields() {
    return std::tuple{optional_field("stream", &Step::stream), optional_field("label", &Step::label),
                      optional_field("in-kernel", &Step::in_kernel)};
  }
};

}  // namespace fusesim::own
