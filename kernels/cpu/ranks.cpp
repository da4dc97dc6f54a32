#include "fusesim/kernels/cpu/ranks.hpp"

namespace fusesim::kernels {

Ranks::Ranks(Programs programs, Cluster* cluster)
    : programs_(std::move(programs)), cluster_(cluster), states_(programs_.size()) {
  for (int64_t rank = own().begin; rank < own().end; ++rank) {
    for (const Buffer& buffer : programs_[rank].buffers) {
      const Matrix& view =
          states_[rank].buffers.emplace_back(host_tensor(buffer.rows, buffer.columns, buffer.dtype)).view;
      std::memset(view.data, 0xff, view.bytes());
    }
  }
  if (cluster == nullptr) return;
  const int me = cluster->rank();
  host_ = {[this, me](const Region& region) { return view(me, region); },
           [this, me](const Region& target, const Matrix& values, bool accumulate) {
             store(me, target, values, accumulate);
           },
           [this, me](Flag flag) { raise(me, flag); }};
  cluster->serve(&host_);
}

Ranks::~Ranks() {
  if (cluster_ != nullptr) cluster_->serve(nullptr);
}

void Ranks::store(int rank, const Region& target, const Matrix& values, bool accumulate) {
  const Matrix out = view(rank, target);
  if (!accumulate) return kernels_.convert(values, out);
  const std::scoped_lock lock(states_[rank].additions);
  kernels_.sum(std::array{out, values}, out);
}

void Ranks::reset() {
  const std::scoped_lock lock(mutex_);
  started_.reset();
  failure_ = nullptr;
  streams_running_ = 0;
  for (int64_t rank = own().begin; rank < own().end; ++rank) {
    states_[rank].flags.assign(programs_[rank].flags, 0);
    states_[rank].engines = {};
    streams_running_ += programs_[rank].streams;
  }
}

void Ranks::start() {
  const std::scoped_lock lock(mutex_);
  started_ = std::chrono::steady_clock::now();
  for (State& state : states_) state.changed.notify_all();
}

bool Ranks::wait_for_end(Seconds at_most) {
  std::unique_lock lock(mutex_);
  return ended_.wait_for(lock, at_most, [&] { return streams_running_ == 0 || failure_; });
}

uint64_t Ranks::pulse() {
  const std::scoped_lock lock(mutex_);
  const bool computing = std::ranges::any_of(states_, [](const State& state) {
    return std::ranges::any_of(state.engines, [](const Queue& queue) { return queue.serving != queue.next_ticket; });
  });
  if (computing) ++tasks_done_;
  if (cluster_ == nullptr) return tasks_done_;
  if (tasks_done_.exchange(0) > 0) cluster_->note_progress();
  return cluster_->pulse();
}

void Ranks::abandon(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  for (State& state : states_) state.changed.notify_all();
  ended_.notify_all();
}

void Ranks::rethrow_failure() {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

template <typename Condition>
void Ranks::block(int rank, std::unique_lock<std::mutex>& lock, const Condition& condition) {
  states_[rank].changed.wait(lock, [&] { return failure_ || condition(); });
  if (failure_) throw Abandoned{};
}

void Ranks::wait_for_start(int rank) {
  std::unique_lock lock(mutex_);
  block(rank, lock, [&] { return started_.has_value(); });
}

int64_t Ranks::now_ns() const { return std::chrono::nanoseconds(std::chrono::steady_clock::now() - *started_).count(); }

void Ranks::raise(int rank, Flag flag) {
  if (!is_here(rank)) return cluster_->signal(rank, flag);
  {
    const std::scoped_lock lock(mutex_);
    ++states_[rank].flags.at(static_cast<size_t>(flag));
  }
  states_[rank].changed.notify_all();
}

void Ranks::wait(int rank, const Wait& wait) {
  std::unique_lock lock(mutex_);
  block(rank, lock, [&] { return states_[rank].flags.at(static_cast<size_t>(wait.flag)) >= wait.count; });
}

void Ranks::sleep(int rank, Seconds duration) {
  std::unique_lock lock(mutex_);
  if (states_[rank].changed.wait_for(lock, duration, [&] { return failure_ != nullptr; })) throw Abandoned{};
}

void Ranks::with_engine(int rank, Engine engine, const std::function<void()>& work) {
  Queue& queue = states_[rank].engines.at(static_cast<size_t>(engine));
  std::unique_lock lock(mutex_);
  block(rank, lock, [&, ticket = queue.next_ticket++] { return queue.serving == ticket; });
  lock.unlock();
  work();
  lock.lock();
  if (++queue.serving != queue.next_ticket) states_[rank].changed.notify_all();
}

void Ranks::note_stream_done() {
  const std::scoped_lock lock(mutex_);
  if (--streams_running_ == 0) ended_.notify_all();
}

}  // namespace fusesim::kernels
