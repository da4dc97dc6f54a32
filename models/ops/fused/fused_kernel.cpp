#include "fusesim/models/ops/fused/fused_kernel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace fusesim {
namespace {

/// A device without tiles can stop after any row. All ranks take the tile of the largest share, and so have the same
/// waves.
Tile usual_tile(const System& system, const Query& query, int sms) {
  if (!system.device.tiles) return {1, 256};
  return tuned_tile(system, query.op->parts(query).gemm.value(), {query.dtype, query.out_dtype}, sms);
}

}  // namespace

FusedKernel::FusedKernel(Builder& b, const Query& query, std::vector<Product> bands, int sms, bool persistent,
                         int64_t padded_to)
    : bands_(std::move(bands)),
      whole_{0, bands_.front().weight.rows.size(), bands_.front().weight.columns.size()},
      tile_(query.tile ? *query.tile : usual_tile(b.system(), query, sms)),
      sms_(sms),
      persistent_(persistent) {
  const int64_t tiles_across = std::max<int64_t>(divide_up(whole_.n, tile_.columns), 1);
  Range padded;
  for (const Product& band : bands_) {
    const int64_t rows = band.out.rows.size();
    padded = {padded.end, padded.end + divide_up(rows, padded_to) * padded_to};
    tiles_.push_back({padded.begin / tile_.rows * tiles_across, divide_up(padded.end, tile_.rows) * tiles_across});
    whole_.m += rows;
    band_rows_ = std::max(band_rows_, rows);
  }
  band_rows_ = std::min(std::max(band_rows_, tile_.rows), whole_.m);
  if (b.system().device.tiles || query.tile) b.knob("tile", fmt::format("{}x{}", tile_.rows, tile_.columns));
}

std::vector<Range> FusedKernel::even_spans(int64_t count) const {
  count = std::min(count, waves());
  std::vector<Range> spans;
  spans.reserve(count);
  for (int64_t index = 0; index < count; ++index) spans.push_back(Range{0, waves()}.part(index, count));
  return spans;
}

Range FusedKernel::bands_in(Range waves) const {
  const auto first = std::ranges::partition_point(tiles_, [&](Range band) { return band.end <= waves.begin * sms_; });
  const auto last = std::ranges::partition_point(tiles_, [&](Range band) { return band.begin < waves.end * sms_; });
  return {first - tiles_.begin(), last - tiles_.begin()};
}

Region FusedKernel::output_of(int band, Range waves) const {
  const Range tiles = tiles_[band];
  const Region& out = bands_[band].out;
  // The columns stand for the tiles by share, which keeps a span of waves one box.
  const auto column_at = [&](int64_t wave) {
    const auto done = static_cast<double>(std::clamp(wave * sms_, tiles.begin, tiles.end) - tiles.begin);
    const double share = tiles.empty() ? 0 : done / static_cast<double>(tiles.size());
    return out.columns.begin + std::llround(share * static_cast<double>(out.columns.size()));
  };
  return out.with_columns({column_at(waves.begin), column_at(waves.end)});
}

void FusedKernel::run(Builder& b, Range waves) const {
  if (waves.empty()) return;
  Gemm gemm{.whole = whole_, .waves = Waves{tile_, waves.size(), sms_, band_rows_, persistent_}};
  const Range touched = bands_in(waves);
  for (auto band = static_cast<int>(touched.begin); band < touched.end; ++band) {
    const Region out = output_of(band, waves);
    if (!out.empty()) gemm.products.push_back({bands_[band].input, bands_[band].weight.with_rows(out.columns), out});
  }
  if (waves.begin == 0) {
    b.launch(Stream::main, "gemm waves", std::move(gemm));
  } else {
    b.then(Stream::main, "gemm waves", std::move(gemm));
  }
}

void enter_fused_kernel(Builder& b, bool pacing) {
  b.launch(Stream::main, "reset flags", Opaque{b.system().device.kernel_latency, Opaque::Role::barrier});
  b.barrier(Stream::main, pacing);
}

void leave_fused_kernel(Builder& b, Stream stream, bool pacing) {
  b.barrier(stream, pacing);
  // In a loop the host works ahead of the device, so its time shows only where it is the longer.
  b.then(stream, "Python wrapper", Opaque{b.system().host_fused_call, Opaque::Role::host});
}

int chunk_count(Builder& b, const Query& query, int usual, int64_t rows) {
  const auto chunks = static_cast<int>(std::clamp<int64_t>(rows, 1, query.chunks.value_or(usual)));
  b.knob("chunks", std::to_string(chunks));
  return chunks;
}

int communicating_sms(Builder& b, const Query& query, bool only_multicasts) {
  const int usual = b.system().overlap.comm_sms / (only_multicasts ? 2 : 1);
  const int sms = query.sms.value_or(std::min(usual, b.system().device.moving_cores() / 2));
  b.knob("sms", std::to_string(sms));
  return sms;
}

}  // namespace fusesim
