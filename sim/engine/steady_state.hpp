#pragma once

#include <span>

#include "fusesim/models/schedule/outline.hpp"
#include "fusesim/sim/engine/lowering.hpp"

namespace fusesim::engine {

/// Reads the simulated sample of an outline: how long its passes take, and whether its blocks have become steady.
class SampleTimes {
 public:
  SampleTimes(const Outline& outline, const Lowered& lowered, std::span<const Span> spans);

  /// When each section begins, and last when the final one ends. A section ends when its last rank does.
  const std::vector<double>& seams() const { return seams_; }

  /// Adds to `repeats` how often each section counts if the pass runs `times` times.
  void count(const Pass& pass, double times, std::vector<double>& repeats) const;
  /// The time of each of the outline's passes.
  std::vector<double> pass_times() const;

  /// A block's sections in their order, with the steady copy in place of those that the sample leaves out.
  static std::vector<int> written_out(const Block& block);
  double time_of(int section) const { return seams_[section + 1] - seams_[section]; }
  double repeats_of(int section) const { return lowered_.sections[section].repeats; }

  /// Whether every stream of every rank advances by the same time in a block's steady copy. All later copies then
  /// repeat that one.
  bool is_steady() const;
  /// Whether no stream and no host is slower than that copy. Those that run ahead then never fall behind.
  bool is_led_by_the_slowest() const;

 private:
  struct Paces {
    double least = 0;
    double most = 0;
    double host = 0;
  };

  /// The first section of the copy that stands for those left out.
  static int steady_copy(const Block& block);
  /// When a stream reaches the start of a section. One that is idle keeps up with its rank's main stream.
  double arrival(int rank, int section, size_t stream) const;
  Paces paces(int first, int end) const;
  bool is_steady(const Block& block) const;
  std::vector<Block> shortened_blocks() const;

  const Outline& outline_;
  const Lowered& lowered_;
  std::span<const Span> spans_;
  std::vector<double> seams_;
  double last_wait_for_host_ = 0;
};

}  // namespace fusesim::engine
