#include <fmt/core.h>

#include "fusesim/models/collectives/collective_call.hpp"

// Recursive halving and doubling. A group splits in two, each rank gives its partner in the other half that half's
// blocks, and the halves go on alone. Where a group is odd, the last of its smaller half has two partners.

namespace fusesim {
namespace {

/// One split, as one rank sees it. Ranks are counted by the blocks that they own.
struct Level {
  Range kept;
  Range given;
  int partner = 0;
  bool is_spare = false;     ///< This rank is its partner's second partner.
  std::optional<int> spare;  ///< This rank's second partner, if it has one.
};

/// An all-reduce renumbers the ranks. The renumbering is its own inverse.
int renumbered(const Call& call, int number) {
  return call.subject().collective == Collective::all_reduce ? halving_block(call.builder().ranks(), number) : number;
}

std::vector<Level> levels_of(const Call& call) {
  Builder& b = call.builder();
  if (!is_power_of_two(b.ranks())) b.break_symmetry();
  const int me = renumbered(call, b.rank());
  std::vector<Level> levels;
  for (Range group{0, b.ranks()}; group.size() > 1; group = levels.back().kept) {
    const Range lower = group.part(0, 2);
    const Range upper = group.part(1, 2);
    Level level = lower.contains(me) ? Level{lower, upper} : Level{upper, lower};
    const int64_t place = me - level.kept.begin;
    level.partner = renumbered(call, static_cast<int>(level.given.begin + std::min(place, level.given.size() - 1)));
    level.is_spare = place == level.given.size();
    if (me == upper.end - 1 && lower.size() > upper.size()) level.spare = static_cast<int>(lower.end - 1);
    levels.push_back(level);
  }
  return levels;
}

Boxes boxes_in(const Call& call, const Blocks& blocks, Range numbers) {
  return boxes_of([&](int number) { return blocks(renumbered(call, number)); }, static_cast<int>(numbers.begin),
                  static_cast<int>(numbers.size()));
}

}  // namespace

int halving_block(int ranks, int rank) {
  if (!is_power_of_two(ranks)) return rank;
  int reversed = 0;
  for (int bit = 1; bit < ranks; bit *= 2) reversed = 2 * reversed + rank / bit % 2;
  return reversed;
}

std::vector<Region> halving_reduce(Call& call, const Blocks& in) {
  Builder& b = call.builder();
  const std::vector<Level> levels = levels_of(call);
  std::vector<Region> addends;
  for (int depth = 0; depth < log2_up(b.ranks()); ++depth) {
    // Every rank declares this flag and these buffers, even if its group has no further level.
    const Flag arrived = b.shared_flag();
    const Region first = b.scratch_like(fmt::format("received {}", depth), in(0));
    const Region second = is_power_of_two(b.ranks()) ? first : b.scratch_like(fmt::format("spare {}", depth), in(0));
    if (depth >= std::ssize(levels)) continue;
    const Level& level = levels[depth];
    call.send("halving step",
              {level.partner, boxes_in(call, in, level.given), level.is_spare ? second : first, addends, arrived});
    if (level.is_spare) continue;
    call.wait({arrived, level.spare ? 2 : 1});
    addends.push_back(first);
    if (level.spare) addends.push_back(second);
  }
  return addends;
}

void doubling_gather(Call& call, const Blocks& out) {
  const std::vector<Level> levels = levels_of(call);
  for (int depth = log2_up(call.builder().ranks()) - 1; depth >= 0; --depth) {
    const Flag arrived = call.builder().shared_flag();
    if (depth >= std::ssize(levels)) continue;
    const Level& level = levels[depth];
    const Boxes held = boxes_in(call, out, level.kept);
    if (!level.is_spare) call.send("doubling step", {.to = level.partner, .boxes = held, .arrived = arrived});
    if (level.spare) call.send("doubling step", {.to = *level.spare, .boxes = held, .arrived = arrived});
    call.wait({arrived});
  }
}

}  // namespace fusesim
