#pragma once

#include <map>

#include "fusesim/models/own/steps.hpp"

namespace fusesim {

/// A step of tiles, as it is timed.
struct TimedTiles {
  Waves waves;
  /// The work of those waves. A wave that two steps share lies whole in one of them, so this differs from the step's
  /// own products.
  std::vector<own::Product> products;
  GemmShape whole;
  bool launches = false;  ///< It has the kernel's first wave.
};

/// Counts the waves of a rank's persistent kernels. The result has an entry for each step of tiles, by its place.
/// `whole` is the op's GEMM on the rank.
std::map<size_t, TimedTiles> time_tiles(const std::vector<own::Step>& steps, const System& system, GemmShape whole,
                                        GemmTypes types);

/// Whether the host launches the step, rather than a running kernel doing it or a stream waiting.
bool is_launched(const own::Step& step);

/// Throws CheckFailed if a kernel waits with SMs that another stream needs, since a GPU would then hang.
void require_spare_sms(const std::vector<own::Step>& steps, int rank);

/// Parses the `tile` of a step.
Tile parse_own_tile(const std::string& text);

}  // namespace fusesim
