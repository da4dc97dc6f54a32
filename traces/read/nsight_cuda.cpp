#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/nsight_tables.hpp"

namespace fusesim {
namespace {

/// Nsight names a call by its symbol, as "cudaStreamSynchronize_ptsz_v7000".
std::string_view name_of_call(std::string_view symbol) {
  const size_t digits = symbol.find_last_not_of("0123456789") + 1;
  if (digits < symbol.size() && symbol.substr(0, digits).ends_with("_v")) symbol = symbol.substr(0, digits - 2);
  return symbol.ends_with("_ptsz") || symbol.ends_with("_ptds") ? symbol.substr(0, symbol.rfind('_')) : symbol;
}

/// Names a value of ENUM_CUDA_MEMCPY_OPER as PyTorch's profiler would. CUDA's arrays lie on the device.
std::string_view name_of_copy_kind(int64_t kind) {
  constexpr std::array names{"Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoD", "Memcpy DtoH",
                             "Memcpy DtoD", "Memcpy DtoD", "Memcpy DtoD", "Memcpy DtoD", "Memcpy HtoH",
                             "Memcpy PtoP", "Memcpy HtoD", "Memcpy DtoH", "Memcpy PtoP"};
  return names[kind > 0 && kind < std::ssize(names) ? kind : 0];
}

/// Gives slices the details that PyTorch's profiler would, so that the same steps link them.
class CudaTableReader {
 public:
  using Row = SqliteFile::Row;

  explicit CudaTableReader(NsightTables& tables)
      : tables_(tables), names_(tables.timeline.names), details_(tables.timeline.details) {}

  void read_kernels() {
    std::unordered_map<int64_t, uint32_t> known;
    scan_streams("CUPTI_ACTIVITY_KIND_KERNEL", "demangledName", "shortName", [&](const Row& row) {
      const std::optional<int64_t> whole_name = row.integer(first_own);
      const int64_t id = whole_name ? *whole_name : row.integer(second_own).value_or(-1);
      const auto [name, is_new] = known.try_emplace(id);
      if (is_new) name->second = names_.add(tables_.string(id).empty() ? "unnamed kernel" : tables_.string(id));
      nameless += tables_.string(id).empty() ? 1 : 0;
      add_kernel(row, name->second);
    });
    scan_streams("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "graphId", "", [&](const Row& row) {
      ++whole_graphs;
      add_kernel(row, names_.add(fmt::format("CUDA graph {}", row.integer(first_own).value_or(0))));
    });
  }

  void read_copies() {
    scan_streams("CUPTI_ACTIVITY_KIND_MEMCPY", "bytes", "copyKind",
                 [&](const Row& row) { add_copy(row, name_of_copy_kind(row.integer(second_own).value_or(0))); });
    scan_streams("CUPTI_ACTIVITY_KIND_MEMSET", "bytes", "", [&](const Row& row) { add_copy(row, "Memset"); });
  }

  void read_calls() {
    std::unordered_map<int64_t, uint32_t> known;
    tables_.database.scan(
        "CUPTI_ACTIVITY_KIND_RUNTIME", {"start", "end", "globalTid", "correlationId", "nameId"}, [&](const Row& row) {
          const int64_t thread = row.integer(2).value_or(0);
          NsightProcess* process = tables_.find_process(thread);
          const std::optional<Range> time = process != nullptr ? tables_.time_of(row) : std::nullopt;
          if (!time) return;
          const auto [name, is_new] = known.try_emplace(row.integer(4).value_or(-1));
          if (is_new) name->second = names_.add(name_of_call(tables_.string(name->first)));
          put("correlation", row.integer(3));
          tables_.host_slices(*process, thread)
              .push_back({time->begin, time->end, SliceKind::host, name->second, details_.finish_entry()});
          process->last_ns = std::max(process->last_ns, time->end);
        });
  }

  /// A stream waits for the last record of the event before the wait. Correlation ids grow with each call.
  void read_waits() {
    using Record = std::tuple<NsightProcess*, int64_t, int64_t>;  // The process, the event and the correlation id.
    std::map<Record, int64_t> recorded_on;
    scan_streams("CUPTI_ACTIVITY_KIND_CUDA_EVENT", "eventId", "", [&](const Row& row) {
      recorded_on[{tables_.find_process(row.integer(global_pid)), row.integer(first_own).value_or(-1),
                   row.integer(correlation).value_or(-1)}] = row.integer(stream).value_or(-1);
    });
    constexpr int64_t stream_wait_event = 2;
    scan_streams("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "eventId", "syncType", [&](const Row& row) {
      NsightProcess* process = tables_.find_process(row.integer(global_pid));
      const std::optional<int64_t> event = row.integer(first_own);
      if (process == nullptr || !event || row.integer(second_own) != stream_wait_event) return;
      const auto after = recorded_on.lower_bound({process, *event, row.integer(correlation).value_or(-1)});
      if (after == recorded_on.begin()) return;
      const auto& [record, source] = *std::prev(after);
      if (std::get<0>(record) == process && std::get<1>(record) == event)
        add_wait(row, *process, source, std::get<2>(record));
    });
  }

