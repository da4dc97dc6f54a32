#include "fusesim/viewer/recording.hpp"

#include "fusesim/models/system/catalog.hpp"

namespace fusesim::viewer {

Recording::Recording(std::vector<std::string> paths, NamePatterns patterns, std::shared_ptr<const Run> original,
                     const Flags& what_if)
    : paths_(std::move(paths)), patterns_(std::move(patterns)), original_(std::move(original)) {
  if (original_) return;
  Catalog catalog;
  engine::Worker worker;
  replay::Costs costs(catalog, worker);
  const replay::Workload& read = workload(what_if, costs);
  if (read.measured) {
    original_ = std::make_shared<const Run>(read.recorded, std::vector<std::string>{}, diagnosis_of, patterns_);
    return;
  }
  // A Chakra trace has no times of its own.
  const replay::Replayed replayed = replay::replay(read, {}, costs);
  original_ = std::make_shared<const Run>(
      replayed_timeline(read, replayed), std::vector<std::string>{},
      [&](const Trace& /*unused*/) { return replay::Diagnosis{verdict_of(read, replayed)}; }, patterns_);
}

const replay::Workload& Recording::workload(const Flags& what_if, replay::Costs& costs) {
  const std::string from = what_if.contains("from") ? what_if.at("from") : "";
  if (workload_ && from == from_) return *workload_;
  // A profile that is open need not be read again, and may have come through a pipe.
  const bool is_open = original_ && !original_->timeline().is_own && (!workload_ || workload_->measured);
  replay::Workload built =
      is_open ? replay::workload_of(original_->trace) : replay::read_workload(paths_, patterns_, what_if, costs);
  if (is_open) place_profile(built, what_if, costs);
  from_ = from;
  return workload_.emplace(std::move(built));
}

}  // namespace fusesim::viewer
