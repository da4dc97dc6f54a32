#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// How the ranks of a tensor-parallel group share a projection's weight.
enum class WeightSplit : uint8_t { none, by_outputs, by_inputs };

/// One rank's part of a matrix of the model.
struct Projection {
  std::string name;
  WeightSplit split = WeightSplit::none;
  GemmShape shape;
  WeightFormat format;
};

/// The ops that a step is made of, each embedded with the schedule that its place has chosen.
class StepParts {
 public:
  StepParts(Builder& builder, const Query& whole, bool overlaps);

  std::string schedule_at(const std::string& place) const;

  /// The algorithm that --algorithm gives an op among the ranks of a tensor-parallel group.
  Algorithm algorithm_for(std::string_view op) const;

  /// A query of another op, on the step's system.
  Query part(std::string_view op, std::map<std::string, int64_t> sizes, DType dtype) const;
  Regions embed(const std::string& name, Group group, Query part, const std::string& schedule = "serial",
                const Regions& inputs = {}) const;

  /// Converts `source` to the dtype of the GEMM that reads it. Quantising to 8 bits costs what the GEMM tables show.
  Region operand(const std::string& name, const Region& source, DType dtype) const;
  /// `input` times the transposed weight, by `op` among `group`. Without an input, the op has one of its own.
  Region multiply(const Projection& projection, std::string_view op, Group group, const std::string& schedule,
                  const std::optional<Region>& input = std::nullopt, bool is_common = false) const;
  /// A kernel that is timed, and passes its input on as it is.
  Region pass(const std::string& name, const Region& source, std::optional<Pointwise> kind, double traffic) const;
  /// A kernel that only moves `bytes` through memory.
  void stream(const std::string& name, double bytes) const;
  /// A collective on data of its own.
  void exchange(const std::string& name, std::string_view op, Group group, double bytes, Algorithm algorithm) const;
  /// Embeds the experts, on `tokens` if given, or else on an input of their own.
  Region experts(const std::string& name, const LayerKind& kind, const std::optional<Region>& tokens) const;

  Builder& b;
  const Query& query;
  const ModelStep& step;
  const Architecture& model;
  Group alone;
  Group tensor_group;

 private:
  Flags schedules_;
};

}  // namespace fusesim
