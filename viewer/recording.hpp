#pragma once

#include "fusesim/viewer/run.hpp"

namespace fusesim::viewer {

/// A trace that what-ifs replay. Only one thread at a time may use it.
class Recording {
 public:
  /// `original` is the run that was read from the paths. If it is null, the files are read at once.
  Recording(std::vector<std::string> paths, NamePatterns patterns, std::shared_ptr<const Run> original,
            const Flags& what_if);

  const std::shared_ptr<const Run>& original() const { return original_; }
  const NamePatterns& patterns() const { return patterns_; }
  /// The workload is built when it is first needed, and again if the what-if names another recorded system.
  const replay::Workload& workload(const Flags& what_if, replay::Costs& costs);

 private:
  std::vector<std::string> paths_;
  NamePatterns patterns_;
  std::shared_ptr<const Run> original_;
  std::optional<replay::Workload> workload_;
  std::string from_;
};

}  // namespace fusesim::viewer
