#pragma once

#include "fusesim/calibration/logs/inputs.hpp"

// One run of nccl-tests or rccl-tests, as its text and its JSON both tell it.

namespace fusesim {

/// A number as it was printed.
struct Rounded {
  double value = 0;
  double error = 0;  ///< Half a unit of the last printed digit.
};

struct NcclRow {
  std::string place;
  int64_t size = 0;
  int64_t count = 0;
  int element = 0;  ///< The bytes per element.
  bool reduces = false;
  bool has_root = false;
  Rounded microseconds;
  Rounded algorithm_bandwidth;  ///< Both bandwidths are in GB/s.
  Rounded bus_bandwidth;
  bool is_checked = false;
  bool is_checked_in_place = false;
  bool is_wrong = false;
};

struct NcclDevice {
  int rank = 0;
  int group = 0;
  std::string host;
  int number = 0;
  std::string bus;
  std::string name;
};

struct NcclRun {
  std::string program;         ///< The program's name, as the run prints it.
  std::string last_command;    ///< A program that the log mentions before the run.
  bool is_aggregated = false;  ///< With -m, several ops share one launch.
  bool is_blocking = false;    ///< With -z, the host waits for each op.
  std::vector<NcclDevice> devices;
  std::map<Detour, int> detours;
  std::vector<NcclRow> rows;
};

/// The bytes of a type such as "bfloat16" or "f8e4m3"; 0 for any other word.
int nccl_element_size(std::string_view type);

/// Whether two rows agree on their collective and its ranks, as far as their digits tell.
bool can_be_of_one_run(const NcclRow& first, const NcclRow& second);

/// Works out the collective and its ranks, and adds the rows. If that would take a guess, the rows are set aside.
void add_nccl_run(const NcclRun& run, const LogHints& hints, MeasurementFile& file);

}  // namespace fusesim
