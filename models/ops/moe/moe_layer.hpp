#pragma once

#include "fusesim/models/ops/moe/expert_work.hpp"
#include "fusesim/models/ops/moe/token_exchange.hpp"

namespace fusesim {

/// The buffers of an MoE layer, and the pieces of work that its schedules put in order. The main stream computes.
class MoeLayer {
 public:
  MoeLayer(Builder& b, const Query& query, bool direct, const std::vector<Cut>& cuts);

  /// Returns the rows that the rank's experts get.
  Region dispatch(const Carrier& carrier, const Batch& batch);
  /// Runs the rank's experts on `y`, and returns their results.
  Region compute(const Batch& batch, const Region& y, Launches launches);
  void compute_shared();
  Combine combine(Carrier carrier, std::vector<const Batch*> some) const;
  void sum(Combine& combine, Stream stream, Range tokens) const;
  /// `last` is the stream that has summed the routed results.
  void finish(Stream last);

  std::vector<const Batch*> batches;

 private:
  /// The weights of all experts, stacked by rows.
  struct Weights {
    Region up;
    Region down;
    int count = 1;

    Region up_of(int expert) const { return up.with_rows(up.rows.part(expert, count)); }
    Region down_of(int expert) const { return down.with_rows(down.rows.part(expert, count)); }
  };

  Weights weights(const std::string& prefix, int count, int64_t width);
  Region compute_elsewhere(const Batch& batch, const Region& y, Launches launches);
  /// Returns SwiGLU's output and the results.
  std::pair<Region, Region> feed_forward(const Weights& weights, const Region& input, const std::vector<Range>& rows_of,
                                         Launches launches);

  Builder& b_;
  const Query& query_;
  const Routing& routing_;
  const ExpertWork& work_;
  int64_t hidden_;
  Region x_;
  Region out_;
  Region routed_;
  Weights experts_;
  std::optional<Weights> shared_;
  Region shared_results_;
  std::vector<std::vector<Contribution>> terms_;  ///< The terms of each token's output.
};

}  // namespace fusesim
