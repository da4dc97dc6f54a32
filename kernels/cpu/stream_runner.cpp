#include "fusesim/kernels/cpu/stream_runner.hpp"

namespace fusesim::kernels {

void StreamRunner::run(std::vector<TaskSpan>& spans) {
  const std::vector<Task>& tasks = ranks_.program(rank_).tasks;
  try {
    ranks_.wait_for_start(rank_);
    for (int index = 0; index < std::ssize(tasks); ++index) {
      if (tasks[index].stream != stream_) continue;
      current_task_ = index;
      span_.start_ns = ranks_.now_ns();
      std::visit([this](const auto& work) { this->execute(work); }, tasks[index].work);
      span_.end_ns = ranks_.now_ns();
      spans[index] = span_;
      ranks_.note_task_done();
    }
  } catch (const Ranks::Abandoned&) {  // NOLINT(bugprone-empty-catch): another thread has the cause.
  } catch (const std::exception& error) {
    const int index = current_task_;
    ranks_.abandon(std::make_exception_ptr(
        Error(fmt::format("rank {} task {} ({}): {}", rank_, index, tasks[index].label, error.what()))));
  }
  current_task_ = -1;
  ranks_.note_stream_done();
}

/// The task's span begins when it has the engine.
void StreamRunner::on_engine(Ranks::Engine engine, const std::function<void()>& work) {
  ranks_.with_engine(rank_, engine, [&] {
    span_.start_ns = ranks_.now_ns();
    work();
  });
}

void StreamRunner::execute(const Opaque& opaque) {
  // The other roles model the cost of a barrier or of a collective's start-up, which a real run already pays.
  if (opaque.role == Opaque::Role::compute) ranks_.sleep(rank_, opaque.duration);
}

void StreamRunner::execute(const Signal& signal) {
  for (const int to : ranks_in(signal.to, signal.group, ranks_.count())) ranks_.raise(to, signal.flag);
}

void StreamRunner::execute(const Wait& wait) { ranks_.wait(rank_, wait); }

void StreamRunner::execute(const Transfer& transfer) {
  if (transfer.scale_block > 0) return move_with_scales(transfer);
  if (transfer.mover != Mover::copy_engine) return move(transfer);
  on_engine(Ranks::Engine::copier, [&] { move(transfer); });
}

Matrix StreamRunner::temporary(const Region& like, DType dtype) {
  if (temporaries_in_use_ == temporaries_.size()) temporaries_.emplace_back();
  auto& [memory, size] = temporaries_[temporaries_in_use_++];
  if (const size_t needed = like.rows.size() * like.columns.size() * bytes_of(dtype); needed > size || !memory) {
    memory = host_memory(needed);
    size = needed;
  }
  return packed(memory.get(), like.rows.size(), like.columns.size(), dtype);
}

/// Data that leaves its rank is rounded to the wire's dtype, also where ranks share memory.
Matrix StreamRunner::fetch(int from, const Transfer& transfer) {
  if (ranks_.is_here(from)) {
    const Matrix source = ranks_.view(from, transfer.source);
    if (from == rank_ || source.dtype == transfer.dtype) return source;
    const Matrix rounded = temporary(transfer.source, transfer.dtype);
    kernels_.convert(source, rounded);
    return rounded;
  }
  const Matrix fetched = temporary(transfer.source, transfer.dtype);
  ranks_.cluster()->get(from, transfer.source, fetched, transfer.dtype);
  return fetched;
}

void StreamRunner::deliver(int to, const Matrix& values, const Transfer& transfer) {
  if (!ranks_.is_here(to)) {
    return ranks_.cluster()->put(to, values, transfer);
  }
  ranks_.store(to, transfer.target, values, transfer.accumulate);
  if (transfer.notify) ranks_.raise(to, *transfer.notify);
}

/// The sender rounds the values as the wire would, and they travel in their own dtype.
void StreamRunner::move_with_scales(const Transfer& transfer) {
  const Matrix exact = ranks_.view(rank_, transfer.source);
  const Matrix rounded = local_.after_scaling(transfer, exact);
  Transfer plain = transfer;
  plain.dtype = exact.dtype;
  for (const int to : ranks_in(transfer.to, transfer.group, ranks_.count()))
    deliver(to, to == rank_ ? exact : rounded, plain);
}

void StreamRunner::move(const Transfer& transfer) {
  temporaries_in_use_ = 0;
  const int ranks = ranks_.count();
  std::vector<Matrix> terms;
  const Group sources = ranks_in(transfer.from, transfer.group, ranks);
  terms.resize(sources.size);
  // Each rank starts at a different peer, so that not all read from the same one. The sum is still in rank order.
  for (int step = 0; step < sources.size; ++step) {
    const int index = (rank_ + step) % sources.size;
    terms[index] = fetch(sources[index], transfer);
  }
  for (const Region& addend : transfer.plus) terms.push_back(ranks_.view(rank_, addend));

  const bool stays = transfer.to == rank_;
  if (!transfer.accumulate && transfer.to != everyone && ranks_.is_here(transfer.to)) {
    if (const Matrix target = ranks_.view(transfer.to, transfer.target); stays || target.dtype == transfer.dtype) {
      kernels_.sum(terms, target);
      if (transfer.notify) ranks_.raise(transfer.to, *transfer.notify);
      return;
    }
  }
  Matrix values = terms.front();
  if (terms.size() > 1 || (values.dtype != transfer.dtype && !stays)) {
    values = temporary(transfer.source, transfer.dtype);
    kernels_.sum(terms, values);
  }
  if (transfer.to != everyone) return deliver(transfer.to, values, transfer);
  const Group targets = ranks_in(everyone, transfer.group, ranks);
  for (int step = 0; step < targets.size; ++step) deliver(targets[(rank_ + step) % targets.size], values, transfer);
}

}  // namespace fusesim::kernels
