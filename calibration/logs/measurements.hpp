#pragma once

#include <set>

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// A slower way than the fabric's own, on which NCCL says that it sent data. With `only_sockets_found`, it has no other
/// network, which matters only to a run across nodes.
enum class Detour : uint8_t { sockets, only_sockets_found, shared_memory, no_gpudirect };

/// What a log says of one run of a collective, besides its times. None of it may reach a system file.
struct LoggedRun {
  std::set<std::string> hosts;    ///< Empty unless the log lists every rank.
  std::map<Detour, int> detours;  ///< The first line that names each.
};

/// The rates of copies between the GPUs of one node.
struct PairRates {
  std::string place;
  std::map<std::pair<int, int>, double> rates;  ///< Bytes per second, by the GPUs of the row and of the column.
};

/// A row of a measurement table: a query, and the time that it took.
struct Measurement {
  std::string place;  ///< "file:line"
  std::string op;
  Flags flags;
  Seconds time{};
  std::optional<Seconds> serial;
  std::string source;
  std::optional<Seconds> first_token{};    ///< Of a deployment, whose `time` is that of each further token.
  std::shared_ptr<const LoggedRun> run{};  ///< The rows of one run share it.

  /// Parses the row's query. An error names the row's place.
  Query query(Catalog& catalog) const;
};

/// Benchmarks that time one mechanism rather than an op. docs/running.md says what each is.
inline constexpr std::array<std::string_view, 9> probe_names{
    "launch", "event", "signal", "barrier", "sum", "peer-copy", "sm-copy", "gemm-on-sms", "gemm-beside-copy"};

/// Fails if "cpu" timings are used for a GPU system, or "cuda" timings for a system that is not a GPU.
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
  /// Whether the rows without `ranks-per-node` come from logs that do not say where their ranks were.
  bool lacks_placement = false;
  /// The ranks per node of a profiled job that spans nodes. The job's groups may have fewer on each node.
  int ranks_per_node = 0;
  bool holds_predictions = false;  ///< Whether the times are a sweep's predictions.
  bool times_whole_jobs = false;   ///< A benchmark's rows time all ranks of a job, so they tell the size of a node.
  std::vector<Measurement> rows;
  /// Each probe's `op` is one of probe_names, or is "pair-bandwidth", "pair-latency", "pair-lanes" or "local-copy" for
  /// a node's GPUs.
  std::vector<Measurement> probes;
  std::vector<PairRates> pair_rates;       ///< The matrices behind the probes "pair-bandwidth".
  std::map<std::string, SetAside> unused;  ///< The rows that were set aside, by cause.
  std::set<std::string> notes;             ///< What the reader had to assume.
  /// The errors of the sections that were set aside. The first is thrown if nothing else is left.
  std::vector<std::string> faults;

  /// Adds the row, or sets it aside if its times are impossible.
  void add(Measurement row);
  /// Fails if it `holds_predictions`.
  void require_measured() const;
  /// Fails if the file has named another device before.
  void name_hardware(const std::string& name);
  void set_aside(const std::string& cause, const std::string& place);
  /// Sets the section aside if `read` fails.
  void read_section(const std::string& place, const std::function<void()>& read);

  /// The number of rows and probes, used or not.
  int size() const;
  /// One warning for each note, and one for each cause of unused rows.
  std::vector<std::string> warnings() const;
};

}  // namespace fusesim
