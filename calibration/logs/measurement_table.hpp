#pragma once

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

void read_measurement_table(std::string_view text, MeasurementFile& file);

/// The rows of a table that need not have times.
std::vector<Measurement> read_queries(const std::string& path);

/// Fails unless rows can be added to this file: it must be a table that append_measurements wrote, or not exist.
void require_appendable(const std::string& path);
void append_measurements(const std::string& path, const std::vector<Measurement>& rows);

}  // namespace fusesim
