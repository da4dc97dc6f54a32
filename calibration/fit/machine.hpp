#pragma once

#include "fusesim/calibration/logs/measurements.hpp"
#include "fusesim/models/system/devices.hpp"

// What the inputs of a calibration tell of the machine that they were measured on.

namespace fusesim {

/// Whether the library's rates were fitted on timings, and are not guessed from a datasheet.
bool has_measured_collectives(const System& system);

System system_of(const DeviceSystem& device, Catalog& catalog);

/// The system to start from: `base`, or else the system of the files' device, with `settings` applied. Fails if the
/// files come from several devices, or from a device other than the base's.
System base_for(std::vector<MeasurementFile>& files, const std::string& base, const std::vector<std::string>& settings,
                Catalog& catalog);

/// Sets the system's node size to what the logs show, unless `is_given`. Fails if a log does not say where its ranks
/// were, and their placement would be a guess.
void settle_nodes(std::vector<MeasurementFile>& files, System& system, bool is_given);

}  // namespace fusesim
