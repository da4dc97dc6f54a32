#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// A GEMM kernel with one tile shape, seen as a series of waves. It goes through bands of rows in the order given, and
/// through each band from its first column to its last. A tile may straddle bands that are no multiple of its rows.
class FusedKernel {
 public:
  /// `bands` are the rank's products, in the order of their tiles. Each is padded to a multiple of `padded_to` rows.
  FusedKernel(Builder& b, const Query& query, std::vector<Product> bands, int sms, bool persistent,
              int64_t padded_to = 1);

  int64_t waves() const { return divide_up(tiles_.back().end, sms_); }
  int bands() const { return static_cast<int>(bands_.size()); }

  /// The first wave that needs a band, and the one after the last that works on it.
  int64_t first_wave(int band) const { return tiles_[band].begin / sms_; }
  int64_t end_wave(int band) const { return divide_up(tiles_[band].end, sms_); }

  /// At most `count` spans of about as many waves each, which cover the kernel.
  std::vector<Range> even_spans(int64_t count) const;

  /// The bands that `waves` work on.
  Range bands_in(Range waves) const;

  /// The part of a band's output that `waves` compute.
  Region output_of(int band, Range waves) const;

  /// Appends `waves` to the main stream. The first wave launches the kernel.
  void run(Builder& b, Range waves) const;

 private:
  std::vector<Product> bands_;
  std::vector<Range> tiles_;  ///< The tiles of each band.
  GemmShape whole_;
  Tile tile_;
  int sms_;
  bool persistent_;
  int64_t band_rows_ = 1;
};

/// Before a fused kernel the main stream resets its flags, and the ranks meet. `pacing` means that no result depends on
/// that barrier.
void enter_fused_kernel(Builder& b, bool pacing);

/// After a fused kernel the ranks meet again on `stream`, so that the next call may reuse the buffers.
void leave_fused_kernel(Builder& b, Stream stream, bool pacing = true);

/// --chunks, or `usual`, but no more than there are `rows` to cut. Records the knob.
int chunk_count(Builder& b, const Query& query, int usual, int64_t rows);

/// The SMs that a fused kernel gives to communication. Half as many suffice if they only multicast, since a shard then
/// leaves its rank once. Records the knob.
int communicating_sms(Builder& b, const Query& query, bool only_multicasts = false);

/// The SMs that are left to multiply.
inline int sms_beside(const Builder& b, int moving_sms) {
  return b.system().device.sms - b.system().device.sms_held_by(moving_sms);
}

}  // namespace fusesim
