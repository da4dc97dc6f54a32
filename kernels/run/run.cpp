#include "fusesim/kernels/run/run.hpp"

#include <filesystem>
#include <sstream>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/kernels/device/host_memory.hpp"
#include "fusesim/kernels/numbers/npy.hpp"
#include "fusesim/kernels/run/unsharded.hpp"
#include "fusesim/models/operands/shard.hpp"

namespace fusesim::kernels {
namespace {

/// The reference's budget for all ranks of a process: about a second of plain loops.
constexpr double multiplications_to_check = 1e9;

std::string file_name(const std::string& folder, const Buffer& buffer, int rank) {
  return fmt::format("{}/{}_rank_{}.npy", folder, buffer.name, rank);
}

void require_runnable_dtypes(const Query& query) {
  const DType wire = query.comm_dtype.value_or(query.dtype);
  if (query.dtype == DType::fp4 || query.out_dtype == DType::fp4 || wire == DType::fp4)
    fail("fp4 can be predicted, but not run");
  if (!query.multiplies()) return;
  if (query.op->require_runnable) query.op->require_runnable(query);
  if (is_integer(query.out_dtype) && (query.out_dtype != DType::int32 || !is_integer(query.dtype))) {
    fail("--out-dtype: {} would need scales; run writes floats, or int32 from integers", name_of(query.out_dtype));
  }
  if (query.comm_dtype && (is_integer(wire) || is_integer(query.out_dtype))) {
    fail("--comm-dtype: run cannot convert to or from integers on the wire, which would need scales");
  }
}

void require_room(const Programs& programs, const Backend& backend) {
  double own = 0;
  double inputs = 0;
  for (const Program& program : programs) {
    for (const Buffer& buffer : program.buffers) {
      if (buffer.dtype == DType::fp4) fail("fp4 can be predicted, but not run; give another --dtype");
      const double elements = static_cast<double>(buffer.rows) * static_cast<double>(buffer.columns);
      own += elements * size_of(buffer.dtype);
      // The reference keeps a copy of each input, and another in doubles.
      if (buffer.role == Buffer::Role::input) inputs += elements * (size_of(buffer.dtype) + sizeof(double));
    }
  }
  // Conversions and temporaries take up to as much again.
  const double needed = inputs + (backend.name() == "cpu" ? 2 * own / backend.processes() : 0);
  int streams = 0;
  for (const Program& program : programs) streams += program.streams;
  require_address_space(needed, backend.name() == "cpu" ? streams / backend.processes() : 1);
  if (needed > available_host_bytes()) {
    fail("this run needs about {} of memory, and {} is free; use smaller sizes, or `predict`", format_bytes(needed),
         format_bytes(available_host_bytes()));
  }
}

/// Each input is made once for all schedules. Their inputs differ only where they split a sequence differently.
class Inputs {
 public:
  explicit Inputs(const FillInput& fill) : fill_(fill) {}

  Matrix get(const Programs& programs, int rank, int number) {
    const Buffer& buffer = programs[rank].buffers[number];
    if (buffer.replicated) rank = 0;
    Tensor& tensor = made_[{rank, buffer.name, buffer.rows}];
    if (!tensor.memory) {
      tensor = host_tensor(buffer.rows, buffer.columns, buffer.dtype);
      fill_(rank, buffer, tensor.view);
    }
    return tensor.view;
  }

