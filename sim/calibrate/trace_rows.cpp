#include "fusesim/sim/calibrate/trace_rows.hpp"

#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/analysis/trace.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim {
namespace {

/// The calls of one query.
struct Calls {
  std::string first_place;
  std::vector<Sample> seconds;
  bool may_hold_waiting = false;
};

using ByQuery = std::map<std::pair<std::string, Flags>, Calls>;

class Collector {
 public:
  Collector(const Trace& trace, MeasurementFile& file) : trace_(trace), timeline_(trace.timeline), file_(file) {}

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
            "the trace does not give this collective's size, ranks or algorithm; profile with record_shapes=True",
            place);
      } else if (!call.op.starts_with("all-") && call.op != "reduce-scatter") {
        file_.set_aside("ranks may leave this kind of collective before it is done", place);
      } else {
        Flags flags{{"ranks", std::to_string(call.ranks)},
                    {"bytes", std::to_string(call.bytes)},
                    {"algorithm", call.algorithm}};
        add(call.op, std::move(flags), place, call.transfer_ns).may_hold_waiting |=
            std::ssize(call.members) < call.ranks;
        file_.notes.insert(
            call.ranks_are_assumed
                ? "it names no process groups, so each collective is taken to span all ranks, which fill the nodes"
                : "the ranks of each collective are taken to fill the nodes");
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
  MeasurementFile& file_;
  ByQuery calls_;
};

MeasurementFile measurements_of_traces(const std::vector<std::string>& paths) {
  MeasurementFile file{
      paths.size() == 1 ? paths.front() : fmt::format("{} and {} more", paths.front(), paths.size() - 1),
      {"profiler trace"}};
  std::vector<std::string> warnings;
  const Trace trace = analyse(read_trace(paths, {}, warnings));
  file.notes.insert(warnings.begin(), warnings.end());
  if (!trace.timeline.device.empty()) file.device = "cuda";
  file.hardware = trace.timeline.device;
  Collector collector(trace, file);
  collector.collect_gemms();
  collector.collect_collectives();
  collector.add_rows();
  if (file.size() == 0) fail("{}: the trace has no aten::mm, aten::addmm or collective of PyTorch's", file.path);
  return file;
}

}  // namespace

std::vector<std::string> read_inputs_and_traces(const std::vector<std::string>& paths, const LogHints& hints,
                                                const std::function<void(MeasurementFile)>& take) {
  std::map<std::filesystem::path, std::vector<std::string>> runs;
  std::vector<std::string> errors = read_inputs(paths, hints, take, [&](const std::string& path) {
    // Sniffing would eat the start of a pipe.
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored) || !looks_like_trace(path)) return false;
    runs[std::filesystem::path(path).parent_path()].push_back(path);
    return true;
  });
  for (const auto& [folder, files] : runs) {
    try {
      take(measurements_of_traces(files));
    } catch (const Error& error) {
      if (std::ranges::count(paths, files.front()) > 0) throw;
      errors.push_back(printable(error.what()));
    }
  }
  return errors;
}

}  // namespace fusesim
