#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// The layouts of a model on --ranks devices that `given` leaves open. Inference searches the batch. Training keeps the
/// batch, and searches the size of its micro-batches.
LayoutSpace model_layouts(Flags given, Catalog& catalog);

}  // namespace fusesim
