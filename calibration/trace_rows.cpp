#include "fusesim/calibration/trace_rows.hpp"

#include <filesystem>
#include <numeric>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/system/devices.hpp"
#include "fusesim/sim/replay/placement.hpp"
#include "fusesim/traces/analysis/groups.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/read/profile_folders.hpp"
#include "fusesim/traces/read/read_trace.hpp"
#include "fusesim/traces/read/unread_formats.hpp"

namespace fusesim {
namespace {

/// The calls of one query.
struct Calls {
  std::string first_place;
  std::vector<Sample> seconds;
  bool may_hold_waiting = false;
};

using ByQuery = std::map<std::pair<std::string, Flags>, Calls>;

/// The ranks in a scale-up domain of the device's system, or of the default system if the device is unknown.
int usual_domain(const Timeline& timeline, std::optional<int> ranks_per_node) {
  const auto known = system_of_device(timeline.device, timeline.device_bytes);
  const auto system = Catalog().load(known ? known->system : usual_system);
  return ranks_per_node && system->host_ranks == 0 ? *ranks_per_node
                                                   : replay::domain_of(*system, ranks_of_job(timeline));
}

const char* way_to_sizes(const TracedCollective& call) {
  return call.library == "HCCL" ? "profile at ProfilerLevel.Level1, and give all ranks' folders"
                                : "profile with PyTorch's profiler and record_shapes=True, or export Nsight's report "
                                  "with --include-json=true";
}

class Collector {
 public:
  Collector(const Trace& trace, const LogHints& hints, MeasurementFile& file)
      : trace_(trace), timeline_(trace.timeline), hints_(hints), file_(file), groups_(trace) {
    const int ranks_per_node = hints.ranks_per_node.value_or(timeline_.ranks_per_node);
    if (ranks_per_node > 0 && ranks_per_node < ranks_of_job(timeline_)) ranks_per_node_ = ranks_per_node;
    file_.ranks_per_node = ranks_per_node_.value_or(0);
    domain_ = usual_domain(timeline_, ranks_per_node_);
  }

  void collect_gemms() {
    for (int rank = 0; rank < std::ssize(timeline_.ranks); ++rank) {
      std::map<SliceId, std::vector<SliceId>> kernels_of;
      timeline_.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
        if (slice.kind != SliceKind::compute) return;
        if (const auto op = product_behind(timeline_, id)) kernels_of[*op].push_back(id);
      });
      for (const auto& [op, kernels] : kernels_of) collect_gemm(op, kernels);
    }
  }

  void collect_collectives() {
    for (const TracedCollective& call : trace_.collectives) {
      const std::string place = place_of(call.last_to_arrive);
      if (call.bytes == 0 || call.ranks < 2 || call.algorithm.empty() || timeline_[call.last_to_arrive].is_fused) {
        file_.set_aside(
            fmt::format("the trace does not give this collective's size, ranks or algorithm; {}", way_to_sizes(call)),
            place);
      } else if (!call.op.starts_with("all-") && call.op != "reduce-scatter") {
        file_.set_aside("ranks may leave this kind of collective before it is done", place);
      } else {
        collect_collective(call, place);
      }
    }
  }

  void add_rows() {
    for (auto& [query, calls] : calls_) {
      if (calls.may_hold_waiting)
        file_.notes.insert(
            "not all ranks are traced, so the fastest call of each collective stands for its transfer time");
      file_.add({calls.first_place, query.first, query.second,
                 Seconds(quantile(calls.seconds, calls.may_hold_waiting ? 0 : 0.5))});
    }
  }

 private:
  std::string place_of(SliceId id) const {
    return fmt::format("{}: rank {} at {}", file_.path, timeline_.ranks[id.rank].rank,
                       format_nanoseconds(timeline_[id].start_ns));
  }

  Calls& add(const std::string& op, Flags flags, const std::string& place, int64_t nanoseconds) {
    Calls& calls = calls_.try_emplace({op, std::move(flags)}, Calls{place}).first->second;
    calls.seconds.push_back({1e-9 * static_cast<double>(nanoseconds)});
    return calls;
  }

  /// The ranks that a call joins. None if the trace does not say, and the call's row would depend on them.
  std::optional<RankGroup> group_of(const TracedCollective& call) {
    const std::vector<RankGroup>& groups = groups_.groups_of(call);
    if (groups.size() == 1 && std::ssize(groups.front()) == call.ranks) return groups.front();
    const bool is_in_one_node = !call.ranks_are_assumed && ranks_of_job(timeline_) <= domain_;
    if (!is_in_one_node && hints_.ranks != call.ranks) return std::nullopt;
    RankGroup neighbours(call.ranks);
    std::iota(neighbours.begin(), neighbours.end(), 0);
    return neighbours;
  }

