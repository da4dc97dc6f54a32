#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/sim/serve/serve.hpp"
#include "fusesim/sim/study/frontier.hpp"

namespace fusesim::commands {

void print_serving(const Serving& serving);
Json serving_document(const Serving& serving);

/// The points of each schedule, by its name.
Json frontiers_json(const std::vector<Frontier>& frontiers);

}  // namespace fusesim::commands