 private:
  const FillInput& fill_;
  std::map<std::tuple<int, std::string, int64_t>, Tensor> made_;
};

Verdict merged_verdict(const Verdict& own, Backend& backend) {
  Verdict all;
  for (const std::string& text : backend.exchange(
           fmt::format("{} {} {} {} {}", own.elements, own.compared, own.wrong, own.worst, own.first_wrong))) {
    Verdict one;
    std::istringstream words(text);
    words >> one.elements >> one.compared >> one.wrong >> one.worst >> std::ws;
    std::getline(words, one.first_wrong);
    all.add(one);
  }
  return all;
}

SliceKind kind_of(const Task& task) {
  if (const auto* wait = std::get_if<Wait>(&task.work))
    return is_shared(wait->flag) ? SliceKind::communication : SliceKind::wait;
  return std::holds_alternative<Transfer>(task.work) ? SliceKind::communication : SliceKind::compute;
}

RankTimeline timeline_of(const Program& program, int rank, const std::vector<TaskSpan>& spans, Timeline& whole) {
  RankTimeline timeline{rank, fmt::format("rank {}", rank)};
  for (int stream = 0; stream < program.streams; ++stream) timeline.tracks.push_back({name_of(Stream{stream})});
  for (size_t index = 0; index < spans.size(); ++index) {
    const Task& task = program.tasks[index];
    const auto* opaque = std::get_if<Opaque>(&task.work);
    if (std::holds_alternative<Signal>(task.work) || (opaque != nullptr && opaque->role != Opaque::Role::compute))
      continue;
    const auto* transfer = std::get_if<Transfer>(&task.work);
    const uint32_t details =
        transfer == nullptr
            ? 0
            : whole.add_transfer(std::llround(transfer->source.elements() * size_of(transfer->dtype)), transfer->from,
                                 transfer->to, Range{0, transfer->group.size}.shifted(transfer->group.first),
                                 transfer->group.stride);
    timeline.tracks[static_cast<size_t>(task.stream)].slices.push_back(
        {spans[index].start_ns, spans[index].end_ns, kind_of(task), whole.names.add(task.label), details});
  }
  return timeline;
}

/// Runs one schedule: fills its buffers, checks its numbers, times it and builds its timeline.
class Trial {
 public:
  Trial(const RunRequest& request, const ScheduleKind& kind, Backend& backend, Inputs& inputs)
      : request_(request),
        backend_(backend),
        inputs_(inputs),
        result_{&kind},
        schedule_(make_schedule(request.query, kind)),
        programs_(programs_of(schedule_)) {
    require_room(programs_, backend);
    require_same_everywhere();
    executor_ = backend.executor(programs_);
    for_each_own_buffer([&](int rank, int number, const Buffer& buffer) {
      if (buffer.role == Buffer::Role::input) executor_->write(rank, number, inputs.get(programs_, rank, number));
    });
  }

  /// Checks the first run, since in later runs the values left by an earlier one would hide a read that comes too soon.
  void check() {
    executor_->run(false);
    const InputOf input_of = [&](int rank, int number) { return inputs_.get(programs_, rank, number); };
    Expectations expectations(programs_, input_of,
                              schedule_.unsharded ? handed_on_values(programs_, *executor_, backend_) : InputOf{});
    Verdict verdict = compare_with_reference(programs_, *executor_, input_of, expectations,
                                             request_.check_all ? unlimited : multiplications_to_check);
    if (schedule_.unsharded)
      verdict.add(compare_with_unsharded(schedule_.unsharded(), programs_, *executor_, input_of));
    for_each_own_buffer([&](int rank, int number, const Buffer& buffer) {
      const auto is_in_buffer = [&](const Promise& promise) { return promise.region.buffer == number; };
      if (!request_.check_output || buffer.role == Buffer::Role::input) return;
      if (buffer.role == Buffer::Role::scratch && std::ranges::none_of(programs_[rank].promises, is_in_buffer)) return;
      const Tensor values = executor_->read(rank, number);
      const auto for_each = [&](const auto& visit) {
        for (const Promise& promise : programs_[rank].promises) {
          const Region& box = promise.region;
          for (int64_t at = 0; box.buffer == number && at < box.rows.size() * box.columns.size(); ++at) {
            const auto [row, column] = std::div(at, box.columns.size());
            visit(box.rows.begin + row, box.columns.begin + column,
                  expectations.of(promise, buffer.dtype, row, column));
          }
        }
      };
      Verdict other = request_.check_output({rank, buffer, values.view, for_each});
      other.compared = 0;
      verdict.add(other);
    });
    result_.verdict = merged_verdict(verdict, backend_);
  }

  void save(const std::string& folder) {
    std::vector<NewFile> files;
    for_each_own_buffer([&](int rank, int number, const Buffer& buffer) {
      const std::string path = file_name(folder, buffer, rank);
      // An input file that was read from this folder may have another dtype, and is not overwritten.
      if (buffer.role == Buffer::Role::scratch || (buffer.role == Buffer::Role::input && is_input(path))) return;
      files.push_back({path, [=, this] { return to_npy(executor_->read(rank, number).view); }});
    });
    at_place("--save", [&] { add_files(files); });
  }

