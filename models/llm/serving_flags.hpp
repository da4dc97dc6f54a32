#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// The flags of `model` that only inference takes. `serve` passes them on to its steps.
const std::vector<FlagInfo>& serving_flags();

/// Sets the step's engine, and fails if that does not run such a step.
void read_engine(const Flags& flags, ModelStep& step);

/// How many tokens each sequence emits in a step that checks so many drafted ones.
double read_accepted(const Flags& flags, int draft_tokens, std::vector<std::string>& warnings);
int read_draft_tokens(const Flags& flags);

/// Settles the graph, the streams and the all-reduce. It needs the step's layout, requests and dtypes.
void read_serving(const Flags& flags, Query& query, ModelStep& step);

/// The size of the graph that an engine replays for so many tokens.
int64_t captured_size(int64_t tokens);

}  // namespace fusesim
