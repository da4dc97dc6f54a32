#include "fusesim/kernels/cuda/cuda_executor.hpp"

#include <deque>
#include <map>

#include "fusesim/kernels/cuda/cuda_kernels.hpp"
#include "fusesim/kernels/device/local_work.hpp"
#include "fusesim/kernels/device/queue_order.hpp"

namespace fusesim::kernels::cuda {
namespace {

bool has_work_on_host(const Program& program) {
  return std::ranges::any_of(program.tasks, [](const Task& task) {
    const auto* attention = std::get_if<Attention>(&task.work);
    return std::holds_alternative<HostFunction>(task.work) || (attention != nullptr && attention->is_block());
  });
}

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(Programs programs, int gpus)
      : programs_(std::move(programs)), steps_(queue_order(programs_)), ranks_(programs_.size()) {
    for (int rank = 0; rank < count(); ++rank) {
      for (int stream = 0; stream < programs_[rank].streams; ++stream) ranks_[rank].streams.emplace_back(rank % gpus);
      for (CudaKernels& stream : ranks_[rank].streams)
        ranks_[rank].work.emplace_back(stream, [this, rank](const Region& region) { return view(rank, region); });
      CudaKernels& kernels = ranks_[rank].streams.front();
      for (const Buffer& buffer : programs_[rank].buffers) {
        if (is_only_moved(buffer.dtype)) fail("--dtype: {} runs only on the CPU", name_of(buffer.dtype));
        const Matrix& view =
            ranks_[rank].buffers.emplace_back(kernels.tensor(buffer.rows, buffer.columns, buffer.dtype)).view;
        require(cudaMemsetAsync(view.data, 0xff, view.bytes(), kernels.queue().use()), "clear a buffer");
      }
    }
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (steps_[index].is_awaited) done_.emplace(index, kernels_of(steps_[index]).queue().new_event());
    }
    finish();
  }

  Range own_ranks() const override { return {0, count()}; }

  void write(int rank, int buffer, const Matrix& values) override {
    ranks_[rank].streams.front().copy_and_wait(values.data, ranks_[rank].buffers[buffer].view.data, values.bytes());
  }

  Tensor read(int rank, int buffer) override {
    return ranks_[rank].streams.front().download(ranks_[rank].buffers[buffer].view);
  }

  Execution run(bool with_spans) override {
    // The first run allocates what it needs, and work on the host waits for its operands. A graph can do neither.
    if (with_spans || !has_run_ || std::ranges::any_of(programs_, has_work_on_host)) return run_eagerly();
    if (!graph_) {
      const std::vector<const Queue*> all = queues();
      graph_.emplace(*all.front(), std::vector(all.begin() + 1, all.end()), [&] { enqueue(nullptr); });
    }
    return {graph_->replay()};
  }

 private:
  struct RankState {
    std::deque<CudaKernels> streams;
    std::deque<LocalWork> work;
    std::vector<Tensor> buffers;
  };

  using Marks = std::vector<std::pair<Event, Event>>;

  int count() const { return static_cast<int>(programs_.size()); }
  const Task& task_of(const QueuedTask& step) const { return programs_[step.rank].tasks[step.task]; }
  CudaKernels& kernels_of(const QueuedTask& step) {
    return ranks_[step.rank].streams[static_cast<size_t>(task_of(step).stream)];
  }
  Matrix view(int64_t rank, const Region& region) const {
    return ranks_[rank].buffers[region.buffer].view.box(region.rows, region.columns);
  }

  std::vector<const Queue*> queues() const {
    std::vector<const Queue*> all;
    for (const RankState& rank : ranks_) {
      for (const CudaKernels& stream : rank.streams) all.push_back(&stream.queue());
    }
    return all;
  }

  void finish() const {
    for (const Queue* queue : queues()) queue->finish();
  }

  /// Runs with events around every task. Event times compare only within a GPU, so each rank counts from its own start.
  Execution run_eagerly() {
    constexpr Seconds to_queue_a_task{40e-6};
    has_run_ = true;
    Marks marks;
    for (const QueuedTask& step : steps_)
      marks.emplace_back(kernels_of(step).queue().new_event(true), kernels_of(step).queue().new_event(true));
    std::vector<Event> starts;
    starts.reserve(ranks_.size());
    for (const RankState& rank : ranks_) starts.push_back(rank.streams.front().queue().new_event(true));
    for (int rank = 0; rank < count(); ++rank) {
      ranks_[rank].streams.front().queue().hold(std::min(to_queue_a_task * steps_.size(), Seconds(1)));
      ranks_[rank].streams.front().queue().record(starts[rank]);
      for (const CudaKernels& stream : ranks_[rank].streams) stream.queue().wait(starts[rank]);
    }
    enqueue(&marks);
    finish();

    Execution execution;
    for (const Program& program : programs_) execution.spans.emplace_back(program.tasks.size());
    for (size_t index = 0; index < steps_.size(); ++index) {
      const QueuedTask& step = steps_[index];
      const Seconds end = elapsed(starts[step.rank], marks[index].second);
      execution.spans[step.rank][step.task] = {
          std::llround(elapsed(starts[step.rank], marks[index].first).count() * 1e9), std::llround(end.count() * 1e9)};
      execution.time = std::max(execution.time, end);
    }
    return execution;
  }

