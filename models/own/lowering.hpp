#pragma once

#include "fusesim/models/collectives/collectives.hpp"
#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

/// Turns one rank's steps into tasks.
class OwnLowering {
 public:
  OwnLowering(const OwnSchedule& schedule, const Query& query, Builder& builder)
      : schedule_(schedule), query_(query), b_(builder) {}

  void write();

  void operator()(const own::Gemm& gemm);
  void operator()(const own::Norm& norm);
  void operator()(const auto& kernel) { b_.launch(stream_, label_, on_regions(kernel)); }
  void operator()(const own::Copy& copy);
  void operator()(const own::Signal& signal);
  void operator()(const own::Wait& wait);
  void operator()(const own::Follow& follow);
  void operator()(const own::Barrier& barrier);
  void operator()(const own::AllGather& gather);
  void operator()(const own::ReduceScatter& scatter);
  void operator()(const own::AllReduce& reduce);

 private:
  Region region(const own::Box& box) const { return {buffers_.at(box.buffer), box.rows, box.columns}; }

  /// A kernel's operands with a region for each box.
  Region on_regions(const own::Box& box) const { return region(box); }
  template <template <typename> typename Kind>
  Kind<Region> on_regions(const Kind<own::Box>& kernel) const {
    return std::apply([&](const auto&... field) { return Kind<Region>{this->on_regions(kernel.*field.member)...}; },
                      kernel.fields());
  }
  std::vector<Region> on_regions(const std::vector<own::Box>& boxes) const;

  Flag flag(const std::string& name) const { return flags_.at(schedule_.flag_numbers_.at(name)); }
  DType wire(const own::Box& box) const { return query_.comm_dtype.value_or(b_.dtype_of(region(box))); }
  void collective(const own::Box& data, const std::function<void(const Channel&)>& call);

  const OwnSchedule& schedule_;
  const Query& query_;
  Builder& b_;
  std::map<std::string, int> buffers_;
  std::vector<Flag> flags_;
  std::array<Stream, own::most_streams> streams_{};
  int collectives_ = 0;
  Stream stream_{};  ///< The stream and the label of the current step.
  std::string label_;
};

}  // namespace fusesim
