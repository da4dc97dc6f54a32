#pragma once

#include "fusesim/models/ops/op.hpp"
#include "fusesim/traces/analysis/trace.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim {

/// A profiler's trace of a model's steps, on one rank or several.
struct Profile {
  Trace trace;
  NamePatterns patterns;
  std::vector<std::string> warnings;
  int rank = 0;  ///< The position of the rank that computes longest, which is the one that is compared.
};

/// Fails on a trace that has no kernels, or that fusesim wrote.
Profile read_profile(const std::string& path, NamePatterns patterns);

/// The flags with the system of the profile's device, unless they name one.
Flags on_device_of(const Profile& profile, Flags flags);

}  // namespace fusesim
