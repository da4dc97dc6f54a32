#pragma once

#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/ops/context/blocks.hpp"
#include "fusesim/models/own/expert_steps.hpp"
#include "fusesim/models/own/persistent_kernels.hpp"
#include "fusesim/models/own/symmetry.hpp"

namespace fusesim {

/// Every region that a promise names.
std::vector<Region*> regions_in(Promise& promise);

/// Turns one rank's steps into tasks.
class OwnLowering {
 public:
  OwnLowering(const OwnSchedule& schedule, const Symmetry& symmetry, const Query& query, Builder& builder)
      : schedule_(schedule), symmetry_(symmetry), query_(query), b_(builder) {}

  void write();

  void operator()(const own::Gemm& gemm);
  void operator()(const own::Norm& norm);
  void operator()(const own::Sum& sum) { append(on_regions(sum)); }
  void operator()(const own::Quantise& quantise) { append(on_regions(quantise)); }
  void operator()(const own::Tiles& tiles);
  void operator()(const own::ResetFlags& reset);
  void operator()(const own::Shipped& shipped);
  void operator()(const own::Copy& copy);
  void operator()(const own::Signal& signal);
  void operator()(const own::Wait& wait);
  void operator()(const own::Follow& follow);
  void operator()(const own::Barrier& barrier);
  void operator()(const own::AllGather& gather);
  void operator()(const own::ReduceScatter& scatter);
  void operator()(const own::AllReduce& reduce);
  void operator()(const own::Attend& attend) { blocks_->attend_to(attend.owners); }
  void operator()(const auto& stage) { experts_.value().write(stage, stream_, in_kernel_); }

 private:
  void write_attention();
  void write_on(AttentionBlocks& blocks);
  void declare_buffers();
  void write_steps();
  void begin_kernel_if_none_runs(const own::Step& step, bool& runs_kernel);
  int sms_in_kernel(int given) const;

  template <typename Work>
  void append(Work work) {
    in_kernel_ ? b_.then(stream_, label_, std::move(work)) : b_.launch(stream_, label_, std::move(work));
  }

  Region region(const own::Box& box) const { return {buffers_.at(box.buffer), box.rows, box.columns}; }

  /// A kernel's operands with a region for each box.
  Region on_regions(const own::Box& box) const { return region(box); }
  template <template <typename> typename Kind>
  requires requires { Kind<own::Box>::fields(); }
  Kind<Region> on_regions(const Kind<own::Box>& kernel) const {
    return std::apply([&](const auto&... field) { return Kind<Region>{this->on_regions(kernel.*field.member)...}; },
                      kernel.fields());
  }
  template <typename Item>
  auto on_regions(const std::vector<Item>& items) const {
    std::vector<decltype(on_regions(items.front()))> all(items.size());
    std::ranges::transform(items, all.begin(), [this](const Item& item) { return this->on_regions(item); });
    return all;
  }

  Flag flag(const std::string& name, int rank) const { return flags_.at(symmetry_.number_of(name, rank)); }
  DType wire(const own::Box& box) const { return query_.comm_dtype.value_or(b_.dtype_of(region(box))); }
  Mover mover_of(const own::Copy& copy) const;
  void among(Group group, const std::function<void()>& build);
  void collective(const auto& step, const own::Box& data, const std::function<void(const Channel&)>& call);

  const OwnSchedule& schedule_;
  const Symmetry& symmetry_;
  const Query& query_;
  Builder& b_;
  std::map<std::string, int> buffers_;
  std::vector<Flag> flags_;
  std::array<Stream, own::most_streams> streams_{};
  int collectives_ = 0;
  std::map<size_t, TimedTiles> tiles_;
  std::optional<ExpertSteps> experts_;
  AttentionBlocks* blocks_ = nullptr;

  // The current step.
  size_t place_ = 0;
  Stream stream_{};
  bool in_kernel_ = false;
  std::string label_;
};

}  // namespace fusesim