  void collect_collective(const TracedCollective& call, const std::string& place) {
    const std::optional<RankGroup> group = group_of(call);
    if (!group) {
      return file_.set_aside(
          fmt::format(
              "the trace does not say which ranks this collective joins; if they are {0} neighbours, give --ranks {0}",
              call.ranks),
          place);
    }
    auto row = replay::placed_on(
        {call.op,
         {{"ranks", std::to_string(call.ranks)}, {"bytes", std::to_string(call.bytes)}, {"algorithm", call.algorithm}}},
        *group, domain_);
    if (!row) return file_.set_aside("this collective has unlike numbers of ranks on its nodes", place);
    if (ranks_per_node_) row->second.emplace("ranks-per-node", std::to_string(*ranks_per_node_));
    add(call.op, std::move(row->second), place, call.transfer_ns).may_hold_waiting |=
        std::ssize(call.members) < call.ranks;
  }

  void collect_gemm(SliceId op, const std::vector<SliceId>& kernels) {
    const std::string place = place_of(kernels.front());
    const auto factors = factors_of(timeline_, op);
    if (!factors) {
      return file_.set_aside("the trace does not give this GEMM's shape; profile with record_shapes=True", place);
    }
    const std::string type = lower_case(factors->first.type);
    const char* dtype = type.ends_with("bfloat16") ? "bf16"
                        : type.ends_with("half")   ? "fp16"
                        : type == "float"          ? "fp32"
                                                   : nullptr;
    if (dtype == nullptr || factors->first.elements() == 0 || factors->second.elements() == 0)
      return file_.set_aside("an empty GEMM, or one of another dtype", place);
    int64_t time = 0;
    for (const SliceId id : kernels) {
      const Slice& kernel = timeline_[id];
      if (overlap_in(trace_.phases[id.rank], kernel.time()).in(State::overlapped) > 0)
        return file_.set_aside("this GEMM ran beside communication", place);
      if (dtype == std::string_view("fp32") && uses_tensor_cores(kernel))
        return file_.set_aside("this fp32 GEMM ran in TF32", place);
      time += kernel.duration_ns();
    }
    add("gemm",
        {{"dtype", dtype},
         {"m", std::to_string(factors->first.shape[0])},
         {"n", std::to_string(factors->second.shape[1])},
         {"k", std::to_string(factors->first.shape[1])}},
        place, time);
  }

  bool uses_tensor_cores(const Slice& kernel) const {
    const std::string name = lower_case(timeline_.names[kernel.name]);
    return matches(name, "tf32") || matches(name, "tensorop") || matches(name, "s1688");
  }

  const Trace& trace_;
  const Timeline& timeline_;
  const LogHints& hints_;
  MeasurementFile& file_;
  GroupFinder groups_;
  std::optional<int> ranks_per_node_;  ///< Set only if the job is known to span nodes.
  int domain_ = 0;
  ByQuery calls_;
};

[[noreturn]] void refuse_own_trace(const std::string& path) {
  fail("{}: fusesim wrote this trace, so it is no measurement; give a profiler's", path);
}

MeasurementFile measurements_of_traces(const std::vector<std::string>& paths, const LogHints& hints) {
  MeasurementFile file{
      paths.size() == 1 ? paths.front() : fmt::format("{} and {} more", paths.front(), paths.size() - 1),
      {"profiler trace"}};
  std::vector<std::string> warnings;
  const Trace trace = analyse(read_trace(paths, {}, warnings));
  if (trace.timeline.is_own) refuse_own_trace(file.path);
  if (trace.timeline.device.find(" and ") != std::string::npos)
    fail("{}: the profiles are of unlike devices, {}; calibrate on those of one", file.path, trace.timeline.device);
  file.notes.insert(warnings.begin(), warnings.end());
  if (!trace.timeline.device.empty()) file.device = "cuda";
  file.hardware = name_with_memory(trace.timeline.device, trace.timeline.device_bytes);
  Collector collector(trace, hints, file);
  collector.collect_gemms();
  collector.collect_collectives();
  collector.add_rows();
  if (file.size() == 0) fail("{}: the trace has no aten::mm, aten::addmm or collective", file.path);
  return file;
}

}  // namespace

std::vector<std::string> read_inputs_and_traces(const std::vector<std::string>& paths, const LogHints& hints,
                                                const std::function<void(MeasurementFile)>& take) {
  std::map<std::string, std::vector<std::string>> runs;
  std::vector<std::string> errors = read_inputs(paths, hints, take, [&](const std::string& path) {
    // Sniffing would eat the start of a pipe.
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) return false;
    if (std::ranges::count(paths, path) == 0 && is_side_file(path)) return true;
    if (!looks_like_trace(path)) {
      refuse_unread_format(path);
      return false;
    }
    if (looks_like_own_trace(path)) refuse_own_trace(path);
    runs[folder_of_run(path)].push_back(path);
    return true;
  });
  for (const auto& [folder, files] : runs) {
    try {
      take(measurements_of_traces(files, hints));
    } catch (const Error& error) {
      if (std::ranges::count(paths, files.front()) > 0) throw;
      errors.push_back(printable(error.what()));
    }
  }
  return errors;
}

}  // namespace fusesim
