#pragma once

#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

OwnSchedule read_schedule(const std::string& path);
void write_schedule(const std::string& path, const OwnSchedule& schedule);

/// One step as a file holds it.
own::Step parse_step(std::string_view json);

/// Whether a command's operand is a file that calls itself a schedule.
bool names_schedule(const std::string& operand);

/// The query of an op, or of a schedule file.
Query parse_op_or_schedule(const std::string& operand, const Flags& flags, Catalog& catalog);

}  // namespace fusesim
