#include "fusesim/calibration/logs/measurements.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/devices.hpp"

namespace fusesim {

Query Measurement::query(Catalog& catalog) const {
  return at_place(place, [&] { return parse_query(op, flags, catalog); });
}

void require_kind_of_device(const System& system, const std::string& device) {
  if (device == "cpu" && system.device.tiles)
    fail("these times are a CPU's, and {} is a GPU; use the system cpu", system.name);
  if (device == "cuda" && !system.device.tiles && !system.exact)
    fail("these times are a GPU's, and {} is none; use the nearest GPU's system", system.name);
}

void MeasurementFile::add(Measurement row) {
  const auto is_possible = [](Seconds time) { return time.count() >= 0 && time.count() <= 1e9; };
  if (!is_possible(row.time) || !is_possible(row.serial.value_or(row.time))) {
    return set_aside("its time is missing, negative or no number", row.place);
  }
  if (!is_possible(row.first_token.value_or(row.time))) row.first_token.reset();
  rows.push_back(std::move(row));
}

void MeasurementFile::require_measured() const {
  if (!holds_predictions) return;
  fail(
      "{}: these are fusesim's predictions, and no measurements; if the times are yours, keep only the flags and times",
      path);
}

void MeasurementFile::name_hardware(const std::string& name) {
  if (hardware.empty()) hardware = printable(name);
  if (name.empty() || letters_of(name) == letters_of(hardware)) return;
  if (const auto device = system_of_device(name); device && device == system_of_device(hardware)) return;
  fail("{}: it holds timings of both {} and {}; keep one kind of device to a file", path, hardware, printable(name));
}

void MeasurementFile::set_aside(const std::string& cause, const std::string& place) {
  ++unused.try_emplace(cause, SetAside{0, place}).first->second.rows;
}

void MeasurementFile::read_section(const std::string& place, const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    set_aside(error.what(), place);
    faults.push_back(place + ": " + error.what());
  }
}

int MeasurementFile::size() const {
  auto count = static_cast<int>(rows.size() + probes.size());
  for (const auto& [cause, aside] : unused) count += aside.rows;
  return count;
}

std::vector<std::string> MeasurementFile::warnings() const {
  constexpr size_t most_causes = 20;
  std::vector<std::string> lines;
  lines.reserve(notes.size() + unused.size());
  for (const std::string& note : notes) lines.push_back(printable(path) + ": " + note);
  for (const auto& [cause, aside] : unused) {
    if (lines.size() == most_causes) break;
    lines.push_back(
        fmt::format("{}: {} set aside: {}", printable(aside.first_place),
                    aside.rows == 1 ? "the row is" : fmt::format("this row and {} more are", aside.rows - 1), cause));
  }
  return lines;
}

}  // namespace fusesim
