#pragma once

#include <pybind11/pybind11.h>

namespace fusesim {

/// Adds the class through which Python writes an OwnSchedule.
void define_schedule(pybind11::module_& module);

}  // namespace fusesim
