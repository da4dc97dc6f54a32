#pragma once

#include <span>

#include "fusesim/models/own/steps.hpp"

namespace fusesim::invent {

/// The labels of one rank's steps, stream by stream, with each run of repeated steps as a loop.
std::vector<std::string> pseudocode_of(std::span<const own::Step> steps);

}  // namespace fusesim::invent