  void enqueue(const Marks* marks) {
    for (size_t index = 0; index < steps_.size(); ++index) {
      const QueuedTask& step = steps_[index];
      CudaKernels& kernels = kernels_of(step);
      if (marks != nullptr) kernels.queue().record((*marks)[index].first);
      for (const size_t earlier : step.after) kernels.queue().wait(done_.at(earlier));
      enqueue_work(index, kernels);
      if (marks != nullptr) kernels.queue().record((*marks)[index].second);
      if (step.is_awaited) kernels.queue().record(done_.at(index));
    }
  }

  LocalWork& work_of(const QueuedTask& step) {
    return ranks_[step.rank].work[static_cast<size_t>(task_of(step).stream)];
  }

  void enqueue_work(size_t index, CudaKernels& kernels) {
    const auto& work = task_of(steps_[index]).work;
    kernels.limit_sms(0);
    std::visit(
        [&](const auto& kernel) {
          if constexpr (AnyKernel<std::remove_cvref_t<decltype(kernel)>>) work_of(steps_[index]).run(kernel);
        },
        work);
    if (const auto* transfer = std::get_if<Transfer>(&work)) enqueue_transfer(index, *transfer, kernels);
    if (const auto* opaque = std::get_if<Opaque>(&work); opaque != nullptr && opaque->role == Opaque::Role::compute)
      kernels.queue().hold(opaque->duration);
  }

  void enqueue_with_scales(const QueuedTask& step, const Transfer& transfer, CudaKernels& kernels) {
    const Matrix exact = view(step.rank, transfer.source);
    const Matrix rounded = work_of(step).after_scaling(transfer, exact);
    for (const int to : ranks_in(transfer.to, transfer.group, count()))
      kernels.convert(to == step.rank ? exact : rounded, view(to, transfer.target));
  }

  void enqueue_transfer(size_t index, const Transfer& transfer, CudaKernels& kernels) {
    const int rank = steps_[index].rank;
    kernels.limit_sms(transfer.sms);
    if (transfer.scale_block > 0) return enqueue_with_scales(steps_[index], transfer, kernels);
    std::vector<Matrix> terms;
    for (const int from : ranks_in(transfer.from, transfer.group, count()))
      terms.push_back(view(from, transfer.source));
    for (const Region& addend : transfer.plus) terms.push_back(view(rank, addend));

    const Group targets = ranks_in(transfer.to, transfer.group, count());
    const bool leaves = transfer.from != rank || transfer.to != rank;
    const bool is_rounded = leaves && terms.front().dtype != transfer.dtype;
    if (is_rounded || (terms.size() > 1 && (targets.size > 1 || transfer.accumulate))) {
      Tensor& staged = staged_[index];
      if (!staged.memory)
        staged = kernels.tensor(terms.front().rows, terms.front().columns,
                                is_rounded ? transfer.dtype : terms.front().dtype);
      kernels.sum(terms, staged.view);
      terms = {staged.view};
    }
    for (const int to : targets) {
      const Matrix target = view(to, transfer.target);
      if (transfer.accumulate) {
        kernels.sum(std::array{target, terms.front()}, target);
      } else if (transfer.mover == Mover::copy_engine && terms.size() == 1 && terms.front().dtype == target.dtype) {
        if (terms.front().data != target.data) kernels.copy(terms.front(), target);
      } else {
        kernels.sum(terms, target);
      }
    }
  }

  Programs programs_;
  std::vector<QueuedTask> steps_;
  std::vector<RankState> ranks_;
  std::map<size_t, Event> done_;
  std::map<size_t, Tensor> staged_;
  bool has_run_ = false;
  std::optional<Graph> graph_;
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(Programs programs, int gpus) {
  return std::make_unique<CudaExecutor>(std::move(programs), gpus);
}

}  // namespace fusesim::kernels::cuda
