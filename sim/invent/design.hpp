#pragma once

#include <compare>
#include <string>

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim::invent {

/// How the data travels inside a node. `multicast` serves only an all-gather, and `add` only a reduction.
enum class Route : uint8_t { collective, push, pull, multicast, add };

/// What moves the data: a launched collective, the copy engine, SMs of their own, or warps in the GEMM's blocks.
enum class Carrier : uint8_t { library, copy_engine, sms, warps };

/// What a GEMM step covers: a chunk of every rank's rows, a chunk of one node's rows, or a chunk of one peer's.
enum class Order : uint8_t { by_chunk, by_node, by_peer };

/// The decisions that make one schedule of a GEMM and a collective. The defaults are those of `serial`.
struct Design {
  Route route = Route::collective;
  Carrier carrier = Carrier::library;
  Algorithm algorithm = Algorithm::library;
  int sms = 0;              ///< The SMs that communicate. With 0, a launched collective takes its usual number.
  bool two_levels = false;  ///< The data crosses the network once, between ranks of the same index.
  int copy_streams = 1;

  bool persistent = false;  ///< One kernel multiplies everything, in place of a library GEMM for each step.
  std::string tile;         ///< If empty, the device's best.
  int gemm_streams = 1;

  Order order = Order::by_chunk;
  bool own_rows_apart = false;  ///< The rank's own rows have a step of their own, while data is on its way.
  bool by_columns = false;
  /// `ramp_up` chunks that each grow by `ratio` come first, then `chunks` equal ones, then `ramp_down` that shrink.
  int chunks = 1;
  int ramp_up = 0;
  int ramp_down = 0;
  double ratio = 2;

  auto operator<=>(const Design&) const = default;
};

}  // namespace fusesim::invent