  int64_t whole_graphs = 0;
  int64_t nameless = 0;

 private:
  /// The columns that scan_streams gives, after the start and the end.
  enum Column : uint8_t { global_pid = 2, device, stream, correlation, first_own, second_own };

  void scan_streams(const char* table, std::string_view first, std::string_view second,
                    const SqliteFile::Visit& visit) {
    tables_.database.scan(table, {"start", "end", "globalPid", "deviceId", "streamId", "correlationId", first, second},
                          visit);
  }

  void put(std::string_view key, std::optional<int64_t> value) {
    if (!value) return;
    const fmt::format_int text(*value);
    details_.put(key, {text.data(), text.size()});
  }

  void add_kernel(const Row& row, uint32_t name) {
    const std::optional<Range> time = tables_.time_of(row);
    if (!time) return;
    NsightProcess& process = tables_.add_process(row.integer(global_pid));
    const auto [on, is_new] = process.devices.try_emplace(row.integer(device).value_or(0));
    if (is_new) on->second = fmt::format("{}/{}", process.pid, on->first);
    add_work(row, process, on->first, {time->begin, time->end, SliceKind::compute, name});
  }

  void add_copy(const Row& row, std::string_view name) {
    NsightProcess* process = tables_.find_process(row.integer(global_pid));
    const std::optional<Range> time = process != nullptr ? tables_.time_of(row) : std::nullopt;
    if (!time) return;
    // A peer that only gives or takes data is not a rank of this process.
    const int64_t named = row.integer(device).value_or(0);
    const int64_t on = process->devices.contains(named) ? named : process->devices.begin()->first;
    put("bytes", row.integer(first_own));
    add_work(row, *process, on, {time->begin, time->end, SliceKind::memory, names_.add(name)});
  }

  void add_work(const Row& row, NsightProcess& process, int64_t on, Slice slice) {
    const int64_t number = row.integer(stream).value_or(0);
    const auto [thread, is_new] = process.streams.try_emplace({number, on});
    if (is_new) thread->second = tables_.add_thread(process, {process.devices.at(on), std::to_string(number)});
    put("correlation", row.integer(correlation));
    put("stream", number);
    slice.details = details_.finish_entry();
    process.file.threads[thread->second].slices.push_back(slice);
    process.last_ns = std::max(process.last_ns, slice.end_ns);
  }

  void add_wait(const Row& row, NsightProcess& process, int64_t source, int64_t record) {
    const int64_t waiting = row.integer(stream).value_or(-1);
    const auto thread = process.streams.lower_bound({waiting, std::numeric_limits<int64_t>::min()});
    if (thread == process.streams.end() || thread->first.first != waiting) return;
    const std::optional<Range> time = tables_.time_of(row);
    if (!time) return;
    put("correlation", row.integer(correlation));
    put("stream", waiting);
    put("wait_on_stream", source);
    put("wait_on_cuda_event_record_corr_id", record);
    process.file.threads[thread->second].slices.push_back(
        {time->begin, time->end, SliceKind::annotation, names_.add("Stream Wait Event"), details_.finish_entry()});
  }

  NsightTables& tables_;
  Names& names_;
  Details& details_;
};

}  // namespace

void read_cuda_tables(NsightTables& tables, std::vector<std::string>& warnings) {
  CudaTableReader reader(tables);
  reader.read_kernels();
  reader.read_copies();
  reader.read_calls();
  reader.read_waits();
  if (reader.whole_graphs > 0)
    warnings.push_back(fmt::format(
        "{}: {} CUDA graph launch(es) were traced whole, so each counts as one compute kernel, with any communication "
        "in it; profile with --cuda-graph-trace=node",
        printable(tables.path), reader.whole_graphs));
  if (reader.nameless > 0)
    warnings.push_back(fmt::format("{}: {} kernel(s) have no name in StringIds, and count as compute",
                                   printable(tables.path), reader.nameless));
}

}  // namespace fusesim