  ScheduleRun time() && {
    std::vector<Execution> runs;
    runs.reserve(request_.repeats);
    for (int repeat = 0; repeat < request_.repeats; ++repeat) runs.push_back(executor_->run(false));
    std::ranges::sort(runs, {}, &Execution::time);
    Execution& median = runs[(runs.size() - 1) / 2];
    result_.time = median.time;
    result_.fastest = runs.front().time;
    result_.slowest = runs.back().time;

    // Where timing each task would slow the run, the timeline comes from one extra run.
    if (median.spans.empty()) median.spans = executor_->run(true).spans;
    result_.timeline.is_own = true;
    result_.timeline.title =
        fmt::format("{} {}, measured on {}", request_.query.op->name, result_.kind->name, backend_.name());
    for (int rank = 0; rank < std::ssize(programs_); ++rank) {
      result_.timeline.ranks.push_back(timeline_of(programs_[rank], rank, median.spans[rank], result_.timeline));
    }
    return std::move(result_);
  }

 private:
  /// Fails unless all processes have the same sizes. They rely on that, but their flags or system files may differ.
  void require_same_everywhere() const {
    std::string outline = fmt::format("{} {} {}", result_.kind->name, request_.schedules.size(), request_.repeats);
    for (const Program& program : programs_) {
      outline += fmt::format(" {} {}", program.tasks.size(), program.flags);
      for (const Buffer& buffer : program.buffers)
        outline += fmt::format(" {}x{} {}", buffer.rows, buffer.columns, name_of(buffer.dtype));
    }
    const std::vector<std::string> all = backend_.exchange(outline);
    if (const auto other = std::ranges::find_if(all, [&](const std::string& text) { return text != all.front(); });
        other != all.end()) {
      fail("rank {} has another query or system than rank 0; give all ranks the same flags and files",
           other - all.begin());
    }
  }

  void for_each_own_buffer(const std::function<void(int rank, int number, const Buffer&)>& visit) const {
    for (auto rank = static_cast<int>(executor_->own_ranks().begin); rank < executor_->own_ranks().end; ++rank) {
      const auto& buffers = programs_[rank].buffers;
      for (int number = 0; number < std::ssize(buffers); ++number) visit(rank, number, buffers[number]);
    }
  }

  const RunRequest& request_;
  Backend& backend_;
  Inputs& inputs_;
  ScheduleRun result_;
  Schedule schedule_;
  Programs programs_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace

FillInput random_inputs(uint64_t seed, Range integers) {
  return [seed, integers](int rank, const Buffer& buffer, const Matrix& into) {
    const Shard* shard = buffer.shard.get();
    uint64_t own_seed = seed * most_ranks + (shard != nullptr ? 0 : rank);
    for (const char letter : buffer.name) own_seed = own_seed * 131 + static_cast<unsigned char>(letter);
    if (shard == nullptr) return fill_random(into, own_seed, buffer.magnitude, integers);
    // All ranks draw the same whole tensor. Its integers are token numbers.
    const Tensor whole = host_tensor(1, shard->elements, buffer.dtype);
    fill_random(whole.view, own_seed, buffer.magnitude, {0, std::max<int64_t>(std::llround(buffer.magnitude), 1)});
    for (int64_t at = 0; at < into.rows * into.columns; ++at) {
      const int64_t index = shard->whole_index(at);
      set_value(into, at / into.columns, at % into.columns,
                index == Shard::nowhere ? 0 : value_at(whole.view, 0, index));
    }
  };
}

FillInput npy_inputs(const std::string& folder) {
  return [folder](int rank, const Buffer& buffer, const Matrix& into) {
    const std::string own = file_name(folder, buffer, rank);
    const std::string common = fmt::format("{}/{}.npy", folder, buffer.name);
    std::error_code ignored;
    if (std::filesystem::exists(own, ignored)) return read_npy(own, into);
    if (std::filesystem::exists(common, ignored)) return read_npy(common, into);
    fail("--inputs: neither {} nor {} exists; it should hold {} x {} numbers", own, common, into.rows, into.columns);
  };
}

std::vector<ScheduleRun> run_schedules(const RunRequest& request, Backend& backend) {
  const int ranks = devices_of(request.query);
  if (ranks > most_ranks_to_run)
    fail("--ranks: {} ranks are too many to run; the limit is {}", ranks, most_ranks_to_run);
  if (backend.processes() > 1 && ranks != backend.processes()) {
    fail("this query has {} rank(s), and mpirun started {} processes; they must be equal", ranks, backend.processes());
  }
  require_runnable_dtypes(request.query);

  Inputs inputs(request.fill_input);
  std::vector<ScheduleRun> results;
  for (const ScheduleKind* kind : request.schedules) {
    Trial trial(request, *kind, backend, inputs);
    trial.check();
    if (request.save_folder && kind == request.schedules.back()) trial.save(*request.save_folder);
    results.push_back(std::move(trial).time());
  }
  return results;
}

}  // namespace fusesim::kernels
