#include <fmt/core.h>

#include "fusesim/models/collectives/collective_call.hpp"

// NCCL's parallel aggregated trees. Every block has a binomial tree of its own, and the trees' edges of one length
// travel as one message. So any number of ranks takes log2 steps, and the longest edges carry the fewest blocks.

namespace fusesim {
namespace {

/// Sends the blocks of the ranks that lie `first`, `first` + 2 x `distance`, ... behind, as one message.
void send_blocks(Call& call, std::string_view label, int first, int distance, Flag arrived,
                 const std::function<Transfer(int behind)>& block) {
  const int ranks = call.builder().ranks();
  const int64_t count = divide_up(ranks - distance, int64_t{2} * distance);
  for (int index = 0; index < count; ++index) {
    Transfer piece = block(first + 2 * distance * index);
    piece.most_rate = pat_rate(call.builder().system());
    piece.continues = index > 0;
    if (index + 1 == count) piece.notify = arrived;
    call.move(label, std::move(piece));
  }
  call.wait({arrived});
}

}  // namespace

std::vector<Region> pat_reduce(Call& call, const Blocks& in) {
  Builder& b = call.builder();
  std::vector<Region> landings;
  for (int distance = 1; distance < b.ranks(); distance *= 2) {
    const Region landing = b.scratch_like(fmt::format("received from {} ahead", distance), in(0));
    send_blocks(call, "PAT reduce step", distance, distance, b.shared_flag(), [&](int behind) {
      const Region box = in(b.peer(-behind));
      Transfer piece{b.rank(), b.peer(-distance), box, box.in(landing)};
      // The trees end where the ranks do, so a block's last branches may be missing.
      for (int depth = 0; depth < std::ssize(landings) && behind + (1 << depth) < b.ranks(); ++depth)
        piece.plus.push_back(box.in(landings[depth]));
      return piece;
    });
    landings.push_back(landing);
  }
  return landings;
}

void pat_gather(Call& call, const Blocks& out) {
  Builder& b = call.builder();
  for (int distance = (1 << log2_up(b.ranks())) / 2; distance >= 1; distance /= 2) {
    send_blocks(call, "PAT gather step", 0, distance, b.shared_flag(), [&](int behind) {
      const Region box = out(b.peer(-behind));
      return Transfer{b.rank(), b.peer(distance), box, box};
    });
  }
}

}  // namespace fusesim
