#pragma once

#include <optional>

#include "fusesim/calibration/profile/profile.hpp"

// Finds the steps of a profile, and picks the one to compare.

namespace fusesim {

/// The work of a serving engine's step.
struct StepLoad {
  bool prefills = false;
  bool decodes = false;
  int64_t size = 0;  ///< The tokens of a prefill, or the sequences that decode; 0 if that is unknown or it does both.

  /// Whether the two can be one step.
  bool agrees_with(const StepLoad& other) const;
  /// Such as "decodes 32 sequences".
  std::string text() const;
};

/// What an annotation of vLLM, SGLang or TensorRT-LLM says of its step; nothing for any other name.
std::optional<StepLoad> load_in_annotation(std::string_view name);

struct ProfiledStep {
  int64_t number = 1;  ///< A ProfilerStep's own number. Other steps count from 1.
  Range time;          ///< From the first work that the step launched to the end of the last.
  std::optional<StepLoad> load;
};

/// The steps of the profile's rank: by an engine's annotations, or else by ProfilerStep, or else by launches of graphs
/// that hold several layers. A profile with none of these is one step.
std::vector<ProfiledStep> find_steps(const Profile& profile);

struct ChosenStep {
  ProfiledStep step;
  size_t steps = 1;   ///< All those of the profile.
  size_t alike = 1;   ///< Those of which this one is the median.
  double spread = 1;  ///< The computation of the longest of those over that of the shortest.
};

/// The step of that number. Without one, the median by computation of the steps that are most like `asked`.
ChosenStep choose_step(const Profile& profile, const StepLoad& asked, std::optional<int64_t> number);

}  // namespace fusesim
