#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// All that `given` leaves open of a model's layout on --ranks devices. Inference searches the batch. Training keeps
/// the batch, and searches the size of its micro-batches.
LayoutSpace model_layouts(Flags given, Catalog& catalog);

}  // namespace fusesim
