#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/calibration/logs/inputs.hpp"
#include "fusesim/calibration/logs/log_text.hpp"

// One reader for each program's output. Each adds what it finds to `file`, with its format's name, or else nothing.

namespace fusesim {

/// These three return whether the document is in their format.
bool read_google_benchmark(const Json& document, MeasurementFile& file);
bool read_nccl_json(const Json& document, const LogHints& hints, MeasurementFile& file);
bool read_nvbandwidth_json(const Json& document, MeasurementFile& file);

void read_rccl_json(std::string_view text, const LogHints& hints, MeasurementFile& file);
void read_rccl_table(std::string_view text, const LogHints& hints, MeasurementFile& file);
void read_aiconfigurator_table(std::string_view text, MeasurementFile& file);
void read_infersim_table(std::string_view text, MeasurementFile& file);
void read_vidur_table(std::string_view text, MeasurementFile& file);

void read_nccl_log(const LogLines& lines, std::map<int, Detour> detours, const LogHints& hints, MeasurementFile& file);
void read_hccl_log(const LogLines& lines, const LogHints& hints, MeasurementFile& file);
void read_deepep_log(const LogLines& lines, const LogHints& hints, MeasurementFile& file);
void read_mori_log(const LogLines& lines, const LogHints& hints, MeasurementFile& file);
void read_nvbandwidth_log(const LogLines& lines, MeasurementFile& file);
void read_peer_test(const LogLines& lines, MeasurementFile& file);
void read_topology(const LogLines& lines, MeasurementFile& file);

}  // namespace fusesim
