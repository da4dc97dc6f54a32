#pragma once

#include "fusesim/models/ops/moe/moe_layer.hpp"
#include "fusesim/models/own/steps.hpp"

namespace fusesim {

/// Throws CheckFailed unless the steps take every token to every expert and back, once. `check` cannot tell, since a
/// layer promises what its batches compute.
void require_whole_layer(const std::vector<own::Step>& steps);

/// The query with a few tokens for each batch. The steps do not depend on sizes, so a proof of it holds for all.
Query with_few_tokens(Query query, const std::vector<own::Step>& steps);

/// Turns the steps of `moe` into tasks. A step's stream is followed by one that relays between nodes.
class ExpertSteps {
 public:
  ExpertSteps(Builder& b, const Query& query, const std::string& name, const std::vector<own::Step>& steps);

  void write(const own::Dispatch& dispatch, Stream stream, bool in_kernel);
  void write(const own::Experts& experts, Stream stream, bool in_kernel);
  void write(const own::Combine& combine, Stream stream, bool in_kernel);
  void write(const own::Collect& collect, Stream stream, bool in_kernel);
  void write(const own::SharedExperts& shared, Stream stream, bool in_kernel);
  void finish();

 private:
  /// Returns null if the cut is empty: a function may cut finer than a small layer allows.
  const Batch* batch_of(Cut cut) const;
  Carrier carrier(Stream stream, bool in_kernel, int sms) const;

  Builder& b_;
  Query query_;
  std::vector<Cut> cuts_;  ///< The batches that are not empty, in the order of their combines.
  bool direct_;
  MoeLayer layer_;
  std::map<Cut, Region> rows_;  ///< What each batch's last step gave.
  std::map<Portion, Combine> combines_;
  std::set<Stream> collecting_;
  bool has_counted_ = false;
  bool runs_kernel_ = false;
  bool has_shared_ = false;
};

}  // namespace fusesim
