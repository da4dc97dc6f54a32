#include "fusesim/sim/invent/batches.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "fusesim/models/own/persistent_kernels.hpp"

namespace fusesim::invent {
namespace {

/// Shards whose slices are multiplied together.
using Stage = std::vector<Turn>;

/// An all-gather begins with what is nearest. A reduction ends with it, since other nodes' sums have further to go.
/// Either way no two ranks meet at one peer.
std::vector<Stage> stages_of(const Design& design, int rounds, int steps, bool gathers) {
  const int shift = gathers ? 0 : 1;
  std::vector<Stage> stages;
  int last_round = -1;
  for (int index = 0; index < rounds * steps; ++index) {
    const Turn turn{(index / steps + shift) % rounds, (index % steps + shift) % steps};
    if (turn.is_own() && design.own_rows_apart) continue;
    const bool is_new_node = std::exchange(last_round, turn.round) != turn.round;
    if (stages.empty() || design.order == Order::by_peer || (design.order == Order::by_node && is_new_node))
      stages.emplace_back();
    stages.back().push_back(turn);
  }
  return stages;
}

int multiplying_sms(const Device& device, const Design& design) {
  return std::max(device.sms - device.sms_held_by(design.sms), 1);
}

Tile tile_of(const Query& query, const Design& design) {
  if (!design.tile.empty()) return parse_own_tile(design.tile);
  const System& system = *query.system;
  if (!design.persistent) return fused_tiles(system.device).front();
  return tuned_tile(system, query.op->parts(query).gemm.value(), {query.dtype, query.out_dtype},
                    multiplying_sms(system.device, design));
}

/// The slices of a stage fill whole tiles together, unless its shards are too short for two such slices.
int64_t granule_of(Tile tile, const Design& design, int64_t length, int64_t shards) {
  constexpr int64_t fewest_rows = 8;
  const int64_t granule = design.by_columns ? tile.columns : tile.rows / std::gcd(tile.rows, shards);
  return std::max(std::min(granule, length / 2), fewest_rows);
}

Slice slice_of(const Slice& whole, Range chunk, const Design& design) {
  return design.by_columns ? Slice{whole.rows, chunk} : Slice{chunk, whole.columns};
}

/// A persistent kernel finishes its tiles a wave at a time, so a chunk of columns should end where a wave does.
class WaveCutter {
 public:
  WaveCutter(Tile tile, int sms) : tile_(tile), sms_(sms) {}

  /// Moves the ends of the chunks of the kernel's next `rows` rows to the nearest ends of waves.
  std::vector<Range> aligned(const std::vector<Range>& chunks, int64_t rows) {
    const int64_t tiles_a_column = std::max<int64_t>(divide_up(rows, tile_.rows), 1);
    const int64_t length = chunks.back().end;
    std::vector<Range> moved;
    int64_t begin = 0;
    for (const Range chunk : chunks) {
      const int64_t waves = (tiles_ + chunk.end / tile_.columns * tiles_a_column + sms_ / 2) / sms_;
      const int64_t end =
          chunk.end == length ? length : std::min((waves * sms_ - tiles_) / tiles_a_column * tile_.columns, length);
      if (end > begin) moved.push_back({std::exchange(begin, end), end});
    }
    tiles_ += divide_up(length, tile_.columns) * tiles_a_column;
    return moved;
  }

 private:
  Tile tile_;
  int sms_;
  int64_t tiles_ = 0;
};

}  // namespace

std::vector<Range> cut(int64_t length, int64_t granule, int ramp_up, int even, int ramp_down, double ratio) {
  std::vector<double> weights(ramp_up + even + ramp_down, 1);
  for (int index = ramp_up - 1; index >= 0; --index) weights[index] = weights[index + 1] / ratio;
  for (size_t index = ramp_up + even; index < weights.size(); ++index) weights[index] = weights[index - 1] / ratio;
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const int64_t granules = divide_up(length, granule);
  const bool has_room = granules >= std::ssize(weights);

  std::vector<Range> chunks;
  double so_far = 0;
  int64_t begin = 0;
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    so_far += weights[index];
    int64_t end = std::llround(real(granules) * so_far / total);
    if (has_room) end = std::clamp(end, begin + 1, granules - (std::ssize(weights) - 1 - index));
    if (end > begin) chunks.push_back({begin * granule, std::min(end * granule, length)});
    begin = end;
  }
  if (chunks.empty()) chunks.emplace_back();
  return chunks;
}

Batches::Batches(const Space& space, const Design& design) : steps(space.width(design)) {
  const Query& query = space.query();
  if (space.collective() != Collective::all_reduce) {
    rounds = query.placement.ranks / steps;
  } else if (design.route == Route::collective && !design.two_levels) {
    // A single all-reduce has no owners.
    steps = 1;
  }
  whole = {{0, query.shape().m / (int64_t{rounds} * steps)}, {0, query.shape().n}};
  const int64_t length = design.by_columns ? whole.columns.size() : whole.rows.size();

  const Batch own_rows{{Turn{}}, whole};
  if (design.own_rows_apart && space.gathers()) all.push_back(own_rows);
  const std::vector<Stage> stages = stages_of(design, rounds, steps, space.gathers());
  const Device& device = query.system->device;
  const Tile tile = device.tiles ? tile_of(query, design) : Tile{1, 1};
  WaveCutter waves(tile, multiplying_sms(device, design));
  for (const Stage& stage : stages) {
    // The ramps shorten the start and the end, where nothing else runs.
    const int ramp_up = &stage == &stages.front() ? design.ramp_up : 0;
    const int ramp_down = &stage == &stages.back() ? design.ramp_down : 0;
    const int64_t granule = device.tiles ? granule_of(tile, design, length, std::ssize(stage)) : 1;
    std::vector<Range> chunks = cut(length, granule, ramp_up, design.chunks, ramp_down, design.ratio);
    // By peer, a node's sum leaves whole, after the one step that multiplies the twin's rows.
    if (design.order == Order::by_peer && !space.gathers() && stage.front().step == 0) chunks = {{0, length}};
    if (design.persistent && design.by_columns) chunks = waves.aligned(chunks, whole.rows.size() * std::ssize(stage));
    for (const Range chunk : chunks) all.push_back({stage, slice_of(whole, chunk, design)});
  }
  if (design.own_rows_apart && !space.gathers()) all.push_back(own_rows);
}

Range Batches::rows_of(Range shard, const Slice& slice) const {
  return {shard.begin + slice.rows.begin, slice.rows.end == whole.rows.end ? shard.end : shard.begin + slice.rows.end};
}

}  // namespace fusesim::invent
