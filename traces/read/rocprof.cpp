#include "fusesim/traces/read/rocprof.hpp"

#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

class RocprofConverter {
 public:
  RocprofConverter(const RocprofProcess& process, const std::string& path, Timeline& timeline)
      : process_(process), timeline_(timeline) {
    file_.path = path;
    file_.host = process.host;
    file_.has_known_categories = true;
    file_.has_exact_times = true;
    for (const RocprofRecord& kernel : process.kernels) working_.insert(kernel.agent);
    file_.device = trim(printable(agent(*working_.begin()).product));
    for (const auto& [id, each] : process.agents) file_.visible_devices += each.is_gpu ? 1 : 0;
  }

  TraceFile convert(std::vector<std::string>& warnings) && {
    for (const RocprofRecord& kernel : process_.kernels) {
      // HIP copies and fills with kernels of its own.
      const bool copies = timeline_.names[kernel.name].starts_with("__amd_rocclr_");
      add_work(kernel, kernel.agent, copies ? SliceKind::memory : SliceKind::compute,
               fmt::format("queue {}", kernel.queue));
    }
    for (RocprofRecord copy : process_.copies) {
      copy.name = timeline_.names.add(name_of_copy(copy));
      add_work(copy, issuer_of(copy), SliceKind::memory, "copies");
    }
    for (const RocprofRecord& call : process_.calls)
      add(call, process_.id, fmt::format("thread {}", call.queue), SliceKind::host);
    if (timeless_ > 0)
      warnings.push_back(
          fmt::format("{}: {} records have no possible time, and were passed over", printable(file_.path), timeless_));
    return std::move(file_);
  }

 private:
  /// An agent that the file does not list is a GPU if it ran kernels.
  RocprofAgent agent(int64_t id) const {
    const auto listed = process_.agents.find(id);
    if (listed != process_.agents.end()) return listed->second;
    return {working_.contains(id), count_of_ranks_in(std::to_string(id)).value_or(0)};
  }

  std::string name_of_copy(const RocprofRecord& copy) const {
    const bool from_gpu = agent(copy.agent).is_gpu;
    const bool to_gpu = agent(copy.target).is_gpu;
    if (from_gpu && to_gpu && copy.agent != copy.target) return "Memcpy PtoP";
    return fmt::format("Memcpy {}to{}", from_gpu ? 'D' : 'H', to_gpu ? 'D' : 'H');
  }

  /// The GPU that a copy is shown on. A peer that only gives or takes data is not a rank of this process.
  int64_t issuer_of(const RocprofRecord& copy) const {
    if (working_.contains(copy.agent)) return copy.agent;
    return working_.contains(copy.target) ? copy.target : *working_.begin();
  }

  void add_work(const RocprofRecord& record, int64_t on, SliceKind kind, const std::string& without_stream) {
    const std::string id = fmt::format("{}/{}", process_.id, on);
    if (TraceProcess& process = file_.processes[id]; !process.device)
      process.device = TraceDevice{agent(on).number, id, "GPU"};
    add(record, id, record.stream > 0 ? fmt::format("stream {}", record.stream) : without_stream, kind);
  }

  void add(const RocprofRecord& record, const std::string& process, const std::string& thread, SliceKind kind) {
    if (record.time.begin < 0 || record.time.size() < 0 || real(record.time.end) > latest_ns) {
      ++timeless_;
      return;
    }
    constexpr size_t most_tracks = 200'000;
    const auto [place, is_new] = threads_.try_emplace({process, thread}, file_.threads.size());
    if (is_new) {
      if (file_.threads.size() == most_tracks) fail("{}: it has more than {} threads", file_.path, most_tracks);
      file_.threads.push_back({process, thread, thread});
      file_.processes[process];
    }
    Details& details = timeline_.details;
    details.drop_entry();
    if (record.correlation >= 0) details.put("correlation", std::to_string(record.correlation));
    if (record.bytes > 0) details.put("bytes", std::to_string(record.bytes));
    file_.threads[place->second].slices.push_back(
        {record.time.begin, record.time.end, kind, record.name, details.finish_entry()});
  }

  const RocprofProcess& process_;
  Timeline& timeline_;
  TraceFile file_;
  std::set<int64_t> working_;
  std::map<std::pair<std::string, std::string>, size_t> threads_;
  int64_t timeless_ = 0;
};

}  // namespace

std::optional<TraceFile> trace_of_rocprof(const RocprofProcess& process, const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings) {
  if (process.kernels.empty()) return std::nullopt;
  TraceFile file = RocprofConverter(process, path, timeline).convert(warnings);
  if (!file.has_work()) fail("{}: none of its kernels has a possible start_timestamp and end_timestamp", path);
  return file;
}

}  // namespace fusesim
