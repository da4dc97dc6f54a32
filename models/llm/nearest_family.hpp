#pragma once

#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

/// The family of the config's model_type, or else the one whose keys it has. Fails if it lacks a decoder's usual keys.
const Family& family_for(ConfigKeys config);

/// The warning for a model_type that was read as another family. Fails if a key that was not read shows layers of a
/// kind that the family lacks.
std::string guess_of(const std::string& type, const Family& family, std::vector<std::string> unread);

}  // namespace fusesim::llm
