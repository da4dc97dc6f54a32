#pragma once

#include "fusesim/calibration/logs/measurements.hpp"
#include "fusesim/models/system/devices.hpp"

// What the inputs of a calibration tell of the machine that they were measured on.

namespace fusesim {

System system_of(const DeviceSystem& device, Catalog& catalog);

/// The system to start from: `base`, or without one that of the files' device, with `settings` applied. Fails if the
/// files are of several devices, or of another than the base.
System base_for(std::vector<MeasurementFile>& files, const std::string& base, const std::vector<std::string>& settings,
                Catalog& catalog);

/// Gives `system` the size of node that the logs show, unless `is_given`, and places the rows of logs that do not say
/// where their ranks were. Fails where that would be a guess.
void settle_nodes(std::vector<MeasurementFile>& files, System& system, bool is_given);

}  // namespace fusesim
