#pragma once

#include <optional>

#include "fusesim/traces/analysis/trace.hpp"

namespace fusesim {

/// A slice's last dependency: one of its links, or else the slice before it on its stream, as a `wait` link.
std::optional<Link> last_cause(const Trace& trace, SliceId id);

/// The first slice that depends on this one: through a link, or else as the next on its stream.
std::optional<SliceId> first_effect(const Trace& trace, SliceId id);

}  // namespace fusesim
