#pragma once

#include <set>

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// A row of a measurement table: a query, and the time that it took.
struct Measurement {
  std::string place;  ///< "file:line"
  std::string op;
  Flags flags;
  Seconds time{};
  std::optional<Seconds> serial;
  std::string source;

  /// Fails with the row's place.
  Query query(Catalog& catalog) const;
};

/// Benchmarks that time one mechanism rather than an op. docs/running.md says what each is.
inline constexpr std::array<std::string_view, 9> probe_names{
    "launch", "event", "signal", "barrier", "sum", "peer-copy", "sm-copy", "gemm-on-sms", "gemm-beside-copy"};

/// Fails if times of a "cpu" are to stand for a GPU's system, or those of "cuda" for another.
void require_kind_of_device(const System& system, const std::string& device);

inline constexpr size_t largest_measurement_file = size_t{64} << 20U;

/// Rows that are not used, for one cause.
struct SetAside {
  int rows = 0;
  std::string first_place;
};

struct MeasurementFile {
  std::string path;
  std::set<std::string> formats;
  std::string device;    ///< "cpu" or "cuda", where the file says.
  std::string hardware;  ///< The device's name, where the file says.
  /// Its rows without `ranks-per-node` are of logs that do not say where their ranks were.
  bool lacks_placement = false;
  int ranks_per_node = 0;          ///< Of a profile's job, where that spans nodes. Its groups may have fewer on each.
  bool holds_predictions = false;  ///< Its times are a sweep's.
  std::vector<Measurement> rows;
  /// Their `op` is one of probe_names, or is "pair-bandwidth", "pair-latency", "pair-lanes" or "local-copy" of a
  /// node's GPUs.
  std::vector<Measurement> probes;
  std::map<std::string, SetAside> unused;  ///< By cause.
  std::set<std::string> notes;             ///< What had to be assumed.
  std::vector<std::string>
      faults;  ///< Of sections that were set aside. The first is the error if nothing else is left.

  /// Adds the row, or sets it aside if its times are impossible.
  void add(Measurement row);
  /// Fails if it `holds_predictions`.
  void require_measured() const;
  /// Fails if the file has named another device before.
  void name_hardware(const std::string& name);
  void set_aside(const std::string& cause, const std::string& place);
  /// Sets the section aside if `read` fails.
  void read_section(const std::string& place, const std::function<void()>& read);

  /// All that it holds, used or not.
  int size() const;
  /// One for each note and each cause.
  std::vector<std::string> warnings() const;
};

}  // namespace fusesim
