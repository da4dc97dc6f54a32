#include "fusesim/sim/replay/kernel_bounds.hpp"

#include <algorithm>
#include <charconv>

namespace fusesim::replay {
namespace {

/// The shorter side of the tile in a name such as nvjet_tst_192x8_64x8 or Cijk_MT256x32x64; 0 if it has none.
int narrow_side_in(std::string_view name) {
  constexpr int narrowest = 8;
  for (size_t cross = name.find('x'); cross != std::string_view::npos; cross = name.find('x', cross + 1)) {
    const std::string_view before = name.substr(0, cross);
    const std::string_view left = before.substr(before.find_last_not_of("0123456789") + 1);
    const std::string_view right = name.substr(cross + 1);
    int rows = 0;
    int columns = 0;
    std::from_chars(left.data(), left.data() + left.size(), rows);
    std::from_chars(right.data(), right.data() + right.size(), columns);
    if (std::min(rows, columns) >= narrowest) return std::min(rows, columns);
  }
  return 0;
}

}  // namespace

void KernelBounds::describe(std::string_view name, const KernelClass& kernel, Piece& piece) {
  using enum Piece::Resource;
  if (kernel.computes == "attention") decodes_ = may_prefill(name) ? !had_many_tokens_ : is_decoding(kernel);
  if (is_decoding(kernel) && !decodes_) {
    piece.resource = flops;
    piece.is_guessed = true;
    return;
  }
  const bool multiplies = !kernel.computes.empty() && kernel.computes != "other";
  piece.is_guessed = multiplies && kernel.bound.empty();
  if (!piece.is_guessed) {
    piece.resource = kernel.bound == "flops" ? flops : memory;
    return;
  }
  // Libraries pick a narrow tile for few tokens, and such GEMMs are memory-bound, as are those of a decoding step.
  constexpr int widest_tile_of_few_tokens = 48;
  const int side = name.find("sgemm") == std::string_view::npos ? narrow_side_in(name) : 0;
  constexpr int least_tile_of_many_tokens = 128;
  if (kernel.computes == "gemm") had_many_tokens_ = side >= least_tile_of_many_tokens;
  const bool has_few_tokens = decodes_ || (side > 0 && side <= widest_tile_of_few_tokens);
  piece.resource = kernel.computes == "gemm" && has_few_tokens ? memory : flops;
}

}  // namespace fusesim::replay
